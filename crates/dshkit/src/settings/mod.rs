//! One value for all that a session is given. The builder, `chat`, the command and the Node
//! binding fill it.

#[macro_use]
mod table;
#[macro_use]
mod generate;

pub(crate) mod dotenv;
mod endpoint;
mod env;
mod front_matter;
mod mcp;
mod price;
mod schema;
mod skill;
mod subagent;
mod values;

use std::collections::BTreeMap;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

pub use self::endpoint::{Api, ApiKey};
pub use self::env::Env;
pub use self::mcp::McpServer;
pub(crate) use self::mcp::McpSettings;
pub use self::price::Price;
pub(crate) use self::schema::Node;
pub use self::schema::Schema;
pub(crate) use self::skill::LoadedSkill;
pub use self::skill::Skill;
pub use self::subagent::Subagent;
pub(crate) use self::values::is_name;
pub use self::values::{ApprovalPolicy, Instructions, PermissionMode};
use crate::error::{Error, Result};

with_settings_table!(define_settings);

impl Settings {
    with_settings_table!(define_setters);

    fn settings_mut(&mut self) -> &mut Self {
        self
    }

    /// Refuses a value that can never work, whatever the runtime.
    pub fn check(&self) -> Result<()> {
        Subagent::check_all(self.subagents.as_deref().unwrap_or_default())?;
        let problem = if self.max_tokens == Some(0) {
            "max_tokens must be at least 1"
        } else if self
            .temperature
            .is_some_and(|temperature| !temperature.is_finite() || temperature < 0.0)
        {
            "temperature must be a number from 0 up"
        } else if [&self.provider, &self.model].contains(&&Some(String::new())) {
            "the provider and the model cannot be empty"
        } else if let Some(problem) = self.endpoint_problem().or(self.money_problem()) {
            problem
        } else if (self.labels.iter().flatten())
            .any(|(name, _)| name.is_empty() || name.contains('='))
        {
            "a label needs a name, without `=` in it"
        } else {
            return Ok(());
        };
        Err(Error::Config(problem.into()))
    }

    /// Each tool that these settings count on the session having, with what they want it for.
    pub(crate) fn named_tools(&self) -> Vec<(String, String)> {
        let mut named = Vec::new();
        let mut add = |purpose: &str, tools: &[String]| {
            named.extend(tools.iter().map(|tool| (purpose.into(), tool.clone())));
        };
        if let Some(rule) = &self.require_approval {
            add("approval is required for", rule.names());
        }
        add(
            "plan mode is to allow",
            self.plan_tools.as_deref().unwrap_or_default(),
        );
        for Subagent { name, tools, .. } in self.subagents.iter().flatten() {
            add(
                &format!("the subagent {name} is to have"),
                tools.as_deref().unwrap_or_default(),
            );
        }
        if self.skills.iter().flatten().next().is_some() {
            add("skills need", &["skill".into()]);
        }
        named
    }

    /// `system_prompt` and `instructions` as the one text that the runtime takes.
    pub(crate) fn prompt(&self) -> Option<Instructions> {
        match (self.system_prompt.clone(), self.instructions.clone()) {
            (Some(system), Some(added)) => {
                Some(Instructions::Replace(format!("{system}\n\n{added}")))
            }
            (Some(system), None) => Some(Instructions::Replace(system)),
            (None, added) => added.map(Instructions::Add),
        }
    }

    /// The inverse of [`prompt`](Self::prompt).
    pub(crate) fn set_prompt(&mut self, prompt: Option<Instructions>) {
        (self.system_prompt, self.instructions) = match prompt {
            Some(Instructions::Replace(text)) => (Some(text), None),
            Some(Instructions::Add(text)) => (None, Some(text)),
            None => (None, None),
        };
    }
}
