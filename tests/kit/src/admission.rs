//! Admission that refuses or changes the controller's writes. The API server heeds new rules only after a while, so
//! each also covers a probe, and is in force once the probe meets it.

use serde_json::{Value, json};

use crate::{Cluster, SERVICE_ACCOUNT, cloud::Server, eventually, holds};

const ADMISSION: &str = "/apis/admissionregistration.k8s.io/v1";

/// Nothing else in the tests writes to this resource.
fn probe_rule() -> Value {
    json!({"apiGroups": [""], "apiVersions": ["v1"], "resources": ["podtemplates"], "operations": ["CREATE"]})
}

impl Cluster {
    async fn until_probe_is_refused(&self, saying: &str) {
        let pod = json!({"spec": {"containers": [{"name": "c", "image": "none"}]}});
        let probe = json!({"metadata": {"name": "probe"}, "template": pod});
        eventually(async || {
            let answer = self.try_create("/api/v1/namespaces/default/podtemplates?dryRun=All", &probe).await;
            holds(answer.as_ref().is_err_and(|refusal| refusal.contains(saying)), format_args!("{answer:?}"))
        })
        .await;
    }

    /// Has admission refuse the controller's writes to these resources, until [`Self::allow_writes`].
    pub async fn deny_writes(&self, group: &str, resources: &[&str]) {
        const MESSAGE: &str = "denied by the test";
        let rule = json!({"apiGroups": [group], "apiVersions": ["*"], "resources": resources, "operations": ["*"]});
        let allowed = format!("request.userInfo.username != '{SERVICE_ACCOUNT}' && request.name != 'probe'");
        let policy = json!({
            "matchConstraints": {"resourceRules": [rule, probe_rule()]},
            "validations": [{"expression": allowed, "message": MESSAGE}],
        });
        let binding = json!({"policyName": "deny", "validationActions": ["Deny"]});
        for (kind, spec) in [("policies", policy), ("policybindings", binding)] {
            let object = json!({"metadata": {"name": "deny"}, "spec": spec});
            self.create(&format!("{ADMISSION}/validatingadmission{kind}"), object).await;
        }
        self.until_probe_is_refused(MESSAGE).await;
    }

    pub async fn allow_writes(&self) {
        for kind in ["policybindings", "policies"] {
            self.delete(&format!("{ADMISSION}/validatingadmission{kind}"), "deny").await;
        }
    }

    /// Serves `routes` on loopback as the webhook `mutate`, which gets the controller's updates of this resource.
    pub async fn mutate_writes(&self, group: &str, resource: &str, routes: axum::Router) -> Server {
        let read = |name| std::fs::read_to_string(self.dir().join(name)).expect("the control plane wrote it");
        let server = Server::start(routes, Some(&read("server.pem"))).await;
        let webhook = json!({
            "name": "mutate.example.com", "admissionReviewVersions": ["v1"], "sideEffects": "None",
            "clientConfig": {"url": server.url, "caBundle": Self::bytes(read("ca.pem"))},
            "rules": [{"apiGroups": [group], "apiVersions": ["*"], "resources": [resource], "operations": ["UPDATE"]}],
            "matchConditions": [{"name": "ours", "expression": format!("request.userInfo.username == '{SERVICE_ACCOUNT}'")}],
        });
        // Without the CA, a call of this one fails.
        let probe = json!({
            "name": "probe.example.com", "admissionReviewVersions": ["v1"], "sideEffects": "None",
            "clientConfig": {"url": server.url}, "rules": [probe_rule()],
        });
        let configuration = json!({"metadata": {"name": "mutate"}, "webhooks": [webhook, probe]});
        self.create(&format!("{ADMISSION}/mutatingwebhookconfigurations"), configuration).await;
        self.until_probe_is_refused("probe.example.com").await;
        server
    }
}
