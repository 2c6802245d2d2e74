//! The everyday API: a harness, its sessions and their turns.

#[macro_use]
mod options;

mod activity;
mod attachment;
mod builder;
mod driver;
mod feed;
mod handle;
mod harness;
mod input;
mod process;
mod registry;
mod run;
mod spans;
mod stock;
mod stored;
mod turn;

pub use activity::Activity;
pub use builder::SessionBuilder;
pub use handle::{Compaction, Session};
pub use harness::{DeepSeekHarness, ModelInfo};
pub use input::Input;
pub use options::{Instructions, PermissionMode};
pub use run::RunResult;
pub use stored::{SessionLog, StoredSession};
pub use turn::{Reply, Turn, TurnHandle};

pub(crate) use process::{Lease, Process, Processes};
