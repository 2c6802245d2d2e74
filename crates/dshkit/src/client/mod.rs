//! The low-level client: requests, and notifications routed by session tree.

mod link;
mod patience;
mod router;
mod serving;
mod start;

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tokio_util::sync::DropGuard;

pub(crate) use self::link::Link;
use self::patience::while_awake;
pub(crate) use self::serving::{Registration, Service};
use crate::error::{Error, Result};
use crate::protocol::bridge::Request;
use crate::protocol::refusal::decode_refusal;
use crate::protocol::{Notice, Notification};
use crate::queue::{Bound, Receiver};
use crate::runtime::{ClientTimeouts, LaunchSpec, Limits};

const SERVER_NAME: &str = "deepseek-harness-sdk-runtime";

/// A connection to one runtime process. Clones share it, and dropping the last one closes it.
///
/// Most programs want [`DeepSeekHarness`](crate::DeepSeekHarness), which is built on this.
#[derive(Clone)]
pub struct HarnessClient {
    link: Arc<Link>,
    _closes_on_drop: Arc<DropGuard>,
}

/// The runtime's answer to `initialize`.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct InitializeResult {
    /// Who answered.
    pub server_info: ServerInfo,
    pub(crate) bridge: Option<Value>,
}

/// The identity of the runtime's JSON-RPC server.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
#[non_exhaustive]
pub struct ServerInfo {
    /// Always `deepseek-harness-sdk-runtime`.
    pub name: Option<String>,
    /// The server's version, which is not the runtime's.
    pub version: Option<String>,
}

impl HarnessClient {
    /// Starts a process and connects to its stdio. Call [`initialize`](Self::initialize) next.
    pub fn spawn(spec: LaunchSpec, timeouts: ClientTimeouts) -> Result<Self> {
        Self::spawn_with_limits(&spec, timeouts, Limits::default())
    }

    /// Like [`spawn`](Self::spawn), but a subscription fails once `capacity` notifications wait
    /// unread in it, whatever their size.
    pub fn spawn_with_broadcast_capacity(
        spec: LaunchSpec,
        timeouts: ClientTimeouts,
        capacity: usize,
    ) -> Result<Self> {
        if capacity == 0 {
            return Err(Error::Config("the capacity must be at least 1".into()));
        }
        Link::start(&spec, timeouts, Limits::default(), Bound::Items(capacity)).map(Self::own)
    }

    pub(crate) fn spawn_with_limits(
        spec: &LaunchSpec,
        timeouts: ClientTimeouts,
        limits: Limits,
    ) -> Result<Self> {
        Link::start(spec, timeouts, limits, Bound::Bytes(limits.max_queue_bytes)).map(Self::own)
    }

    fn own(link: Arc<Link>) -> Self {
        Self {
            _closes_on_drop: Arc::new(link.closing.clone().drop_guard()),
            link,
        }
    }

    pub(crate) fn link(&self) -> &Arc<Link> {
        &self.link
    }

    /// Sends any request. `request_timeout` covers queueing, writing and waiting.
    ///
    /// Dropping the future is safe: the request is written whole or not at all.
    pub async fn request(&self, method: &str, params: Option<Value>) -> Result<Value> {
        self.exchange(method, params, self.link.timeouts.request_timeout)
            .await
    }

    /// Calls a method of the bridge.
    pub(crate) async fn bridge<R: Request>(&self, request: &R) -> Result<R::Result> {
        let limit = self.link.timeouts.request_timeout.filter(|_| R::IS_QUICK);
        let result = self.exchange(R::METHOD, Some(request), limit).await;
        result.map_err(decode_refusal)
    }

    pub(crate) async fn call<T: DeserializeOwned>(
        &self,
        method: &str,
        params: impl Serialize,
    ) -> Result<T> {
        self.exchange(method, Some(params), self.link.timeouts.request_timeout)
            .await
    }

    /// For a request that lasts as long as the agent works. Only a frozen runtime cuts it short.
    pub(crate) async fn call_unhurried<T: DeserializeOwned>(
        &self,
        method: &str,
        params: impl Serialize,
    ) -> Result<T> {
        self.exchange(method, Some(params), None).await
    }

    async fn exchange<T: DeserializeOwned>(
        &self,
        method: &str,
        params: Option<impl Serialize>,
        limit: Option<Duration>,
    ) -> Result<T> {
        // A runtime that is still starting is slow, not frozen.
        let _watched = (method != "initialize").then(|| self.link.watch());
        let result = while_awake(limit, self.link.call(method, params))
            .await
            .ok_or_else(|| Error::RequestTimeout {
                method: method.into(),
                profile: None,
                timeout: limit.unwrap_or_default(),
                detail: None,
            })??;
        serde_json::from_str(result.get())
            .map_err(|error| Error::protocol(format!("malformed {method} result: {error}")))
    }

    /// Performs the handshake, within `initialize_timeout`, and checks who answers.
    pub async fn initialize(
        &self,
        cwd: impl AsRef<Path>,
        provider: impl AsRef<str>,
        model: impl AsRef<str>,
        reasoning_effort: Option<&str>,
        max_tokens: Option<u32>,
    ) -> Result<InitializeResult> {
        let cwd = serde_json::to_value(cwd.as_ref())?;
        let mut params =
            json!({"cwd": cwd, "provider": provider.as_ref(), "model": model.as_ref()});
        if let Some(effort) = reasoning_effort.filter(|effort| !effort.trim().is_empty()) {
            params["reasoningEffort"] = effort.into();
        }
        if let Some(max_tokens) = max_tokens {
            params["maxTokens"] = max_tokens.into();
        }
        let result: InitializeResult = self
            .exchange(
                "initialize",
                Some(params),
                self.link.timeouts.initialize_timeout,
            )
            .await?;
        match result.server_info.name.as_deref() {
            Some(SERVER_NAME) => Ok(result),
            other => Err(Error::protocol(format!(
                "serverInfo.name is {:?}, not {SERVER_NAME:?}",
                other.unwrap_or_default()
            ))),
        }
    }

    /// Receives, from now on, the notifications of a session and of its subagents.
    pub fn subscribe_session_tree(&self, session_id: &str) -> NotificationSubscription {
        let (id, notices) = self.link.router().subscribe(session_id);
        NotificationSubscription {
            id,
            notices,
            link: self.link.clone(),
        }
    }

    /// Asks the runtime to shut down, then closes its stdin, then terminates it, then kills it.
    ///
    /// Returns when the process and its tools are gone. Whatever is in flight fails with
    /// [`Error::TransportClosed`]. Calling it again, or dropping the future, is harmless.
    pub async fn close(&self) -> Result<()> {
        self.link.close().await;
        Ok(())
    }
}

impl std::fmt::Debug for HarnessClient {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("HarnessClient")
            .field("pid", &self.link.child.pid())
            .finish_non_exhaustive()
    }
}

/// The notifications of one session tree, in wire order. None is ever dropped.
pub struct NotificationSubscription {
    id: u64,
    pub(crate) notices: Receiver<Notice>,
    link: Arc<Link>,
}

impl NotificationSubscription {
    /// The next notification. Dropping the future loses nothing.
    ///
    /// After what was queued, it fails if the runtime is gone, if a frame of this tree could not be
    /// read, or if this reader fell further behind than its bound.
    pub async fn recv(&mut self) -> Result<Notification> {
        self.next().await?.to_notification()
    }

    pub(crate) async fn next(&mut self) -> Result<Notice> {
        match self.notices.next().await {
            Some(result) => result,
            None => Err(self
                .link
                .router()
                .ending()
                .unwrap_or_else(|| Error::protocol("the subscription has ended"))),
        }
    }
}

impl Drop for NotificationSubscription {
    fn drop(&mut self) {
        self.link.router().unsubscribe(self.id);
    }
}

impl std::fmt::Debug for NotificationSubscription {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("NotificationSubscription")
            .finish_non_exhaustive()
    }
}
