//! A control plane with the chart installed, and the commands that a user would run against it.

use std::{
    ops::Deref,
    path::{Path, PathBuf},
    process::Command,
};

use serde_json::{Value, json};

use crate::{
    Api, Launcher, Output, Request, crds, eventually, holds, paths, plane::Plane, process::isolated, repository, run,
    tool,
};

pub const NAMESPACE: &str = "nodedrift";
pub const SERVICE_ACCOUNT: &str = "system:serviceaccount:nodedrift:nodedrift";

/// The chart's defaults, and the right to read the kinds that tests make up.
const EXTRA_KINDS: &str = r#"rbac.extraNodeClasses=[{"group":"karpenter.kwok.sh","resource":"kwoknodeclasses"},{"group":"example.com","resource":"toynodeclasses"}]"#;

pub struct Cluster {
    pub plane: Plane,
    /// As an administrator.
    pub api: Api,
    /// The API server's, such as `v1.34.3`.
    pub version: String,
    binary: PathBuf,
}

impl Deref for Cluster {
    type Target = Api;

    fn deref(&self) -> &Api {
        &self.api
    }
}

impl Cluster {
    /// With nothing installed. `binary` is nodedrift, and `server` names the API server's tool.
    pub async fn bare(binary: impl Into<PathBuf>, server: &str) -> Self {
        let plane = Plane::start(server).await;
        let api = Api::connect(&plane.dir().join("admin.kubeconfig")).await;
        let version = api.get("", "version").await["gitVersion"].as_str().unwrap_or_default().to_owned();
        api.create("/api/v1/namespaces", json!({"metadata": {"name": NAMESPACE}})).await;
        Self { plane, api, version, binary: binary.into() }
    }

    /// With Karpenter's CRDs and the chart. `values` are as for `--set`.
    pub async fn start(binary: impl Into<PathBuf>, values: &[&str]) -> Self {
        let cluster = Self::bare(binary, "kube-apiserver").await;
        cluster.install_karpenter_crds().await;
        cluster.install_chart(values).await;
        cluster
    }

    pub async fn install_karpenter_crds(&self) {
        self.install_crds(crds::of_karpenter()).await;
    }

    pub async fn install_crds(&self, crds: Vec<Value>) {
        for crd in &crds {
            self.create(paths::CRDS, crd.clone()).await;
        }
        for spec in crds.iter().map(|crd| &crd["spec"]) {
            let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
            let path = format!(
                "/apis/{}/{}/{}",
                text(&spec["group"]),
                text(&spec["versions"][0]["name"]),
                text(&spec["names"]["plural"])
            );
            eventually(async || self.try_list(&path).await).await;
        }
    }

    /// Through `helm template`, which is quicker than a release. Later calls change the values.
    pub async fn install_chart(&self, values: &[&str]) {
        let mut helm = self.command(tool("helm"));
        helm.args(["template", "nodedrift", "--namespace", NAMESPACE, "--set-json", EXTRA_KINDS])
            .arg(repository().join("charts/nodedrift"));
        helm.args(values.iter().flat_map(|value| ["--set", value]));
        self.kubectl_with(&["apply", "--server-side", "--validate=false", "-f", "-"], &run(helm, "").await.exits(0))
            .await
            .exits(0);
        for path in [paths::POLICIES, &crate::HOST.path()] {
            eventually(async || self.try_list(path).await).await;
        }
    }

    /// A second release of the chart, in a namespace of its own.
    pub async fn install_another(&self, namespace: &str) {
        self.create("/api/v1/namespaces", json!({"metadata": {"name": namespace}})).await;
        let mut helm = self.command(tool("helm"));
        helm.args(["template", namespace, "--namespace", namespace])
            .args(["--set", "crds.install=false,serviceAccount.name=nodedrift"])
            .arg(repository().join("charts/nodedrift"));
        self.kubectl_with(&["apply", "--server-side", "--validate=false", "-f", "-"], &run(helm, "").await.exits(0))
            .await
            .exits(0);
    }

    pub fn dir(&self) -> &Path {
        self.plane.dir()
    }

    pub fn kubeconfig(&self) -> PathBuf {
        self.dir().join("admin.kubeconfig")
    }

    /// Writes a file beside the control plane's, and returns its path.
    pub fn file(&self, name: &str, contents: impl AsRef<[u8]>) -> String {
        let path = self.dir().join(name);
        std::fs::create_dir_all(path.parent().unwrap_or(&path))
            .and_then(|()| std::fs::write(&path, contents))
            .expect("the directory is ours");
        path.display().to_string()
    }

    /// A program that reaches this cluster as an administrator, and nothing else.
    pub fn command(&self, program: impl AsRef<Path>) -> Command {
        let mut command = isolated(program, self.dir());
        command.env("KUBECONFIG", self.kubeconfig());
        command
    }

    pub fn nodedrift(&self, arguments: &[&str]) -> Command {
        let mut command = self.command(&self.binary);
        command.args(arguments);
        command
    }

    pub async fn cli(&self, arguments: &[&str]) -> Output {
        run(self.nodedrift(arguments), "").await
    }

    pub async fn kubectl_with(&self, arguments: &[&str], input: &str) -> Output {
        let mut command = self.command(tool("kubectl"));
        command.args(arguments);
        run(command, input).await
    }

    pub async fn kubectl(&self, arguments: &[&str]) -> Output {
        self.kubectl_with(arguments, "").await
    }

    /// A controller that is yet to be started.
    pub fn launcher(&self) -> Launcher<'_> {
        Launcher::new(self)
    }

    /// A kubeconfig for the chart's service account that leads to this port.
    pub async fn service_account(&self, port: u16) -> PathBuf {
        self.service_account_in(NAMESPACE, port).await
    }

    pub(crate) async fn service_account_in(&self, namespace: &str, port: u16) -> PathBuf {
        self.kubeconfig_of(namespace, "nodedrift", port).await
    }

    /// Likewise, for any service account.
    pub async fn kubeconfig_of(&self, namespace: &str, account: &str, port: u16) -> PathBuf {
        let path = format!("/api/v1/namespaces/{namespace}/serviceaccounts/{account}/token");
        let token = self.create(&path, json!({"spec": {"expirationSeconds": 86_400}})).await["status"]["token"].take();
        self.plane.kubeconfig(&format!("controller-{port}-{}", fastrand::u32(..)), port, &json!({"token": token}))
    }

    /// The controller's writes so far, whether or not they succeeded.
    pub fn writes(&self) -> Vec<Request> {
        self.writes_of(NAMESPACE)
    }

    /// Those of the install in this namespace.
    pub fn writes_of(&self, namespace: &str) -> Vec<Request> {
        self.plane
            .audit(&format!("system:serviceaccount:{namespace}:nodedrift"))
            .into_iter()
            .filter(Request::is_write)
            .collect()
    }

    /// Lets a second pass as the controller counts it, by its looks at the server's version, so that a controller that
    /// gets no CPU is not taken to be at rest. Where it looks seldom, or none runs, this takes five seconds.
    async fn controllers_second(&self) {
        let looks = || self.plane.audit(SERVICE_ACCOUNT).iter().filter(|request| request.resource.is_empty()).count();
        let before = looks();
        for _ in 0..5 {
            crate::linger(1.0).await;
            if looks() >= before + 4 {
                break;
            }
        }
    }

    /// Waits until the controller has written nothing for a while, and returns its writes so far.
    pub async fn quiet(&self) -> Vec<Request> {
        eventually(async || {
            let before = self.writes().len();
            self.controllers_second().await;
            let writes = self.writes();
            holds(writes.len() == before, format_args!("still writing: {:?}", writes.last())).map(|()| writes)
        })
        .await
    }

    /// Waits for a claim's verdict, and returns its message.
    pub async fn verdict(&self, claim: &str, status: &str, reason: &str) -> String {
        self.verdict_saying(claim, status, reason, "").await
    }

    /// As [`Self::verdict`], until the message also holds `text`.
    pub async fn verdict_saying(&self, claim: &str, status: &str, reason: &str, text: &str) -> String {
        eventually(async || {
            let found = crate::condition(&self.try_get(paths::CLAIMS, claim).await?, "nodedrift.dev/Drifted");
            let message = found["message"].as_str().unwrap_or_default();
            let wanted = found["status"] == status && found["reason"] == reason && message.contains(text);
            holds(wanted, format_args!("{claim} should be {status} {reason} {text:?}, and is {found}"))
                .map(|()| message.to_owned())
        })
        .await
    }

    pub async fn in_sync(&self, claim: &str) -> String {
        self.verdict(claim, "False", "InSync").await
    }

    /// Waits until an object passes a test, and returns it.
    pub async fn until(&self, collection: &str, name: &str, test: impl Fn(&Value) -> bool) -> Value {
        eventually(async || {
            let mut object = self.try_get(collection, name).await?;
            let passes = test(&object);
            object["metadata"]["managedFields"].take();
            holds(passes, &object).map(|()| object)
        })
        .await
    }

    /// As the API has bytes in JSON.
    pub fn bytes(text: String) -> Value {
        json!(k8s_openapi::ByteString(text.into_bytes()))
    }
}
