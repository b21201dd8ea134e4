//! A real etcd and kube-apiserver on loopback.

use std::{
    fs,
    path::{Path, PathBuf},
    time::Duration,
};

use http::Method;
use jiff::Timestamp;
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::{
    Api, Process, eventually, free_port,
    pki::{self, Authority},
    process::isolated,
    tool,
};

/// A line of the audit log.
#[derive(Clone, Debug)]
pub struct Request {
    pub verb: String,
    /// Such as `nodeclaims/status`.
    pub resource: String,
    pub name: String,
    pub code: u64,
    /// From when the API server received it until it had answered.
    pub took: Duration,
    pub is_dry_run: bool,
    /// Only of a pod that is created, and of a binding.
    pub body: Value,
}

impl Request {
    /// Renewing the Lease is no change to anything.
    pub fn is_write(&self) -> bool {
        !matches!(&*self.verb, "get" | "list" | "watch") && !matches!(&*self.resource, "leases" | "selfsubjectreviews")
    }
}

pub struct Plane {
    pub port: u16,
    /// For the next API server. High, since collecting less often makes tests quicker.
    pub gogc: u32,
    /// For the next API server: the older version that it is to behave as, such as `1.33`.
    pub emulated: Option<&'static str>,
    /// For the next API server: pods get their service account's token, and new Nodes their taint, as is usual.
    pub(crate) full_admission: bool,
    pub etcd_port: u16,
    authority: Authority,
    /// The scheduler and the controller manager, if they run.
    pub(crate) components: Vec<Process>,
    server: Option<Process>,
    _etcd: Process,
    /// Last, so that it outlives the processes.
    directory: TempDir,
}

impl Plane {
    /// `server` names the tool, such as `kube-apiserver@1.33.4`.
    pub async fn start(server: &str) -> Self {
        // In memory where possible, since etcd syncs every write.
        let builder = tempfile::Builder::new().prefix("nodedrift-").clone();
        let roomy = rustix::fs::statvfs("/dev/shm").is_ok_and(|shm| shm.f_bavail * shm.f_frsize > 4 << 30);
        let directory = if roomy { builder.tempdir_in("/dev/shm") } else { builder.tempdir() }
            .expect("there is a temporary directory");
        let (dir, authority, etcd_port) = (directory.path(), Authority::new(), free_port());
        let audit = json!({"apiVersion": "audit.k8s.io/v1", "kind": "Policy", "omitStages": ["RequestReceived", "ResponseStarted"], "rules": [
            {"level": "Request", "verbs": ["create"], "resources": [{"resources": ["pods/binding"]}]},
            {"level": "Request", "verbs": ["create"], "resources": [{"resources": ["pods"]}], "userGroups": ["system:serviceaccounts"]},
            {"level": "Metadata", "userGroups": ["system:serviceaccounts", "system:nodes"]},
        ]});
        let signer = pki::key();
        for (name, text) in [
            ("ca.pem", authority.pem()),
            ("server.pem", authority.issue("kube-apiserver", None)),
            ("signer.pem", signer.serialize_pem()),
            ("signer.pub", signer.public_key_pem()),
            ("audit-policy.json", audit.to_string()),
        ] {
            fs::write(dir.join(name), text).expect("the directory is ours");
        }

        let (client, peer) = (format!("http://127.0.0.1:{etcd_port}"), format!("http://127.0.0.1:{}", free_port()));
        let mut etcd = isolated(tool("etcd"), dir);
        etcd.current_dir(dir).args([
            "--data-dir=etcd",
            "--listen-client-urls",
            &client,
            "--advertise-client-urls",
            &client,
        ]);
        etcd.args([
            "--listen-peer-urls",
            &peer,
            "--initial-advertise-peer-urls",
            &peer,
            &format!("--initial-cluster=default={peer}"),
        ]);
        etcd.args(["--heartbeat-interval=10", "--election-timeout=100"]);
        let etcd = Process::spawn(&mut etcd, dir.join("etcd.log"));
        let mut plane = Self {
            port: free_port(),
            gogc: 400,
            emulated: None,
            full_admission: false,
            etcd_port,
            authority,
            components: Vec::new(),
            server: None,
            _etcd: etcd,
            directory,
        };
        plane.kubeconfig_for("admin", Some("system:masters"));
        plane.restart(server).await;
        plane
    }

    pub fn dir(&self) -> &Path {
        self.directory.path()
    }

    /// Kills the API server and starts one over the same etcd. With a newer binary, that is an upgrade.
    pub async fn restart(&mut self, server: &str) {
        self.server = None;
        let mut command = isolated(tool(server), self.dir());
        command.current_dir(self.dir()).args([
            &format!("--etcd-servers=http://127.0.0.1:{}", self.etcd_port),
            &format!("--secure-port={}", self.port),
            "--bind-address=127.0.0.1",
            "--advertise-address=127.0.0.1",
            "--endpoint-reconciler-type=none",
            "--kubelet-preferred-address-types=InternalIP",
            "--service-cluster-ip-range=127.1.0.0/24",
            "--tls-cert-file=server.pem",
            "--tls-private-key-file=server.pem",
            "--client-ca-file=ca.pem",
            "--service-account-issuer=https://127.0.0.1",
            "--service-account-key-file=signer.pub",
            "--service-account-signing-key-file=signer.pem",
            "--authorization-mode=Node,RBAC",
            "--enable-admission-plugins=NodeRestriction",
            "--audit-policy-file=audit-policy.json",
            "--audit-log-path=audit.log",
        ]);
        if !self.full_admission {
            // These need controllers that most tests do not run.
            command.arg("--disable-admission-plugins=ServiceAccount,TaintNodesByCondition");
        }
        command.args(self.emulated.map(|version| format!("--emulated-version={version}")));
        command.env("GOGC", self.gogc.to_string());
        let mut process = Process::spawn(&mut command, self.dir().join("kube-apiserver.log"));
        let api = Api::connect(&self.dir().join("admin.kubeconfig")).await;
        eventually(async || {
            process.assert_running();
            api.request(Method::GET, "/readyz", &Value::Null).await
        })
        .await;
        self.server = Some(process);
    }

    /// A kubeconfig with a client certificate.
    pub fn kubeconfig_for(&self, user: &str, group: Option<&str>) -> PathBuf {
        let name = user.replace(':', "-");
        let pem = self.dir().join(format!("{name}.pem"));
        fs::write(&pem, self.authority.issue(user, group)).expect("the directory is ours");
        self.kubeconfig(&name, self.port, &json!({"client-certificate": pem, "client-key": pem}))
    }

    pub(crate) fn kubeconfig(&self, name: &str, port: u16, user: &Value) -> PathBuf {
        let cluster =
            json!({"server": format!("https://127.0.0.1:{port}"), "certificate-authority": self.dir().join("ca.pem")});
        let config = json!({
            "apiVersion": "v1", "kind": "Config", "current-context": "test",
            "clusters": [{"name": "test", "cluster": cluster}],
            "users": [{"name": "test", "user": user}],
            "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
        });
        let path = self.dir().join(format!("{name}.kubeconfig"));
        fs::write(&path, config.to_string()).expect("the directory is ours");
        fs::set_permissions(&path, std::os::unix::fs::PermissionsExt::from_mode(0o600)).expect("the file is ours");
        path
    }

    /// Every request that the user has made.
    pub fn audit(&self, user: &str) -> Vec<Request> {
        let log = fs::read_to_string(self.dir().join("audit.log")).unwrap_or_default();
        let events =
            log.lines().filter(|line| line.contains(user)).filter_map(|line| serde_json::from_str::<Value>(line).ok());
        let requests = events.filter(|event| event["user"]["username"] == user).map(|event| {
            let text = |pointer| event.pointer(pointer).and_then(Value::as_str).map(str::to_owned);
            let resource: Vec<_> =
                [text("/objectRef/resource"), text("/objectRef/subresource")].into_iter().flatten().collect();
            let code = event["responseStatus"]["code"].as_u64().unwrap_or_default();
            let time = |pointer| text(pointer).and_then(|it| it.parse::<Timestamp>().ok()).unwrap_or_default();
            Request {
                took: time("/stageTimestamp").duration_since(time("/requestReceivedTimestamp")).unsigned_abs(),
                verb: text("/verb").unwrap_or_default(),
                resource: resource.join("/"),
                name: text("/objectRef/name").unwrap_or_default(),
                code,
                is_dry_run: text("/requestURI").is_some_and(|uri| uri.contains("dryRun=All")),
                body: event["requestObject"].clone(),
            }
        });
        requests.collect()
    }

    /// Drops etcd's history, so that a watch cannot resume from before now.
    pub async fn compact(&self) {
        let call = async |path: &str, body: Value| {
            let answer = crate::cloud::http()
                .post(format!("http://127.0.0.1:{}/v3/kv/{path}", self.etcd_port))
                .json(&body)
                .send()
                .await;
            answer.expect("etcd answers").json::<Value>().await.expect("etcd speaks JSON")
        };
        let revision = call("range", json!({"key": "AA=="})).await["header"]["revision"].take();
        let answer = call("compaction", json!({"revision": revision})).await;
        assert!(answer["header"].is_object() || answer.to_string().contains("compacted"), "{answer}");
    }
}
