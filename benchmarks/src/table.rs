//! Collects readings, and prints their medians and ratios as Markdown.

use std::collections::{BTreeMap, HashMap};
use std::fmt;

use crate::client::Contender;

#[derive(Clone, Copy)]
pub enum Unit {
    Ms,
    Mb,
    PerSecond,
    /// Near zero when all is well, so a ratio would say nothing.
    Growth,
}

pub struct Reading {
    label: String,
    unit: Unit,
    target: &'static str,
    value: f64,
}

impl Unit {
    pub fn of(self, label: impl Into<String>, value: f64) -> Reading {
        Reading {
            label: label.into(),
            unit: self,
            target: "",
            value,
        }
    }

    fn show(self, value: f64) -> String {
        let suffix = match self {
            Self::Ms => " ms",
            Self::Mb => " MB",
            Self::PerSecond => "/s",
            Self::Growth => return format!("{value:+.0}"),
        };
        format!("{}{suffix}", rounded(value))
    }

    /// How many times better `ours` is than `theirs`.
    fn ratio(self, ours: f64, theirs: f64) -> Option<f64> {
        match self {
            Self::Ms | Self::Mb => Some(theirs / ours),
            Self::PerSecond => Some(ours / theirs),
            Self::Growth => None,
        }
    }
}

impl Reading {
    pub fn target(self, target: &'static str) -> Self {
        Self { target, ..self }
    }
}

struct Line {
    row: &'static str,
    first: Reading,
    values: HashMap<Contender, Vec<f64>>,
}

impl Line {
    fn median(&self, contender: Contender) -> Option<f64> {
        Some(quantile(self.values.get(&contender)?.clone(), 0.5))
    }

    fn cell(&self, contender: Contender) -> String {
        let unit = self.first.unit;
        let Some(value) = self.median(contender) else {
            return String::new();
        };
        let peers = Contender::ALL.into_iter().filter(|other| other.is_peer());
        let ratios = peers.filter_map(|peer| unit.ratio(value, self.median(peer)?));
        match ratios.reduce(f64::min).filter(|_| !contender.is_peer()) {
            Some(ratio) => format!("{} ({}x)", unit.show(value), rounded(ratio)),
            None => unit.show(value),
        }
    }
}

#[derive(Default)]
pub struct Table {
    lines: Vec<Line>,
    /// Each with the number of rounds that it holds for.
    notes: BTreeMap<String, usize>,
}

impl Table {
    pub fn add(&mut self, row: &'static str, contender: Contender, readings: Vec<Reading>) {
        for reading in readings {
            let (mut lines, value) = (self.lines.iter_mut(), reading.value);
            match lines.find(|line| line.first.label == reading.label) {
                Some(line) => line.values.entry(contender).or_default().push(value),
                None => self.lines.push(Line {
                    row,
                    first: reading,
                    values: [(contender, vec![value])].into(),
                }),
            }
        }
    }

    pub fn note(&mut self, note: String) {
        *self.notes.entry(note).or_default() += 1;
    }
}

impl fmt::Display for Table {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let titles = Contender::ALL.map(Contender::title).join(" | ");
        writeln!(f, "| Row | Measure | {titles} | Target |")?;
        writeln!(f, "|---|---|{}---|", "--:|".repeat(Contender::ALL.len()))?;
        for line in &self.lines {
            let cells = Contender::ALL.map(|who| line.cell(who)).join(" | ");
            let Reading { label, target, .. } = &line.first;
            writeln!(f, "| `{}` | {label} | {cells} | {target} |", line.row)?;
        }
        self.notes
            .iter()
            .try_for_each(|(note, rounds)| write!(f, "\n{note} (rounds: {rounds})\n"))
    }
}

/// The value that this share of the values do not exceed.
pub fn quantile(mut values: Vec<f64>, share: f64) -> f64 {
    values.sort_by(f64::total_cmp);
    values[(values.len() as f64 * share).ceil() as usize - 1]
}

fn rounded(value: f64) -> String {
    let decimals = match value.abs() {
        ..10.0 => 2,
        ..100.0 => 1,
        _ => 0,
    };
    format!("{value:.decimals$}")
}
