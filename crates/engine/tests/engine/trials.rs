//! What a trial launches, what it copies, and how it judges pods in the states that a real kubelet wrote.

use jiff::{SignedDuration, Timestamp};
use nodedrift_api::{Claim, decode};
use nodedrift_engine::{
    observe::{SeenBy, Snapshot},
    preview::trial::{
        launch::Launch,
        pods::needs_of,
        report::{Stop, Subject},
        room::Room,
        secrets::Secrets,
        selections::Kind,
        soak::{Resident, Soak},
        stages::{self, Joining, Milestone, Progress},
        timing::Timing,
        workloads::{Declarations, Workloads},
    },
};
use serde_json::{Value, json};

use crate::workload::{ailing, pod, recorded};

const TYPE: &str = "node.kubernetes.io/instance-type";
const TIMING: Timing = Timing { soak: SignedDuration::from_mins(5), timeout: SignedDuration::from_mins(30) };

fn at(seconds: i64) -> Timestamp {
    Timestamp::from_second(1_800_000_000 + seconds).unwrap()
}

fn claim(name: &str, labels: &Value) -> Claim {
    decode(&json!({"metadata": {"name": name, "labels": labels}, "status": {"nodeName": name}}).to_string()).unwrap()
}

/// The pool `general`, with a node of each of these types and architectures.
fn fleet(machines: &[(&str, &str)]) -> Snapshot {
    let mut snapshot = Snapshot::default();
    for (at, (size, arch)) in machines.iter().enumerate() {
        let labels = json!({"karpenter.sh/nodepool": "general", TYPE: size, "kubernetes.io/arch": arch, "team": "b"});
        snapshot.put_claim(claim(&format!("n{at}"), &labels), SeenBy::List);
    }
    snapshot
}

fn put(snapshot: &mut Snapshot, node: &str, mut pod: Value) {
    (pod["spec"]["nodeName"], pod["metadata"]["uid"]) = (node.into(), pod["metadata"]["name"].clone());
    snapshot.pods.put(decode(&pod.to_string()).unwrap());
}

fn rule(key: &str, operator: &str, values: &[&str]) -> Value {
    json!({"key": key, "operator": operator, "values": values})
}

#[test]
fn the_claim_has_the_pools_commonest_types_that_the_edit_allows_and_no_pool() {
    let snapshot = fleet(&[("m.big", "amd64"), ("m.mid", "amd64"), ("m.mid", "amd64"), ("g.mid", "arm64")]);
    let claim = |requirements: Value| {
        let spec = json!({"template": {"spec": {"requirements": requirements, "expireAfter": "720h", "nodeClassRef": {"group": "karpenter.azure.com"}}}});
        let mut launch = Launch::new(&snapshot, &"general".into(), &spec, None).unwrap();
        let needs = needs_of(
            &json!({"spec": {"containers": [{"resources": {"requests": {"cpu": "1500m", "memory": "1Ki"}}}]}}),
        );
        launch.size_for(&[&needs], &[(&needs, &[].into()), (&needs, &[].into())]);
        launch.claim("id", "name", "class", (TIMING, SignedDuration::from_mins(20)))
    };
    let amd = rule("kubernetes.io/arch", "In", &["amd64"]);
    let varied = json!({"key": TYPE, "operator": "Exists", "minValues": 5});
    let (team, tier) = (rule("team", "In", &["a", "b"]), rule("node-restriction.kubernetes.io/tier", "In", &["x"]));
    let made = claim(json!([amd, varied, team, tier]));
    assert_eq!(made["spec"]["requirements"], json!([amd, team, tier, rule(TYPE, "In", &["m.mid", "m.big"])]));
    let labels = json!({
        "team": "b", "node-restriction.kubernetes.io/tier": "x", "nodedrift.dev/trial": "id", "karpenter.sh/nodepool": "",
        "node.kubernetes.io/exclude-from-external-load-balancers": "true",
    });
    assert_eq!(made["metadata"]["labels"], labels);
    assert_eq!(json!([made["spec"]["expireAfter"], made["spec"]["terminationGracePeriod"]]), json!(["1200s", "30s"]));

    let other = json!([rule(TYPE, "In", &["c.new"])]);
    let made = claim(other.clone());
    assert_eq!(made["spec"]["requirements"], other);
    assert_eq!(made["spec"]["resources"]["requests"], json!({"cpu": "3000m", "memory": "2048"}));
}

#[test]
fn the_claim_has_what_the_edit_adds_and_the_devices_that_its_pods_need() {
    let snapshot = fleet(&[("m.mid", "amd64")]);
    let launch = |requirements: Value, today| {
        Launch::new(&snapshot, &"general".into(), &json!({"template": {"spec": {"requirements": requirements}}}), today)
    };
    let today = launch(json!([rule(TYPE, "In", &["m.mid", "c.mid"])]), None).unwrap();
    let mut edit = launch(json!([rule(TYPE, "In", &["m.mid", "g.mid"])]), Some(&today)).unwrap();
    let gpu = needs_of(&json!({"spec": {"containers": [{"resources": {"requests": {"nvidia.com/gpu": "4"}}}]}}));
    edit.size_for(&[], &[(&gpu, &[].into())]);
    let spec = edit.claim("id", "name", "class", (TIMING, TIMING.timeout))["spec"].take();
    assert_eq!(spec["requirements"], json!([rule(TYPE, "In", &["g.mid"])]));
    assert_eq!(spec["resources"]["requests"]["nvidia.com/gpu"], "1");

    let unquoted = launch(json!([{"key": "cpu", "operator": "Gt", "values": [2]}]), None).unwrap_err();
    assert!(unquoted.starts_with("spec.template.spec.requirements: invalid type: integer"), "{unquoted}");
}

#[test]
fn a_launch_that_keeps_failing_is_a_fault_unless_it_lacks_capacity_and_its_message_shows_no_secret() {
    let secrets = Secrets(vec!["#!/bin/sh\njoin the cluster --token=hunter2hunter2".to_owned()]);
    let message = r#"cannot parse "sh\njoin the cluster --token=hunter2hu...""#;
    let hidden = r#"cannot parse "sh\njoin the (hidden) --token=(hidden)...""#;
    for (reason, expected) in [
        ("LaunchFailed", Subject::Node.fault(format!("after 3m, no machine is launched: {hidden}"))),
        ("ZonalAllocationFailure", Subject::Node.unknown(format!("no capacity: {hidden}"))),
    ] {
        let launched = json!({"type": "Launched", "status": "Unknown", "reason": reason, "message": message});
        let claim: Claim = decode(&json!({"metadata": {}, "status": {"conditions": [launched]}}).to_string()).unwrap();
        let mut joining = Joining::new(TIMING, &secrets, at(0));
        let mut look = |second| joining.look(&Snapshot::default(), &claim, Milestone::Joined, at(second));
        assert!(look(120).is_ok() && look(179).is_ok());
        assert_eq!(look(180), Err(expected));
    }
}

/// The labels of the copy of `web`, or why there is none.
fn copy_of(fields: &Value, others: &[(Kind, Value)], running: Value) -> String {
    let labels = json!({"app": "web", "tier": "front", "inject": "yes"});
    let mut spec = json!({"selector": {"matchLabels": {"app": "web"}}, "template": {"metadata": {"labels": labels}}});
    json_patch::merge(&mut spec, fields);
    let (mut declared, mut snapshot) = (Declarations::default(), fleet(&[("m.mid", "amd64")]));
    for (kind, spec) in others.iter().chain([&(Kind::Deployment, spec)]) {
        let object = json!({"metadata": {"name": "web", "namespace": "shop"}, "spec": spec});
        declared.add(*kind, decode(&object.to_string()).unwrap());
    }
    let mut running = running;
    running["metadata"]["labels"]["pod-template-hash"] = "1".into();
    put(&mut snapshot, "n0", running);
    let found = Workloads::of(&snapshot, "general", &declared, TIMING, at(0));
    let copy = found.applications.first().map(|it| it.copy.as_ref().unwrap()["metadata"]["labels"].to_string());
    copy.unwrap_or_else(|| found.left_out["shop/Deployment/web"].clone())
}

#[test]
fn a_copy_escapes_every_selector_but_a_network_policys() {
    let by = |labels: Value| json!({"matchLabels": labels});
    let service = |labels: Value| (Kind::Service, json!({"selector": labels}));
    let policy = |selector: Value| (Kind::NetworkPolicy, json!({"podSelector": selector}));
    let budget = |selector: Value| (Kind::PodDisruptionBudget, json!({"selector": selector}));
    let (front, both) = (json!({"tier": "front"}), json!({"app": "web", "tier": "front"}));
    let peer = json!({"podSelector": by(json!({"app": "db"})), "ingress": [{"from": [{"podSelector": by(json!({"app": "web"}))}]}]});
    let always = "PodDisruptionBudget/web would select it, whatever labels it drops";
    for (others, expected) in [
        (vec![], r#"{"inject":"yes","tier":"front"}"#),
        (vec![service(json!({})), budget(Value::Null), policy(json!({}))], r#"{"inject":"yes","tier":"front"}"#),
        (vec![service(front.clone())], r#"{"inject":"yes"}"#),
        (vec![(Kind::ReplicaSet, json!({"selector": by(front.clone())}))], r#"{"inject":"yes"}"#),
        (vec![service(both), policy(by(front.clone()))], r#"{"inject":"yes","tier":"front"}"#),
        (vec![service(front.clone()), policy(by(front.clone()))], "it must drop labels that NetworkPolicy/web goes by"),
        (vec![(Kind::NetworkPolicy, peer)], "it must drop labels that NetworkPolicy/web goes by"),
        (vec![budget(json!({}))], always),
        (vec![budget(json!({"matchExpressions": [rule("app", "NotIn", &["web"])]}))], always),
    ] {
        assert_eq!(copy_of(&json!({}), &others, pod("web-1", &json!({}))), expected, "{others:?}");
    }
    let spread = json!({"template": {"spec": {"topologySpreadConstraints": [{"labelSelector": by(front)}]}}});
    assert_eq!(copy_of(&spread, &[], pod("web-1", &json!({}))), r#"{"inject":"yes"}"#);
}

#[test]
fn only_a_deployment_that_can_take_one_more_pod_is_copied() {
    let volume = |volume: Value| json!({"template": {"spec": {"volumes": [{"emptyDir": {}}, volume]}}});
    for (fields, expected) in [
        (json!({"strategy": {"rollingUpdate": {"maxSurge": 0}}}), "no surge"),
        (json!({"strategy": {"rollingUpdate": {"maxSurge": "0%"}}}), "no surge"),
        (json!({"strategy": {"rollingUpdate": {"maxSurge": "1%"}}}), "inject"),
        (json!({"paused": true}), "paused"),
        (volume(json!({"persistentVolumeClaim": {}})), "persistent volume"),
        (volume(json!({"ephemeral": {}})), "persistent volume"),
        (volume(json!({"secret": {}})), "inject"),
    ] {
        let found = copy_of(&fields, &[], pod("web-1", &json!({})));
        assert!(found.contains(expected), "{fields}: {found}");
    }
    assert_eq!(copy_of(&json!({}), &[], ailing("web-1", "CrashLoopBackOff")), "it is unwell on today's nodes");
}

#[test]
fn room_is_counted_as_a_kubelet_counts_it() {
    let mut room = Room::of(&json!({"status": {"allocatable": {"cpu": "1", "pods": "2"}}}));
    let asking = |resource: &str, amount: &str| json!({"resources": {"requests": {resource: amount}}});
    let mut sidecar = asking("cpu", "600m");
    sidecar["restartPolicy"] = "Always".into();
    let needs = |init: Value, main: Value| needs_of(&json!({"spec": {"initContainers": [init], "containers": [main]}}));
    assert_eq!(room.check(&needs(asking("cpu", "600m"), asking("cpu", "600m"))), Ok(()));
    assert!(room.check(&needs(sidecar, asking("cpu", "600m"))).unwrap_err().contains("(cpu)"));
    assert!(room.check(&needs(json!({}), asking("nvidia.com/gpu", "1"))).unwrap_err().contains("gpu"));
    let port = needs(json!({}), json!({"ports": [{"hostPort": 80}]}));
    room.take(&port);
    assert!(room.check(&port).unwrap_err().contains("host port 80"));
    room.take(&port);
    assert!(room.check(&port).unwrap_err().contains("(pods)"));
}

/// How a soak ends, with the copy in each of these states from that second on.
fn soak(states: &[(i64, &str)]) -> (i64, String) {
    let (mut snapshot, claim) = (Snapshot::default(), claim("t", &json!({})));
    snapshot.put_node(decode(r#"{"metadata": {"name": "t"}}"#).unwrap());
    let mut soak = Soak::new(&snapshot, "general", TIMING.soak, TIMING.patience());
    let (subject, resident) = (Subject::Copy("web".into()), Resident::Pod("copy".into()));
    let outcomes = (0..3_600).step_by(10).find_map(|second| {
        for (_, state) in states.iter().filter(|(from, _)| *from == second) {
            let status = if state.is_empty() { json!({}) } else { recorded(state, at(second)) };
            put(&mut snapshot, "t", json!({"metadata": {"name": "copy"}, "status": status}));
        }
        match soak.look(&snapshot, &claim, [(&subject, &resident)].into_iter(), at(second)) {
            Ok(Progress::Waiting(..)) => None,
            Ok(Progress::Done) => Some((second, "passed".to_owned())),
            Err(Stop::Fault { cause, .. } | Stop::Unknown { cause, .. }) => Some((second, cause)),
        }
    });
    outcomes.unwrap()
}

#[test]
fn the_soak_begins_once_a_copy_is_ready_and_ends_at_its_first_real_fault() {
    for (states, second, outcome) in [
        (&[(0, ""), (60, "running")][..], 360, "passed"),
        (&[(0, "")], 300, "the copy of web is not Ready on t after 5m"),
        (&[], 300, "the copy of web has no pod on the node after 5m"),
        (&[(0, "sysctl-forbidden")], 0, "the copy of web failed on t (SysctlForbidden)"),
        (&[(0, ""), (60, "crash-loop")], 60, "the copy of web crashes on t (CrashLoopBackOff)"),
        (&[(0, "running"), (10, "oom-killed")], 10, "the copy of web did not stay Ready on t (OOMKilled)"),
        (&[(0, "running"), (200, "evicted-for-pressure")], 200, "the copy of web failed on t (Evicted)"),
    ] {
        assert_eq!(soak(states), (second, outcome.to_owned()), "{states:?}");
    }
}

#[test]
fn a_class_is_told_by_what_it_resolves_to_or_by_the_condition_that_fails() {
    let ids = |ids: &[&str]| ids.iter().map(|id| json!({"id": id})).collect::<Value>();
    let today = json!({"amis": ids(&["ami-1"]), "subnets": ids(&["s1", "s2"]), "instanceProfile": "a"});
    let copy = json!({"amis": ids(&["ami-2"]), "subnets": ids(&["s2", "s1"]), "instanceProfile": "b"});
    assert_eq!(
        stages::resolved(&copy, &today),
        "the class is Ready; amis: ami-2 (today ami-1); subnets: s1, s2 (as today)"
    );

    let conditions = [
        ("Ready", "False", "SubnetsReady=False"),
        ("Validated", "Unknown", "waits"),
        ("SubnetsReady", "False", "none match"),
    ];
    let status = json!({"conditions": conditions.map(|(kind, status, message)| json!({"type": kind, "status": status, "message": message}))});
    assert!(matches!(
        stages::class(&status, SignedDuration::from_secs(59), TIMING, &Secrets::default()),
        Ok(Progress::Waiting(..))
    ));
    let fault = Subject::Class.fault("the class is not Ready after 1m: SubnetsReady: none match");
    assert_eq!(stages::class(&status, SignedDuration::from_mins(1), TIMING, &Secrets::default()), Err(fault));
}

#[test]
fn only_a_claim_with_the_label_the_name_and_no_pool_is_a_trials() {
    let mut snapshot = Snapshot::default();
    let (label, both) =
        (json!({"nodedrift.dev/trial": "a"}), json!({"nodedrift.dev/trial": "a", "karpenter.sh/nodepool": "x"}));
    for (name, labels) in [("nodedrift-try-a", &label), ("copied", &label), ("nodedrift-try-b", &both)] {
        snapshot.put_claim(claim(name, labels), SeenBy::Watch);
    }
    assert_eq!((snapshot.trials.claims.len(), snapshot.claims.len()), (1, 2));
}
