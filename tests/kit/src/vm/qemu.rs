//! The VM's disks, and the QEMU that runs it.

use std::{
    fs,
    os::unix::fs::symlink,
    path::PathBuf,
    process::{Command, Stdio},
};

use tempfile::TempDir;

use super::guest_agent::GuestAgent;
use crate::{Process, eventually, isolated, repository, run};

/// Those after `quiet` turn off hardening that is slow to emulate.
const KERNEL_ARGUMENTS: &str = "root=/dev/vda rw net.ifnames=0 console=ttyS0 systemd.debug_shell=ttyS1 quiet \
                                mitigations=off init_on_alloc=0 norandmaps audit=0 cryptomgr.notests";

/// The directory of the cached kernel, initrd and disk, built first if need be.
pub(super) fn image() -> PathBuf {
    let output = Command::new(repository().join("hack/vm.sh")).stderr(Stdio::inherit()).output().expect("it runs");
    assert!(
        output.status.success(),
        "there is no VM: hack/vm.sh has said why, and CONTRIBUTING.md lists what it needs"
    );
    String::from_utf8_lossy(&output.stdout).trim().into()
}

/// What outlives a power cut.
pub(super) struct Disks {
    image: PathBuf,
    pub directory: TempDir,
}

impl Disks {
    /// The first disk takes the changes to the image. The second is a tar archive of `files`, by these names.
    pub async fn new(image: PathBuf, files: &[(&str, PathBuf)]) -> Self {
        let directory =
            tempfile::Builder::new().prefix("nodedrift-vm-").tempdir().expect("there is a temporary directory");
        let dir = directory.path();
        let mut overlay = isolated("qemu-img", dir);
        overlay
            .args(["create", "-f", "qcow2", "-F", "qcow2", "-b"])
            .arg(image.join("disk.qcow2"))
            .arg(dir.join("root"));
        run(overlay, "").await.exits(0);

        fs::create_dir(dir.join("files")).expect("the directory is ours");
        for (name, path) in files {
            symlink(path, dir.join("files").join(name)).expect("the directory is ours");
        }
        let mut tar = isolated("tar", dir);
        tar.current_dir(dir).args(["--dereference", "-C", "files", "-cf", "files.tar", "."]);
        run(tar, "").await.exits(0);
        Self { image, directory }
    }
}

/// `/dev/kvm` alone is not enough: without the processor's support it may open, and yet boot no ordinary kernel.
fn processor() -> [&'static str; 4] {
    let flags = fs::read_to_string("/proc/cpuinfo").unwrap_or_default();
    let supported = flags.split_whitespace().any(|flag| matches!(flag, "vmx" | "svm"));
    if supported && fs::File::options().read(true).write(true).open("/dev/kvm").is_ok() {
        ["-accel", "kvm", "-cpu", "host"]
    } else {
        // A processor without AVX, which is slow to emulate.
        ["-accel", "tcg", "-cpu", "Nehalem"]
    }
}

/// Dropping it cuts the power.
pub(super) struct Qemu {
    pub guest: GuestAgent,
    pub process: Process,
}

impl Qemu {
    pub async fn start(disks: &Disks, api_port: u16, kubelet_port: u16) -> Self {
        let dir = disks.directory.path();
        fs::remove_file(dir.join("guest.sock")).ok();
        // With `restrict`, QEMU passes on no packet of the VM's but those of these forwards.
        let network = format!(
            "user,model=virtio-net-pci,restrict=on,ipv6=off,hostfwd=tcp:127.0.0.1:{kubelet_port}-:{kubelet_port},\
             guestfwd=tcp:10.0.2.100:6443-cmd:socat STDIO TCP4:127.0.0.1:{api_port}"
        );
        let mut command = isolated("qemu-system-x86_64", dir);
        command.current_dir(dir).args(["-nodefaults", "-no-user-config", "-display", "none", "-serial", "stdio"]);
        // A root shell, for whoever wants to look inside.
        command.args(["-serial", "unix:shell.sock,server=on,wait=off"]);
        command.args(processor()).args(["-m", "2G"]);
        command.arg("-kernel").arg(disks.image.join("kernel")).arg("-initrd").arg(disks.image.join("initrd"));
        command.args(["-append", KERNEL_ARGUMENTS, "-nic", &network]);
        // What the VM flushes need only outlive QEMU, and not this machine.
        command.args(["-drive", "file=root,if=virtio,format=qcow2,cache=unsafe"]);
        command.args(["-drive", "file=files.tar,if=virtio,format=raw,readonly=on"]);
        command.args(["-device", "virtio-rng-pci", "-device", "virtio-serial-pci"]);
        command.args(["-chardev", "socket,id=guest,path=guest.sock,server=on,wait=off"]);
        command.args(["-device", "virtserialport,chardev=guest,name=org.qemu.guest_agent.0"]);
        let mut process = Process::spawn(&mut command, dir.join("console.log"));
        process.telling = true;
        let guest = eventually(async || {
            process.assert_running();
            GuestAgent::connect(&dir.join("guest.sock")).await
        })
        .await;
        Self { guest, process }
    }
}
