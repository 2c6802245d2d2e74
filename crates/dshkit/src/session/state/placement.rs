//! A session's tie to a runtime process: opening it there, leaving, and opening it again elsewhere.

use std::path::PathBuf;
use std::sync::Arc;

use tokio::sync::OwnedMutexGuard;
use tokio_util::sync::{CancellationToken, DropGuard};

use super::SessionState;
use crate::background::{self, lock};
use crate::client::Registration;
use crate::error::{Error, Result};
use crate::model::TreeGuard;
use crate::protocol::bridge::{Close, Handles, Open, Origin, ToolLists};
use crate::protocol::{ContentBlock, Message};
use crate::session::context::{StockRequest, StockWire};
use crate::session::process::{Lease, Process, needs_bridge};
use crate::settings::{Settings, Skill};
use crate::store::{Record, Restrictions};

/// Where the session is open, or how to open it.
pub(super) struct Placement {
    origin: Origin,
    /// The folder that the runtime gave it, once it has been open.
    folder: Option<PathBuf>,
    attachment: Option<Attachment>,
}

struct Attachment {
    lease: Lease,
    _service: Registration,
    _models: TreeGuard,
    _ends_watcher: DropGuard,
}

/// An open session. It stays on its process while this is held.
pub(crate) struct Attached {
    pub process: Arc<Process>,
    _placement: OwnedMutexGuard<Placement>,
}

impl Placement {
    pub(super) fn new(origin: Origin) -> Self {
        Self {
            origin,
            folder: None,
            attachment: None,
        }
    }
}

impl SessionState {
    pub(crate) async fn current_lease(&self) -> Option<Lease> {
        let placement = self.placement.lock().await;
        let lease = &placement.attachment.as_ref()?.lease;
        lease.process.is_usable().then(|| lease.clone())
    }

    /// Notes that the session is on disk, so that losing it can never pass for a new one.
    pub(crate) async fn mark_stored(&self) {
        self.placement.lock().await.origin = Origin::Stored;
    }

    /// Opens the session, unless it is open on a live process. A caller may stop waiting at any time.
    pub(crate) async fn attach(self: &Arc<Self>) -> Result<Attached> {
        self.attach_as(None).await
    }

    /// The same, with another origin for this one attempt.
    pub(crate) async fn attach_as(self: &Arc<Self>, origin: Option<Origin>) -> Result<Attached> {
        let mut placement = self.placement.clone().lock_owned().await;
        if self.closed.is_cancelled() {
            return Err(Error::SessionClosed(self.id.clone()));
        }
        let current =
            (placement.attachment.as_ref()).map(|attachment| attachment.lease.process.clone());
        if let Some(process) = current.as_ref().filter(|process| process.is_usable()) {
            return Ok(Attached {
                process: process.clone(),
                _placement: placement,
            });
        }
        let state = self.clone();
        background::finish(async move {
            state.predecessor_released().await;
            let lease = state.context.workers.lease().await?;
            let process = lease.process.clone();
            process.client.link().check_not_closed()?;
            if let Some(dead) = current.filter(|dead| !Arc::ptr_eq(dead, &process)) {
                // Its lock on the session and its tools must be gone first.
                dead.client.close().await?;
            }
            placement.attachment = None;
            let service = (process.client.link()).register(&state.id, state.host.clone());
            let models = (process.models).attach(&state.id, &state.settings(), state.meter.clone());
            let origin = origin.unwrap_or_else(|| placement.origin.clone());
            match state.context.stock {
                None => state.open(&process, origin, &mut placement).await?,
                Some(wire) => state.open_stock(wire, &process, &origin).await?,
            }
            let watcher = CancellationToken::new();
            let leave = state.leave_when_retiring(process.retiring.clone());
            background::spawn(watcher.clone().run_until_cancelled_owned(leave));
            placement.attachment = Some(Attachment {
                lease,
                _service: service,
                _models: models,
                _ends_watcher: watcher.drop_guard(),
            });
            Ok(Attached {
                process,
                _placement: placement,
            })
        })
        .await
    }

    async fn predecessor_released(&self) {
        if let Some(released) = &self.predecessor {
            released.cancelled().await;
        }
    }

    async fn open(
        &self,
        process: &Process,
        origin: Origin,
        placement: &mut Placement,
    ) -> Result<()> {
        let ephemeral = self.settings().ephemeral == Some(true);
        (self.storage.prepare(process.store.clone(), ephemeral)).await?;
        let source = match &origin {
            Origin::Fork(source) => Some(source.clone()),
            _ => None,
        };
        let mut on_disk = self.load_record(&origin)?;
        let had_own_endpoint = lock(&self.recorded).own_endpoint;
        if had_own_endpoint && self.settings().base_url.is_none() {
            return Err(Error::Config(format!(
                "session {:?} had an endpoint of its own, and none is given now. Give its base URL \
                 again, or that of another endpoint which may read its history",
                source.as_ref().unwrap_or(&self.id)
            )));
        }
        let next_origin = match origin {
            Origin::New | Origin::Either | Origin::Fork(_) => Origin::Either,
            // A session reaches the disk with its first entry.
            Origin::Stored | Origin::History(_) => Origin::Stored,
        };
        // These are stored as they open, and no crash may leave them without their restrictions.
        let record_first =
            on_disk.is_none() && matches!(origin, Origin::Fork(_) | Origin::History(_));
        let request = self.open_request(process, origin, placement).await?;
        if record_first {
            self.save_record().await?;
            on_disk = Some(self.restrictions());
        }

        let opening = async {
            let opened = process
                .call_or_mend(source.as_ref().unwrap_or(&self.id), &request)
                .await?;
            // The runtime's lock is ours only now, so another process may have changed the record.
            if self.record.read()? != on_disk {
                return Err(Error::SessionBusy(self.id.clone()));
            }
            if on_disk != Some(self.restrictions()) {
                // A misspelt rule must not take the place of a sound one.
                if on_disk.is_some() {
                    self.check_tool_names(process).await?;
                }
                self.save_record().await?;
            }
            (self.meter).open(self.settings(), self.spending_from.as_ref())?;
            self.storage
                .opened(opened.cwd.clone().into(), self.settings(), source)
                .await?;
            Ok(opened)
        };
        // An MCP server that never answers must not hold up a close.
        let opened = self.closed.run_until_cancelled(opening).await;
        match opened.unwrap_or_else(|| Err(Error::SessionClosed(self.id.clone()))) {
            Ok(opened) => {
                for warning in &opened.warnings {
                    tracing::warn!(session = self.id, "{warning}");
                }
                *lock(&self.warnings) = opened.warnings;
                placement.folder = Some(opened.cwd.into());
                placement.origin = next_origin;
                Ok(())
            }
            Err(error) => {
                // It may be open, or may yet open. The next handle must not meet that.
                self.release_from(process).await;
                let is_refused = matches!(
                    error,
                    Error::Config(_) | Error::InvalidInput(_) | Error::SessionNotFound(_)
                );
                if record_first && is_refused {
                    self.record.remove()?;
                }
                Err(error)
            }
        }
    }

    async fn open_request(
        &self,
        process: &Process,
        origin: Origin,
        placement: &Placement,
    ) -> Result<Open> {
        let settings = self.settings();
        if let Origin::History(messages) = &origin {
            let blocks = messages.iter().flat_map(Message::content);
            let has_images = blocks.into_iter().any(ContentBlock::is_image);
            process.check_images(&settings, has_images).await?;
        }
        // A fork stays in its source's folder unless it is given one of its own.
        let chosen = match origin {
            Origin::Fork(_) => lock(&self.given).cwd.clone(),
            _ => settings.cwd.clone(),
        };
        let folder = placement.folder.clone().or(chosen);
        let source_folder = match &origin {
            Origin::Fork(source) => Some(Record::of(self.context.home(), source).folder().into()),
            _ => None,
        };
        let servers = settings.mcp_servers.iter().flatten();
        Ok(Open {
            session_id: self.id.clone(),
            origin,
            fork_before: self.for_chat.fork_before,
            private_folder: (self.host.confiner).begin(
                &self.context.machine,
                &settings,
                self.record.folder(),
                source_folder,
            ),
            cwd_required: folder.is_some(),
            cwd: folder.unwrap_or_else(|| self.context.cwd().into()),
            model: (&settings).into(),
            route: process.models.route(&settings),
            permission: settings.permission,
            restrict: ToolLists::of(&settings),
            mcp: (servers.filter_map(|(name, server)| server.to_wire(name).transpose()))
                .collect::<Result<_>>()?,
            handles: self.host.handles(),
            ephemeral: self.storage.ephemeral().await,
            subagents: settings.subagents.clone(),
            skills: settings
                .skills
                .as_deref()
                .map(Skill::load_all)
                .transpose()?,
            // Opening it again on another process must not undo an approval, or a later switch.
            plan: settings.plan.filter(|_| placement.folder.is_none()),
            plan_tools: settings.plan_tools.clone(),
        })
    }

    /// The stock server creates a session on first use, so only resuming takes a request.
    async fn open_stock(
        &self,
        wire: &dyn StockWire,
        process: &Process,
        origin: &Origin,
    ) -> Result<()> {
        let mut recorded = self.load_record(origin)?.unwrap_or_default();
        // The runtime keeps the mode by itself.
        recorded.settings.permission = None;
        let is_plain = lock(&self.given).clone().over(&self.defaults) == Settings::default()
            && lock(&self.tools).is_empty()
            && self.meter.shared_budget().is_none()
            && self.host.handlers.stop.is_empty()
            && self.host.handlers.usage.is_empty()
            && self.host.handles() == Handles::default();
        match origin {
            Origin::Fork(_) | Origin::History(_) => {
                Err(needs_bridge("starting from a history or a fork"))
            }
            _ if recorded != Restrictions::default() => {
                Err(needs_bridge("a session that was stored with restrictions"))
            }
            _ if !is_plain => Err(needs_bridge("a session with settings of its own")),
            Origin::Stored => wire.resume(self.stock_request(process)).await,
            Origin::New | Origin::Either => Ok(()),
        }
    }

    pub(crate) fn stock_request<'a>(&'a self, process: &'a Process) -> StockRequest<'a> {
        StockRequest {
            client: &process.client,
            id: &self.id,
            chosen_folder: self.context.defaults.cwd.clone(),
            closed: &self.closed,
        }
    }

    async fn leave_when_retiring(self: Arc<Self>, retiring: CancellationToken) {
        retiring.cancelled().await;
        let _no_turn = self.turn_queue.lock().await;
        self.detach().await;
    }

    /// Releases the session in the runtime, which also stops a turn that is running.
    pub(crate) async fn detach(&self) {
        self.predecessor_released().await;
        let mut placement = self.placement.lock().await;
        let process = (placement.attachment.as_ref()).map(|attachment| &attachment.lease.process);
        if let Some(process) = process.filter(|process| process.bridge) {
            self.release_from(process).await;
        }
        placement.attachment = None;
        self.host.confiner.end();
    }

    async fn release_from(&self, process: &Process) {
        let session_id = self.id.clone();
        match process.call(&Close { session_id }).await {
            Ok(_) => {}
            // A runtime that is on its way out has the session until it is gone.
            Err(Error::TransportClosed(_)) => _ = process.client.close().await,
            Err(error) => {
                tracing::warn!(session = self.id, %error, "releasing the session failed")
            }
        }
    }
}
