//! Removes all that is stored of a session.
//!
//! A session is marked before anything of it is removed, and an ephemeral one from its start. The
//! mark's owner keeps it locked, so an unlocked mark is work that a killed process left to do.

use std::collections::{BTreeSet, HashSet};
use std::fs::File;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::checkpoints::{Checkpoints, shared_mirror};
use super::layout::{Claim, Found, Store, check_root};
use super::log;
use crate::digest::digest_name;
use crate::error::{Error, Result};
use crate::files;

const VERSION: u32 = 1;
/// A new session has its record a moment before its log, and so before the runtime locks it.
const LOG_DELAY: Duration = Duration::from_secs(10);
/// Each session in a batch holds a few descriptors.
const BATCH: usize = 100;

/// Says that a session is to be deleted. Dropping it leaves that to a later process.
pub(crate) struct Mark {
    id: String,
    pub(crate) path: PathBuf,
    _lock: File,
}

#[derive(Serialize, Deserialize)]
struct Contents {
    version: u32,
    id: String,
    /// Another profile may keep its logs elsewhere.
    store: Store,
}

impl Mark {
    /// The session is to stay, or is gone.
    pub(crate) fn lift(self) -> io::Result<()> {
        files::remove(&self.path)
    }
}

struct Doomed {
    mark: Mark,
    folders: Vec<PathBuf>,
    found: Option<Found>,
    _claim: Claim,
}

impl Store {
    fn marks(&self) -> PathBuf {
        self.home.join("dshkit").join("to-delete")
    }

    pub(super) fn mark(&self, id: &str) -> Result<Mark> {
        let path = self.marks().join(digest_name(id));
        files::create_private(&self.marks())?;
        // It gets its name only once it is locked and whole.
        let mut draft = tempfile::NamedTempFile::new_in(self.marks())?;
        draft.as_file().lock()?;
        let contents = Contents {
            version: VERSION,
            id: id.into(),
            store: self.clone(),
        };
        draft.write_all(&serde_json::to_vec(&contents)?)?;
        match draft.persist_noclobber(&path) {
            Ok(lock) => Ok(Mark {
                id: id.into(),
                path,
                _lock: lock,
            }),
            Err(failed) if failed.error.kind() == io::ErrorKind::AlreadyExists => {
                Err(Error::SessionBusy(id.into()))
            }
            Err(failed) => Err(failed.error.into()),
        }
    }

    /// Marks an id that nothing is stored under. `None` if something is.
    pub(crate) fn mark_new(&self, id: &str) -> Result<Option<Mark>> {
        if self.record(id).folder().exists() || !self.folders_of(id)?.is_empty() {
            return Ok(None);
        }
        self.mark(id).map(Some)
    }

    /// Deletes the sessions that killed processes have left marked.
    pub(crate) fn sweep(&self) {
        for path in files::entries(&self.marks()).unwrap_or_default() {
            if let Err(error) = self.sweep_mark(&path) {
                tracing::warn!(%error, "a session that is marked for deletion is still there");
            }
        }
    }

    /// The same for one id, which is busy if it is still marked then.
    pub(crate) fn sweep_id(&self, id: &str) -> Result<bool> {
        let path = self.marks().join(digest_name(id));
        let was_marked = path.exists();
        self.sweep_mark(&path)?;
        if path.exists() {
            Err(Error::SessionBusy(id.into()))
        } else {
            Ok(was_marked)
        }
    }

    fn sweep_mark(&self, path: &Path) -> Result<()> {
        let Some(file) = files::if_found(File::options().read(true).write(true).open(path))? else {
            return Ok(());
        };
        let Ok(Contents {
            version: VERSION,
            id,
            store,
        }) = serde_json::from_reader(io::BufReader::new(&file))
        else {
            return Ok(());
        };
        // A home that was copied has marks that name the original.
        let root = store
            .root
            .strip_prefix(&store.home)
            .map_or(store.root.clone(), |root| self.home.join(root));
        let store = Store {
            root,
            ..self.clone()
        };
        if path.ends_with(digest_name(&id))
            && let Some(lock) = files::try_lock(file)?
            && files::is_at(&lock, path)
        {
            store.discard(Mark {
                id,
                path: path.into(),
                _lock: lock,
            })?;
        }
        Ok(())
    }

    /// Deletes a session that its owner has marked.
    pub(crate) fn discard(&self, mark: Mark) -> Result<()> {
        let claim = self.claim(&mark.id)?;
        let folders = self.folders_of(&mark.id)?;
        let found = folders.iter().find_map(|folder| self.found_in(folder));
        self.remove(vec![Doomed {
            mark,
            folders,
            found,
            _claim: claim,
        }])
    }

    /// Deletes a session that has had no prompt, and so has nothing but its log and record.
    pub(crate) fn discard_empty(&self, id: &str) -> Result<()> {
        let _claim = self.claim(id)?;
        for folder in self.folders_of(id)? {
            // A prompt can also come by way of the low-level client.
            if let Some(found) = self.found_in(&folder)
                && log::events(&log::read(&found.path)?.1)
                    .any(|(_, event)| event.kind == "turn/start")
            {
                return Ok(());
            }
            files::remove(&folder)?;
        }
        self.remove_projections(id)?;
        Ok(self.record(id).remove()?)
    }

    /// Deletes these sessions, and gives for each whether it could be.
    pub(crate) fn delete(&self, ids: &[String]) -> Result<Vec<Result<()>>> {
        let mut results = Vec::new();
        for batch in ids.chunks(BATCH) {
            let mut doomed = Vec::new();
            results.extend(
                batch
                    .iter()
                    .map(|id| self.doom(id).map(|session| doomed.extend(session))),
            );
            self.remove(doomed)?;
        }
        Ok(results)
    }

    /// `None` if an earlier deletion only had to be finished.
    fn doom(&self, id: &str) -> Result<Option<Doomed>> {
        if self.sweep_id(id)? {
            return Ok(None);
        }
        let claim = self.claim(id)?;
        let folders = self.folders_of(id)?;
        let found = folders.iter().find_map(|folder| self.found_in(folder));
        if let Some(found) = &found {
            check_root(&found.header)?;
        }
        if folders.is_empty() {
            let record = files::if_found(self.record(id).folder().metadata())?;
            let age = record
                .ok_or_else(|| Error::SessionNotFound(id.into()))?
                .modified()?
                .elapsed();
            if age.is_ok_and(|age| age < LOG_DELAY) {
                return Err(Error::SessionBusy(id.into()));
            }
        }
        if let Some(cwd) = found.as_ref().and_then(|found| found.header.cwd.as_ref()) {
            // It may hold what the session wrote. The next turn in that folder makes a new one.
            shared_mirror(&self.home, cwd).remove()?;
        }
        let mark = self.mark(id)?;
        Ok(Some(Doomed {
            mark,
            folders,
            found,
            _claim: claim,
        }))
    }

    /// Each part goes before whatever leads to it, so that a repeat after a kill finds the rest.
    fn remove(&self, sessions: Vec<Doomed>) -> Result<()> {
        let roots: Vec<_> = sessions
            .iter()
            .map(|session| match &session.found {
                Some(found) => (session.mark.id.as_str(), found.header.created_at),
                None => (session.mark.id.as_str(), 0),
            })
            .collect();
        let subagents = self.subagents_of(&roots)?;

        let mut shared = BTreeSet::new();
        let mut logs = HashSet::new();
        for found in sessions
            .iter()
            .flat_map(|session| &session.found)
            .chain(&subagents)
        {
            let (_, mut text) = log::read(&found.path)?;
            let record = self.record(&found.header.id);
            text += &Checkpoints::of(&self.home, &record, Path::new("")).rewound_text();
            shared.extend(self.shared_files(&text));
            logs.insert(&found.path);
        }
        if !shared.is_empty() {
            let others = self
                .folders(|_, _| ())?
                .into_iter()
                .filter_map(|folder| self.found_in(&folder));
            for other in others.filter(|other| !logs.contains(&other.path)) {
                let text = log::read(&other.path)
                    .map(|(_, text)| text)
                    .unwrap_or_default();
                shared = &shared - &self.shared_files(&text);
            }
            shared.iter().try_for_each(|path| files::remove(path))?;
        }

        for subagent in subagents.iter().rev() {
            self.remove_projections(&subagent.header.id)?;
            subagent.path.parent().map_or(Ok(()), files::remove)?;
        }
        for Doomed {
            mark,
            folders,
            _claim,
            ..
        } in sessions
        {
            self.remove_projections(&mark.id)?;
            folders
                .iter()
                .try_for_each(|folder| files::remove(folder))?;
            // The restrictions go last, so the log is never there without them.
            self.record(&mark.id).remove()?;
            mark.lift()?;
        }
        Ok(())
    }
}
