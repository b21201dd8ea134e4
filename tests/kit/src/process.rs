//! Tools and child processes. A child is only ever ended by its own ID.

use std::{
    collections::BTreeMap,
    fs::{self, File},
    net::TcpListener,
    path::{Path, PathBuf},
    process::{Child, Command, ExitStatus, Stdio},
    sync::atomic::{AtomicU16, Ordering},
};

use parking_lot::Mutex;
use rustix::process::{Pid, Signal, kill_process};
use tokio::io::AsyncWriteExt;

use crate::eventually;

pub fn repository() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).ancestors().nth(2).expect("the kit is in tests/kit")
}

/// The path of a tool, installed first if need be. A test fails without it; none is skipped.
pub fn tool(name: &str) -> PathBuf {
    static FOUND: Mutex<BTreeMap<String, PathBuf>> = Mutex::new(BTreeMap::new());
    let locate = || {
        let output = Command::new(repository().join("hack/tools.sh"))
            .arg(name)
            .stderr(Stdio::inherit())
            .output()
            .expect("hack/tools.sh runs");
        assert!(output.status.success(), "cannot get {name}");
        String::from_utf8_lossy(&output.stdout).trim().into()
    };
    FOUND.lock().entry(name.to_owned()).or_insert_with(locate).clone()
}

/// Below the kernel's ephemeral range, so that no outgoing connection takes it before its server does.
pub fn free_port() -> u16 {
    static NEXT: AtomicU16 = AtomicU16::new(0);
    // Far apart for processes that start together, which would otherwise try the same ports at the same time.
    let start = u16::try_from(std::process::id().wrapping_mul(7_919) % 20_000).unwrap_or(0);
    let ports = std::iter::repeat_with(|| 11_000 + (start + NEXT.fetch_add(1, Ordering::Relaxed) % 20_000) % 20_000);
    ports.take(20_000).find(|port| TcpListener::bind(("127.0.0.1", *port)).is_ok()).expect("a port is free")
}

/// A command that sees none of the user's environment, and so no kubeconfig, credential or proxy.
pub fn isolated(program: impl AsRef<Path>, home: &Path) -> Command {
    let mut command = Command::new(program.as_ref());
    command
        .env_clear()
        .env("HOME", home)
        .env("PATH", std::env::var_os("PATH").unwrap_or_default())
        .stdin(Stdio::null());
    command
}

#[derive(Debug)]
pub struct Output {
    pub code: i32,
    pub stdout: String,
    pub stderr: String,
}

impl Output {
    /// Standard output, having checked the exit code.
    #[track_caller]
    pub fn exits(self, code: i32) -> String {
        assert_eq!(self.code, code, "stdout: {}\nstderr: {}", self.stdout, self.stderr);
        self.stdout
    }

    /// Standard error, having checked that the command failed.
    #[track_caller]
    pub fn fails(self) -> String {
        assert_ne!(self.code, 0, "it succeeded: {}", self.stdout);
        self.stderr
    }
}

pub async fn run(command: Command, input: impl AsRef<[u8]>) -> Output {
    let mut command = tokio::process::Command::from(command);
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).kill_on_drop(true);
    let mut child = command.spawn().expect("the command starts");
    let mut stdin = child.stdin.take().expect("it is piped");
    // A command may exit without reading its input.
    let feed = async move { drop(stdin.write_all(input.as_ref()).await) };
    let output = tokio::join!(child.wait_with_output(), feed).0.expect("the command ends");
    let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
    Output { code: output.status.code().unwrap_or(-1), stdout: text(&output.stdout), stderr: text(&output.stderr) }
}

/// A child that is killed when this is dropped.
pub struct Process {
    child: Child,
    log: PathBuf,
    /// Its log is shown if a test fails.
    pub telling: bool,
}

impl Process {
    pub fn spawn(command: &mut Command, log: PathBuf) -> Self {
        let file = File::options().create(true).append(true).open(&log).expect("the log opens");
        let child = command.stdout(file.try_clone().expect("the log is a file")).stderr(file).spawn();
        Self {
            child: child.unwrap_or_else(|error| panic!("{}: {error}", command.get_program().display())),
            log,
            telling: false,
        }
    }

    pub fn id(&self) -> u32 {
        self.child.id()
    }

    pub fn log(&self) -> String {
        String::from_utf8_lossy(&fs::read(&self.log).unwrap_or_default()).into_owned()
    }

    pub fn exit_status(&mut self) -> Option<ExitStatus> {
        self.child.try_wait().expect("it is our child")
    }

    /// Fails at once, with its log, if it has exited.
    pub fn assert_running(&mut self) {
        assert!(self.exit_status().is_none(), "{} ended:\n{}", self.log.display(), self.tail());
    }

    pub async fn terminate(&mut self) -> ExitStatus {
        self.end_by(Signal::TERM).await
    }

    /// As Ctrl-C does.
    pub async fn interrupt(&mut self) -> ExitStatus {
        self.end_by(Signal::INT).await
    }

    async fn end_by(&mut self, signal: Signal) -> ExitStatus {
        kill_process(Pid::from_child(&self.child), signal).expect("it is our child");
        eventually(async || self.exit_status().ok_or_else(|| format!("it ignores {signal:?}"))).await
    }

    /// Stops it from running, or lets it run on.
    pub fn set_frozen(&self, frozen: bool) {
        kill_process(Pid::from_child(&self.child), if frozen { Signal::STOP } else { Signal::CONT })
            .expect("it is our child");
    }

    pub fn kill(&mut self) {
        self.child.kill().and_then(|()| self.child.wait()).ok();
    }

    /// A figure from `/proc/PID/status`, such as `VmHWM`, in KiB.
    pub fn memory(&self, field: &str) -> u32 {
        let status = fs::read_to_string(format!("/proc/{}/status", self.id())).expect("this is Linux");
        status
            .lines()
            .find_map(|line| line.strip_prefix(field)?.split_whitespace().nth(1)?.parse().ok())
            .expect("the field is there")
    }

    fn tail(&self) -> String {
        let log = self.log();
        let lines: Vec<_> = log.lines().collect();
        lines[lines.len().saturating_sub(30)..].join("\n")
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.kill();
        if self.telling && std::thread::panicking() {
            eprintln!("--- {}\n{}", self.log.display(), self.tail());
        }
    }
}
