//! What a session was restricted by holds when it is continued.

use crate::support::*;

/// A model that runs `bash` for each prompt, which makes a file with the prompt's name.
async fn toucher() -> (TestRuntime, DeepSeekHarness) {
    let test = TestRuntime::from_fn(|request| match request.tool_results().is_empty() {
        true => bash(&format!("touch {}", request.prompt())),
        false => say("done"),
    })
    .await
    .unwrap();
    let harness = test.start().await.unwrap();
    (test, harness)
}

/// What the model was told, if the command did not run.
async fn refusal(test: &TestRuntime, session: &Session, name: &str) -> Option<String> {
    let reply = session.send(name).await.unwrap();
    (!test.workspace().join(name).exists()).then(|| reply.tool_results[0].text())
}

#[tokio::test]
async fn a_restriction_holds_until_it_is_replaced() {
    type Restrict = fn(SessionBuilder) -> SessionBuilder;
    let cases: [(&str, Restrict, &str, Restrict); 5] = [
        (
            "deny",
            |s| s.deny_tools(["bash"]),
            "bash",
            |s| s.deny_tools(["write"]),
        ),
        (
            "allow",
            |s| s.allow_tools(["read"]),
            "bash",
            |s| s.allow_tools(["bash"]),
        ),
        (
            "rule",
            |s| s.require_approval(["bash"]).on_approval(async |_| false),
            "nobody to give it",
            |s| s.require_approval(["write"]),
        ),
        (
            "hook",
            |s| s.before_tool(async |_| false),
            "must open it with such a hook",
            |s| s.before_tool(async |_| true),
        ),
        (
            "mode",
            |s| s.permission(PermissionMode::ReadOnly),
            "ead-only",
            |s| s.permission(PermissionMode::WorkspaceWrite),
        ),
    ];
    let (test, first) = toucher().await;
    for (id, restrict, told, _) in cases {
        let session = restrict(first.session().id(id)).open().await.unwrap();
        assert!(refusal(&test, &session, "given").await.is_some(), "{id}");
        drop(session);
        let reopened = first.start_session(Some(id.into()));
        let text = refusal(&test, &reopened, "reopened").await.expect(id);
        assert!(text.contains(told), "{id}: {text}");
    }
    first.close().await.unwrap();

    let second = test.start().await.unwrap();
    for (id, _, _, replace) in cases {
        let fork = second.session().fork_of(id).open().await.unwrap();
        let resumed = second.resume_session(id).await.unwrap();
        for session in [&fork, &fork.fork().await.unwrap(), &resumed] {
            assert!(refusal(&test, session, "later").await.is_some(), "{id}");
        }
        resumed.close().await.unwrap();
        let replaced = replace(second.session().id(id)).open().await.unwrap();
        assert_eq!(refusal(&test, &replaced, id).await, None, "{id}");
    }
}

#[tokio::test]
async fn a_record_is_private_and_one_that_cannot_be_used_keeps_its_session_shut() {
    let (test, harness) = toucher().await;
    let server = McpServer::http("http://127.0.0.1:1").header("authorization", "secret");
    let settings = Settings::default().deny_tools(["bash"]);
    let mut with_key = settings.clone();
    with_key.mcp_servers = Some([("notes".into(), server)].into());
    assert_eq!(with_key.restrictions(), settings);

    let session = harness.session().id("s").settings(settings);
    let session = session.open().await.unwrap();
    session.send("first").await.unwrap();
    let busy = test.start().await.unwrap();
    let widened = busy.session().id("s").deny_tools(["write"]).open().await;
    assert!(matches!(widened, Err(Error::SessionBusy(_))), "{widened:?}");
    harness.close().await.unwrap();

    let mut folders = std::fs::read_dir(test.home().join("dshkit/sessions")).unwrap();
    let folder = folders.next().unwrap().unwrap().path();
    #[cfg(unix)]
    {
        use std::os::unix::fs::PermissionsExt;
        assert_eq!(folder.metadata().unwrap().permissions().mode() & 0o077, 0);
    }
    let file = folder.join("record.json");
    let record = std::fs::read_to_string(&file).unwrap();
    assert!(record.contains(r#""denyTools":["bash"]"#), "{record}");

    let config = Config {
        bridge: false,
        ..test.config()
    };
    let stock = DeepSeekHarness::start(config).await.unwrap();
    let resumed = stock.resume_session("s").await;
    assert!(matches!(resumed, Err(Error::Unsupported(_))), "{resumed:?}");

    for damaged in [
        record[..record.len() / 2].into(),
        record.replace(r#""version":1"#, r#""version":2"#),
        record.replace("denyTools", "denyToolsOfLaterRelease"),
    ] {
        std::fs::write(&file, damaged).unwrap();
        let error = busy.resume_session("s").await.unwrap_err().to_string();
        assert!(error.contains("record.json"), "{error}");
    }
    // Other clients and earlier releases leave no record.
    std::fs::remove_dir_all(folder).unwrap();
    let session = busy.resume_session("s").await.unwrap();
    assert_eq!(refusal(&test, &session, "unrecorded").await, None);
}

#[tokio::test]
async fn a_misspelt_rule_is_refused_in_defaults_too_and_leaves_the_stored_one() {
    let (test, harness) = toucher().await;
    let rule = |name| serde_json::from_value(json!({"requireApproval": [name]})).unwrap();
    let session = harness.session().id("s").settings(rule("bash"));
    let session = session.open().await.unwrap();
    assert!(refusal(&test, &session, "first").await.is_some());
    session.close().await.unwrap();
    for misspelt in [
        harness.session().id("s").settings(rule("bahs")),
        harness.session().defaults(rule("Bash")),
    ] {
        let error = misspelt.open().await.unwrap_err().to_string();
        assert!(error.contains("no such tool"), "{error}");
    }
    let resumed = harness.resume_session("s").await.unwrap();
    assert!(refusal(&test, &resumed, "later").await.is_some());

    let without_bash = harness.session().allow_tools(["read"]);
    without_bash.defaults(rule("bash")).open().await.unwrap();

    // The harness's variable says workspace-write.
    let read_only = Settings::default().permission(PermissionMode::ReadOnly);
    let session = harness.session().defaults(read_only).open().await.unwrap();
    assert!(refusal(&test, &session, "by-default").await.is_some());
}

#[tokio::test]
async fn a_handles_fork_keeps_the_shared_budget_and_the_end_of_plan_mode() {
    let (test, harness) = toucher().await;
    let budget = dshkit::SharedBudget::new(1.0);
    let session = harness.session().plan(true).shared_budget(&budget);
    let session = session.open().await.unwrap();
    assert!(refusal(&test, &session, "planning").await.is_some());
    session.set_plan_mode(false).await.unwrap();
    assert_eq!(refusal(&test, &session, "acting").await, None);

    let before = budget.spent_usd();
    let fork = session.fork().await.unwrap();
    assert_eq!(refusal(&test, &fork, "forked").await, None);
    assert!(budget.spent_usd() > before);
}
