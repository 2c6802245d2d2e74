//! Measures dshkit beside other clients of the same runtime. Start it with `benchmarks/run`.

mod client;
mod procfs;
mod rows;
mod table;
mod trial;

use std::env;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};

use client::Contender;
use rows::{ROWS, Row};
use table::Table;
use trial::Trial;

const SAMPLE_LIMIT: Duration = Duration::from_secs(900);

#[derive(Default)]
struct Options {
    quick: bool,
    rounds: Option<usize>,
    contenders: Vec<Contender>,
    rows: Vec<&'static Row>,
}

fn parse(args: impl Iterator<Item = String>) -> Result<Options> {
    let mut options = Options::default();
    for arg in args {
        match arg.split_once('=') {
            None if arg == "--quick" => options.quick = true,
            Some(("--rounds", count)) => options.rounds = Some(count.parse()?),
            Some(("--only", names)) => {
                options.contenders = names.split(',').map(str::parse).collect::<Result<_>>()?;
            }
            _ => match ROWS.iter().find(|row| row.name == arg) {
                Some(row) => options.rows.push(row),
                None => bail!(
                    "unknown argument {arg:?}\n\
                     usage: benchmarks/run [--quick] [--rounds=N] [--only=CONTENDER,..] [ROW]..\n\
                     contenders: {}\nrows: {}",
                    Contender::ALL.map(Contender::name).join(" "),
                    ROWS.map(|row| row.name).join(" "),
                ),
            },
        }
    }
    if options.rows.is_empty() {
        options.rows.extend(&ROWS);
    }
    if options.contenders.is_empty() {
        options.contenders.extend(Contender::ALL);
    }
    Ok(options)
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let options = parse(env::args().skip(1))?;
    let mut table = Table::default();
    let mut failures = 0;
    for row in &options.rows {
        let mut trials = Vec::new();
        for contender in row.contenders {
            if options.contenders.contains(contender) {
                trials.push(Trial::new(*contender, options.quick).await?);
            }
        }
        let usual = if options.quick { 1 } else { row.rounds };
        let rounds = options.rounds.unwrap_or(usual);
        for round in 1..=rounds {
            eprintln!("{}: round {round} of {rounds}", row.name);
            for trial in &trials {
                if let Err(error) = sample(row, trial, &mut table).await {
                    let name = trial.contender.name();
                    table.note(format!("`{name}` failed in `{}`: {error:#}", row.name));
                    failures += usize::from(!trial.contender.is_peer());
                }
            }
            // So that nobody always runs in the wake of the same neighbour.
            trials.reverse();
        }
    }
    println!("{table}\n{}", procfs::hardware()?);
    ensure!(failures == 0, "dshkit failed {failures} rounds");
    Ok(())
}

async fn sample(row: &Row, trial: &Trial, table: &mut Table) -> Result<()> {
    let measured = tokio::time::timeout(SAMPLE_LIMIT, (row.measure)(trial)).await;
    let readings = measured.context("it hung")??;
    table.add(row.name, trial.contender, readings);
    Ok(())
}
