//! However the command ends, it leaves no process behind.

use std::fs;

use rustix::process::{Pid, Signal, kill_process};
use tokio::process::Child;

use crate::support::*;

/// The runtimes that have this test's home, and the tools that run in its workspace.
fn processes(cli: &Cli) -> Vec<(Pid, String)> {
    let home = format!("DSH_HOME={}\0", cli.home().display());
    let of_this_test = |entry: fs::DirEntry| {
        let text = |name| {
            Some(String::from_utf8_lossy(&fs::read(entry.path().join(name)).ok()?).into_owned())
        };
        let pid = Pid::from_raw(entry.file_name().to_str()?.parse().ok()?)?;
        let works_here = fs::read_link(entry.path().join("cwd")).ok()? == cli.workspace();
        (works_here || text("environ")?.contains(&home)).then_some((pid, text("cmdline")?))
    };
    fs::read_dir("/proc")
        .unwrap()
        .flatten()
        .filter_map(of_this_test)
        .collect()
}

fn signal(child: &Child, signal: Signal) {
    kill_process(Pid::from_raw(child.id().unwrap() as i32).unwrap(), signal).unwrap();
}

fn kill_runtimes(cli: &Cli) {
    for (pid, _) in processes(cli)
        .iter()
        .filter(|(_, command)| command.contains("--profile"))
    {
        kill_process(*pid, Signal::KILL).unwrap();
    }
}

async fn busy_with(command: &str, args: &[&str]) -> (Cli, Child) {
    let cli = Cli::new(Script::always(bash(&format!(
        "{command}; touch started; sleep 600"
    ))))
    .await;
    let child = cli.spawn(&[&["run", FULL_ACCESS, "Go"], args].concat());
    until(|| cli.has("started")).await;
    assert!(processes(&cli).len() >= 3);
    (cli, child)
}

#[tokio::test]
async fn an_answer_ends_the_runtime_and_its_background_jobs() {
    let job = json!({"command": "sleep 600", "description": "Wait", "run_in_background": true});
    let cli = Cli::new(Script::sequence([
        Response::tool_call("bash", job),
        "ok".into(),
    ]))
    .await;
    assert_eq!(
        cli.run(&["run", FULL_ACCESS, "Go"]).await.ok().stdout,
        "ok\n"
    );
    assert!(!cli.model().last_request().tool_results()[0].is_error);
    assert_eq!(processes(&cli), []);
}

#[tokio::test]
async fn a_signal_cancels_even_a_tool_that_ignores_sigterm() {
    for (sent, code, tool) in [
        (Signal::INT, 130, "trap '' TERM"),
        (Signal::TERM, 143, "true"),
    ] {
        let (cli, child) = busy_with(tool, &["--json"]).await;
        signal(&child, sent);
        let ran = Ran::from(child).await.exits(code, &["Cancelled"]);
        assert_eq!(ran.last_line()["error"]["kind"], "cancelled");
        assert_eq!(processes(&cli), []);
    }
}

#[tokio::test]
async fn a_signal_during_a_stuck_start_sends_no_prompt_and_leaves_nothing() {
    for (sent, code) in [(Signal::INT, Some(130)), (Signal::KILL, None)] {
        let cli = Cli::new(Script::new()).await;
        cli.write(
            "hang.mjs",
            "await new Promise(() => setInterval(() => {}, 1000));",
        );
        cli.write("hang.yml", "- insert: [{ id: hang, name: ./hang.mjs }]");
        let child = cli.spawn(&["run", "--patch=hang.yml", "Go"]);
        let is_runtime = |(_, command): &(Pid, String)| command.contains("--profile");
        until(|| processes(&cli).iter().any(is_runtime)).await;
        signal(&child, sent);
        assert_eq!(Ran::from(child).await.code, code);
        until(|| processes(&cli).is_empty()).await;
        assert_eq!(cli.model().request_count(), 0);
    }
}

#[tokio::test]
async fn a_closed_pipe_cancels_quietly_with_nothing_to_write() {
    for args in [&[][..], &["--json"]] {
        let (cli, mut child) = busy_with("true", args).await;
        drop(child.stdout.take());
        assert_eq!(Ran::from(child).await.exits(141, &[]).stderr, "");
        assert_eq!(processes(&cli), []);
    }
}

#[tokio::test]
async fn killing_the_command_ends_the_runtime_and_its_tools() {
    let (cli, mut child) = busy_with("trap '' TERM", &[]).await;
    child.kill().await.unwrap();
    until(|| processes(&cli).is_empty()).await;
}

#[tokio::test]
async fn a_killed_runtime_is_reported_and_its_tools_are_ended() {
    let (cli, child) = busy_with("true", &[]).await;
    kill_runtimes(&cli);
    assert_eq!(Ran::from(child).await.exits(4, &["signal 9"]).stdout, "");
    assert_eq!(processes(&cli), []);
}

async fn held_batch() -> (Cli, Child, Gate) {
    let gate = Gate::new();
    let cli = Cli::new(Script::always(Response::text("ok").after(&gate))).await;
    cli.write("tasks.jsonl", crate::batch::tasks(&["a", "b", "c"]));
    let child = cli.spawn(&["batch", "tasks.jsonl", "--out=out.jsonl", "--jobs=2"]);
    patiently(gate.reached_by(2)).await;
    (cli, child, gate)
}

#[tokio::test]
async fn a_stopped_batch_records_no_failure_for_what_it_cancelled() {
    let (cli, child, _gate) = held_batch().await;
    signal(&child, Signal::TERM);
    Ran::from(child)
        .await
        .exits(143, &["3 left", "Run the batch again"]);
    assert_eq!(cli.read("out.jsonl"), "");
    assert_eq!(processes(&cli), []);
}

#[tokio::test]
async fn a_batch_outlives_its_runtime() {
    let (cli, child, gate) = held_batch().await;
    kill_runtimes(&cli);
    patiently(gate.hung_up()).await;
    gate.open();
    Ran::from(child).await.exits(0, &["3 succeeded"]);
    assert_eq!(processes(&cli), []);
}
