//! Copies, set-ups, checks and attempts.
#![cfg(unix)]

use std::path::Path;

use crate::batch::{tasks, with};
use crate::support::*;

#[track_caller]
fn sh(folder: &Path, script: &str) -> String {
    let git = "git() { command git -c user.name=t -c user.email=t@localhost \"$@\"; }";
    let mut shell = std::process::Command::new("sh");
    let ran = shell
        .args(["-ec", &format!("{git}\n{script}")])
        .current_dir(folder)
        .output()
        .unwrap();
    assert!(ran.status.success(), "{ran:?}");
    String::from_utf8(ran.stdout).unwrap()
}

/// Runs a batch with a temporary folder of its own, `../tmp`.
fn batch(cli: &Cli, flags: &[&str]) -> tokio::process::Child {
    let tmp = cli.workspace().with_file_name("tmp");
    std::fs::create_dir_all(&tmp).unwrap();
    cli.command(&with(flags))
        .env("TMPDIR", tmp)
        .spawn()
        .unwrap()
}

fn lines(cli: &Cli) -> Vec<Value> {
    let mut lines = json_lines(&cli.read("out.jsonl"));
    lines.sort_by_key(|line| json!([line["id"], line["attempt"]]).to_string());
    lines
}

#[tokio::test]
async fn each_attempt_is_set_up_run_and_checked_in_a_copy_of_its_own() {
    let work = "echo \"$(ls -A | xargs) $(cat value) $(git log --all --oneline | wc -l) \
        $(git ls-tree -r --name-only HEAD | grep -c secret)\" > /tmp/seen; mv /tmp/seen seen
        echo fixed > value; printf '\\0\\377' > new.bin; printf 'th\\351\\r\\n' > latin; git add value; git commit -qm work
        ln -s \"$(cat original)\" hidden";
    let cli =
        Cli::new(Script::always("$(touch pwned)").on("work", [bash(work), "done".into()])).await;
    sh(
        cli.workspace(),
        "git init -q .; echo old > value; echo ignored > .gitignore; pwd > original; git add .; git commit -qm one; git tag one
         mkdir -p checks/hidden; echo 'grep -q fixed value' > checks/hidden/secret.sh; git add .; git commit -qm two
         echo dirty > value; touch ignored untracked",
    );
    let hostile = "'; touch pwned; $(touch pwned)";
    let own_check = r#"echo "$DSHKIT_TASK_ID $DSHKIT_ATTEMPT" | cat - "$DSHKIT_FIELDS/note" "$DSHKIT_ANSWER"; ls | grep -c pwned; exit 3"#;
    let file = [
        json!({"id": "a", "prompt": "work"}),
        json!({"id": "b", "prompt": "work", "commit": "one"}),
        json!({"id": "c", "prompt": "idle", "note": hostile, "check": own_check}),
        json!({"id": "d", "prompt": "idle", "setup": "echo no room; exit 7"}),
        json!({"id": "e", "prompt": "idle", "check": "sleep 600"}),
        json!({"id": "f", "prompt": "idle", "commit": "--absent"}),
    ];
    cli.write("tasks.jsonl", json!(file).to_string());
    cli.write("out.jsonl", "");
    let state = || {
        sh(
            cli.workspace(),
            "git status --short --ignored; git log --all --oneline; cat value",
        )
    };
    let before = state();
    let flags = [
        "--copy",
        "--setup=touch built",
        "--check=sh hidden/secret.sh",
        "--check-files=checks",
        "--check-timeout=10",
    ];
    let ran = Ran::from(batch(&cli, &flags)).await;
    ran.exits(1, &["4 succeeded, 2 failed", "2 of 4 checks passed"]);
    assert_eq!(state(), before);
    assert_eq!(
        sh(cli.workspace(), "ls ../tmp | grep -c dshkit-batch || true"),
        "0\n"
    );

    let [a, b, c, d, e, f] = &lines(&cli)[..] else {
        panic!()
    };
    assert_has(
        a["patch"].as_str().unwrap(),
        &["+.git .gitignore built original untracked value dirty 1 0\n"],
    );
    assert_eq!(
        b["check"],
        json!({"passed": true, "exit_code": 0, "output": ""})
    );
    cli.write("../b.patch", b["patch"].as_str().unwrap());
    let applied = sh(
        cli.workspace(),
        "git clone -qb one . ../clone; cd ../clone; git apply ../b.patch; cat seen value; cat new.bin latin | od -An -tx1; ls | xargs",
    );
    assert_eq!(
        applied,
        ".git .gitignore built original value old 1 0\nfixed\n 00 ff 74 68 e9 0d 0a\nhidden latin new.bin original seen value\n"
    );
    let output = format!("c 1\n{hostile}$(touch pwned)0\n");
    assert_eq!(
        json!([c["patch"], c["check"]]),
        json!(["", {"passed": false, "exit_code": 3, "output": output}])
    );
    assert_eq!(
        d["error"],
        json!({"kind": "setup_failed", "message": "the set-up exited with status 7\nno room"})
    );
    assert_eq!(
        json!([e["type"], e["check"]["timed_out"]]),
        json!(["result", true])
    );
    assert_has(
        f["error"]["message"].as_str().unwrap(),
        &["no commit \"--absent\""],
    );
}

#[tokio::test]
async fn attempts_resume_one_by_one_and_a_kill_leaves_no_copy_for_long() {
    let gate = Gate::new();
    let cli = Cli::new(Script::always(Response::text("ok").after(&gate))).await;
    cli.write("tasks.jsonl", tasks(&["a"]));
    cli.write("file", "");
    let done = json!({"id": "a", "type": "result", "version": 1});
    let failed = json!({"id": "a", "attempt": 3, "type": "error", "version": 2});
    cli.write("out.jsonl", format!("{done}\n{failed}\n"));
    let copies = || sh(cli.workspace(), "find ../tmp -name file | wc -l");
    let mut child = batch(&cli, &["--copy", "--attempts=4"]);
    patiently(gate.reached_by(2)).await;
    child.kill().await.unwrap();
    assert_eq!(copies().trim(), "2");

    gate.open();
    let flags = [
        "--copy",
        "--attempts=4",
        "--retry-failed",
        "--keep-copies=kept",
    ];
    let ran = Ran::from(batch(&cli, &flags)).await;
    ran.exits(0, &["4 attempts: 4 succeeded", "1 from earlier runs"]);
    assert_eq!(copies().trim(), "0");
    let lines = lines(&cli);
    assert!(lines.iter().map(|line| line["attempt"].as_u64()).eq([
        Some(2),
        Some(3),
        Some(4),
        None
    ]));
    assert_eq!(
        sh(lines[0]["folder"].as_str().unwrap().as_ref(), "ls -A"),
        "file\n"
    );
}

#[tokio::test]
async fn what_a_set_up_installs_serves_the_agent_and_the_check_and_then_goes() {
    let look = bash("cat ~/installed $TMPDIR/installed; echo looked");
    let cli = Cli::new(Script::sequence([
        look.clone(),
        "ok".into(),
        look,
        "ok".into(),
    ]))
    .await;
    cli.write("tasks.jsonl", tasks(&["Look"]));
    let flags = [
        "--setup=echo tool | tee ~/installed $TMPDIR/installed",
        "--check=cat ~/installed $TMPDIR/installed",
    ];
    let ran = Ran::from(batch(&cli, &flags)).await;
    ran.exits(0, &["1 of 1 check passed"]);
    let seen = || {
        cli.model()
            .last_request()
            .tool_results()
            .pop()
            .unwrap()
            .text
    };
    assert_has(&seen(), &["tool\ntool\nlooked"]);
    assert_eq!(sh(cli.home(), "find . -name installed"), "");

    let line = &lines(&cli)[0];
    let session = line["session_id"].as_str().unwrap();
    cli.run(&["run", "--resume", session, "Look"]).await.ok();
    assert_has(&seen(), &["No such file", "looked"]);
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn only_the_set_up_gets_the_network_and_no_command_leaves_the_folder() {
    let cli = Cli::new(Script::always("ok")).await;
    let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let call = format!(
        "bash -c ': > /dev/tcp/127.0.0.1/{}'",
        listener.local_addr().unwrap().port()
    );
    let canary = cli.workspace().with_file_name("canary");
    std::fs::write(&canary, "").unwrap();
    let is_blind = format!("test ! -e {}", canary.display());
    cli.write("tasks.jsonl", tasks(&["a"]));
    let (setup, check) = (
        format!("--setup={call} && {is_blind}"),
        format!("--check=! {call} && {is_blind}"),
    );
    Ran::from(batch(&cli, &[&setup, &check]))
        .await
        .exits(1, &["the set-up exited"]);
    let flags = [&setup, &check, "--setup-network", "--retry-failed"];
    Ran::from(batch(&cli, &flags))
        .await
        .exits(0, &["1 of 1 check passed"]);
}

#[tokio::test]
async fn the_guides_first_evaluation_prints_what_the_guide_shows() {
    let guide = include_str!("../../../../docs/evaluation.md");
    let blocks: Vec<_> = guide.split("```").skip(1).step_by(2).collect();
    let [commands, shown] = [1, 2].map(|index| blocks[index].split_once('\n').unwrap().1);
    let examples = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../examples");
    let cli = Cli::new(Script::load(examples.join("evaluation/model.json")).unwrap()).await;
    std::os::unix::fs::symlink(examples, cli.workspace().join("examples")).unwrap();

    let commands = commands.replace("http://127.0.0.1:8700", cli.model().url());
    let mut shell = tokio::process::Command::new("sh");
    shell.args([
        "-ec",
        &format!("dshkit() {{ \"$0\" \"$@\"; }}\n{commands}"),
        PROGRAM,
    ]);
    shell
        .envs(cli.env())
        .env("XDG_CONFIG_HOME", cli.workspace())
        .current_dir(cli.workspace());
    let ran = patiently(shell.output()).await.unwrap();
    assert!(ran.status.success(), "{ran:?}");
    let words = |text: &str| text.split_whitespace().collect::<Vec<_>>().join(" ");
    assert_has(
        &words(str::from_utf8(&ran.stdout).unwrap()),
        &[&words(shown)],
    );
    assert_has(&cli.read("report.html"), &["it said: tea for two!"]);
}

#[tokio::test]
async fn a_copy_lacks_other_results_and_what_a_nested_repository_ignores() {
    let cli = Cli::new(Script::always("ok")).await;
    sh(
        cli.workspace(),
        "git init -q .; echo '{}' > data.jsonl; git init -q inner; cd inner; echo .env > .gitignore; touch .env
         git add .; git commit -qm one; git commit -qm two --allow-empty",
    );
    cli.write("tasks.jsonl", tasks(&["a"]));
    cli.run(&["batch", "tasks.jsonl", "--out=other.jsonl"])
        .await
        .ok();
    let check = "--check=echo *.jsonl $(ls -A inner ~/made) $(git -C inner log --oneline | wc -l)";
    let flags = [
        "--copy",
        "--ephemeral",
        "--setup=mkdir ~/made; touch ~/made/by-setup",
        check,
    ];
    Ran::from(batch(&cli, &flags)).await.ok();
    let seen = lines(&cli)[0]["check"]["output"].to_string();
    assert_has(&seen, &["\"data.jsonl ", "by-setup", ".gitignore", " 1\\n"]);
    assert!(
        !seen.contains("other.jsonl") && !seen.contains(".env"),
        "{seen}"
    );
    let stored = cli.run(&["sessions", "list", "--json"]).await.ok();
    assert_eq!(stored.stdout.lines().count(), 1, "only the first batch's");
}
