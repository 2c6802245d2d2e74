//! What the handles to a session share: its settings, and the restrictions that its record keeps.

mod placement;

use std::sync::{Arc, Mutex};

use tokio_util::sync::CancellationToken;

pub(super) use self::placement::Attached;
use self::placement::Placement;
use super::context::Context;
use super::process::Process;
use super::storage::Storage;
use super::watch::Journals;
use crate::background::{self, lock};
use crate::error::{Error, Result};
use crate::host::{Handlers, Host, Tool, check_tools};
use crate::limits::{SessionMeter, SharedBudget};
use crate::protocol::bridge::{BuiltinTools, Origin, ProfileTools};
use crate::settings::Settings;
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
            placement: Arc::new(tokio::sync::Mutex::new(Placement::new(origin))),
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
}
