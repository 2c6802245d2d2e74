//! The calls of a session that wait for approval, one file each in its record.
//!
//! A call may run only after its file has been removed, and only one remover can succeed, so it
//! runs at most once. A turn that waits holds a lock on the file, which shows other processes that
//! it is alive. They pass it a decision in a second file.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use serde::{Deserialize, Serialize};
use serde_json::Value;
use uuid::Uuid;

use super::Record;
use crate::error::{Error, Result};
use crate::files::{
    create_private, entries, if_found, millis, open_lock, read_versioned, replace, try_lock,
};
use crate::protocol::bridge::Place;

const VERSION: u32 = 1;
const FOLDER: &str = "approvals";
const CALL: &str = "json";
const DECISION: &str = "decision";

/// What the model is told of a call that may not run, or `None` for one that may.
pub(crate) type Denial = Option<String>;

#[derive(Clone)]
pub(crate) struct Approvals(PathBuf);

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct StoredApproval {
    version: u32,
    asked_at_ms: u64,
    /// The request, as the handler got it.
    pub request: Value,
    pub place: Place,
}

/// Shows that a turn waits for this approval, until it is dropped. The call stays stored then.
pub(crate) struct Waiting {
    approvals: Approvals,
    call: PathBuf,
    _lock: File,
}

impl Approvals {
    pub(crate) fn of(record: &Record) -> Self {
        Self(record.folder().join(FOLDER))
    }

    /// The waiting calls of every session in a home, oldest first.
    pub(crate) fn list_all(home: &Path) -> Result<Vec<StoredApproval>> {
        let record = Record::of(home, "");
        let mut found = Vec::new();
        for folder in entries(record.folder().parent().unwrap_or(home))? {
            match Self(folder.join(FOLDER)).list() {
                Ok(listed) => found.extend(listed),
                // One damaged record must not hide the other sessions' calls.
                Err(error) => tracing::warn!(%error, "approvals were left out of the list"),
            }
        }
        found.sort_by_key(|stored| stored.asked_at_ms);
        Ok(found)
    }

    /// Oldest first.
    pub(crate) fn list(&self) -> Result<Vec<StoredApproval>> {
        let mut found = Vec::new();
        for path in entries(&self.0)? {
            if path.extension() == Some(CALL.as_ref()) {
                found.extend(read(&path)?);
            }
        }
        found.sort_by_key(|stored| stored.asked_at_ms);
        Ok(found)
    }

    /// Stores a call durably.
    pub(crate) fn add(&self, id: &str, request: Value, place: Place) -> Result<Waiting> {
        let stored = StoredApproval {
            version: VERSION,
            asked_at_ms: millis(SystemTime::now()),
            request,
            place,
        };
        let call = self.path_of(id)?;
        create_private(&self.0)?;
        let mut file = tempfile::NamedTempFile::new_in(&self.0)?;
        file.write_all(&serde_json::to_vec(&stored)?)?;
        file.as_file().sync_data()?;
        // Shared, since Windows lets nobody read a file under an exclusive lock.
        file.as_file().lock_shared()?;
        let lock = file.persist(&call).map_err(io::Error::from)?;
        self.sync()?;
        Ok(Waiting {
            approvals: self.clone(),
            call,
            _lock: lock,
        })
    }

    /// Whether a turn, in any process, still waits for this approval.
    pub(crate) fn is_awaited(&self, id: &str) -> Result<bool> {
        // Looking takes the lock for a moment, and another who looks would take that for a turn.
        let _alone = self.lock(id)?;
        self.is_locked(id)
    }

    fn is_locked(&self, id: &str) -> Result<bool> {
        let file = if_found(File::open(self.path_of(id)?))?;
        let file = file.ok_or_else(|| Error::ApprovalNotFound(id.into()))?;
        Ok(try_lock(file)?.is_none())
    }

    /// Leaves a decision for the turn that waits. It is false if none does.
    pub(crate) fn offer(&self, id: &str, denial: &Denial) -> Result<bool> {
        let decision = self.path_of(id)?.with_extension(DECISION);
        let _alone = self.lock(id)?;
        if !self.is_locked(id)? {
            return Ok(false);
        }
        if decision.exists() {
            return Err(Error::ApprovalNotFound(id.into()));
        }
        replace(&decision, &serde_json::to_vec(denial)?)?;
        Ok(true)
    }

    pub(crate) fn get(&self, id: &str) -> Result<StoredApproval> {
        read(&self.path_of(id)?)?.ok_or_else(|| Error::ApprovalNotFound(id.into()))
    }

    /// Removes a call, for the one caller that may then run it.
    pub(crate) fn take(&self, id: &str) -> Result<StoredApproval> {
        let call = self.path_of(id)?;
        let _alone = self.lock(id)?;
        let stored = self.get(id)?;
        self.spend(&call)?;
        Ok(stored)
    }

    pub(crate) fn may_have_any(&self) -> bool {
        self.0.try_exists().unwrap_or(true)
    }

    /// Lets every call lapse.
    pub(crate) fn clear(&self) -> io::Result<()> {
        crate::files::remove(&self.0)
    }

    /// An id comes from outside, so only a well-formed one becomes a file's name.
    fn path_of(&self, id: &str) -> Result<PathBuf> {
        let name = Uuid::try_parse(id).map_err(|_| Error::ApprovalNotFound(id.into()))?;
        Ok(self.0.join(format!("{}.{CALL}", name.simple())))
    }

    /// Keeps other answers out while one is being recorded.
    fn lock(&self, id: &str) -> Result<File> {
        let file = if_found(open_lock(&self.0.join("lock")))?;
        let file = file.ok_or_else(|| Error::ApprovalNotFound(id.into()))?;
        file.lock()?;
        Ok(file)
    }

    fn spend(&self, call: &Path) -> io::Result<()> {
        fs::remove_file(call)?;
        if_found(fs::remove_file(call.with_extension(DECISION)))?;
        // After a power cut, a call that has run must not be waiting again.
        self.sync()
    }

    fn sync(&self) -> io::Result<()> {
        if cfg!(unix) {
            File::open(&self.0)?.sync_all()?;
        }
        Ok(())
    }
}

impl Waiting {
    pub(crate) fn has_offer(&self) -> bool {
        self.call.with_extension(DECISION).exists()
    }

    /// Ends the wait with a decision that was offered, or else with `own`. With neither, the call
    /// stays stored.
    pub(crate) fn settle(self, id: &str, own: Option<Denial>) -> Result<Option<Denial>> {
        let alone = self.approvals.lock(id)?;
        let offered = if_found(fs::read(self.call.with_extension(DECISION)))?;
        let offered = offered.map(|bytes| serde_json::from_slice(&bytes));
        let decision = offered.transpose()?.or(own);
        if decision.is_some() {
            self.approvals.spend(&self.call)?;
        }
        // In this order, so that no offer is made to a turn that has stopped looking.
        drop((self, alone));
        Ok(decision)
    }
}

fn read(path: &Path) -> Result<Option<StoredApproval>> {
    Ok(read_versioned(path, VERSION)?)
}
