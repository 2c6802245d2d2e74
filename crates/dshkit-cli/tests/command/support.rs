use std::process::Stdio;
use std::time::Duration;

pub use dshkit_testing::{Ending, Gate, Response, Script, TestRuntime};
pub use serde_json::{Value, json};
use tokio::io::AsyncWriteExt;
use tokio::process::{Child, Command};

pub const PROGRAM: &str = env!("CARGO_BIN_EXE_dshkit");
pub const FULL_ACCESS: &str = "--permission=danger-full-access";

/// Turns a hang into a failure.
pub async fn patiently<T>(work: impl Future<Output = T>) -> T {
    tokio::time::timeout(Duration::from_secs(120), work)
        .await
        .expect("it hung")
}

pub async fn until(mut condition: impl FnMut() -> bool) {
    patiently(async {
        while !condition() {
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
    })
    .await;
}

pub fn bash(command: &str) -> Response {
    Response::tool_call("bash", json!({"command": command, "description": "Run it"}))
}

pub fn json_lines(text: &str) -> Vec<Value> {
    text.lines().map(|line| line.parse().expect(line)).collect()
}

#[track_caller]
pub fn assert_has(text: &str, parts: &[&str]) {
    for part in parts {
        assert!(text.contains(part), "{part:?} is not in:\n{text}");
    }
}

pub struct Cli(pub TestRuntime);

impl std::ops::Deref for Cli {
    type Target = TestRuntime;

    fn deref(&self) -> &TestRuntime {
        &self.0
    }
}

impl Cli {
    pub async fn new(script: Script) -> Self {
        Self(TestRuntime::new(script).await.unwrap())
    }

    pub fn command(&self, args: &[&str]) -> Command {
        let mut command = Command::new(PROGRAM);
        command
            .args(args)
            .envs(self.env())
            .env_remove("CLICOLOR_FORCE");
        command.current_dir(self.workspace()).kill_on_drop(true);
        command
            .stdin(Stdio::null())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped());
        command
    }

    pub fn spawn(&self, args: &[&str]) -> Child {
        self.command(args).spawn().unwrap()
    }

    pub async fn run(&self, args: &[&str]) -> Ran {
        Ran::from(self.spawn(args)).await
    }

    pub async fn pipe(&self, stdin: &[u8], args: &[&str]) -> Ran {
        let mut child = self.command(args).stdin(Stdio::piped()).spawn().unwrap();
        // The command may refuse the input before it has read all of it.
        let _ = child.stdin.take().unwrap().write_all(stdin).await;
        Ran::from(child).await
    }

    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        let path = self.workspace().join(name);
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(path, content).unwrap();
    }

    pub fn read(&self, name: &str) -> String {
        std::fs::read_to_string(self.workspace().join(name)).unwrap()
    }

    pub fn has(&self, name: &str) -> bool {
        self.workspace().join(name).exists()
    }

    /// Makes the sandbox's helper one that is missing, whatever the host has.
    pub fn without_sandbox(&self) -> &'static str {
        let config = json!({"runnerCommand": ["dshkit-no-such-sandbox"], "runnerFailureSignatures": ["failed"]});
        self.write(
            "no-sandbox.yml",
            json!([{"id": "sandbox", "config": config}]).to_string(),
        );
        "--patch=no-sandbox.yml"
    }
}

#[derive(Debug)]
pub struct Ran {
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Ran {
    pub async fn of(command: &mut Command) -> Self {
        Self::from(command.spawn().unwrap()).await
    }

    pub async fn from(child: Child) -> Self {
        let output = patiently(child.wait_with_output()).await.unwrap();
        Self {
            code: output.status.code(),
            stdout: String::from_utf8(output.stdout).unwrap(),
            stderr: String::from_utf8(output.stderr).unwrap(),
        }
    }

    #[track_caller]
    pub fn ok(self) -> Self {
        self.exits(0, &[])
    }

    /// Checks the status, and that stderr has each of `says`.
    #[track_caller]
    pub fn exits(self, code: i32, says: &[&str]) -> Self {
        assert_eq!(self.code, Some(code), "{self:#?}");
        assert_has(&self.stderr, says);
        self
    }

    pub fn last_line(&self) -> Value {
        json_lines(&self.stdout).pop().unwrap()
    }
}
