//! Copying trees of files, without following a link in them.

use std::fs;
use std::io;
use std::path::{Path, PathBuf};

use dshkit::remove_tree;

pub struct Tree<'a> {
    pub source: &'a Path,
    pub target: &'a Path,
    pub hidden: &'a [PathBuf],
}

impl Tree<'_> {
    /// Copies what is at `path` below the source, and replaces what is in its way.
    pub fn copy(&self, path: &Path) -> io::Result<()> {
        let (from, to) = (self.source.join(path), self.target.join(path));
        let named =
            |error: io::Error| io::Error::new(error.kind(), format!("{}: {error}", from.display()));
        if path != Path::new("") && self.hidden.contains(&from) {
            return Ok(());
        }
        let kind = fs::symlink_metadata(&from).map_err(named)?.file_type();
        let is_merged = kind.is_dir() && fs::symlink_metadata(&to).is_ok_and(|old| old.is_dir());
        if !is_merged {
            remove_tree(&to)?;
        }
        if kind.is_dir() {
            fs::create_dir_all(&to)?;
            for entry in fs::read_dir(&from).map_err(named)? {
                self.copy(&path.join(entry?.file_name()))?;
            }
        } else if kind.is_symlink() {
            // A link that leads into the original must lead into the copy.
            let link = fs::read_link(&from)?;
            let inner = link
                .strip_prefix(self.source)
                .map(|rest| self.target.join(rest));
            symlink(&inner.unwrap_or(link), &to).map_err(named)?;
        } else if kind.is_file() && !path.ends_with(".git") {
            // A `.git` file would lead git back to the original's repository. Where the file
            // system can, this shares the blocks instead of writing them again.
            fs::copy(&from, &to).map_err(named)?;
        }
        Ok(())
    }

    /// [`copy`](Self::copy) for a path from a list, which may be stale or lie in a hidden folder.
    pub fn copy_with_parents(&self, path: &Path) -> io::Result<()> {
        let from = self.source.join(path);
        let is_hidden =
            |hidden: &PathBuf| from.starts_with(hidden) && !self.source.starts_with(hidden);
        // A listed folder may have become a link since git last looked.
        let is_behind_link = || {
            (path.ancestors().skip(1))
                .any(|above| self.source.join(above).components().as_path().is_symlink())
        };
        if self.hidden.iter().any(is_hidden)
            || fs::symlink_metadata(&from).is_err()
            || is_behind_link()
        {
            return Ok(());
        }
        fs::create_dir_all(self.target.join(path.parent().unwrap_or(path)))?;
        // Git lists a submodule or a nested clone as one folder, with all that it ignores in it.
        if !from.components().as_path().is_symlink() && from.join(".git").exists() {
            return super::make(&from, None, &self.target.join(path), self.hidden);
        }
        self.copy(path)
    }
}

fn symlink(leads_to: &Path, link: &Path) -> io::Result<()> {
    cfg_select! {
        unix => std::os::unix::fs::symlink(leads_to, link),
        _ => {
            if link.with_file_name(leads_to).is_dir() {
                std::os::windows::fs::symlink_dir(leads_to, link)
            } else {
                std::os::windows::fs::symlink_file(leads_to, link)
            }
        }
    }
}
