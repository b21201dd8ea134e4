//! The power fails at each step of a repair, at the worst moment: the step has had its effect, and is not on record.
//! One repair takes all the cuts in turn, since a boot is dear. `host::crashes` kills the agent at each step alone.

use nodedrift_agent::repair::state::{REPAIR, ROLLBACK, RepairStep};
use nodedrift_testkit::{
    holds, paths,
    vm::{Host, NODE},
};
use serde_json::{Value, json};

use super::bed::{add_workload, allow_repairs, follow, host_with_package, offer, ready_pods, status};
use crate::assert_has;

/// The shipped unit, but for the script that freezes the agent.
const HOLDABLE: &str = r"install hold.sh /usr/local/bin
    mkdir /etc/holds /etc/systemd/system/nodedrift-agent.service.d
    sed -n 's|^ExecStart=|[Service]\n&\n&/usr/local/bin/hold.sh /etc/holds |p' /lib/systemd/system/nodedrift-agent.service \
        >/etc/systemd/system/nodedrift-agent.service.d/hold.conf
    systemctl daemon-reload";

/// The agent that runs gives up on a new kubelet at once. The one after the next boot has the usual patience.
const HURRY: &str = "echo 'kubelet: {startTimeout: 1s}' >>/etc/nodedrift/agent.yaml
    systemctl restart nodedrift-agent
    until [ -e /run/nodedrift/status.json ]; do sleep 1; done
    sed -i '$d' /etc/nodedrift/agent.yaml";

/// It passes for kubelet 1.34.3, and never starts.
const DUD: &str = r#"printf '#!/bin/sh\n[ "$1" = --version ] && echo Kubernetes v1.34.3\n' >dud"#;

/// Cordons the Node and sets its request, as the controller would.
async fn ask(host: &Host, id: &str) {
    let request = json!({"id": id, "kubernetesVersion": "1.34.3", "kubelet": {"cpuManagerPolicy": "static"}});
    let annotations = json!({"nodedrift.dev/repair-request": request.to_string()});
    let patch = json!({"metadata": {"annotations": annotations}, "spec": {"unschedulable": true}});
    host.cluster.patch(paths::NODES, NODE, patch).await;
}

/// Has the agent freeze at the end of each of these steps, once.
async fn hold_at(host: &Host, steps: &[RepairStep], undoing: bool) {
    let names: Vec<_> = steps.iter().map(|step| format!("{step:?}-{undoing}")).collect();
    host.sh(&format!("cd /etc/holds; touch {}; sync", names.join(" "))).await;
}

/// Waits until a script prints something, and returns that.
async fn printed(host: &Host, script: &str) -> String {
    host.eventually(async || {
        let text = host.try_sh(script).await.stdout;
        holds(!text.is_empty(), format_args!("nothing from {script}")).map(|()| text)
    })
    .await
}

async fn is_held_at(host: &Host, step: RepairStep, undoing: bool) {
    assert_eq!(printed(host, "cat /run/held").await.trim(), format!("{step:?}-{undoing}"), "{}", host.logs().await);
}

async fn resumes_at(host: &Host, step: RepairStep, undoing: bool) {
    let line = printed(host, "journalctl -b -o cat -u nodedrift-agent | grep -m1 'step started'").await;
    assert_has(&line, &[&format!("step={step:?} undoing={undoing}")]);
}

/// Asks for a repair, cuts the power at each of these steps, and returns the agent's answer.
async fn cut_at_each(host: &mut Host, id: &str, steps: &[RepairStep], undoing: bool) -> Value {
    hold_at(host, steps, undoing).await;
    ask(host, id).await;
    for &step in steps {
        is_held_at(host, step, undoing).await;
        host.cut_power().await;
        resumes_at(host, step, undoing).await;
        // An agent that went on from here during a shutdown could start neither the new kubelet nor the old one.
        if step == RepairStep::Install {
            is_held_at(host, RepairStep::Configure, undoing).await;
            hold_at(host, &[RepairStep::Configure], undoing).await;
            host.reboot().await;
            resumes_at(host, RepairStep::Configure, undoing).await;
        }
    }
    let has_ended = |status: &Value| status["repair"]["id"] == id && status["repair"]["state"] != "Running";
    status(host, has_ended).await["repair"].take()
}

/// The kubelet has this version and CPU policy, and has started the DaemonSet's container again.
async fn works(host: &Host, version: &str, policy: &str) {
    host.runs(version).await;
    assert_eq!(host.sh("jq -r .policyName /var/lib/kubelet/cpu_manager_state").await, policy);
    host.eventually(async || {
        let pods = ready_pods(host, paths::PODS, "app%3Ddaemon", 1).await;
        let id =
            pods[0]["status"]["containerStatuses"][0]["containerID"].as_str().unwrap().replace("containerd://", "");
        let processes = host.try_sh(&format!("cat /sys/fs/cgroup/kubepods.slice/*/*/*{id}.scope/cgroup.procs")).await;
        holds(!processes.stdout.is_empty(), format_args!("container {id} has no process"))
    })
    .await;
}

#[tokio::test]
#[ignore = "needs a VM: make test-host"]
async fn a_rollback_and_a_repair_end_in_a_working_kubelet_despite_a_cut_at_every_step() {
    let mut host = host_with_package().await;
    add_workload(&host, "daemonsets", "daemon", json!({})).await;
    follow(&host, "The package").await;
    allow_repairs(&host).await;
    follow(&host, "Letting the agent change settings").await;
    follow(&host, "Reserving CPU for the static policy").await;
    works(&host, "v1.33.4", "none").await;
    for script in [HOLDABLE, HURRY, DUD] {
        host.sh(script).await;
    }

    offer(&host, "dud").await;
    let answer = cut_at_each(&mut host, "bad", &ROLLBACK, true).await;
    assert_eq!(answer["state"], "Failed", "{answer}\n{}", host.logs().await);
    assert_has(&answer["message"].to_string(), &["rolled back"]);
    works(&host, "v1.33.4", "none").await;

    offer(&host, "kubelet-new").await;
    let answer = cut_at_each(&mut host, "good", &REPAIR, false).await;
    assert_eq!(answer["state"], "Succeeded", "{answer}\n{}", host.logs().await);
    works(&host, "v1.34.3", "static").await;
}
