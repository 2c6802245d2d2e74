//! The program's part in a session: its tools, hooks, approvals and answers to questions.

mod mcp;
mod output;
mod policy;
mod question;
mod schema;
mod service;
mod tool;

use std::sync::Arc;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use tokio::runtime::Handle;
use tokio_util::sync::CancellationToken;

pub use self::mcp::McpServer;
pub(crate) use self::output::ExpectedOutput;
pub use self::output::OUTPUT_TOOL;
pub(crate) use self::policy::Policy;
pub use self::policy::{ApprovalRequest, Decision, ToolUse};
pub use self::question::{Answer, Choice, Question};
pub(crate) use self::schema::Schema;
pub(crate) use self::service::Host;
pub(crate) use self::tool::check_tools;
pub use self::tool::{IntoToolOutput, Tool, ToolContext, ToolOutput};

/// A user's async closure.
pub(crate) struct Handler<A, R> {
    call: Arc<dyn Fn(A) -> BoxFuture<'static, R> + Send + Sync>,
    /// The executor that was current when the closure was handed over.
    executor: Option<Handle>,
}

impl<A, R> Clone for Handler<A, R> {
    fn clone(&self) -> Self {
        Self {
            call: self.call.clone(),
            executor: self.executor.clone(),
        }
    }
}

impl<A: Send + 'static, R: Send + 'static> Handler<A, R> {
    /// Each call gets a clone of `closure`. Unlike `Fn`, that admits `async move` closures.
    pub(crate) fn new<F, Fut>(closure: F) -> Self
    where
        F: FnOnce(A) -> Fut + Clone + Send + Sync + 'static,
        Fut: Future<Output = R> + Send + 'static,
    {
        Self {
            call: Arc::new(move |argument| closure.clone()(argument).boxed()),
            executor: Handle::try_current().ok(),
        }
    }

    /// Calls the closure in a task of its own, away from the thread that reads the pipes.
    async fn run(
        &self,
        argument: A,
        fallback: &Handle,
        cancelled: CancellationToken,
    ) -> Result<R, String> {
        let call = self.call.clone();
        let task = self
            .executor
            .as_ref()
            .unwrap_or(fallback)
            .spawn(async move {
                if cancelled.is_cancelled() {
                    return None;
                }
                tokio::select! {
                    // The closure is polled first, so that it sees the cancellation before it is dropped.
                    biased;
                    result = call(argument) => Some(result),
                    () = cancelled.cancelled() => None,
                }
            });
        match task.await {
            Ok(Some(result)) => Ok(result),
            Err(error) if error.is_panic() => Err("the host's handler panicked".into()),
            Ok(None) | Err(_) => Err("the host's handler was cancelled".into()),
        }
    }
}
