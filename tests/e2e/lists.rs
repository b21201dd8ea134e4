//! A list decodes the same however the network cuts it up.

use nodedrift_api::Claim;
use nodedrift_cluster::Items;
use serde_json::{Value, json};

fn claim(at: usize) -> Value {
    // Text that looks like the list's own punctuation, and numbers and characters that can be cut in two.
    let spec = json!({"note": "], {\"é🙂\" [".repeat(at % 40), "weight": -1.5e30});
    let node = if at % 7 == 3 { json!(7) } else { json!(format!("node-{at}")) };
    json!({"metadata": {"name": format!("claim-{at}")}, "spec": spec, "status": {"nodeName": node}})
}

fn read(answer: &str, part: usize) -> serde_json::Result<(Vec<Claim>, Option<String>)> {
    let (mut items, mut claims) = (Items::default(), Vec::new());
    for bytes in answer.as_bytes().chunks(part) {
        items.push(bytes, &mut |claim| claims.push(claim));
    }
    let page = items.finish(&mut |claim| claims.push(claim))?;
    Ok((claims, page.continue_))
}

#[test]
fn every_item_arrives_wherever_the_answer_is_cut() {
    let items: Vec<_> = (0..600).map(claim).collect();
    let expected: Vec<Claim> = items.iter().map(|item| nodedrift_api::decode(&item.to_string()).unwrap()).collect();
    assert_eq!(expected.iter().filter(|claim| claim.defect.is_some()).count(), 86);
    let list = json!({"items": items, "kind": "NodeClaimList", "metadata": {"continue": "next"}});
    // Built-in kinds have their metadata first, and a proxy may indent.
    let built_in = format!(r#"{{"metadata":{{"continue":"next"}},"items":{}}}"#, list["items"]);
    for answer in [list.to_string(), format!("{list:#}"), built_in] {
        for part in (1..40).map(|at| at * 1_699) {
            assert!(read(&answer, part).unwrap() == (expected.clone(), Some("next".to_owned())), "in parts of {part}");
        }
    }
}

#[test]
fn an_answer_that_is_not_a_whole_list_is_never_taken_for_a_short_one() {
    let answer = json!({"items": [claim(1), claim(2)], "metadata": {}}).to_string();
    for end in (0..answer.len()).filter(|end| answer.is_char_boundary(*end)) {
        assert!(read(&answer[..end], 10).is_err(), "cut at {end}");
    }
    for answer in ["{}", "<html>[sign in]</html>", r#"{"items":[{"metadata":7}]}"#] {
        assert!(read(answer, 10).is_err(), "{answer}");
    }
    for answer in [r#"{"items":[]}"#, r#"{"items":null}"#] {
        assert_eq!(read(answer, 10).unwrap(), (Vec::new(), None));
    }
}
