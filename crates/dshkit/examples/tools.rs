//! Gives the agent one Rust function and none of the built-in tools.

use std::collections::HashMap;
use std::sync::Arc;

use dshkit::{DeepSeekHarness, Tool};
use dshkit_testing::{Response, Script, TestRuntime};
use serde_json::json;

#[derive(serde::Deserialize, schemars::JsonSchema)]
struct OrderQuery {
    /// The order's number.
    id: u32,
}

#[tokio::main]
async fn main() -> dshkit::Result<()> {
    let script = Script::sequence([
        Response::tool_call("order", json!({"id": "seven"})),
        Response::tool_call("order", json!({"id": 7})),
        Response::text("The card was declined."),
    ]);
    let test = TestRuntime::new(script).await?;
    let harness = DeepSeekHarness::start(test.config()).await?;

    let orders = Arc::new(HashMap::from([(7, "card declined")]));
    let order = Tool::new(
        "order",
        "Look an order up",
        async move |query: OrderQuery| orders.get(&query.id).copied().ok_or("no such order"),
    );
    let session = harness
        .session()
        .no_builtin_tools()
        .tool(order)
        .open()
        .await?;

    let reply = session.send("Why did order 7 fail?").await?;
    for result in &reply.tool_results {
        println!("tool: {}", result.text());
    }
    println!("agent: {}", reply.text);
    harness.close().await
}
