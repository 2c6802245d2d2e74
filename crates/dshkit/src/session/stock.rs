//! Sessions on a runtime without the bridge, where only stock frames are sent.

use std::path::Path;

use serde_json::Value;

use super::attachment::Shared;
use super::options::{Options, Origin};
use super::process::{Process, typed};
use crate::background::lock;
use crate::error::{Error, Result};
use crate::protocol::{Notice, Topic};

impl Shared {
    /// The stock server creates a session on first use, so only resuming takes a request.
    pub(super) async fn open_stock(&self, process: &Process, origin: &Origin) -> Result<()> {
        let equipment = lock(&self.equipment).clone();
        let is_plain = self.options == Options::default()
            && self.host.policy.handles() == Default::default()
            && equipment.tools.is_empty()
            && equipment.instructions.is_none()
            && equipment.permission.is_none();
        match origin {
            Origin::Fork(_) | Origin::History(_) => {
                process.need_bridge("starting from a history or a fork")
            }
            _ if !is_plain => process.need_bridge("a session with settings of its own"),
            Origin::Stored => self.resume_stock(process).await,
            Origin::New | Origin::Either => Ok(()),
        }
    }

    async fn resume_stock(&self, process: &Process) -> Result<()> {
        match process.client.resume_session(&self.id).await {
            Err(Error::JsonRpc { message, .. }) if message.contains("is already open") => Ok(()),
            other => other.map_err(|error| typed(error, &self.id)),
        }
    }

    /// Makes a stock request that creates the session, resuming it instead if it is stored.
    pub(super) async fn stock_request<T, F>(
        &self,
        process: &Process,
        request: impl Fn() -> F,
    ) -> Result<T>
    where
        F: Future<Output = Result<T>>,
    {
        match request().await {
            Err(Error::JsonRpc { message, .. }) if message.ends_with("\" already exists") => {
                self.resume_stock(process).await?;
                self.check_stock_folder(process).await?;
                request().await
            }
            other => other,
        }
    }

    async fn check_stock_folder(&self, process: &Process) -> Result<()> {
        let Some(chosen) = self.chosen_folder() else {
            return Ok(());
        };
        let stored = process.client.get_working_directory(&self.id).await?;
        if Path::new(&stored).canonicalize()? == chosen.canonicalize()? {
            return Ok(());
        }
        // The stock server cannot let go of it, so closing is what keeps the next call out.
        self.closed.cancel();
        Err(Error::Config(format!(
            "session {:?} belongs to {stored}, not {}",
            self.id,
            chosen.display()
        )))
    }
}

/// Whether this is the log entry that puts the message in the session's inbox.
pub(super) fn is_receipt(notice: &Notice, session: &str, message_id: &str) -> Result<bool> {
    if notice.topic != Topic::Event {
        return Ok(false);
    }
    let logged: crate::protocol::SessionEventNotification = notice.parse()?;
    let inserted = logged.event["data"]["inserted"]
        .as_array()
        .map_or(&[][..], Vec::as_slice);
    Ok(logged.session_id == session
        && logged.event["type"] == "agent/inbox/spliced"
        && inserted
            .iter()
            .any(|message: &Value| message["id"] == message_id))
}
