//! Prints a turn as it happens. The model is scripted; with `Config::default()` it is the real one.

use std::io::Write;
use std::time::Duration;

use dshkit::{DeepSeekHarness, Event};
use dshkit_testing::{Response, Script, TestRuntime};
use serde_json::json;

#[tokio::main]
async fn main() -> dshkit::Result<()> {
    let script = Script::sequence([
        Response::tool_call("glob", json!({"pattern": "*.md"})),
        Response::text("There is no README yet.")
            .chunked(4)
            .paced(Duration::from_millis(60)),
    ]);
    let test = TestRuntime::new(script).await?;
    let harness = DeepSeekHarness::start(test.config()).await?;

    let mut turn = harness.start_session(None).send("Is there a README?");
    while let Some(event) = turn.next().await {
        match event? {
            Event::Text { text } => print!("{text}"),
            Event::Withdrawn => println!(" [withdrawn]"),
            Event::ToolCall(call) => println!("[{} {}]", call.name, call.arguments),
            Event::Finished(summary) => println!("\n[{} tokens out]", summary.usage.output_tokens),
            _ => {}
        }
        std::io::stdout().flush()?;
    }
    harness.close().await
}
