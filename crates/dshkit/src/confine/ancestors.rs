//! The sessions from which a fork has its uploads.
//!
//! The model is told each upload's path, so a new path would cost a fork the prompt cache from that
//! message on. A fork therefore sees its own copies where its ancestors have theirs, too.

use std::path::{Path, PathBuf};
use std::{fs, io};

use super::machine::children;
use super::table::CAN_MOVE;
use crate::files::create_private;

pub(super) const UPLOADS: &str = "attachments";
/// In a session's private folder: the names of those ancestors' folders, oldest first.
const LIST: &str = "ancestors";

/// The uploads folders of the ancestors of the session that has this private folder.
pub(super) fn upload_folders(private: &Path) -> Vec<PathBuf> {
    let names = names(private);
    let names = (names.lines()).filter(|name| name.bytes().all(|byte| byte.is_ascii_hexdigit()));
    Vec::from_iter(names.map(|name| private.with_file_name(name).join(UPLOADS)))
}

/// Notes where a new fork's uploads come from.
pub(super) fn inherit(source: &Path, fork: &Path) -> io::Result<()> {
    let mut names = names(source);
    // Otherwise the list would grow with each edit of a chat.
    if has_more(&source.join(UPLOADS), &upload_folders(source)) {
        names += &format!("{}\n", source.file_name().unwrap_or_default().display());
    }
    if !CAN_MOVE || names.is_empty() || fork.join(LIST).exists() {
        return Ok(());
    }
    create_private(fork)?;
    fs::write(fork.join(LIST), names)
}

fn names(private: &Path) -> String {
    fs::read_to_string(private.join(LIST)).unwrap_or_default()
}

/// Whether `own` is or holds a file that none of `others` has in the same place.
fn has_more(own: &Path, others: &[PathBuf]) -> bool {
    if own.is_file() {
        return !others.iter().any(|other| other.exists());
    }
    children(own).any(|child| {
        let name = child.file_name().unwrap_or_default();
        let others = Vec::from_iter(others.iter().map(|other| other.join(name)));
        has_more(&child, &others)
    })
}
