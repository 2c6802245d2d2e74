//! Asks for an answer as a Rust type. The scripted model first replies in prose, and is reminded.

use dshkit::{DeepSeekHarness, OUTPUT_TOOL};
use dshkit_testing::{Response, Script, TestRuntime};
use serde_json::json;

#[derive(serde::Deserialize, schemars::JsonSchema)]
struct Audit {
    passed: bool,
    findings: Vec<String>,
}

#[tokio::main]
async fn main() -> dshkit::Result<()> {
    let script = Script::sequence([
        Response::text("It has no tests."),
        Response::tool_call(
            OUTPUT_TOOL,
            json!({"passed": false, "findings": ["no tests"]}),
        ),
    ]);
    let test = TestRuntime::new(script).await?;
    let harness = DeepSeekHarness::start(test.config()).await?;

    let audit: Audit = harness
        .start_session(None)
        .send("Audit this project.")
        .output()
        .await?;
    println!("passed: {}, findings: {:?}", audit.passed, audit.findings);
    harness.close().await
}
