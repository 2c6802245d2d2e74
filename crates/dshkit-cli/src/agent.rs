//! The options that shape the runtime and the agent, which several subcommands share.

use std::collections::BTreeMap;
use std::num::NonZero;
use std::path::{Path, PathBuf};
use std::time::Duration;

use clap::ValueHint;
use clap::builder::{PossibleValuesParser, TypedValueParser};
use dshkit::{
    Config, DeepSeekHarness, Event, Input, McpServer, PermissionMode, Session, SessionBuilder, Turn,
};
use serde::Deserialize;
use serde_json::Value;

use crate::error::{Error, Result};
use crate::{input, install, stop};

const PERMISSION_MODES: [&str; 3] = ["read-only", "workspace-write", "danger-full-access"];

pub const NO_SANDBOX: &str = "this host has no usable sandbox, so the agent's shell commands are \
    refused. Install bubblewrap (on Linux), or pass --permission danger-full-access to run them \
    unconfined, or --deny-tool bash to do without them";

#[derive(clap::Args, Clone)]
#[command(next_help_heading = "Runtime")]
pub struct RuntimeArgs {
    /// The runtime's profile: sdk, sdk-minimal or one of your own
    #[arg(long, default_value = "sdk", global = true)]
    pub profile: String,
    /// A patch over the profile; may be repeated
    #[arg(long, value_name = "FILE", global = true)]
    patch: Vec<PathBuf>,
}

impl RuntimeArgs {
    pub fn config(&self) -> Result<Config> {
        for patch in &self.patch {
            std::fs::metadata(patch).map_err(|error| Error::in_file(patch, error))?;
        }
        // The runtime would only say that it lacks a service.
        if let Ok(mode) = std::env::var("DSH_PERMISSION_MODE")
            && mode.parse::<PermissionMode>().is_err()
        {
            let modes = PERMISSION_MODES.join(", ");
            let message =
                format!("DSH_PERMISSION_MODE is {mode:?}; unset it, or use one of {modes}");
            return Err(Error::input(message));
        }
        Ok(Config {
            profile: self.profile.clone(),
            patches: self.patch.clone(),
            ..Config::default()
        })
    }
}

#[derive(clap::Args, Clone)]
#[command(next_help_heading = "Agent")]
pub struct AgentArgs {
    /// The folder to work in
    #[arg(long, value_name = "DIR", default_value = ".", value_hint = ValueHint::DirPath)]
    pub cwd: PathBuf,
    /// The model
    #[arg(long, short, default_value_t = Config::default().model)]
    pub model: String,
    /// The model's provider
    #[arg(long, default_value_t = Config::default().provider)]
    provider: String,
    /// The reasoning effort: off, low, high or max
    #[arg(long)]
    effort: Option<String>,
    /// Instructions to add to the system prompt
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
    pub system: Option<String>,
    /// What the tools may touch
    #[arg(long, value_name = "MODE", value_parser = permission_modes())]
    permission: Option<PermissionMode>,
    /// Demand an answer that fits the JSON Schema in this file
    #[arg(long, value_name = "FILE")]
    schema: Option<PathBuf>,
    /// Leave the agent only these built-in tools; "" leaves none
    #[arg(long, value_name = "TOOL,...", value_delimiter = ',')]
    allow_tool: Option<Vec<String>>,
    /// Take these built-in tools from the agent
    #[arg(long, value_name = "TOOL,...", value_delimiter = ',')]
    deny_tool: Vec<String>,
    /// Connect the servers of a JSON file with an "mcpServers" object; may be repeated
    #[arg(long, value_name = "FILE")]
    mcp_config: Vec<PathBuf>,
    /// Stop a task after this long: seconds, or a time such as 90s, 5m or 1h
    #[arg(long, value_name = "TIME", value_parser = parse_duration)]
    pub timeout: Option<Duration>,
    /// Stop a task that needs more model replies than this
    #[arg(long, value_name = "N")]
    max_steps: Option<NonZero<u32>>,
    /// The most tokens in one model reply
    #[arg(long, value_name = "N")]
    max_tokens: Option<NonZero<u32>>,
    #[command(flatten)]
    runtime: RuntimeArgs,
}

fn permission_modes() -> impl TypedValueParser<Value = PermissionMode> {
    PossibleValuesParser::new(PERMISSION_MODES).try_map(|name| name.parse::<PermissionMode>())
}

fn parse_duration(text: &str) -> Result<Duration, &'static str> {
    let duration = match text.parse() {
        Ok(seconds) => Duration::try_from_secs_f64(seconds).ok(),
        Err(_) => (text.parse::<jiff::SignedDuration>().ok()).and_then(|time| time.try_into().ok()),
    };
    duration
        .filter(|duration| !duration.is_zero())
        .ok_or("give a time above zero, such as 30, 90s, 5m or 1h")
}

/// The options, with their files read and checked.
#[derive(Clone)]
pub struct Agent {
    pub args: AgentArgs,
    pub schema: Option<Value>,
    mcp_servers: BTreeMap<String, McpServer>,
}

impl Agent {
    pub fn load(args: AgentArgs) -> Result<Self> {
        if !args.cwd.is_dir() {
            return Err(Error::in_file(&args.cwd, "--cwd must be a folder"));
        }
        Ok(Self {
            schema: args.schema.as_deref().map(read_schema).transpose()?,
            mcp_servers: read_mcp_servers(&args.mcp_config)?,
            args,
        })
    }

    pub fn config(&self) -> Result<Config> {
        Ok(Config {
            cwd: Some(self.args.cwd.clone()),
            provider: self.args.provider.clone(),
            model: self.args.model.clone(),
            max_tokens: self.args.max_tokens.map(NonZero::get),
            ..self.args.runtime.config()?
        })
    }

    pub fn session(&self, harness: &DeepSeekHarness) -> SessionBuilder {
        let args = &self.args;
        let mut session = harness.session().cwd(&args.cwd).model(&args.model);
        if let Some(effort) = &args.effort {
            session = session.reasoning_effort(effort);
        }
        if let Some(text) = &args.system {
            session = session.instructions(text);
        }
        if let Some(mode) = args.permission {
            session = session.permission(mode);
        }
        if let Some(tools) = &args.allow_tool {
            session = session.allow_tools(tool_names(tools));
        }
        for (name, server) in &self.mcp_servers {
            session = session.mcp_server(name, server.clone());
        }
        session.deny_tools(tool_names(&args.deny_tool))
    }

    /// Opens a session within the timeout, because an MCP server may never answer.
    pub async fn open(&self, session: SessionBuilder) -> dshkit::Result<Session> {
        let limit = self.args.timeout.unwrap_or(Duration::MAX);
        let opened = tokio::time::timeout(limit, session.open()).await;
        opened.map_err(|_| dshkit::Error::DeadlineExceeded(limit))?
    }

    pub fn turn(&self, session: &Session, input: impl Into<Input>) -> Turn {
        let mut turn = session.send(input);
        if let Some(limit) = self.args.timeout {
            turn = turn.deadline(limit);
        }
        if let Some(steps) = self.args.max_steps {
            turn = turn.max_steps(steps.get());
        }
        if let Some(schema) = &self.schema {
            turn = turn.output_schema(schema.clone());
        }
        turn
    }
}

pub fn tool_names(names: &[String]) -> impl Iterator<Item = &str> {
    names
        .iter()
        .map(|name| name.trim())
        .filter(|name| !name.is_empty())
}

fn read_schema(path: &Path) -> Result<Value> {
    let schema = input::read_json(path)?;
    input::check_schema(&schema).map_err(|problem| Error::in_file(path, problem))?;
    Ok(schema)
}

fn read_mcp_servers(paths: &[PathBuf]) -> Result<BTreeMap<String, McpServer>> {
    /// Such files often hold the settings of other programs too.
    #[derive(Deserialize)]
    #[serde(rename_all = "camelCase", expecting = "an object with \"mcpServers\"")]
    struct McpConfig {
        mcp_servers: BTreeMap<String, McpEntry>,
    }
    #[derive(Deserialize)]
    #[serde(expecting = "a server's settings")]
    struct McpEntry {
        #[serde(default)]
        disabled: bool,
        #[serde(flatten)]
        settings: Value,
    }

    let mut servers = BTreeMap::new();
    for path in paths {
        let entries = input::read_json::<McpConfig>(path)?.mcp_servers;
        for (name, entry) in entries.into_iter().filter(|(_, entry)| !entry.disabled) {
            let refuse = |problem| Error::in_file(path, format!("MCP server {name:?}: {problem}"));
            let server = serde_json::from_value(entry.settings);
            let server = server.map_err(|error| refuse(error.to_string()))?;
            if servers.insert(name.clone(), server).is_some() {
                return Err(refuse("an earlier --mcp-config has that name too".into()));
            }
        }
    }
    Ok(servers)
}

/// Runs `work` on a started runtime, which is gone when this returns, however `work` ends.
pub async fn with_harness<T>(
    config: Config,
    work: impl AsyncFnOnce(&DeepSeekHarness) -> Result<T>,
) -> Result<T> {
    install::if_missing().await?;
    let harness = stop::stoppable(DeepSeekHarness::start(config)).await?;
    let result = stop::stoppable(work(&harness)).await;
    harness.close().await?;
    result
}

/// The event itself, or what happened in the subagent that it is about.
pub fn innermost(event: &Event) -> &Event {
    match event {
        Event::Subagent { event, .. } => innermost(event),
        _ => event,
    }
}

/// The runtime tells only the model that it has no sandbox, in a tool's result.
pub fn shows_no_sandbox(event: &Event) -> bool {
    matches!(innermost(event), Event::ToolResult(result)
        if result.is_error && result.text().contains("no sandbox backend is usable"))
}
