use std::path::{Path, PathBuf};
use std::time::Duration;

use dshkit::{Config, DeepSeekHarness, Error};
use dshkit_testing::{FakeRuntime, Peer, Response, Script, TestRuntime};
use serde_json::{Value, json};
use tokio::process::Command;

/// Only a hang takes this long, however busy the machine is.
const HANG: Duration = Duration::from_secs(120);
const HOST: &str = "DSHKIT_TEST_HOST";

pub async fn soon<T>(future: impl Future<Output = T>) -> T {
    tokio::time::timeout(HANG, future).await.expect("it hung")
}

/// For states that the system does not announce.
pub async fn until(mut holds: impl FnMut() -> bool) {
    soon(async {
        while !holds() {
            tokio::time::sleep(Duration::from_millis(50)).await;
        }
    })
    .await;
}

/// A model that answers "ok".
pub async fn agreeable() -> TestRuntime {
    TestRuntime::new(Script::always("ok")).await.unwrap()
}

/// A model that runs its prompt in the shell, and then answers with the output.
#[cfg(unix)]
pub async fn shell_model() -> TestRuntime {
    let respond = |request: &dshkit_testing::Request| match request.tool_results().first() {
        Some(result) => Response::text(format!("{}\n", result.text)),
        None => {
            let mut arguments = json!({"command": request.prompt()});
            if request.tool_schema("bash").unwrap()["properties"]["description"].is_object() {
                arguments["description"] = "A test".into();
            }
            Response::tool_call("bash", arguments)
        }
    };
    TestRuntime::from_fn(respond).await.unwrap()
}

pub fn with_env(mut config: Config, name: &str, value: impl AsRef<Path>) -> Config {
    let value = value.as_ref().to_str().unwrap().into();
    (config.env.get_or_insert_default()).insert(name.into(), value);
    config
}

pub fn with_profile(config: Config, profile: &str) -> Config {
    Config {
        profile: profile.into(),
        ..config
    }
}

#[cfg(unix)]
pub fn unconfined(config: Config) -> Config {
    with_env(config, "DSH_PERMISSION_MODE", "danger-full-access")
}

pub fn write(path: impl Into<PathBuf>, content: impl AsRef<[u8]>) -> PathBuf {
    let path = path.into();
    std::fs::create_dir_all(path.parent().unwrap()).unwrap();
    std::fs::write(&path, content).unwrap();
    path
}

#[cfg(unix)]
pub fn write_script(path: impl Into<PathBuf>, body: &str) -> PathBuf {
    // Written by another process: a handle of ours could leak into a fork and keep the file busy.
    let path = write(path, "");
    let save = r#"rm "$1" && printf '#!/bin/sh\n%s\n' "$2" > "$1" && chmod +x "$1""#;
    let mut shell = std::process::Command::new("/bin/sh");
    shell.args(["-c", save, "sh"]).arg(&path).arg(body);
    assert!(shell.status().unwrap().success());
    path
}

/// The test's configuration with one more patch.
pub fn patched(test: &TestRuntime, patch: Value) -> Config {
    let patches = vec![write(test.home().join("test.yml"), patch.to_string())];
    Config {
        patches,
        ..test.config()
    }
}

/// The test's configuration with a plugin made of `source`.
pub fn with_plugin(test: &TestRuntime, source: &str) -> Config {
    write(test.home().join("plugin.mjs"), source);
    patched(
        test,
        json!([{"insert": [{"id": "mine", "name": "./plugin.mjs"}]}]),
    )
}

/// Starts a runtime, takes one turn and closes it.
pub async fn ask(config: Config, prompt: &str) -> String {
    let harness = soon(DeepSeekHarness::start(config)).await.unwrap();
    let reply = soon(harness.start_session(None).send(prompt).into_future()).await;
    harness.close().await.unwrap();
    reply.unwrap().text
}

pub async fn start_error(config: Config) -> Error {
    let started = soon(DeepSeekHarness::start(config)).await;
    started.map(drop).expect_err("it started")
}

/// Launches the fake and answers its handshake.
pub async fn connect(fake: &FakeRuntime, config: Config) -> (DeepSeekHarness, Peer) {
    let serve = async {
        let mut peer = fake.accept().await;
        peer.handshake().await;
        peer
    };
    let start = async { DeepSeekHarness::start(config).await.unwrap() };
    soon(async { tokio::join!(start, serve) }).await
}

/// Runs the current test again in a process of its own, where [`is_host`] holds.
pub fn host() -> Command {
    let mut command = Command::new(std::env::current_exe().unwrap());
    command.args(["--exact", std::thread::current().name().unwrap()]);
    command.env(HOST, "1").kill_on_drop(true);
    command
}

pub fn is_host() -> bool {
    std::env::var_os(HOST).is_some()
}

pub async fn passes(host: &mut Command) {
    let output = soon(host.output()).await.unwrap();
    let report = String::from_utf8_lossy(&output.stdout);
    assert!(report.contains("ok. 1 passed"), "{report}");
}

pub fn files_under(folder: &Path) -> Vec<PathBuf> {
    let entries = std::fs::read_dir(folder).into_iter().flatten();
    let paths = entries.map(|entry| entry.unwrap().path());
    paths
        .flat_map(|path| {
            if path.is_dir() {
                files_under(&path)
            } else {
                vec![path]
            }
        })
        .collect()
}
