//! dshkit's cache folder: the installed runtime and the files that a launch loads.

use std::fs;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use etcetera::BaseStrategy;

use super::Config;
use crate::files::create_private;
use crate::{Error, Result};

const VARIABLE: &str = "DSHKIT_CACHE_DIR";

#[derive(Clone, Debug)]
pub(super) struct Cache(PathBuf);

impl Cache {
    pub(super) fn locate(config: &Config) -> Result<Self> {
        if let Some(folder) = config.var(VARIABLE) {
            return Ok(Self(std::path::absolute(folder)?));
        }
        let user = etcetera::choose_base_strategy()
            .map_err(|_| Error::Config(format!("this user has no home folder; set {VARIABLE}")))?;
        Ok(Self(user.cache_dir().join("dshkit")))
    }

    pub(super) fn path(&self, name: &str) -> PathBuf {
        self.0.join(name)
    }

    /// Creates the folder `name`. It holds code that will run, so only this user may reach it.
    pub(super) fn folder(&self, name: &str) -> Result<PathBuf> {
        let folder = self.path(name);
        create_private(&folder)
            .and_then(|()| secure(&self.0, &folder))
            .map_err(|error| unusable(&folder, &error))?;
        Ok(folder)
    }
}

/// Where the cache is. It need not exist.
pub(crate) fn cache_folder(config: &Config) -> Result<PathBuf> {
    Ok(Cache::locate(config)?.0)
}

/// Makes `path` hold `content`. A process that reads it meanwhile never sees a part.
pub(super) fn write(path: &Path, content: &str) -> Result<()> {
    let is_current = || fs::read(path).is_ok_and(|found| found == content.as_bytes());
    let replace = || -> io::Result<()> {
        let folder = path.parent().ok_or(io::ErrorKind::InvalidInput)?;
        create_private(folder)?;
        let mut file = tempfile::NamedTempFile::new_in(folder)?;
        file.write_all(content.as_bytes())?;
        file.persist(path)?;
        Ok(())
    };
    if is_current() {
        return Ok(());
    }
    match replace() {
        // Windows refuses to replace a file that a faster process has written and opened.
        Err(error) if !is_current() => Err(unusable(path, &error)),
        _ => Ok(()),
    }
}

/// Checks that no other user can change `folder`, or swap it for another within `root`.
#[cfg(unix)]
fn secure(root: &Path, folder: &Path) -> io::Result<()> {
    use std::os::unix::fs::{MetadataExt, PermissionsExt};

    const OTHERS_WRITE: u32 = 0o002;
    const STICKY: u32 = 0o1000;
    let refuse = |reason| Err(io::Error::new(io::ErrorKind::PermissionDenied, reason));
    if fs::metadata(root)?.mode() & (OTHERS_WRITE | STICKY) == OTHERS_WRITE {
        return refuse("every user can write to the cache folder");
    }
    let found = fs::metadata(folder)?;
    if found.uid() != rustix::process::geteuid().as_raw() {
        return refuse("it belongs to another user");
    }
    if found.mode() & 0o077 != 0 {
        fs::set_permissions(folder, fs::Permissions::from_mode(0o700))?;
    }
    Ok(())
}

/// A folder under the user's profile inherits an access list that admits no other user.
#[cfg(windows)]
fn secure(_root: &Path, _folder: &Path) -> io::Result<()> {
    Ok(())
}

fn unusable(path: &Path, error: &io::Error) -> Error {
    let message = format!(
        "cannot use {}: {error}; set {VARIABLE} to a folder of your own",
        path.display()
    );
    io::Error::new(error.kind(), message).into()
}
