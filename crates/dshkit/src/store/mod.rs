//! What is stored of each session: its log, its record and its checkpoints.

// Each module uses only those above it.
mod snapshot;

mod record;

mod about;
mod approvals;
mod checkpoints;
mod ledger;
mod log;

mod layout;

mod list;
mod rewind;
mod shared_files;

mod delete;

#[cfg(feature = "archives")]
mod archive;

#[cfg(all(test, unix))]
mod tests;

pub use list::{SessionFilter, SessionList, StoredSession};
pub use rewind::{Rewind, Rewound};
pub use snapshot::{Patch, Snapshot, in_git_work_tree};

pub(crate) use approvals::{Approvals, Denial, StoredApproval};
pub(crate) use checkpoints::{Checkpoints, RunningTurn};
pub(crate) use delete::Mark;
pub(crate) use layout::{Store, check_id};
pub(crate) use ledger::Ledger;
pub(crate) use record::{Record, Restrictions};
