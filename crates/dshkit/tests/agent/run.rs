use futures_util::future::join_all;

use crate::support::*;

fn text(prompt: &str) -> Input {
    Input::Text(prompt.into())
}

#[tokio::test]
async fn the_published_crates_quick_start_runs() -> Result<(), Box<dyn std::error::Error>> {
    let test = TestRuntime::new(Script::always(say("ok"))).await?;
    #[allow(unused_mut)]
    let mut harness = DeepSeekHarness::start(Config {
        request_timeout: Some(std::time::Duration::from_secs(120)),
        ..test.config()
    })
    .await?;
    let session = harness.start_session(None);
    let result = session
        .run(Input::Text("Reply with exactly: ok".into()), None)
        .await?;
    assert_eq!(
        (result.finish_reason.as_deref(), &*result.final_response),
        (Some("completed"), "ok")
    );
    assert_eq!(result.failure(), None);
    assert_eq!(harness.dsh_home(), test.home());
    harness.close().await?;
    Ok(())
}

#[tokio::test]
async fn the_interval_runs_from_the_receipt_to_idle_and_the_callback_sees_all_of_it() {
    let test = echo().await;
    for bridge in [true, false] {
        let harness = DeepSeekHarness::start(Config {
            bridge,
            ..test.config()
        })
        .await
        .unwrap();
        assert_eq!(harness.has_bridge().await.unwrap(), bridge);
        let (seen, log) = Log::pair();
        let observe = move |notification: &Notification| log.push(notification.clone());
        let result = harness
            .start_session(None)
            .run(text("a"), Some(&observe))
            .await
            .unwrap();

        assert_eq!(result.final_response, "re: a");
        assert_eq!(result.events[0]["type"], "agent/inbox/spliced");
        let last = result
            .notifications
            .last()
            .unwrap()
            .session_status()
            .unwrap()
            .unwrap();
        assert_eq!(last.status, "idle");
        assert_eq!(
            result
                .notifications
                .iter()
                .any(|n| n.method == "bridge.delta"),
            bridge
        );
        assert_eq!(seen.take(), result.notifications);
    }
}

#[tokio::test]
async fn fifty_sessions_at_once_each_get_their_own_answer() {
    let (_test, harness) = start_echo().await;
    let runs = (0..50).map(async |n| {
        harness
            .start_session(None)
            .run(text(&format!("q{n}")), None)
            .await
            .unwrap()
    });
    for (n, result) in join_all(runs).await.iter().enumerate() {
        assert_eq!(result.final_response, format!("re: q{n}"));
    }
}

#[tokio::test]
async fn runs_at_once_on_one_session_each_get_their_own_answer_in_order() {
    let test = echo().await;
    for bridge in [true, false] {
        let harness = DeepSeekHarness::start(Config {
            bridge,
            ..test.config()
        })
        .await
        .unwrap();
        let session = harness.start_session(None);
        let results = join_all(["a", "b", "c"].map(|prompt| session.run(text(prompt), None))).await;
        let answers: Vec<_> = results
            .into_iter()
            .map(|result| result.unwrap().final_response)
            .collect();
        assert_eq!(answers, ["re: a", "re: b", "re: c"]);
        assert_eq!(test.model().last_request().prompts(), ["a", "b", "c"]);
    }
}

#[tokio::test]
async fn the_working_directory_moves() {
    let test = echo().await;
    let inner = test.workspace().join("in ner");
    std::fs::create_dir(&inner).unwrap();
    for bridge in [true, false] {
        let harness = DeepSeekHarness::start(Config {
            bridge,
            ..test.config()
        })
        .await
        .unwrap();
        let session = harness.start_session(None);
        assert_eq!(
            session.get_working_directory().await.unwrap(),
            test.workspace().to_str().unwrap()
        );
        assert_eq!(
            session.set_working_directory("in ner").await.unwrap(),
            inner.to_str().unwrap()
        );
        assert_eq!(
            session.get_working_directory().await.unwrap(),
            inner.to_str().unwrap()
        );
        assert!(session.set_working_directory("missing").await.is_err());
    }
}

#[tokio::test]
async fn without_the_bridge_text_comes_whole_and_its_features_say_what_they_need() {
    let gate = Gate::new();
    let script = Script::new()
        .on("held", [say("late").after(&gate)])
        .otherwise(Response::pieces(["one ", "two"]));
    let test = TestRuntime::new(script).await.unwrap();
    let harness = DeepSeekHarness::start(Config {
        bridge: false,
        ..test.config()
    })
    .await
    .unwrap();
    let session = harness.start_session(None);

    let (seen, _) = events(session.send("go")).await;
    let texts: Vec<_> = seen
        .iter()
        .filter_map(|e| {
            if let Event::Text { text } = e {
                Some(text)
            } else {
                None
            }
        })
        .collect();
    assert_eq!(texts, ["one two"]);

    let mut held = session.send("held").start();
    gate.reached().await;
    let steered = held.steer("more").await.unwrap_err();
    held.cancel();
    for error in [
        steered,
        held.await.unwrap_err(),
        harness
            .session()
            .instructions("x")
            .open()
            .await
            .unwrap_err(),
        harness.list_sessions().await.unwrap_err(),
        harness
            .start_session(None)
            .send("x")
            .max_steps(1)
            .await
            .unwrap_err(),
    ] {
        assert!(
            matches!(&error, Error::Unsupported(why) if why.contains("Config::bridge")),
            "{error:?}"
        );
    }
    gate.open();
    assert_eq!(session.send("next").await.unwrap().text, "one two");
}

#[tokio::test]
async fn the_low_level_client_prompts_waits_and_resumes() {
    let test = echo().await;
    for resumed in [false, true] {
        let harness = test.start().await.unwrap();
        let client = harness.client().await.unwrap();
        if resumed {
            client.resume_session("raw").await.unwrap();
        }
        let mut subscription = client.subscribe_session_tree("raw");
        let id = client
            .session_prompt("raw", vec![ContentBlock::text("a")])
            .await
            .unwrap();
        client.wait_session("raw").await.unwrap();
        loop {
            let logged = subscription.recv().await.unwrap().session_event();
            if logged.is_some_and(|logged| logged.unwrap().event["data"]["id"] == id) {
                break;
            }
        }
        harness.close().await.unwrap();
    }
    assert_eq!(test.model().last_request().prompts(), ["a", "a"]);
}

#[tokio::test]
async fn closing_fails_runs_in_flight_and_can_be_repeated() {
    let gate = Gate::new();
    let (_test, harness) = start(Script::always(say("never").after(&gate))).await;
    let session = harness.start_session(None);
    let close = async {
        gate.reached().await;
        harness.close().await
    };
    let (result, closed) = tokio::join!(session.run(text("a"), None), close);
    closed.unwrap();
    assert!(
        matches!(result, Err(Error::TransportClosed(_))),
        "{result:?}"
    );
    harness.close().await.unwrap();
    assert!(harness.pids().is_empty());
    assert!(matches!(
        session.send("b").await,
        Err(Error::TransportClosed(_))
    ));
}

#[test]
fn handles_cross_threads() {
    fn shared<T: Clone + Send + Sync + 'static>() {}
    fn sendable(_: impl Send + 'static) {}
    shared::<(
        DeepSeekHarness,
        Pool,
        Session,
        TurnHandle,
        HarnessClient,
        Tool,
    )>();
    let _ = |session: Session, harness: DeepSeekHarness| {
        sendable(session.send(""));
        sendable(async move {
            let _ = (
                session.run(text(""), None).await,
                session.send("").output::<u8>().await,
                session.fork().await,
            );
            let _ = (
                session.get_working_directory().await,
                session.compact().await,
                harness.session().open().await,
            );
        });
    };
}
