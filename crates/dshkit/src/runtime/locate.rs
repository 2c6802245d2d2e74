//! Which executable to run.

use std::ffi::OsString;
use std::io;
use std::path::PathBuf;

use super::cache::Cache;
use super::platform::Build;
use super::{Config, VERSION};
use crate::{Error, Result};

/// The runtime that `config` would launch, as an absolute path.
///
/// That is the first of [`Config::dsh_bin`], the variable `DSH_RUNTIME_BIN`, and the copy that
/// [`install`](super::install()) put in the cache. Blank values count as unset.
///
/// # Errors
///
/// [`Error::RuntimeNotFound`] if there is none of these. [`Error::Io`] if the one that is named
/// is not an executable file; another is never used in its place.
pub fn find(config: &Config) -> Result<PathBuf> {
    let configured = config.dsh_bin.as_ref().filter(|bin| !bin.trim().is_empty());
    if let Some(bin) = configured {
        return executable(bin.into(), "Config::dsh_bin", config);
    }
    if let Some(bin) = config.var("DSH_RUNTIME_BIN") {
        return executable(bin, "DSH_RUNTIME_BIN", config);
    }
    let cache = Cache::locate(config)?;
    Build::for_this_machine()
        .and_then(|build| build.complete_in(&build.folder(&cache)))
        .ok_or_else(|| {
            Error::RuntimeNotFound(format!(
                "no dsh runtime was found. Run `dshkit install` or call \
                 dshkit::runtime::install(), or {}",
                other_routes()
            ))
        })
}

/// The ways to get a runtime without the installer, as the end of a sentence.
pub(super) fn other_routes() -> String {
    format!(
        "set DSH_RUNTIME_BIN (or Config::dsh_bin) to one of these:\n  \
         - the executable from `python -m pip install deepseek-harness-runtime-bin=={VERSION}`\n  \
         - `dsh` from `npm install -g @deepseek-ai/dsh`, at the same version\n  \
         - a build of https://github.com/deepseek-ai/deepseek-harness"
    )
}

/// Resolves `bin` as a shell would, before the launch changes folder. On Windows that includes
/// `PATHEXT`, which finds the `dsh.cmd` that npm makes.
fn executable(bin: OsString, setting: &str, config: &Config) -> Result<PathBuf> {
    let here = std::env::current_dir().unwrap_or_default();
    let found = which::which_in(&bin, config.var("PATH"), here).map_err(|_| {
        let message = format!("{setting} names {bin:?}, which is not an executable file");
        io::Error::new(io::ErrorKind::NotFound, message)
    })?;
    Ok(std::path::absolute(found)?)
}
