//! An MCP server, built on `rmcp`, that keeps a running total.

use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering};

use rmcp::handler::server::wrapper::Parameters;
use rmcp::{ServerHandler, tool, tool_handler, tool_router};

#[derive(Clone, Default)]
pub struct Tally(Arc<AtomicI64>);

#[derive(serde::Deserialize, schemars::JsonSchema)]
struct Addition {
    amount: i64,
}

#[tool_router]
impl Tally {
    #[tool(description = "Add to the total and return it")]
    fn add(&self, Parameters(Addition { amount }): Parameters<Addition>) -> String {
        let total = self.0.fetch_add(amount, Ordering::Relaxed) + amount;
        format!("{total}{}", std::env::var("TALLY_UNIT").unwrap_or_default())
    }
}

#[tool_handler]
impl ServerHandler for Tally {}
