//! What a git repository says about which files count.
//!
//! Its files are read as data. The `git` program is never run, since a repository's settings can
//! make it run others.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

/// No list of patterns or of tracked files is anywhere near this large.
const MAX_BYTES: u64 = 256 << 20;

pub(crate) struct Repository {
    pub(crate) work_tree: PathBuf,
    /// Holds the index. Each linked work tree has its own.
    own: PathBuf,
    /// Holds the settings.
    common: PathBuf,
    /// The paths in the index, sorted.
    tracked: OnceLock<Vec<Vec<u8>>>,
}

impl Repository {
    /// The repository whose work tree starts at `folder`.
    pub(crate) fn at(folder: &Path) -> Option<Self> {
        let mut own = folder.join(".git");
        if !own.is_dir() {
            own = folder.join(text(&own).strip_prefix("gitdir:")?.trim());
        }
        own.join("HEAD").exists().then(|| Self {
            work_tree: folder.into(),
            common: own.join(text(&own.join("commondir")).trim()),
            own,
            tracked: OnceLock::new(),
        })
    }

    /// The repository whose work tree holds `folder`.
    pub(crate) fn around(folder: &Path) -> Option<Self> {
        folder.ancestors().find_map(Self::at)
    }

    pub(crate) fn uses_sha256(&self) -> bool {
        setting(&self.common.join("config"), "objectformat").as_deref() == Some("sha256")
    }

    /// The patterns that hold throughout the work tree: the user's, then the repository's.
    pub(crate) fn excludes(&self) -> Vec<u8> {
        let home = std::env::home_dir().unwrap_or_default();
        let xdg = std::env::var_os("XDG_CONFIG_HOME").filter(|folder| !folder.is_empty());
        let xdg = xdg.map_or(home.join(".config"), PathBuf::from).join("git");
        let configs = [
            self.common.join("config"),
            home.join(".gitconfig"),
            xdg.join("config"),
        ];
        let named = configs
            .iter()
            .find_map(|file| setting(file, "excludesfile"));
        let global = named.map_or(xdg.join("ignore"), |path| match path.strip_prefix("~/") {
            Some(rest) => home.join(rest),
            None => self.work_tree.join(path),
        });
        [read(&global), read(&self.common.join("info/exclude"))].join(&b'\n')
    }

    /// Whether the index holds this path of the work tree, or one below it.
    pub(crate) fn tracks(&self, path: &[u8]) -> bool {
        let tracked = self.tracked.get_or_init(|| {
            let id_bytes = if self.uses_sha256() { 32 } else { 20 };
            index_paths(&read(&self.own.join("index")), id_bytes).unwrap_or_default()
        });
        let first_from =
            |start: &[u8]| tracked.get(tracked.partition_point(|path| &path[..] < start));
        let inside = [path, b"/"].concat();
        first_from(path).is_some_and(|found| found == path)
            || first_from(&inside).is_some_and(|found| found.starts_with(&inside))
    }
}

/// The bytes of a regular file, and none for anything else.
pub(super) fn read(path: &Path) -> Vec<u8> {
    let attempt = || {
        let path = fs::canonicalize(path).ok()?;
        let dir = super::dir::Dir::open(path.parent()?).ok()?;
        let name = path.file_name()?.as_encoded_bytes();
        dir.content(name, &dir.stamp(name).ok()?, MAX_BYTES).ok()
    };
    attempt().unwrap_or_default()
}

fn text(path: &Path) -> String {
    String::from_utf8_lossy(&read(path)).into_owned()
}

fn setting(config: &Path, key: &str) -> Option<String> {
    crate::git_config::setting(&text(config), key)
}

/// Reads versions 2 to 4 of the format that `git help gitformat-index` describes.
fn index_paths(index: &[u8], id_bytes: usize) -> Option<Vec<Vec<u8>>> {
    const HAS_MORE_FLAGS: u8 = 0x40;
    let number = |at: usize| Some(u32::from_be_bytes(*index.get(at..)?.first_chunk()?));
    let (version, count) = (number(4)?, number(8)?);
    let mut paths: Vec<Vec<u8>> = Vec::new();
    let mut start = 12;
    let mut total = 0;
    for _ in 0..count {
        let flags = start + 40 + id_bytes;
        let mut at = flags
            + if index.get(flags)? & HAS_MORE_FLAGS == 0 {
                2
            } else {
                4
            };
        let mut shared: &[u8] = &[];
        if version == 4 {
            // The path repeats the last one, less this many bytes.
            let mut dropped = usize::from(index.get(at)? & 0x7f);
            while index.get(at)? & 0x80 != 0 {
                at += 1;
                dropped =
                    dropped.checked_add(1)?.checked_mul(128)? | usize::from(index.get(at)? & 0x7f);
            }
            at += 1;
            let last = paths.last().map_or(&[][..], Vec::as_slice);
            shared = &last[..last.len().checked_sub(dropped)?];
        }
        let end = at + memchr::memchr(0, index.get(at..)?)?;
        let path = [shared, &index[at..end]].concat();
        total += path.len() as u64;
        (total <= MAX_BYTES).then_some(())?;
        paths.push(path);
        start += match version {
            4 => end + 1 - start,
            _ => (end + 1 - start).next_multiple_of(8),
        };
    }
    Some(paths)
}
