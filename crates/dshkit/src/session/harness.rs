//! The entry point: a started runtime, and the sessions on it.

use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use futures_util::future::join_all;
use serde_json::{Value, json};
use tokio::sync::Semaphore;

use super::builder::SessionBuilder;
use super::handle::Session;
use super::options::{Call, Origin};
use super::process::{Lease, Process, Processes};
use super::registry::Registry;
use crate::client::HarnessClient;
use crate::error::Result;
use crate::runtime::{self, Config, Launch, Limits};

/// A running `dsh` runtime. Clones share it.
///
/// It closes when [`close`](Self::close) is called, or when the last handle to it or to one of its
/// sessions is dropped.
#[derive(Clone)]
pub struct DeepSeekHarness {
    pub(super) core: Arc<Core>,
}

pub(super) struct Core {
    pub processes: Arc<dyn Processes>,
    pub registry: Registry,
    /// Bounds the turns that run at once.
    pub turn_slots: Option<Arc<Semaphore>>,
    pub call: Call,
    pub cwd: PathBuf,
    /// Whether the caller named `cwd`, which otherwise is just the current directory.
    pub cwd_chosen: bool,
    pub limits: Limits,
    home: PathBuf,
}

/// What the runtime knows about a model.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct ModelInfo {
    /// False if the runtime would drop an image instead of sending it.
    pub accepts_images: bool,
    /// In tokens.
    pub context_window: Option<u64>,
    /// The values that `reasoning_effort` may take.
    pub reasoning_efforts: Vec<String>,
}

impl DeepSeekHarness {
    /// Finds the runtime, starts it and performs the handshake. A failed start leaves no process.
    pub async fn start(config: Config) -> Result<Self> {
        let launch = runtime::compose(&config)?;
        let process = Process::greet(Process::spawn(&config, &launch)?, &config, &launch).await?;
        let only = Lease {
            process,
            _seat: Arc::default(),
        };
        Ok(Self::over(Arc::new(only), &config, &launch, None))
    }

    pub(crate) fn over(
        processes: Arc<dyn Processes>,
        config: &Config,
        launch: &Launch,
        max_turns: Option<usize>,
    ) -> Self {
        let call = Call {
            provider: Some(config.provider.clone()),
            model: Some(config.model.clone()),
            reasoning_effort: config.reasoning_effort.clone(),
            max_tokens: config.max_tokens,
            ..Call::default()
        };
        let core = Core {
            processes,
            registry: Registry::default(),
            turn_slots: max_turns
                .map(|max| Arc::new(Semaphore::new(max.min(Semaphore::MAX_PERMITS)))),
            call,
            cwd: launch.cwd.clone(),
            cwd_chosen: config.cwd.is_some(),
            limits: config.limits,
            home: launch.home.clone(),
        };
        Self {
            core: Arc::new(core),
        }
    }

    /// Begins a session with settings of its own.
    pub fn session(&self) -> SessionBuilder {
        SessionBuilder::new(self.core.clone())
    }

    /// A session with the harness's settings, which opens on first use.
    ///
    /// With an id, it continues that conversation if it is stored, and it is a handle to the same
    /// session if that is open on this harness.
    pub fn start_session(&self, id: Option<String>) -> Session {
        let origin = if id.is_some() {
            Origin::Either
        } else {
            Origin::New
        };
        Session::shared_or_new(&self.core, id, origin)
    }

    /// Like [`start_session`](Self::start_session), but opens at once and insists that the session
    /// exists.
    pub async fn resume_session(&self, id: impl Into<String>) -> Result<Session> {
        let session = Session::shared_or_new(&self.core, Some(id.into()), Origin::Stored);
        session.shared.attach().await?;
        Ok(session)
    }

    /// What the runtime knows about a model.
    pub async fn model_info(&self, provider: &str, model: &str) -> Result<ModelInfo> {
        self.core
            .processes
            .lease()
            .await?
            .process
            .model_info(provider, model)
            .await
    }

    /// The folder where the runtime keeps sessions and settings.
    pub fn dsh_home(&self) -> &Path {
        &self.core.home
    }

    /// Whether the runtime has the bridge, which streaming, cancelling and session settings need.
    pub async fn has_bridge(&self) -> Result<bool> {
        Ok(self.core.processes.lease().await?.process.bridge)
    }

    /// The low-level client, for requests that have no wrapper. In a pool, that of any process.
    pub async fn client(&self) -> Result<HarnessClient> {
        Ok(self.core.processes.lease().await?.process.client.clone())
    }

    /// The ids of the runtime processes that are alive.
    pub fn pids(&self) -> Vec<u32> {
        let links = self.core.processes.links();
        links
            .iter()
            .filter(|link| link.is_usable())
            .map(|link| link.child.pid())
            .collect()
    }

    /// Stops the runtime as [`HarnessClient::close`] does. Turns in flight fail.
    pub async fn close(&self) -> Result<()> {
        self.core.processes.stop_replacing();
        join_all(self.core.processes.links().iter().map(|link| link.close())).await;
        Ok(())
    }
}

impl Process {
    pub(super) async fn model_info(&self, provider: &str, model: &str) -> Result<ModelInfo> {
        self.need_bridge("looking up a model")?;
        let info: Value = self
            .client
            .call(
                "bridge/model",
                json!({"provider": provider, "model": model}),
            )
            .await?;
        let efforts = info["reasoning"]["efforts"]
            .as_array()
            .into_iter()
            .flatten();
        Ok(ModelInfo {
            accepts_images: info["inputModalities"]
                .as_array()
                .is_none_or(|kinds| kinds.contains(&"image".into())),
            context_window: info["context"]["contextWindow"].as_u64(),
            reasoning_efforts: efforts
                .filter_map(|effort| Some(effort["id"].as_str()?.into()))
                .collect(),
        })
    }
}

impl fmt::Debug for DeepSeekHarness {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("DeepSeekHarness")
            .field("dsh_home", &self.core.home)
            .field("pids", &self.pids())
            .finish_non_exhaustive()
    }
}
