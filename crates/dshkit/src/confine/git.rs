//! The repository of a session's folder: what a commit needs, less what the host's git would run.
//!
//! The folder is the agent's to write, so nothing in it is believed. A repository elsewhere is
//! granted only if that repository names the folder.

use std::fs;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use super::machine::{children, name_of};
use super::mirrors::without_logins;
use super::table::{Access, real_path};
use super::variables::Variables;
use crate::git_config;

pub(super) const GUARDED: &str = "git's hooks and settings, which the host runs later";
const REPOSITORY: &str = "the folder's repository";

/// The user's settings that decide what a commit holds and whose it is.
const KEPT_SETTINGS: &str = "user.name user.email author.name author.email committer.name \
    committer.email init.defaultbranch core.autocrlf core.eol core.safecrlf safe.directory \
    pull.rebase pull.ff filter.lfs.clean filter.lfs.smudge filter.lfs.process filter.lfs.required \
    http.proxy";

pub(super) type Entries = Vec<(PathBuf, Access, &'static str)>;

/// The entries for the repository of `folder`, which is a real path. One that merely encloses it is
/// looked for only below `ceiling`.
pub(super) fn entries(folder: &Path, ceiling: Option<&Path>) -> Entries {
    let mut entries = Entries::new();
    let is_allowed =
        |top: &&Path| *top == folder || ceiling.is_some_and(|home| !home.starts_with(top));
    let mut tops = folder.ancestors().take_while(is_allowed);
    let Some(top) = tops.find(|top| top.join(".git").symlink_metadata().is_ok()) else {
        return entries;
    };
    let marker = top.join(".git");
    let common = if is_plain(&marker) && marker.is_dir() {
        Some(marker)
    } else {
        guard(&marker, &mut entries);
        linked(top, &mut entries)
    };
    let Some(common) = common else {
        return entries;
    };
    if top != folder {
        // Without the rest of the work tree, git would take its files for deleted.
        entries.push((top.into(), Access::Read, REPOSITORY));
    }
    // Husky and its like keep the hooks in the work tree.
    let hooks =
        setting(&common, "hookspath").map(|path| top.join(path).components().collect::<PathBuf>());
    if let Some(hooks) = hooks.filter(|hooks| hooks.starts_with(folder) && hooks != folder) {
        // Husky's hooks in `_` only call those in the folder above.
        let above = hooks
            .parent()
            .filter(|above| name_of(&hooks) == "_" && *above != folder);
        guard(above.unwrap_or(&hooks), &mut entries);
    }
    entries.push((common.clone(), Access::Write, REPOSITORY));
    guard_repository(&common, &mut entries);
    entries
}

/// The repository that has `top` as one of its worktrees or submodules.
fn linked(top: &Path, entries: &mut Entries) -> Option<PathBuf> {
    let follow = |from: &Path, path: &str| real_path(&from.join(path.trim())).ok();
    let own = follow(top, read(&top.join(".git"))?.strip_prefix("gitdir:")?)?;
    if own.starts_with(top) {
        return None;
    }
    if let Some(back) = read(&own.join("gitdir")) {
        let worktrees = own
            .parent()
            .filter(|parent| name_of(parent) == "worktrees")?;
        let common = worktrees.parent().filter(|common| is_repository(common))?;
        let named = own.join(back.trim());
        if name_of(&named) != ".git" || real_path(named.parent()?).ok()? != top {
            return None;
        }
        entries.push((own.clone(), Access::Write, REPOSITORY));
        for name in ["commondir", "gitdir", "config.worktree"] {
            guard(&own.join(name), entries);
        }
        return Some(common.into());
    }
    let names_top = follow(&own, &setting(&own, "worktree")?)? == top;
    (names_top && is_repository(&own) && !top.starts_with(&own)).then_some(own)
}

fn guard_repository(repository: &Path, entries: &mut Entries) {
    for name in ["config", "config.worktree", "worktrees"] {
        guard(&repository.join(name), entries);
    }
    // If it is missing, the agent must not be the one to make it.
    let hooks = repository.join("hooks");
    if !hooks.is_symlink() {
        entries.push((hooks, Access::Read, GUARDED));
    }
    guard_submodules(&repository.join("modules"), entries);
}

/// A submodule's name may hold slashes, so its repository lies at any depth.
fn guard_submodules(folder: &Path, entries: &mut Entries) {
    if !is_plain(folder) {
        return;
    }
    if is_repository(folder) {
        return guard_repository(folder, entries);
    }
    for inner in children(folder) {
        guard_submodules(&inner, entries);
    }
}

fn guard(path: &Path, entries: &mut Entries) {
    if is_plain(path) {
        entries.push((path.into(), Access::Read, GUARDED));
    }
}

/// Whether `path` exists and no link leads to it.
fn is_plain(path: &Path) -> bool {
    path.to_str().is_some() && real_path(path).is_ok_and(|real| real == path)
}

fn is_repository(folder: &Path) -> bool {
    folder.join("HEAD").is_file() && folder.join("objects").is_dir()
}

fn setting(repository: &Path, name: &str) -> Option<String> {
    git_config::setting(&read(&repository.join("config"))?, name)
}

/// Reads a file that an agent may have made a link, a pipe, or huge.
pub(super) fn read(path: &Path) -> Option<String> {
    const LONGEST: u64 = 8 << 20;
    path.symlink_metadata().ok().filter(fs::Metadata::is_file)?;
    let mut options = fs::File::options();
    #[cfg(unix)]
    {
        use rustix::fs::OFlags;
        let flags = (OFlags::NONBLOCK | OFlags::NOFOLLOW).bits().cast_signed();
        std::os::unix::fs::OpenOptionsExt::custom_flags(&mut options, flags);
    }
    let mut bytes = Vec::new();
    let file = options.read(true).open(path).ok()?;
    file.take(LONGEST).read_to_end(&mut bytes).ok()?;
    Some(String::from_utf8_lossy(&bytes).into_owned())
}

/// The user's settings as they apply in `folder`, as the files for a private home: `config` and
/// `ignore`. Listing settings makes git run nothing.
pub(super) fn user_files(
    git: &Path,
    folder: &Path,
    environment: &Variables,
) -> [(&'static str, String); 2] {
    let listing = Command::new(git)
        .args(["config", "--list", "--show-scope", "--null"])
        .current_dir(folder)
        .envs(environment)
        .stderr(Stdio::null())
        .output()
        .map(|output| output.stdout)
        .unwrap_or_default();
    let listing = String::from_utf8_lossy(&listing);
    let fields: Vec<_> = listing.split('\0').collect();
    let home = Path::new(environment.get("HOME").map_or("", String::as_str));
    let mut ignore = home.join(".config/git/ignore");
    let mut config = String::new();
    for [scope, setting] in fields.as_chunks().0 {
        let Some((key, value)) = setting.split_once('\n') else {
            continue;
        };
        // The repository's own settings are the agent's to read, and may be the agent's work.
        if !["system", "global"].contains(scope) {
            continue;
        }
        if key == "core.excludesfile" {
            ignore = home.join(value.trim_prefix("~/"));
        } else if KEPT_SETTINGS.split_whitespace().any(|kept| kept == key)
            && let Some((section, name)) = key.rsplit_once('.')
        {
            let value = without_logins(value)
                .replace('\\', r"\\")
                .replace('"', "\\\"")
                .replace('\n', r"\n");
            config += &format!("[{section}]\n\t{name} = \"{value}\"\n");
        }
    }
    [
        ("config", config),
        ("ignore", fs::read_to_string(ignore).unwrap_or_default()),
    ]
}
