//! [`dshkit::chat`] for Node. Values cross as JSON text, in the shapes of `js/src/native.ts`.

mod callbacks;
mod failure;
mod sessions;
pub mod testing;
mod wire;

use std::sync::{Arc, Mutex, PoisonError};
use std::task::{Context, Poll, Wake, Waker};

use dshkit::chat::{AbortHandle, Chat, ChatOptions, ChatStream, Steering};
use dshkit::{Config, Error, Settings, runtime};
use futures_util::StreamExt;
use napi::Status;
use napi::bindgen_prelude::within_runtime_if_available;
use napi::threadsafe_function::{ThreadsafeFunction, ThreadsafeFunctionCallMode};
use napi_derive::napi;
use tokio::sync::OnceCell;

use callbacks::Dispatcher;
use failure::{describe, thrown};

/// Tells JavaScript that a call has more parts. It is held weakly, so it does not keep Node alive.
type OnMore = ThreadsafeFunction<(), (), (), Status, false, true>;

struct Bell(OnMore);

impl Wake for Bell {
    fn wake(self: Arc<Self>) {
        self.0.call((), ThreadsafeFunctionCallMode::NonBlocking);
    }
}

/// Refuses settings that are unknown or of the wrong type. `place` is where the user gave them.
#[napi]
pub fn check_settings(own: String, session: String, place: String) -> napi::Result<()> {
    wire::check_settings(&own, &session).map_err(|error| match error {
        Error::Config(problem) => thrown(Error::Config(format!("{place}: {problem}"))),
        other => thrown(other),
    })
}

/// The servers of an MCP file, as JSON.
#[napi]
pub fn load_mcp_servers(path: String) -> napi::Result<String> {
    let servers = dshkit::McpServer::load(path).map_err(thrown)?;
    Ok(serde_json::json!(servers).to_string())
}

/// The name of each of a session's settings, for the test that TypeScript has them all.
#[napi]
pub fn setting_names() -> Vec<&'static str> {
    Settings::NAMES.into()
}

/// A provider's conversations and runtime processes.
#[napi]
pub struct NativeChat {
    config: Config,
    options: ChatOptions,
    /// Made once the runtime is installed. `None` if the provider was closed before that.
    chat: OnceCell<Option<Chat>>,
}

#[napi]
impl NativeChat {
    /// Reads the options, and starts nothing.
    #[napi(constructor)]
    pub fn new(options: String) -> napi::Result<Self> {
        let (config, options) = wire::options(&options).map_err(thrown)?;
        Ok(Self {
            config,
            options,
            chat: OnceCell::new(),
        })
    }

    /// The model for a call that names none.
    #[napi(getter)]
    pub fn default_model(&self) -> &str {
        &self.config.model
    }

    /// Installs the pinned runtime, unless one is named or there already. It comes before `warm`
    /// and `start`.
    #[napi]
    pub async fn prepare(&self) -> napi::Result<()> {
        let make = || async {
            runtime::find_or_install(&self.config, |_| {}).await?;
            Chat::new(self.config.clone(), self.options.clone()).map(Some)
        };
        self.chat
            .get_or_try_init(make)
            .await
            .map(drop)
            .map_err(thrown)
    }

    /// Starts the processes.
    #[napi]
    pub async fn warm(&self) -> napi::Result<()> {
        self.prepared()?.warm().await.map_err(thrown)
    }

    /// Starts a call. Its parts come as they are written if it is `live`.
    #[napi]
    pub fn start(
        &self,
        request: String,
        live: bool,
        dispatcher: Dispatcher,
        on_more: OnMore,
    ) -> napi::Result<NativeCall> {
        let chat = self.prepared()?;
        let request = wire::request(&request, dispatcher).map_err(thrown)?;
        let parts = within_runtime_if_available(|| match live {
            true => chat.stream(request),
            false => chat.generate(request),
        });
        Ok(NativeCall {
            handle: parts.abort_handle(),
            steering: parts.steering(),
            parts: Mutex::new(parts),
            bell: Arc::new(Bell(on_more)).into(),
        })
    }

    /// Lists, deletes or rewinds stored sessions.
    #[napi]
    pub async fn sessions(&self, request: String) -> napi::Result<String> {
        let request = wire::parse(&request).map_err(thrown)?;
        let result = sessions::serve(self.prepared()?, request).await;
        Ok(result.map_err(thrown)?.to_string())
    }

    /// Ends every call and process.
    #[napi]
    pub async fn close(&self) -> napi::Result<()> {
        match self.chat.get_or_init(|| async { None }).await {
            Some(chat) => chat.close().await.map_err(thrown),
            None => Ok(()),
        }
    }

    fn prepared(&self) -> napi::Result<&Chat> {
        let chat = self.chat.get().and_then(Option::as_ref);
        chat.ok_or_else(|| thrown(Error::Config("the provider is closed".into())))
    }
}

/// One call.
#[napi]
pub struct NativeCall {
    parts: Mutex<ChatStream>,
    bell: Waker,
    handle: AbortHandle,
    steering: Steering,
}

#[napi]
impl NativeCall {
    /// The parts that are waiting. A failure counts as one. If they are fewer than `most`, `on_more`
    /// is called once there is another.
    #[napi]
    pub fn take(&self, most: u32) -> napi::Result<String> {
        let mut parts = self.parts.lock().unwrap_or_else(PoisonError::into_inner);
        let context = &mut Context::from_waker(&self.bell);
        let ready = std::iter::from_fn(|| match parts.poll_next_unpin(context) {
            Poll::Ready(part) => part,
            Poll::Pending => None,
        });
        let batch: Result<Vec<_>, _> = (ready.take(most as usize))
            .map(|part| match part {
                Ok(part) => serde_json::to_string(&part),
                Err(error) => Ok(describe(error)),
            })
            .collect();
        Ok(format!(
            "[{}]",
            batch.map_err(|error| thrown(error.into()))?.join(",")
        ))
    }

    /// Adds a message to the turn. It is `false` if the turn has ended.
    #[napi]
    pub async fn steer(&self, text: String) -> napi::Result<bool> {
        match self.steering.steer(text).await {
            Err(Error::TurnEnded) => Ok(false),
            steered => steered.map(|()| true).map_err(thrown),
        }
    }

    /// Stops the agent.
    #[napi]
    pub fn abort(&self) {
        self.handle.abort();
    }

    /// Whether `abort` still has something to stop.
    #[napi(getter)]
    pub fn active(&self) -> bool {
        self.handle.is_active()
    }
}
