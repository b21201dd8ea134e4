//! Files that change behind a real kubelet. Each change is reported, and none is repaired.

use std::fs;

use nodedrift_api::{agent::Request, host::KubeletSettings};
use nodedrift_engine::model::settings;
use nodedrift_testkit::{HOST, paths, tool};
use serde_json::{Value, json};

use super::{
    adopted,
    bed::{Host, NEW, NODE, OLD, upgrade},
    namespaces::in_namespaces,
};
use crate::assert_has;

const DROP_IN: &str = "/var/lib/drop-ins/99-nodedrift.conf";

/// As a package manager does it.
fn install(kubelet: &str) {
    fs::copy(tool(kubelet), "/var/lib/bin/unpacked").unwrap();
    fs::rename("/var/lib/bin/unpacked", Host::binary()).unwrap();
}

#[test]
fn changes_on_disk_are_findings_only_against_the_class_and_since_the_first_look() {
    in_namespaces(async || {
        let host = Host::start().await;
        let cluster = &host.cluster;
        let running = settings::of_configuration(&host.runs("v1.33.4").await);
        // The bed sets the first, and the kubelet leaves an empty list out.
        for (name, default) in settings::defaults() {
            let is_shown = !["failSwapOn", "allowedUnsafeSysctls"].contains(&&*name);
            assert!(!is_shown || running[&name] == default, "{name}");
        }
        let class = json!({"nodeSelector": {}, "kubernetesVersion": "1.33.4", "kubelet": {"containerLogMaxFiles": 5}});
        cluster.add_class(HOST, "hosts", class).await;
        install(NEW);
        let _agent = host.agent();
        let _controller = cluster.launcher().set("IN_PLACE_REPAIR", "true").start().await;
        let claim = &adopted(cluster).await;
        cluster
            .verdict_saying(claim, "False", "InSync", "the kubelet on disk, v1.34.3, is not the one that runs")
            .await;

        install(OLD);
        host.status(|status| status["changes"].is_null()).await;
        install(NEW);
        host.status(|status| status["changes"][0]["since"] == "Later").await;
        cluster.verdict_saying(claim, "True", "KubeletConfigDrift", r#"onDisk.kubeletVersion is "v1.34.3""#).await;
        assert_has(&host.explains("waiting (ChangedOnHost)").await, &["onDisk.kubeletVersion"]);
        install(OLD);
        cluster.in_sync(claim).await;

        cluster.add_policy("hosts", json!({"action": "Remediate", "rollout": {"canary": {"nodes": 0}}})).await;
        cluster.edit_class(HOST, "hosts", json!({"kubelet": {"podMaxPids": 4096}})).await;
        let status = host.status(|status| status["repair"]["state"] == "Succeeded").await;
        cluster.until(paths::POLICIES, "hosts", |policy| policy["status"]["rollout"]["cured"].is_array()).await;
        host.status(|status| status["changes"].is_null()).await;
        let (ours, process) = (fs::read_to_string(DROP_IN).unwrap(), fs::read("/run/kubelet.pid").unwrap());

        fs::write(DROP_IN, format!("# Reviewed.\n{ours}")).unwrap();
        cluster.verdict_saying(claim, "False", "InSync", "drop-in was edited").await;
        for (text, value) in [(Some(ours.replace("4096", "7")), 7), (None, -1)] {
            text.map_or_else(|| fs::remove_file(DROP_IN), |text| fs::write(DROP_IN, text)).unwrap();
            host.status(|status| status["changes"][0]["settings"]["podPidsLimit"] == value).await;
            let finding = format!(r#"onDisk.kubelet.podMaxPids is "{value}", expected "4096""#);
            cluster.verdict_saying(claim, "True", "KubeletConfigDrift", &finding).await;
        }
        host.explains("drop-in was removed").await;
        fs::write(DROP_IN, ours).unwrap();
        cluster.in_sync(claim).await;
        assert_eq!(host.status(|status| status["changes"].is_null()).await["repair"], status["repair"]);
        assert_eq!(fs::read("/run/kubelet.pid").unwrap(), process);
        assert!(cluster.get(paths::NODES, NODE).await["spec"]["unschedulable"].is_null());
    });
}

#[test]
fn a_newer_kernel_is_reported_and_a_replaced_kubelet_is_not_started_by_the_way() {
    in_namespaces(async || {
        let host = Host::start().await;
        let running = fs::read_to_string("/proc/sys/kernel/osrelease").unwrap().trim().to_owned();
        let with_major = |major: &str| format!("{major}.{}", running.split_once('.').unwrap().1);
        for release in
            [with_major("1"), running.clone(), with_major("99"), with_major("100"), with_major("101") + ".old"]
        {
            fs::write(format!("/boot/vmlinuz-{release}"), "").unwrap();
        }
        let _agent = host.agent();
        let change = host.status(|status| status["changes"].is_array()).await["changes"][0].take();
        let message = format!("kernel {} awaits a reboot; {running} runs", with_major("100"));
        assert_eq!(
            change,
            json!({"kind": "NewerKernel", "running": running, "installed": with_major("100"), "message": message})
        );
        for major in ["99", "100"] {
            fs::remove_file(format!("/boot/vmlinuz-{}", with_major(major))).unwrap();
        }
        host.status(|status| status["changes"] == Value::Null).await;

        install(NEW);
        let kubelet = Some(KubeletSettings { pod_max_pids: Some(100), ..KubeletSettings::default() });
        host.ask(Request { id: "settings".to_owned(), kubernetes_version: None, kubelet }).await;
        assert_has(&host.outcome("settings").await.to_string(), &["would change the version too; nothing was changed"]);
        host.runs("v1.33.4").await;
    });
}

#[test]
fn an_upgrade_works_although_the_file_that_set_the_cpu_policy_is_gone() {
    in_namespaces(async || {
        let host = Host::start().await;
        host.mirror.offer(fs::read(tool(NEW)).unwrap()).await;
        let _agent = host.agent();
        let kubelet = serde_json::from_value(json!({"cpuManagerPolicy": "static"})).unwrap();
        host.ask(Request { id: "settings".to_owned(), kubernetes_version: None, kubelet }).await;
        assert_eq!(host.outcome("settings").await["state"], "Succeeded");

        fs::remove_file(DROP_IN).unwrap();
        let answer = host.outcome(&host.ask(upgrade()).await.id).await;
        assert_eq!(answer["state"], "Succeeded", "{answer}");
        assert_eq!(host.runs("v1.34.3").await["cpuManagerPolicy"], "none");
    });
}
