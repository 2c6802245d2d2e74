//! A clean copy of a task's folder for each attempt.

mod files;
mod git;

use std::fs;
use std::io;
use std::path::{Path, PathBuf};

/// Copies `source` to the new folder `target`, without the `hidden` paths, which are canonical.
///
/// A repository is copied as a clone would have it: without ignored files, and here without any
/// commit but one, so that the agent cannot find the answer in a later one.
pub fn make(
    source: &Path,
    commit: Option<&str>,
    target: &Path,
    hidden: &[PathBuf],
) -> io::Result<()> {
    let source = source.canonicalize()?;
    fs::create_dir_all(target)?;
    let tree = files::Tree {
        source: &source,
        target,
        hidden,
    };
    if commit.is_none() && !source.join(".git").exists() {
        return tree.copy(Path::new(""));
    }
    git::clone_one_commit(&source, commit, target)?;
    if commit.is_none() {
        for file in git::unignored_files(&source)? {
            tree.copy_with_parents(&file)?;
        }
    }
    let inside = hidden
        .iter()
        .filter_map(|path| path.strip_prefix(&source).ok());
    git::forget(target, inside.filter(|path| *path != Path::new("")))
}

/// Lays the contents of `source` over `target`, in which an agent has worked.
pub fn lay_over(source: &Path, target: &Path) -> io::Result<()> {
    let tree = files::Tree {
        source: &source.canonicalize()?,
        target,
        hidden: &[],
    };
    tree.copy(Path::new(""))
}
