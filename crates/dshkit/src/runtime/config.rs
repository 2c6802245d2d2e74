//! The settings of a harness.

use std::collections::HashMap;
use std::ffi::OsString;
use std::fmt;
use std::path::{Component, Path, PathBuf};
use std::time::Duration;

use super::secrets::{HIDDEN, Secrets, hidden_values};

const MIB: usize = 1 << 20;
const INITIALIZE_TIMEOUT: Duration = Duration::from_secs(30);

/// How to launch the runtime, and the defaults of its sessions.
///
/// ```
/// let config = dshkit::Config {
///     model: "deepseek-v4-pro".into(),
///     cwd: Some("repo".into()),
///     ..Default::default()
/// };
/// ```
#[derive(Clone)]
pub struct Config {
    /// The model provider. Default: `deepseek-official`.
    pub provider: String,
    /// The model. Default: `deepseek-flash`.
    pub model: String,
    /// `off`, `low`, `high` or `max` for DeepSeek's models. Unset or blank leaves it to the model.
    pub reasoning_effort: Option<String>,
    /// The most tokens that one model reply may hold.
    pub max_tokens: Option<u32>,
    /// The folder that the agent works in. Default: the current one.
    pub cwd: Option<PathBuf>,
    /// The folder that the runtime process starts in, and reads a `.env` file from. Default: an
    /// empty folder in dshkit's cache, because many ordinary `.env` files abort its start.
    pub runtime_cwd: Option<PathBuf>,
    /// The runtime's executable: a path, or a name on `PATH`. See [`find`](super::find).
    pub dsh_bin: Option<String>,
    /// Arguments placed before dshkit's own, for a launcher such as `node cli.js`. If they hold
    /// `--profile`, [`Config::profile`] is not passed.
    pub dsh_args: Vec<OsString>,
    /// The runtime's profile: `sdk` (the default), `sdk-minimal`, or one of your own.
    pub profile: String,
    /// Patch files, applied over the profile in this order.
    pub patches: Vec<PathBuf>,
    /// Where the runtime keeps sessions and settings. See [`Config::resolve_dsh_home`].
    pub dsh_home: Option<PathBuf>,
    /// Variables added to the inherited environment. They win over [`Config::base_url`] and
    /// [`Config::api_key`].
    pub env: Option<HashMap<String, String>>,
    /// The model endpoint. Default: the inherited `DEEPSEEK_BASE_URL`, else DeepSeek's API.
    pub base_url: Option<String>,
    /// That endpoint's key. Default: the inherited `DEEPSEEK_API_KEY`, else the one in the home.
    pub api_key: Option<String>,
    /// How long the runtime may take to start. Default: 30 s. `None` waits for ever.
    pub initialize_timeout: Option<Duration>,
    /// How long the runtime may take to acknowledge any other request. It does not bound a turn.
    /// Default: `None`, no limit.
    pub request_timeout: Option<Duration>,
    /// The waits of the close ladder. Its two request timeouts apply where the two fields above are
    /// left at their defaults.
    pub timeouts: ClientTimeouts,
    /// Whether to load dshkit's plugin, which streaming, cancellation and host tools need.
    /// Default: `true`. With `false` the runtime gets no patch from dshkit, and so attaches its
    /// session log and plugin list to model requests as it does for any other client.
    pub bridge: bool,
    /// Whether the runtime may attach its session log, plugin list and anonymous user id to model
    /// requests, and send telemetry. Default: `false`.
    pub share_diagnostics: bool,
    /// Files and folders of the host's, such as its settings, that no confined session sees even
    /// where its folder holds them.
    pub hidden_paths: Vec<PathBuf>,
    /// The names in `env` that a Node worker has inherited, and so nobody chose to give to commands.
    #[doc(hidden)]
    pub inherited_names: Vec<String>,
    /// Bounds on memory.
    pub limits: Limits,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            provider: "deepseek-official".into(),
            model: "deepseek-flash".into(),
            reasoning_effort: None,
            max_tokens: None,
            cwd: None,
            runtime_cwd: None,
            dsh_bin: None,
            dsh_args: Vec::new(),
            profile: "sdk".into(),
            patches: Vec::new(),
            dsh_home: None,
            env: None,
            base_url: None,
            api_key: None,
            initialize_timeout: Some(INITIALIZE_TIMEOUT),
            request_timeout: None,
            timeouts: ClientTimeouts::default(),
            bridge: true,
            share_diagnostics: false,
            hidden_paths: Vec::new(),
            inherited_names: Vec::new(),
            limits: Limits::default(),
        }
    }
}

impl Config {
    /// The home that a launch would use, given the parent's environment.
    ///
    /// That is the first of [`Config::dsh_home`], `DSH_HOME` in [`Config::env`], `DSH_HOME` in
    /// `parent_env`, and `~/.dsh`. Blank values count as unset. The result is absolute, with a
    /// leading `~` expanded. Nothing is created.
    pub fn resolve_dsh_home(&self, parent_env: &HashMap<String, String>) -> PathBuf {
        self.home_given(|name| parent_env.get(name).map(Into::into))
    }

    /// [`resolve_dsh_home`](Self::resolve_dsh_home) for this process's environment.
    pub fn home(&self) -> PathBuf {
        self.home_given(|name| std::env::var_os(name).map(Into::into))
    }

    fn home_given(&self, variable: impl Fn(&str) -> Option<PathBuf>) -> PathBuf {
        let is_set = |path: &PathBuf| !path.to_string_lossy().trim().is_empty();
        let inherited = |name| variable(name).filter(is_set);
        let chosen = (self.dsh_home.clone().filter(is_set))
            .or(self.own_var("DSH_HOME").map(Into::into))
            .or(inherited("DSH_HOME"))
            .unwrap_or("~/.dsh".into());
        let user_home = inherited(if cfg!(windows) { "USERPROFILE" } else { "HOME" })
            .or_else(std::env::home_dir);
        match (chosen.strip_prefix("~"), user_home) {
            (Ok(rest), Some(user_home)) => normalize(&user_home.join(rest)),
            _ => normalize(&chosen),
        }
    }

    /// [`Config::timeouts`], with the two limits that can also be set directly. Those win unless
    /// they are left at their defaults.
    pub(crate) fn client_timeouts(&self) -> ClientTimeouts {
        let mut timeouts = self.timeouts;
        if self.initialize_timeout != Some(INITIALIZE_TIMEOUT) {
            timeouts.initialize_timeout = self.initialize_timeout;
        }
        timeouts.request_timeout = self.request_timeout.or(timeouts.request_timeout);
        timeouts
    }

    /// A variable that is not blank, from [`Config::env`] or else from this process.
    pub(crate) fn var(&self, name: &str) -> Option<OsString> {
        self.own_var(name).map(OsString::from).or_else(|| {
            std::env::var_os(name).filter(|value| !value.to_string_lossy().trim().is_empty())
        })
    }

    pub(super) fn own_var(&self, name: &str) -> Option<&str> {
        let value = self.env.as_ref()?.get(name);
        value.map(String::as_str).filter(has_text)
    }
}

fn has_text(value: &&str) -> bool {
    !value.trim().is_empty()
}

/// Folds `..` without looking at the disk, as the runtime does with its home.
fn normalize(path: &Path) -> PathBuf {
    let absolute = std::path::absolute(path).unwrap_or_else(|_| path.to_owned());
    let mut folded = PathBuf::new();
    for part in absolute.components() {
        if part == Component::ParentDir {
            folded.pop();
        } else {
            folded.push(part);
        }
    }
    folded
}

impl fmt::Debug for Config {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let secrets = Secrets::new(self.env.iter().flatten(), self.api_key.as_deref());
        let base_url = self.base_url.as_deref().map(|url| secrets.scrub_url(url));
        f.debug_struct("Config")
            .field("provider", &self.provider)
            .field("model", &self.model)
            .field("reasoning_effort", &self.reasoning_effort)
            .field("max_tokens", &self.max_tokens)
            .field("cwd", &self.cwd)
            .field("runtime_cwd", &self.runtime_cwd)
            .field("dsh_bin", &self.dsh_bin)
            .field("dsh_args", &secrets.scrub_args(&self.dsh_args))
            .field("profile", &self.profile)
            .field("patches", &self.patches)
            .field("dsh_home", &self.dsh_home)
            .field("env", &self.env.as_ref().map(hidden_values))
            .field("base_url", &base_url)
            .field("api_key", &self.api_key.as_ref().map(|_| HIDDEN))
            .field("initialize_timeout", &self.initialize_timeout)
            .field("request_timeout", &self.request_timeout)
            .field("timeouts", &self.timeouts)
            .field("bridge", &self.bridge)
            .field("share_diagnostics", &self.share_diagnostics)
            .field("hidden_paths", &self.hidden_paths)
            .field("limits", &self.limits)
            .finish()
    }
}

/// Bounds on memory. Passing one is an error that names it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Limits {
    /// The largest message accepted from the runtime. Default: 256 MiB.
    pub max_frame_bytes: usize,
    /// The largest prompt, with its images and files. Default: 32 MiB.
    pub max_prompt_bytes: usize,
    /// How many bytes of events may wait for one consumer. Default: 256 MiB.
    pub max_queue_bytes: usize,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            max_frame_bytes: 256 * MIB,
            max_prompt_bytes: 32 * MIB,
            max_queue_bytes: 256 * MIB,
        }
    }
}

/// How long a client waits for its runtime.
///
/// Closing is a ladder: ask for `shutdown`, close stdin, send SIGTERM, send SIGKILL. It stops at
/// the first rung that ends the process.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ClientTimeouts {
    /// The wait for the handshake. Default: 30 s.
    pub initialize_timeout: Option<Duration>,
    /// The wait for any other request. Default: `None`, no limit.
    pub request_timeout: Option<Duration>,
    /// The wait for the answer to `shutdown`. Default: 1 s.
    pub shutdown_timeout: Duration,
    /// The wait after stdin is closed, while the runtime saves its sessions. Default: 6 s.
    pub eof_grace: Duration,
    /// The wait after SIGTERM. Default: 3 s.
    pub term_grace: Duration,
}

impl Default for ClientTimeouts {
    fn default() -> Self {
        Self {
            initialize_timeout: Some(INITIALIZE_TIMEOUT),
            request_timeout: None,
            shutdown_timeout: Duration::from_secs(1),
            eof_grace: Duration::from_secs(6),
            term_grace: Duration::from_secs(3),
        }
    }
}
