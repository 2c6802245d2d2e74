//! One type for each method of the bridge, which fixes its params and its result.
//!
//! `bridge/protocol.d.ts` is generated from these, and the bridge is type-checked against it. After
//! a change here, run `cargo test --workspace --lib bridge_types`, which rewrites that file.

use std::ops::Range;
use std::path::PathBuf;

use futures_util::future::BoxFuture;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use serde_json::value::RawValue;

use super::{ContentBlock, Message, SessionLog};
use crate::settings::{
    Api, Instructions, LoadedSkill, McpSettings, PermissionMode, Schema, Settings, Subagent,
};

/// The params of a method of the bridge.
pub(crate) trait Request: Serialize {
    const METHOD: &str;
    /// False for one that lasts as long as the agent works, which `request_timeout` must not end.
    const IS_QUICK: bool;
    type Result: DeserializeOwned;
}

/// The params of a method that the bridge asks of the host.
pub(crate) trait HostRequest: DeserializeOwned {
    const METHOD: &str;
    type Result: Serialize;

    /// Reads the params, calls `serve` with them at once, and writes what its future gives.
    fn answer<F>(
        params: &RawValue,
        serve: impl FnOnce(Self) -> F,
    ) -> BoxFuture<'static, Result<Value, String>>
    where
        F: Future<Output = Result<Self::Result, String>> + Send + 'static,
    {
        let served = serde_json::from_str(params.get())
            .map(serve)
            .map_err(|error| format!("the host cannot read {}: {error}", Self::METHOD));
        Box::pin(async { Ok(serde_json::json!(served?.await?)) })
    }
}

/// Declares plain data that crosses the wire, with its fields in camelCase.
macro_rules! wire_types {
    ($($(#[$meta:meta])* struct $name:ident {$($(#[$field_meta:meta])* $field:ident: $type:ty),* $(,)?})*) => {$(
        $(#[$meta])*
        #[cfg_attr(test, derive(schemars::JsonSchema))]
        #[serde(rename_all = "camelCase")]
        pub(crate) struct $name {$($(#[$field_meta])* pub $field: $type),*}
    )*};
}

/// Declares methods as `quick` or `slow`, then `"name": Params { fields } -> Result;`.
macro_rules! requests {
    ($($(#[$meta:meta])* $pace:ident $method:literal: $name:ident $fields:tt -> $result:ty;)*) => {
        $(
            wire_types!(#[derive(Serialize)] $(#[$meta])* struct $name $fields);

            impl Request for $name {
                const METHOD: &str = $method;
                const IS_QUICK: bool = requests!(@$pace);
                type Result = $result;
            }
        )*

        /// Each method's name, params and result.
        #[cfg(test)]
        pub(crate) fn methods(types: &mut schemars::SchemaGenerator) -> Vec<(&'static str, [schemars::Schema; 2])> {
            vec![$(($method, [types.subschema_for::<$name>(), types.subschema_for::<$result>()])),*]
        }
    };
    (@quick) => { true };
    (@slow) => { false };
}

/// Declares methods of the host as `"name": Params { fields } -> Result;`.
macro_rules! host_requests {
    ($($(#[$meta:meta])* $method:literal: $name:ident $fields:tt -> $result:ty;)*) => {
        $(
            $crate::protocol::bridge::wire_types!(#[derive(serde::Deserialize)] $(#[$meta])* struct $name $fields);

            impl $crate::protocol::bridge::HostRequest for $name {
                const METHOD: &str = $method;
                type Result = $result;
            }
        )*

        /// Each method's name, params and result.
        #[cfg(test)]
        pub(crate) fn methods(types: &mut schemars::SchemaGenerator) -> Vec<(&'static str, [schemars::Schema; 2])> {
            vec![$(($method, [types.subschema_for::<$name>(), types.subschema_for::<$result>()])),*]
        }
    };
}

pub(crate) use {host_requests, wire_types};

requests! {
    quick "bridge/open": Open {
        session_id: String,
        origin: Origin,
        /// For a fork, the log position of the first message that it leaves out.
        fork_before: Option<u64>,
        cwd: PathBuf,
        /// The caller named `cwd`, so a stored session must not quietly run somewhere else.
        cwd_required: bool,
        /// Where the session's uploads and long output go.
        private_folder: PathBuf,
        model: ModelChoice,
        route: Route,
        permission: Option<PermissionMode>,
        /// The tool lists, if there are any.
        restrict: Option<ToolLists>,
        mcp: Vec<McpSettings>,
        handles: Handles,
        ephemeral: Option<Ephemeral>,
        subagents: Option<Vec<Subagent>>,
        skills: Option<Vec<LoadedSkill>>,
        /// Enters or leaves plan mode. Without it, the session is as it was stored.
        plan: Option<bool>,
        plan_tools: Option<Vec<String>>,
    } -> Opened;

    /// Also ends an open that is still waiting.
    slow "bridge/close": Close { session_id: String } -> Done;

    quick "bridge/prompt": Prompt {
        session_id: String,
        /// Keeps a late steer out of the next turn.
        turn_id: u64,
        content: Vec<ContentBlock>,
        /// False for text that the client wrote, which is kept out of the visible history.
        from_user: bool,
        model: ModelChoice,
        tools: Vec<ToolDefinition>,
        instructions: Option<PromptSection>,
        /// Each time that the agent comes to rest, the turn waits for `bridge/verdict`.
        needs_verdict: Option<bool>,
        /// The call with which the turn begins.
        answered: Option<AnsweredCall>,
    } -> Done;

    /// Accepts the answer, or with a message sends the agent back.
    quick "bridge/verdict": GiveVerdict { session_id: String, message: Option<String> } -> Done;

    quick "bridge/plan": SetPlanMode { session_id: String, on: Option<bool> } -> Done;

    quick "bridge/steer": Steer {
        session_id: String,
        turn_id: u64,
        content: Vec<ContentBlock>,
    } -> Done;

    /// Ends a turn or a compaction, and is answered once the session tree is at rest.
    slow "bridge/cancel": Cancel { session_id: String } -> Done;

    /// Adds or removes a watcher. Without one, the agent does not work between turns.
    quick "bridge/watch": Watch { session_id: String, watcher_id: u64, on: bool } -> Done;

    quick "bridge/permission": SetPermission { session_id: String, mode: PermissionMode } -> Done;

    /// Reads the working directory, or with a path moves it.
    quick "bridge/directory": WorkingDirectory {
        session_id: String,
        path: Option<PathBuf>,
    } -> Directory;

    quick "bridge/tools": BuiltinTools { session_id: String } -> Vec<String>;

    /// The profile's tools, whether or not a session's lists leave them.
    quick "bridge/profile-tools": ProfileTools {} -> Vec<String>;

    slow "bridge/compact": Compact { session_id: String } -> Compacted;

    quick "bridge/outline": Outline { session_id: String } -> Vec<LoggedMessage>;

    /// Hides the messages at these log positions from the model, and adds others and a note.
    slow "bridge/revise": Revise {
        session_id: String,
        hide: Vec<Range<u64>>,
        append: Vec<Message>,
        note: Option<String>,
    } -> Done;

    quick "bridge/check-image": CheckImage { image: ContentBlock } -> bool;

    slow "bridge/rehearse": Rehearse { provider: String, model: String } -> Done;

    quick "bridge/model": LookUpModel { provider: String, model: String } -> ModelInfo;

    quick "bridge/read": ReadLog { session_id: String } -> SessionLog;

    quick "bridge/history": ReadHistory { session_id: String } -> Vec<Message>;
}

wire_types! {
    /// The result of a method that has nothing to report.
    #[derive(Deserialize)]
    struct Done {}

    #[derive(Deserialize)]
    struct Directory { cwd: String }

    #[derive(Deserialize)]
    struct Opened {
        cwd: String,
        #[serde(default)]
        warnings: Vec<String>,
    }

    #[derive(Deserialize)]
    struct Compacted {
        /// Absent if there was too little to summarise.
        summary: Option<Vec<ContentBlock>>,
        replaced_tokens: u64,
    }

    #[derive(Deserialize)]
    struct LoggedMessage {
        /// Its position in the log.
        seq: u64,
        message: Message,
        /// The model sees a summary in its place.
        summarised: bool,
        /// Its turn was stopped. For a tool's result: while the call ran.
        stopped: bool,
    }

    /// The model and sampling of a request.
    #[derive(Clone, Serialize)]
    struct ModelChoice {
        provider: String,
        model: String,
        #[serde(skip_serializing_if = "Option::is_none")]
        reasoning_effort: Option<String>,
        #[serde(skip_serializing_if = "Option::is_none")]
        max_tokens: Option<u32>,
        #[serde(skip_serializing_if = "Option::is_none")]
        temperature: Option<f64>,
        #[serde(skip_serializing_if = "Option::is_none")]
        stop: Option<Vec<String>>,
    }

    /// What the runtime must know of a session's endpoint. Its address and key stay with the host.
    #[derive(Serialize)]
    struct Route {
        api: Api,
        context_window: Option<u32>,
        /// Uploads are remembered under this name, so that no account is sent another's file ids.
        account: String,
    }

    /// What to remove with a session's logs if the host is killed, as long as `mark` exists.
    #[derive(Serialize)]
    struct Ephemeral { mark: PathBuf, record: PathBuf }

    #[derive(Serialize)]
    struct ToolLists {
        #[serde(skip_serializing_if = "Option::is_none")]
        allow: Option<Vec<String>>,
        #[serde(skip_serializing_if = "Option::is_none")]
        deny: Option<Vec<String>>,
    }

    /// Where a call stood when it asked for approval.
    #[derive(Serialize, Deserialize)]
    struct Place {
        /// The root agent's latest reply.
        reply_id: String,
        cwd: String,
    }

    /// A call that was allowed or denied after its turn had stopped.
    #[derive(Serialize)]
    struct AnsweredCall {
        approval_id: String,
        id: String,
        name: String,
        arguments: Value,
        by_subagent: bool,
        place: Place,
        denied: Option<String>,
    }

    /// The points at which the bridge calls the host. The others cost no round trip.
    #[derive(Default, PartialEq, Serialize)]
    struct Handles { before: bool, after: bool, approvals: bool, questions: bool }

    #[derive(Serialize)]
    struct ToolDefinition {
        name: String,
        description: String,
        #[cfg_attr(test, schemars(with = "serde_json::Value"))]
        parameters: Option<Schema>,
        parallel: bool,
        /// The tool carries the typed answer: it is the root's alone, and a good call ends the turn.
        concludes: bool,
    }

    #[derive(Serialize)]
    struct PromptSection { text: String, replace: bool }
}

/// Where a session's conversation comes from.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(tag = "kind", content = "from", rename_all = "camelCase")]
pub(crate) enum Origin {
    New,
    Stored,
    /// Stored if it exists, and otherwise new.
    Either,
    Fork(String),
    History(Vec<Message>),
}

/// What the runtime knows about a model.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct ModelInfo {
    /// False if the runtime would drop an image instead of sending it.
    pub accepts_images: bool,
    /// In tokens.
    pub context_window: Option<u64>,
    /// The values that `reasoning_effort` may take.
    pub reasoning_efforts: Vec<String>,
}

impl From<&Settings> for ModelChoice {
    fn from(settings: &Settings) -> Self {
        let effort = settings.reasoning_effort.clone();
        Self {
            provider: settings.provider.clone().unwrap_or_default(),
            model: settings.model.clone().unwrap_or_default(),
            reasoning_effort: effort.filter(|effort| !effort.trim().is_empty()),
            max_tokens: settings.max_tokens,
            temperature: settings.temperature,
            stop: (settings.stop_sequences.clone()).filter(|stop| !stop.is_empty()),
        }
    }
}

impl ToolLists {
    pub(crate) fn of(settings: &Settings) -> Option<Self> {
        let allow = settings.allow_tools.clone();
        let deny = settings.deny_tools.clone().filter(|deny| !deny.is_empty());
        (allow.is_some() || deny.is_some()).then_some(Self { allow, deny })
    }
}

impl From<Instructions> for PromptSection {
    fn from(instructions: Instructions) -> Self {
        let replace = matches!(instructions, Instructions::Replace(_));
        let (Instructions::Add(text) | Instructions::Replace(text)) = instructions;
        Self { text, replace }
    }
}
