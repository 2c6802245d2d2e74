//! The crate `deepseek-harness-sdk` as a contender.

#[path = "../serve.rs"]
mod serve;

use std::env;

use anyhow::Result;
use deepseek_harness_sdk::{Config, DeepSeekHarness, Input};

#[tokio::main]
async fn main() -> Result<()> {
    let config = Config {
        model: serve::MODEL.into(),
        dsh_bin: env::var("DSH_RUNTIME_BIN").ok(),
        ..Config::default()
    };
    let start = async { Ok(DeepSeekHarness::start(config).await?) };
    let harness = serve::serve(start, |harness, prompt| async move {
        let session = harness.start_session(None);
        let mut result = session.run(Input::Text(prompt), None).await?;
        let text = std::mem::take(&mut result.final_response);
        let events = result.events.len();
        tokio::task::spawn_blocking(|| drop(result));
        Ok((text, events))
    });
    Ok(harness.await?.close().await?)
}
