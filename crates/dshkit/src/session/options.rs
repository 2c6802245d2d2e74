//! The settings of a session, and those that a turn can change.

use std::collections::BTreeMap;
use std::fmt;
use std::path::PathBuf;
use std::str::FromStr;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::error::{Error, Result};
use crate::host::{McpServer, Tool};
use crate::protocol::Message;

/// What the agent's tools may touch.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum PermissionMode {
    /// No writes. Its name is `read-only`.
    ReadOnly,
    /// Writes inside the session's folder and the temporary folder. Its name is `workspace-write`.
    WorkspaceWrite,
    /// No sandbox. Its name is `danger-full-access`.
    #[serde(rename = "danger-full-access")]
    FullAccess,
}

impl FromStr for PermissionMode {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        Self::deserialize(Value::from(name))
            .map_err(|error| Error::Config(format!("permission mode: {error}")))
    }
}

impl fmt::Display for PermissionMode {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

/// The program's part of the system prompt. The text is used as it is, with no templating.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Instructions {
    /// Follows the runtime's own system prompt.
    Add(String),
    /// Is the whole system prompt.
    Replace(String),
}

impl Instructions {
    pub(super) fn to_wire(&self) -> Value {
        let (Self::Add(text) | Self::Replace(text)) = self;
        json!({"text": text, "replace": matches!(self, Self::Replace(_))})
    }
}

/// The model and sampling of a request. What is unset comes from the next level up.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Call {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub provider: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub model: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reasoning_effort: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_tokens: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub temperature: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub stop: Option<Vec<String>>,
}

impl Call {
    pub(super) fn over(&self, base: &Self) -> Self {
        let (own, base) = (self.clone(), base.clone());
        Self {
            provider: own.provider.or(base.provider),
            model: own.model.or(base.model),
            reasoning_effort: own
                .reasoning_effort
                .or(base.reasoning_effort)
                .filter(|effort| !effort.trim().is_empty()),
            max_tokens: own.max_tokens.or(base.max_tokens),
            temperature: own.temperature.or(base.temperature),
            stop: own.stop.or(base.stop).filter(|stop| !stop.is_empty()),
        }
    }

    pub(super) fn check(&self) -> Result<()> {
        let problem = if self.max_tokens == Some(0) {
            "max_tokens must be at least 1"
        } else if self
            .temperature
            .is_some_and(|temperature| !temperature.is_finite() || temperature < 0.0)
        {
            "temperature must be a number from 0 up"
        } else if [&self.provider, &self.model].contains(&&Some(String::new())) {
            "the provider and the model cannot be empty"
        } else {
            return Ok(());
        };
        Err(Error::Config(problem.into()))
    }
}

/// The setters of [`Call`], for a type with a `call_mut` method.
macro_rules! call_setters {
    () => {
        /// The model provider's route, such as `deepseek-official`.
        pub fn provider(mut self, provider: impl Into<String>) -> Self {
            self.call_mut().provider = Some(provider.into());
            self
        }

        /// The model's id.
        pub fn model(mut self, model: impl Into<String>) -> Self {
            self.call_mut().model = Some(model.into());
            self
        }

        /// How hard the model thinks. DeepSeek's models take `off`, `low`, `high` and `max`.
        pub fn reasoning_effort(mut self, effort: impl Into<String>) -> Self {
            self.call_mut().reasoning_effort = Some(effort.into());
            self
        }

        /// The most tokens that one model reply may have.
        pub fn max_tokens(mut self, max_tokens: u32) -> Self {
            self.call_mut().max_tokens = Some(max_tokens);
            self
        }

        /// The sampling temperature. Subagents do not inherit it.
        pub fn temperature(mut self, temperature: f64) -> Self {
            self.call_mut().temperature = Some(temperature);
            self
        }

        /// Texts at which the model stops writing.
        pub fn stop_sequences(
            mut self,
            sequences: impl IntoIterator<Item = impl Into<String>>,
        ) -> Self {
            self.call_mut().stop = Some(sequences.into_iter().map(Into::into).collect());
            self
        }
    };
}

/// Where a session's conversation comes from.
#[derive(Clone, Debug, Default, PartialEq)]
pub(super) enum Origin {
    #[default]
    New,
    Stored,
    /// Stored if it exists, and otherwise new.
    Either,
    Fork(String),
    History(Vec<Message>),
}

/// What is fixed when a session opens.
#[derive(Clone, Default, PartialEq)]
pub(super) struct Options {
    pub call: Call,
    pub cwd: Option<PathBuf>,
    pub allow: Option<Vec<String>>,
    pub deny: Vec<String>,
    pub mcp: BTreeMap<String, McpServer>,
}

/// What can change while it is open.
#[derive(Clone, Default)]
pub(super) struct Equipment {
    pub tools: Vec<Tool>,
    pub instructions: Option<Instructions>,
    pub permission: Option<PermissionMode>,
}
