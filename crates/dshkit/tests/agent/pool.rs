use futures_util::future::join_all;

use crate::support::*;

fn of(size: usize) -> PoolOptions {
    PoolOptions {
        size,
        ..PoolOptions::default()
    }
}

#[cfg(unix)]
fn kill(pid: u32) {
    assert!(
        std::process::Command::new("kill")
            .args(["-KILL", &pid.to_string()])
            .status()
            .unwrap()
            .success()
    );
}

#[tokio::test]
async fn a_pool_starts_lazily_and_answers_each_session() {
    let test = echo().await;
    let pool = Pool::new(test.config(), of(2)).unwrap();
    assert!(pool.pids().is_empty());
    let replies =
        join_all((0..12).map(|n| pool.start_session(None).send(n.to_string()).into_future())).await;
    for (n, reply) in replies.into_iter().enumerate() {
        assert_eq!(reply.unwrap().text, format!("re: {n}"));
    }
    assert_eq!(
        (pool.pids().len(), pool.list_sessions().await.unwrap().len()),
        (2, 12)
    );
    pool.close().await.unwrap();
    assert!(matches!(
        pool.start_session(None).send("late").await,
        Err(Error::TransportClosed(_))
    ));
    assert!(pool.pids().is_empty());
}

#[tokio::test]
async fn turns_past_the_bound_wait_and_can_be_cancelled_there() {
    let gate = Gate::new();
    let test = TestRuntime::new(Script::always(say("ok").after(&gate)))
        .await
        .unwrap();
    let pool = Pool::start(
        test.config(),
        PoolOptions {
            max_concurrent_turns: Some(2),
            ..of(1)
        },
    )
    .await
    .unwrap();
    let [a, b, c, d] =
        ["a", "b", "c", "d"].map(|prompt| pool.start_session(None).send(prompt).start());
    gate.reached_by(2).await;
    c.cancel();
    assert!(matches!(c.await, Err(Error::Cancelled)));
    assert_eq!(test.model().requests().len(), 2);
    gate.open();
    for turn in [a, b, d] {
        assert_eq!(turn.await.unwrap().text, "ok");
    }
    assert_eq!(test.model().requests().len(), 3);
}

#[cfg(unix)]
#[tokio::test]
async fn a_dead_process_fails_only_its_own_turns_and_its_sessions_go_on() {
    let gate = Gate::new();
    let script = Script::new()
        .on("hold", [say("held").after(&gate)])
        .on("use", [call("mine", json!({})), say("ok")]);
    let test = TestRuntime::new(script.otherwise(say("ok"))).await.unwrap();
    let pool = Pool::start(test.config(), of(2)).await.unwrap();
    let open = || {
        pool.session()
            .instructions("Kept.")
            .tool(constant_tool("mine", "42"))
            .open()
    };
    let sessions = [open().await.unwrap(), open().await.unwrap()];
    for session in &sessions {
        session.send("first").await.unwrap();
    }
    let [doomed, spared] = sessions
        .each_ref()
        .map(|session| session.send("hold").start());
    gate.reached_by(2).await;

    let before = pool.pids();
    kill(before[0]);
    assert!(matches!(doomed.await, Err(Error::TransportClosed(why)) if why.contains("signal 9")));
    gate.open();
    assert_eq!(spared.await.unwrap().text, "held");

    assert_eq!(
        sessions[0].send("use").await.unwrap().tool_results[0].text(),
        "42"
    );
    let request = test.model().last_request();
    assert!(request.prompts()[0] == "first" && request.system().ends_with("Kept."));
    let after = pool.pids();
    assert!(after.len() == 2 && after.contains(&before[1]) && !after.contains(&before[0]));
}

#[tokio::test]
async fn a_process_is_recycled_by_use_or_by_memory_and_no_turn_notices() {
    let test = echo().await;
    let by_use = PoolOptions {
        recycle_after_turns: Some(3),
        ..of(1)
    };
    let by_memory = PoolOptions {
        recycle_above_bytes: Some(1),
        ..of(1)
    };
    for (options, turns) in [(by_use, 3), (by_memory, 1)] {
        let pool = Pool::start(test.config(), options).await.unwrap();
        let (first, session) = (pool.pids()[0], pool.start_session(None));
        for n in 0..turns {
            assert_eq!(pool.pids(), [first]);
            session.send(n.to_string()).await.unwrap();
        }
        eventually("the worn process ends", || !pool.pids().contains(&first)).await;
        assert_eq!(session.send("after").await.unwrap().text, "re: after");
        assert_eq!(test.model().last_request().prompts().len(), turns + 1);
        pool.close().await.unwrap();
    }
}

#[tokio::test]
async fn a_runtime_that_cannot_start_fails_every_waiter() {
    let test = echo().await;
    let pool = Pool::new(
        Config {
            provider: "nobody".into(),
            ..test.config()
        },
        of(1),
    )
    .unwrap();
    for result in join_all((0..3).map(|_| pool.start_session(None).send("a").into_future())).await {
        assert!(result.unwrap_err().to_string().contains("nobody"));
    }
    assert!(pool.pids().is_empty());
    assert!(matches!(
        Pool::new(test.config(), of(0)),
        Err(Error::Config(_))
    ));
}

#[tokio::test]
async fn warming_up_asks_no_model_and_stores_nothing() {
    let test = echo().await;
    let pool = Pool::start(test.config(), of(1)).await.unwrap();
    assert!(test.model().requests().is_empty());
    assert!(!test.home().join("sessions").exists());

    assert_eq!(
        pool.start_session(Some("real".into()))
            .send("a")
            .await
            .unwrap()
            .text,
        "re: a"
    );
    pool.close().await.unwrap();
    let stored = test.start().await.unwrap().list_sessions().await.unwrap();
    assert!(matches!(&stored[..], [only] if only.id == "real"));
}
