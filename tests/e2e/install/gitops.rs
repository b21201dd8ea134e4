//! What a GitOps tool is given: the chart's output, the Kustomize base, and the expressions in the docs.

use std::fs;

use nodedrift_testkit::{
    AKS, Cluster, HOST, NAMESPACE, SERVICE_ACCOUNT, condition, eventually, holds, paths, repository, run,
};
use serde_json::{Value, json};

use super::{helm, helm_on};
use crate::{BINARY, assert_has, cluster};

const CLAIM_CRD: &str = "nodeclaims.karpenter.sh";

/// The annotations of each CRD in a stream of YAML.
fn crd_annotations(yaml: &str) -> Vec<Value> {
    let objects: Vec<Value> = serde_saphyr::from_multiple(yaml).unwrap();
    let crds = objects.into_iter().filter(|object| object["kind"] == "CustomResourceDefinition");
    crds.map(|mut crd| crd["metadata"]["annotations"].take()).collect()
}

/// Argo CD deletes a hook whatever its sync options say: by its delete policy, or with none before each sync.
#[track_caller]
fn assert_kept(annotations: &Value) {
    let argo_hook = &annotations["argocd.argoproj.io/hook"];
    let is_no_hook = argo_hook == "Skip" || (argo_hook.is_null() && annotations["helm.sh/hook"].is_null());
    assert!(is_no_hook && annotations["helm.sh/hook-delete-policy"].is_null(), "{annotations}");
    assert_eq!(annotations["argocd.argoproj.io/sync-options"], "Prune=false,Delete=false");
    assert_eq!(annotations["kustomize.toolkit.fluxcd.io/prune"], "disabled");
}

async fn no_failed_hook_deletes_a_crd(tool: &str) {
    let cluster = Cluster::bare(BINARY, "kube-apiserver").await;
    eventually(async || cluster.try_get("/api/v1/namespaces", "kube-system").await).await;
    let render = async |arguments: &[&str]| {
        let arguments = [&["--set", "crds.nodeClaim=true"], arguments].concat();
        let crds = crd_annotations(&helm(&cluster, tool, "template", &arguments).await.exits(0));
        crds.iter().for_each(assert_kept);
        (crds.len(), crds.iter().filter(|annotations| annotations["helm.sh/hook"].is_string()).count())
    };
    // As Argo CD renders it, before and after the cluster has the kind.
    assert_eq!(render(&[]).await, (3, 0));
    let first = helm(&cluster, tool, "template", &["--set", "crds.nodeClaim=true"]).await.exits(0);
    assert_eq!(crd_annotations(&first)[2]["argocd.argoproj.io/compare-options"], "IgnoreExtraneous");
    assert_eq!(render(&["--api-versions", "karpenter.sh/v1"]).await, (2, 0));
    // As Helm installs it.
    assert_eq!(render(&["--dry-run=server"]).await, (3, 1));

    // A parent chart's hook fails after ours has run.
    let mut copy = cluster.command("cp");
    let chart = cluster.dir().join("failing");
    copy.arg("-R").arg(repository().join("charts/nodedrift")).arg(&chart);
    run(copy, "").await.exits(0);
    let annotations = json!({"helm.sh/hook": "pre-install", "helm.sh/hook-weight": "1"});
    let hook = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "NOT-A-NAME", "annotations": annotations}});
    cluster.file("failing/templates/hook.yaml", hook.to_string());
    let install = helm_on(&cluster, tool, ("install", chart.to_str()), &["--set", "crds.nodeClaim=true"]).await;
    assert_has(&install.fails(), &["NOT-A-NAME"]);
    helm(&cluster, tool, "uninstall", &[]).await.exits(0);
    assert_eq!(cluster.get(paths::CRDS, CLAIM_CRD).await["metadata"]["deletionTimestamp"], Value::Null);
}

#[tokio::test]
async fn no_failed_hook_deletes_a_crd_with_helm_4() {
    no_failed_hook_deletes_a_crd("helm").await;
}

#[tokio::test]
async fn no_failed_hook_deletes_a_crd_with_helm_3() {
    no_failed_hook_deletes_a_crd("helm@3").await;
}

#[tokio::test]
async fn the_kustomize_base_installs_a_guarded_controller() {
    let cluster = Cluster::bare(BINARY, "kube-apiserver").await;
    cluster.install_karpenter_crds().await;
    std::os::unix::fs::symlink(repository().join("config"), cluster.dir().join("base")).unwrap();
    let images = json!([{"name": "nodedrift", "newName": "registry.example.com/nodedrift"}]);
    cluster.file("overlay/kustomization.yaml", json!({"resources": ["../base"], "images": images}).to_string());
    let built = cluster.kubectl(&["kustomize", cluster.dir().join("overlay").to_str().unwrap()]).await.exits(0);
    assert_eq!(crd_annotations(&built).iter().inspect(|annotations| assert_kept(annotations)).count(), 2);
    assert!(!built.contains("helm.sh/") && !built.contains("kind: Pod\n"));
    cluster.kubectl_with(&["apply", "--server-side", "-f", "-"], &built).await.exits(0);

    let deployment = cluster.get("/apis/apps/v1/namespaces/nodedrift/deployments", "nodedrift").await;
    let mut pod = deployment["spec"]["template"].clone();
    assert_eq!(
        pod["spec"]["containers"][0]["image"],
        concat!("registry.example.com/nodedrift:", env!("CARGO_PKG_VERSION"))
    );
    pod["metadata"]["name"] = "admitted".into();
    cluster.create(&format!("/api/v1/namespaces/{NAMESPACE}/pods"), pod).await;

    for path in [paths::POLICIES, &HOST.path()] {
        eventually(async || cluster.try_list(path).await).await;
    }
    cluster.add_class(AKS, "default", json!({})).await;
    cluster.machine("a", AKS, "default").kubelet("v1.20.0").launch(&cluster).await;
    let _controller = cluster.launcher().start().await;
    cluster.verdict("a", "True", "K8sVersionDrift").await;
    eventually(async || {
        let delete = ["delete", "nodeclaim", "a", "--as", SERVICE_ACCOUNT, "--dry-run=server", "--wait=false"];
        holds(cluster.kubectl(&delete).await.stderr.contains("only the claims of hosts"), "no guard")
    })
    .await;
}

/// Flux and the API server share their CEL library, so an admission policy stands in for Flux. It refuses the label
/// `health`, and its message is what Flux would make of the DriftPolicy.
async fn evaluate_fluxs_expressions(cluster: &Cluster) {
    let guide = fs::read_to_string(repository().join("docs/gitops.md")).unwrap();
    let mut blocks = guide.split("```yaml\n").filter_map(|rest| Some(rest.split_once("```")?.0));
    let block: Value = serde_saphyr::from_str(blocks.find(|yaml| yaml.contains("healthCheckExprs:")).unwrap()).unwrap();
    let [in_progress, failed, current] = ["inProgress", "failed", "current"].map(|key| {
        let expression = block["spec"]["healthCheckExprs"][0][key].as_str().unwrap();
        expression.replace("status.conditions", "object.status.conditions").replace('\n', " ")
    });
    let health =
        format!("({in_progress}) ? 'InProgress' : ({failed}) ? 'Failed' : ({current}) ? 'Current' : 'InProgress'");
    let rule = json!({"apiGroups": ["nodedrift.dev"], "apiVersions": ["*"], "resources": ["driftpolicies"], "operations": ["UPDATE"]});
    let validation =
        json!({"expression": "!has(object.metadata.labels)", "messageExpression": format!("'Flux: ' + ({health})")});
    let path = "/apis/admissionregistration.k8s.io/v1/validatingadmissionpolic";
    let spec = json!({"matchConstraints": {"resourceRules": [rule]}, "validations": [validation]});
    cluster.create(&format!("{path}ies"), json!({"metadata": {"name": "flux"}, "spec": spec})).await;
    let spec = json!({"policyName": "flux", "validationActions": ["Deny"]});
    cluster.create(&format!("{path}ybindings"), json!({"metadata": {"name": "flux"}, "spec": spec})).await;
}

#[tokio::test]
async fn fluxs_health_expressions_read_a_policys_conditions() {
    let cluster = cluster().await;
    evaluate_fluxs_expressions(&cluster).await;
    let is = async |name: &str, health: &str| {
        eventually(async || {
            let said = cluster.kubectl(&["label", "driftpolicy", name, "health=1", "--dry-run=server"]).await.stderr;
            holds(said.contains(&format!("Flux: {health}")), said)
        })
        .await;
    };
    let window = json!({"schedule": "0 2 * * sat", "duration": "1h", "timeZone": "Mars/Olympus"});
    cluster.add_policy("idle", json!({})).await;
    cluster.add_policy("invalid", json!({"rollout": {"windows": [window]}})).await;
    let controller = cluster.launcher().start().await;
    is("idle", "Current").await;
    is("invalid", "Failed").await;
    controller.stop().await;

    let idle = cluster.get(paths::POLICIES, "idle").await;
    for (kind, health) in [("Progressing", "InProgress"), ("Halted", "Failed")] {
        assert_eq!(condition(&idle, kind)["status"], "False");
        let mut conditions = idle["status"]["conditions"].clone();
        conditions.as_array_mut().unwrap().iter_mut().find(|it| it["type"] == kind).unwrap()["status"] = "True".into();
        cluster.patch(paths::POLICIES, "idle/status", json!({"status": {"conditions": conditions}})).await;
        is("idle", health).await;
    }
}
