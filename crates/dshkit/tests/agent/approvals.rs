use std::sync::Arc;

use tokio::sync::{Notify, mpsc};

use crate::support::*;

fn touch() -> Script {
    Script::new().on("go", [bash("touch made"), say("ok")])
}

#[tokio::test]
async fn leaving_the_sandbox_needs_a_handler_that_says_yes() {
    let arguments = json!({"command": "touch made", "description": "Touch", "sandbox_permissions": "workspace-write",
        "justification": "It must be written."});
    let (test, harness) =
        start(Script::new().on("go", [call("bash", arguments.clone()), say("ok")])).await;
    let read_only = || harness.session().permission(PermissionMode::ReadOnly);
    let made = test.workspace().join("made");

    for refusing in [read_only(), read_only().on_approval(async |_| false)] {
        assert!(
            refusing
                .open()
                .await
                .unwrap()
                .send("go")
                .await
                .unwrap()
                .tool_results[0]
                .is_error
        );
        assert!(!made.exists());
    }
    let (asked, log) = Log::pair();
    let agreeing = read_only().on_approval(async move |request| {
        log.push(request);
        true
    });
    agreeing.open().await.unwrap().send("go").await.unwrap();
    assert!(made.exists());
    let [request] = &asked.take()[..] else {
        panic!("asked once")
    };
    assert_eq!(
        (&*request.call.name, &request.call.arguments),
        ("bash", &arguments)
    );
    assert!(
        request
            .reason
            .as_ref()
            .unwrap()
            .contains("It must be written.")
    );
}

#[tokio::test]
async fn the_hosts_rule_holds_under_full_access() {
    let (test, harness) =
        start(touch().on("look", [call("glob", json!({"pattern": "*"})), say("ok")])).await;
    let full = || harness.session().permission(PermissionMode::FullAccess);

    let nobody = full().require_approval(["bash"]).open().await.unwrap();
    assert!(
        nobody.send("go").await.unwrap().tool_results[0]
            .text()
            .contains("needs approval")
    );
    assert!(!nobody.send("look").await.unwrap().tool_results[0].is_error);

    let all = full()
        .require_approval_for_all()
        .on_approval(async |_| Decision::Deny("not today".into()));
    assert_eq!(
        all.open()
            .await
            .unwrap()
            .send("look")
            .await
            .unwrap()
            .tool_results[0]
            .text(),
        "Error: not today"
    );
    assert!(!test.workspace().join("made").exists());

    full()
        .require_approval(["bash"])
        .on_approval(async |_| true)
        .open()
        .await
        .unwrap()
        .send("go")
        .await
        .unwrap();
    assert!(test.workspace().join("made").exists());
}

#[tokio::test]
async fn a_yes_that_comes_after_a_cancel_does_not_run_the_tool() {
    let (test, harness) = start(Script::always(bash("touch made"))).await;
    let (asked, mut questions) = mpsc::unbounded_channel();
    let answer = Arc::new(Notify::new());
    let answered = answer.clone();
    let session = harness
        .session()
        .require_approval(["bash"])
        .on_approval(async move |_| {
            let (_alive, dropped) = tokio::sync::oneshot::channel::<()>();
            asked.send(dropped).unwrap();
            answered.notified().await;
            true
        });
    let session = session.open().await.unwrap();

    for (prompt, answers) in [("go 1", false), ("go 2", true)] {
        let turn = session.send(prompt).start();
        let dropped = questions.recv().await.unwrap();
        turn.cancel();
        if answers {
            answer.notify_one();
        }
        assert!(matches!(turn.await, Err(Error::Cancelled)));
        assert!(dropped.await.is_err());
    }
    assert_eq!(test.model().requests().len(), 2);
    assert!(!test.workspace().join("made").exists());
}

#[tokio::test]
async fn a_hook_that_denies_fails_or_panics_stops_the_call() {
    let (test, harness) = start(touch()).await;
    for (builder, told) in [
        (
            harness.session().before_tool(async |call| {
                Decision::Deny(format!("no {}", call.arguments["command"]))
            }),
            "no \"touch made\"",
        ),
        (
            harness
                .session()
                .before_tool(async |_| true)
                .before_tool(async |_| Err::<bool, _>("policy is down")),
            "policy is down",
        ),
        (
            harness
                .session()
                .before_tool(async |_| -> bool { panic!("on purpose") }),
            "panicked",
        ),
    ] {
        let reply = builder.open().await.unwrap().send("go").await.unwrap();
        assert!(
            reply.tool_results[0].is_error && reply.tool_results[0].text().contains(told),
            "{reply:?}"
        );
    }
    assert!(!test.workspace().join("made").exists());
    harness
        .session()
        .before_tool(async |_| Decision::Allow)
        .open()
        .await
        .unwrap()
        .send("go")
        .await
        .unwrap();
    assert!(test.workspace().join("made").exists());
}

#[tokio::test]
async fn a_hook_sees_replaces_or_withholds_a_result() {
    let (test, harness) =
        start(Script::new().on("go", [bash("echo hunter$((1+1))"), say("ok")])).await;
    let (seen, log) = Log::pair();
    let watching = harness.session().after_tool(async move |call, output| {
        log.push((call.name, output.to_text()));
        output
    });
    let redacting = harness
        .session()
        .after_tool(async |_, output| ToolOutput::text(output.to_text().replace("hunter2", "***")));
    let blocking = harness
        .session()
        .after_tool(async |_, _| ToolOutput::error("classified"));
    let crashing = harness
        .session()
        .after_tool(async |_, _| panic!("on purpose"));

    for (builder, told, is_error) in [
        (watching, "hunter2", false),
        (redacting, "***", false),
        (blocking, "classified", true),
        (crashing, "panicked", true),
    ] {
        builder.open().await.unwrap().send("go").await.unwrap();
        let request = test.model().last_request();
        let result = &request.tool_results()[0];
        assert!(
            result.text.contains(told) && result.is_error == is_error,
            "{result:?}"
        );
        assert_eq!(request.contains("hunter2"), told == "hunter2");
    }
    assert_eq!(seen.take(), [("bash".into(), "hunter2\n".into())]);
}

#[tokio::test]
async fn questions_go_to_the_handler() {
    let questions = json!({"questions": [
        {"id": "a", "question": "Which?", "options": [{"label": "Red"}, {"label": "Blue"}], "multi_select": true},
        {"id": "b", "question": "Why?"},
    ]});
    let (_test, harness) = start(Script::sequence([
        call("ask_user_question", questions),
        say("ok"),
    ]))
    .await;
    let session = harness
        .session()
        .on_question(async |question| match question.options.last() {
            Some(choice) if question.multi_select => Answer::select([&choice.label]),
            _ => format!("{} Because.", question.text).into(),
        });
    let reply = session.open().await.unwrap().send("go").await.unwrap();
    let expected = json!({"answers": [{"id": "a", "selected": ["Blue"]}, {"id": "b", "selected": [], "custom": "Why? Because."}]});
    assert_eq!(
        serde_json::from_str::<Value>(&reply.tool_results[0].text()).unwrap(),
        expected
    );
}
