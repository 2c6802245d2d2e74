//! `dshkit demo`: the real runtime mends a real file, led by a script.

use std::fs;
use std::io::{self, IsTerminal};
use std::time::Duration;

use dshkit_testing::{Response, Script, TestRuntime};
use serde_json::json;

use crate::error::{Error, Exit, Result};
use crate::output::{self, BOLD};
use crate::view::View;
use crate::{agent, install, stop};

const PROMPT: &str =
    "The total in invoice.txt is wrong. Fix it, and note the change in CHANGES.md.";
const INVOICE: &str = "Tea     4.50\nScones  7.00\nTotal  12.50\n";
const MENDED_TOTAL: &str = "Total  11.50";

pub async fn execute() -> Result<()> {
    stop::on_closed_stdout();
    install::if_missing().await?;
    let test = TestRuntime::new(script()).await?;
    let invoice = test.workspace().join("invoice.txt");
    fs::write(&invoice, INVOICE)?;
    output::styled(format!(
        "{BOLD}The model in this demo is scripted{BOLD:#}, so it needs no API key.\n\
         The runtime, its tools and the files are real, in a scratch folder:\n{}\n\n",
        test.workspace().display()
    ))?;

    agent::with_harness(test.config(), async |harness| {
        let mut view = View::default();
        view.prompt(PROMPT)?;
        let mut turn = harness.start_session(None).send(PROMPT);
        while let Some(event) = turn.next().await {
            view.show(&event?)?;
        }
        Ok(())
    })
    .await?;

    if !fs::read_to_string(&invoice)?.contains(MENDED_TOTAL) {
        let message = "the runtime did not edit the file; `dshkit doctor` may tell why";
        return Err(Error::new(Exit::Failed, "demo_failed", message));
    }
    for name in ["invoice.txt", "CHANGES.md"] {
        let content = fs::read_to_string(test.workspace().join(name))?;
        output::styled(format!(
            "\n{BOLD}{name}, read back from disk:{BOLD:#}\n{content}"
        ))?;
    }
    output::styled(
        "\nFor a real model, set DEEPSEEK_API_KEY and try:\n  dshkit run \"What is in this folder?\"\n",
    )
}

fn script() -> Script {
    let responses = [
        Response::reasoning("I should look at the invoice first.")
            .then_tool_call("read", json!({"file_path": "invoice.txt"})),
        Response::text("4.50 and 7.00 make 11.50, not 12.50.").then_tool_call(
            "edit",
            json!({"file_path": "invoice.txt", "old_string": "Total  12.50", "new_string": MENDED_TOTAL}),
        ),
        Response::tool_call(
            "write",
            json!({"file_path": "CHANGES.md", "content": "- Corrected the total from 12.50 to 11.50.\n"}),
        ),
        Response::text("The total in invoice.txt is now 11.50, and CHANGES.md records the change."),
    ];
    let pause = Duration::from_millis(if io::stdout().is_terminal() { 20 } else { 0 });
    Script::sequence(responses.map(|response| response.chunked(4).paced(pause)))
}
