//! One started runtime, as sessions see it.

use std::sync::Arc;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio_util::sync::CancellationToken;
use tracing::Instrument;

use super::spans;
use crate::client::{HarnessClient, Link};
use crate::error::{Error, Result};
use crate::runtime::{self, ClientTimeouts, Config, Launch};

pub(crate) struct Process {
    pub client: HarnessClient,
    pub bridge: bool,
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

/// Where sessions run: one process, or a pool.
pub(crate) trait Processes: Send + Sync {
    fn lease(&self) -> BoxFuture<'_, Result<Lease>>;

    /// Every process that has not ended.
    fn links(&self) -> Vec<Arc<Link>>;

    fn turn_ended(&self, _process: &Arc<Process>) {}

    /// Starts no more processes.
    fn stop_replacing(&self) {}
}

impl Processes for Lease {
    fn lease(&self) -> BoxFuture<'_, Result<Lease>> {
        std::future::ready(Ok(self.clone())).boxed()
    }

    fn links(&self) -> Vec<Arc<Link>> {
        vec![self.process.client.link().clone()]
    }
}

impl Process {
    pub(crate) fn spawn(config: &Config, launch: &Launch) -> Result<HarnessClient> {
        let mut timeouts = config.timeouts;
        // Each limit can be set in two places. The outer one wins unless it is left at its default.
        if config.initialize_timeout != ClientTimeouts::default().initialize_timeout {
            timeouts.initialize_timeout = config.initialize_timeout;
        }
        timeouts.request_timeout = config.request_timeout.or(timeouts.request_timeout);
        HarnessClient::spawn_with_limits(&launch.spec, timeouts, config.limits)
    }

    /// Performs the handshake. If that fails, the process is gone before the error returns.
    pub(crate) async fn greet(
        client: HarnessClient,
        config: &Config,
        launch: &Launch,
    ) -> Result<Arc<Self>> {
        let effort = config.reasoning_effort.as_deref();
        let handshake = client.initialize(
            &launch.cwd,
            &config.provider,
            &config.model,
            effort,
            config.max_tokens,
        );
        let span = spans::start(config);
        let error = match handshake.instrument(span.clone()).await {
            Ok(result) => {
                let bridge = config.bridge && result.bridge.is_some();
                return Ok(Arc::new(Self {
                    client,
                    bridge,
                    retiring: CancellationToken::new(),
                }));
            }
            Err(error) => error,
        };
        span.record("error.type", error.name());
        client.close().await?;
        Err(match error {
            Error::RequestTimeout {
                method, timeout, ..
            } => Error::RequestTimeout {
                method,
                timeout,
                profile: Some(config.profile.clone()),
            },
            Error::TransportClosed(message) if config.bridge && blames_bridge(&message) => {
                let found = runtime::version_of(&launch.spec)
                    .await
                    .unwrap_or_else(|| "unknown".into());
                Error::TransportClosed(format!(
                    "the bridge did not load in profile {:?} of runtime version {found} (tested: {}); use that \
                     version, or set Config::bridge to false to do without it; {message}",
                    config.profile,
                    runtime::VERSION,
                ))
            }
            other => other,
        })
    }

    /// Runs a few turns that go nowhere, which takes the slow start out of the first real one.
    pub(crate) async fn rehearse(&self, config: &Config) {
        let call = serde_json::json!({"provider": config.provider, "model": config.model});
        if self.bridge
            && let Err(error) = self
                .client
                .call_unhurried::<serde_json::Value>("bridge/rehearse", call)
                .await
        {
            tracing::warn!(%error, "warming the runtime up failed, so its first turn will be slower");
        }
    }

    pub(super) fn need_bridge(&self, feature: &str) -> Result<()> {
        if self.bridge {
            return Ok(());
        }
        Err(Error::Unsupported(format!(
            "{feature} needs the bridge, which is off (Config::bridge) or which this runtime did not load"
        )))
    }

    /// Calls the bridge about a session.
    pub(super) async fn call<T: DeserializeOwned>(
        &self,
        method: &str,
        session: &str,
        params: impl Serialize,
    ) -> Result<T> {
        self.client
            .call(method, params)
            .await
            .map_err(|error| typed(error, session))
    }
}

fn blames_bridge(diagnostics: &str) -> bool {
    ["sdk-jsonrpc-server", "bridge"]
        .iter()
        .any(|sign| diagnostics.contains(sign))
}

/// Gives a refusal its own variant. The bridge names the kind, and the stock wire only describes it.
pub(super) fn typed(error: Error, session: &str) -> Error {
    let Error::JsonRpc { message, data, .. } = &error else {
        return error;
    };
    let says = |what: &str| message.starts_with(&format!("session \"{session}\" {what}"));
    match data.as_ref().and_then(|data| data["kind"].as_str()) {
        Some("config") => Error::Config(message.clone()),
        Some("input") => Error::InvalidInput(message.clone()),
        Some("unsupported") => Error::Unsupported(message.clone()),
        Some("ended") => Error::TurnEnded,
        _ if says("not found") => Error::SessionNotFound(session.into()),
        _ if says("is already owned") => Error::SessionBusy(session.into()),
        _ => error,
    }
}
