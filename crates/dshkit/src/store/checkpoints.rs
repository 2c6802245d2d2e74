//! What each turn and each rewind of a session did to its folder, in order.
//!
//! Steps are only ever added. A turn is matched with its step by time, so a step whose turn has
//! been rewound away needs no mark.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::{Duration, SystemTime};

use serde::{Deserialize, Serialize};

use super::record::Record;
use super::snapshot::{Change, Content, FolderCopy, Mirror, Pack};
use crate::digest::digest_name;
use crate::files::{self, millis};
use crate::protocol::ChangedFile;

pub(super) const FOLDER: &str = "checkpoints";
/// Holds the state before the turn that is running, or that was when its process was killed.
pub(super) const RUNNING: &str = "running";
/// The mirror of a session that shares none.
pub(super) const OWN_MIRROR: &str = "mirror";
/// In `RUNNING`: when the turn began. The file's own time is when it was last seen running.
const STARTED: &str = "started";
const HEARTBEAT: Duration = Duration::from_secs(1);

#[derive(Serialize, Deserialize)]
pub(super) struct Step {
    pub cause: Cause,
    pub changes: Vec<Change>,
}

#[derive(Serialize, Deserialize)]
pub(super) enum Cause {
    Turn { started_ms: u64, ended_ms: u64 },
    Rewind(RewindStep),
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) struct RewindStep {
    /// The turn that it went back to. `None` for an undo.
    pub before: Option<u32>,
    pub files: bool,
    pub cut: Option<Cut>,
    pub is_finished: bool,
}

/// What a rewind took from the log.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) struct Cut {
    /// How many of the log's events it kept.
    pub kept: usize,
    pub tail: Content,
}

#[derive(Clone)]
pub(crate) struct Checkpoints {
    home: PathBuf,
    folder: PathBuf,
    /// The session's folder.
    pub(super) root: PathBuf,
}

/// A turn that has its first checkpoint, and not yet its second.
pub(crate) struct RunningTurn {
    checkpoints: Checkpoints,
    copy: FolderCopy,
    started_ms: u64,
    _stops_heartbeat: mpsc::Sender<()>,
}

impl Checkpoints {
    pub(crate) fn of(home: &Path, record: &Record, root: &Path) -> Self {
        Self {
            home: home.into(),
            folder: record.folder().join(FOLDER),
            root: root.into(),
        }
    }

    /// Whether turns have been recorded. Rewinds alone do not count.
    pub(crate) fn are_on(&self) -> bool {
        self.folder.join(RUNNING).exists()
    }

    pub(super) fn switch_on(&self) -> io::Result<()> {
        files::create_private(&self.folder.join(RUNNING))
    }

    /// Whether a turn is running, or was when its process was killed.
    pub(super) fn has_open_turn(&self) -> bool {
        self.folder.join(RUNNING).join(STARTED).exists()
    }

    /// The parts of the log that rewinds have taken from it, as far as they can be read.
    pub(super) fn rewound_text(&self) -> String {
        let steps = self.steps().unwrap_or_default();
        let cuts = steps.iter().filter_map(|step| step.as_rewind()?.cut);
        let tails = cuts.filter_map(|cut| self.pack().ok()?.get(&cut.tail).ok());
        tails.map(String::from_utf8_lossy_owned).collect()
    }

    /// Records the folder before a turn. With `alone`, nothing is kept outside the record.
    pub(crate) fn begin(self, alone: bool) -> io::Result<RunningTurn> {
        self.settle()?;
        let pin = self.folder.join(RUNNING);
        self.switch_on()?;
        let mirror = match alone {
            true => Mirror(self.folder.join(OWN_MIRROR)),
            false => shared_mirror(&self.home, &self.root),
        };
        let copy = mirror.update(&self.root, &self.skipped(), &pin)?;
        let started_ms = millis(SystemTime::now());
        fs::write(pin.join(STARTED), files::encode(&started_ms)?)?;
        let started = File::options().write(true).open(pin.join(STARTED))?;
        let (stop, stopped) = mpsc::channel();
        std::thread::Builder::new().spawn(move || {
            while stopped.recv_timeout(HEARTBEAT) == Err(RecvTimeoutError::Timeout) {
                let _ = started.set_modified(SystemTime::now());
            }
        })?;
        Ok(RunningTurn {
            checkpoints: self,
            copy,
            started_ms,
            _stops_heartbeat: stop,
        })
    }

    /// The home may lie in the session's folder, and is no part of it.
    fn skipped(&self) -> [PathBuf; 3] {
        let own = |name| self.home.join(name);
        [self.home.clone(), own("dshkit"), own("sessions")]
    }

    /// Records the turn of a process that was killed, if there is one. The caller must hold the
    /// session, so that no turn is running.
    pub(super) fn settle(&self) -> io::Result<()> {
        let pin = self.folder.join(RUNNING);
        let started = pin.join(STARTED);
        if let Ok(started_ms) = files::decode(&started)
            && let Ok(copy) = FolderCopy::load(&pin, &self.root, &self.skipped())
            && !self.steps()?.iter().any(
                |step| matches!(step.cause, Cause::Turn { started_ms: at, .. } if at == started_ms),
            )
        {
            // What changed well after the last heartbeat may be anybody's work.
            let ended_ms = millis(started.metadata()?.modified()? + 3 * HEARTBEAT);
            let changes = copy.changes(&self.pack()?, ended_ms as i64 * 1_000_000)?;
            let ended_ms = ended_ms.min(millis(SystemTime::now()));
            self.add(&Step {
                cause: Cause::Turn {
                    started_ms,
                    ended_ms,
                },
                changes,
            })?;
        }
        self.unpin()
    }

    fn unpin(&self) -> io::Result<()> {
        let pin = self.folder.join(RUNNING);
        files::remove(&pin.join(STARTED))?;
        files::entries(&pin)?
            .iter()
            .try_for_each(|path| files::remove(path))
    }

    pub(super) fn pack(&self) -> io::Result<Pack> {
        files::create_private(&self.folder)?;
        Pack::open(&self.folder.join("contents"))
    }

    fn step_file(&self, index: usize) -> PathBuf {
        self.folder.join(format!("{index}.step"))
    }

    fn count(&self) -> io::Result<usize> {
        let is_step = |path: &&PathBuf| path.extension().is_some_and(|ending| ending == "step");
        Ok(files::entries(&self.folder)?.iter().filter(is_step).count())
    }

    pub(super) fn steps(&self) -> io::Result<Vec<Step>> {
        (0..self.count()?)
            .map(|index| files::decode(&self.step_file(index)))
            .collect()
    }

    /// Returns the new step's index.
    pub(super) fn add(&self, step: &Step) -> io::Result<usize> {
        let index = self.count()?;
        // The contents must be on disk before the step that names them.
        self.pack()?.sync()?;
        self.replace(index, step).map(|()| index)
    }

    pub(super) fn replace(&self, index: usize, step: &Step) -> io::Result<()> {
        files::replace(&self.step_file(index), &files::encode(step)?)
    }
}

pub(super) fn shared_mirror(home: &Path, root: &Path) -> Mirror {
    let name = digest_name(root.as_os_str().as_encoded_bytes());
    Mirror(home.join("dshkit").join("mirrors").join(name))
}

impl RunningTurn {
    /// Records the folder after the turn.
    pub(crate) fn finish(self) -> io::Result<Vec<ChangedFile>> {
        let (started_ms, ended_ms) = (self.started_ms, millis(SystemTime::now()));
        let changes = self.copy.changes(&self.checkpoints.pack()?, i64::MAX)?;
        let step = Step {
            cause: Cause::Turn {
                started_ms,
                ended_ms,
            },
            changes,
        };
        self.checkpoints.add(&step)?;
        self.checkpoints.unpin()?;
        Ok(step.changes.iter().filter_map(Change::of_file).collect())
    }
}

impl Step {
    /// Whether this is the step of the turn that was running at this time.
    pub(super) fn covers(&self, time_ms: u64) -> bool {
        matches!(self.cause, Cause::Turn { started_ms, ended_ms } if (started_ms..=ended_ms).contains(&time_ms))
    }

    pub(super) fn as_rewind(&self) -> Option<RewindStep> {
        match self.cause {
            Cause::Rewind(rewind) => Some(rewind),
            Cause::Turn { .. } => None,
        }
    }
}
