//! Every way that a call can fail.

mod failure;

use std::time::Duration;

pub use failure::{Failure, FailureKind};

/// The result of a dshkit call.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a dshkit call failed.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// No runtime is configured or installed. The message names the ways to get one.
    #[error("{0}")]
    RuntimeNotFound(String),
    /// Installing the runtime failed. The message names the other ways to get one.
    #[error("{0}")]
    Install(String),
    /// A setting of the harness or of a session is invalid.
    #[error("invalid configuration: {0}")]
    Config(String),
    /// The runtime is not running. The message has its exit status and the end of its stderr.
    #[error("{0}")]
    TransportClosed(String),
    /// The runtime did not answer a request in time.
    #[error(
        "the runtime did not answer {method} within {timeout:?}{}{}",
        profile.as_ref().map(|name| format!(" (selected dsh profile '{name}')")).unwrap_or_default(),
        detail.as_ref().map(|detail| format!(": {detail}")).unwrap_or_default()
    )]
    #[non_exhaustive]
    RequestTimeout {
        /// The request's method.
        method: String,
        /// The selected profile, when the request was `initialize`.
        profile: Option<String>,
        /// The time allowed.
        timeout: Duration,
        /// For `initialize`, what the runtime wrote meanwhile, and what may help.
        detail: Option<String>,
    },
    /// The runtime broke the protocol, or notifications were lost.
    #[error("protocol error: {message}")]
    SdkProtocol {
        /// What was wrong.
        message: String,
    },
    /// The runtime refused a request.
    #[error("the runtime refused the request: {message}")]
    JsonRpc {
        /// The JSON-RPC error code.
        code: Option<i64>,
        /// The runtime's description.
        message: String,
        /// Any detail that came with it.
        data: Option<serde_json::Value>,
    },
    /// Starting the runtime or reading a file failed.
    #[error(transparent)]
    Io(#[from] std::io::Error),
    /// A value could not be turned into JSON, or read from it.
    #[error(transparent)]
    Json(#[from] serde_json::Error),
    /// The runtime ended the turn with an error.
    #[error("the turn failed: {0}")]
    TurnFailed(Failure),
    /// The turn was cancelled.
    #[error("the turn was cancelled")]
    Cancelled,
    /// The turn passed its deadline and was stopped.
    #[error("the turn did not finish within {0:?}")]
    DeadlineExceeded(Duration),
    /// The turn needed more steps than its cap allows and was stopped.
    #[error("the turn reached its cap of {0} steps")]
    StepLimit(u32),
    /// A limit on tokens or money, or on a whole session's steps, stopped the turn.
    #[error("the budget is used up: {setting} is {limit}, and {spent} has been spent")]
    #[non_exhaustive]
    BudgetExceeded {
        /// The setting that holds the limit, such as `max_cost`.
        setting: &'static str,
        /// The limit, in that setting's unit.
        limit: f64,
        /// What had been spent when a request was refused.
        spent: f64,
    },
    /// The turn stopped at a call that waits for approval under this id; see
    /// [`Session::answer`](crate::Session::answer).
    #[error("a call waits for approval under the id {0}")]
    AwaitingApproval(String),
    /// No call waits under this id.
    #[error("no call waits for approval under the id {0:?}: it was answered, or it has lapsed")]
    ApprovalNotFound(String),
    /// A message came too late to steer the turn.
    #[error("the turn has already ended")]
    TurnEnded,
    /// The model gave no answer that fits the schema.
    #[error("the model gave no valid structured answer: {0}")]
    InvalidOutput(String),
    /// A prompt or history was refused before it reached the model. The session stays usable.
    #[error("invalid input: {0}")]
    InvalidInput(String),
    /// Something is larger than a stated limit.
    #[error("{what} is larger than the limit of {limit} bytes ({setting})")]
    #[non_exhaustive]
    TooLarge {
        /// What was too large.
        what: &'static str,
        /// The limit, in bytes.
        limit: usize,
        /// The setting that changes the limit.
        setting: &'static str,
    },
    /// Another process, or another handle with its own settings, holds the session with this id. Or it
    /// is in a turn.
    #[error("session {0:?} is busy: it is open elsewhere, or in a turn")]
    SessionBusy(String),
    /// No stored session has this id.
    #[error("session {0:?} was not found")]
    SessionNotFound(String),
    /// The session with this id was closed.
    #[error("session {0:?} is closed")]
    SessionClosed(String),
    /// As many calls as the limit allows are already waiting to begin. Try again later.
    #[error("the queue of {0} waiting calls is full; try again later")]
    Overloaded(usize),
    /// A rewind was refused, because it would replace what someone else has done to these files.
    #[error("the rewind would replace changes that the agent did not make, in {0:?}")]
    FilesChanged(Vec<std::path::PathBuf>),
    /// The feature needs the bridge, or something that the profile lacks.
    #[error("{0}")]
    Unsupported(String),
}

impl Error {
    pub(crate) fn protocol(message: impl Into<String>) -> Self {
        Self::SdkProtocol {
            message: message.into(),
        }
    }

    /// A copy for each of those who waited for one result. An I/O or JSON error loses its source.
    pub(crate) fn duplicate(&self) -> Self {
        match self {
            Self::RuntimeNotFound(message) => Self::RuntimeNotFound(message.clone()),
            Self::Config(message) => Self::Config(message.clone()),
            Self::SdkProtocol { message } => Self::protocol(message),
            Self::RequestTimeout {
                method,
                profile,
                timeout,
                detail,
            } => Self::RequestTimeout {
                method: method.clone(),
                profile: profile.clone(),
                timeout: *timeout,
                detail: detail.clone(),
            },
            Self::JsonRpc {
                code,
                message,
                data,
            } => Self::JsonRpc {
                code: *code,
                message: message.clone(),
                data: data.clone(),
            },
            Self::Io(error) => Self::Io(std::io::Error::new(error.kind(), error.to_string())),
            Self::Json(error) => Self::Json(serde::de::Error::custom(error)),
            Self::TurnFailed(failure) => Self::TurnFailed(failure.clone()),
            Self::Cancelled => Self::Cancelled,
            Self::DeadlineExceeded(limit) => Self::DeadlineExceeded(*limit),
            Self::StepLimit(limit) => Self::StepLimit(*limit),
            &Self::BudgetExceeded {
                setting,
                limit,
                spent,
            } => Self::BudgetExceeded {
                setting,
                limit,
                spent,
            },
            Self::Overloaded(limit) => Self::Overloaded(*limit),
            Self::FilesChanged(paths) => Self::FilesChanged(paths.clone()),
            Self::TurnEnded => Self::TurnEnded,
            &Self::TooLarge {
                what,
                limit,
                setting,
            } => Self::TooLarge {
                what,
                limit,
                setting,
            },
            Self::Install(message) => Self::Install(message.clone()),
            Self::TransportClosed(message) => Self::TransportClosed(message.clone()),
            Self::InvalidOutput(message) => Self::InvalidOutput(message.clone()),
            Self::InvalidInput(message) => Self::InvalidInput(message.clone()),
            Self::Unsupported(message) => Self::Unsupported(message.clone()),
            Self::AwaitingApproval(id) => Self::AwaitingApproval(id.clone()),
            Self::ApprovalNotFound(id) => Self::ApprovalNotFound(id.clone()),
            Self::SessionBusy(id) => Self::SessionBusy(id.clone()),
            Self::SessionNotFound(id) => Self::SessionNotFound(id.clone()),
            Self::SessionClosed(id) => Self::SessionClosed(id.clone()),
        }
    }

    /// Whether this is [`Error::SdkProtocol`].
    pub fn is_protocol(&self) -> bool {
        matches!(self, Self::SdkProtocol { .. })
    }

    /// The runtime's account of a failed turn, if that is what this is.
    pub fn failure(&self) -> Option<&Failure> {
        match self {
            Self::TurnFailed(failure) => Some(failure),
            _ => None,
        }
    }

    /// A stable `snake_case` name for the variant, for logs and machine-readable output.
    pub fn name(&self) -> &'static str {
        match self {
            Self::RuntimeNotFound(_) => "runtime_not_found",
            Self::Install(_) => "install",
            Self::Config(_) => "config",
            Self::TransportClosed(_) => "transport_closed",
            Self::RequestTimeout { .. } => "request_timeout",
            Self::SdkProtocol { .. } => "protocol",
            Self::JsonRpc { .. } => "json_rpc",
            Self::Io(_) => "io",
            Self::Json(_) => "json",
            Self::TurnFailed(_) => "turn_failed",
            Self::Cancelled => "cancelled",
            Self::DeadlineExceeded(_) => "deadline_exceeded",
            Self::StepLimit(_) => "step_limit",
            Self::BudgetExceeded { .. } => "budget_exceeded",
            Self::AwaitingApproval(_) => "awaiting_approval",
            Self::ApprovalNotFound(_) => "approval_not_found",
            Self::TurnEnded => "turn_ended",
            Self::InvalidOutput(_) => "invalid_output",
            Self::InvalidInput(_) => "invalid_input",
            Self::TooLarge { .. } => "too_large",
            Self::SessionBusy(_) => "session_busy",
            Self::SessionNotFound(_) => "session_not_found",
            Self::SessionClosed(_) => "session_closed",
            Self::Overloaded(_) => "overloaded",
            Self::FilesChanged(_) => "files_changed",
            Self::Unsupported(_) => "unsupported",
        }
    }
}
