//! Approvals, hooks and questions. They hold for the subagent as they do for the agent.

use dshkit::{Answer, Decision, DeepSeekHarness, ToolOutput};
use dshkit_testing::{Response, Script, TestRuntime};
use serde_json::json;

#[tokio::main]
async fn main() -> dshkit::Result<()> {
    let question = json!({"questions": [{"id": "q", "question": "Which file?", "options": [{"label": "a.txt"}]}]});
    let script = Script::new()
        .on(
            "Tidy up.",
            [
                Response::tool_call("ask_user_question", question),
                Response::tool_call("read", json!({"file_path": "a.txt"})),
                Response::tool_call("read", json!({"file_path": ".env"})),
                Response::tool_call(
                    "subagent",
                    json!({"description": "Empty it", "prompt": "Empty a.txt."}),
                ),
                Response::text("I was not allowed to.").after_reports(1),
            ],
        )
        .on(
            "Empty a.txt.",
            [
                Response::tool_call("write", json!({"file_path": "a.txt", "content": ""})),
                Response::text("Denied."),
            ],
        );
    let test = TestRuntime::new(script).await?;
    std::fs::write(test.workspace().join("a.txt"), "pin 1234")?;
    let harness = DeepSeekHarness::start(test.config()).await?;

    let session = harness
        .session()
        .deny_tools(["web_search", "web_fetch"])
        .on_question(async |question| {
            Answer::select(question.options.first().map(|choice| &choice.label))
        })
        .before_tool(async |call| match call.arguments["file_path"].as_str() {
            Some(path) if path.ends_with(".env") => Decision::Deny("that file is private".into()),
            _ => Decision::Allow,
        })
        .after_tool(async |call, output| match call.name.as_str() {
            "read" => ToolOutput::text(output.to_text().replace("1234", "****")),
            _ => output,
        })
        .require_approval(["write"])
        .on_approval(async |request| {
            println!(
                "refusing {} to subagent {:?}",
                request.call.name, request.call.subagent_id
            );
            false
        })
        .open()
        .await?;

    for result in session.send("Tidy up.").await?.tool_results {
        println!("{}: {:?}", result.name, result.text());
    }
    harness.close().await
}
