//! The agent is killed during a repair. Wherever that happens, the next agent ends with a working kubelet.

use std::fs;

use nodedrift_agent::{
    Config,
    repair::{
        journal::{Journal, Work},
        runner::Repair,
        state::{REPAIR, ROLLBACK, RepairState, RepairStep},
    },
};
use nodedrift_api::{agent::Request, host::KubeletSettings};
use nodedrift_testkit::{eventually, holds, tool};
use serde_json::{Value, json};

use super::{
    bed::{Host, NEW, upgrade},
    mirror::dud,
    namespaces::in_namespaces,
};

fn request() -> Request {
    Request {
        kubelet: Some(KubeletSettings { cpu_manager_policy: Some("static".to_owned()), ..KubeletSettings::default() }),
        ..upgrade()
    }
}

/// Runs `steps` steps and dies at the worst moment: the last has had its effect, and is not on record.
/// Then a real agent starts, and its answer is returned.
async fn crash_after(host: &Host, config: &Config, steps: usize) -> Value {
    host.reset().await;
    let path = config.state_dir.join("journal.json");
    let mut repair = Repair::begin(config, host.ask(request()).await, None).unwrap();
    let mut unrecorded = Vec::new();
    for _ in 0..steps {
        unrecorded = fs::read(&path).unwrap();
        repair.advance().await;
    }
    fs::write(&path, unrecorded).unwrap();
    fs::remove_file(&config.status_file).ok();
    let _agent = host.agent();
    host.outcome(&request().id).await
}

#[test]
fn a_kill_at_any_step_ends_in_the_new_kubelet() {
    in_namespaces(async || {
        let host = Host::start().await;
        host.mirror.offer(fs::read(tool(NEW)).unwrap()).await;
        for (done, step) in REPAIR.iter().enumerate() {
            assert_eq!(crash_after(&host, &host.config(), done + 1).await["state"], "Succeeded", "{step:?}");
            assert_eq!(host.runs("v1.34.3").await["cpuManagerPolicy"], "static");
        }

        // And once with a real SIGKILL, with the kubelet stopped or about to be.
        host.reset().await;
        host.ask(Request { id: "killed".to_owned(), ..request() }).await;
        let mut agent = host.agent();
        eventually(async || holds(agent.log().contains(r#"repair="killed" step=Stop"#), agent.log())).await;
        agent.kill();
        let _agent = host.agent();
        assert_eq!(host.outcome("killed").await, json!({"id": "killed", "state": "Succeeded"}));
        host.runs("v1.34.3").await;
    });
}

#[test]
fn after_a_boot_the_repair_waits_for_the_kubelet_to_come_up() {
    in_namespaces(async || {
        let host = Host::start().await;
        Repair::begin(&host.config(), host.ask(Request { kubernetes_version: None, ..request() }).await, None).unwrap();
        host.service("stop").await;
        let agent = host.agent();
        eventually(async || holds(agent.log().contains("waiting for the host to come up"), agent.log())).await;
        host.service("start").await;
        assert_eq!(host.outcome("test").await, json!({"id": "test", "state": "Succeeded"}));
    });
}

/// A killed agent's stop command lives on. Here it is held up until the next agent has either begun to wait
/// for it, or started the new kubelet, which the command would then stop.
#[test]
fn a_stop_command_that_outlives_its_agent_does_not_stop_the_new_kubelet() {
    in_namespaces(async || {
        let mut host = Host::start().await;
        host.mirror.offer(fs::read(tool(NEW)).unwrap()).await;
        let hold_once = "if mkdir /run/held 2>/dev/null; then until [ -e /run/released ]; do sleep 0.1; done; fi";
        let stop = &mut host.settings["commands"]["stop"][2];
        *stop = format!("{hold_once}; {}", stop.as_str().unwrap()).into();

        host.ask(request()).await;
        let mut agent = host.agent();
        eventually(async || holds(fs::exists("/run/held").unwrap(), agent.log())).await;
        agent.kill();
        let agent = host.agent();
        eventually(async || {
            let log = agent.log();
            holds(log.contains("waiting for a command") || log.contains("step=Confirm"), log)
        })
        .await;
        fs::write("/run/released", "").unwrap();

        assert_eq!(host.outcome("test").await, json!({"id": "test", "state": "Succeeded"}));
        host.runs("v1.34.3").await;
    });
}

#[test]
fn a_kill_at_any_step_of_a_rollback_ends_in_the_old_kubelet() {
    in_namespaces(async || {
        let host = Host::start().await;
        host.mirror.offer(dud("1.34.3")).await;
        let mut impatient = host.config();
        impatient.kubelet.start_timeout = std::time::Duration::from_secs(1);
        for (done, step) in ROLLBACK.iter().enumerate() {
            let answer = crash_after(&host, &impatient, REPAIR.len() + done + 1).await;
            assert!(
                answer["state"] == "Failed" && answer["message"].to_string().contains("rolled back"),
                "{step:?}: {answer}"
            );
            assert_eq!(host.runs("v1.33.4").await["cpuManagerPolicy"], "none");
        }
    });
}

/// Otherwise the next command would wait for the kubelet itself to end.
#[tokio::test]
async fn a_kubelet_that_inherits_the_command_lock_does_not_keep_it() {
    let directory = tempfile::tempdir().unwrap();
    let mut config = Config { state_dir: directory.path().into(), ..Config::default() };
    // It stands in for a kubelet, and lives until the directory is removed.
    let daemon = r#"exec 3<&0; while [ -d "$0" ]; do sleep 0.1; done <&3 >/dev/null 2>&1 &"#;
    config.commands.stop = vec!["true".to_owned()];
    config.commands.start = ["sh", "-c", daemon, directory.path().to_str().unwrap()].map(str::to_owned).into();
    let state = RepairState::Repairing { steps: vec![RepairStep::Start] };
    let journal = Journal { request: upgrade(), state, work: Work::default() };
    fs::write(config.state_dir.join("journal.json"), json!(journal).to_string()).unwrap();

    Repair::resume(&config).unwrap().unwrap().advance().await;
    assert_eq!(Journal::load(&config).unwrap().unwrap().state, RepairState::Succeeded);
    fs::File::open(config.state_dir.join("command.lock")).unwrap().try_lock().unwrap();
}
