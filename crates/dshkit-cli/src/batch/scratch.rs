//! A batch's temporary folder, which holds the copies and what set-ups and checks are given.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

const PREFIX: &str = "dshkit-batch-";
/// Locked for as long as the folder's batch lives.
const LOCK: &str = "lock";

/// It is removed when dropped, or else by the next batch.
pub struct Scratch {
    path: PathBuf,
    _lock: File,
}

impl Scratch {
    pub fn new() -> io::Result<Self> {
        let mut builder = tempfile::Builder::new();
        #[cfg(unix)]
        builder.permissions(std::os::unix::fs::PermissionsExt::from_mode(0o700));
        let path = builder.prefix(PREFIX).tempdir()?.keep().canonicalize()?;
        // The file gets its name once it is locked, so that no other batch finds it free.
        let draft = path.join("draft");
        let lock = File::create(&draft)?;
        lock.lock()?;
        fs::rename(draft, path.join(LOCK))?;
        Ok(Self { path, _lock: lock })
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Removes the folders of this user's batches that were killed.
    pub fn sweep(&self) -> io::Result<()> {
        for entry in fs::read_dir(std::env::temp_dir())? {
            let entry = entry?;
            if !entry
                .file_name()
                .as_encoded_bytes()
                .starts_with(PREFIX.as_bytes())
            {
                continue;
            }
            #[cfg(unix)]
            {
                use std::os::unix::fs::MetadataExt;
                if entry.metadata().ok().map(|found| found.uid())
                    != Some(self.path.metadata()?.uid())
                {
                    continue;
                }
            }
            let lock = File::options().write(true).open(entry.path().join(LOCK));
            if lock.is_ok_and(|lock| lock.try_lock().is_ok()) {
                let _ = clear(&entry.path());
            }
        }
        Ok(())
    }
}

/// The lock goes last, so that a removal that is cut short is taken up again.
fn clear(folder: &Path) -> io::Result<()> {
    if !folder.is_symlink() {
        for entry in fs::read_dir(folder)? {
            let entry = entry?;
            if entry.file_name() != LOCK {
                dshkit::remove_tree(&entry.path())?;
            }
        }
    }
    dshkit::remove_tree(folder)
}

impl Drop for Scratch {
    fn drop(&mut self) {
        let _ = clear(&self.path);
    }
}
