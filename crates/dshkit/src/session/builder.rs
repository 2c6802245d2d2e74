//! Opens a session with settings of its own.

use std::path::PathBuf;
use std::sync::Arc;

use futures_util::FutureExt;

use super::context::Context;
use super::handle::Session;
use super::registry::Registry;
use super::state::{Blueprint, ForChat, SessionState};
use crate::background::lock;
use crate::error::{Error, Result};
use crate::host::{
    Answer, ApprovalRequest, Decision, Handler, Question, RequestUsage, Stop, Tool, ToolOutput,
    ToolUse, Verdict, check_tools,
};
use crate::protocol::bridge::Origin;
use crate::protocol::{Message, check_history};
use crate::runtime::existing_folder;
use crate::settings::{ApprovalPolicy, McpServer, Price, Settings};

/// The settings of a session. What is left unset comes from the [`Config`](crate::Config).
///
/// Subagents inherit the tools, tool lists, hooks, approval rule and MCP servers, at any depth.
/// The conversation, the folder and the restrictions are stored: a restriction that is not given
/// again still holds. Give the rest again when you continue a session.
///
/// Each handler call runs a clone of its closure, on the executor that started the turn. Its future
/// is dropped if the call is cancelled.
///
/// ```
/// # async fn example(harness: dshkit::DeepSeekHarness) -> dshkit::Result<()> {
/// let session = (harness.session().id("review-17").cwd("checkout"))
///     .instructions("Review the change, and do not edit it.")
///     .allow_tools(["read", "grep", "glob"])
///     .max_session_cost(1.00)
///     .open()
///     .await?;
/// # Ok(()) }
/// ```
#[must_use = "call `open` to get the session"]
pub struct SessionBuilder {
    context: Arc<Context>,
    registry: Arc<Registry>,
    id: Option<String>,
    origins: Vec<Origin>,
    blueprint: Blueprint,
}

impl Session {
    /// A new session with this one's settings, and its conversation up to the last finished turn.
    pub async fn fork(&self) -> Result<Session> {
        self.bridged("forking").await?;
        let state = &self.state;
        let mut builder = SessionBuilder::new(state.context.clone(), self.registry.clone());
        // The log says whether a plan is still awaited, or has been approved since.
        let unplanned = |settings: &Settings| Settings {
            plan: None,
            ..settings.clone()
        };
        builder.blueprint = Blueprint {
            settings: unplanned(&lock(&state.given)),
            defaults: unplanned(&state.defaults),
            tools: lock(&state.tools).clone(),
            handlers: state.host.handlers.clone(),
            shared_budget: state.meter.shared_budget(),
            spending_from: None,
            for_chat: Default::default(),
        };
        builder.fork_of(self.id()).open().await
    }
}

impl SessionBuilder {
    pub(super) fn new(context: Arc<Context>, registry: Arc<Registry>) -> Self {
        Self {
            context,
            registry,
            id: None,
            origins: Vec::new(),
            blueprint: Blueprint::default(),
        }
    }

    /// Names the session. If one is stored under this id, it is continued.
    pub fn id(mut self, id: impl Into<String>) -> Self {
        self.id = Some(id.into());
        self
    }

    /// Fails with [`Error::SessionNotFound`] unless a session is stored under the [`id`](Self::id).
    pub fn must_exist(mut self) -> Self {
        self.origins.push(Origin::Stored);
        self
    }

    /// Starts from a copy of a stored session, up to the end of its last finished turn.
    pub fn fork_of(mut self, id: impl Into<String>) -> Self {
        self.origins.push(Origin::Fork(id.into()));
        self
    }

    /// Starts from these messages. Each tool call must be followed by its result.
    pub fn history(mut self, messages: Vec<Message>) -> Self {
        self.origins.push(if messages.is_empty() {
            Origin::New
        } else {
            Origin::History(messages)
        });
        self
    }

    /// Takes every setting that is set in `settings`.
    pub fn settings(mut self, settings: Settings) -> Self {
        self.blueprint.settings = settings.over(&self.blueprint.settings);
        self
    }

    /// Settings for whatever is not given otherwise, such as those of a config file. They never
    /// replace a restriction that the session was stored with.
    pub fn defaults(mut self, settings: Settings) -> Self {
        self.blueprint.defaults = settings.over(&self.blueprint.defaults);
        self
    }

    pub(crate) fn for_chat(&mut self) -> &mut ForChat {
        &mut self.blueprint.for_chat
    }

    /// Counts what another stored session has spent against this one's limits, as for a fork. Use
    /// it when this session takes the other's place. It has no effect once this one has spent any.
    pub fn carry_spending_from(mut self, id: impl Into<String>) -> Self {
        self.blueprint.spending_from = Some(id.into());
        self
    }

    pub(super) fn settings_mut(&mut self) -> &mut Settings {
        &mut self.blueprint.settings
    }

    with_settings_table!(define_setters);

    /// Adds text to the end of the system prompt.
    pub fn instructions(mut self, text: impl Into<String>) -> Self {
        let (instructions, text) = (&mut self.settings_mut().instructions, text.into());
        *instructions = Some(match instructions.take() {
            Some(earlier) => format!("{earlier}\n\n{text}"),
            None => text,
        });
        self
    }

    /// Makes the session draw on a budget that other sessions share, besides its own limits.
    pub fn shared_budget(mut self, budget: &crate::SharedBudget) -> Self {
        self.blueprint.shared_budget = Some(budget.clone());
        self
    }

    /// Sets or replaces the price of one model.
    pub fn price(mut self, model: impl Into<String>, price: Price) -> Self {
        self.blueprint.settings = self.blueprint.settings.price(model, price);
        self
    }

    /// Gives the agent one of the program's functions.
    pub fn tool(mut self, tool: Tool) -> Self {
        self.blueprint.tools.push(tool);
        self
    }

    /// Leaves the agent none of the built-in tools.
    pub fn no_builtin_tools(mut self) -> Self {
        self.settings_mut().allow_tools = Some(Vec::new());
        self
    }

    /// Connects an MCP server, whose tools are then named `mcp__<name>__<tool>`.
    pub fn mcp_server(mut self, name: impl Into<String>, server: McpServer) -> Self {
        let servers = self.settings_mut().mcp_servers.get_or_insert_default();
        servers.insert(name.into(), server);
        self
    }

    /// Decides on calls that need approval: those that ask to leave the sandbox, and those under
    /// [`require_approval`](Self::require_approval). With no handler the answer is no.
    pub fn on_approval<F, Fut>(mut self, handler: F) -> Self
    where
        F: FnOnce(ApprovalRequest) -> Fut + Clone + Send + Sync + 'static,
        Fut: Future<Output: Into<Decision>> + Send + 'static,
    {
        self.blueprint.handlers.approver =
            Some(Handler::new(|request| handler(request).map(Into::into)));
        self
    }

    /// Demands approval for every call of these tools, whatever the permission mode. A name that
    /// the session has no tool for is an error.
    pub fn require_approval(mut self, tools: impl IntoIterator<Item = impl Into<String>>) -> Self {
        let rule = self.settings_mut().require_approval.get_or_insert_default();
        if *rule != ApprovalPolicy::All(true) {
            let earlier = rule.names().iter().cloned();
            *rule =
                ApprovalPolicy::Only(earlier.chain(tools.into_iter().map(Into::into)).collect());
        }
        self
    }

    /// Demands approval for every call of every tool, whatever the permission mode.
    pub fn require_approval_for_all(mut self) -> Self {
        self.settings_mut().require_approval = Some(ApprovalPolicy::All(true));
        self
    }

    /// Adds a hook that allows or denies each tool call, ahead of any approval. A panic denies.
    ///
    /// A session that has had such a hook refuses tool calls when it is continued without one.
    pub fn before_tool<F, Fut>(mut self, hook: F) -> Self
    where
        F: FnOnce(ToolUse) -> Fut + Clone + Send + Sync + 'static,
        Fut: Future<Output: Into<Decision>> + Send + 'static,
    {
        self.blueprint
            .handlers
            .before
            .push(Handler::new(|call| hook(call).map(Into::into)));
        self
    }

    /// Adds a hook that returns each tool result, as it is or replaced. A failed call stays failed,
    /// and a panic withholds the result.
    pub fn after_tool<F, Fut>(mut self, hook: F) -> Self
    where
        F: FnOnce(ToolUse, ToolOutput) -> Fut + Clone + Send + Sync + 'static,
        Fut: Future<Output = ToolOutput> + Send + 'static,
    {
        self.blueprint
            .handlers
            .after
            .push(Handler::new(|(call, output)| hook(call, output)));
        self
    }

    /// Adds a hook that sees each answer with which a turn would end, and may send the agent back
    /// with a message. That is still the same turn, under the same limits. It happens at most
    /// [`max_stop_rounds`](Self::max_stop_rounds) times. A panic fails the turn.
    pub fn before_stop<F, Fut>(mut self, hook: F) -> Self
    where
        F: FnOnce(Stop) -> Fut + Clone + Send + Sync + 'static,
        Fut: Future<Output: Into<Verdict>> + Send + 'static,
    {
        let hook = Handler::new(|stop| hook(stop).map(Into::into));
        self.blueprint.handlers.stop.push(hook);
        self
    }

    /// Adds a handler that is told of each model request of the session and its subagents, also
    /// one that failed or was stopped. A turn's end waits up to five seconds for it to return.
    pub fn on_usage<F, Fut>(mut self, handler: F) -> Self
    where
        F: FnOnce(RequestUsage) -> Fut + Clone + Send + Sync + 'static,
        Fut: Future<Output = ()> + Send + 'static,
    {
        self.blueprint.handlers.usage.push(Handler::new(handler));
        self
    }

    /// Lets the agent ask questions, which this handler answers. Subagents cannot ask.
    pub fn on_question<F, Fut>(mut self, handler: F) -> Self
    where
        F: FnOnce(Question) -> Fut + Clone + Send + Sync + 'static,
        Fut: Future<Output: Into<Answer>> + Send + 'static,
    {
        self.blueprint.handlers.answerer =
            Some(Handler::new(|question| handler(question).map(Into::into)));
        self
    }

    /// Checks the settings and opens the session.
    ///
    /// It is [`Error::SessionBusy`] if the id is open, on this harness or in another process.
    pub async fn open(mut self) -> Result<Session> {
        let origin = self.origin()?;
        let Blueprint {
            settings,
            defaults,
            tools,
            ..
        } = &mut self.blueprint;
        settings.cwd = settings.cwd.take().or(defaults.cwd.take());
        settings.clone().over(defaults).check()?;
        check_tools(tools, &[])?;
        if let Some(folder) = &mut settings.cwd {
            *folder = existing_folder(folder, "cwd")?;
        }
        let state = SessionState::new(&self.context, self.id, origin, self.blueprint);
        let claimed = self.registry.claim(state);
        let session = Session {
            state: claimed.map_err(|open| Error::SessionBusy(open.id.clone()))?,
            registry: self.registry,
        };
        let process = session.state.attach().await?.process;
        session.state.check_tool_names(&process).await?;
        Ok(session)
    }

    fn origin(&mut self) -> Result<Origin> {
        let refuse = |problem: &str| Err(Error::Config(problem.into()));
        match (self.origins.pop(), self.id.as_deref()) {
            _ if !self.origins.is_empty() => {
                refuse("choose one of must_exist, fork_of and history")
            }
            (Some(Origin::Stored), None) => refuse("must_exist needs an id"),
            (Some(Origin::History(messages)), _) => {
                check_history(&messages, self.context.limits().max_prompt_bytes)?;
                Ok(Origin::History(messages))
            }
            (Some(origin), _) => Ok(origin),
            (None, Some(_)) => Ok(Origin::Either),
            (None, None) => Ok(Origin::New),
        }
    }
}

impl std::fmt::Debug for SessionBuilder {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("SessionBuilder")
            .field("id", &self.id)
            .finish_non_exhaustive()
    }
}
