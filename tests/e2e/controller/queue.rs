//! The order in which writes go.

use nodedrift_api::ClassRef;
use nodedrift_controller::{FairQueue, next_planned};
use nodedrift_engine::write::{Op, Purpose, Target, Write};

fn edit(queue: &mut FairQueue, class: &str, claims: usize) {
    let of = ClassRef { group: "g".into(), kind: "K".into(), name: class.into() };
    for number in 0..claims {
        queue.push(&of, format!("{class}-{number}").as_str().into());
    }
}

/// The next claims, each with whether it has to share the room of a large edit.
fn next(queue: &mut FairQueue, count: usize) -> Vec<(bool, String)> {
    std::iter::from_fn(|| Some((queue.is_next_in_bulk(), queue.pop()?.to_string()))).take(count).collect()
}

#[test]
fn a_small_edit_never_waits_behind_a_large_one() {
    let mut queue = FairQueue::default();
    edit(&mut queue, "large", 1_000);
    edit(&mut queue, "small", 2);
    let order = [(false, "small-0"), (true, "large-0"), (false, "small-1"), (true, "large-1"), (true, "large-2")];
    assert_eq!(next(&mut queue, 5), order.map(|(is_bulk, claim)| (is_bulk, claim.to_owned())));
}

#[test]
fn large_edits_take_turns_and_a_claim_waits_only_once() {
    let mut queue = FairQueue::default();
    for class in ["a", "b", "a"] {
        edit(&mut queue, class, 200);
    }
    let written: Vec<_> = next(&mut queue, usize::MAX).into_iter().map(|(_, claim)| claim).collect();
    let turns: Vec<_> = (0..200).flat_map(|number| [format!("b-{number}"), format!("a-{number}")]).collect();
    assert_eq!(written, turns);
    edit(&mut queue, "a", 1);
    assert_eq!(queue.len(), 1);
}

#[test]
fn unhurried_writes_go_in_order_three_at_a_time_and_keep_no_other_waiting() {
    let prompt = Write::new(Purpose::Revision, Target::Revision("old".into()), Op::Delete { version: 1 });
    let unhurried = prompt.clone().unhurried();
    let mut writes = [unhurried.clone(), unhurried, prompt].into();
    assert_eq!([0, 2, 3].map(|in_flight| next_planned(&writes, in_flight)), [Some(0), Some(0), Some(2)]);
    writes.pop_back();
    assert_eq!([2, 3].map(|in_flight| next_planned(&writes, in_flight)), [Some(0), None]);
}
