//! `dshkit report`: what the results of batches add up to.

mod figures;
mod html;
mod run;
mod statistics;
mod table;

use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::num::NonZero;
use std::path::{Path, PathBuf};

use serde_json::json;

use self::figures::Figures;
use self::run::Run;
use crate::error::{Error, Result};
use crate::{output, results, stop};

const FORMAT_VERSION: u32 = 1;

#[derive(clap::Args)]
pub struct Args {
    /// The results of a batch; several runs are shown side by side
    #[arg(value_name = "RESULTS.jsonl", required = true)]
    files: Vec<PathBuf>,
    /// Print the figures as JSON
    #[arg(long)]
    json: bool,
    /// Write one page with charts, in which each task opens to its answer, patch and check
    #[arg(long, value_name = "FILE")]
    html: Option<PathBuf>,
    /// Write the patches in SWE-bench's predictions format
    #[arg(long, value_name = "FILE")]
    predictions: Option<PathBuf>,
    /// Which attempt's patches go into the predictions
    #[arg(long, value_name = "N", default_value = "1", requires = "predictions")]
    attempt: NonZero<u32>,
}

pub async fn execute(args: Args) -> Result<()> {
    stop::stoppable_blocking(move || report(&args)).await
}

fn report(args: &Args) -> Result<()> {
    let runs: Vec<_> = (args.files.iter().map(|path| Run::read(path))).collect::<Result<_>>()?;
    let figures: Vec<_> = runs.iter().map(Figures::of).collect();
    if let Some(path) = &args.predictions {
        let [run] = &runs[..] else {
            return Err(Error::input("--predictions takes the results of one run"));
        };
        write_predictions(path, run, args.attempt.get())?;
    }
    if let Some(path) = &args.html {
        write_file(path, |page| html::write(page, &runs, &figures))?;
    }
    if args.json {
        let document = json!({"version": FORMAT_VERSION, "runs": figures});
        output::data(output::json_document(&document)?)
    } else {
        output::styled(table::render(&figures))
    }
}

fn write_predictions(path: &Path, run: &Run, number: u32) -> Result<()> {
    let chosen = || {
        run.tasks.iter().filter_map(|task| {
            let attempt = task.attempts.iter().find(|each| each.number == number)?;
            Some((&task.id, attempt))
        })
    };
    let has_patch = |(_, attempt)| run.texts(attempt).is_ok_and(|texts| texts.patch.is_some());
    if !chosen().any(has_patch) {
        let problem = format!("no attempt {number} has a patch; a batch records them with --copy");
        return Err(Error::in_file(&run.path, problem));
    }
    write_file(path, |file| {
        for (id, attempt) in chosen() {
            let model = attempt.model.map_or("dshkit", |index| &run.models[index]);
            let patch = run.texts(attempt)?.patch.unwrap_or_default();
            let line =
                json!({"instance_id": id, "model_name_or_path": model, "model_patch": patch});
            file.write_all(output::json_line(&line)?.as_bytes())?;
        }
        Ok(())
    })
}

fn write_file(path: &Path, write: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> Result<()> {
    if path == Path::new("-") {
        return Err(Error::input("name a file to write, not \"-\""));
    }
    // `dshkit report --html *.jsonl` takes the first results for the page's name.
    if results::holds_results(path) {
        let problem = "it holds batch results, so it is not overwritten";
        return Err(Error::in_file(path, problem));
    }
    let written = File::create(path).and_then(|file| {
        let mut file = BufWriter::new(file);
        write(&mut file).and_then(|()| file.flush())
    });
    written.map_err(|error| Error::in_file(path, error))
}
