//! The ids under which a subagent's work is shown.
//!
//! A subagent's calls are part of the reply, so they come back in the next request's history.
//! Their ids mark them, so that they are never replayed as the agent's own, and so that an answer
//! for one agent's call cannot fit another agent's call with the same id.

use crate::digest::short_digest;

const PREFIX: &str = "dsh-sub-";

/// The id that the caller sees for a call. The agent's own calls keep theirs.
pub(super) fn shown_id(subagent_id: Option<&str>, call_id: &str) -> String {
    match subagent_id {
        // Letters, digits and `-` only, since the history may go to another provider next.
        Some(subagent) => format!("{PREFIX}{}-{call_id}", short_digest(subagent.as_bytes(), 6)),
        None => call_id.into(),
    }
}

pub(super) fn owns(shown_id: &str) -> bool {
    shown_id.starts_with(PREFIX)
}
