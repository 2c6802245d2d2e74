//! Gives a session an MCP server over stdio. The server is this same program, run with `serve`.

use dshkit::{DeepSeekHarness, McpServer};
use dshkit_testing::{Response, Script, TestRuntime};
use rmcp::ServiceExt;
use serde_json::json;

#[path = "support/tally.rs"]
mod tally;

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    if std::env::args().nth(1).as_deref() == Some("serve") {
        let server = tally::Tally::default()
            .serve(rmcp::transport::stdio())
            .await?;
        server.waiting().await?;
        return Ok(());
    }

    let script = Script::sequence([
        Response::tool_call("mcp__tally__add", json!({"amount": 5})),
        Response::text("The tally is 5."),
    ]);
    let test = TestRuntime::new(script).await?;
    let harness = DeepSeekHarness::start(test.config()).await?;

    let server = McpServer::stdio(std::env::current_exe()?.to_string_lossy()).args(["serve"]);
    let session = harness.session().mcp_server("tally", server).open().await?;
    let reply = session.send("Add five to the tally.").await?;
    println!(
        "tool: {}\nagent: {}",
        reply.tool_results[0].text(),
        reply.text
    );
    Ok(harness.close().await?)
}
