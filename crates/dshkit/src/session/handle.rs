//! A conversation with the agent.

use std::fmt;
use std::path::Path;
use std::sync::Arc;

use serde::Deserialize;
use serde_json::{Value, json};
use tokio_util::sync::DropGuard;

use super::activity::Activity;
use super::attachment::{Attached, Shared};
use super::builder::SessionBuilder;
use super::harness::{Core, DeepSeekHarness};
use super::input::Input;
use super::options::{Instructions, Origin, PermissionMode};
use super::process::typed;
use super::turn::Turn;
use crate::background::lock;
use crate::client::Directory;
use crate::error::{Error, Result};
use crate::host::{Tool, check_tools};
use crate::protocol::{ContentBlock, Message, text_of};

/// A conversation with the agent. Clones share it, and dropping the last one releases it in the
/// runtime. What was said stays on disk, under [`id`](Self::id).
#[derive(Clone)]
pub struct Session {
    pub(super) shared: Arc<Shared>,
    pub(super) _closes_on_drop: Arc<DropGuard>,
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
    pub(super) fn shared_or_new(core: &Arc<Core>, id: Option<String>, origin: Origin) -> Self {
        let shared = Shared::new(
            core,
            id,
            origin,
            Default::default(),
            Default::default(),
            Default::default(),
        );
        let (Ok(session) | Err(session)) = core.registry.claim(shared);
        session
    }

    /// The id that the conversation is stored under.
    pub fn id(&self) -> &str {
        &self.shared.id
    }

    /// Prepares a turn. Await it for the reply, or read it as a stream of events.
    ///
    /// Turns on one session run one after another, in the order in which they were started.
    pub fn send(&self, input: impl Into<Input>) -> Turn {
        Turn::new(self.clone(), Some(input.into().into_blocks()))
    }

    /// Prepares a turn with no new message, in which the model goes on from the history. Use it
    /// after seeding a history that ends with tool results or with a user's message.
    pub fn proceed(&self) -> Turn {
        Turn::new(self.clone(), None)
    }

    /// Watches what the agent does between turns, as when a background job wakes it.
    pub async fn activity(&self) -> Result<Activity> {
        let attached = self.bridged("watching between turns").await?;
        let subscription = attached.process.client.subscribe_session_tree(self.id());
        // Its start has gone by, so the subscription alone cannot tell that a turn is running.
        let in_turn = attached
            .process
            .call("bridge/in-turn", self.id(), json!({"sessionId": self.id()}))
            .await?;
        Ok(Activity::new(self.id(), subscription, in_turn))
    }

    /// Replaces the program's tools, from the next turn on.
    pub async fn set_tools(&self, tools: Vec<Tool>) -> Result<()> {
        let builtins = if tools.is_empty() {
            Vec::new()
        } else {
            self.builtin_tools().await?
        };
        check_tools(&tools, &builtins)?;
        let _replaced = std::mem::replace(&mut lock(&self.shared.equipment).tools, tools);
        Ok(())
    }

    /// Adds a tool, from the next turn on.
    pub async fn add_tool(&self, tool: Tool) -> Result<()> {
        let builtins = self.builtin_tools().await?;
        let tools = &mut lock(&self.shared.equipment).tools;
        tools.push(tool);
        check_tools(tools, &builtins).inspect_err(|_| drop(tools.pop()))
    }

    /// Removes one of the program's tools, from the next turn on, and returns it.
    pub fn remove_tool(&self, name: &str) -> Option<Tool> {
        let tools = &mut lock(&self.shared.equipment).tools;
        let index = tools.iter().position(|tool| tool.name() == name)?;
        Some(tools.remove(index))
    }

    /// The names of the tools that the agent has from the runtime and from MCP servers.
    pub async fn builtin_tools(&self) -> Result<Vec<String>> {
        let attached = self.bridged("managing tools").await?;
        attached
            .process
            .call("bridge/tools", self.id(), json!({"sessionId": self.id()}))
            .await
    }

    /// Changes the program's part of the system prompt, from the next turn on.
    pub async fn set_instructions(&self, instructions: Option<Instructions>) -> Result<()> {
        self.bridged("setting instructions").await?;
        lock(&self.shared.equipment).instructions = instructions;
        Ok(())
    }

    /// Changes what the agent's tools may touch, at once.
    pub async fn set_permission(&self, mode: PermissionMode) -> Result<()> {
        let attached = self.bridged("setting the permission mode").await?;
        let params = json!({"sessionId": self.id(), "mode": mode});
        attached
            .process
            .call::<Value>("bridge/permission", self.id(), params)
            .await?;
        lock(&self.shared.equipment).permission = Some(mode);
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
        let attached = self.shared.attach().await?;
        let (process, id) = (&attached.process, self.id());
        if process.bridge {
            let params = json!({"sessionId": id, "path": serde_json::to_value(path)?});
            return Ok(process
                .call::<Directory>("bridge/directory", id, params)
                .await?
                .cwd);
        }
        let request = async || match path {
            Some(path) => process.client.set_working_directory(id, path).await,
            None => process.client.get_working_directory(id).await,
        };
        self.shared.stock_request(process, request).await
    }

    /// The conversation so far, as [`DeepSeekHarness::history`] gives it.
    pub async fn history(&self) -> Result<Vec<Message>> {
        self.shared.attach().await?;
        DeepSeekHarness {
            core: self.shared.core.clone(),
        }
        .history(self.id())
        .await
    }

    /// A new session with this one's settings, and its conversation up to the last finished turn.
    pub async fn fork(&self) -> Result<Session> {
        self.bridged("forking").await?;
        let mut builder = SessionBuilder::new(self.shared.core.clone()).fork_of(self.id());
        builder.options = self.shared.options.clone();
        builder.equipment = lock(&self.shared.equipment).clone();
        builder.policy = self.shared.host.policy.clone();
        builder.open().await
    }

    /// Has the model summarise the older messages, after any turns that are queued. It is `None` if
    /// there is too little to summarise.
    pub async fn compact(&self) -> Result<Option<Compaction>> {
        #[derive(Deserialize)]
        struct Compacted {
            summary: Vec<ContentBlock>,
            replaced_tokens: u64,
        }
        #[derive(Deserialize)]
        struct Response {
            compacted: Option<Compacted>,
        }
        let _no_turn = self.shared.turn_queue.lock().await;
        let process = self.bridged("compacting").await?.process;
        let response = process
            .client
            .call_unhurried::<Response>("bridge/compact", json!({"sessionId": self.id()}))
            .await;
        let compacted = response.map_err(|error| typed(error, self.id()))?.compacted;
        Ok(compacted.map(|done| Compaction {
            summary: text_of(&done.summary),
            replaced_tokens: done.replaced_tokens,
        }))
    }

    /// Cancels the session's turns and releases it in the runtime, for every clone of this handle.
    pub async fn close(&self) -> Result<()> {
        if let Some(lease) = self.shared.current_lease().await {
            lease.process.need_bridge("closing a session")?;
        }
        self.shared.closed.cancel();
        self.shared.released.cancelled().await;
        Ok(())
    }

    async fn bridged(&self, feature: &str) -> Result<Attached, Error> {
        let attached = self.shared.attach().await?;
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
