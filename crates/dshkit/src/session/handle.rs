//! A conversation with the agent.

use std::fmt;
use std::path::Path;
use std::sync::Arc;

use tokio::runtime::Handle;
use tokio_util::sync::CancellationToken;

use super::activity::Activity;
use super::input::Input;
use super::registry::{Hold, Registry};
use super::state::Attached;
use super::turn::Turn;
use super::watch::Watch;
use crate::background::{self, lock};
use crate::error::{Error, Result};
use crate::host::{Tool, TurnScope, check_tools};
use crate::limits::Tally;
use crate::protocol::bridge::{
    BuiltinTools, Cancel, Compact, ReadHistory, SetPermission, SetPlanMode, WorkingDirectory,
};
use crate::protocol::{Message, Spending, text_of};
use crate::settings::{Instructions, PermissionMode, Settings};

/// A conversation with the agent. Clones share it, and dropping the last one releases it in the
/// runtime. What was said stays on disk, under [`id`](Self::id).
///
/// ```
/// # async fn example(session: dshkit::Session) -> dshkit::Result<()> {
/// session.send("Find the slowest test.").await?;
/// // The fork knows what has been said, and the session is not changed by it.
/// let fork = session.fork().await?;
/// println!("{}", fork.send("What would deleting it lose?").await?.text);
/// println!("{}", session.send("Make it faster.").await?.text);
/// # Ok(()) }
/// ```
#[derive(Clone)]
pub struct Session {
    pub(crate) state: Hold,
    pub(super) registry: Arc<Registry>,
}

/// The result of [`Session::compact`].
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Compaction {
    /// What the model now sees in place of the old messages.
    pub summary: String,
    /// The runtime's estimate of their size.
    pub replaced_tokens: u64,
}

impl Session {
    /// The id that the conversation is stored under.
    pub fn id(&self) -> &str {
        &self.state.id
    }

    /// The settings in force: those given, then the restrictions that the session was stored with,
    /// which are known once it is open, then the harness's.
    pub fn settings(&self) -> Settings {
        self.state.settings()
    }

    /// Prepares a turn. Await it for the reply, or read it as a stream of events.
    ///
    /// Turns on one session run one after another, in the order in which they were started.
    pub fn send(&self, input: impl Into<Input>) -> Turn {
        Turn::new(self.state.clone(), Some(input.into().into_blocks()))
    }

    /// Prepares a turn with no new message, in which the model goes on from the history. Use it
    /// after seeding a history that ends with tool results or with a user's message.
    pub fn proceed(&self) -> Turn {
        Turn::new(self.state.clone(), None)
    }

    /// A further reader of the turn that is running, or else of the one that is next. It gets the
    /// events from the turn's start, and then as they come. It is `None` if there is no such turn.
    pub fn watch(&self) -> Option<Watch> {
        self.state.journals.watch()
    }

    /// Lets the agent work between turns, as when a background job wakes it, and streams that work.
    ///
    /// While no [`Activity`] is held, the session makes no model request outside a turn, and a job's
    /// news waits for the next one.
    pub async fn activity(&self) -> Result<Activity> {
        let attached = self.bridged("watching between turns").await?;
        Activity::begin(&self.state, attached.process.clone()).await
    }

    /// What all of the session's turns have used, also before a restart or a rewind. A fork starts
    /// from what its source had used.
    pub async fn spending(&self) -> Result<Spending> {
        self.bridged("counting a session's usage").await?;
        Ok(self.state.meter.spending())
    }

    /// Replaces the program's tools, from the next turn on.
    pub async fn set_tools(&self, tools: Vec<Tool>) -> Result<()> {
        let builtins = if tools.is_empty() {
            Vec::new()
        } else {
            self.builtin_tools().await?
        };
        check_tools(&tools, &builtins)?;
        let _replaced = std::mem::replace(&mut *lock(&self.state.tools), tools);
        Ok(())
    }

    /// Adds a tool, from the next turn on.
    pub async fn add_tool(&self, tool: Tool) -> Result<()> {
        let builtins = self.builtin_tools().await?;
        let tools = &mut *lock(&self.state.tools);
        tools.push(tool);
        check_tools(tools, &builtins).inspect_err(|_| drop(tools.pop()))
    }

    /// Removes one of the program's tools, from the next turn on, and returns it.
    pub fn remove_tool(&self, name: &str) -> Option<Tool> {
        let tools = &mut *lock(&self.state.tools);
        let index = tools.iter().position(|tool| tool.name() == name)?;
        Some(tools.remove(index))
    }

    /// What had to be left out when the session opened, such as an MCP server's malformed tool.
    pub fn warnings(&self) -> Vec<String> {
        lock(&self.state.warnings).clone()
    }

    /// The names of the tools that the agent has from the runtime and from MCP servers.
    pub async fn builtin_tools(&self) -> Result<Vec<String>> {
        let attached = self.bridged("managing tools").await?;
        let session_id = self.id().into();
        attached.process.call(&BuiltinTools { session_id }).await
    }

    /// Changes the program's part of the system prompt, from the next turn on.
    pub async fn set_instructions(&self, instructions: Option<Instructions>) -> Result<()> {
        self.bridged("setting instructions").await?;
        lock(&self.state.given).set_prompt(instructions);
        Ok(())
    }

    /// Changes what the agent's tools may touch, at once.
    pub async fn set_permission(&self, mode: PermissionMode) -> Result<()> {
        let attached = self.bridged("setting the permission mode").await?;
        let session_id = self.id().into();
        attached
            .process
            .call(&SetPermission { session_id, mode })
            .await?;
        lock(&self.state.given).permission = Some(mode);
        self.state.save_record().await
    }

    /// Enters or leaves plan mode; see [`SessionBuilder::plan`](crate::SessionBuilder::plan).
    pub async fn set_plan_mode(&self, on: bool) -> Result<()> {
        let attached = self.bridged("plan mode").await?;
        let (session_id, on) = (self.id().into(), Some(on));
        attached
            .process
            .call(&SetPlanMode { session_id, on })
            .await?;
        lock(&self.state.given).plan = on;
        Ok(())
    }

    /// The agent's working directory.
    pub async fn get_working_directory(&self) -> Result<String> {
        self.directory(None).await
    }

    /// Moves the agent's working directory and returns the new one. The sandbox's root stays.
    pub async fn set_working_directory(&self, path: impl AsRef<Path>) -> Result<String> {
        self.directory(Some(path.as_ref())).await
    }

    async fn directory(&self, path: Option<&Path>) -> Result<String> {
        let attached = self.state.attach().await?;
        let process = &attached.process;
        if let Some(wire) = self.state.context.stock {
            return wire
                .directory(self.state.stock_request(process), path)
                .await;
        }
        let (session_id, path) = (self.id().into(), path.map(Into::into));
        Ok(process
            .call(&WorkingDirectory { session_id, path })
            .await?
            .cwd)
    }

    /// The conversation so far, as [`DeepSeekHarness::history`](crate::DeepSeekHarness::history)
    /// gives it.
    pub async fn history(&self) -> Result<Vec<Message>> {
        let process = self.bridged("reading stored sessions").await?.process;
        let session_id = self.id().into();
        process.call(&ReadHistory { session_id }).await
    }

    /// Has the model summarise the older messages, after any turns that are queued. It is `None` if
    /// there is too little to summarise. Dropping the future cancels it.
    pub async fn compact(&self) -> Result<Option<Compaction>> {
        let dropped = CancellationToken::new();
        let _cancels_on_drop = dropped.clone().drop_guard();
        // It runs apart, so that the next turn waits for a cancelled one to have stopped.
        let scope = TurnScope::new(dropped, Handle::try_current().ok());
        background::finish(self.clone().compact_until(scope)).await
    }

    async fn compact_until(self, scope: TurnScope) -> Result<Option<Compaction>> {
        let dropped = &scope.cancelled;
        let queued = dropped.run_until_cancelled(self.state.turn_queue.lock());
        let _no_turn = queued.await.ok_or(Error::Cancelled)?;
        let process = self.bridged("compacting").await?.process;
        let settings = Arc::new(self.settings());
        let _metered = (self.state.meter).begin(None, settings, Tally::default(), scope.clone())?;
        let session_id = self.id().to_owned();
        let request = Compact {
            session_id: session_id.clone(),
        };
        let Some(compacted) = dropped.run_until_cancelled(process.call(&request)).await else {
            process.call(&Cancel { session_id }).await?;
            return Err(scope.cause());
        };
        let compacted = compacted?;
        Ok(compacted.summary.map(|summary| Compaction {
            summary: text_of(&summary),
            replaced_tokens: compacted.replaced_tokens,
        }))
    }

    /// Waits for its turns, and ends its background jobs by releasing it in the runtime. Unlike
    /// `close`, that leaves an ephemeral session's files in place.
    #[doc(hidden)]
    pub async fn unload(&self) {
        let _no_turn = self.state.turn_queue.lock().await;
        self.state.detach().await;
    }

    /// Cancels the session's turns and releases it in the runtime, for every clone of this handle.
    pub async fn close(&self) -> Result<()> {
        if self.state.context.stock.is_some() && self.state.current_lease().await.is_some() {
            return Err(super::process::needs_bridge("closing a session"));
        }
        self.state.closed.cancel();
        self.state.released.cancelled().await;
        Ok(())
    }

    pub(super) async fn bridged(&self, feature: &str) -> Result<Attached, Error> {
        let attached = self.state.attach().await?;
        attached.process.need_bridge(feature)?;
        Ok(attached)
    }
}

impl fmt::Debug for Session {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Session")
            .field("id", &self.id())
            .finish_non_exhaustive()
    }
}
