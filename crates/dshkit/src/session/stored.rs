//! Sessions on disk.

use std::cmp::Reverse;
use std::path::PathBuf;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::harness::DeepSeekHarness;
use crate::error::Result;
use crate::protocol::Message;

/// An entry of [`DeepSeekHarness::list_sessions`].
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct StoredSession {
    /// The session's id.
    pub id: String,
    /// When it was created, in milliseconds since the Unix epoch.
    pub created_at_ms: u64,
    /// The folder that it was created in.
    pub cwd: Option<PathBuf>,
    /// The session that it was forked from.
    pub forked_from: Option<String>,
    /// The size of its log on disk.
    pub size_bytes: u64,
}

/// A session's whole log, in the runtime's own format, whose version is `header["version"]`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SessionLog {
    /// The id, folder, parent and format version.
    pub header: Value,
    /// Every entry, in order.
    pub events: Vec<Value>,
}

impl DeepSeekHarness {
    /// The sessions in the home, newest first. Subagents' sessions are left out.
    pub async fn list_sessions(&self) -> Result<Vec<StoredSession>> {
        let mut sessions: Vec<StoredSession> = self.read_stored("bridge/list", "").await?;
        sessions.sort_by_key(|session| Reverse(session.created_at_ms));
        Ok(sessions)
    }

    /// A session's conversation from its start, whatever has been compacted since, and without the
    /// notes that the runtime adds. It works while another process holds the session.
    pub async fn history(&self, id: impl AsRef<str>) -> Result<Vec<Message>> {
        self.read_stored("bridge/history", id.as_ref()).await
    }

    /// A session's whole log. A subagent's id works too.
    pub async fn export(&self, id: impl AsRef<str>) -> Result<SessionLog> {
        self.read_stored("bridge/read", id.as_ref()).await
    }

    async fn read_stored<T: DeserializeOwned>(&self, method: &str, id: &str) -> Result<T> {
        // Only the process that holds a session has what it has not written yet.
        let lease = match self.core.registry.lease_of(id).await {
            Some(lease) => lease,
            None => self.core.processes.lease().await?,
        };
        lease.process.need_bridge("reading stored sessions")?;
        lease
            .process
            .call(method, id, json!({"sessionId": id}))
            .await
    }
}
