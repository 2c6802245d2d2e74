use schemars::JsonSchema;
use serde::Deserialize;

use crate::support::*;

#[derive(Debug, PartialEq, Deserialize, JsonSchema)]
struct Report {
    title: String,
    note: Option<String>,
    verdict: Verdict,
    parts: Vec<Report>,
}

#[derive(Debug, PartialEq, Deserialize, JsonSchema)]
enum Verdict {
    Fine,
    Broken { line: u32 },
    Mixed(Vec<Verdict>),
}

fn answer(arguments: Value) -> Response {
    call(OUTPUT_TOOL, arguments)
}

#[tokio::test]
async fn a_nested_recursive_answer_is_corrected_and_then_typed() {
    let part =
        |line: i32| json!({"title": "b", "verdict": {"Broken": {"line": line}}, "parts": []});
    let report =
        |line| answer(json!({"title": "a", "note": "n", "verdict": "Fine", "parts": [part(line)]}));
    let (test, harness) = start(Script::sequence([report(-1), report(3), say("prose")])).await;
    let session = harness
        .session()
        .require_approval_for_all()
        .open()
        .await
        .unwrap();
    let report: Report = session.send("audit").output().await.unwrap();

    let inner = Report {
        title: "b".into(),
        note: None,
        verdict: Verdict::Broken { line: 3 },
        parts: vec![],
    };
    assert_eq!(
        report,
        Report {
            title: "a".into(),
            note: Some("n".into()),
            verdict: Verdict::Fine,
            parts: vec![inner]
        }
    );
    let requests = test.model().requests();
    assert_eq!(requests.len(), 2);
    assert_eq!(
        requests[0].tool_schema(OUTPUT_TOOL),
        Some(schemars::schema_for!(Report).as_value())
    );
    assert!(
        requests[1].tool_results()[0]
            .text
            .contains("/parts/0/verdict")
    );

    assert_eq!(session.send("chat").await.unwrap().output, None);
    assert!(
        !test
            .model()
            .last_request()
            .tool_names()
            .contains(&OUTPUT_TOOL)
    );
}

#[tokio::test]
async fn answers_that_are_not_objects_are_wrapped() {
    let answers = [
        json!([1, 2]),
        json!({"Mixed": ["Fine"]}),
        json!(null),
        json!("no address"),
        json!("127.0.0.1"),
        json!("yes"),
    ];
    let (_test, harness) = start(Script::sequence(
        answers.map(|value| answer(json!({"value": value}))),
    ))
    .await;
    let session = harness.start_session(None);
    assert_eq!(session.send("a").output::<Vec<u8>>().await.unwrap(), [1, 2]);
    assert_eq!(
        session.send("b").output::<Verdict>().await.unwrap(),
        Verdict::Mixed(vec![Verdict::Fine])
    );
    assert_eq!(
        session.send("c").output::<Option<u8>>().await.unwrap(),
        None
    );
    assert!(
        session
            .send("d")
            .output::<std::net::Ipv4Addr>()
            .await
            .unwrap()
            .is_loopback()
    );
    let reply = session
        .send("e")
        .output_schema(json!({"enum": ["yes", "no"]}))
        .await
        .unwrap();
    assert_eq!(reply.output, Some(json!("yes")));
}

#[tokio::test]
async fn prose_gets_a_reminder_that_stays_out_of_the_history() {
    let (test, harness) = start(Script::sequence([
        say("It is 4."),
        answer(json!({"value": 4})),
    ]))
    .await;
    let session = harness.start_session(None);
    assert_eq!(session.send("sum").output::<u8>().await.unwrap(), 4);
    assert!(
        test.model()
            .last_request()
            .contains("You have not delivered")
    );
    assert_eq!(
        session
            .history()
            .await
            .unwrap()
            .iter()
            .filter(|message| message.role() == "user")
            .count(),
        1
    );
    session.close().await.unwrap();
    harness.resume_session(session.id()).await.unwrap();
}

#[tokio::test]
async fn reminders_and_corrections_run_out() {
    for (response, requests, cause) in [
        (say("prose"), 3, "never called"),
        (answer(json!({"value": "x"})), 4, "integer"),
    ] {
        let (test, harness) = start(Script::always(response)).await;
        let error = harness
            .start_session(None)
            .send("sum")
            .output::<u8>()
            .await
            .unwrap_err();
        assert!(
            matches!(&error, Error::InvalidOutput(why) if why.contains(cause)),
            "{error:?}"
        );
        assert_eq!(test.model().requests().len(), requests);
    }
}

#[tokio::test]
async fn a_failed_request_or_a_bad_schema_is_reported_as_itself() {
    let (test, harness) = start(Script::always(Response::error(402, "pay"))).await;
    let session = harness.start_session(None);
    assert!(matches!(
        session
            .send("a")
            .output_schema(json!({"type": "nope"}))
            .await,
        Err(Error::Config(_))
    ));
    assert!(matches!(
        session.send("b").output::<u8>().await,
        Err(Error::TurnFailed(_))
    ));
    assert_eq!(test.model().requests().len(), 1);
}
