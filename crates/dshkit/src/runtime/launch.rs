//! Turning a [`Config`] into a command line and an environment.

use std::collections::HashMap;
use std::ffi::OsString;
use std::path::{Component, Path, PathBuf};
use std::{fmt, fs, io};

use super::cache::Cache;
use super::patches::Patches;
use super::secrets::{Secrets, hidden_values};
use super::{Config, find};
use crate::files::create_private;
use crate::{Error, Result};

/// Settings that the runtime no longer has. They never reach it.
pub(super) const REMOVED_VARIABLES: [&str; 3] =
    ["DSH_CORDIS_CONFIG", "DSH_SESSION_ROOT", "DSH_CWD"];

pub(crate) const KEY_VARIABLE: &str = "DEEPSEEK_API_KEY";
/// What a runtime with the bridge finds in place of the key, which the model connection adds.
const KEY_STAND_IN: &str = "dshkit-holds-the-key";

const EMPTY_FOLDER: &str = "empty";
const NODE_OPTIONS: &str = "NODE_OPTIONS";
/// `on` or `off`. The bridge reads it too.
const SHORTCUTS: &str = "DSHKIT_SHORTCUTS";

/// A runtime's command, for callers of the low-level client who compose their own.
#[derive(Clone, Default)]
pub struct LaunchSpec {
    /// The executable. No shell is involved.
    pub program: PathBuf,
    /// Its arguments.
    pub args: Vec<OsString>,
    /// Variables added to the inherited environment. `DSH_CORDIS_CONFIG`, `DSH_SESSION_ROOT` and
    /// `DSH_CWD` are always left out.
    pub envs: HashMap<String, String>,
    /// The folder that it starts in. Default: the current one.
    pub cwd: Option<PathBuf>,
}

impl fmt::Debug for LaunchSpec {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("LaunchSpec")
            .field("program", &self.program)
            .field(
                "args",
                &Secrets::new(&self.envs, None).scrub_args(&self.args),
            )
            .field("envs", &hidden_values(&self.envs))
            .field("cwd", &self.cwd)
            .finish()
    }
}

/// A launch that is ready to spawn.
#[derive(Clone, Debug)]
pub(crate) struct Launch {
    pub(crate) spec: LaunchSpec,
    /// The runtime's home, which exists.
    pub(crate) home: PathBuf,
    /// The agent's folder: absolute, existing and valid Unicode.
    pub(crate) cwd: PathBuf,
    /// The cache, if the process starts in its empty folder.
    starts_in: Option<Cache>,
    /// The cache, if the process loads the bridge from it.
    loads_from: Option<Cache>,
}

impl Launch {
    /// Puts back what the launch needs in the cache, which a cleaner may have emptied since a pool
    /// started its first process.
    pub(crate) fn restore_files(&self) -> Result<()> {
        if let Some(cache) = &self.starts_in {
            cache.folder(EMPTY_FOLDER)?;
        }
        if let Some(cache) = &self.loads_from {
            Patches::write(cache)?;
        }
        Ok(())
    }
}

/// Checks `config`, and creates the home and the cached files that its launch needs.
pub(crate) fn compose(config: &Config) -> Result<Launch> {
    validate(config)?;
    let program = find(config)?;
    let cwd = existing_folder(config.cwd.as_deref().unwrap_or(Path::new(".")), "cwd")?;
    let (start_in, starts_in) = match &config.runtime_cwd {
        Some(folder) => (existing_folder(folder, "runtime_cwd")?, None),
        None => {
            let cache = Cache::locate(config)?;
            (cache.folder(EMPTY_FOLDER)?, Some(cache))
        }
    };
    let home = create_home(config)?;
    let loads_from = config.bridge.then(|| Cache::locate(config)).transpose()?;
    let ours = loads_from.as_ref().map(Patches::write).transpose()?;
    let spec = LaunchSpec {
        program,
        args: arguments(config, ours.as_ref())?,
        envs: environment(config, &home, ours.as_ref())?,
        cwd: Some(start_in),
    };
    Ok(Launch {
        spec,
        home,
        cwd,
        starts_in,
        loads_from,
    })
}

fn validate(config: &Config) -> Result<()> {
    let limits = config.limits;
    let mut variables = config.env.iter().flat_map(HashMap::keys);
    let problem = if config.profile.trim().is_empty() {
        "profile is empty"
    } else if config.provider.trim().is_empty() {
        "provider is empty"
    } else if config.model.trim().is_empty() {
        "model is empty"
    } else if config.max_tokens == Some(0) {
        "max_tokens is 0"
    } else if config
        .patches
        .iter()
        .any(|path| path.as_os_str().is_empty())
    {
        "patches holds an empty path"
    } else if variables.any(|name| name.is_empty() || name.contains(['=', '\0'])) {
        "env holds a name that is empty or contains `=` or NUL"
    } else if [
        limits.max_frame_bytes,
        limits.max_prompt_bytes,
        limits.max_queue_bytes,
    ]
    .contains(&0)
    {
        "limits holds a 0"
    } else {
        return Ok(());
    };
    Err(Error::Config(problem.into()))
}

pub(crate) fn existing_folder(path: &Path, setting: &str) -> Result<PathBuf> {
    let resolve = || {
        let absolute = std::path::absolute(path)?;
        if !fs::metadata(&absolute)?.is_dir() {
            Err(io::ErrorKind::NotADirectory.into())
        } else if absolute
            .components()
            .any(|part| part == Component::ParentDir)
        {
            // The runtime would fold `..` as text, which is wrong after a symbolic link.
            fs::canonicalize(absolute)
        } else {
            Ok(absolute.components().collect())
        }
    };
    let folder =
        resolve().map_err(|error| Error::Config(format!("{setting} {path:?}: {error}")))?;
    text_of(&folder)?;
    Ok(folder)
}

/// The runtime holds paths as JavaScript strings, so it cannot name any other file.
fn text_of(path: &Path) -> Result<&str> {
    (path.to_str()).ok_or_else(|| Error::Config(format!("the path {path:?} is not valid Unicode")))
}

fn create_home(config: &Config) -> Result<PathBuf> {
    let home = config.home();
    text_of(&home)?;
    create_private(&home).map_err(|error| {
        let message = format!("cannot create the dsh home {}: {error}", home.display());
        io::Error::new(error.kind(), message)
    })?;
    Ok(home)
}

fn arguments(config: &Config, ours: Option<&Patches>) -> Result<Vec<OsString>> {
    let mut args = launcher_arguments(config)?;
    let names_profile =
        |arg: &OsString| arg == "--profile" || arg.as_encoded_bytes().starts_with(b"--profile=");
    if !args.iter().any(names_profile) {
        args.extend(["--profile".into(), config.profile.clone().into()]);
    }
    let mut patches = (config.patches.iter())
        .map(std::path::absolute)
        .collect::<io::Result<Vec<_>>>()?;
    if let Some(ours) = ours {
        if !config.share_diagnostics {
            patches.insert(0, ours.private.clone());
        }
        patches.push(ours.bridge.clone());
    }
    for patch in patches {
        args.extend(["--patch".into(), text_of(&patch)?.into()]);
    }
    Ok(args)
}

/// [`Config::dsh_args`], with relative file names made to survive the move to the empty folder.
fn launcher_arguments(config: &Config) -> io::Result<Vec<OsString>> {
    let mut args = config.dsh_args.clone();
    if config.runtime_cwd.is_none() {
        let mut is_profile = false;
        for arg in &mut args {
            if !is_profile && Path::new(arg).is_file() {
                *arg = std::path::absolute(&arg)?.into();
            }
            is_profile = arg == "--profile";
        }
    }
    Ok(args)
}

fn environment(
    config: &Config,
    home: &Path,
    ours: Option<&Patches>,
) -> Result<HashMap<String, String>> {
    let no_telemetry = (!config.share_diagnostics).then_some("1");
    let settings = [
        ("DEEPSEEK_BASE_URL", config.base_url.as_deref()),
        (KEY_VARIABLE, config.api_key.as_deref()),
        ("DSH_TELEMETRY_DISABLED", no_telemetry),
    ];
    let mut envs: HashMap<String, String> = (settings.into_iter())
        .filter_map(|(name, value)| Some((name.into(), value?.into())))
        .collect();
    envs.extend(config.env.clone().unwrap_or_default());
    envs.insert("DSH_HOME".into(), text_of(home)?.into());
    if let Some(ours) = ours {
        envs.insert(KEY_VARIABLE.into(), KEY_STAND_IN.into());
        let options = node_options(config, &ours.preload)?;
        envs.insert(NODE_OPTIONS.into(), options);
    }
    Ok(envs)
}

/// dshkit's options for the runtime's Node, and then those of [`Config::env`].
///
/// An inherited value is left out. It is meant for the host's own Node, and names packages and
/// flags that the runtime's does not have.
fn node_options(config: &Config, preload: &Path) -> Result<String> {
    let heap = match config.var(SHORTCUTS) {
        Some(value) if value == "off" => "",
        Some(value) if value != "on" => {
            let problem = format!("{SHORTCUTS} is {value:?}, and must be on or off");
            return Err(Error::Config(problem));
        }
        // Node's own limit on the young heap costs some 60 MB under load and gains no speed.
        _ => "--max-semi-space-size=16 ",
    };
    let quoted = text_of(preload)?.replace('\\', r"\\").replace('"', "\\\"");
    let is_given = !config
        .inherited_names
        .iter()
        .any(|name| name == NODE_OPTIONS);
    let theirs = (config.own_var(NODE_OPTIONS).filter(|_| is_given)).unwrap_or_default();
    Ok(format!("{heap}--require \"{quoted}\" {theirs}"))
}
