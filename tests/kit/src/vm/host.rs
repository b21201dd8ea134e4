//! The VM as a kubeadm Node, and its cluster.

use std::{env, fs, path::PathBuf, thread, time::Duration};

use serde_json::{Value, json};
use tokio::{
    sync::{Mutex, MutexGuard},
    time::{Instant, sleep},
};

use super::{
    PATIENCE,
    qemu::{self, Disks, Qemu},
};
use crate::{Cluster, Output, free_port, holds, is_true, paths, repository, tool};

pub const NODE: &str = "host-1";
const SERVER: &str = "kube-apiserver@1.34.3";

pub struct Host {
    qemu: Qemu,
    disks: Disks,
    pub cluster: Cluster,
    kubelet_port: u16,
    began: Instant,
    _turn: MutexGuard<'static, ()>,
}

impl Host {
    /// A Ready Node on kubelet 1.33.4, under an API server at 1.34.3 with nothing installed.
    /// `files` are in the VM's `/root`, by these names.
    pub async fn start(binary: impl Into<PathBuf>, files: &[(&str, PathBuf)]) -> Self {
        static ONE_AT_A_TIME: Mutex<()> = Mutex::const_new(());
        let turn = ONE_AT_A_TIME.lock().await;
        let image = qemu::image();
        let mut cluster = Cluster::bare(binary, SERVER).await;
        cluster.run_for_real_nodes(SERVER).await;
        cluster.plane.kubeconfig_for(&format!("system:node:{NODE}"), Some("system:nodes"));
        let own = [
            ("join.sh", repository().join("hack/vm-join.sh")),
            ("kubelet", tool("kubelet@1.33.4")),
            ("kubeadm", tool("kubeadm@1.33.4")),
            ("ca.pem", cluster.dir().join("ca.pem")),
            ("node.pem", cluster.dir().join(format!("system-node-{NODE}.pem"))),
        ];
        let disks = Disks::new(image, &[&own, files].concat()).await;
        let kubelet_port = free_port();
        let qemu = Qemu::start(&disks, cluster.plane.port, kubelet_port).await;
        let host = Self { qemu, disks, cluster, kubelet_port, began: Instant::now(), _turn: turn };
        host.sh("tar --no-same-owner -xf /dev/vdb; ./join.sh").await;
        host.runs("v1.33.4").await;
        host
    }

    /// Runs a bash script in the VM, as root in `/root`. It ends at the first command that fails.
    pub async fn try_sh(&self, script: &str) -> Output {
        self.qemu.guest.run(script).await
    }

    /// As [`Self::try_sh`], for a script that must succeed. Returns what it printed.
    pub async fn sh(&self, script: &str) -> String {
        self.say(script);
        let Output { code, stdout, stderr } = self.try_sh(script).await;
        assert_eq!(code, 0, "{script}\nstdout: {stdout}\nstderr: {stderr}");
        stdout.trim().to_owned()
    }

    /// Lets the API server read pods' logs, though it has no certificate for kubelets.
    pub async fn serve_logs(&self) {
        let edits = "-e '/anonymous:/{n;s/false/true/}' -e 's/mode: Webhook/mode: AlwaysAllow/'";
        let (config, port) = ("/var/lib/kubelet/config.yaml", self.kubelet_port);
        self.sh(&format!("sed -i {edits} {config}; echo 'port: {port}' >>{config}; systemctl restart kubelet")).await;
        self.until(paths::NODES, NODE, |node| node["status"]["daemonEndpoints"]["kubeletEndpoint"]["Port"] == port)
            .await;
        self.runs("v1.33.4").await;
        // The kubelet reports no address, since it refuses one on loopback.
        let addresses = json!({"status": {"addresses": [{"type": "InternalIP", "address": "127.0.0.1"}]}});
        self.cluster.patch(paths::NODES, &format!("{NODE}/status"), addresses).await;
    }

    /// Kills QEMU, so that the VM loses whatever it has not written to its disk, and boots it again.
    pub async fn cut_power(&mut self) {
        self.say("(the power is cut)");
        self.qemu.process.kill();
        self.qemu = Qemu::start(&self.disks, self.cluster.plane.port, self.kubelet_port).await;
    }

    /// Shuts the VM down in good order, and boots it again.
    pub async fn reboot(&mut self) {
        self.say("(the host is rebooted)");
        self.qemu.guest.spawn("systemctl poweroff").await;
        let deadline = Instant::now() + PATIENCE;
        while self.qemu.process.exit_status().is_none() {
            assert!(Instant::now() < deadline, "the VM has not shut down");
            sleep(Duration::from_millis(500)).await;
        }
        self.qemu = Qemu::start(&self.disks, self.cluster.plane.port, self.kubelet_port).await;
    }

    /// A test takes long enough that its reader wants to know where it is.
    fn say(&self, what: &str) {
        let line = what.lines().find(|line| !line.starts_with('#')).unwrap_or_default();
        eprintln!("{:>5} s  {line:.100}", self.began.elapsed().as_secs());
    }

    /// The end of what the agent and the kubelet have logged, for a failure's message.
    pub async fn logs(&self) -> String {
        self.sh("journalctl -q -o cat -n 25 -u nodedrift-agent; journalctl -q -o cat -n 10 -u kubelet").await
    }

    /// As [`crate::eventually`], at the pace of a VM. It asks seldom, since each question slows an emulated one.
    pub async fn eventually<T>(&self, mut attempt: impl AsyncFnMut() -> Result<T, String>) -> T {
        let deadline = Instant::now() + PATIENCE;
        loop {
            match attempt().await {
                Ok(value) => return value,
                Err(seen) => {
                    assert!(Instant::now() < deadline, "still, after {PATIENCE:?}: {seen}\n{}", self.logs().await);
                }
            }
            sleep(Duration::from_secs(2)).await;
        }
    }

    /// Waits until an object passes a test, and returns it.
    pub async fn until(&self, collection: &str, name: &str, test: impl Fn(&Value) -> bool) -> Value {
        self.eventually(async || {
            let mut object = self.cluster.try_get(collection, name).await?;
            object["metadata"]["managedFields"].take();
            holds(test(&object), &object).map(|()| object)
        })
        .await
    }

    /// Waits until a kubelet of this version has reported the Node Ready since the VM booted, and is healthy.
    /// Returns the Node.
    pub async fn runs(&self, version: &str) -> Value {
        let boot = self.sh("cat /proc/sys/kernel/random/boot_id").await;
        let is_up = |node: &Value| {
            let info = &node["status"]["nodeInfo"];
            info["kubeletVersion"] == version && info["bootID"] == *boot && is_true(node, "Ready")
        };
        let node = self.until(paths::NODES, NODE, is_up).await;
        self.eventually(async || {
            let seen = self.try_sh("busybox wget -qO- http://127.0.0.1:10248/healthz").await;
            holds(seen.stdout == "ok", seen.stderr)
        })
        .await;
        node
    }
}

impl Drop for Host {
    /// Getting back to a failure is slow, so `NODEDRIFT_VM_KEEP` keeps the VM and its cluster for a look.
    fn drop(&mut self) {
        let (dir, kubeconfig) = (self.disks.directory.path(), self.cluster.kubeconfig());
        let keep = dir.join("keep");
        if thread::panicking() && env::var_os("NODEDRIFT_VM_KEEP").is_some() && fs::write(&keep, "").is_ok() {
            eprintln!("a root shell: socat - UNIX-CONNECT:{}", dir.join("shell.sock").display());
            eprintln!("the cluster:  export KUBECONFIG={}", kubeconfig.display());
            eprintln!("to end both:  rm {}", keep.display());
            while keep.exists() {
                thread::sleep(Duration::from_secs(1));
            }
        }
    }
}
