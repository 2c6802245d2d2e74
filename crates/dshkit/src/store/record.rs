//! A session's private folder, and the file in it that says how the session is restricted.

use std::io;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::digest::digest_name;
use crate::error::{Error, Result};
use crate::files;
use crate::protocol::refusal::disk_error;
use crate::settings::Settings;

const VERSION: u32 = 1;
const FILE: &str = "record.json";

/// The record of a root session. It need not exist yet.
#[derive(Clone, Debug)]
pub(crate) struct Record {
    id: String,
    folder: PathBuf,
}

/// What still holds when a session is continued without it. It never has a key.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
pub(crate) struct Restrictions {
    pub settings: Settings,
    /// A closure cannot be stored, only the fact that one guarded the tools.
    pub before_tool_hook: bool,
    /// It was given a `base_url`, so its history may not be meant for the harness's endpoint.
    pub own_endpoint: bool,
}

#[derive(Serialize, Deserialize)]
struct Contents<R> {
    version: u32,
    id: String,
    restrictions: R,
}

impl Record {
    pub(crate) fn of(home: &Path, id: &str) -> Self {
        Self {
            id: id.into(),
            folder: home.join("dshkit").join("sessions").join(digest_name(id)),
        }
    }

    pub(crate) fn folder(&self) -> &Path {
        &self.folder
    }

    /// Makes the folder, which only this user can enter.
    pub(crate) fn create_folder(&self) -> io::Result<()> {
        files::create_private(&self.folder)
    }

    /// On Windows the runtime's lock on a session is not one that dshkit can test, so an open
    /// session holds this file too.
    pub(super) fn lock_file(&self) -> Option<PathBuf> {
        cfg!(windows).then(|| self.folder.join("lock"))
    }

    /// Keeps the session from being deleted or rewound while the result is held.
    pub(crate) fn hold(&self) -> io::Result<Option<std::fs::File>> {
        let hold = |path: PathBuf| {
            let file = files::open_lock(&path)?;
            file.lock_shared().map(|()| file)
        };
        self.lock_file().map(hold).transpose()
    }

    /// `None` if there is no record. One that cannot be read is an error, since opening the
    /// session without it would lift its restrictions.
    pub(crate) fn read(&self) -> Result<Option<Restrictions>> {
        let bytes = match std::fs::read(self.folder.join(FILE)) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
            read => read.map_err(|error| self.unusable("read", error))?,
        };
        let contents: Contents<serde_json::Value> =
            serde_json::from_slice(&bytes).map_err(|error| self.unusable("read", error))?;
        if contents.version != VERSION {
            let cause = format!("its version is {}; use a newer dshkit", contents.version);
            return Err(self.unusable("read", cause));
        }
        let restrictions = serde_json::from_value(contents.restrictions);
        restrictions.map_err(|error| self.unusable("read", error))
    }

    /// Replaces the file in one step.
    pub(crate) fn write(&self, restrictions: &Restrictions) -> Result<()> {
        let contents = serde_json::to_vec(&Contents {
            version: VERSION,
            id: self.id.clone(),
            restrictions,
        })?;
        let write = || -> io::Result<()> {
            self.create_folder()?;
            files::replace(&self.folder.join(FILE), &contents)?;
            // The log must not outlast what restricts it.
            if cfg!(unix) && *restrictions != Restrictions::default() {
                for folder in self.folder.ancestors().take(2) {
                    std::fs::File::open(folder)?.sync_all()?;
                }
            }
            Ok(())
        };
        write().map_err(|error| disk_error(&self.unusable("written", error).to_string()))
    }

    /// Removes the folder and all that is in it.
    pub(crate) fn remove(&self) -> io::Result<()> {
        files::remove(&self.folder)
    }

    fn unusable(&self, action: &str, cause: impl std::fmt::Display) -> Error {
        Error::Io(io::Error::other(format!(
            "the record of session {:?}, {}, cannot be {action}: {cause}",
            self.id,
            self.folder.join(FILE).display()
        )))
    }
}
