//! The result file, which is also all that a batch remembers.

use std::collections::{HashMap, HashSet};
use std::fs::{self, File, TryLockError};
use std::io::{self, BufRead, BufReader, BufWriter, Seek, Write};
use std::path::{Path, PathBuf};

use dshkit::Event;
use same_file::Handle;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use super::tasks::{Id, Task};
use crate::error::{Error, Exit, Result};
use crate::output::{self, ErrorLine};

const FORMAT_VERSION: u32 = 1;

/// The last line that `run --json` would write.
#[derive(Serialize)]
#[serde(untagged)]
pub enum Outcome {
    Finished(Event),
    Failed(ErrorLine),
}

/// What resuming needs to know of a line.
#[derive(Deserialize)]
struct Entry {
    id: Id,
    #[serde(default)]
    version: u32,
    #[serde(rename = "type")]
    status: Status,
}

#[derive(Clone, Copy, PartialEq, Deserialize)]
pub enum Status {
    #[serde(rename = "result")]
    Succeeded,
    #[serde(rename = "error")]
    Failed,
}

/// An open result file, locked against other runs.
pub struct Results {
    path: PathBuf,
    file: File,
    earlier: HashMap<String, Status>,
}

impl Results {
    /// Opens or creates the file, and mends a last line that a kill has torn.
    pub fn open(path: &Path) -> Result<Self> {
        let open = || {
            let mut results = Self {
                path: path.into(),
                file: lock(path)?,
                earlier: HashMap::new(),
            };
            results.load()?;
            io::Result::Ok(results)
        };
        open().map_err(|error| Error::in_file(path, error))
    }

    /// How an earlier run of this task ended.
    pub fn status(&self, task: &Task) -> Option<Status> {
        self.earlier.get(&task.id.to_string()).copied()
    }

    /// The line is on disk when this returns.
    pub fn append(&mut self, task: &Task, outcome: &Outcome) -> Result<()> {
        #[derive(Serialize)]
        struct Line<'a> {
            id: &'a Id,
            #[serde(flatten)]
            outcome: &'a Outcome,
            #[serde(skip_serializing_if = "Option::is_none")]
            meta: Option<&'a RawValue>,
            version: u32,
        }
        let line = output::json_line(&Line {
            id: &task.id,
            outcome,
            meta: task.meta.as_deref(),
            version: FORMAT_VERSION,
        })?;
        let written = self
            .file
            .write_all(line.as_bytes())
            .and_then(|()| self.file.sync_data());
        written.map_err(|error| self.unwritable(error))
    }

    /// Removes the failures of these tasks, so that they are pending again.
    pub fn forget_failures(&mut self, tasks: &[Task]) -> Result<()> {
        let failed = tasks
            .iter()
            .filter(|task| self.status(task) == Some(Status::Failed));
        let failed: HashSet<_> = failed.map(|task| task.id.to_string()).collect();
        if !failed.is_empty() {
            self.rewrite_without(&failed)
                .map_err(|error| self.unwritable(error))?;
            self.earlier.retain(|id, _| !failed.contains(id));
        }
        Ok(())
    }

    fn unwritable(&self, error: io::Error) -> Error {
        let message = format!("cannot write {}: {error}", self.path.display());
        Error::new(Exit::Failed, "io", message)
    }

    fn load(&mut self) -> io::Result<()> {
        let mut lines = BufReader::new(&self.file);
        let (mut line, mut sound_bytes, mut ends_in_newline) = (Vec::new(), 0, true);
        for number in 1.. {
            line.clear();
            if lines.read_until(b'\n', &mut line)? == 0 {
                break;
            }
            let refuse =
                |problem: String| Err(io::Error::other(format!("line {number} {problem}")));
            match parse(&line) {
                Ok(Some(Entry { version, .. })) if version > FORMAT_VERSION => {
                    return refuse(format!("has format version {version}; use a newer dshkit"));
                }
                Ok(Some(Entry { id, status, .. })) => {
                    // Files that were joined may repeat an id, and a success must never be dropped.
                    let known = self.earlier.entry(id.to_string()).or_insert(status);
                    if status == Status::Succeeded {
                        *known = status;
                    }
                }
                Ok(None) => {}
                Err(_) if is_torn(&line) => {
                    output::note("The last result was torn, so its task will run again.");
                    self.file.set_len(sound_bytes)?;
                    break;
                }
                Err(_) => {
                    return refuse(
                        "is not a batch result; mend it, or choose another --out".into(),
                    );
                }
            }
            sound_bytes += line.len() as u64;
            ends_in_newline = line.ends_with(b"\n");
        }
        self.file.seek(io::SeekFrom::End(0))?;
        if !ends_in_newline {
            self.file.write_all(b"\n")?;
        }
        Ok(())
    }

    /// Replaces the file in one step with a copy that is locked before anyone can open it.
    fn rewrite_without(&mut self, ids: &HashSet<String>) -> io::Result<()> {
        let target = self.path.canonicalize()?;
        let copy = tempfile::NamedTempFile::new_in(target.parent().unwrap_or(&target))?;
        copy.as_file().lock()?;
        copy.as_file()
            .set_permissions(self.file.metadata()?.permissions())?;
        self.file.rewind()?;
        let mut kept = BufWriter::new(copy.as_file());
        for line in BufReader::new(&self.file).split(b'\n') {
            let line = line?;
            if parse(&line)?.is_some_and(|entry| !ids.contains(&entry.id.to_string())) {
                kept.write_all(&line)?;
                kept.write_all(b"\n")?;
            }
        }
        kept.into_inner()?.sync_all()?;
        self.file = copy.persist(target)?;
        Ok(())
    }
}

/// `None` for a blank line.
fn parse(line: &[u8]) -> serde_json::Result<Option<Entry>> {
    match line
        .strip_prefix("\u{feff}".as_bytes())
        .unwrap_or(line)
        .trim_ascii()
    {
        [] => Ok(None),
        json => serde_json::from_slice(json),
    }
}

/// Whether this is the start of a line of ours. A power cut can leave zeros in place of the rest.
fn is_torn(line: &[u8]) -> bool {
    let end = line
        .iter()
        .rposition(|&byte| byte != 0)
        .map_or(0, |last| last + 1);
    let written = &line[..end];
    let is_unfinished = || parse(written).err().is_none_or(|error| error.is_eof());
    !line.ends_with(b"\n") && (written.is_empty() || written.starts_with(b"{") && is_unfinished())
}

fn lock(path: &Path) -> io::Result<File> {
    if fs::metadata(path).is_ok_and(|found| !found.is_file()) {
        return Err(io::Error::other(
            "--out must be a regular file, to resume from",
        ));
    }
    let mut options = File::options();
    options.read(true).write(true).create(true).truncate(false);
    loop {
        let file = options.open(path)?;
        file.try_lock().map_err(|error| match error {
            TryLockError::WouldBlock => io::Error::other(
                "another batch is writing to it; wait for that one, or choose another --out",
            ),
            TryLockError::Error(error) => io::Error::other(format!("cannot lock it: {error}")),
        })?;
        // The run that held the lock may have replaced the file since it was opened here.
        if Handle::from_file(file.try_clone()?)? == Handle::from_path(path)? {
            return Ok(file);
        }
    }
}
