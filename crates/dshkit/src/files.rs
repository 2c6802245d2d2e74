//! File handling that several parts share.

use std::fs::{self, DirBuilder, File, TryLockError};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::time::{SystemTime, UNIX_EPOCH};

use serde::Serialize;
use serde::de::DeserializeOwned;

pub(crate) fn millis(time: SystemTime) -> u64 {
    time.duration_since(UNIX_EPOCH)
        .unwrap_or_default()
        .as_millis() as u64
}

/// `None` in place of the error that there is no such file.
pub(crate) fn if_found<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        result => result.map(Some),
    }
}

/// The entries of a folder, which has none if it is missing.
pub(crate) fn entries(folder: &Path) -> io::Result<Vec<PathBuf>> {
    let entries = if_found(fs::read_dir(folder))?.into_iter().flatten();
    entries.map(|entry| Ok(entry?.path())).collect()
}

/// Makes a folder that only this user can enter, and its parents.
pub(crate) fn create_private(folder: &Path) -> io::Result<()> {
    let mut builder = DirBuilder::new();
    #[cfg(unix)]
    std::os::unix::fs::DirBuilderExt::mode(&mut builder, 0o700);
    builder.recursive(true).create(folder)
}

/// Replaces a file in one step, which a power cut leaves done or undone.
pub(crate) fn replace(path: &Path, bytes: &[u8]) -> io::Result<()> {
    let mut file = tempfile::NamedTempFile::new_in(path.parent().unwrap_or(path))?;
    file.write_all(bytes)?;
    file.as_file().sync_data()?;
    file.persist(path)?;
    Ok(())
}

/// Removes whatever is at `path`, following no link. The agent's tools may have left folders in it
/// that cannot be written or read.
pub fn remove(path: &Path) -> io::Result<()> {
    let removed = match if_found(path.symlink_metadata())? {
        None => return Ok(()),
        Some(meta) if meta.is_dir() => fs::remove_dir_all(path),
        Some(_) => fs::remove_file(path),
    };
    #[cfg(unix)]
    if removed
        .as_ref()
        .is_err_and(|error| error.kind() == io::ErrorKind::PermissionDenied)
    {
        let mut folders = vec![path.to_owned()];
        while let Some(folder) = folders.pop() {
            if folder.symlink_metadata()?.is_dir() {
                fs::set_permissions(&folder, std::os::unix::fs::PermissionsExt::from_mode(0o700))?;
                folders.extend(entries(&folder)?);
            }
        }
        return fs::remove_dir_all(path);
    }
    if_found(removed).map(drop)
}

pub(crate) fn open_lock(path: &Path) -> io::Result<File> {
    File::options()
        .read(true)
        .write(true)
        .create(true)
        .truncate(false)
        .open(path)
}

/// The file, locked until it is closed, or `None` if someone else has it locked.
pub(crate) fn try_lock(file: File) -> io::Result<Option<File>> {
    match file.try_lock() {
        Ok(()) => Ok(Some(file)),
        Err(TryLockError::WouldBlock) => Ok(None),
        Err(TryLockError::Error(error)) => Err(error),
    }
}

/// Reads a JSON file with a `version` field, which is looked at first, since a later version may
/// have any shape. `None` if there is no file.
pub(crate) fn read_versioned<T: DeserializeOwned>(
    path: &Path,
    known: u32,
) -> io::Result<Option<T>> {
    let Some(bytes) = if_found(fs::read(path))? else {
        return Ok(None);
    };
    let stored: serde_json::Value = serde_json::from_slice(&bytes).unwrap_or_default();
    match stored["version"].as_u64() {
        Some(version) if version > known.into() => Err(unreadable(path, true)),
        _ => (serde_json::from_value(stored).map(Some)).map_err(|_| unreadable(path, false)),
    }
}

fn unreadable(path: &Path, is_newer: bool) -> io::Error {
    let problem = if is_newer {
        "needs a newer dshkit"
    } else {
        "is damaged"
    };
    io::Error::new(
        io::ErrorKind::InvalidData,
        format!("{} {problem}", path.display()),
    )
}

/// The version of the checkpoints' binary files, which is their first byte.
const BINARY_VERSION: u8 = 1;

pub(crate) fn encode(value: &impl Serialize) -> io::Result<Vec<u8>> {
    postcard::to_extend(value, vec![BINARY_VERSION]).map_err(io::Error::other)
}

pub(crate) fn decode<T: DeserializeOwned>(path: &Path) -> io::Result<T> {
    match fs::read(path)?.split_first() {
        Some((&BINARY_VERSION, body)) if let Ok(value) = postcard::from_bytes(body) => Ok(value),
        first => Err(unreadable(
            path,
            first.is_some_and(|(&version, _)| version > BINARY_VERSION),
        )),
    }
}

/// Whether `path` still names this open file. A lock on one that has been removed guards nothing.
pub(crate) fn is_at(file: &File, path: &Path) -> bool {
    let (Ok(_open), Ok(_named)) = (file.metadata(), path.metadata()) else {
        return false;
    };
    cfg_select! {
        unix => std::os::unix::fs::MetadataExt::ino(&_open) == std::os::unix::fs::MetadataExt::ino(&_named),
        _ => true,
    }
}
