//! The chart, installed with the real Helm.

use nodedrift_testkit::{
    AKS, Cluster, HOST, Kind, NAMESPACE, Process, SERVICE_ACCOUNT, eventually, free_port, holds, paths, repository,
};
use serde_json::{Value, json};

use super::{helm, helm_on};
use crate::{BINARY, TOY, assert_has, cluster};

const CLAIM_CRD: &str = "nodeclaims.karpenter.sh";
const DEPLOYMENTS: &str = "/apis/apps/v1/namespaces/nodedrift/deployments";

/// A copy of the chart with another CRD.
async fn older_chart(cluster: &Cluster) -> String {
    let mut copy = cluster.command("cp");
    copy.arg("-R").arg(repository().join("charts/nodedrift")).arg(cluster.dir().join("older"));
    nodedrift_testkit::run(copy, "").await.exits(0);
    let crd = std::fs::read_to_string(cluster.dir().join("older/files/hostnodeclasses.yaml")).unwrap();
    cluster
        .file("older/files/hostnodeclasses.yaml", crd.replace("- hnc", "- older"))
        .replace("/files/hostnodeclasses.yaml", "")
}

#[tokio::test]
async fn a_dry_run_has_one_replica() {
    let cluster = Cluster::start(BINARY, &["controller.dryRun=true"]).await;
    assert_eq!(cluster.get(DEPLOYMENTS, "nodedrift").await["spec"]["replicas"], 1);
}

async fn life_cycle(tool: &str, with_karpenter: bool) {
    let cluster = Cluster::bare(BINARY, "kube-apiserver").await;
    if with_karpenter {
        cluster.install_karpenter_crds().await;
    }
    let claim_crd = async || {
        cluster
            .try_get(paths::CRDS, CLAIM_CRD)
            .await
            .map(|crd| (crd["metadata"]["uid"].clone(), crd["spec"].clone()))
            .ok()
    };
    let before = claim_crd().await;
    let older = older_chart(&cluster).await;
    assert_has(&helm_on(&cluster, tool, ("install", Some(&older)), &[]).await.exits(0), &["kubectl drift doctor"]);
    assert_eq!(claim_crd().await, before);
    eventually(async || cluster.try_create(&HOST.path(), &HOST.object("hosts", &json!({"nodeSelector": {}}))).await)
        .await;

    // An upgrade brings our CRDs up to date.
    helm(&cluster, tool, "upgrade", &["--set", "crds.nodeClaim=true"]).await.exits(0);
    assert_eq!(cluster.get(paths::CRDS, &HOST.crd_name()).await["spec"]["names"]["shortNames"], json!(["hnc"]));
    assert!(claim_crd().await.is_some() && (!with_karpenter || claim_crd().await == before));

    cluster.create(paths::NODES, cluster.machine("host", HOST, "").node).await;
    let controller = cluster.launcher().start().await;
    cluster.in_sync(&crate::host::adopted(&cluster).await).await;
    controller.stop().await;

    // Karpenter's CRD, there from the start or put over ours since, is never touched.
    cluster
        .patch(
            paths::CRDS,
            CLAIM_CRD,
            json!({"metadata": {"annotations": null}, "spec": {"names": {"shortNames": ["theirs"]}}}),
        )
        .await;
    let theirs = claim_crd().await;
    for values in ["crds.nodeClaim=true", "crds.nodeClaim=false"] {
        helm(&cluster, tool, "upgrade", &["--set", values]).await.exits(0);
    }
    helm(&cluster, tool, "uninstall", &[]).await.exits(0);
    assert_eq!(claim_crd().await, theirs);
    assert_eq!(
        [
            cluster.list(&HOST.path()).await.len(),
            cluster.list(paths::CLAIMS).await.len(),
            cluster.list(DEPLOYMENTS).await.len()
        ],
        [1, 1, 0]
    );
    helm(&cluster, tool, "install", &[]).await.exits(0);
}

#[tokio::test]
async fn helm_4_beside_karpenter() {
    life_cycle("helm", true).await;
}

#[tokio::test]
async fn helm_4_without_karpenter() {
    life_cycle("helm", false).await;
}

#[tokio::test]
async fn helm_3_beside_karpenter() {
    life_cycle("helm@3", true).await;
}

#[tokio::test]
async fn helm_3_without_karpenter() {
    life_cycle("helm@3", false).await;
}

#[tokio::test]
async fn every_value_renders_a_restricted_pod_whose_arguments_work() {
    let cluster = Cluster::bare(BINARY, "kube-apiserver").await;
    let operator = |kind, plural| {
        let mut crd = Kind { group: "monitoring.coreos.com", version: "v1", kind, plural }.crd(&json!({}));
        crd["spec"]["scope"] = "Namespaced".into();
        crd
    };
    cluster
        .install_crds(vec![
            operator("ServiceMonitor", "servicemonitors"),
            operator("PrometheusRule", "prometheusrules"),
        ])
        .await;
    cluster
        .patch(
            "/api/v1/namespaces",
            NAMESPACE,
            json!({"metadata": {"labels": {"pod-security.kubernetes.io/enforce": "restricted"}}}),
        )
        .await;
    let on = json!({"enabled": true});
    let restricted = json!({"allowPrivilegeEscalation": false, "capabilities": {"drop": ["ALL"]}});
    let mounts = json!([{"name": "scratch", "mountPath": "/tmp"}]);
    let sidecar = json!({"name": "proxy", "image": "proxy", "securityContext": restricted, "volumeMounts": mounts});
    let values = json!({
        "gate": on, "inPlaceRepair": on, "serviceMonitor": on, "dashboard": on, "networkPolicy": on,
        "prometheusRule": {"enabled": true, "driftLimitSeconds": 2_592_000},
        "profiles": {"toy": {"group": TOY.group, "kind": TOY.kind, "ignore": ["owner"]}},
        "prometheus": {"url": "https://127.0.0.1:9091/prom", "existingSecret": "prometheus", "caKey": "ca", "headersSecret": "headers"},
        "extraContainers": [sidecar], "extraVolumes": [{"name": "scratch", "emptyDir": {}}],
        "azure": {"workloadIdentity": {"clientId": "1234"}}, "hetzner": {"existingSecret": "hcloud"},
        "rbac": {"viewers": [{"kind": "Group", "name": "developers"}]}, "tolerations": [{"operator": "Exists"}], "podLabels": {"team": "1"},
    });
    helm(&cluster, "helm", "install", &["-f", &cluster.file("values.json", values.to_string())]).await.exits(0);

    let mut pod = cluster.get(DEPLOYMENTS, "nodedrift").await["spec"]["template"].take();
    pod["metadata"]["name"] = "nodedrift".into();
    assert_eq!(pod["metadata"]["labels"]["azure.workload.identity/use"], "true");
    cluster.create("/api/v1/namespaces/nodedrift/pods", pod.clone()).await;
    assert_has(
        &cluster
            .get("/apis/monitoring.coreos.com/v1/namespaces/nodedrift/prometheusrules", "nodedrift")
            .await
            .to_string(),
        &["> 2592000", "{{ $labels.nodepool }}"],
    );

    let network = cluster.get("/apis/networking.k8s.io/v1/namespaces/nodedrift/networkpolicies", "nodedrift").await;
    assert_has(&network["spec"]["egress"].to_string(), &[r#""port":9091"#]);
    assert_eq!(
        pod["spec"]["volumes"][3]["secret"]["items"],
        json!([{"key": "token", "path": "token"}, {"key": "ca", "path": "ca.crt"}])
    );
    assert_has(
        &pod["spec"]["containers"][0]["args"].to_string(),
        &["prometheus/token", "prometheus/ca.crt", "prometheus-headers"],
    );
    assert_eq!(pod["spec"]["containers"][1]["volumeMounts"], mounts);
    assert_has(&pod["spec"]["containers"][0]["volumeMounts"].to_string(), &["/etc/nodedrift/prometheus-headers"]);
    for what in [["list", "events"], ["list", "pods"]] {
        cluster.kubectl(&[&["auth", "can-i", "--as=a", "--as-group=developers"], &what[..]].concat()).await.exits(0);
    }

    // The container's own arguments, but for its mounts and its address.
    cluster.file("prometheus/ca.crt", nodedrift_testkit::monitoring::certificates().0);
    let profile = cluster.get(paths::CONFIG_MAPS, "nodedrift-profiles").await["data"]["toy.yaml"].take();
    let mount = cluster.file("profiles/toy.yaml", profile.as_str().unwrap()).replace("/profiles/toy.yaml", "");
    let arguments =
        pod["spec"]["containers"][0]["args"].as_array().unwrap().iter().map(|argument| argument.as_str().unwrap());
    let mut command = cluster.nodedrift(&[]);
    command.args(arguments.map(|argument| {
        argument.replace("/etc/nodedrift", &mount).replace("=:8080", &format!("=127.0.0.1:{}", free_port()))
    }));
    let mut controller = Process::spawn(
        command.env("KUBECONFIG", cluster.service_account(cluster.plane.port).await),
        cluster.dir().join("pod.log"),
    );
    let published = eventually(async || {
        controller.assert_running();
        cluster.try_get(paths::CONFIG_MAPS, "nodedrift").await
    });
    assert_has(&published.await["data"].to_string(), &["ToyNodeClass", r#"inPlaceRepair\":true"#]);

    for (value, complaint) in [
        ("replica=3", "replica"),
        ("controller.cloudPoll=5", "cloudPoll"),
        ("azure.existingSecret=a,azure.managedIdentity.enabled=true", "only one of"),
        ("prometheus.url=https://user:secret@127.0.0.1", "url"),
        ("prometheus.existingSecret=a", "needs prometheus.url"),
        ("prometheus.headersSecret=a", "needs prometheus.url"),
        ("prometheus.caKey=a", "needs prometheus.existingSecret"),
    ] {
        assert_has(&helm(&cluster, "helm", "template", &["--set", value]).await.fails(), &[complaint]);
    }
}

#[tokio::test]
async fn the_role_is_no_wider_than_it_needs_to_be() {
    let cluster = Cluster::start(BINARY, &["gate.enabled=false"]).await;
    let can = async |what: &str| {
        cluster
            .kubectl(&[&["auth", "can-i", "--as", SERVICE_ACCOUNT], &*what.split(' ').collect::<Vec<_>>()].concat())
            .await
            .code
            == 0
    };
    let (cordon, evict) = ("patch nodes", "create pods --subresource=eviction");
    let never = [
        "get secrets -n nodedrift",
        "list secrets",
        "get nodes --subresource=proxy",
        "delete nodes",
        "patch aksnodeclasses",
        "update ec2nodeclasses",
        "list configmaps",
        "get leases -n kube-system",
        "create leases -n kube-system",
        "update leases/another -n default",
        "list events -n kube-system",
    ];
    for what in never.into_iter().chain([cordon, evict]) {
        assert!(!can(what).await, "{what}");
    }

    for what in ["list events -n default", "list poddisruptionbudgets -A", "get leases/nodedrift -n kube-system"] {
        assert!(can(what).await, "{what}");
    }

    cluster.install_chart(&[]).await;
    cluster.machine("a", AKS, "default").launch(&cluster).await;
    cluster.create(paths::POOLS, nodedrift_testkit::pool("general", AKS, "default")).await;
    let attempt = async |arguments: &[&str]| {
        cluster.kubectl(&[&["--as", SERVICE_ACCOUNT, "--dry-run=server"], arguments].concat()).await
    };
    eventually(async || {
        holds(
            attempt(&["delete", "nodeclaim", "a", "--wait=false"]).await.stderr.contains("only the claims of hosts"),
            "no guard",
        )
    })
    .await;
    let account = nodedrift_testkit::Api::connect(&cluster.service_account(cluster.plane.port).await).await;
    let patch = async |collection, name, patch: Value| account.try_patch(collection, name, &patch).await;
    assert_has(
        &patch(paths::NODES, "a", json!({"spec": {"unschedulable": true}})).await.unwrap_err(),
        &["inPlaceRepair.enabled"],
    );
    assert_has(
        &patch(paths::NODES, "a", json!({"metadata": {"labels": {"a": "b"}}})).await.unwrap_err(),
        &["labels or taints"],
    );
    assert_has(
        &patch(paths::POOLS, "general", json!({"spec": {"template": {"spec": {"expireAfter": "1s"}}}}))
            .await
            .unwrap_err(),
        &["template"],
    );
    patch(paths::NODES, "a", json!({"metadata": {"annotations": {"a": "b"}}})).await.unwrap();
    let lease = cluster.file("lease.yaml", "{apiVersion: coordination.k8s.io/v1, kind: Lease, metadata: {name: a}}");
    assert_has(
        &attempt(&["create", "-n", "default", "--validate=false", "-f", &lease]).await.fails(),
        &["only its own Leases"],
    );
    cluster.add_policy("prod", json!({})).await;
    for spec in [json!({"action": "Remediate"}), json!({"paused": true})] {
        assert_has(&patch(paths::POLICIES, "prod", json!({"spec": spec})).await.unwrap_err(), &["DriftPolicy's spec"]);
    }
    patch(paths::POLICIES, "prod", json!({"metadata": {"annotations": {"a": "b"}}})).await.unwrap();

    cluster.install_chart(&["inPlaceRepair.enabled=true"]).await;
    eventually(async || patch(paths::NODES, "a", json!({"spec": {"unschedulable": true}})).await).await;
    assert!(can(evict).await);
}

#[tokio::test]
async fn the_guard_lets_our_own_taint_through_and_no_other() {
    let cluster = cluster().await;
    cluster.machine("a", AKS, "default").launch(&cluster).await;
    let taint = |key: &str, effect: &str| json!({"key": key, "effect": effect});
    let (ours, theirs) = (taint("nodedrift.dev/drifted", "PreferNoSchedule"), taint("team", "PreferNoSchedule"));
    let account = nodedrift_testkit::Api::connect(&cluster.service_account(cluster.plane.port).await).await;
    let set = async |taints: Value| account.try_patch(paths::NODES, "a", &json!({"spec": {"taints": taints}})).await;
    eventually(async || {
        cluster.patch(paths::NODES, "a", json!({"spec": {"taints": null}})).await;
        holds(set(json!([theirs])).await.is_err_and(|error| error.contains("labels or taints")), "no guard")
    })
    .await;
    set(json!([ours])).await.unwrap();
    set(Value::Null).await.unwrap();

    cluster.patch(paths::NODES, "a", json!({"spec": {"taints": [theirs]}})).await;
    let with_value = json!({"key": "nodedrift.dev/drifted", "effect": "PreferNoSchedule", "value": "x"});
    for taints in
        [json!([ours]), json!([theirs, taint("nodedrift.dev/drifted", "NoExecute")]), json!([theirs, with_value])]
    {
        assert_has(&set(taints).await.unwrap_err(), &["labels or taints"]);
    }
    set(json!([theirs, ours])).await.unwrap();
    set(json!([theirs])).await.unwrap();
}

#[tokio::test]
async fn the_samples_apply_and_what_cannot_work_is_refused_by_name() {
    let cluster = cluster().await;
    cluster.kubectl(&["apply", "-f", repository().join("config/samples").to_str().unwrap()]).await.exits(0);
    let policy = Kind { kind: "DriftPolicy", plural: "driftpolicies", ..HOST };
    let window = |schedule: &str, zone: &str| json!({"rollout": {"windows": [{"schedule": schedule, "duration": "1h", "timeZone": zone}]}});
    for (kind, spec, complaint) in [
        (
            HOST,
            json!({"kubelet": {"allowedUnsafeSysctls": ["net.*", "vm.swappiness"]}}),
            "vm.swappiness is not namespaced",
        ),
        (HOST, json!({"kubelet": {"allowedUnsafeSysctls": ["net.core."]}}), "allowedUnsafeSysctls[0]"),
        (HOST, json!({"kubelet": {"allowedUnsafeSysctls": ["net.*", "net.ipv4..x"]}}), "allowedUnsafeSysctls[1]"),
        (HOST, json!({"kubelet": {"imageGcHighThreshold": 70}}), "imageGcLowThreshold (default 80)"),
        (HOST, json!({"kubelet": {"imageGcHighThreshold": 70, "imageGcLowThreshold": 70}}), "must be below"),
        (HOST, json!({"kubelet": {"cpuCfsQuotaPeriod": "2s"}}), "cpuCfsQuotaPeriod"),
        (HOST, json!({"kubelet": {"cpuManagerPolicy": "dynamic"}}), "cpuManagerPolicy"),
        (HOST, json!({"kubelet": {"containerLogMaxFiles": 1}}), "containerLogMaxFiles"),
        (HOST, json!({"kubernetesVersion": "1.34"}), "kubernetesVersion"),
        (HOST, json!({"image": {"id": "https://example.com/image"}}), "image.id"),
        (policy, json!({"rollout": {"maxUnavailable": "150%"}}), "maxUnavailable"),
        (
            policy,
            json!({"selector": {"matchExpressions": [{"key": "a", "operator": "in", "values": ["b"]}]}}),
            "each operator",
        ),
        (
            policy,
            json!({"selector": {"matchExpressions": [{"key": "a", "operator": "In", "values": []}]}}),
            "one value",
        ),
        (policy, json!({"rollout": {"maxUnavailable": 0}}), "spec.paused"),
        (policy, window("0 2 * *", "UTC"), "five cron fields"),
        (policy, window("0 2 * * sat", "Not a zone"), "timeZone"),
        (policy, json!({"checks": {"maxAge": "30d"}}), "maxAge"),
        (policy, json!({"checks": {"nodeClass": {"ignoreFields": ["a..b"]}}}), "ignoreFields"),
        (policy, json!({"checks": {"image": {"version": "1.0.0", "deny": ["1.0.0"]}}}), "deny list"),
    ] {
        assert_has(&cluster.try_create(&kind.path(), &kind.object("bad", &spec)).await.unwrap_err(), &[complaint]);
    }

    // What the schema cannot tell is shown on the policy.
    cluster.add_policy("mars", window("0 2 * * sat", "Mars/Olympus")).await;
    cluster
        .create(
            paths::POLICIES,
            json!({"apiVersion": "nodedrift.dev/v1alpha1", "kind": "DriftPolicy", "metadata": {"name": "bare"}}),
        )
        .await;
    let _controller = cluster.launcher().start().await;
    for (name, valid) in [("mars", "False"), ("bare", "True"), ("prod", "True")] {
        cluster
            .until(paths::POLICIES, name, |policy| nodedrift_testkit::condition(policy, "Valid")["status"] == valid)
            .await;
    }
    assert_has(&cluster.kubectl(&["get", "driftpolicies"]).await.exits(0), &["IN PROGRESS", "InvalidPolicy"]);
    assert_has(&cluster.kubectl(&["explain", "driftpolicy.spec.rollout.canary"]).await.exits(0), &["DaemonSet pods"]);
}
