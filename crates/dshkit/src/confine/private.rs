//! The folder in which a session keeps what is its alone.
//!
//! | Within it | Holds | The agent may |
//! |---|---|---|
//! | `tmp`, `home` | its `/tmp` and `HOME` | write |
//! | `tools` | Cargo's home, and the packages that it has fetched | write, in parts |
//! | `attachments`, `spill` | uploads, and output that was too long to show | read |
//! | `stage`, `cache` | a file tool's work in progress, and scaled images | not see |
//! | `ancestors` | the sessions from which a fork has its uploads | not see |

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use super::ancestors::{self, UPLOADS};
use super::machine::{children, real_if_made};
use super::table::{Access, CAN_MOVE, Table};
use crate::files::{create_private, remove};

const SCRATCH: &str = "private to the session";

pub(super) struct Private {
    folder: PathBuf,
    /// Held if the folder is no session's, and so is to go with this value.
    scratch_lock: Option<File>,
}

impl Private {
    /// A session's, by its real path. Nothing is made until it is needed.
    pub(super) fn at(folder: PathBuf) -> Self {
        Self {
            folder,
            scratch_lock: None,
        }
    }

    /// A new one in `parent`. It also clears away those that killed processes left there.
    pub(super) fn scratch(parent: &Path) -> io::Result<Self> {
        create_private(parent)?;
        // One at a time, so that none is taken for abandoned before it has its lock.
        let one_at_a_time = File::create(parent.join("lock"))?;
        one_at_a_time.lock()?;
        for other in children(parent) {
            if File::open(other.join("lock")).is_ok_and(|lock| lock.try_lock().is_ok()) {
                let _ = remove(&other);
            }
        }
        let folder = tempfile::tempdir_in(parent)?.keep();
        let lock = File::create(folder.join("lock"))?;
        lock.lock()?;
        Ok(Self {
            folder: real_if_made(folder),
            scratch_lock: Some(lock),
        })
    }

    pub(super) fn path(&self, name: &str) -> PathBuf {
        self.folder.join(name).components().collect()
    }

    /// Adds its parts, and returns the path of the temporary folder as the session sees it.
    pub(super) fn add_entries(&self, table: &mut Table) -> PathBuf {
        let (tmp, usual) = (self.path("tmp"), Path::new("/tmp"));
        // The host may have granted its own /tmp.
        let is_free = table.covering(usual).is_none_or(|(path, _)| path != usual);
        let seen_at = if CAN_MOVE && is_free { usual } else { &tmp };
        table.place(seen_at, &tmp, Access::Private, SCRATCH);
        table.set(&self.path("home"), Access::Private, SCRATCH);
        for name in [UPLOADS, "spill"] {
            table.set(
                &self.path(name),
                Access::Read,
                "its uploads and long output",
            );
        }
        for earlier in ancestors::upload_folders(&self.folder) {
            table.place(&earlier, &self.path(UPLOADS), Access::Read, "its uploads");
        }
        seen_at.into()
    }

    /// Makes its parts, with the `files` that a new home starts with. That is done before the first
    /// command and never again, so no link of the agent's can be in the way. Says whether it did.
    pub(super) fn prepare(
        &self,
        files: impl FnOnce() -> Vec<(String, String)>,
    ) -> io::Result<bool> {
        let done = self.path("tools/ready");
        if done.exists() {
            return Ok(false);
        }
        for name in ["tmp", "home/.npm", UPLOADS, "spill", "tools/cargo"] {
            create_private(&self.path(name))?;
        }
        for (name, text) in files() {
            let path = self.path(&name);
            if !text.is_empty() && !path.exists() {
                create_private(path.parent().unwrap_or(&self.folder))?;
                fs::write(path, text)?;
            }
        }
        fs::write(done, "").map(|()| true)
    }

    /// Removes the parts that the agent may write to.
    pub(super) fn clear(&self) {
        // `tools` goes first, since it holds the mark that the others are there.
        for name in ["tools", "tmp", "home"] {
            let _ = remove(&self.path(name));
        }
    }
}

impl Drop for Private {
    fn drop(&mut self) {
        if self.scratch_lock.take().is_some() {
            let _ = remove(&self.folder);
        }
    }
}

pub(super) fn link(target: &Path, path: &Path) -> io::Result<()> {
    cfg_select! {
        unix => std::os::unix::fs::symlink(target, path),
        _ => std::os::windows::fs::symlink_dir(target, path),
    }
}
