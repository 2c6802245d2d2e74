//! What a session has spent, as lines that are only ever added. A rewind leaves them alone.

use std::fs::File;
use std::io::{self, Write};
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::record::Record;
use crate::error::{Error, Result};
use crate::protocol::Spending;
use crate::protocol::refusal::disk_error;

const VERSION: u32 = 1;
const FILE: &str = "spending.jsonl";

pub(crate) struct Ledger(PathBuf);

#[derive(Serialize, Deserialize)]
struct Line {
    version: u32,
    spent: Spending,
}

impl Ledger {
    pub(crate) fn of(record: &Record) -> Self {
        Self(record.folder().join(FILE))
    }

    /// A ledger that cannot be read is an error, since a guess could lift a budget.
    pub(crate) fn total(&self) -> Result<Spending> {
        let text = match std::fs::read_to_string(&self.0) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => String::new(),
            read => read.map_err(|error| self.unreadable(error))?,
        };
        let mut total = Spending::default();
        for line in text.lines() {
            // A crash leaves a line cut short, or filled up with zero bytes.
            match serde_json::from_str::<Line>(line.trim_end_matches('\0')) {
                Ok(line) if line.version == VERSION => total += line.spent,
                Ok(_) => return Err(self.unreadable("it needs a newer dshkit")),
                Err(error) if error.is_eof() => {}
                Err(error) => return Err(self.unreadable(error)),
            }
        }
        Ok(total)
    }

    pub(crate) fn add(&self, spent: Spending) -> Result<()> {
        if spent == Spending::default() {
            return Ok(());
        }
        // The break comes first, so that a line that was cut short cannot swallow this one.
        let mut line = b"\n".to_vec();
        let version = VERSION;
        serde_json::to_writer(&mut line, &Line { version, spent })?;
        let file = File::options().append(true).create(true).open(&self.0);
        let written = file.and_then(|mut file| file.write_all(&line));
        written.map_err(|error| disk_error(&format!("{}: {error}", self.0.display())))
    }

    fn unreadable(&self, cause: impl std::fmt::Display) -> Error {
        Error::Io(io::Error::other(format!(
            "what the session has spent, {}, cannot be read: {cause}",
            self.0.display()
        )))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_line_cut_at_any_byte_loses_only_itself() {
        let folder = tempfile::tempdir().unwrap();
        let ledger = Ledger(folder.path().join(FILE));
        let step = Spending {
            steps: 1,
            ..Spending::default()
        };
        ledger.add(step).unwrap();
        let line = std::fs::read(&ledger.0).unwrap();
        for kept in 0..line.len() {
            std::fs::write(&ledger.0, [&line, &line[..kept], b"\0\0"].concat()).unwrap();
            ledger.add(step).unwrap();
            assert_eq!(ledger.total().unwrap().steps, 2, "cut at {kept}");
        }
        std::fs::write(&ledger.0, "not a ledger").unwrap();
        assert!(ledger.total().is_err());
    }
}
