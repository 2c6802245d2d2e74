//! Fetching the pinned runtime through `pip` or `uv`, so that the user's own index, proxy and
//! certificates apply.

use std::env::consts::{ARCH, OS};
use std::fmt;
use std::fs::{self, File, TryLockError};
use std::io;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::Duration;

use tokio::process::Command;
use tokio::sync::mpsc;

use super::cache::Cache;
use super::locate::{find, other_routes};
use super::platform::{Build, FOLDER};
use super::secrets::Secrets;
use super::{Config, VERSION};
use crate::{Error, Result, background};

const STAGING_PREFIX: &str = "staging-";

/// What [`install_with_progress`] is about to do. `Display` gives a line for the user.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum InstallStep {
    /// Wait for another process that is installing the runtime.
    Waiting,
    /// Download, verify and unpack the package.
    Downloading {
        /// `pip` or `uv`.
        tool: &'static str,
    },
    /// Move the files into the cache.
    Finishing,
}

impl fmt::Display for InstallStep {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Waiting => f.write_str("Waiting for another install of the dsh runtime"),
            Self::Downloading { tool } => {
                write!(
                    f,
                    "Downloading the dsh runtime {VERSION} with {tool} (about 95 MB)"
                )
            }
            Self::Finishing => f.write_str("Moving the dsh runtime into place"),
        }
    }
}

/// Puts the pinned runtime in the user's cache, unless it is there, and returns its executable.
///
/// It needs `pip` or `uv`, and accepts only a package with a pinned digest. Any number of
/// processes may call it at once: one downloads, and none sees a partial copy.
///
/// # Errors
///
/// [`Error::Install`], with the cause and the other ways to get a runtime.
pub async fn install() -> Result<PathBuf> {
    install_with_progress(|_| {}).await
}

/// [`install`], reporting each step. An installed runtime gives no step.
pub async fn install_with_progress(report: impl Fn(InstallStep)) -> Result<PathBuf> {
    install_for(&Config::default(), report).await
}

/// The runtime that `config` would launch, which is installed first if there is none.
///
/// It goes to the cache where [`find`] looks for `config`. A runtime that is named but missing is
/// an error, as it is there.
pub async fn find_or_install(config: &Config, report: impl Fn(InstallStep)) -> Result<PathBuf> {
    match find(config) {
        Err(Error::RuntimeNotFound(_)) => install_for(config, report).await,
        found => found,
    }
}

async fn install_for(config: &Config, report: impl Fn(InstallStep)) -> Result<PathBuf> {
    let cache = Cache::locate(config);
    let (sender, mut steps) = mpsc::unbounded_channel();
    let work = background::spawn(async move {
        let send = |step| sender.send(step).unwrap_or_default();
        tokio::select! {
            installed = ensure_installed(cache?, &send) => installed,
            () = sender.closed() => Err(Error::Cancelled),
        }
    });
    while let Some(step) = steps.recv().await {
        report(step);
    }
    work.await.map_err(io::Error::from)?.map_err(|cause| {
        let cause = Secrets::new([], None).scrub(&cause.to_string());
        Error::Install(format!(
            "could not install the dsh runtime: {cause}\nTo do without the installer, {}",
            other_routes()
        ))
    })
}

async fn ensure_installed(cache: Cache, report: &impl Fn(InstallStep)) -> Result<PathBuf> {
    let build = Build::for_this_machine()
        .ok_or_else(|| Error::Install(format!("none is published for {OS} on {ARCH}")))?;
    let target = build.folder(&cache);
    if let Some(program) = build.complete_in(&target) {
        return Ok(program);
    }
    let parent = cache.folder(FOLDER)?;
    let _lock = lock(&parent.join("lock"), report).await?;
    if build.complete_in(&target).is_none() {
        remove_abandoned_staging(&parent)?;
        let staging = tempfile::TempDir::with_prefix_in(STAGING_PREFIX, &parent)?;
        let unpacked = download(build, staging.path(), report).await?;
        report(InstallStep::Finishing);
        let target = target.clone();
        crate::background::unblock(move || publish(build, &unpacked, &target)).await?;
    }
    (build.complete_in(&target))
        .ok_or_else(|| Error::Install(format!("{} is incomplete", target.display())))
}

/// Polls, because a blocking wait could not be cancelled.
async fn lock(path: &Path, report: &impl Fn(InstallStep)) -> io::Result<File> {
    let file = File::create(path)?;
    let mut waiting = Some(InstallStep::Waiting);
    loop {
        match file.try_lock() {
            Ok(()) => return Ok(file),
            Err(TryLockError::Error(error)) => return Err(error),
            Err(TryLockError::WouldBlock) => waiting.take().map_or((), report),
        }
        tokio::time::sleep(Duration::from_millis(100)).await;
    }
}

/// Frees the space of installs that were killed. The lock shows that none is running.
fn remove_abandoned_staging(parent: &Path) -> io::Result<()> {
    for entry in fs::read_dir(parent)?.flatten() {
        if (entry.file_name().to_string_lossy()).starts_with(STAGING_PREFIX) {
            let _ = fs::remove_dir_all(entry.path());
        }
    }
    Ok(())
}

struct Installer {
    name: &'static str,
    /// Ways to start it. The first that works is used.
    commands: &'static [&'static [&'static str]],
    /// The package runs no Python, so these also lift its demand for a recent one.
    install: &'static [&'static str],
    /// The option that asks for this build's wheel. Left alone, the tool would pick the one that
    /// suits its Python, which may be an Intel one on an Arm machine.
    platform: fn(&Build) -> String,
}

const INSTALLERS: [Installer; 2] = [
    Installer {
        name: "pip",
        commands: &[
            &["python3", "-m", "pip"],
            &["python", "-m", "pip"],
            &["py", "-m", "pip"],
            &["pip3"],
            &["pip"],
        ],
        install: &[
            "install",
            "--ignore-requires-python",
            "--no-user",
            "--no-compile",
            "--no-input",
            "--disable-pip-version-check",
        ],
        platform: |build| format!("--platform={}", build.pip_platform),
    },
    Installer {
        name: "uv",
        commands: &[&["uv"]],
        install: &[
            "pip",
            "install",
            "--python-version=3.12",
            "--link-mode=copy",
        ],
        platform: |build| format!("--python-platform={}", build.uv_platform),
    },
];

const PINNED: [&str; 5] = [
    "--requirement=requirements.txt",
    "--require-hashes",
    "--only-binary=:all:",
    "--no-deps",
    "--target=package",
];

/// Unpacks the wheel in `staging`, and returns the folder with the executable.
async fn download(build: &Build, staging: &Path, report: &impl Fn(InstallStep)) -> Result<PathBuf> {
    let digest = build.digest;
    let requirement = format!("deepseek-harness-runtime-bin=={VERSION} --hash=sha256:{digest}\n");
    fs::write(staging.join("requirements.txt"), requirement)?;

    let mut failures = Vec::new();
    for Installer {
        name,
        commands,
        install,
        platform,
    } in INSTALLERS
    {
        let Some(command) = first_working(commands, staging).await else {
            continue;
        };
        report(InstallStep::Downloading { tool: name });
        let platform = platform(build);
        let arguments = [command, install, &PINNED, &[&platform]].concat();
        // pip adds the option to the platforms that the user configured, unless this replaces them.
        let mut installer = command_in(staging, &arguments);
        let output = installer
            .env("PIP_PLATFORM", build.pip_platform)
            .output()
            .await?;
        if output.status.success() {
            return Ok(staging.join("package/deepseek_harness_runtime/runtime"));
        }
        let stderr = String::from_utf8_lossy(&output.stderr);
        let lines: Vec<_> = stderr.trim().lines().collect();
        let last = lines[lines.len().saturating_sub(12)..].join("\n  ");
        failures.push(format!("{name} failed:\n  {last}"));
    }
    Err(Error::Install(if failures.is_empty() {
        "neither pip nor uv is on PATH".into()
    } else {
        failures.join("\n")
    }))
}

async fn first_working<'a>(commands: &[&'a [&'a str]], folder: &Path) -> Option<&'a [&'a str]> {
    for &command in commands {
        let output = command_in(folder, &[command, &["--version"]].concat())
            .output()
            .await;
        if output.is_ok_and(|output| output.status.success()) {
            return Some(command);
        }
    }
    None
}

/// Runs in `folder`, so that `python -m` imports nothing from the caller's current folder.
fn command_in(folder: &Path, words: &[&str]) -> Command {
    let mut command = Command::new(words[0]);
    command
        .args(&words[1..])
        .current_dir(folder)
        .env("PIP_REQUIRE_VIRTUALENV", "false")
        // uv assumes an older macOS than the wheels are made for.
        .env("MACOSX_DEPLOYMENT_TARGET", "14.0")
        .stdin(Stdio::null())
        .kill_on_drop(true);
    command
}

/// Moves a whole, flushed copy to `target` in one step.
fn publish(build: &Build, unpacked: &Path, target: &Path) -> io::Result<()> {
    for program in build.programs(unpacked) {
        // Windows flushes only a handle that may write. Elsewhere such a handle, inherited by a
        // concurrent fork, would make the file too busy to run.
        let mut options = File::options();
        let file = options.read(true).write(cfg!(windows)).open(&program);
        file.and_then(|file| file.sync_all()).map_err(|error| {
            io::Error::new(error.kind(), format!("{}: {error}", program.display()))
        })?;
    }
    if target.exists() {
        fs::remove_dir_all(target)?;
    }
    fs::rename(unpacked, target)
}
