//! Why the command fails: a message, an exit status and a typed JSON form.

use std::fmt::Display;
use std::io;
use std::path::Path;

use dshkit::{Failure, FailureKind};
use serde::Serialize;

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Exit {
    Failed = 1,
    Usage = 2,
    Account = 3,
    Runtime = 4,
    Waiting = 75,
    Timeout = 124,
    Interrupted = 130,
    ClosedPipe = 141,
    Terminated = 143,
}

#[derive(Clone, Debug, Serialize)]
pub struct Error {
    pub kind: &'static str,
    pub message: String,
    #[serde(flatten)]
    pub cause: Option<Cause>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub approval_id: Option<String>,
    #[serde(skip)]
    pub exit: Exit,
}

/// The runtime's account of a failed turn.
#[derive(Clone, Debug, Serialize)]
pub struct Cause {
    #[serde(skip)]
    pub kind: FailureKind,
    pub code: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub status: Option<u16>,
    retryable: bool,
}

impl Error {
    pub fn new(exit: Exit, kind: &'static str, message: impl Into<String>) -> Self {
        Self {
            kind,
            message: message.into(),
            cause: None,
            approval_id: None,
            exit,
        }
    }

    pub fn input(message: impl Into<String>) -> Self {
        Self::new(Exit::Usage, "invalid_input", message)
    }

    pub fn in_file(path: &Path, problem: impl Display) -> Self {
        Self::input(format!("{}: {problem}", path.display()))
    }

    pub fn closed_pipe() -> Self {
        Self::new(Exit::ClosedPipe, "cancelled", "the output was closed")
    }

    /// Adds a line that says what to do next.
    pub fn advise(mut self, advice: impl Display) -> Self {
        self.message = format!("{}\n{advice}", self.message);
        self
    }
}

impl From<dshkit::Error> for Error {
    fn from(error: dshkit::Error) -> Self {
        use dshkit::Error::*;
        let exit = match &error {
            TurnFailed(failure) if is_about_the_account(failure) => Exit::Account,
            DeadlineExceeded(_) => Exit::Timeout,
            AwaitingApproval(_) => Exit::Waiting,
            ApprovalNotFound(_) => Exit::Usage,
            Config(_) | InvalidInput(_) | Unsupported(_) | TooLarge { .. } => Exit::Usage,
            SessionBusy(_) | SessionNotFound(_) => Exit::Usage,
            RuntimeNotFound(_) | Install(_) | TransportClosed(_) | Io(_) => Exit::Runtime,
            RequestTimeout { .. } | SdkProtocol { .. } => Exit::Runtime,
            _ => Exit::Failed,
        };
        let message = match &error {
            TurnFailed(failure) if failure.kind() == FailureKind::MissingKey => {
                format!(
                    "{}, or try `dshkit demo`, which needs no key",
                    failure.message
                )
            }
            TurnFailed(failure) if failure.code == "OUT_OF_ROUNDS" => {
                format!("{}\nAllow more with --max-stop-rounds.", failure.message)
            }
            TooLarge { what, limit, .. } => too_large(what, *limit),
            DeadlineExceeded(_) => format!("{error}; allow more with --timeout"),
            StepLimit(_) => format!("{error}; allow more with --max-steps"),
            BudgetExceeded { setting, .. } => {
                format!("{error}; allow more with --{}", setting.replace('_', "-"))
            }
            SessionBusy(_) => format!("{error}; wait for that run to end"),
            SessionNotFound(_) => format!("{error}; `dshkit sessions list` shows the stored ones"),
            AwaitingApproval(id) => format!(
                "A call waits for approval. With the other options of this run, go on with\n  \
                 dshkit run --approve {id}\nor\n  dshkit run --deny {id}"
            ),
            ApprovalNotFound(_) => format!("{error}; `dshkit approvals` lists those that do"),
            TransportClosed(message) => without_stack_trace(message),
            _ => error.to_string(),
        };
        let cause = error.failure().map(|failure| Cause {
            kind: failure.kind(),
            code: failure.code.clone(),
            status: failure.status,
            retryable: failure.retryable,
        });
        let approval_id = match &error {
            AwaitingApproval(id) => Some(id.clone()),
            _ => None,
        };
        Self {
            cause,
            approval_id,
            ..Self::new(exit, error.name(), message)
        }
    }
}

impl From<io::Error> for Error {
    fn from(error: io::Error) -> Self {
        match error.kind() {
            io::ErrorKind::BrokenPipe => Self::closed_pipe(),
            _ => Self::new(Exit::Failed, "io", error.to_string()),
        }
    }
}

fn is_about_the_account(failure: &Failure) -> bool {
    use FailureKind::{Auth, MissingKey, Quota};
    matches!(failure.kind(), MissingKey | Auth | Quota)
}

fn without_stack_trace(message: &str) -> String {
    let lines = message.lines().filter(|line| !line.starts_with("    at "));
    lines.collect::<Vec<_>>().join("\n")
}

pub fn too_large(what: &str, limit: usize) -> String {
    format!("{what} is larger than the limit of {} MiB", limit >> 20)
}
