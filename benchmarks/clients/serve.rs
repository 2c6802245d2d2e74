//! The client's side of the line protocol that `src/client.rs` describes, for both Rust clients.

use std::sync::Arc;

use anyhow::{Context, Result};
use serde_json::json;
use tokio::io::{AsyncBufReadExt, BufReader, stdin};

pub const MODEL: &str = "deepseek-flash";

/// Starts a harness when told to, answers each prompt in a task of its own, and gives it back.
/// `answer` gives the text and the number of events.
pub async fn serve<H, F>(
    start: impl Future<Output = Result<H>>,
    answer: impl Fn(Arc<H>, String) -> F,
) -> Result<H>
where
    F: Future<Output = Result<(String, usize)>> + Send + 'static,
{
    let mut lines = BufReader::new(stdin()).lines();
    println!("{}", json!({"type": "loaded"}));
    lines.next_line().await?;
    let harness = Arc::new(start.await?);
    println!("{}", json!({"type": "started"}));
    while let Some(id) = lines.next_line().await? {
        let answered = answer(harness.clone(), id.clone());
        tokio::spawn(async move {
            let line = match answered.await {
                Ok((text, events)) => {
                    json!({"type": "result", "id": id, "text": text, "events": events})
                }
                Err(error) => json!({"type": "error", "error": error.to_string()}),
            };
            println!("{line}");
        });
    }
    Arc::into_inner(harness).context("stdin closed in mid-turn")
}
