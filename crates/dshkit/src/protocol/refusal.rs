//! How the bridge refuses a request, and the error that each refusal becomes.

use serde::Deserialize;

use crate::error::Error;

/// The code of a refusal, in the `data` of the bridge's error.
#[derive(Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "kebab-case")]
pub(crate) enum RefusalCode {
    Config,
    Input,
    Unsupported,
    Ended,
    Cancelled,
    NotFound,
    Busy,
    /// The runtime lacks something that the bridge needs.
    Runtime,
    /// A disk is full or read-only.
    Disk,
    /// The conversation no longer has an answered call. The message is the approval's id.
    Lapsed,
}

/// Gives a refusal by the bridge the variant that its code names.
pub(crate) fn decode_refusal(error: Error) -> Error {
    #[derive(Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct Refusal {
        code: RefusalCode,
        #[serde(default)]
        session_id: String,
    }
    let Error::JsonRpc {
        message,
        data: Some(data),
        ..
    } = &error
    else {
        return error;
    };
    let Ok(Refusal { code, session_id }) = Refusal::deserialize(data) else {
        return error;
    };
    match code {
        RefusalCode::Config => Error::Config(message.clone()),
        RefusalCode::Input => Error::InvalidInput(message.clone()),
        RefusalCode::Unsupported | RefusalCode::Runtime => Error::Unsupported(message.clone()),
        RefusalCode::Disk => disk_error(message),
        RefusalCode::Lapsed => Error::ApprovalNotFound(message.clone()),
        RefusalCode::Ended => Error::TurnEnded,
        RefusalCode::Cancelled => Error::Cancelled,
        RefusalCode::NotFound => Error::SessionNotFound(session_id),
        RefusalCode::Busy => Error::SessionBusy(session_id),
    }
}

/// The runtime could not write, which nearly always means the log in its home.
pub(crate) fn disk_error(cause: &str) -> Error {
    Error::Io(std::io::Error::other(format!(
        "the session cannot be stored: {cause}; make room in the dsh home, or set DSH_HOME (or \
         Config::dsh_home) to a folder that you can write in"
    )))
}
