//! However a runtime ends, nothing that it started stays, and nothing else is touched.

use std::process::{Command, Stdio};

use dshkit::{Config, DeepSeekHarness, McpServer, Turn};
use dshkit_testing::TestRuntime;
use futures_util::FutureExt;
use rustix::process::{Pid, Signal, kill_process, kill_process_group};

use crate::support::*;

/// An MCP server with no tools that outlasts both the end of its input and SIGTERM.
const STUBBORN_SERVER: &str = r#"
trap '' TERM
while read -r line; do
  id=$(printf %s "$line" | sed -n 's/.*"id":\([^,}]*\).*/\1/p')
  case $line in
    *'"initialize"'*) reply='"result":{"protocolVersion":"2025-03-26","capabilities":{},"serverInfo":{"name":"s","version":"1"}}' ;;
    *) reply='"error":{"code":-32601,"message":"unknown"}' ;;
  esac
  [ -n "$id" ] && printf '{"jsonrpc":"2.0","id":%s,%s}\n' "$id" "$reply"
done
exec tail -f "/$0" /dev/null 2>/dev/null
"#;

fn to_pid(pid: u32) -> Pid {
    Pid::from_raw(pid.try_into().unwrap()).unwrap()
}

pub fn kill(pid: u32) {
    kill_process(to_pid(pid), Signal::KILL).unwrap();
}

fn ps(args: &[&str]) -> String {
    String::from_utf8_lossy(&Command::new("ps").args(args).output().unwrap().stdout).into()
}

/// Whether `pid` is in the process table, if only as a zombie.
fn exists(pid: u32) -> bool {
    !ps(&["-opid=", "-p", &pid.to_string()]).trim().is_empty()
}

/// Tools that are hard to end. Each sleeps for the same unique time, by which they are found.
struct Tools(String);

impl Tools {
    fn new() -> Self {
        Self(format!("600.{}", uuid::Uuid::new_v4().as_u64_pair().1))
    }

    /// An orphan, a daemon with no environment in a session of its own, and one in the foreground.
    fn commands(&self) -> Vec<String> {
        let sleep = format!("sleep {}", self.0);
        let daemon = cfg!(target_os = "linux").then(|| format!("(setsid env -i {sleep} &)"));
        [daemon, Some(format!("({sleep} &)")), Some(sleep)]
            .into_iter()
            .flatten()
            .collect()
    }

    fn running(&self) -> Vec<String> {
        let table = ps(&["-A", "-ww", "-oargs="]);
        table
            .lines()
            .filter(|line| line.contains(&self.0))
            .map(String::from)
            .collect()
    }

    async fn started(&self) {
        let sleeping = || {
            self.running()
                .iter()
                .filter(|line| line.starts_with("sleep"))
                .count()
        };
        until(|| sleeping() == self.commands().len()).await;
    }

    /// Starts a runtime whose agent is in the middle of running them.
    async fn run_under(&self, config: Config) -> (DeepSeekHarness, Turn) {
        let harness = DeepSeekHarness::start(config).await.unwrap();
        let mut session = harness.session();
        if harness.has_bridge().await.unwrap() {
            let server = McpServer::stdio("sh").args(["-c", STUBBORN_SERVER, &self.0]);
            session = session.mcp_server("stubborn", server);
        }
        let session = session.open().await.unwrap();
        let turn = session
            .send(format!("trap '' TERM HUP; {}", self.commands().join("; ")))
            .start();
        self.started().await;
        (harness, turn)
    }

    async fn end_with(&self, runtime: u32) {
        until(|| self.running().is_empty() && !exists(runtime)).await;
    }
}

/// Tools run by plain pipes, in the sandbox, through a terminal, and with no bridge.
fn setups(test: &TestRuntime) -> [Config; 4] {
    let plain = unconfined(test.config());
    let stock = Config {
        bridge: false,
        dsh_home: Some(test.home().join("stock")),
        ..plain.clone()
    };
    [
        plain,
        test.config(),
        with_profile(test.config(), "sdk-minimal"),
        stock,
    ]
}

#[tokio::test]
async fn close_returns_once_all_are_gone() {
    let test = shell_model().await;
    let close = async |config| {
        let tools = Tools::new();
        let (harness, _turn) = tools.run_under(config).await;
        let runtime = harness.pids()[0];
        soon(harness.close()).await.unwrap();
        assert_eq!(tools.running(), [""; 0]);
        assert!(!exists(runtime));
    };
    futures_util::future::join_all(setups(&test).map(close)).await;
}

#[tokio::test]
async fn a_killed_runtime_leaves_nothing() {
    let test = shell_model().await;
    // Only Linux can find tools that no bridge reported.
    let setups = setups(&test)
        .into_iter()
        .take(if cfg!(target_os = "linux") { 4 } else { 2 });
    for config in setups {
        let tools = Tools::new();
        let (harness, _turn) = tools.run_under(config).await;
        let runtime = harness.pids()[0];
        kill(runtime);
        tools.end_with(runtime).await;
    }
}

/// The way that systems other than Linux depend on.
#[cfg(target_os = "linux")]
#[tokio::test]
async fn a_tool_that_sheds_the_mark_is_found_by_its_group() {
    let (test, tools) = (shell_model().await, Tools::new());
    let harness = DeepSeekHarness::start(unconfined(test.config()))
        .await
        .unwrap();
    let session = harness.start_session(None);
    session
        .send(format!(
            "ulimit -x 9; (sleep {0} &); sleep {0} & sleep {0}",
            tools.0
        ))
        .detach();
    tools.started().await;
    // Its answer comes behind the report of the tool.
    harness.list_sessions().await.unwrap();
    let runtime = harness.pids()[0];
    kill(runtime);
    tools.end_with(runtime).await;
}

#[test]
fn a_drop_after_the_callers_executor_is_gone_leaves_nothing() {
    let executor = || tokio::runtime::Runtime::new().unwrap();
    let (lasting, tools) = (executor(), Tools::new());
    let test = lasting.block_on(shell_model());
    let (harness, turn) = executor().block_on(tools.run_under(unconfined(test.config())));
    let runtime = harness.pids()[0];
    drop((harness, turn));
    lasting.block_on(tools.end_with(runtime));
}

#[tokio::test]
async fn a_dropped_close_goes_on() {
    let (test, tools) = (shell_model().await, Tools::new());
    let (harness, _turn) = tools.run_under(unconfined(test.config())).await;
    let runtime = harness.pids()[0];
    assert!(harness.close().now_or_never().is_none());
    tools.end_with(runtime).await;
}

#[tokio::test]
async fn a_dropped_start_leaves_nothing() {
    let (test, tools) = (agreeable().await, Tools::new());
    let record = test.home().join("pid");
    let never_ready = format!(
        r#"import {{ spawn }} from "node:child_process"; import fs from "node:fs";
        fs.writeFileSync({record:?}, String(process.pid));
        spawn("sh", ["-c", {:?}], {{ detached: true }});
        await new Promise(() => {{}});"#,
        tools.commands().join("; ")
    );
    let mut config = with_plugin(&test, &never_ready);
    config.timeouts.eof_grace = std::time::Duration::from_millis(200);
    tokio::select! {
        _ = DeepSeekHarness::start(config) => panic!("the start ended"),
        () = tools.started() => {}
    }
    tools
        .end_with(std::fs::read_to_string(record).unwrap().parse().unwrap())
        .await;
}

/// Kills the whole process group of a host.
async fn kill_host(profile: &str) {
    if is_host() {
        let tools = Tools(std::env::var("TOOLS").unwrap());
        let (harness, _turn) = tools
            .run_under(with_profile(Config::default(), profile))
            .await;
        write("./runtime.part", harness.pids()[0].to_string());
        std::fs::rename("runtime.part", "runtime").unwrap();
        return std::future::pending().await;
    }
    let (test, tools) = (shell_model().await, Tools::new());
    let mut host = host();
    host.envs(test.env())
        .env("DSH_PERMISSION_MODE", "danger-full-access");
    host.env("TOOLS", &tools.0).current_dir(test.workspace());
    let mut host = host.process_group(0).stdout(Stdio::null()).spawn().unwrap();
    let record = test.workspace().join("runtime");
    until(|| record.exists()).await;
    kill_process_group(to_pid(host.id().unwrap()), Signal::KILL).unwrap();
    soon(host.wait()).await.unwrap();

    // The runtime is an orphan now, and the system may leave it as a zombie.
    let runtime = std::fs::read_to_string(record).unwrap();
    let has_ended = || {
        matches!(
            ps(&["-ostate=", "-p", &runtime]).trim().get(..1),
            None | Some("Z")
        )
    };
    until(|| tools.running().is_empty() && has_ended()).await;
}

#[tokio::test]
async fn a_killed_host_leaves_nothing() {
    kill_host("sdk").await;
}

#[tokio::test]
async fn a_killed_host_leaves_no_terminal_shell() {
    kill_host("sdk-minimal").await;
}

#[tokio::test]
async fn a_terminals_signal_misses_the_runtime() {
    if !is_host() {
        return passes(host().process_group(0)).await;
    }
    let kind = tokio::signal::unix::SignalKind::interrupt();
    let mut interrupts = tokio::signal::unix::signal(kind).unwrap();
    let test = agreeable().await;
    let harness = DeepSeekHarness::start(test.config()).await.unwrap();
    let before = harness.pids();
    kill_process_group(to_pid(std::process::id()), Signal::INT).unwrap();
    soon(interrupts.recv()).await;
    assert_eq!(
        harness.start_session(None).send("hi").await.unwrap().text,
        "ok"
    );
    assert_eq!(harness.pids(), before);
    harness.close().await.unwrap();
}

#[tokio::test]
async fn the_hosts_other_processes_are_left_alone() {
    let (test, ours, theirs) = (shell_model().await, Tools::new(), Tools::new());
    let config = unconfined(test.config());
    let (doomed, _first) = ours.run_under(config.clone()).await;
    let (neighbour, _second) = theirs.run_under(config).await;
    let mut bystander = tokio::process::Command::new("sleep");
    let mut bystander = bystander.arg("600").kill_on_drop(true).spawn().unwrap();
    let before = theirs.running();

    kill(doomed.pids()[0]);
    let _ = soon(doomed.close()).await;
    assert_eq!(ours.running(), [""; 0]);
    assert_eq!(theirs.running(), before);
    assert!(bystander.try_wait().unwrap().is_none());
    neighbour.close().await.unwrap();
}

/// As happens when the host is the first process of a container.
#[cfg(target_os = "linux")]
#[tokio::test]
async fn orphans_that_fall_to_the_host_are_reaped() {
    if !is_host() {
        return passes(&mut host()).await;
    }
    rustix::process::set_child_subreaper(Some(rustix::process::getpid())).unwrap();
    let (test, tools) = (shell_model().await, Tools::new());
    let (harness, _turn) = tools.run_under(unconfined(test.config())).await;
    kill(harness.pids()[0]);
    let _ = soon(harness.close()).await;
    assert_eq!(
        ps(&["-ocomm=", "--ppid", &std::process::id().to_string()]),
        "ps\n"
    );
}
