//! One started runtime, as sessions see it.

use std::sync::Arc;

use tokio_util::sync::CancellationToken;
use tracing::Instrument;

use super::spans;
use super::unowned::Unowned;
use crate::background::unblock;
use crate::client::HarnessClient;
use crate::error::{Error, Result};
use crate::model::Models;
use crate::protocol::bridge::{LookUpModel, ModelInfo, Rehearse, Request};
use crate::runtime::{Config, Launch};
use crate::settings::Settings;
use crate::store::Store;

pub(crate) struct Process {
    pub client: HarnessClient,
    pub bridge: bool,
    pub models: Arc<Models>,
    /// `None` without the bridge, or if the profile keeps no log files.
    pub store: Option<Store>,
    /// Asks its sessions to leave once their turns have ended.
    pub retiring: CancellationToken,
}

/// A session's or a request's place on a process.
#[derive(Clone)]
pub(crate) struct Lease {
    pub process: Arc<Process>,
    /// Its count is the process's load.
    pub _seat: Arc<()>,
}

impl Process {
    /// Performs the handshake. If that fails, the process is gone before the error returns.
    pub(crate) async fn greet(
        client: HarnessClient,
        config: &Config,
        launch: &Launch,
    ) -> Result<Arc<Self>> {
        let span = spans::start(config);
        let answer = client.greet(config, launch).instrument(span.clone()).await;
        let answer = answer.inspect_err(|error| _ = span.record("error.type", error.name()))?;
        Unowned::serve(client.link(), config, &launch.home);
        // Only the runtime knows where its profile keeps logs.
        let store = answer
            .bridge
            .and_then(|bridge| Store::new(&launch.home, bridge["sampleLog"].as_str()?.as_ref()));
        let store = unblock(|| store.inspect(Store::sweep)).await;
        Ok(Arc::new(Self {
            models: Models::serve(client.link(), config, &launch.home),
            client,
            bridge: config.bridge,
            store,
            retiring: CancellationToken::new(),
        }))
    }

    /// Runs a few turns that go nowhere, which takes the slow start out of the first real one.
    pub(crate) async fn rehearse(&self, config: &Config) {
        let rehearse = Rehearse {
            provider: config.provider.clone(),
            model: config.model.clone(),
        };
        if self.bridge
            && let Err(error) = self.call(&rehearse).await
        {
            tracing::warn!(%error, "warming the runtime up failed, so its first turn will be slower");
        }
    }

    pub(crate) fn is_usable(&self) -> bool {
        self.client.link().is_usable()
    }

    pub(crate) fn need_bridge(&self, feature: &str) -> Result<()> {
        self.bridge
            .then_some(())
            .ok_or_else(|| needs_bridge(feature))
    }

    pub(crate) async fn call<R: Request>(&self, request: &R) -> Result<R::Result> {
        self.client.bridge(request).await
    }

    pub(super) async fn model_info(&self, provider: &str, model: &str) -> Result<ModelInfo> {
        self.need_bridge("looking up a model")?;
        let (provider, model) = (provider.into(), model.into());
        self.call(&LookUpModel { provider, model }).await
    }

    /// Refuses images for a model that takes none. The runtime would put a note in their place
    /// and carry on.
    pub(super) async fn check_images(&self, settings: &Settings, has_images: bool) -> Result<()> {
        /// The stock wire cannot be asked, so there the models known to be blind are refused.
        const TEXT_ONLY: [&str; 2] = ["deepseek-v4-pro", "deepseek-v4-flash"];

        if !has_images {
            return Ok(());
        }
        let provider = settings.provider.as_deref().unwrap_or_default();
        let model = settings.model.as_deref().unwrap_or_default();
        let accepted = match self.bridge {
            true => self.model_info(provider, model).await?.accepts_images,
            false => !TEXT_ONLY.contains(&model),
        };
        if !accepted {
            return Err(Error::InvalidInput(format!(
                "the model {model:?} takes no images; deepseek-flash does"
            )));
        }
        Ok(())
    }
}

pub(super) fn needs_bridge(feature: &str) -> Error {
    Error::Unsupported(format!(
        "{feature} needs the bridge, which is off (Config::bridge)"
    ))
}
