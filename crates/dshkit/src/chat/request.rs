//! What a caller asks for.

use std::collections::BTreeMap;
use std::path::PathBuf;

use serde::Deserialize;
use serde_json::Value;
use uuid::Uuid;

use super::part::Part;
use crate::{ContentBlock, Instructions, McpServer, Message, PermissionMode};

/// One call: the conversation so far, and the settings for its next reply.
#[derive(Clone, Debug, Default)]
pub struct ChatRequest {
    /// The whole history. It ends with a user message, or with the results that the last call
    /// stopped for.
    pub messages: Vec<Message>,
    /// Every answer given in this history to a [`Part::ApprovalRequest`](super::Part).
    pub approvals: Vec<ApprovalAnswer>,
    /// The stamp of the last reply, from [`Part::Start`](super::Part). It only says where to look:
    /// its session is used if `messages` holds everything that was said there. So it may pass
    /// through a browser, and a missing or false one costs nothing but a new session.
    pub stamp: Option<String>,
    /// A session to continue or create, whatever `messages` holds. `messages` may then be just
    /// the new ones. Anyone who can set this can read that session's conversation.
    pub session_id: Option<String>,
    /// The system prompt.
    pub instructions: Option<Instructions>,
    /// Tools that the caller runs. One with a built-in's name takes its place.
    pub tools: Vec<ToolSpec>,
    /// Where the agent works and what it may do.
    pub agent: AgentSettings,
    /// The model and its sampling.
    pub model: ModelSettings,
}

impl ChatRequest {
    /// Adds a part of the reply to the history, and keeps its stamp, so that this request with a
    /// new message or tool result continues the conversation.
    pub fn record(&mut self, part: Part) {
        match part {
            Part::Start { stamp, .. } => self.stamp = Some(stamp),
            Part::TextStart { .. } => self.reply().push(ContentBlock::text("")),
            Part::ReasoningStart { .. } => {
                let text = String::new();
                self.reply().push(ContentBlock::Reasoning { text });
            }
            Part::TextDelta { delta, .. } | Part::ReasoningDelta { delta, .. } => {
                if let Some(ContentBlock::Text { text } | ContentBlock::Reasoning { text }) =
                    self.reply().last_mut()
                {
                    *text += &delta;
                }
            }
            Part::ToolCall {
                id,
                name,
                input: arguments,
                ..
            } => {
                self.reply().push(ContentBlock::ToolCall {
                    id,
                    name,
                    arguments,
                });
            }
            Part::ToolResult {
                id,
                output,
                is_error,
                ..
            } => self.messages.push(Message::Tool {
                call_id: id,
                content: vec![ContentBlock::text(output)],
                is_error,
            }),
            _ => {}
        }
    }

    fn reply(&mut self) -> &mut Vec<ContentBlock> {
        if !matches!(self.messages.last(), Some(Message::Assistant(_))) {
            self.messages.push(Message::Assistant(Vec::new()));
        }
        match self.messages.last_mut() {
            Some(Message::Assistant(content)) => content,
            _ => unreachable!("the last message was just made a reply"),
        }
    }
}

/// A tool that the caller runs. The caller also checks its input against the schema.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ToolSpec {
    /// The name that the model calls.
    pub name: String,
    /// What the tool is for.
    #[serde(default)]
    pub description: String,
    /// The JSON Schema of its input.
    pub input_schema: Value,
}

/// The caller's answer about one of the runtime's own tool calls.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ApprovalAnswer {
    /// The id of the [`Part::ApprovalRequest`].
    pub id: String,
    /// Whether it may run.
    pub approved: bool,
    /// What to tell the model about a refusal.
    pub reason: Option<String>,
}

impl ApprovalAnswer {
    const PREFIX: &str = "dsh-approval:";

    /// An id names its call, for an answer that reaches another process. It is also random, so
    /// that no old answer fits a new call of a model that reuses its call ids.
    pub(super) fn new_id(call_id: &str) -> String {
        format!("{}{}:{call_id}", Self::PREFIX, Uuid::new_v4().simple())
    }

    /// `None` for an answer to some other provider's request.
    pub(super) fn call_id(&self) -> Option<&str> {
        Some(self.id.strip_prefix(Self::PREFIX)?.split_once(':')?.1)
    }

    pub(super) fn refusal(&self) -> String {
        match self.reason.as_deref() {
            None | Some("") => "The user denied this call.".into(),
            Some(reason) => format!("The user denied this call: {reason}"),
        }
    }
}

/// Settings that hold for a session's life. Changing one moves the conversation to a new session.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
pub struct AgentSettings {
    /// The folder that the agent works in.
    pub cwd: Option<PathBuf>,
    /// What its tools may change.
    pub permission: Option<PermissionMode>,
    /// The only built-in tools that it gets.
    pub allow_tools: Option<Vec<String>>,
    /// Built-in tools that it does not get.
    pub deny_tools: Vec<String>,
    /// MCP servers, by name.
    pub mcp_servers: BTreeMap<String, McpServer>,
    /// Which of the runtime's tools wait for the caller's approval.
    pub require_approval: ApprovalPolicy,
    /// Refuse the agent's requests to leave its sandbox, instead of asking the caller.
    pub deny_escalation: bool,
}

/// Which of the runtime's tools wait for approval. In JSON: `true`, `false` or a list of names.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
#[serde(untagged, expecting = "true, false or a list of tool names")]
pub enum ApprovalPolicy {
    /// All of them, or none.
    All(bool),
    /// Those with these names.
    Only(Vec<String>),
}

impl Default for ApprovalPolicy {
    fn default() -> Self {
        Self::All(false)
    }
}

impl ApprovalPolicy {
    pub(super) fn covers(&self, tool: &str) -> bool {
        match self {
            Self::All(all) => *all,
            Self::Only(names) => names.iter().any(|name| name == tool),
        }
    }

    pub(super) fn covers_any(&self) -> bool {
        match self {
            Self::All(all) => *all,
            Self::Only(names) => !names.is_empty(),
        }
    }
}

/// Settings for one turn. Those left unset come from the [`Config`](crate::Config).
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
pub struct ModelSettings {
    /// The route to the model.
    pub provider: Option<String>,
    /// The model's id.
    pub model: Option<String>,
    /// `off`, `low`, `high` or `max`.
    pub reasoning_effort: Option<String>,
    /// The cap on output tokens for each model request.
    pub max_tokens: Option<u32>,
    /// The sampling temperature.
    pub temperature: Option<f64>,
    /// Text that ends a reply.
    pub stop_sequences: Vec<String>,
    /// The cap on model requests in the turn; passing it fails the call.
    pub max_steps: Option<u32>,
    /// A JSON Schema for the answer. The text is then that answer alone, already validated, and
    /// whatever else the agent says arrives as reasoning.
    pub output_schema: Option<Value>,
}
