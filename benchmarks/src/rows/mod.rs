//! The rows. Each function takes one sample of one contender.

mod compared;
mod features;

use anyhow::Result;
use futures_util::future::LocalBoxFuture;

use crate::client::Contender::{self, Api, Crate, Provider, Python};
use crate::table::Reading;
use crate::trial::Trial;

type Sample = Result<Vec<Reading>>;
type Measure = fn(&Trial) -> LocalBoxFuture<'_, Sample>;

pub struct Row {
    pub name: &'static str,
    pub rounds: usize,
    pub contenders: &'static [Contender],
    pub measure: Measure,
}

const ALL: &[Contender] = &Contender::ALL;
/// The command starts a runtime each time, so it is never warm.
const LIBRARIES: &[Contender] = &[Api, Provider, Crate, Python];
/// Those that need no bridge, which the fake runtime lacks.
const STOCK_WIRE: &[Contender] = &[Api, Crate, Python];

macro_rules! row {
    ($name:literal, $rounds:literal, $contenders:expr, $measure:path) => {
        Row {
            name: $name,
            rounds: $rounds,
            contenders: $contenders,
            measure: |trial| Box::pin($measure(trial)),
        }
    };
}

pub const ROWS: [Row; 12] = [
    row!("stream", 3, ALL, compared::stream),
    row!("cold", 7, ALL, compared::cold),
    row!("warm-pool", 5, LIBRARIES, compared::warm_pool),
    row!("warm-turn", 5, LIBRARIES, compared::warm_turn),
    row!("throughput", 3, ALL, compared::throughput),
    row!("flood", 5, STOCK_WIRE, compared::flood),
    row!("paced-flood", 5, STOCK_WIRE, compared::paced_flood),
    row!("sessions", 1, LIBRARIES, compared::sessions),
    row!("tool", 1, &[Api], features::tool),
    row!("cancel", 1, &[Api], features::cancel),
    row!("history", 5, &[Api], features::history),
    row!("list", 1, &[Api], features::list),
];
