//! `dshkit mock-model`: the test kit's scripted model, for tests in any language.

use std::io;
use std::path::PathBuf;

use dshkit_testing::{Script, ScriptedModel};

use crate::error::{Error, Exit, Result};
use crate::{input, output, stop};

#[derive(clap::Args)]
pub struct Args {
    /// The script, such as one from `dshkit sessions export --script`
    script: PathBuf,
    /// The port on 127.0.0.1 [default: a free one]
    #[arg(long)]
    port: Option<u16>,
    /// Also stop when stdin ends, so that the server cannot outlive its parent
    #[arg(long)]
    until_stdin_ends: bool,
}

pub async fn execute(args: Args) -> Result<()> {
    let script: Script = input::read_json(&args.script)?;
    let port = args.port.unwrap_or(0);
    let model = ScriptedModel::on_port(script, port)
        .map_err(|error| Error::input(format!("cannot listen on port {port}: {error}")))?;
    model.keep_requests(0);
    output::data(format!("{}\n", model.url()))?;
    output::note("The scripted model is ready: use that URL as DEEPSEEK_BASE_URL, with any key.");

    // Being told to stop is a server's ordinary end.
    if args.until_stdin_ends {
        let drain = || Ok(io::copy(&mut io::stdin(), &mut io::sink())?);
        let _ = stop::stoppable_blocking(drain).await;
    } else {
        stop::requested().await;
    }
    match model.problems() {
        problems if problems.is_empty() => Ok(()),
        problems => Err(Error::new(
            Exit::Failed,
            "script_mismatch",
            problems.join("\n"),
        )),
    }
}
