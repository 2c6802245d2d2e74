//! The repository of a copy. Git is run on it only before the agent has been there.

use std::ffi::OsStr;
use std::io;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use dshkit::remove_tree;

/// No hook or background process of the user's runs, and a commit needs no identity or key.
const OPTIONS: [&str; 8] = [
    "core.hooksPath=/dev/null",
    "core.fsmonitor=false",
    "gc.auto=0",
    "maintenance.auto=false",
    "commit.gpgSign=false",
    "user.name=dshkit",
    "user.email=dshkit@localhost",
    "fetch.unpackLimit=1",
];

fn git(folder: &Path, args: &[&str], last: Option<&OsStr>) -> io::Result<Vec<u8>> {
    let mut command = Command::new("git");
    command.arg("-C").arg(folder).arg("--literal-pathspecs");
    command.args(OPTIONS.iter().flat_map(|option| ["-c", option]));
    // A hook that starts a batch has these set to its own repository.
    for name in [
        "GIT_DIR",
        "GIT_WORK_TREE",
        "GIT_INDEX_FILE",
        "GIT_OBJECT_DIRECTORY",
    ] {
        command.env_remove(name);
    }
    let ran = command.args(args).args(last).stdin(Stdio::null()).output();
    let ran = ran.map_err(|error| {
        io::Error::new(
            io::ErrorKind::Unsupported,
            format!("copying a repository needs git: {error}"),
        )
    })?;
    if ran.status.success() {
        return Ok(ran.stdout);
    }
    let said = String::from_utf8_lossy(&ran.stderr);
    Err(io::Error::other(format!(
        "git {}: {}",
        args[0],
        said.trim()
    )))
}

fn ask(folder: &Path, args: &[&str]) -> io::Result<String> {
    let answer = git(folder, &[&["rev-parse"], args].concat(), None)?;
    Ok(String::from_utf8_lossy(&answer).trim_suffix('\n').into())
}

fn init(folder: &Path, object_format: &str) -> io::Result<()> {
    let args = [
        "init",
        "-q",
        "--template=",
        "--initial-branch=main",
        "--object-format",
        object_format,
    ];
    git(folder, &args, None).map(drop)
}

/// Makes `target` a repository with one commit of `source`, and shares no file with it. A `commit`
/// is checked out. With none, the commit is `HEAD`, and the files are left to the caller.
pub fn clone_one_commit(source: &Path, commit: Option<&str>, target: &Path) -> io::Result<()> {
    if !ask(source, &["--show-prefix"])?.is_empty() {
        let problem = "a folder that is copied at a commit must be the top of its repository";
        return Err(io::Error::other(problem));
    }
    init(target, &ask(source, &["--show-object-format"])?)?;
    let name = format!("{}^{{commit}}", commit.unwrap_or("HEAD"));
    let id = match (
        ask(source, &["--verify", "--end-of-options", &name]),
        commit,
    ) {
        (Ok(id), _) => id,
        (Err(_), Some(commit)) => {
            return Err(io::Error::other(format!("it has no commit {commit:?}")));
        }
        // Nothing has been committed yet.
        (Err(_), None) => return Ok(()),
    };
    let origin = ask(source, &["--absolute-git-dir"])?;
    let fetch = [
        "fetch",
        "-q",
        "--depth=1",
        "--no-tags",
        "--no-write-fetch-head",
        &origin,
        &id,
    ];
    git(target, &fetch, None)?;
    let mode = if commit.is_some() {
        "--hard"
    } else {
        "--mixed"
    };
    git(target, &["reset", "-q", mode, &id], None).map(drop)
}

/// The tracked files of a repository, and the others that it does not ignore.
pub fn unignored_files(folder: &Path) -> io::Result<Vec<PathBuf>> {
    let list = git(
        folder,
        &[
            "ls-files",
            "-z",
            "--cached",
            "--others",
            "--exclude-standard",
        ],
        None,
    )?;
    let path = |name: &[u8]| {
        cfg_select! {
            unix => PathBuf::from(<OsStr as std::os::unix::ffi::OsStrExt>::from_bytes(name)),
            _ => PathBuf::from(&*String::from_utf8_lossy(name)),
        }
    };
    Ok((list
        .split(|&byte| byte == 0)
        .filter(|name| !name.is_empty())
        .map(path))
    .collect())
}

/// If the copy's commit holds any of `paths`, replaces it with one that never did.
pub fn forget<'a>(copy: &Path, paths: impl Iterator<Item = &'a Path>) -> io::Result<()> {
    let mut was_tracked = false;
    for path in paths {
        if !git(copy, &["ls-files", "--"], Some(path.as_ref()))?.is_empty() {
            remove_tree(&copy.join(path))?;
            was_tracked = true;
        }
    }
    if was_tracked {
        let object_format = ask(copy, &["--show-object-format"])?;
        remove_tree(&copy.join(".git"))?;
        init(copy, &object_format)?;
        git(copy, &["add", "--all", "--force"], None)?;
        git(
            copy,
            &["commit", "-q", "--allow-empty", "--message=Start"],
            None,
        )?;
    }
    Ok(())
}
