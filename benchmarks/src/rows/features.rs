//! The rows that time dshkit alone, with the library in this process.

use std::convert::Infallible;
use std::time::Instant;

use anyhow::{Result, ensure};
use dshkit::{Config, ContentBlock, DeepSeekHarness, Error, Message, Session, Tool, ToolOutput};
use dshkit_testing::{Gate, Response};
use futures_util::{StreamExt, TryStreamExt, stream};
use serde_json::json;

use super::Sample;
use crate::client::CLIENTS;
use crate::table::Unit::Ms;
use crate::trial::{Trial, answer_to, ms_between, timed};

async fn time_turn(session: &Session) -> Result<f64> {
    let (reply, ms) = timed(session.send("hello")).await?;
    ensure!(reply.text == answer_to("hello"), "wrong answer: {reply:?}");
    Ok(ms)
}

/// Our share of a call is what it costs beyond that of the same tool inside the runtime.
pub async fn tool(trial: &Trial) -> Sample {
    let config = Config {
        patches: vec![format!("{CLIENTS}/inner-tool.yml").into()],
        ..trial.runtime.config()
    };
    let harness = DeepSeekHarness::start(config).await?;
    let schema = json!({"type": "object", "properties": {"n": {"type": "integer"}}});
    let no_op = async |_, _| Ok::<_, Infallible>(ToolOutput::text("ok"));
    let host = Tool::from_schema("host", "Does nothing.", schema, no_op).sequential();
    let per_call = async |name, calls: usize| -> Result<f64> {
        let session = harness.session().tool(host.clone()).open().await?;
        let add_call = |response: Response, n| response.then_tool_call(name, json!({"n": n}));
        trial.queue((0..calls).fold(Response::empty(), add_call));
        let (reply, ms) = timed(session.send("call")).await?;
        let succeeded = reply.tool_results.iter().filter(|result| !result.is_error);
        ensure!(succeeded.count() == calls, "a call failed: {reply:?}");
        session.close().await?;
        Ok(ms / calls as f64)
    };
    per_call("host", 100).await?;
    let mut readings = Vec::new();
    for (calls, pairs) in [(10, 25), (100, 15)] {
        for pair in 0..trial.count(pairs) {
            let (host, inner) = if pair % 2 == 0 {
                (
                    per_call("host", calls).await?,
                    per_call("inner", calls).await?,
                )
            } else {
                let inner = per_call("inner", calls).await?;
                (per_call("host", calls).await?, inner)
            };
            let share = format!("Our share of each of {calls}");
            readings.push(Ms.of(
                format!("A turn of {calls} no-op host tool calls, a call"),
                host,
            ));
            readings.push(Ms.of(share, host - inner).target("under 2 ms"));
        }
    }
    harness.close().await?;
    Ok(readings)
}

/// Ends when the turn has its error and the runtime has hung up on the model.
pub async fn cancel(trial: &Trial) -> Sample {
    let harness = trial.harness().await?;
    let mut readings = Vec::new();
    for _ in 0..trial.count(25) {
        let gate = Gate::new();
        trial.queue(Response::text("Well").then_wait(&gate));
        let turn = harness.start_session(None).send("stall").start();
        gate.reached().await;
        let began = Instant::now();
        turn.cancel();
        let ended = turn.await;
        ensure!(
            matches!(ended, Err(Error::Cancelled)),
            "not cancelled: {ended:?}"
        );
        gate.hung_up().await;
        let ms = ms_between(began, Instant::now());
        readings.push(Ms.of("Cancelling in mid-reply", ms).target("under 100 ms"));
    }
    harness.close().await?;
    Ok(readings)
}

/// Exchanges of four messages: a question, a tool call, its result and an answer.
fn conversation(messages: usize) -> Vec<Message> {
    let exchange = |number: usize| {
        let (id, text) = (
            format!("call-{number}"),
            format!("Sentence {number}. ").repeat(15),
        );
        let call = ContentBlock::ToolCall {
            id: id.clone(),
            name: "read".into(),
            arguments: json!({"file_path": format!("{number}.txt")}).to_string(),
        };
        let result = Message::Tool {
            call_id: id,
            content: vec![ContentBlock::text(&text)],
            is_error: false,
        };
        [
            Message::user(&text),
            Message::Assistant(vec![call]),
            result,
            Message::assistant(text),
        ]
    };
    (0..messages / 4).flat_map(exchange).collect()
}

pub async fn history(trial: &Trial) -> Sample {
    let harness = trial.harness().await?;
    time_history(&harness, 200).await?;
    let mut readings = time_history(&harness, 200).await?;
    readings.extend(time_history(&harness, 2000).await?);
    harness.close().await?;
    Ok(readings)
}

async fn time_history(harness: &DeepSeekHarness, size: usize) -> Sample {
    let messages = conversation(size);
    let (seeded, seed) = timed(harness.session().history(messages.clone()).open()).await?;
    seeded.close().await?;
    let (resumed, resume) = timed(harness.resume_session(seeded.id())).await?;
    let (forked, fork) = timed(resumed.fork()).await?;
    let (copied, read) = timed(forked.history()).await?;
    ensure!(copied == messages, "the history changed");
    let (first_turn, next_turn) = (time_turn(&resumed).await?, time_turn(&resumed).await?);
    forked.close().await?;
    resumed.close().await?;
    let times = [
        ("seeding", seed),
        ("resuming", resume),
        ("forking", fork),
        ("reading", read),
        ("first turn", first_turn),
        ("next turn", next_turn),
    ];
    Ok(times
        .map(|(what, ms)| Ms.of(format!("{size} messages: {what}"), ms))
        .into())
}

pub async fn list(trial: &Trial) -> Sample {
    let mut readings = Vec::new();
    for size in [500, 5000].map(|size| trial.count(size)) {
        let writer = trial.harness().await?;
        let store = async |_| {
            writer
                .session()
                .history(conversation(4))
                .open()
                .await?
                .close()
                .await
        };
        let missing = writer.list_sessions().await?.len()..size;
        let stores = stream::iter(missing).map(store).buffer_unordered(16);
        stores.try_collect::<()>().await?;
        writer.close().await?;

        let reader = trial.harness().await?;
        for attempt in 0..4 {
            let (listed, ms) = timed(reader.list_sessions()).await?;
            ensure!(
                listed.len() == size,
                "{} of {size} were listed",
                listed.len()
            );
            let when = if attempt == 0 { "first" } else { "again" };
            readings.push(Ms.of(format!("Listing {size} sessions, {when}"), ms));
        }
        reader.close().await?;
    }
    Ok(readings)
}
