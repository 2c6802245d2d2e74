use std::time::Duration;

use crate::support::*;

fn held(gate: &Gate) -> Script {
    Script::new()
        .on("hold", [say("partial").then_wait(gate).then_text(" rest")])
        .otherwise(say("fresh"))
}

#[tokio::test]
async fn cancel_stops_the_request_spares_other_sessions_and_frees_this_one() {
    let (gate, other_gate) = (Gate::new(), Gate::new());
    let (_test, harness) =
        start(held(&gate).on("other", [say("unharmed").after(&other_gate)])).await;
    let session = harness.start_session(None);
    let other = harness.start_session(None).send("other").start();
    let turn = session.send("hold").start();
    tokio::join!(gate.reached(), other_gate.reached());

    let handle = turn.handle();
    tokio::spawn(async move { handle.cancel() }).await.unwrap();
    let (seen, next) = events(session.send("next")).await;
    assert!(matches!(turn.await, Err(Error::Cancelled)));
    gate.hung_up().await;
    assert_eq!(next.unwrap().text, "fresh");
    assert!(!format!("{seen:?}").contains("partial"));
    other_gate.open();
    assert_eq!(other.await.unwrap().text, "unharmed");
}

#[tokio::test]
async fn dropping_a_turn_or_a_run_cancels_it_unless_detached() {
    let gates = [Gate::new(), Gate::new(), Gate::new()];
    let (test, harness) = start(
        Script::sequence(gates.iter().map(|gate| say("done").after(gate))).otherwise(say("next")),
    )
    .await;
    let session = harness.start_session(None);

    let turn = session.send("a").start();
    gates[0].reached().await;
    drop(turn);
    gates[0].hung_up().await;

    tokio::select! {
        result = session.run("b".into(), None) => panic!("{result:?}"),
        () = gates[1].reached() => {}
    }
    gates[1].hung_up().await;

    session.send("c").detach();
    let id = session.id().to_owned();
    drop(session);
    gates[2].reached().await;
    gates[2].open();
    harness.start_session(Some(id)).send("d").await.unwrap();
    assert!(test.model().last_request().contains("done"));
}

#[tokio::test]
async fn a_cancelled_prompt_that_had_not_begun_never_reaches_the_model() {
    let gate = Gate::new();
    let (test, harness) = start(held(&gate)).await;
    let session = harness.start_session(None);

    let during_start = session.send("withdrawn 1");
    during_start.cancel();
    assert!(matches!(during_start.await, Err(Error::Cancelled)));

    let running = session.send("hold").start();
    let queued = session.send("withdrawn 2").start();
    gate.reached().await;
    queued.cancel();
    assert!(matches!(queued.await, Err(Error::Cancelled)));
    gate.open();
    assert_eq!(running.await.unwrap().text, "partial rest");
    session.send("last").await.unwrap();
    assert!(
        test.model()
            .requests()
            .iter()
            .all(|request| !request.contains("withdrawn"))
    );
}

#[tokio::test]
async fn cancel_stops_tools_jobs_and_subagents_without_waking_the_agent() {
    let gate = Gate::new();
    let script = Script::new()
        .on(
            "work",
            [
                background(&heartbeat("job")),
                delegate("subagent", "child task"),
                bash(&heartbeat("tool")),
            ],
        )
        .on("child task", [say("never").after(&gate)])
        .on(
            "again",
            [
                delegate("subagent", "quick task"),
                say("delegated").after_reports(1),
            ],
        )
        .on("quick task", [say("done")]);
    let (test, harness) = start(script).await;
    let session = harness.start_session(None);
    let turn = session.send("work").start();
    let files = ["job", "tool"].map(|name| test.workspace().join(name));
    gate.reached().await;
    eventually("both commands run", || {
        files.iter().all(|file| file.exists())
    })
    .await;

    let requests = test.model().requests().len();
    turn.cancel();
    assert!(matches!(turn.await, Err(Error::Cancelled)));
    gate.hung_up().await;
    for file in &files {
        assert_heartbeat_stopped(file).await;
    }
    assert_eq!(test.model().requests().len(), requests);
    assert_eq!(session.send("again").await.unwrap().text, "delegated");
}

#[tokio::test]
async fn steering_adds_a_message_to_the_running_turn_only() {
    let gate = Gate::new();
    let (test, harness) = start(held(&gate).on("in French", [say("bonjour")])).await;
    let mut turn = harness.start_session(None).send("hold").start();
    let handle = turn.handle();
    gate.reached().await;
    turn.steer("in French").await.unwrap();
    gate.open();
    assert_eq!(turn.await.unwrap().text, "bonjour");
    assert_eq!(test.model().last_request().prompts(), ["hold", "in French"]);
    assert!(matches!(handle.steer("late").await, Err(Error::TurnEnded)));
}

#[tokio::test]
async fn a_steer_that_a_failure_strands_does_not_reach_the_next_turn() {
    let gate = Gate::new();
    let (test, harness) = start(Script::sequence([
        Response::error(400, "no").after(&gate),
        say("second"),
    ]))
    .await;
    let session = harness.start_session(None);
    let mut first = session.send("a").start();
    let second = session.send("b").start();
    gate.reached().await;
    first.steer("stranded").await.unwrap();
    gate.open();
    assert!(matches!(first.await, Err(Error::TurnFailed(_))));
    assert_eq!(second.await.unwrap().text, "second");
    assert!(!test.model().last_request().contains("stranded"));
}

#[tokio::test]
async fn a_deadline_stops_the_turn() {
    let (_test, harness) = start(held(&Gate::new())).await;
    let session = harness.session().open().await.unwrap();
    let limit = Duration::from_millis(300);
    assert!(
        matches!(session.send("hold").deadline(limit).await, Err(Error::DeadlineExceeded(d)) if d == limit)
    );
    assert_eq!(
        session
            .send("next")
            .deadline(Duration::MAX)
            .await
            .unwrap()
            .text,
        "fresh"
    );
}

#[tokio::test]
async fn a_step_cap_stops_a_loop_and_allows_a_turn_that_fits() {
    let glob = || call("glob", json!({"pattern": "*"}));
    let (test, harness) = start(
        Script::new()
            .on("loop", vec![glob(); 9])
            .on("fits", [glob(), say("ok")]),
    )
    .await;
    let session = harness.start_session(None);
    assert!(matches!(
        session.send("loop").max_steps(2).await,
        Err(Error::StepLimit(2))
    ));
    assert_eq!(test.model().requests().len(), 2);
    assert_eq!(session.send("fits").max_steps(2).await.unwrap().text, "ok");
}

#[tokio::test]
async fn closing_a_session_cancels_its_turns() {
    let gate = Gate::new();
    let (_test, harness) = start(held(&gate)).await;
    let session = harness.start_session(None);
    let turns = [session.send("hold").start(), session.send("queued").start()];
    gate.reached().await;
    session.close().await.unwrap();
    for turn in turns {
        assert!(matches!(turn.await, Err(Error::Cancelled)));
    }
    assert!(matches!(
        session.send("more").await,
        Err(Error::SessionClosed(_))
    ));
    assert_eq!(
        harness
            .start_session(Some(session.id().into()))
            .send("more")
            .await
            .unwrap()
            .text,
        "fresh"
    );
}
