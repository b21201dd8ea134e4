//! A host is cordoned only once its agent is ready. The JSON here is the protocol, which other releases speak too.

use nodedrift_engine::{observe::Feed, rollout::Plan};
use serde_json::{Value, json};

use crate::{
    hosts::{answer, cordoned, hosts, report, request},
    workload::pod,
    world::{HOST, World},
};

/// Hosts a minor version behind, whose agents say only what the test has them say.
fn outdated(names: &[&str]) -> World {
    let mut world = hosts(names, "v1.33.4");
    world.agents_prepare = false;
    world
}

fn asked(world: &World, node: &str) -> Value {
    let text = world.get(Feed::Nodes, node)["metadata"]["annotations"]["nodedrift.dev/prepare-request"].as_str();
    text.map_or(Value::Null, |text| text.parse().unwrap())
}

fn say(world: &mut World, node: &str, state: &str) {
    let id = asked(world, node)["id"].take();
    report(world, node, &json!({"preparation": {"state": state, "id": id, "cause": "the disk is full"}}));
}

fn waits(plan: &Plan) -> Vec<&'static str> {
    plan.waits.values().map(|wait| wait.reason.name()).collect()
}

#[test]
fn only_as_many_hosts_prepare_as_may_go_and_none_is_cordoned_until_it_is_ready() {
    let mut world = outdated(&["a", "b", "c"]);
    world.plain_policy(&json!({"rollout": {"maxUnavailable": 2}}));
    assert_eq!(waits(&world.roll()), ["Preparing", "Preparing", "MaxUnavailable"]);
    let first = asked(&world, "a");
    assert_eq!(first, json!({"at": first["at"], "id": first["id"], "kubernetesVersion": "1.34.3"}));
    say(&mut world, "a", "Preparing");
    world.pass(60);
    world.roll();
    assert_eq!((asked(&world, "a"), asked(&world, "c"), cordoned(&world).len()), (first, Value::Null, 0));

    say(&mut world, "b", "Ready");
    world.roll();
    assert_eq!((cordoned(&world), asked(&world, "b")), (vec!["b".to_owned()], Value::Null));
    assert_eq!(request(&world, "b")["kubernetesVersion"], "1.34.3");
}

#[test]
fn a_host_that_cannot_be_repaired_lets_the_others_go_and_follows_when_it_can() {
    let mut world = outdated(&["a", "b"]);
    world.roll();
    say(&mut world, "a", "Unable");
    let plan = world.roll();
    assert_eq!(
        (waits(&plan), &*plan.waits[&"a".into()].detail),
        (vec!["CannotPrepare", "Preparing"], "the disk is full")
    );
    say(&mut world, "b", "Ready");
    world.roll();
    assert_eq!(cordoned(&world), ["b"]);
    world.set_kubelet("b", "v1.34.3");
    answer(&mut world, "b", "Succeeded");
    world.roll();
    world.pass(86_400);
    let ledger = world.roll().statuses[&"".into()].rollout.clone();
    assert_eq!((ledger.halt, ledger.failed.len(), ledger.completed, cordoned(&world).len()), (None, 0, 1, 0));

    // An answer to so old a request may be that of an agent which has died since.
    say(&mut world, "a", "Ready");
    assert_eq!((waits(&world.roll()), cordoned(&world).len()), (vec!["Preparing"], 0));
    say(&mut world, "a", "Ready");
    world.roll();
    assert_eq!(cordoned(&world), ["a"]);
}

#[test]
fn a_silent_or_slow_agent_gives_up_its_place() {
    for (state, seconds, cause) in
        [("Idle", 120, "not answered"), ("Later", 120, "not answered"), ("Preparing", 900, "not ready")]
    {
        let mut world = outdated(&["a", "b"]);
        world.roll();
        say(&mut world, "a", state);
        world.pass(seconds - 10);
        assert_eq!(waits(&world.roll()), ["Preparing", "MaxUnavailable"]);
        world.pass(20);
        let plan = world.roll();
        assert_eq!(waits(&plan), ["CannotPrepare", "Preparing"]);
        assert!(plan.waits[&"a".into()].detail.contains(cause) && cordoned(&world).is_empty());
    }
}

#[test]
fn an_answer_counts_only_for_what_was_asked() {
    let mut world = outdated(&["a"]);
    world.roll();
    say(&mut world, "a", "Ready");
    world.edit(HOST, &json!({"kubernetesVersion": "1.34.1"}));
    assert_eq!((waits(&world.roll()), cordoned(&world).len()), (vec!["Preparing"], 0));
    assert_eq!(asked(&world, "a")["kubernetesVersion"], "1.34.1");
}

#[test]
fn the_request_goes_when_no_repair_is_to_follow() {
    let changes: [fn(&mut World); 3] = [
        |world| world.annotate(Feed::ConfigMap, "nodedrift", &json!({"nodedrift.dev/paused": "{}"})),
        |world| world.set_kubelet("a", "v1.34.3"),
        |world| world.delete(Feed::Claims, "a"),
    ];
    for change in changes {
        let mut world = outdated(&["a"]);
        world.roll();
        assert!(asked(&world, "a").is_object());
        change(&mut world);
        world.roll();
        assert_eq!(asked(&world, "a"), Value::Null);
    }
}

#[test]
fn a_drain_is_called_off_when_the_agent_is_no_longer_ready() {
    let mut world = outdated(&["a"]);
    world.workload.pods.insert("a".into(), vec![pod("web", &json!({}))]);
    world.roll();
    say(&mut world, "a", "Ready");
    world.roll();
    assert_eq!(cordoned(&world), ["a"]);
    say(&mut world, "a", "Unable");
    world.roll();
    world.pass(10);
    let plan = world.roll();
    assert_eq!((waits(&plan), cordoned(&world).len()), (vec!["CannotPrepare"], 0));
    assert_eq!(plan.statuses[&"".into()].rollout.halt, None);
}

#[test]
fn no_host_is_drained_for_an_agent_that_cannot_prepare() {
    let mut world = outdated(&["a"]);
    world.workload.pods.insert("a".into(), vec![pod("web", &json!({}))]);
    let report = r#"{"agentVersion":"0.1.0","mode":"remediate","settings":{"podPidsLimit":-1}}"#;
    world.annotate(Feed::Nodes, "a", &json!({"nodedrift.dev/agent-report": report}));
    assert!(world.roll().waits[&"a".into()].detail.ends_with("upgrade the agent"));
    assert_eq!((cordoned(&world), asked(&world, "a")), (vec![], Value::Null));
}

#[test]
fn a_drain_stands_still_while_the_kubelet_cannot_be_read_and_is_called_off_only_if_that_lasts() {
    let unreadable = |world: &mut World, state: &str| {
        let preparation = json!({"state": state, "id": asked(world, "a")["id"], "cause": "connection refused"});
        report(world, "a", &json!({"settings": null, "settingsError": "refused", "preparation": preparation}));
    };
    // With the old kubelet there is another finding, which alone would make a different request.
    for (kubelet, state) in [("v1.34.3", "Ready"), ("v1.33.4", "Ready"), ("v1.33.4", "Unable")] {
        let mut world = outdated(&["a"]);
        world.set_kubelet("a", kubelet);
        world.edit(HOST, &json!({"kubelet": {"podMaxPids": 100}}));
        world.policy(&json!({"action": "Remediate", "rollout": {"nodeTimeout": "10m"}}));
        world.workload.pods.insert("a".into(), vec![pod("web", &json!({}))]);
        world.roll();
        say(&mut world, "a", "Ready");
        world.roll();
        let slots =
            |plan: Plan| plan.statuses.into_values().flat_map(|status| status.rollout.slots).collect::<Vec<_>>();
        let before = slots(world.roll());

        unreadable(&mut world, state);
        world.roll();
        world.pass(60);
        let note = slots(world.roll()).remove(0).note.unwrap();
        assert!(note.starts_with("the drain stands still"), "{note}");
        assert_eq!(cordoned(&world), ["a"]);
        say(&mut world, "a", "Ready");
        assert_eq!(slots(world.roll()), before);

        unreadable(&mut world, state);
        world.pass(600);
        world.roll();
        world.pass(10);
        let plan = world.roll();
        assert!(plan.statuses.values().all(|status| status.rollout.failed.is_empty()));
        assert_eq!(cordoned(&world), [""; 0]);
    }
}
