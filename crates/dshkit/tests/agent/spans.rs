use std::fmt::Write;

use tracing::field::Field;
use tracing::instrument::WithSubscriber;
use tracing::span::{Attributes, Id, Record};
use tracing_subscriber::layer::{Context, Layer, SubscriberExt};
use tracing_subscriber::registry::LookupSpan;

use crate::support::*;

struct Recorder(Log<String>);

impl<S: tracing::Subscriber + for<'a> LookupSpan<'a>> Layer<S> for Recorder {
    fn on_new_span(&self, attributes: &Attributes, id: &Id, context: Context<S>) {
        let parent = context
            .span(id)
            .unwrap()
            .parent()
            .map_or("", |parent| parent.name());
        self.0
            .push(format!("{parent}>{}", attributes.metadata().name()));
        self.on_record(id, &Record::new(attributes.values()), context);
    }

    fn on_record(&self, _: &Id, values: &Record, _: Context<S>) {
        let mut line = String::new();
        values.record(&mut |field: &Field, value: &dyn std::fmt::Debug| {
            write!(line, "{field}={value:?} ").unwrap()
        });
        self.0.push(line);
    }
}

#[tokio::test]
async fn spans_follow_the_conventions_and_hold_no_text() {
    let (lines, log) = Log::pair();
    let work = async {
        let (_test, harness) = start(Script::sequence([
            bash("echo private"),
            say("private answer"),
        ]))
        .await;
        harness
            .start_session(Some("s".into()))
            .send("private prompt")
            .await
            .unwrap();
    };
    // With a lone dispatcher, tracing asks only the thread that first meets a span whether it is wanted.
    let _second = tracing::Dispatch::new(tracing_subscriber::registry());
    work.with_subscriber(tracing_subscriber::registry().with(Recorder(log)))
        .await;

    let all = lines.take().join("\n");
    for expected in [
        ">create_agent",
        ">invoke_agent",
        "invoke_agent>execute_tool",
        "gen_ai.conversation.id=\"s\"",
        "gen_ai.request.model=\"deepseek-flash\"",
        "gen_ai.tool.name=\"bash\"",
        "gen_ai.usage.input_tokens=20",
        "gen_ai.response.finish_reasons=\"completed\"",
    ] {
        assert!(all.contains(expected), "{expected} is not in:\n{all}");
    }
    assert!(
        !all.contains("private") && !all.contains("scripted-model-key"),
        "{all}"
    );
}
