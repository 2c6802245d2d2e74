use crate::support::*;

#[tokio::test]
async fn a_turn_outlasts_its_subagents_and_counts_their_usage() {
    let gate = Gate::new();
    let script = Script::new()
        .on(
            "go",
            [
                delegate("subagent", "child task").usage(1, 1),
                say("waiting").usage(10, 1),
                say("final").usage(100, 1),
            ],
        )
        .on(
            "child task",
            [say("child answer").usage(1000, 1).after(&gate)],
        );
    let (_test, harness) = start(script).await;
    let mut turn = harness.start_session(None).send("go");
    let (mut child, mut child_text, mut finished) = (None, String::new(), false);
    let summary = loop {
        match turn.next().await.unwrap().unwrap() {
            Event::StepFinished { step: 2, .. } => gate.open(),
            Event::SubagentStarted { id, .. } => child = Some(id),
            Event::Subagent { id, event } => {
                assert_eq!(Some(id), child);
                if let Event::Text { text } = *event {
                    child_text += &text;
                }
            }
            Event::SubagentFinished { ok, .. } => finished = ok,
            Event::Finished(summary) => break summary,
            _ => {}
        }
    };
    assert_eq!(
        (&*summary.text, &*child_text, finished),
        ("final", "child answer", true)
    );
    assert_eq!(
        (summary.usage.input_tokens, summary.usage.output_tokens),
        (1111, 4)
    );
}

#[tokio::test]
async fn run_waits_for_the_tree_and_keeps_only_the_roots_events() {
    let script = Script::new()
        .on(
            "go",
            [
                delegate("subagent", "child task"),
                say("final").after_reports(1),
            ],
        )
        .on("child task", [bash("true"), say("child answer")]);
    let (_test, harness) = start(script).await;
    let result = harness
        .start_session(None)
        .run("go".into(), None)
        .await
        .unwrap();
    assert_eq!(result.final_response, "final");
    let finished = result
        .notifications
        .iter()
        .find_map(Notification::subagent_finished)
        .unwrap()
        .unwrap();
    assert_eq!(
        (&finished.parent_session_id, &*finished.status),
        (&result.session_id, "ok")
    );
    assert!(
        result
            .events
            .iter()
            .all(|event| event["data"]["name"] != "bash")
    );
}

#[tokio::test]
async fn a_failure_of_the_root_stands_and_stops_its_subagents() {
    let (child, root) = (Gate::new(), Gate::new());
    let script = Script::new()
        .on(
            "go",
            [
                delegate("subagent", "child task"),
                Response::error(400, "no").after(&root),
                say("not an answer"),
            ],
        )
        .on("child task", [say("never").after(&child)]);
    let (_test, harness) = start(script).await;
    let turn = harness.start_session(None).send("go").start();
    child.reached().await;
    root.open();
    assert_eq!(turn.await.unwrap_err().failure().unwrap().status, Some(400));
    child.hung_up().await;
}

const JOB: &str = "until [ -e go ]; do sleep 0.01; done";

async fn with_job(reaction: Response, answer: Response) -> (TestRuntime, Session, Activity) {
    let test = TestRuntime::from_fn(move |request| {
        let latest = format!("{:?}", request.messages().pop().unwrap().blocks);
        match (request.prompt(), request.step()) {
            _ if latest.contains("finished [status") => reaction.clone(),
            ("start", 0) => background(JOB),
            ("start", _) => say("started"),
            _ => answer.clone(),
        }
    });
    let test = test.await.unwrap();
    let session = test.start().await.unwrap().start_session(None);
    let activity = session.activity().await.unwrap();
    assert_eq!(session.send("start").await.unwrap().text, "started");
    (test, session, activity)
}

async fn next_result(activity: &mut Activity) -> String {
    loop {
        if let Event::Finished(summary) = activity.next().await.unwrap().unwrap() {
            return summary.text;
        }
    }
}

#[tokio::test]
async fn a_reaction_between_turns_is_observed_and_is_not_the_next_answer() {
    let gate = Gate::new();
    let (test, session, mut activity) = with_job(say("job done").after(&gate), say("answer")).await;
    std::fs::write(test.workspace().join("go"), "").unwrap();
    gate.reached().await;
    let turn = session.send("question").start();
    gate.open();
    assert_eq!(turn.await.unwrap().text, "answer");
    assert_eq!(next_result(&mut activity).await, "job done");
    session.close().await.unwrap();
    assert!(activity.next().await.is_none());
}

#[tokio::test]
async fn an_older_job_that_ends_during_a_turn_does_not_displace_its_answer() {
    let gate = Gate::new();
    let (test, session, mut activity) = with_job(say("job done"), say("answer").after(&gate)).await;
    let client = test.start().await.unwrap();
    let turn = session.send("question").start();
    gate.reached().await;
    std::fs::write(test.workspace().join("go"), "").unwrap();
    while !json!(client.export(session.id()).await.unwrap().events)
        .to_string()
        .contains("finished [status")
    {}
    gate.open();
    assert_eq!(turn.await.unwrap().text, "answer");
    assert_eq!(next_result(&mut activity).await, "job done");
}

#[tokio::test]
async fn the_rounds_of_a_goal_belong_to_the_turn() {
    let goal = call(
        "create_goal",
        json!({"objective": "finish", "max_goal_rounds": 2}),
    );
    let (_test, harness) = start(Script::sequence([
        goal,
        say("on it"),
        say("round 1"),
        say("round 2"),
    ]))
    .await;
    assert_eq!(
        harness.start_session(None).send("go").await.unwrap().text,
        "round 2"
    );
}
