//! The two ends of a call: the caller's stream, and the outlet that feeds it.

use std::io::ErrorKind;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use futures_util::{Stream, StreamExt};
use tokio::sync::mpsc;
use tokio_util::sync::{CancellationToken, DropGuard};

use super::part::{Finish, Part, StopReason};
use crate::Error;

/// Why a call failed.
#[derive(Debug, thiserror::Error)]
#[error("{error}")]
#[non_exhaustive]
pub struct ChatError {
    /// The cause.
    pub error: Error,
    /// Whether the same request may be sent again: the cause is a passing one, and no tool can
    /// have run in this turn.
    pub retryable: bool,
    /// The session, if the call got as far as having one.
    pub session_id: Option<String>,
}

impl From<Error> for ChatError {
    /// For a failure before any tool could run.
    fn from(error: Error) -> Self {
        const TOO_MANY_OPEN_FILES: i32 = 24;
        let retryable = match &error {
            Error::TurnFailed(failure) => failure.retryable,
            Error::TransportClosed(_) | Error::RequestTimeout { .. } => true,
            Error::Io(io) => {
                io.kind() == ErrorKind::WouldBlock
                    || (cfg!(unix) && io.raw_os_error() == Some(TOO_MANY_OPEN_FILES))
            }
            _ => false,
        };
        Self {
            error,
            retryable,
            session_id: None,
        }
    }
}

/// The parts of one call. It ends with [`Part::Finish`] or with one error. Dropping it before
/// then stops the agent.
#[derive(Debug)]
#[must_use = "dropping a stream stops its call"]
pub struct ChatStream {
    parts: mpsc::UnboundedReceiver<Result<Part, ChatError>>,
    handle: AbortHandle,
    ended: bool,
}

impl ChatStream {
    /// The next part, or `None` after the last.
    pub async fn next(&mut self) -> Option<Result<Part, ChatError>> {
        StreamExt::next(self).await
    }

    /// A handle that stops this call from elsewhere.
    pub fn abort_handle(&self) -> AbortHandle {
        self.handle.clone()
    }
}

impl Stream for ChatStream {
    type Item = Result<Part, ChatError>;

    fn poll_next(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        if self.ended {
            return Poll::Ready(None);
        }
        // The call's task goes without a word if its tokio runtime shuts down.
        let item = ready!(self.parts.poll_recv(cx)).unwrap_or(Err(Error::Cancelled.into()));
        self.ended = matches!(item, Ok(Part::Finish(_)) | Err(_));
        Poll::Ready(Some(item))
    }
}

impl Drop for ChatStream {
    fn drop(&mut self) {
        if !self.ended {
            self.handle.abort();
        }
    }
}

/// Stops a call, or the turn that it left parked for tool results.
#[derive(Clone, Debug)]
pub struct AbortHandle {
    aborted: CancellationToken,
    over: CancellationToken,
}

impl AbortHandle {
    /// Stops the agent and its tools. An unfinished stream ends with [`Error::Cancelled`].
    pub fn abort(&self) {
        self.aborted.cancel();
    }

    /// Whether there is still something to stop.
    pub fn is_active(&self) -> bool {
        !self.over.is_cancelled()
    }
}

/// Keeps a call's [`AbortHandle`] active for as long as it is held.
pub(super) struct AbortWatch {
    pub aborted: CancellationToken,
    _active: DropGuard,
}

pub(super) struct Outlet {
    /// Whether parts go out before their message is complete.
    pub live: bool,
    parts: mpsc::UnboundedSender<Result<Part, ChatError>>,
    aborted: CancellationToken,
    active: Option<DropGuard>,
}

pub(super) fn channel(live: bool) -> (Outlet, ChatStream) {
    let (sender, receiver) = mpsc::unbounded_channel();
    let handle = AbortHandle {
        aborted: CancellationToken::new(),
        over: CancellationToken::new(),
    };
    let outlet = Outlet {
        live,
        parts: sender,
        aborted: handle.aborted.clone(),
        active: Some(handle.over.clone().drop_guard()),
    };
    let stream = ChatStream {
        parts: receiver,
        handle,
        ended: false,
    };
    (outlet, stream)
}

impl Outlet {
    pub fn aborted(&self) -> CancellationToken {
        self.aborted.clone()
    }

    pub fn send(&self, part: Part) {
        // A stream that is gone has aborted the call already.
        let _ = self.parts.send(Ok(part));
    }

    pub fn fail(mut self, error: Error, session_id: Option<String>, tool_may_have_run: bool) {
        self.active = None;
        let mut error = ChatError::from(error);
        error.retryable &= !tool_may_have_run;
        error.session_id = session_id;
        let _ = self.parts.send(Err(error));
    }

    /// A caller that runs tools is still at work, and may yet abort. One that asks a person for
    /// approval has ended its request, and many servers fire their abort signal when a request ends.
    pub fn outlive(&mut self, finish: &Finish) -> Option<AbortWatch> {
        let active = self.active.take()?;
        (finish.reason == StopReason::ToolCalls).then(|| AbortWatch {
            aborted: self.aborted(),
            _active: active,
        })
    }
}
