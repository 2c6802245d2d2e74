use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU16, Ordering::Relaxed};

use tokio::io::{AsyncBufReadExt, BufReader};

use crate::support::*;

pub const BATCH: [&str; 3] = ["batch", "tasks.jsonl", "--out=out.jsonl"];

/// Tasks whose prompt is their id.
pub fn tasks(ids: &[impl AsRef<str>]) -> String {
    let line = |id: &str| format!("{}\n", json!({"id": id, "prompt": id}));
    ids.iter().map(|id| line(id.as_ref())).collect()
}

fn numbered(count: usize) -> Vec<String> {
    (0..count).map(|number| format!("t{number:02}")).collect()
}

pub fn with<'a>(options: &[&'a str]) -> Vec<&'a str> {
    [&BATCH, options].concat()
}

/// The lines of a result file by id, of which none may come twice.
pub fn results(text: &str) -> BTreeMap<String, Value> {
    let by_id = |line: Value| (line["id"].to_string().replace('"', ""), line);
    let results: BTreeMap<_, _> = json_lines(text).into_iter().map(by_id).collect();
    assert_eq!(results.len(), text.lines().count(), "{text}");
    results
}

pub fn asked(cli: &Cli) -> Vec<String> {
    cli.model()
        .requests()
        .iter()
        .map(|request| request.prompt().into())
        .collect()
}

pub async fn echoing() -> Cli {
    Cli(
        TestRuntime::from_fn(|request| request.prompt().to_uppercase())
            .await
            .unwrap(),
    )
}

#[tokio::test]
async fn every_task_gets_its_own_answer_with_the_jobs_running_at_once() {
    let gate = Gate::new();
    let held = gate.clone();
    let test = TestRuntime::from_fn(move |request| {
        Response::text(request.prompt().to_uppercase()).after(&held)
    });
    let cli = Cli(test.await.unwrap());
    cli.write("tasks.jsonl", tasks(&numbered(30)));
    let child = cli.spawn(&with(&["--jobs=6", "--processes=2"]));
    patiently(gate.reached_by(6)).await;
    cli.run(&BATCH)
        .await
        .exits(2, &["another batch is writing"]);
    assert_eq!(cli.model().request_count(), 6);
    gate.open();
    Ran::from(child).await.exits(
        0,
        &["30 tasks: 30 succeeded, 0 failed", "300 tokens in, 150 out"],
    );

    let results = results(&cli.read("out.jsonl"));
    assert!(results.keys().eq(&numbered(30)));
    assert!(
        results
            .iter()
            .all(|(id, line)| line["text"] == id.to_uppercase())
    );
    let line = &results["t00"];
    assert_eq!(
        json!([line["attempt"], line["model"], line["version"]]),
        json!([1, "deepseek-flash", 2])
    );
    assert!(line["duration_ms"].is_u64());
    assert_eq!(
        cli.run(&["sessions", "list", "--json"])
            .await
            .ok()
            .stdout
            .lines()
            .count(),
        30
    );
}

#[tokio::test]
async fn a_task_has_settings_of_its_own_over_those_of_the_command() {
    let write = Response::tool_call("write", json!({"file_path": "made", "content": "x"}));
    let answer = Response::tool_call("structured_output", json!({"value": 3}));
    let cli = Cli::new(Script::new().on("own", [write, answer]).otherwise("ok")).await;
    cli.write("repos/a/keep", "");
    let own = json!({"id": 7, "prompt": "own", "cwd": "a", "model": "deepseek-v4-pro", "system": "Own rule.",
        "schema": {"type": "integer"}, "meta": {"expected": [3]}});
    cli.write("tasks.jsonl", format!("{own}\n{}", tasks(&["plain"])));
    cli.run(&with(&["--cwd=repos", "--system=Common rule."]))
        .await
        .ok();

    let line = &results(&cli.read("out.jsonl"))["7"];
    assert_eq!(
        json!([line["id"], line["output"], line["meta"]]),
        json!([7, 3, {"expected": [3]}])
    );
    assert!(cli.has("repos/a/made"));
    for request in cli.model().requests() {
        let is_own = request.prompt() == "own";
        assert_eq!(request.model() == "deepseek-v4-pro", is_own);
        assert_eq!(request.system().contains("Own rule."), is_own);
        assert_eq!(request.system().contains("Common rule."), !is_own);
    }
}

#[tokio::test]
async fn failures_are_typed_and_stay_until_a_flag_retries_them() {
    let mended = Arc::new(AtomicBool::new(false));
    let is_mended = mended.clone();
    let test = TestRuntime::from_fn(move |request| match request.prompt() {
        "bad" if !is_mended.load(Relaxed) => Response::error(400, "no good"),
        _ => "ok".into(),
    });
    let cli = Cli(test.await.unwrap());
    let lost = json!({"id": "lost", "prompt": "lost", "cwd": "later"});
    cli.write(
        "tasks.jsonl",
        format!("{lost}\n{}", tasks(&["bad", "good"])),
    );
    cli.run(&BATCH).await.exits(
        1,
        &[
            "task bad: ",
            "no good",
            "1 succeeded, 2 failed",
            "--retry-failed",
        ],
    );
    let first = results(&cli.read("out.jsonl"));
    assert_eq!(
        json!([first["bad"]["type"], first["bad"]["error"]["status"]]),
        json!(["error", 400])
    );
    assert_eq!(first["lost"]["error"]["kind"], "config");

    mended.store(true, Relaxed);
    cli.write("later/keep", "");
    cli.run(&BATCH).await.exits(1, &["3 from earlier runs"]);
    assert_eq!(cli.model().request_count(), 2);
    cli.run(&with(&["--retry-failed"]))
        .await
        .exits(0, &["3 succeeded"]);
    let second = results(&cli.read("out.jsonl"));
    assert_eq!((second.len(), &second["good"]), (3, &first["good"]));
    assert_eq!(cli.model().request_count(), 4);
}

#[tokio::test]
async fn each_task_times_out_by_itself() {
    let cli = Cli::new(Script::always(Response::text("never").after(&Gate::new()))).await;
    cli.write("tasks.jsonl", tasks(&["a", "b"]));
    cli.run(&with(&["--jobs=1", "--timeout=5s"]))
        .await
        .exits(1, &["2 failed"]);
    let results = results(&cli.read("out.jsonl"));
    assert!(
        results
            .values()
            .all(|line| line["error"]["kind"] == "deadline_exceeded")
    );
}

#[tokio::test]
async fn killed_again_and_again_it_ends_with_each_id_once() {
    let cli = echoing().await;
    cli.write("tasks.jsonl", tasks(&numbered(40)));
    cli.write("out.jsonl", "");
    let mut finished_by_request = Vec::new();
    for lines in [1, 8, 20] {
        let mut child = cli.spawn(&with(&["--jobs=3"]));
        until(|| cli.read("out.jsonl").lines().count() >= lines).await;
        child.kill().await.unwrap();
        finished_by_request.push((cli.model().request_count(), cli.read("out.jsonl")));
    }
    cli.run(&BATCH).await.ok();
    assert!(results(&cli.read("out.jsonl")).keys().eq(&numbered(40)));
    for (requests, finished) in finished_by_request {
        let whole_lines = finished.rsplit_once('\n').unwrap_or_default().0;
        let finished = results(whole_lines);
        assert!(
            !asked(&cli)[requests..]
                .iter()
                .any(|id| finished.contains_key(id))
        );
    }
}

#[tokio::test]
async fn a_bad_key_or_no_balance_stops_it_and_costs_no_task() {
    let status = Arc::new(AtomicU16::new(0));
    let current = status.clone();
    let test = TestRuntime::from_fn(move |_| match current.load(Relaxed) {
        200 => "ok".into(),
        refusal => Response::error(refusal, "refused"),
    });
    let cli = Cli(test.await.unwrap());
    cli.write("tasks.jsonl", tasks(&numbered(10)));
    for (refusal, remedy) in [(401, "DEEPSEEK_API_KEY"), (402, "balance")] {
        status.store(refusal, Relaxed);
        cli.run(&with(&["--jobs=2"]))
            .await
            .exits(3, &[remedy, "10 left"]);
    }
    assert_eq!(cli.model().request_count(), 4);
    status.store(200, Relaxed);
    cli.run(&BATCH).await.exits(0, &["10 succeeded"]);
}

#[tokio::test]
async fn a_missing_sandbox_or_a_bad_option_stops_it_too() {
    let cli = Cli::new(Script::always(bash("true"))).await;
    cli.write("tasks.jsonl", tasks(&numbered(5)));
    cli.run(&with(&["--deny-tool=bsh"]))
        .await
        .exits(2, &["bsh"]);
    cli.run(&with(&["--jobs=1", cli.without_sandbox()]))
        .await
        .exits(4, &["no usable sandbox"]);
    assert!(asked(&cli).iter().all(|id| id == "t00"));
    assert_eq!(cli.read("out.jsonl"), "");
}

#[tokio::test]
async fn it_slows_down_on_429_and_loses_no_task() {
    let (burst, later) = (Gate::new(), Gate::new());
    let (refusing, held) = (burst.clone(), later.clone());
    let seen = AtomicU16::new(0);
    let test = TestRuntime::from_fn(move |_| match seen.fetch_add(1, Relaxed) {
        0..4 => Response::error(429, "slow down").after(&refusing),
        _ => Response::text("ok").after(&held),
    });
    let cli = Cli(test.await.unwrap().fast_retries(0).unwrap());
    cli.write("tasks.jsonl", tasks(&numbered(8)));
    let mut child = cli.spawn(&with(&["--jobs=4"]));
    patiently(burst.reached_by(4)).await;
    burst.open();
    let mut warnings = BufReader::new(child.stderr.as_mut().unwrap()).lines();
    let warning = patiently(warnings.next_line()).await.unwrap().unwrap();
    assert_has(&warning, &["429", "2 tasks at once"]);
    patiently(later.reached_by(2)).await;
    assert_eq!(cli.model().request_count(), 6);
    later.open();
    Ran::from(child).await.exits(0, &["8 succeeded"]);
}

#[tokio::test]
async fn a_task_that_has_called_a_tool_is_not_repeated_unasked() {
    let glob = Response::tool_call("glob", json!({"pattern": "*"}));
    let script = Script::sequence([glob]).otherwise(Response::error(429, "slow down"));
    let cli = Cli(TestRuntime::new(script)
        .await
        .unwrap()
        .fast_retries(1)
        .unwrap());
    cli.write("tasks.jsonl", tasks(&["a"]));
    cli.run(&BATCH)
        .await
        .exits(1, &["slowing down", "RATE_LIMIT"]);
    assert_eq!(cli.model().request_count(), 3);
}

#[tokio::test]
async fn shards_split_the_tasks_by_id() {
    let cli = echoing().await;
    let mut ids = numbered(12);
    let mut parts = Vec::new();
    for shard in ["0/3", "1/3", "2/3"] {
        ids.reverse();
        let out = format!("part-{}.jsonl", &shard[..1]);
        cli.pipe(
            tasks(&ids).as_bytes(),
            &["batch", "-", "--out", &out, "--shard", shard],
        )
        .await
        .ok();
        parts.push(cli.read(&out));
    }
    assert!(results(&parts.concat()).keys().eq(&numbered(12)));
    // Stored results depend on the rule staying as it is.
    assert!(
        results(&parts[0])
            .keys()
            .eq(["t00", "t01", "t03", "t04", "t05", "t07", "t08"])
    );
    cli.run(&with(&["--shard=3/3"]))
        .await
        .exits(2, &["from 0 to N-1"]);
}

#[tokio::test]
async fn an_outage_is_waited_out_or_leaves_the_tasks_pending() {
    let (status, failures) = (
        Arc::new(AtomicU16::new(404)),
        Arc::new(AtomicU16::new(u16::MAX)),
    );
    let (current, left) = (status.clone(), failures.clone());
    let test = TestRuntime::from_fn(move |request| {
        match left.try_update(Relaxed, Relaxed, |left| left.checked_sub(1)) {
            Ok(_) => Response::error(current.load(Relaxed), "down"),
            Err(_) if request.prompt() == "poison" => Response::error(500, "not this one"),
            Err(_) => "ok".into(),
        }
    });
    let cli = Cli(test.await.unwrap().fast_retries(0).unwrap());
    cli.write("tasks.jsonl", tasks(&["a", "poison", "b", "c", "d"]));
    cli.run(&BATCH).await.exits(4, &["404", "5 left"]);
    status.store(503, Relaxed);
    let ran = cli.run(&with(&["--max-wait=0.5"])).await;
    ran.exits(4, &["503", "--max-wait", "5 left"]);
    // It is bound, so that no other test gets the port, and refuses since it does not listen.
    let deaf = tokio::net::TcpSocket::new_v4().unwrap();
    deaf.bind(([127, 0, 0, 1], 0).into()).unwrap();
    let url = format!("--base-url=http://{}", deaf.local_addr().unwrap());
    let ran = cli.run(&with(&["--max-wait=0.5", &url])).await;
    ran.exits(4, &["refused", "5 left"]);
    assert_eq!(cli.read("out.jsonl"), "");

    failures.store(1, Relaxed);
    cli.write("tasks.jsonl", tasks(&["a", "b", "poison", "c", "d", "e"]));
    let ran = cli.run(&with(&["--jobs=1"])).await;
    ran.exits(
        1,
        &[
            "waiting for the endpoint",
            "5 succeeded, 1 failed",
            "task poison",
        ],
    );

    // With no other task left, a request of the batch's own shows that the endpoint is up.
    let ran = cli.run(&with(&["--retry-failed"])).await;
    ran.exits(1, &["5 succeeded, 1 failed", "task poison"]);
}

#[tokio::test]
async fn no_result_is_lost_in_silence_or_taken_for_another_models() {
    let gates = [Gate::new(), Gate::new()];
    let cut = Response::text("lon").ending(Ending::MaxTokens);
    let script = Script::always("ok")
        .on("held-0", [cut.after(&gates[0])])
        .on("held-1", [Response::text("ok").after(&gates[1])]);
    let cli = Cli::new(script).await;
    let out = cli.workspace().join("out.jsonl");
    cli.write("tasks.jsonl", tasks(&["a", "held-0", "b"]));
    let child = cli.spawn(&with(&["--jobs=1"]));
    patiently(gates[0].reached_by(1)).await;
    cli.write("edited", "");
    std::fs::rename(cli.workspace().join("edited"), &out).unwrap();
    gates[0].open();
    let ran = Ran::from(child).await;
    ran.exits(
        0,
        &["put back 1 result", "2 succeeded, 0 failed, 1 cut short"],
    );
    assert!(
        results(&cli.read("out.jsonl"))
            .keys()
            .eq(["a", "b", "held-0"])
    );

    let other = with(&["--model=deepseek-v4-pro"]);
    for ids in [["a"], ["held-1"]] {
        cli.write("tasks.jsonl", tasks(&ids));
        let ran = cli.run(&other).await;
        ran.exits(2, &["deepseek-flash", "deepseek-v4-pro"]);
    }

    let child = cli.spawn(&BATCH);
    patiently(gates[1].reached_by(1)).await;
    cli.write("out.jsonl", "");
    gates[1].open();
    Ran::from(child).await.exits(1, &["removed 3 results"]);
    assert!(results(&cli.read("out.jsonl")).keys().eq(["held-1"]));
}

#[tokio::test]
async fn a_budget_for_each_task_is_an_error_and_one_for_all_leaves_the_rest_pending() {
    // Each request costs 0.30 dollars at the listed price.
    let test = TestRuntime::from_fn(|request| {
        let response = match (request.prompt(), request.step()) {
            ("endless", _) | (_, 0) => Response::tool_call("todo_write", json!({"todos": []})),
            _ => Response::text("ok"),
        };
        response.usage(1_000_000, 0)
    });
    let cli = Cli(test.await.unwrap());
    cli.write("tasks.jsonl", tasks(&["endless", "a", "b", "c"]));
    cli.write(
        "small.toml",
        "maxCost = 0.8\ncontextWindow = 9000000\n[batch]\njobs = 1\nmaxTotalCost = 1.7",
    );
    let run = async |flags: &[&str]| {
        cli.run(&with(&[&["--config=small.toml"], flags].concat()))
            .await
    };
    run(&["--model=unlisted"]).await.exits(2, &["no price"]);

    let ran = run(&[]).await;
    ran.exits(
        3,
        &["1 succeeded, 1 failed, 2 left", "$1.80", "--max-total-cost"],
    );
    assert_eq!(
        asked(&cli),
        ["endless", "endless", "endless", "a", "a", "b"]
    );
    let lines = results(&cli.read("out.jsonl"));
    let spent = |id: &str| {
        json!([
            lines[id]["error"]["kind"],
            lines[id]["steps"],
            lines[id]["cost_usd"]
        ])
    };
    assert_eq!(spent("endless"), json!(["budget_exceeded", 3, 0.9]));
    assert_eq!(spent("a"), json!([null, 2, 0.6]));

    run(&["--max-total-cost=1.5"]).await.exits(3, &["2 left"]);
    assert_eq!(asked(&cli).len(), 6);
    run(&["--max-total-cost=2.6"])
        .await
        .exits(1, &["3 succeeded, 1 failed"]);
}

#[tokio::test]
async fn what_only_one_task_suffers_from_does_not_stop_the_batch() {
    let script = Script::always("ok").on("barred", [Response::error(403, "not this model")]);
    let cli = Cli::new(script).await;
    let barred = json!({"id": "barred", "prompt": "barred", "model": "deepseek-v4-pro"});
    cli.write("tasks.jsonl", format!("{barred}\n{}", tasks(&["a"])));
    let flags = [
        "--jobs=1",
        "--until=echo test_enospc FAILED; false",
        "--max-stop-rounds=1",
    ];
    cli.run(&with(&flags)).await.exits(1, &["2 failed"]);

    let before = cli.read("out.jsonl");
    let ran = cli
        .run(&with(&["--retry-failed", "--max-total-cost=0"]))
        .await;
    ran.exits(3, &["--max-total-cost"]);
    assert_eq!(
        cli.read("out.jsonl"),
        before,
        "what the errors cost is kept"
    );
}
