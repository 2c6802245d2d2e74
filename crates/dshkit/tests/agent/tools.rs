use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{Barrier, mpsc};

use crate::support::*;

#[derive(serde::Deserialize, schemars::JsonSchema)]
struct OrderQuery {
    /// The order's number.
    id: u32,
}

struct Shop;

impl Shop {
    async fn find(&self, id: u32) -> Result<Value, String> {
        if id == 7 {
            Ok(json!({"state": "lost"}))
        } else {
            Err(format!("no order {id}"))
        }
    }
}

fn outcomes(reply: &Reply) -> Vec<(bool, String)> {
    reply
        .tool_results
        .iter()
        .map(|result| (result.is_error, result.text()))
        .collect()
}

#[tokio::test]
async fn a_typed_tool_is_offered_validated_and_called() {
    let order = |arguments| call("order", arguments);
    let tries = [
        order(json!({"id": "7"})),
        order(json!({})),
        order(json!({"id": 8})),
        order(json!({"id": 7})),
        say("lost"),
    ];
    let (test, harness) = start(Script::sequence(tries).otherwise(say("other"))).await;
    let shop = Arc::new(Shop);
    let tool = Tool::new(
        "order",
        "Look an order up",
        async move |query: OrderQuery| shop.find(query.id).await,
    );
    let reply = harness
        .session()
        .tool(tool)
        .open()
        .await
        .unwrap()
        .send("go")
        .await
        .unwrap();

    let seen = outcomes(&reply);
    assert!(
        seen[0].0 && seen[0].1.contains("at /id") && seen[0].1.contains("integer"),
        "{seen:?}"
    );
    assert!(
        seen[1].0 && seen[1].1.contains("\"id\" is a required property"),
        "{seen:?}"
    );
    assert_eq!(
        seen[2..],
        [
            (true, "Error: no order 8".into()),
            (false, r#"{"state":"lost"}"#.into())
        ]
    );
    let request = test.model().last_request();
    assert_eq!(
        request.tool_schema("order").unwrap()["properties"]["id"]["description"],
        "The order's number."
    );

    harness.start_session(None).send("go").await.unwrap();
    assert!(!test.model().last_request().tool_names().contains(&"order"));
}

#[tokio::test]
async fn a_schema_tool_takes_json_and_returns_an_image() {
    let calls = [
        call("draw", json!({"size": 0})),
        call("draw", json!({"size": 1})).call_id("c"),
        say("seen"),
    ];
    let (test, harness) = start(Script::sequence(calls)).await;
    let schema =
        json!({"type": "object", "properties": {"size": {"type": "integer", "minimum": 1}}});
    let tool = Tool::from_schema("draw", "Draw", schema, async |arguments, context| {
        assert_eq!(
            (arguments, &*context.call_id, &*context.session_id),
            (json!({"size": 1}), "c", "s")
        );
        Ok::<_, String>(ToolOutput::image(PNG, "image/png"))
    });
    let reply = harness
        .session()
        .id("s")
        .tool(tool)
        .open()
        .await
        .unwrap()
        .send("go")
        .await
        .unwrap();
    assert!(reply.tool_results[0].text().contains("minimum"));
    assert_eq!(test.model().last_request().images().len(), 1);
}

#[tokio::test]
async fn calls_run_in_parallel_unless_the_tool_is_sequential() {
    let thrice = |name| {
        call(name, json!({}))
            .then_tool_call(name, json!({}))
            .then_tool_call(name, json!({}))
    };
    let (_test, harness) = start(Script::sequence([
        thrice("meet"),
        thrice("alone"),
        say("ok"),
    ]))
    .await;
    let barrier = Arc::new(Barrier::new(3));
    let meet = Tool::new("meet", "Meet", async move |_: Nothing| {
        Ok::<_, String>(barrier.wait().await.is_leader())
    });
    let turnstile = Arc::new(tokio::sync::Mutex::new(()));
    let alone = Tool::new("alone", "Alone", async move |_: Nothing| {
        let _inside = turnstile.try_lock()?;
        tokio::time::sleep(Duration::from_millis(20)).await;
        Ok::<_, tokio::sync::TryLockError>(())
    });
    let reply = harness
        .session()
        .tool(meet)
        .tool(alone.sequential())
        .open()
        .await
        .unwrap()
        .send("go")
        .await
        .unwrap();
    assert_eq!(
        reply
            .tool_results
            .iter()
            .filter(|result| !result.is_error)
            .count(),
        6
    );
}

/// A tool that never returns, and reports when it starts and when it is cancelled.
fn stuck() -> (Tool, mpsc::UnboundedReceiver<&'static str>) {
    let (report, reports) = mpsc::unbounded_channel();
    let tool = Tool::with_context("stuck", "Wait", async move |_: Nothing, context| {
        report.send("started").unwrap();
        context.cancellation.cancelled().await;
        report.send("told").unwrap();
        std::future::pending::<Result<(), String>>().await
    });
    (tool, reports)
}

#[tokio::test]
async fn a_panic_or_a_timeout_fails_that_call_only() {
    let both = call("crash", json!({}))
        .then_tool_call("stuck", json!({}))
        .then_tool_call("fine", json!({}));
    let (_test, harness) = start(Script::sequence([both, say("carried on")])).await;
    let crash = Tool::new("crash", "Crash", async |_: Nothing| -> Result<(), String> {
        panic!("on purpose")
    });
    let (stuck, mut reports) = stuck();
    let session = harness
        .session()
        .tool(crash)
        .tool(stuck.timeout(Duration::from_millis(500)))
        .tool(constant_tool("fine", "ok"));
    let reply = session.open().await.unwrap().send("go").await.unwrap();

    let seen = outcomes(&reply);
    assert!(
        seen[0].1.contains("panicked") && seen[1].1.contains("timed out"),
        "{seen:?}"
    );
    assert_eq!(
        (&seen[2], &*reply.text),
        (&(false, "ok".into()), "carried on")
    );
    assert_eq!(
        [reports.recv().await, reports.recv().await],
        [Some("started"), Some("told")]
    );
}

#[tokio::test]
async fn a_stuck_tool_delays_no_other_session_and_learns_of_a_cancel() {
    let (test, harness) = start(
        Script::new()
            .on("stick", [call("stuck", json!({}))])
            .otherwise(say("free")),
    )
    .await;
    let (tool, mut reports) = stuck();
    let session = harness.session().tool(tool).open().await.unwrap();
    let turn = session.send("stick").start();
    assert_eq!(reports.recv().await, Some("started"));
    assert_eq!(
        harness
            .start_session(None)
            .send("other")
            .await
            .unwrap()
            .text,
        "free"
    );

    turn.cancel();
    assert_eq!(reports.recv().await, Some("told"));
    assert!(matches!(turn.await, Err(Error::Cancelled)));
    assert_eq!(test.model().requests().len(), 2);
    assert_eq!(session.send("next").await.unwrap().text, "free");
}

#[tokio::test]
async fn tools_change_between_turns() {
    let (test, harness) = start(
        Script::new()
            .on("use 1", [call("second", json!({})), say("ok")])
            .on("use 2", [call("second", json!({})), say("ok")])
            .otherwise(say("ok")),
    )
    .await;
    let session = harness
        .session()
        .no_builtin_tools()
        .tool(constant_tool("first", "1"))
        .open()
        .await
        .unwrap();
    session.send("a").await.unwrap();
    assert_eq!(test.model().last_request().tool_names(), ["first"]);

    session
        .add_tool(constant_tool("second", "2"))
        .await
        .unwrap();
    assert!(session.remove_tool("first").is_some());
    assert_eq!(
        session.send("use 1").await.unwrap().tool_results[0].text(),
        "2"
    );
    let request = test.model().last_request();
    assert_eq!(request.tool_names(), ["second"]);
    assert!(!request.roles().contains(&"system"));

    session.set_tools(Vec::new()).await.unwrap();
    assert!(session.send("use 2").await.unwrap().tool_results[0].is_error);
    assert!(test.model().last_request().tool_names().is_empty());
}

#[tokio::test]
async fn a_bad_name_a_clash_or_a_bad_schema_is_refused_when_added() {
    let (_test, harness) = start(
        Script::always(call("bash", json!({}))).on("go", [call("bash", json!({})), say("ok")]),
    )
    .await;
    let session = harness
        .session()
        .tool(constant_tool("mine", ""))
        .open()
        .await
        .unwrap();
    let bad_schema = Tool::from_schema("odd", "", json!({"type": 5}), async |_, _| {
        Ok::<_, String>(())
    });
    let refused = ["bad name!", "", "bash", "run_code", OUTPUT_TOOL, "mine"]
        .map(|name| constant_tool(name, ""));
    for tool in refused.into_iter().chain([bad_schema]) {
        let name = format!("{:?}", tool.name());
        let error = session.add_tool(tool.clone()).await.unwrap_err();
        assert!(
            matches!(&error, Error::Config(why) if why.contains(&name)),
            "{error:?}"
        );
        let opened = harness
            .session()
            .tool(constant_tool("mine", ""))
            .tool(tool)
            .open()
            .await;
        assert!(matches!(opened, Err(Error::Config(_))));
    }

    let ours = constant_tool("bash", "ours");
    for builder in [
        harness.session().deny_tools(["bash"]).tool(ours.clone()),
        harness.session().tool(ours.replacing_builtin()),
    ] {
        assert_eq!(
            builder
                .open()
                .await
                .unwrap()
                .send("go")
                .await
                .unwrap()
                .tool_results[0]
                .text(),
            "ours"
        );
    }
}

#[tokio::test]
async fn allow_and_deny_lists_hide_and_block_built_ins() {
    let (test, harness) = start(Script::new().on("go", [bash("touch made"), say("ok")])).await;
    let allowed = harness
        .session()
        .allow_tools(["read", "glob"])
        .open()
        .await
        .unwrap();
    assert!(allowed.send("go").await.unwrap().tool_results[0].is_error);
    assert_eq!(test.model().last_request().tool_names(), ["glob", "read"]);

    let denied = harness.session().deny_tools(["bash"]).open().await.unwrap();
    assert!(denied.send("go").await.unwrap().tool_results[0].is_error);
    let names = denied.builtin_tools().await.unwrap();
    assert!(names.contains(&"read".into()) && !names.contains(&"bash".into()));
    assert!(!test.workspace().join("made").exists());
}

#[tokio::test]
async fn a_panic_while_reading_arguments_fails_that_call_only() {
    #[derive(serde::Deserialize, schemars::JsonSchema)]
    #[serde(from = "Nothing")]
    struct Explosive;
    impl From<Nothing> for Explosive {
        fn from(_: Nothing) -> Self {
            panic!("on purpose")
        }
    }
    let (_test, harness) = start(Script::sequence([
        call("boom", json!({})),
        say("carried on"),
    ]))
    .await;
    let tool = Tool::new("boom", "Boom", async |_: Explosive| Ok::<_, String>(()));
    let reply = harness
        .session()
        .tool(tool)
        .open()
        .await
        .unwrap()
        .send("go")
        .await
        .unwrap();
    assert!(reply.tool_results[0].text().contains("panicked") && reply.text == "carried on");
}

#[tokio::test]
async fn a_tool_can_use_its_own_session_and_others() {
    let (_test, harness) = start(
        Script::new()
            .on("outer", [call("nest", json!({})), say("ok")])
            .on("inner", [say("nested")]),
    )
    .await;
    let inner = harness.clone();
    let tool = Tool::with_context("nest", "Nest", async move |_: Nothing, context| {
        let own = inner.start_session(Some(context.session_id));
        own.set_permission(PermissionMode::ReadOnly).await?;
        let messages = own.history().await?.len();
        Ok::<_, Error>(format!(
            "{messages} {}",
            inner.start_session(None).send("inner").await?.text
        ))
    });
    let reply = harness
        .session()
        .tool(tool)
        .open()
        .await
        .unwrap()
        .send("outer")
        .await
        .unwrap();
    assert_eq!(reply.tool_results[0].text(), "2 nested");
}
