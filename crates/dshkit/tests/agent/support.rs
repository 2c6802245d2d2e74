use std::path::Path;
use std::sync::{Arc, Mutex};
use std::time::Duration;

pub use dshkit::*;
pub use dshkit_testing::{Ending, Gate, Response, Script, TestRuntime};
pub use serde_json::{Value, json};

/// One red pixel.
pub const PNG: &[u8] = b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR\0\0\0\x01\0\0\0\x01\x08\x02\0\0\0\x90wS\xde\0\0\0\x0cIDATx\x9cc\xf8\xcf\xc0\0\0\x03\x01\x01\0\xc9\xfe\x92\xef\0\0\0\0IEND\xaeB`\x82";

pub async fn start(script: Script) -> (TestRuntime, DeepSeekHarness) {
    let test = TestRuntime::new(script)
        .await
        .unwrap()
        .fast_retries(2)
        .unwrap();
    let harness = test.start().await.unwrap();
    (test, harness)
}

/// A model that answers `re: <prompt>`.
pub async fn echo() -> TestRuntime {
    TestRuntime::from_fn(|request| Response::text(format!("re: {}", request.prompt())))
        .await
        .unwrap()
}

pub async fn start_echo() -> (TestRuntime, DeepSeekHarness) {
    let test = echo().await;
    let harness = test.start().await.unwrap();
    (test, harness)
}

pub fn say(text: &str) -> Response {
    Response::text(text)
}

pub fn call(name: &str, arguments: Value) -> Response {
    Response::tool_call(name, arguments)
}

pub fn bash(command: &str) -> Response {
    call(
        "bash",
        json!({"command": command, "description": "Run a command"}),
    )
}

pub fn background(command: &str) -> Response {
    call(
        "bash",
        json!({"command": command, "description": "Run a job", "run_in_background": true}),
    )
}

pub fn delegate(tool: &str, prompt: &str) -> Response {
    call(tool, json!({"description": "Do a part", "prompt": prompt}))
}

pub async fn events(mut turn: Turn) -> (Vec<Event>, Result<Summary>) {
    let mut events = Vec::new();
    let end = loop {
        match turn.next().await.expect("a turn ends with a result") {
            Ok(Event::Finished(summary)) => break Ok(summary),
            Ok(event) => events.push(event),
            Err(error) => break Err(error),
        }
    };
    assert!(turn.next().await.is_none());
    (events, end)
}

/// For state outside the program, such as files and processes, which raises no event.
pub async fn eventually(what: &str, mut holds: impl FnMut() -> bool) {
    for _ in 0..6000 {
        if holds() {
            return;
        }
        tokio::time::sleep(Duration::from_millis(10)).await;
    }
    panic!("never happened: {what}");
}

/// A command that shows that it is running by making `name` grow.
pub fn heartbeat(name: &str) -> String {
    format!("while :; do echo . >> {name}; sleep 0.02; done")
}

pub async fn assert_heartbeat_stopped(file: &Path) {
    std::fs::remove_file(file).unwrap();
    tokio::time::sleep(Duration::from_millis(200)).await;
    assert!(!file.exists(), "the command is still running");
}

/// A list that closures can add to.
pub struct Log<T>(Arc<Mutex<Vec<T>>>);

impl<T> Clone for Log<T> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<T> Log<T> {
    pub fn pair() -> (Self, Self) {
        let log = Self(Arc::default());
        (log.clone(), log)
    }

    pub fn push(&self, item: T) {
        self.0.lock().unwrap().push(item);
    }

    pub fn take(&self) -> Vec<T> {
        std::mem::take(&mut self.0.lock().unwrap())
    }
}

#[derive(serde::Deserialize, schemars::JsonSchema)]
pub struct Nothing {}

pub fn constant_tool(name: &str, result: &'static str) -> Tool {
    Tool::new(name, "A test tool", async move |_: Nothing| {
        Ok::<_, String>(result)
    })
}
