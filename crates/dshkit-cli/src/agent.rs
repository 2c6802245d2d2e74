//! The agent that the flags and the config file describe, which several subcommands share.

use std::path::{Path, PathBuf};
use std::time::Duration;

use dshkit::{Config, DeepSeekHarness, Event, Session, SessionBuilder, Settings, Turn};

use crate::config::ConfigFile;
use crate::error::{Error, Result};
use crate::flags::SettingFlags;
use crate::{input, install, stop};

pub const NO_SANDBOX: &str = "this host has no usable sandbox, so the agent's shell commands are \
    refused. Install bubblewrap (on Linux), or pass --permission danger-full-access to run them \
    unconfined, or --deny-tool bash to do without them";

#[derive(clap::Args, Clone)]
#[command(next_help_heading = "Runtime")]
pub struct RuntimeArgs {
    /// The file of defaults [default: dshkit/config.toml in your config folder]
    #[arg(long, value_name = "FILE", global = true)]
    config: Option<PathBuf>,
    /// The runtime's profile: sdk, sdk-minimal or one of your own [default: sdk]
    #[arg(long, global = true)]
    profile: Option<String>,
    /// A patch over the profile; may be repeated
    #[arg(long, value_name = "FILE", global = true)]
    patch: Vec<PathBuf>,
}

impl RuntimeArgs {
    pub fn file(&self) -> Result<ConfigFile> {
        ConfigFile::load(self.config.as_deref())
    }

    pub fn config(&self) -> Result<Config> {
        self.over(&self.file()?)
    }

    fn over(&self, file: &ConfigFile) -> Result<Config> {
        // A later patch wins over an earlier one.
        let patches = [&file.patches[..], &self.patch].concat();
        for patch in &patches {
            std::fs::metadata(patch).map_err(|error| Error::in_file(patch, error))?;
        }
        let config = Config::default();
        Ok(Config {
            profile: (self.profile.clone().or(file.profile.clone())).unwrap_or(config.profile),
            patches,
            // It may hold a key, and it sets the limits of the next run.
            hidden_paths: Vec::from_iter(file.path.is_file().then(|| file.path.clone())),
            ..config
        })
    }
}

#[derive(clap::Args, Clone)]
pub struct AgentArgs {
    #[command(flatten)]
    settings: SettingFlags,
    /// Use an endpoint that the config file names
    #[arg(long, value_name = "NAME")]
    endpoint: Option<String>,
    /// Stop a task after this long: seconds, or a time such as 90s, 5m or 1h
    #[arg(long, value_name = "TIME", value_parser = input::parse_duration)]
    timeout: Option<Duration>,
    #[command(flatten)]
    pub runtime: RuntimeArgs,
}

/// The options, with their files read and checked.
#[derive(Clone)]
pub struct Agent {
    /// What the command line gives. It always has a `cwd`.
    pub given: Settings,
    /// What the config file gives. It yields to the restrictions of a session that is continued.
    defaults: Settings,
    pub timeout: Option<Duration>,
    config: Config,
}

impl Agent {
    pub fn load(args: AgentArgs, file: &ConfigFile) -> Result<Self> {
        let mut given = args.settings.into_settings()?;
        let mut defaults = file.settings.clone();
        match (&args.endpoint, &file.endpoint) {
            (Some(name), _) => given = given.over(&file.endpoint(name)?),
            (None, Some(name)) => defaults = file.endpoint(name)?.over(&defaults),
            (None, None) => {}
        }
        let cwd = given.cwd.take().or(defaults.cwd.take());
        let cwd = given.cwd.insert(cwd.unwrap_or(".".into()));
        if !cwd.is_dir() {
            return Err(Error::in_file(cwd, "--cwd must be a folder"));
        }
        given.check()?;
        Ok(Self {
            given,
            defaults,
            timeout: args.timeout.or(file.timeout),
            config: args.runtime.over(file)?,
        })
    }

    /// Whoever runs one task in a part of their repository expects git to work there.
    pub fn granting_its_repository(mut self) -> Self {
        self.defaults.enclosing_repository.get_or_insert(true);
        self
    }

    /// Makes checkpoints the default in a git work tree. An ephemeral session cannot be rewound,
    /// so it gets them only if its result `lists_files`.
    pub fn prefer_checkpoints(&mut self, lists_files: bool) {
        let is_of_use = lists_files || self.settings().ephemeral != Some(true);
        if is_of_use && dshkit::in_git_work_tree(self.cwd()) {
            self.defaults.checkpoints.get_or_insert(true);
        }
    }

    /// What a new session gets.
    pub fn settings(&self) -> Settings {
        let inherited = std::env::var("DSH_PERMISSION_MODE").ok();
        let modes = inherited.and_then(|name| name.parse().ok()).into_iter();
        let mut defaults = self.defaults.clone();
        defaults.permission = modes.chain(defaults.permission).min();
        self.given.clone().over(&defaults)
    }

    pub fn cwd(&self) -> &Path {
        self.given.cwd.as_deref().unwrap_or(Path::new("."))
    }

    pub fn model(&self) -> &str {
        let named = self.given.model.as_ref().or(self.defaults.model.as_ref());
        named.unwrap_or(&self.config.model)
    }

    pub fn config(&self) -> Config {
        let (settings, config) = (self.settings(), self.config.clone());
        // The runtime would inherit the variable that the key came from.
        let holders = std::env::vars_os().filter_map(|(name, value)| {
            let is_key = settings.api_key == Some(value.into_string().ok()?.into());
            is_key.then_some((name.into_string().ok()?, String::new()))
        });
        Config {
            env: Some(holders.collect()),
            cwd: settings.cwd,
            provider: settings.provider.unwrap_or(config.provider),
            model: self.model().into(),
            ..config
        }
    }

    pub fn session(&self, harness: &DeepSeekHarness) -> SessionBuilder {
        let session = harness.session().defaults(self.defaults.clone());
        session.settings(self.given.clone())
    }

    /// Opens a session within the timeout, because an MCP server may never answer.
    pub async fn open(&self, session: SessionBuilder) -> dshkit::Result<Session> {
        let limit = self.timeout.unwrap_or(Duration::MAX);
        let opened = tokio::time::timeout(limit, session.open()).await;
        opened.map_err(|_| dshkit::Error::DeadlineExceeded(limit))?
    }

    pub fn timed(&self, turn: Turn) -> Turn {
        match self.timeout {
            Some(limit) => turn.deadline(limit),
            None => turn,
        }
    }
}

/// Runs `work` on a started runtime, which is gone when this returns, however `work` ends.
pub async fn with_harness<T>(
    config: Config,
    work: impl AsyncFnOnce(&DeepSeekHarness) -> Result<T>,
) -> Result<T> {
    install::if_missing().await?;
    let harness = stop::stoppable(DeepSeekHarness::start(config)).await?;
    let result = stop::stoppable(work(&harness)).await;
    harness.close().await?;
    result
}

/// The event itself, or what happened in the subagent that it is about.
pub fn innermost(event: &Event) -> &Event {
    match event {
        Event::Subagent { event, .. } => innermost(event),
        _ => event,
    }
}
