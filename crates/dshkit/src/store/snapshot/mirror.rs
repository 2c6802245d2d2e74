//! A folder's copy on disk, which all sessions in that folder share.
//!
//! It spares each new session copying the whole folder. It is only a cache: what a turn changed is
//! kept with its session, so the mirror can be removed at any time.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use super::copy::FolderCopy;
use super::pack::Pack;
use super::scan::Tree;
use crate::files;

const LOCK: &str = "lock";
const TREE: &str = "tree";
const CONTENTS: &str = "contents";
/// Old contents may take this much more room than the present ones before the mirror starts afresh.
const SLACK_BYTES: u64 = 16 << 20;

pub(crate) struct Mirror(pub(crate) PathBuf);

impl Mirror {
    /// Brings the mirror up to date with `root`, and ties that state to the folder `pin`. There it
    /// outlasts both this process and any later change to the mirror.
    pub(crate) fn update(
        &self,
        root: &Path,
        skipped: &[PathBuf],
        pin: &Path,
    ) -> io::Result<FolderCopy> {
        let _lock = self.lock()?;
        let mut copy = FolderCopy::load(&self.0, root, skipped);
        if !copy.as_ref().is_ok_and(is_compact) {
            files::remove(&self.0.join(TREE))?;
            files::remove(&self.0.join(CONTENTS))?;
            copy = FolderCopy::new(
                root,
                skipped,
                Tree::default(),
                Pack::open(&self.0.join(CONTENTS))?,
            );
        }
        let mut copy = copy?;
        if copy.refresh()? {
            copy.pack.sync()?;
            // A power cut may leave this torn, which costs only a new copy.
            let draft = self.0.join("draft");
            fs::write(&draft, files::encode(&copy.tree)?)?;
            fs::rename(draft, self.0.join(TREE))?;
        }
        for name in [CONTENTS, TREE] {
            let (from, to) = (self.0.join(name), pin.join(name));
            fs::hard_link(&from, &to).or_else(|_| fs::copy(from, to).map(drop))?;
        }
        Ok(copy)
    }

    pub(crate) fn remove(&self) -> io::Result<()> {
        if !self.0.exists() {
            return Ok(());
        }
        let _lock = self.lock()?;
        // The rename takes the whole mirror away at once from those who wait for the lock.
        let doomed = self.0.with_extension("old");
        files::remove(&doomed)?;
        let renamed = fs::rename(&self.0, &doomed);
        files::remove(if renamed.is_ok() { &doomed } else { &self.0 })
    }

    fn lock(&self) -> io::Result<File> {
        let path = self.0.join(LOCK);
        loop {
            files::create_private(&self.0)?;
            let Some(file) = files::if_found(files::open_lock(&path))? else {
                continue;
            };
            file.lock()?;
            if files::is_at(&file, &path) {
                return Ok(file);
            }
        }
    }
}

fn is_compact(copy: &FolderCopy) -> bool {
    let entries = copy
        .tree
        .folders
        .values()
        .flat_map(|listing| &listing.entries);
    let live: u64 = entries
        .filter_map(|entry| entry.saved)
        .map(|span| span.length)
        .sum();
    (copy.pack.size()).is_ok_and(|size| (live..=2 * live + SLACK_BYTES).contains(&size))
}

impl FolderCopy {
    /// The copy of `root` that a mirror or a pin holds.
    pub(crate) fn load(from: &Path, root: &Path, skipped: &[PathBuf]) -> io::Result<Self> {
        let tree = files::decode(&from.join(TREE))?;
        Self::new(root, skipped, tree, Pack::open(&from.join(CONTENTS))?)
    }
}
