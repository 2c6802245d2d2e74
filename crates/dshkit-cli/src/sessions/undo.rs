//! `sessions diff` and `sessions rewind`.

use std::io::{self, IsTerminal};
use std::path::PathBuf;

use clap::ArgGroup;
use dshkit::{ChangeKind, ChangedFile, DeepSeekHarness, Rewind};

use crate::error::{Error, Result};
use crate::output::{self, one_line};

#[derive(clap::Args)]
pub struct Diff {
    /// The session
    id: String,
    /// Only this turn; turns count from 1
    #[arg(long, value_name = "N")]
    turn: Option<u32>,
}

impl Diff {
    pub async fn perform(&self, harness: &DeepSeekHarness) -> Result<()> {
        let patch = harness.diff(&self.id, self.turn).await?;
        warn_of(&patch.not_covered, "is not in the patch");
        match io::stdout().is_terminal() {
            true => output::data(output::harmless(&patch.text)),
            false => output::data(patch.text),
        }
    }
}

#[derive(clap::Args)]
#[command(group = ArgGroup::new("to").args(["before", "undo"]).required(true))]
pub struct RewindArgs {
    /// The session
    id: String,
    /// Go back to before this turn; turns count from 1
    #[arg(long, value_name = "N")]
    before: Option<u32>,
    /// Take the last rewind back
    #[arg(long)]
    undo: bool,
    /// Only the files
    #[arg(long, conflicts_with = "conversation_only")]
    files_only: bool,
    /// Only the conversation
    #[arg(long)]
    conversation_only: bool,
    /// Also restore files that someone has changed since; --undo brings those changes back
    #[arg(long)]
    force: bool,
    /// Write the result as a line of JSON
    #[arg(long)]
    json: bool,
}

impl RewindArgs {
    pub async fn perform(&self, harness: &DeepSeekHarness) -> Result<()> {
        let rewind = self.before.map_or(Rewind::undo(), Rewind::before);
        let rewind = match (self.files_only, self.conversation_only) {
            (true, _) => rewind.files_only(),
            (_, true) => rewind.conversation_only(),
            _ => rewind,
        };
        let rewind = if self.force { rewind.force() } else { rewind };
        let rewound = harness.rewind(&self.id, rewind).await.map_err(advise)?;
        warn_of(&rewound.not_covered, "was left as it is");
        if self.json {
            return output::data(output::json_line(&rewound)?);
        }
        output::data(rewound.files.iter().map(line).collect::<String>())?;
        let files = output::count(rewound.files.len(), "file");
        let turns = output::count(rewound.turns as usize, "turn");
        output::note(&format!(
            "Changed {files}; the conversation has {turns}. --undo takes this back."
        ));
        Ok(())
    }
}

fn advise(error: dshkit::Error) -> Error {
    let has_conflicts = matches!(error, dshkit::Error::FilesChanged(_));
    match Error::from(error) {
        error if has_conflicts => {
            error.advise("Add --force to restore them too; --undo then brings them back.")
        }
        error => error,
    }
}

fn line(file: &ChangedFile) -> String {
    let verb = match file.kind {
        ChangeKind::Deleted => "removed ",
        _ => "restored",
    };
    format!("{verb} {}\n", one_line(&file.path.to_string_lossy()))
}

fn warn_of(paths: &[PathBuf], outcome: &str) {
    for path in paths {
        output::warning(&format!(
            "{path:?} {outcome}: the checkpoints do not cover it"
        ));
    }
}
