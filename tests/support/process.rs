//! A child process with captured output.

use std::fmt;
use std::fs::{self, File};
use std::process::{Child, Command, ExitStatus, Stdio};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use tempfile::TempDir;

use super::{sandbox, wait_for};

/// Killed when dropped.
pub struct Process {
    child: Child,
    captured: TempDir,
}

impl Process {
    pub fn spawn(command: &mut Command) -> Self {
        // Files, unlike pipes, never fill up and can be read while the process runs.
        let captured = sandbox::temp_folder();
        let file = |name| File::create(captured.path().join(name)).unwrap();
        command.stdin(Stdio::null()).stdout(file("stdout")).stderr(file("stderr"));
        Self { child: sandbox::spawn(command), captured }
    }

    #[track_caller]
    pub fn run(command: &mut Command) -> Output {
        Self::spawn(command).wait()
    }

    pub fn id(&self) -> u32 {
        self.child.id()
    }

    pub fn is_running(&mut self) -> bool {
        self.child.try_wait().unwrap().is_none()
    }

    #[track_caller]
    pub fn signal(&mut self, signal: Signal) {
        assert!(self.is_running(), "it has already exited:\n{}", self.stderr());
        kill(Pid::from_raw(self.id().try_into().unwrap()), signal).unwrap();
    }

    /// SIGKILL, unless it has already exited.
    pub fn kill(&mut self) -> Output {
        self.child.kill().unwrap();
        self.wait()
    }

    #[track_caller]
    pub fn wait(&mut self) -> Output {
        let status = wait_for("the process exits", || self.child.try_wait().unwrap());
        Output { status, stdout: self.stdout(), stdout_bytes: self.read("stdout"), stderr: self.stderr() }
    }

    pub fn stdout(&self) -> String {
        String::from_utf8_lossy(&self.read("stdout")).into_owned()
    }

    pub fn stderr(&self) -> String {
        String::from_utf8_lossy(&self.read("stderr")).into_owned()
    }

    fn read(&self, name: &str) -> Vec<u8> {
        fs::read(self.captured.path().join(name)).unwrap()
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        if std::thread::panicking() && !self.stderr().is_empty() {
            eprintln!("--- stderr of process {} ---\n{}", self.id(), tail(&self.stderr()));
        }
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

pub struct Output {
    pub status: ExitStatus,
    pub stdout: String,
    pub stdout_bytes: Vec<u8>,
    pub stderr: String,
}

impl Output {
    #[track_caller]
    pub fn expect_code(self, code: i32) -> Self {
        assert!(self.status.code() == Some(code), "expected exit status {code}, got {self}");
        self
    }

    #[track_caller]
    pub fn expect_success(self) -> Self {
        self.expect_code(0)
    }

    #[track_caller]
    pub fn expect_stderr(self, text: &str) -> Self {
        assert!(self.stderr.contains(text), "expected {text:?} on stderr, got {self}");
        self
    }

    #[track_caller]
    pub fn expect_stdout(self, text: &str) -> Self {
        assert!(self.stdout.contains(text), "expected {text:?} on stdout, got {self}");
        self
    }

    #[track_caller]
    pub fn expect_nowhere(self, text: &str) -> Self {
        let found = self.stdout.contains(text) || self.stderr.contains(text);
        assert!(!found, "expected no {text:?}, got {self}");
        self
    }

    #[track_caller]
    pub fn json(&self) -> serde_json::Value {
        match serde_json::from_str(&self.stdout) {
            Ok(value) => value,
            Err(error) => panic!("stdout is not JSON ({error}): {self}"),
        }
    }
}

impl fmt::Display for Output {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (stdout, stderr) = (tail(&self.stdout), tail(&self.stderr));
        write!(f, "{}\n--- stdout ---\n{stdout}\n--- stderr ---\n{stderr}", self.status)
    }
}

pub fn tail(text: &str) -> &str {
    &text[text.ceil_char_boundary(text.len().saturating_sub(6000))..]
}
