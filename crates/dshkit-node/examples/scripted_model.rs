//! The test kit's model for the tests in `js/test`: a JSON line in, a JSON line out.
//!
//! The first line is the [`Setup`], and each later one a [`Command`].

use std::collections::BTreeMap;
use std::error::Error;
use std::io;

use dshkit_testing::{Gate, Request, Response, Script, TestRuntime};
use serde::Deserialize;
use serde_json::{Value, json};

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Setup {
    on: BTreeMap<String, Vec<Gated>>,
    sequence: Vec<Gated>,
    otherwise: Option<Gated>,
    retries: u32,
}

#[derive(Deserialize)]
struct Gated {
    response: Response,
    /// If set, the response waits at the gate and then adds this text.
    after_gate: Option<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
enum Command {
    Requests,
    Open,
    Reached,
    HungUp,
}

#[tokio::main]
async fn main() -> Result<(), Box<dyn Error>> {
    let mut lines = io::stdin().lines();
    let setup: Setup = serde_json::from_str(&lines.next().ok_or("no setup")??)?;
    let gate = Gate::new();
    let respond = |gated: Gated| match gated.after_gate {
        Some(text) => gated.response.then_wait(&gate).then_text(text),
        None => gated.response,
    };
    let mut script = Script::sequence(setup.sequence.into_iter().map(respond));
    for (prompt, responses) in setup.on {
        script = script.on(prompt, responses.into_iter().map(respond));
    }
    if let Some(response) = setup.otherwise {
        script = script.otherwise(respond(response));
    }
    let test = TestRuntime::new(script)
        .await?
        .fast_retries(setup.retries)?;
    println!(
        "{}",
        json!({"env": test.env(), "workspace": test.workspace()})
    );

    for line in lines {
        let mut requests = Vec::new();
        match serde_json::from_str(&line?)? {
            Command::Requests => requests.extend(test.model().requests().iter().map(describe)),
            Command::Open => gate.open(),
            Command::Reached => gate.reached().await,
            Command::HungUp => gate.hung_up().await,
        }
        println!("{}", Value::from(requests));
    }
    Ok(())
}

fn describe(request: &Request) -> Value {
    let messages = request.messages().into_iter();
    let results = request.all_tool_results().into_iter();
    json!({
        "body": request.body(),
        "sessionId": request.session_id(),
        "system": request.system(),
        "messages": Vec::from_iter(messages.map(|it| [it.role, it.text])),
        "tools": request.tool_names(),
        "results": Vec::from_iter(results.map(|it| {
            json!({"name": it.name, "text": it.text, "isError": it.is_error})
        })),
        "images": Vec::from_iter(request.images().into_iter().map(|it| it.media_type)),
        "effort": request.reasoning_effort(),
    })
}
