//! Where the runtime keeps each session's log: `<root>/<folder's name>/<id>/<file>`.

use std::fmt::Write;
use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

use super::log::{self, Header, Reader};
use super::record::Record;
use crate::error::{Error, Result};
use crate::files;

/// The most that leaves room, in a file name of 255 bytes, for the endings that the runtime adds.
const MAX_ID_BYTES: usize = 244;
const RUNTIME_LOCK: &str = "session.lock";

/// The stored sessions of one home.
#[derive(Clone, Debug, serde::Serialize, serde::Deserialize)]
pub(crate) struct Store {
    pub(super) home: PathBuf,
    pub(super) root: PathBuf,
    /// The name of a new log, which says how it is compressed.
    pub(super) file_name: String,
}

/// A root session and its log.
pub(super) struct Found {
    pub header: Header,
    pub path: PathBuf,
}

/// Keeps every runtime from opening a session.
pub(super) struct Claim(Vec<File>);

impl Drop for Claim {
    /// Closing is not enough: a child that another thread is just starting shares the files.
    fn drop(&mut self) {
        self.0.iter().for_each(|file| _ = file.unlock());
    }
}

/// Refuses an id that cannot be a file's name.
pub(crate) fn check_id(id: &str) -> Result<()> {
    let problem = match escape(id).len() {
        0 => "a session id cannot be empty".into(),
        length if length > MAX_ID_BYTES => format!(
            "the session id is too long: it counts as {length}, and the limit is {MAX_ID_BYTES}; \
             each character but ASCII letters, digits, `.`, `_` and `-` counts as 5 or 10"
        ),
        _ => return Ok(()),
    };
    Err(Error::Config(problem))
}

/// The runtime's name for an id on disk.
pub(super) fn escape(id: &str) -> String {
    if matches!(id, "." | "..") {
        return id.replace('.', "~002E");
    }
    let mut name = String::new();
    for unit in id.encode_utf16() {
        match u8::try_from(unit) {
            Ok(byte) if byte.is_ascii_alphanumeric() || b"._-".contains(&byte) => {
                name.push(byte.into())
            }
            _ => drop(write!(name, "~{unit:04X}")),
        }
    }
    name
}

/// The runtime's name for a session's folder on disk.
fn project_name(cwd: Option<&Path>) -> String {
    let Some(cwd) = cwd else {
        return "_no-cwd".into();
    };
    let cwd = cwd.to_string_lossy();
    let parts: Vec<_> = cwd.split(['/', '\\', ':']).collect();
    let kept = parts
        .iter()
        .enumerate()
        .filter(|(at, part)| !part.is_empty() || at + 1 == parts.len());
    let escaped = kept.map(|(_, &part)| {
        if matches!(part, "." | "..") {
            part.into()
        } else {
            escape(part)
        }
    });
    match escaped
        .collect::<Vec<_>>()
        .join("-")
        .trim_start_matches('-')
    {
        "" => "--root--".into(),
        name => format!("--{name:.251}--"),
    }
}

impl Store {
    /// `sample` is the path that the runtime gives some session's log.
    pub(crate) fn new(home: &Path, sample: &Path) -> Option<Self> {
        Some(Self {
            home: home.into(),
            root: sample.ancestors().nth(3)?.into(),
            file_name: sample.file_name()?.to_str()?.into(),
        })
    }

    pub(super) fn record(&self, id: &str) -> Record {
        Record::of(&self.home, id)
    }

    pub(super) fn log_path(&self, id: &str, cwd: Option<&Path>) -> PathBuf {
        self.root
            .join(project_name(cwd))
            .join(escape(id))
            .join(&self.file_name)
    }

    /// Whether the runtime looks for this session in `folder`, and not in one that it is a copy of.
    pub(super) fn is_place_of(&self, folder: &Path, header: &Header) -> bool {
        let log = self.log_path(&header.id, header.cwd.as_deref());
        let real = |path: &Path| path.canonicalize().ok();
        log.parent()
            .is_some_and(|place| place == folder || real(place) == real(folder))
    }

    /// Whether the runtime reads a log with this name, or refuses its compression.
    pub(super) fn takes(&self, log: &Path) -> bool {
        log.extension() == Path::new(&self.file_name).extension()
    }

    /// The logs in a session's folder, the one that counts last.
    pub(super) fn logs_in(&self, folder: &Path) -> io::Result<Vec<PathBuf>> {
        let mut logs = files::entries(folder)?;
        logs.retain(|path| log::version_of(path).is_some());
        logs.sort_by_key(|path| (self.takes(path), log::version_of(path)));
        Ok(logs)
    }

    /// The session whose folder this is, if its log can be read.
    pub(super) fn found_in(&self, folder: &Path) -> Option<Found> {
        let path = self.logs_in(folder).ok()?.pop()?;
        let (_, header, _) = Reader::open(&path).ok()?;
        Some(Found { header, path })
    }

    /// Every session's folder, and whatever else lies among them. `problem` is told of the places
    /// that cannot be listed.
    pub(super) fn folders(
        &self,
        mut problem: impl FnMut(PathBuf, io::Error),
    ) -> io::Result<Vec<PathBuf>> {
        let mut folders = Vec::new();
        for project in files::entries(&self.root)? {
            match files::entries(&project) {
                Ok(found) => folders.extend(found),
                Err(error) => problem(project, error),
            }
        }
        Ok(folders)
    }

    /// The folders that this id has. There is at most one, unless somebody has copied it.
    pub(super) fn folders_of(&self, id: &str) -> Result<Vec<PathBuf>> {
        check_id(id)?;
        let name = escape(id);
        let folders = files::entries(&self.root)?
            .into_iter()
            .map(|project| project.join(&name));
        // Where the file system ignores case, the folder may be another id's.
        let is_others = |folder: &Path| {
            self.found_in(folder)
                .is_some_and(|found| found.header.id != id)
        };
        Ok(folders
            .filter(|folder| folder.is_dir() && !is_others(folder))
            .collect())
    }

    pub(super) fn find(&self, id: &str) -> Result<Found> {
        let mut logs = Vec::new();
        for folder in self.folders_of(id)? {
            logs.extend(self.logs_in(&folder)?);
        }
        let path = logs
            .pop()
            .ok_or_else(|| Error::SessionNotFound(id.into()))?;
        let (_, header, _) = Reader::open(&path).map_err(|error| in_file(&path, error))?;
        check_root(&header)?;
        Ok(Found { header, path })
    }

    /// The subagents of the sessions with these ids and times of creation, each after its parent.
    pub(super) fn subagents_of(&self, roots: &[(&str, u64)]) -> io::Result<Vec<Found>> {
        // Only a folder that has changed since the oldest root was made can hold one. The margin
        // is for a file server whose clock differs.
        let Some(since) = roots
            .iter()
            .map(|(_, time)| time.saturating_sub(300_000))
            .min()
        else {
            return Ok(Vec::new());
        };
        let is_recent = |folder: &PathBuf| {
            let modified = folder.metadata().and_then(|meta| meta.modified());
            modified.is_ok_and(|time| files::millis(time) >= since)
        };
        let mut children = std::collections::HashMap::<String, Vec<Found>>::new();
        let folders = self.folders(|_, _| ())?.into_iter().filter(is_recent);
        for found in folders.filter_map(|folder| self.found_in(&folder)) {
            if let Some(parent) = found.header.delegator() {
                children.entry(parent.into()).or_default().push(found);
            }
        }
        let mut parents: Vec<_> = roots.iter().map(|(id, _)| id.to_string()).collect();
        let mut subagents = Vec::new();
        while let Some(id) = parents.pop() {
            for child in children.remove(&id).unwrap_or_default() {
                parents.push(child.header.id.clone());
                subagents.push(child);
            }
        }
        Ok(subagents)
    }

    /// Takes the lock that a runtime holds while a session is open.
    pub(super) fn claim(&self, id: &str) -> Result<Claim> {
        let mut paths: Vec<_> = self
            .folders_of(id)?
            .iter()
            .map(|it| it.join(RUNTIME_LOCK))
            .collect();
        paths.extend(self.record(id).lock_file().filter(|path| path.exists()));
        let lock = |path: &PathBuf| {
            files::try_lock(files::open_lock(path)?)?.ok_or_else(|| Error::SessionBusy(id.into()))
        };
        paths.iter().map(lock).collect::<Result<_>>().map(Claim)
    }

    /// Waits a few seconds at most for a runtime that has been told to close this session.
    pub(crate) fn await_close(&self, id: &str) {
        for _ in 0..200 {
            match self.claim(id) {
                Err(Error::SessionBusy(_)) => std::thread::sleep(Duration::from_millis(25)),
                _ => return,
            }
        }
    }

    /// Forgets what the runtime has worked out from a log, and keeps beside it.
    pub(super) fn remove_projections(&self, id: &str) -> io::Result<()> {
        let folder = self.home.join("storages/session_projcache/sessions");
        files::remove(&folder.join(escape(id) + ".json"))
    }

    /// Mends a log whose end a crash has damaged. Returns whether it did.
    pub(crate) fn mend(&self, id: &str) -> Result<bool> {
        let _claim = self.claim(id)?;
        Ok(log::mend_tail(&self.find(id)?.path)?)
    }

    /// Whether an open session's file is its log, or `None` if there is no file. If the log is
    /// removed, the runtime appends to a new file with no header, which is removed here.
    pub(crate) fn has_log(&self, id: &str, cwd: &Path) -> Option<bool> {
        let path = self.log_path(id, Some(cwd));
        match Reader::open(&path).map(drop).map_err(|error| error.kind()) {
            Err(io::ErrorKind::InvalidData) if log::starts_with_event(&path) => {
                let _ = files::remove(&path);
                Some(false)
            }
            Err(io::ErrorKind::NotFound | io::ErrorKind::InvalidData) => None,
            _ => Some(true),
        }
    }
}

pub(super) fn check_root(header: &Header) -> Result<()> {
    match header.delegator() {
        None => Ok(()),
        Some(parent) => Err(Error::InvalidInput(format!(
            "{:?} is a subagent, which belongs to session {parent:?}",
            header.id
        ))),
    }
}

pub(super) fn in_file(path: &Path, error: io::Error) -> io::Error {
    io::Error::new(error.kind(), format!("{}: {error}", path.display()))
}
