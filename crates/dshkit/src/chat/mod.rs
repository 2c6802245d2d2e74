//! The agent as a chat model: a whole message list in, a stream of parts out.
//!
//! Chat front ends keep the history and send all of it with each call. The runtime keeps the
//! history too, in a session. [`Chat`] joins the two. A history that continues a conversation goes
//! to that conversation's session, and any other history gets a new session seeded with it.
//!
//! ```no_run
//! use dshkit::chat::{Chat, ChatOptions, ChatRequest, Part};
//! use dshkit::{Config, ContentBlock, Message};
//!
//! # async fn example() -> Result<(), Box<dyn std::error::Error>> {
//! let chat = Chat::new(Config::default(), ChatOptions::default())?;
//! let mut parts = chat.stream(ChatRequest {
//!     messages: vec![Message::User(vec![ContentBlock::text("What is in this folder?")])],
//!     ..ChatRequest::default()
//! });
//! while let Some(part) = parts.next().await {
//!     if let Part::TextDelta { delta, .. } = part? {
//!         print!("{delta}");
//!     }
//! }
//! # Ok(())
//! # }
//! ```

mod admit;
mod conversation;
mod desk;
mod history;
mod part;
mod registry;
mod relay;
mod request;
mod run;
mod stamp;
mod stream;
mod transcript;

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{Semaphore, SemaphorePermit};

pub use part::{Finish, Part, StopReason};
pub use request::{
    AgentSettings, ApprovalAnswer, ApprovalPolicy, ChatRequest, ModelSettings, ToolSpec,
};
pub use stream::{AbortHandle, ChatError, ChatStream};

use crate::{Config, Error, Pool, PoolOptions, Result};
use admit::Admitted;
use registry::Registry;
use stream::Outlet;

/// How many processes, calls and sessions a [`Chat`] keeps.
#[derive(Clone, Debug)]
pub struct ChatOptions {
    /// The runtime processes. Here [`PoolOptions::max_concurrent_turns`] counts calls in progress,
    /// so a turn that waits for the caller takes no place. The default is one process, and no
    /// limit on calls.
    pub pool: PoolOptions,
    /// How long an unused session stays open. It is still stored afterwards, and opens again when
    /// its conversation goes on. The default is five minutes.
    pub idle_timeout: Duration,
    /// How many unused sessions stay open; the oldest goes first. The default is 64.
    pub max_idle_sessions: usize,
    /// How long a turn waits for tool results or an approval. Later answers still work, in a new
    /// session. The default is fifteen minutes.
    pub parked_timeout: Duration,
    /// How many turns may wait like that; the oldest goes first. The default is 512.
    pub max_parked_turns: usize,
}

impl Default for ChatOptions {
    fn default() -> Self {
        Self {
            pool: PoolOptions {
                size: 1,
                max_concurrent_turns: None,
                ..PoolOptions::default()
            },
            idle_timeout: Duration::from_secs(5 * 60),
            max_idle_sessions: 64,
            parked_timeout: Duration::from_secs(15 * 60),
            max_parked_turns: 512,
        }
    }
}

/// Serves any number of conversations from one pool of runtimes. Clones share it.
#[derive(Clone)]
pub struct Chat(Arc<Shared>);

struct Shared {
    pool: Pool,
    registry: Registry,
    calls: Semaphore,
    provider: String,
    model: String,
}

impl Chat {
    /// Makes a chat. No process starts until the first call, or [`Chat::warm`].
    pub fn new(config: Config, mut options: ChatOptions) -> Result<Self> {
        let calls = match options.pool.max_concurrent_turns.take() {
            Some(0) => return Err(Error::Config("the limit on calls at once is 0".into())),
            limit => limit.unwrap_or(usize::MAX).min(Semaphore::MAX_PERMITS),
        };
        Ok(Self(Arc::new(Shared {
            registry: Registry::new(&options),
            calls: Semaphore::new(calls),
            provider: config.provider.clone(),
            model: config.model.clone(),
            pool: Pool::new(config, options.pool)?,
        })))
    }

    /// Starts the processes now, so that the first call does not wait for them.
    pub async fn warm(&self) -> Result<()> {
        self.0.pool.warm().await
    }

    /// Starts a call whose parts arrive as the model writes them.
    ///
    /// If the runtime retries a model request after some of its reply has gone out, the call
    /// fails, because parts cannot be taken back.
    ///
    /// # Panics
    ///
    /// Outside a tokio runtime.
    pub fn stream(&self, request: ChatRequest) -> ChatStream {
        self.start(request, true)
    }

    /// Like [`Chat::stream`], but each message's parts arrive once it is complete, so the
    /// runtime's retries never fail the call.
    pub fn generate(&self, request: ChatRequest) -> ChatStream {
        self.start(request, false)
    }

    /// The pool, for its process ids and stored sessions.
    pub fn pool(&self) -> &Pool {
        &self.0.pool
    }

    /// Ends every call and process. Closing twice is fine.
    pub async fn close(&self) -> Result<()> {
        self.0.calls.close();
        self.0.pool.close().await
    }

    fn start(&self, request: ChatRequest, live: bool) -> ChatStream {
        let (outlet, stream) = stream::channel(live);
        // A task of its own, so that a caller who stops reading never holds a session.
        tokio::spawn(self.0.clone().serve(request, outlet));
        stream
    }
}

impl Shared {
    async fn serve(self: Arc<Self>, mut request: ChatRequest, mut outlet: Outlet) {
        let model = &mut request.model;
        model.provider.get_or_insert_with(|| self.provider.clone());
        model.model.get_or_insert_with(|| self.model.clone());

        let aborted = outlet.aborted();
        let admission = aborted.run_until_cancelled(self.admit(&request)).await;
        let (mut admitted, permit) = match admission.unwrap_or(Err(Error::Cancelled)) {
            Ok(admission) => admission,
            Err(error) => return outlet.fail(error, None, false),
        };
        let conversation = &mut admitted.conversation;
        let answer = conversation.answer(admitted.opening, request, &outlet);
        let outcome = aborted.run_until_cancelled(answer).await;
        drop(permit);
        match outcome.unwrap_or(Err(Error::Cancelled)) {
            Ok(finish) => {
                // Resting comes first: the caller may call again as soon as it sees the finish.
                let abort = outlet.outlive(&finish);
                self.registry
                    .rest(admitted.lease, admitted.conversation, abort);
                outlet.send(Part::Finish(finish));
            }
            Err(error) => {
                let id = conversation.id().to_owned();
                outlet.fail(error, Some(id), conversation.tool_may_have_run());
                admitted.conversation.close().await;
            }
        }
    }

    async fn admit(&self, request: &ChatRequest) -> Result<(Admitted, SemaphorePermit<'_>)> {
        // Calls that queue for a fixed session take no place meanwhile.
        let fixed = match &request.session_id {
            Some(id) => Some(self.registry.wait_for(id).await),
            None => None,
        };
        let closed = |_| Error::Config("the chat is closed".into());
        let permit = self.calls.acquire().await.map_err(closed)?;
        admit::check_images(&self.pool, request).await?;
        let admitted = match fixed {
            Some(lease) => admit::fixed(&self.pool, lease, request).await?,
            None => admit::by_history(&self.pool, &self.registry, request).await?,
        };
        Ok((admitted, permit))
    }
}

impl fmt::Debug for Chat {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Chat").finish_non_exhaustive()
    }
}
