//! The stamp that travels with a reply: `1.` and a session id.
//!
//! Callers store stamps, so version 1 must be read by every later release.

use uuid::Uuid;

use crate::Settings;
use crate::digest::short_digest;

const VERSION: &str = "1.";
const PREFIX: &str = "chat-";

pub(super) fn of(session_id: &str) -> String {
    format!("{VERSION}{session_id}")
}

/// The stamp of a session whose id came from [`new_session_id`].
pub(super) fn if_ours(session_id: &str) -> Option<String> {
    (session_id.starts_with(PREFIX) && !session_id.contains(':')).then(|| of(session_id))
}

pub(super) fn new_session_id(settings: &Settings) -> String {
    session_id(Uuid::new_v4(), settings)
}

/// The session that a stamp names, if it is one of ours and was made for these settings.
pub(super) fn session_of(stamp: &str, settings: &Settings) -> Option<String> {
    let id = stamp.strip_prefix(VERSION)?;
    let (nonce, _check) = id.strip_prefix(PREFIX)?.split_once('-')?;
    Some(session_id(Uuid::try_parse(nonce).ok()?, settings)).filter(|expected| expected == id)
}

/// A stored session remembers its folder and permission mode. The id ends with a digest of both,
/// so that an old stamp cannot bring back rights that the caller no longer grants.
fn session_id(nonce: Uuid, settings: &Settings) -> String {
    let cwd = settings.cwd.as_ref().map(|cwd| cwd.to_string_lossy());
    let rights = serde_json::json!([cwd, settings.permission]).to_string();
    let check = short_digest([nonce.as_bytes(), rights.as_bytes()].concat(), 8);
    format!("{PREFIX}{}-{check}", nonce.simple())
}

/// The session of a conversation that the server has named. No stamp can lead to it.
pub(super) fn named_session_id(conversation_id: &str) -> String {
    let digest = short_digest(conversation_id.as_bytes(), 16);
    format!("conversation-{digest}")
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::PermissionMode;

    #[test]
    fn a_stored_version_1_stamp_still_reads() {
        let id = "chat-00000000000000000000000000000001-e25c5f51b0c764fa";
        let found = session_of(&format!("1.{id}"), &Settings::default());
        assert_eq!(found.as_deref(), Some(id));
    }

    #[test]
    fn other_rights_versions_and_ids_name_no_session() {
        let settings = Settings::default();
        let id = new_session_id(&settings);
        let read_only = Settings::default().permission(PermissionMode::ReadOnly);
        assert_eq!(session_of(&of(&id), &read_only), None);
        for stamp in [&format!("2.{id}"), &id, "1.mine", "1.chat-../x-y", ""] {
            assert_eq!(session_of(stamp, &settings), None, "{stamp}");
        }
    }
}
