//! The real runtime, wired to a scripted model.

use std::collections::HashMap;
use std::fs;
use std::path::{Path, PathBuf};

use dshkit::{Config, DeepSeekHarness, Result};
use serde_json::json;
use tempfile::TempDir;

use crate::{Request, Response, Script, ScriptedModel};

const API_KEY: &str = "scripted-model-key";

/// Everything needed to launch the real runtime against a [`ScriptedModel`], with a scratch home
/// and a scratch workspace that are deleted on drop. Keep it for as long as the runtime runs.
///
/// It uses the runtime that dshkit would find, and installs the pinned one if there is none. The
/// caller's key, endpoint, permission mode, skills and sessions are never used, and telemetry is off.
///
/// ```
/// use dshkit_testing::{Response, Script, TestRuntime};
///
/// # #[tokio::main]
/// # async fn main() -> dshkit::Result<()> {
/// let test = TestRuntime::new(Script::sequence([Response::text("Hello.")])).await?;
/// let harness = test.start().await?;
/// assert_eq!(harness.start_session(None).send("Hi").await?.text, "Hello.");
/// assert_eq!(test.model().last_request().prompt(), "Hi");
/// # harness.close().await
/// # }
/// ```
#[derive(Debug)]
pub struct TestRuntime {
    model: ScriptedModel,
    executable: PathBuf,
    home: PathBuf,
    workspace: PathBuf,
    _scratch: TempDir,
}

impl TestRuntime {
    /// A runtime whose model follows `script`.
    pub async fn new(script: Script) -> Result<Self> {
        Self::with_model(ScriptedModel::new(script)?).await
    }

    /// A runtime whose model is a closure; see [`ScriptedModel::from_fn`].
    pub async fn from_fn<R: Into<Response>>(
        respond: impl Fn(&Request) -> R + Send + Sync + 'static,
    ) -> Result<Self> {
        Self::with_model(ScriptedModel::from_fn(respond)?).await
    }

    async fn with_model(model: ScriptedModel) -> Result<Self> {
        let executable = dshkit::runtime::find_or_install(&Config::default(), |_| {}).await?;
        let scratch = TempDir::with_prefix("dshkit-test-")?;
        // The runtime reports real paths, and macOS reaches its temporary folder through a link.
        let root = match cfg!(windows) {
            true => scratch.path().into(),
            false => scratch.path().canonicalize()?,
        };
        let (home, workspace) = (root.join("home"), root.join("workspace"));
        fs::create_dir(&home)?;
        fs::create_dir(&workspace)?;
        Ok(Self {
            model,
            executable,
            home,
            workspace,
            _scratch: scratch,
        })
    }

    /// Makes the runtime retry a failed model request up to `retries` times with next to no delay,
    /// instead of five times over some 16 seconds. It is a patch in the scratch home, so it holds
    /// for every later launch, child commands included.
    pub fn fast_retries(self, retries: u32) -> Result<Self> {
        let policy =
            json!({"mode": "normal", "maxRetries": retries, "backoff": {"initialDelayMs": 1}});
        let patch = json!([{"id": "llm-deepseek", "config": {"retryPolicy": policy}}]);
        fs::write(self.home.join("cordis.patch.yml"), patch.to_string())?;
        Ok(self)
    }

    /// Launches the runtime with [`config`](Self::config). Each launch shares the scratch home.
    pub async fn start(&self) -> Result<DeepSeekHarness> {
        DeepSeekHarness::start(self.config()).await
    }

    /// The model, which has the recorded requests.
    pub fn model(&self) -> &ScriptedModel {
        &self.model
    }

    /// The folder in which the agent works. It starts empty.
    pub fn workspace(&self) -> &Path {
        &self.workspace
    }

    /// The runtime's home, where it stores sessions.
    pub fn home(&self) -> &Path {
        &self.home
    }

    /// The configuration, to pass to your own code or to adjust with `..test.config()`.
    pub fn config(&self) -> Config {
        Config {
            dsh_bin: Some(text(&self.executable)),
            dsh_home: Some(self.home.clone()),
            cwd: Some(self.workspace.clone()),
            base_url: Some(self.model.url().into()),
            api_key: Some(API_KEY.into()),
            env: Some(self.isolation()),
            ..Config::default()
        }
    }

    /// The same settings as environment variables, for a child command. Run that command in
    /// [`workspace`](Self::workspace).
    pub fn env(&self) -> HashMap<String, String> {
        let mut env = self.isolation();
        env.extend([
            ("DSH_RUNTIME_BIN".into(), text(&self.executable)),
            ("DSH_HOME".into(), text(&self.home)),
            // The caller's own config file may name another endpoint.
            (
                "XDG_CONFIG_HOME".into(),
                text(&self.home.with_file_name("config")),
            ),
            ("DEEPSEEK_BASE_URL".into(), self.model.url().into()),
            ("DEEPSEEK_API_KEY".into(), API_KEY.into()),
        ]);
        env
    }

    fn isolation(&self) -> HashMap<String, String> {
        // A search gets a 404 here, unless its session has a base URL of its own.
        let search_url = format!("{}/search", self.model.url());
        HashMap::from([
            ("DSH_TELEMETRY_DISABLED".into(), "1".into()),
            ("DSH_PERMISSION_MODE".into(), "workspace-write".into()),
            ("DSH_AGENTS_HOME".into(), text(&self.home.join("agents"))),
            ("DEEPSEEK_SEARCH_BASE_URL".into(), search_url),
        ])
    }
}

pub(crate) fn text(path: &Path) -> String {
    path.to_string_lossy().into_owned()
}
