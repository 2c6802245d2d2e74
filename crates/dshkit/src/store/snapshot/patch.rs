//! Writes changes in the format that `git apply` takes.

use std::fmt::Write;
use std::io;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use sha2::Digest;
use similar::{Algorithm, DiffOp};

use super::change::{Change, Version};
use super::dir::{from_path, join, to_path};
use super::git::Repository;
use super::pack::Pack;
use crate::digest::hex;
use crate::protocol::ChangedFile;

const CONTEXT_LINES: usize = 3;
/// After this long on one file, the diff settles for a longer patch that is just as right.
const DIFF_TIME: Duration = Duration::from_secs(1);
const LINK_MODE: u32 = 0o120000;

/// Changes to a folder's files.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Patch {
    /// The patch, as `git apply` takes it. A file that is not UTF-8 text is a binary hunk.
    pub text: String,
    /// The files that changed, by path.
    pub files: Vec<ChangedFile>,
    /// What changed but is not in the text: it is too large, unreadable, or no ordinary file.
    pub not_covered: Vec<PathBuf>,
}

/// What the repository that will apply a patch expects of it.
#[derive(Default)]
pub(crate) struct Style {
    /// The folder's path in the work tree.
    pub(crate) prefix: Vec<u8>,
    pub(crate) sha256: bool,
}

impl Style {
    pub(crate) fn of(folder: &Path) -> Self {
        let in_repository = || {
            let folder = folder.canonicalize().ok()?;
            let repository = Repository::around(&folder)?;
            Some(Self {
                prefix: from_path(folder.strip_prefix(&repository.work_tree).ok()?),
                sha256: repository.uses_sha256(),
            })
        };
        in_repository().unwrap_or_default()
    }
}

/// A file as git sees it.
#[derive(PartialEq)]
struct Blob {
    mode: u32,
    bytes: Vec<u8>,
}

impl Patch {
    pub(crate) fn of(changes: &[Change], pack: &Pack, style: &Style) -> io::Result<Self> {
        let blob = |version: Version| {
            let (mode, content) = match version {
                Version::File { mode, content } if mode & 0o100 == 0 => (0o100644, content),
                Version::File { content, .. } => (0o100755, content),
                Version::Link { target } => (LINK_MODE, target),
                _ => return Ok(None),
            };
            pack.get(&content).map(|bytes| Some(Blob { mode, bytes }))
        };
        let mut patch = Self::default();
        for change in changes {
            patch.files.extend(change.of_file());
            if !change.is_covered() {
                patch.not_covered.push(to_path(&change.path));
                continue;
            }
            let path = join(&style.prefix, &change.path);
            let mut write = |old, new| write_file(&mut patch.text, &path, old, new, style);
            let written = match (blob(change.before)?, blob(change.after)?) {
                (old, new) if old == new => Ok(()),
                (Some(old), Some(new)) if (old.mode == LINK_MODE) != (new.mode == LINK_MODE) => {
                    write(Some(old), None).and(write(None, Some(new)))
                }
                (old, new) => write(old, new),
            };
            written.map_err(io::Error::other)?;
        }
        Ok(patch)
    }
}

fn write_file(
    out: &mut String,
    path: &[u8],
    old: Option<Blob>,
    new: Option<Blob>,
    style: &Style,
) -> std::fmt::Result {
    let (a, b) = (quoted("a/", path), quoted("b/", path));
    writeln!(out, "diff --git {a} {b}")?;
    let mut same_mode = String::new();
    match [&old, &new].map(|blob| blob.as_ref().map(|blob| blob.mode)) {
        [Some(old), Some(new)] if old == new => write!(same_mode, " {old:o}")?,
        [Some(old), Some(new)] => writeln!(out, "old mode {old:o}\nnew mode {new:o}")?,
        [Some(old), None] => writeln!(out, "deleted file mode {old:o}")?,
        [None, new] => writeln!(out, "new file mode {:o}", new.unwrap_or_default())?,
    }
    let [old, new] = [old, new].map(|blob| blob.map(|blob| blob.bytes));
    if old == new {
        return Ok(());
    }
    let [old_id, new_id] = [&old, &new].map(|bytes| match style.sha256 {
        true => object_id::<sha2::Sha256>(bytes.as_deref()),
        false => object_id::<sha1::Sha1>(bytes.as_deref()),
    });
    let label = |bytes: &Option<_>, name: String| match bytes {
        None => "/dev/null".into(),
        // The tab tells `patch` where a name with spaces ends.
        Some(_) if name.contains(' ') => name + "\t",
        Some(_) => name,
    };
    let (a, b) = (label(&old, a), label(&new, b));
    let [old, new] = [old, new].map(Option::unwrap_or_default);
    let (Some(old_text), Some(new_text)) = (as_text(&old), as_text(&new)) else {
        writeln!(out, "index {old_id}..{new_id}{same_mode}\nGIT binary patch")?;
        // The old bytes are there for `git apply --reverse`.
        return write_binary(out, &new).and(write_binary(out, &old));
    };
    writeln!(out, "index {old_id:.12}..{new_id:.12}{same_mode}")?;
    if old == new {
        return Ok(());
    }
    writeln!(out, "--- {a}\n+++ {b}")?;
    write_hunks(out, old_text, new_text)
}

fn as_text(bytes: &[u8]) -> Option<&str> {
    str::from_utf8(bytes)
        .ok()
        .filter(|text| !text.contains('\0'))
}

fn object_id<D: Digest>(bytes: Option<&[u8]>) -> String {
    let Some(bytes) = bytes else {
        return "00".repeat(<D as Digest>::output_size());
    };
    let hash = D::new_with_prefix(format!("blob {}\0", bytes.len())).chain_update(bytes);
    hex(&hash.finalize())
}

/// A path as git writes it: in C's quotes, unless it is plain ASCII.
fn quoted(side: &str, path: &[u8]) -> String {
    let escape = |&byte: &u8| match byte {
        b'"' | b'\\' => format!("\\{}", char::from(byte)),
        b' '..=b'~' => char::from(byte).into(),
        _ => format!("\\{byte:03o}"),
    };
    let escaped: String = path.iter().map(escape).collect();
    match escaped.len() == path.len() {
        true => format!("{side}{escaped}"),
        false => format!("\"{side}{escaped}\""),
    }
}

fn write_hunks(out: &mut String, old: &str, new: &str) -> std::fmt::Result {
    // A carriage return is part of its line, as it is for git.
    let [old, new] = [old, new].map(|text| text.split_inclusive('\n').collect::<Vec<_>>());
    let deadline = Some(Instant::now() + DIFF_TIME);
    let edits = similar::capture_diff_slices_deadline(Algorithm::Myers, &old, &new, deadline);
    // How many more lines the new text has so far. An edit's place on its other side is not exact.
    let mut growth = 0;
    for hunk in similar::group_diff_ops(edits, CONTEXT_LINES) {
        let old_count: usize = hunk.iter().map(|edit| edit.old_range().len()).sum();
        let new_count: usize = hunk.iter().map(|edit| edit.new_range().len()).sum();
        let mut old_ranges = hunk.iter().map(DiffOp::old_range);
        let start = old_ranges
            .find(|lines| !lines.is_empty())
            .map_or(0, |lines| lines.start);
        let old_line = start + usize::from(old_count > 0);
        let new_line = start.saturating_add_signed(growth) + usize::from(new_count > 0);
        growth += new_count as isize - old_count as isize;
        writeln!(out, "@@ -{old_line},{old_count} +{new_line},{new_count} @@")?;
        for line in hunk.iter().flat_map(|edit| edit.iter_changes(&old, &new)) {
            write!(out, "{}{}", line.tag(), line.value())?;
            if !line.value().ends_with('\n') {
                out.push_str("\n\\ No newline at end of file\n");
            }
        }
    }
    Ok(())
}

/// Deflated, then in git's base 85, on lines that each start with a letter for their length.
fn write_binary(out: &mut String, bytes: &[u8]) -> std::fmt::Result {
    const DIGITS: &[u8; 85] =
        b"0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz!#$%&()*+-;<=>?@^_`{|}~";
    writeln!(out, "literal {}", bytes.len())?;
    for line in miniz_oxide::deflate::compress_to_vec_zlib(bytes, 1).chunks(52) {
        out.push(DIGITS[9 + line.len()].into());
        for group in line.chunks(4) {
            let mut padded = [0; 4];
            padded[..group.len()].copy_from_slice(group);
            let digit = |place| u32::from_be_bytes(padded) / 85_u32.pow(place) % 85;
            out.extend(
                (0..5)
                    .rev()
                    .map(|place| char::from(DIGITS[digit(place) as usize])),
            );
        }
        out.push('\n');
    }
    writeln!(out)
}
