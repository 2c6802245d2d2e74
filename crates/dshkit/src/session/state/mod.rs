//! What the handles to a session share, and its tie to a runtime process: opening it there,
//! leaving, and opening it again elsewhere.

use std::path::PathBuf;
use std::sync::{Arc, Mutex};

use tokio::sync::OwnedMutexGuard;
use tokio_util::sync::{CancellationToken, DropGuard};

use super::context::{Context, StockRequest, StockWire};
use super::process::{Lease, Process, needs_bridge};
use super::storage::Storage;
use super::watch::Journals;
use crate::background::{self, lock};
use crate::client::Registration;
use crate::error::{Error, Result};
use crate::host::{Handlers, Host, Tool, check_tools};
use crate::limits::{SessionMeter, SharedBudget};
use crate::model::TreeGuard;
use crate::protocol::bridge::{
    BuiltinTools, Close, Handles, Open, Origin, ProfileTools, ToolLists,
};
use crate::protocol::{ContentBlock, Message};
use crate::settings::{Settings, Skill};
use crate::store::{Record, Restrictions};

/// What a session is made from.
#[derive(Clone, Default)]
pub(crate) struct Blueprint {
    pub settings: Settings,
    pub defaults: Settings,
    pub tools: Vec<Tool>,
    pub handlers: Handlers,
    /// The session whose spending this one starts from, if that is not the source of a fork.
    pub spending_from: Option<String>,
    pub shared_budget: Option<SharedBudget>,
    pub for_chat: ForChat,
}

/// The ways of opening a session that only `chat` needs.
#[derive(Clone, Copy, Default)]
pub(crate) struct ForChat {
    /// The caller gives every restriction each time, so those that were recorded do not hold.
    pub replaces_record: bool,
    /// Takes the built-in tools away while the session is open. The record does not keep that.
    pub no_tools: bool,
    /// For a fork, the log position of the first message that it leaves out.
    pub fork_before: Option<u64>,
}

pub(crate) struct SessionState {
    pub id: String,
    pub context: Arc<Context>,
    pub record: Record,
    pub storage: Storage,
    /// What the caller gave. [`settings`](Self::settings) has what is in force.
    pub given: Mutex<Settings>,
    /// What holds where neither the caller nor the record says otherwise.
    pub defaults: Settings,
    /// What the record held when the session was last opened.
    recorded: Mutex<Restrictions>,
    for_chat: ForChat,
    pub tools: Mutex<Vec<Tool>>,
    /// What the last open had to leave out.
    pub warnings: Mutex<Vec<String>>,
    pub host: Arc<Host>,
    pub meter: Arc<SessionMeter>,
    spending_from: Option<Record>,
    pub journals: Journals,
    /// Held for a whole turn. It is fair, so turns run in the order in which they started.
    pub turn_queue: tokio::sync::Mutex<()>,
    placement: Arc<tokio::sync::Mutex<Placement>>,
    /// Fires on `close`, or when the last handle is dropped.
    pub closed: CancellationToken,
    /// Fires once the runtime has let go of the session.
    pub released: CancellationToken,
    /// `released` of an earlier session with this id.
    pub predecessor: Option<CancellationToken>,
}

/// Where the session is open, or how to open it.
struct Placement {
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

impl SessionState {
    pub(super) fn new(
        context: &Arc<Context>,
        id: Option<String>,
        origin: Origin,
        blueprint: Blueprint,
    ) -> Self {
        let is_empty = id.is_none() && origin == Origin::New;
        let id = id.unwrap_or_else(|| format!("session-{}", uuid::Uuid::new_v4().simple()));
        let max_result_bytes = context.limits().max_prompt_bytes;
        let record = Record::of(context.home(), &id);
        let spending_from = match &origin {
            Origin::Fork(source) => Some(source),
            _ => None,
        };
        let spending_from = blueprint.spending_from.as_ref().or(spending_from);
        Self {
            meter: SessionMeter::new(
                &record,
                blueprint.handlers.usage.clone(),
                blueprint.shared_budget,
            ),
            spending_from: spending_from.map(|source| Record::of(context.home(), source)),
            storage: Storage::new(context.home().into(), &id, is_empty),
            id,
            context: context.clone(),
            given: Mutex::new(blueprint.settings),
            defaults: blueprint.defaults,
            warnings: Mutex::default(),
            recorded: Mutex::default(),
            for_chat: blueprint.for_chat,
            tools: Mutex::new(blueprint.tools),
            host: Arc::new(Host::new(blueprint.handlers, &record, max_result_bytes)),
            journals: Journals::default(),
            record,
            turn_queue: tokio::sync::Mutex::default(),
            placement: Arc::new(tokio::sync::Mutex::new(Placement {
                origin,
                folder: None,
                attachment: None,
            })),
            closed: CancellationToken::new(),
            released: CancellationToken::new(),
            predecessor: None,
        }
    }

    /// The settings in force. The record's restrictions are in them once the session is open.
    pub(crate) fn settings(&self) -> Settings {
        let (mut given, defaults) = (lock(&self.given).clone(), &self.context.defaults);
        let recorded = &lock(&self.recorded).settings;
        // A variable in the environment must not loosen what this session was once given.
        let strictest = defaults
            .permission
            .into_iter()
            .chain(recorded.permission.or(self.defaults.permission))
            .min();
        given.permission = given.permission.or(strictest);
        if self.for_chat.no_tools {
            given.allow_tools = Some(Vec::new());
        }
        given.over(recorded).over(&self.defaults).over(defaults)
    }

    /// What the record must hold now.
    fn restrictions(&self) -> Restrictions {
        let own_endpoint = self.settings().base_url.is_some();
        let given = lock(&self.given).restrictions();
        let recorded = lock(&self.recorded);
        Restrictions {
            settings: (given.over(&recorded.settings)).over(&self.defaults.restrictions()),
            before_tool_hook: recorded.before_tool_hook || !self.host.handlers.before.is_empty(),
            own_endpoint: recorded.own_endpoint || own_endpoint,
        }
    }

    /// Refuses a tool that takes a built-in one's name, and a setting that names no tool.
    pub(super) async fn check_tool_names(&self, process: &Process) -> Result<()> {
        let (given, tools) = (lock(&self.given).clone(), lock(&self.tools).clone());
        let mut named = given.clone().over(&self.defaults).named_tools();
        if tools.is_empty() && named.is_empty() {
            return Ok(());
        }
        let session_id = self.id.clone();
        let builtins = process.call(&BuiltinTools { session_id }).await?;
        check_tools(&tools, &builtins)?;
        named.retain(|(_, name)| {
            !builtins.contains(name) && tools.iter().all(|tool| tool.name() != name)
        });
        if !named.is_empty() {
            // Defaults serve many sessions, so they may name a tool that this one's lists remove.
            let (of_profile, own) = (process.call(&ProfileTools {}).await?, given.named_tools());
            named.retain(|it| own.contains(it) || !of_profile.contains(&it.1));
        }
        named.first().map_or(Ok(()), |(purpose, unknown)| {
            Err(Error::Config(format!(
                "{purpose} {unknown:?}, but the session has no such tool"
            )))
        })
    }

    pub(super) async fn save_record(&self) -> Result<()> {
        let (record, restrictions) = (self.record.clone(), self.restrictions());
        background::unblock(move || record.write(&restrictions)).await
    }

    pub(super) async fn current_lease(&self) -> Option<Lease> {
        let placement = self.placement.lock().await;
        let lease = &placement.attachment.as_ref()?.lease;
        lease.process.is_usable().then(|| lease.clone())
    }

    /// Notes that the session is on disk, so that losing it can never pass for a new one.
    pub(super) async fn mark_stored(&self) {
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

    /// Puts the recorded restrictions in force: a fork's are its source's. Returns the session's
    /// own record, as it was.
    fn load_record(&self, origin: &Origin) -> Result<Option<Restrictions>> {
        let own = self.record.read()?;
        let inherited = match origin {
            Origin::Fork(source) => Record::of(self.context.home(), source).read()?,
            _ => own.clone(),
        };
        *lock(&self.recorded) = inherited
            .filter(|_| !self.for_chat.replaces_record)
            .unwrap_or_default();
        self.host.restrict(self.restrictions());
        Ok(own)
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

    pub(super) fn stock_request<'a>(&'a self, process: &'a Process) -> StockRequest<'a> {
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
    pub(super) async fn detach(&self) {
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
