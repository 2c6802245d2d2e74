//! The contents of many files, one after another in a single file.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::path::Path;
use std::sync::Mutex;

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use crate::background::lock;

/// A place in a pack.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Span {
    start: u64,
    pub(crate) length: u64,
}

/// Bytes in a pack. Two are equal if the bytes are, wherever they lie.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct Content {
    span: Span,
    digest: [u8; 32],
}

impl PartialEq for Content {
    fn eq(&self, other: &Self) -> bool {
        self.digest == other.digest
    }
}

impl Content {
    pub(crate) fn is(&self, bytes: &[u8]) -> bool {
        Sha256::digest(bytes)[..] == self.digest
    }
}

/// Only ever appended to, so other processes can read it without a file lock. One process writes at a time.
pub(crate) struct Pack(Mutex<File>);

impl Pack {
    pub(crate) fn open(path: &Path) -> io::Result<Self> {
        let mut options = File::options();
        let file = options.read(true).append(true).create(true).open(path)?;
        Ok(Self(Mutex::new(file)))
    }

    /// A pack with no name, which goes when it is dropped or the process dies.
    pub(crate) fn temporary(folder: &Path) -> io::Result<Self> {
        Ok(Self(Mutex::new(tempfile::tempfile_in(folder)?)))
    }

    pub(crate) fn size(&self) -> io::Result<u64> {
        Ok(lock(&self.0).metadata()?.len())
    }

    pub(crate) fn append(&self, bytes: &[u8]) -> io::Result<Span> {
        let mut file = lock(&self.0);
        let start = file.seek(SeekFrom::End(0))?;
        file.write_all(bytes)?;
        let length = bytes.len() as u64;
        Ok(Span { start, length })
    }

    pub(crate) fn read(&self, span: Span) -> io::Result<Vec<u8>> {
        let mut file = lock(&self.0);
        file.seek(SeekFrom::Start(span.start))?;
        let mut bytes = Vec::new();
        if (&mut *file).take(span.length).read_to_end(&mut bytes)? as u64 != span.length {
            return Err(damaged());
        }
        Ok(bytes)
    }

    pub(crate) fn put(&self, bytes: &[u8]) -> io::Result<Content> {
        Ok(Content {
            span: self.append(bytes)?,
            digest: Sha256::digest(bytes).into(),
        })
    }

    pub(crate) fn get(&self, content: &Content) -> io::Result<Vec<u8>> {
        Some(self.read(content.span)?)
            .filter(|bytes| content.is(bytes))
            .ok_or_else(damaged)
    }

    pub(crate) fn sync(&self) -> io::Result<()> {
        lock(&self.0).sync_data()
    }
}

fn damaged() -> io::Error {
    io::Error::new(
        io::ErrorKind::InvalidData,
        "a checkpoint's stored contents are damaged",
    )
}
