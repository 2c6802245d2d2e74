//! The row about what the shortcuts save.

use anyhow::ensure;
use dshkit::{Config, DeepSeekHarness};

use super::{Sample, work};
use crate::client::CLIENTS;
use crate::procfs::{cpu_ms, descendants, footprint_below};
use crate::table::Unit::{Mb, Ms};
use crate::table::quantile;
use crate::trial::{Trial, answer_to, timed};

/// The runtime's packages that dshkit edits as they load.
const EDITED: [&str; 4] = [
    "cordis",
    "dsh-session-projection",
    "dsh-app-boot",
    "dsh-tool-web",
];

pub async fn shortcuts(trial: &Trial) -> Sample {
    let with = |variables: &[(&str, &str)]| {
        let mut config = trial.runtime.config();
        let variables = variables
            .iter()
            .map(|&(name, value)| (name.into(), value.into()));
        config.env.get_or_insert_default().extend(variables);
        config
    };
    let preload = format!("--require \"{CLIENTS}/without-edits.cjs\"");
    let without = |package| with(&[("NODE_OPTIONS", &preload), ("UNEDITED", package)]);
    let all_or_none = [
        ("With all".into(), without("nothing")),
        ("With none".into(), with(&[("DSHKIT_SHORTCUTS", "off")])),
    ];
    let but_one = EDITED.map(|it| (format!("Without the edits to `{it}`"), without(it)));

    let mut readings = Vec::new();
    for (variant, config) in all_or_none.into_iter().chain(but_one) {
        readings.extend(costs(trial, &variant, config).await?);
    }
    Ok(readings)
}

async fn costs(trial: &Trial, variant: &str, config: Config) -> Sample {
    let steps = trial.count(60);
    work::prepare(trial, steps)?;
    let start = async || {
        let harness = DeepSeekHarness::start(config.clone()).await?;
        harness.start_session(None).send("hello").await?;
        Ok::<_, dshkit::Error>(harness)
    };
    // The cached code is for the sources of the variant before.
    start().await?.close().await?;
    let mut starts = Vec::new();
    let harness = loop {
        let (harness, ms) = timed(start()).await?;
        starts.push(ms);
        if starts.len() == 3 {
            break harness;
        }
        harness.close().await?;
    };
    let memory = footprint_below(std::process::id())?.resident_mb;

    let runtime = descendants(std::process::id())?[0];
    let before = cpu_ms(runtime)?;
    let reply = harness.start_session(None).send("work").await?;
    ensure!(reply.text == answer_to("work"), "wrong answer: {reply:?}");
    let step = (cpu_ms(runtime)? - before) / steps as f64;
    let (turns, before) = (trial.count(60), cpu_ms(runtime)?);
    for _ in 0..turns {
        harness.start_session(None).send("hello").await?;
    }
    let turn = (cpu_ms(runtime)? - before) / turns as f64;
    harness.close().await?;
    Ok(vec![
        Ms.of(format!("{variant}: cold start"), quantile(starts, 0.5)),
        Mb.of(format!("{variant}: memory after it"), memory),
        Ms.of(format!("{variant}: the runtime's CPU for a step"), step),
        Ms.of(format!("{variant}: for a warm turn"), turn),
    ])
}
