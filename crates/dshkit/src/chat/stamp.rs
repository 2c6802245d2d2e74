//! The stamp that travels with a reply: `1.` and a session id.
//!
//! Callers store stamps, so version 1 must be read by every later release.

use sha2::{Digest, Sha256};
use uuid::Uuid;

use super::request::AgentSettings;

const VERSION: &str = "1.";
const PREFIX: &str = "chat-";

pub(super) fn of(session_id: &str) -> String {
    format!("{VERSION}{session_id}")
}

pub(super) fn new_session_id(agent: &AgentSettings) -> String {
    session_id(Uuid::new_v4(), agent)
}

/// The session that a stamp names, if it is one of ours and was made for these settings.
pub(super) fn session_of(stamp: &str, agent: &AgentSettings) -> Option<String> {
    let id = stamp.strip_prefix(VERSION)?;
    let (nonce, _check) = id.strip_prefix(PREFIX)?.split_once('-')?;
    Some(session_id(Uuid::try_parse(nonce).ok()?, agent)).filter(|expected| expected == id)
}

/// A stored session remembers its folder and permission mode. The id ends with a digest of both,
/// so that an old stamp cannot bring back rights that the caller no longer grants.
fn session_id(nonce: Uuid, agent: &AgentSettings) -> String {
    let cwd = agent.cwd.as_ref().map(|cwd| cwd.to_string_lossy());
    let rights = serde_json::json!([cwd, agent.permission]).to_string();
    let digest = Sha256::new().chain_update(nonce).chain_update(rights);
    let check: String = digest.finalize()[..8]
        .iter()
        .map(|byte| format!("{byte:02x}"))
        .collect();
    format!("{PREFIX}{}-{check}", nonce.simple())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::PermissionMode;

    #[test]
    fn a_stored_version_1_stamp_still_reads() {
        let id = "chat-00000000000000000000000000000001-e25c5f51b0c764fa";
        let found = session_of(&format!("1.{id}"), &AgentSettings::default());
        assert_eq!(found.as_deref(), Some(id));
    }

    #[test]
    fn other_rights_versions_and_ids_name_no_session() {
        let agent = AgentSettings::default();
        let id = new_session_id(&agent);
        let read_only = AgentSettings {
            permission: Some(PermissionMode::ReadOnly),
            ..AgentSettings::default()
        };
        assert_eq!(session_of(&of(&id), &read_only), None);
        for stamp in [&format!("2.{id}"), &id, "1.mine", "1.chat-../x-y", ""] {
            assert_eq!(session_of(stamp, &agent), None, "{stamp}");
        }
    }
}
