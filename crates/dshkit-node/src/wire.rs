//! Options and requests from JSON. A key that is not known is an error.

use std::collections::HashMap;
use std::path::PathBuf;
use std::time::Duration;

use dshkit::chat::{ApprovalAnswer, ChatOptions, ChatRequest, ToolSpec};
use dshkit::{Config, Error, Message, Result, Settings};
use serde::Deserialize;
use serde::de::DeserializeOwned;

use crate::callbacks::{self, Callback, Dispatcher};

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Options {
    runtime: Runtime,
    pool: Pool,
    conversations: Conversations,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
struct Runtime {
    provider: Option<String>,
    model: Option<String>,
    env: Option<HashMap<String, String>>,
    inherited_names: Vec<String>,
    cwd: Option<PathBuf>,
    config_path: Option<PathBuf>,
    bin_path: Option<String>,
    command: Option<String>,
    args: Vec<String>,
    max_tokens: Option<u32>,
    request_timeout_ms: Option<u64>,
    dispose_eof_grace_ms: Option<u64>,
    dispose_grace_ms: Option<u64>,
    profile: Option<String>,
    patches: Vec<PathBuf>,
    dsh_home: Option<PathBuf>,
    max_prompt_bytes: Option<usize>,
    share_diagnostics: bool,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
struct Pool {
    size: Option<usize>,
    max_concurrent_calls: Option<usize>,
    max_queued_calls: Option<usize>,
    recycle_after_turns: Option<u64>,
    recycle_above_bytes: Option<u64>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
struct Conversations {
    idle_timeout_ms: Option<u64>,
    max_idle: Option<usize>,
    parked_timeout_ms: Option<u64>,
    max_parked: Option<usize>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
struct Request {
    messages: Vec<Message>,
    approvals: Vec<ApprovalAnswer>,
    stamp: Option<String>,
    system: Option<String>,
    tools: Vec<ToolSpec>,
    no_tools: bool,
    own: OwnSettings,
    settings: Settings,
    callbacks: Vec<Callback>,
}

/// The settings that only the provider has.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
struct OwnSettings {
    session_id: Option<String>,
    conversation_id: Option<String>,
    system_prompt_mode: SystemPromptMode,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "lowercase")]
enum SystemPromptMode {
    #[default]
    Append,
    Replace,
}

pub fn options(json: &str) -> Result<(Config, ChatOptions)> {
    let Options {
        runtime,
        pool,
        conversations,
    } = parse(json)?;
    let mut options = ChatOptions::default();
    set(&mut options.pool.size, pool.size);
    set(&mut options.max_queued_calls, pool.max_queued_calls);
    set(
        &mut options.pool.max_concurrent_turns,
        pool.max_concurrent_calls.map(Some),
    );
    set(
        &mut options.pool.recycle_after_turns,
        pool.recycle_after_turns.map(Some),
    );
    set(
        &mut options.pool.recycle_above_bytes,
        pool.recycle_above_bytes.map(Some),
    );
    set(
        &mut options.idle_timeout,
        millis(conversations.idle_timeout_ms),
    );
    set(&mut options.max_idle_sessions, conversations.max_idle);
    set(
        &mut options.parked_timeout,
        millis(conversations.parked_timeout_ms),
    );
    set(&mut options.max_parked_turns, conversations.max_parked);
    Ok((config(runtime)?, options))
}

fn config(runtime: Runtime) -> Result<Config> {
    if runtime.command.is_some() && runtime.bin_path.is_some() {
        return Err(Error::Config(
            "set runtime.command or runtime.binPath, not both".into(),
        ));
    }
    let mut config = Config {
        env: runtime.env,
        inherited_names: runtime.inherited_names,
        cwd: runtime.cwd,
        dsh_bin: runtime.command.or(runtime.bin_path),
        dsh_args: runtime.args.into_iter().map(Into::into).collect(),
        max_tokens: runtime.max_tokens,
        request_timeout: millis(runtime.request_timeout_ms),
        patches: runtime
            .config_path
            .into_iter()
            .chain(runtime.patches)
            .collect(),
        dsh_home: runtime.dsh_home,
        share_diagnostics: runtime.share_diagnostics,
        ..Config::default()
    };
    set(&mut config.provider, runtime.provider);
    set(&mut config.model, runtime.model);
    set(&mut config.profile, runtime.profile);
    set(
        &mut config.initialize_timeout,
        config.request_timeout.map(Some),
    );
    set(
        &mut config.timeouts.eof_grace,
        millis(runtime.dispose_eof_grace_ms),
    );
    set(
        &mut config.timeouts.term_grace,
        millis(runtime.dispose_grace_ms),
    );
    set(
        &mut config.limits.max_prompt_bytes,
        runtime.max_prompt_bytes,
    );
    Ok(config)
}

pub fn request(json: &str, dispatcher: Dispatcher) -> Result<ChatRequest> {
    let request: Request = parse(json)?;
    let mut settings = request.settings;
    match request.own.system_prompt_mode {
        SystemPromptMode::Append => settings.instructions = request.system,
        SystemPromptMode::Replace => settings.system_prompt = request.system,
    }
    Ok(ChatRequest {
        messages: request.messages,
        approvals: request.approvals,
        stamp: request.stamp,
        session_id: request.own.session_id,
        conversation_id: request.own.conversation_id,
        tools: request.tools,
        no_tools: request.no_tools,
        settings,
        hooks: callbacks::hooks(&request.callbacks, dispatcher),
    })
}

pub fn check_settings(own: &str, session: &str) -> Result<()> {
    parse::<OwnSettings>(own)?;
    parse::<Settings>(session)?.check()
}

/// An error names the key, since its line and column would mean nothing to the user.
pub fn parse<T: DeserializeOwned>(json: &str) -> Result<T> {
    serde_path_to_error::deserialize(&mut serde_json::Deserializer::from_str(json)).map_err(
        |error| {
            let message = error.to_string();
            let message = message
                .rsplit_once(" at line ")
                .map_or(&*message, |it| it.0);
            Error::Config(message.into())
        },
    )
}

fn set<T>(field: &mut T, given: Option<T>) {
    if let Some(value) = given {
        *field = value;
    }
}

fn millis(count: Option<u64>) -> Option<Duration> {
    count.map(Duration::from_millis)
}
