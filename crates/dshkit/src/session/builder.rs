//! Opens a session with settings of its own.

use std::path::PathBuf;
use std::sync::Arc;

use futures_util::FutureExt;

use super::attachment::Shared;
use super::handle::Session;
use super::harness::Core;
use super::options::{Call, Equipment, Instructions, Options, Origin, PermissionMode};
use crate::error::{Error, Result};
use crate::host::{
    Answer, ApprovalRequest, Decision, Handler, McpServer, Policy, Question, Tool, ToolOutput,
    ToolUse, check_tools,
};
use crate::protocol::{Message, check_history};

/// The settings of a session. What is left unset comes from the [`Config`](crate::Config).
///
/// Subagents inherit the tools, tool lists, hooks, approval rule and MCP servers, at any depth.
/// Only the conversation, the folder and the permission mode are stored, so give the rest again
/// when you continue a session.
///
/// Each handler call runs a clone of its closure, on the executor where the closure was handed
/// over. Its future is dropped if the call is cancelled.
#[must_use = "call `open` to get the session"]
pub struct SessionBuilder {
    core: Arc<Core>,
    id: Option<String>,
    origins: Vec<Origin>,
    pub(super) options: Options,
    pub(super) equipment: Equipment,
    pub(super) policy: Policy,
}

fn names(names: impl IntoIterator<Item = impl Into<String>>) -> impl Iterator<Item = String> {
    names.into_iter().map(Into::into)
}

impl SessionBuilder {
    pub(super) fn new(core: Arc<Core>) -> Self {
        Self {
            core,
            id: None,
            origins: Vec::new(),
            options: Options::default(),
            equipment: Equipment::default(),
            policy: Policy::default(),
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

    /// The agent's folder, which is also the root of its sandbox.
    pub fn cwd(mut self, folder: impl Into<PathBuf>) -> Self {
        self.options.cwd = Some(folder.into());
        self
    }

    fn call_mut(&mut self) -> &mut Call {
        &mut self.options.call
    }

    call_setters!();

    /// Adds text to the end of the system prompt.
    pub fn instructions(mut self, text: impl Into<String>) -> Self {
        let text = text.into();
        match &mut self.equipment.instructions {
            Some(Instructions::Add(earlier) | Instructions::Replace(earlier)) => {
                *earlier = format!("{earlier}\n\n{text}")
            }
            none => *none = Some(Instructions::Add(text)),
        }
        self
    }

    /// Replaces the runtime's system prompt. Any [`instructions`](Self::instructions) follow it.
    pub fn system_prompt(mut self, text: impl Into<String>) -> Self {
        match self
            .equipment
            .instructions
            .replace(Instructions::Replace(text.into()))
        {
            Some(Instructions::Add(added)) => self.instructions(added),
            _ => self,
        }
    }

    /// What the agent's tools may touch. The default is `DSH_PERMISSION_MODE`, then the mode that
    /// the session was stored with, then the profile's.
    pub fn permission(mut self, mode: PermissionMode) -> Self {
        self.equipment.permission = Some(mode);
        self
    }

    /// Gives the agent one of the program's functions.
    pub fn tool(mut self, tool: Tool) -> Self {
        self.equipment.tools.push(tool);
        self
    }

    /// Leaves the agent only these of the built-in tools. An unknown name is an error.
    pub fn allow_tools(mut self, tools: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.options
            .allow
            .get_or_insert_default()
            .extend(names(tools));
        self
    }

    /// Leaves the agent none of the built-in tools.
    pub fn no_builtin_tools(mut self) -> Self {
        self.options.allow = Some(Vec::new());
        self
    }

    /// Takes these built-in tools from the agent. An unknown name is an error.
    pub fn deny_tools(mut self, tools: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.options.deny.extend(names(tools));
        self
    }

    /// Connects an MCP server, whose tools are then named `mcp__<name>__<tool>`.
    pub fn mcp_server(mut self, name: impl Into<String>, server: McpServer) -> Self {
        self.options.mcp.insert(name.into(), server);
        self
    }

    /// Decides on calls that need approval: those that ask to leave the sandbox, and those under
    /// [`require_approval`](Self::require_approval). With no handler the answer is no.
    pub fn on_approval<F, Fut>(mut self, handler: F) -> Self
    where
        F: FnOnce(ApprovalRequest) -> Fut + Clone + Send + Sync + 'static,
        Fut: Future<Output: Into<Decision>> + Send + 'static,
    {
        self.policy.approver = Some(Handler::new(|request| handler(request).map(Into::into)));
        self
    }

    /// Demands approval for every call of these tools, whatever the permission mode. A name that
    /// the session has no tool for is an error.
    pub fn require_approval(mut self, tools: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.policy.rule.names.extend(names(tools));
        self
    }

    /// Demands approval for every call of every tool, whatever the permission mode.
    pub fn require_approval_for_all(mut self) -> Self {
        self.policy.rule.all = true;
        self
    }

    /// Adds a hook that allows or denies each tool call, ahead of any approval. A panic denies.
    pub fn before_tool<F, Fut>(mut self, hook: F) -> Self
    where
        F: FnOnce(ToolUse) -> Fut + Clone + Send + Sync + 'static,
        Fut: Future<Output: Into<Decision>> + Send + 'static,
    {
        self.policy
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
        self.policy
            .after
            .push(Handler::new(|(call, output)| hook(call, output)));
        self
    }

    /// Lets the agent ask questions, which this handler answers. Subagents cannot ask.
    pub fn on_question<F, Fut>(mut self, handler: F) -> Self
    where
        F: FnOnce(Question) -> Fut + Clone + Send + Sync + 'static,
        Fut: Future<Output: Into<Answer>> + Send + 'static,
    {
        self.policy.answerer = Some(Handler::new(|question| handler(question).map(Into::into)));
        self
    }

    /// Checks the settings and opens the session.
    ///
    /// It is [`Error::SessionBusy`] if the id is open, on this harness or in another process.
    pub async fn open(mut self) -> Result<Session> {
        let origin = self.origin()?;
        self.options.call.check()?;
        check_tools(&self.equipment.tools, &[])?;
        if let Some(folder) = &mut self.options.cwd {
            *folder = std::path::absolute(&*folder)?;
            if !folder.is_dir() {
                return Err(Error::Config(format!(
                    "{} is not a folder",
                    folder.display()
                )));
            }
        }
        let (tools, guarded) = (self.equipment.tools.clone(), self.policy.rule.names.clone());
        let shared = Shared::new(
            &self.core,
            self.id,
            origin,
            self.options,
            self.equipment,
            self.policy,
        );
        let session = self
            .core
            .registry
            .claim(shared)
            .map_err(|open| Error::SessionBusy(open.id().into()))?;
        session.shared.attach().await?;
        if !tools.is_empty() || !guarded.is_empty() {
            let builtins = session.builtin_tools().await?;
            check_tools(&tools, &builtins)?;
            let is_known = |name: &String| {
                builtins.contains(name) || tools.iter().any(|tool| tool.name() == name)
            };
            if let Some(unknown) = guarded.iter().find(|name| !is_known(name)) {
                return Err(Error::Config(format!(
                    "approval is required for {unknown:?}, but the session has no such tool"
                )));
            }
        }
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
                check_history(&messages, self.core.limits.max_prompt_bytes)?;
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
