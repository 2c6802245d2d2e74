//! Continues a conversation in a new runtime, then lists and reads what is stored.

use dshkit::DeepSeekHarness;
use dshkit_testing::{Response, TestRuntime};

#[tokio::main]
async fn main() -> dshkit::Result<()> {
    let test =
        TestRuntime::from_fn(|request| Response::text(format!("So far: {:?}", request.prompts())))
            .await?;

    let first = DeepSeekHarness::start(test.config()).await?;
    first
        .start_session(Some("notes".into()))
        .send("Buy milk.")
        .await?;
    first.close().await?;

    let second = DeepSeekHarness::start(test.config()).await?;
    second
        .resume_session("notes")
        .await?
        .send("And bread.")
        .await?;
    for stored in second.list_sessions().await? {
        for message in second.history(&stored.id).await? {
            println!("{} {}: {}", stored.id, message.role(), message.text());
        }
    }
    second.close().await
}
