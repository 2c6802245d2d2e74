//! Messages that the runtime sends unasked.

use std::borrow::Cow;

use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::value::RawValue;
use serde_json::{Map, Value};

use super::content::ContentBlock;
use crate::error::{Error, Result};

/// What a notification is about.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Topic {
    Event,
    Status,
    SubagentStarted,
    SubagentFinished,
    /// A piece of a reply, as the model writes it.
    Delta,
    /// A piece of what a running command prints.
    Output,
    /// What a model request used, as the model connection counted it.
    Usage,
    /// The cause of a failure, which the log may lack.
    AgentError,
    /// The bridge has handed a prompt to the agent.
    Started,
    /// The agent has answered, and the bridge waits for the stop hooks' verdict.
    Resting,
    /// The session tree has come to rest after a prompt, and its log is on disk.
    Quiet,
    /// From here on, the agent may work between turns for one more watcher.
    Watching,
    /// The bridge has released the session.
    Closed,
    /// The bridge no longer wants the answer to a request of its own.
    Abandoned,
    /// The runtime has started or reaped a process.
    Child,
    Other(String),
}

const METHODS: [(&str, Topic); 15] = [
    ("session.event", Topic::Event),
    ("bridge.delta", Topic::Delta),
    ("session.status", Topic::Status),
    ("subagent.started", Topic::SubagentStarted),
    ("subagent.finished", Topic::SubagentFinished),
    ("bridge.usage", Topic::Usage),
    ("bridge.error", Topic::AgentError),
    ("bridge.started", Topic::Started),
    ("bridge.output", Topic::Output),
    ("bridge.resting", Topic::Resting),
    ("bridge.quiet", Topic::Quiet),
    ("bridge.watching", Topic::Watching),
    ("bridge.closed", Topic::Closed),
    ("bridge.abandoned", Topic::Abandoned),
    ("bridge.child", Topic::Child),
];

impl Topic {
    pub(crate) fn of(method: &str) -> Self {
        let known = METHODS.iter().find(|(name, _)| *name == method);
        known.map_or_else(|| Self::Other(method.into()), |(_, topic)| topic.clone())
    }

    pub(crate) fn method(&self) -> &str {
        match self {
            Self::Other(method) => method,
            known => METHODS
                .iter()
                .find(|(_, topic)| topic == known)
                .map_or("", |(name, _)| name),
        }
    }
}

/// A notification whose payload is still text, so that only its reader pays for parsing it.
#[derive(Clone, Debug)]
pub(crate) struct Notice {
    pub topic: Topic,
    pub params: Box<RawValue>,
}

impl Notice {
    pub(crate) fn size(&self) -> usize {
        self.params.get().len()
    }

    /// Errs on the side of yes, and parses nothing.
    pub(crate) fn tells_of_failure(&self) -> bool {
        self.topic == Topic::AgentError
            || (self.topic == Topic::Quiet && self.params.get().contains(r#""error":"#))
            || self.params.get().contains(r#""kind":"error""#)
            || self.params.get().contains(r#""failure":{"#)
    }

    pub(crate) fn parse<'a, T: Deserialize<'a>>(&'a self) -> Result<T> {
        serde_json::from_str(self.params.get())
            .map_err(|error| malformed(self.topic.method(), error))
    }

    pub(crate) fn to_notification(&self) -> Result<Notification> {
        let is_object = self.params.get().starts_with('{');
        Ok(Notification {
            method: self.topic.method().into(),
            payload: if is_object { self.parse()? } else { Map::new() },
        })
    }
}

/// The session that a notification or request is about.
pub(crate) fn session_of(params: &RawValue) -> Option<Cow<'_, str>> {
    #[derive(Deserialize)]
    struct Id<'a>(#[serde(borrow)] Cow<'a, str>);
    #[derive(Deserialize)]
    struct Address<'a> {
        #[serde(borrow, rename = "sessionId")]
        id: Id<'a>,
    }
    // The runtime writes the id first, which spares a pass over the payload.
    let id = match params.get().strip_prefix(r#"{"sessionId":"#) {
        Some(rest) => Id::deserialize(&mut serde_json::Deserializer::from_str(rest)),
        None => serde_json::from_str::<Address>(params.get()).map(|address| address.id),
    };
    id.ok().map(|Id(id)| id)
}

pub(super) fn malformed(what: &str, error: serde_json::Error) -> Error {
    Error::protocol(format!("malformed {what}: {error}"))
}

/// A notification as the runtime sent it.
#[derive(Clone, Debug, PartialEq)]
pub struct Notification {
    /// `session.event`, `session.status`, `subagent.started`, `subagent.finished`, one of the
    /// bridge's own `bridge.*`, or one that a newer runtime adds.
    pub method: String,
    /// The parameters.
    pub payload: Map<String, Value>,
}

impl Notification {
    /// The typed payload, if this is a `session.event`.
    pub fn session_event(&self) -> Option<Result<SessionEventNotification>> {
        self.typed(Topic::Event)
    }

    /// The typed payload, if this is a `session.status`.
    pub fn session_status(&self) -> Option<Result<SessionStatusNotification>> {
        self.typed(Topic::Status)
    }

    /// The typed payload, if this is a `subagent.started`.
    pub fn subagent_started(&self) -> Option<Result<SubagentStartedNotification>> {
        self.typed(Topic::SubagentStarted)
    }

    /// The typed payload, if this is a `subagent.finished`.
    pub fn subagent_finished(&self) -> Option<Result<SubagentFinishedNotification>> {
        self.typed(Topic::SubagentFinished)
    }

    fn typed<T: DeserializeOwned>(&self, topic: Topic) -> Option<Result<T>> {
        (self.method == topic.method())
            .then(|| T::deserialize(&self.payload).map_err(|error| malformed(&self.method, error)))
    }
}

/// An entry was added to a session's log.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct SessionEventNotification {
    /// The session.
    pub session_id: String,
    /// The entry, untyped.
    pub event: Value,
}

/// A session's agent began or stopped working.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct SessionStatusNotification {
    /// The session.
    pub session_id: String,
    /// `running` or `idle`.
    pub status: String,
}

/// An agent delegated work.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct SubagentStartedNotification {
    /// The session that delegated.
    pub parent_session_id: String,
    /// The subagent's session.
    pub child_session_id: String,
}

/// A subagent ended.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct SubagentFinishedNotification {
    /// The session that delegated.
    pub parent_session_id: String,
    /// The subagent's session.
    pub child_session_id: String,
    /// How the subagent was run, such as `spawn` or `fork`.
    #[serde(default)]
    pub provider: String,
    /// The subagent's id.
    #[serde(default)]
    pub agent_id: String,
    /// `ok` or `error`.
    #[serde(default)]
    pub status: String,
    /// Why it ended, such as `completed`.
    #[serde(default)]
    pub stop_reason: String,
    /// Its last message.
    pub last_assistant_message: Option<Vec<ContentBlock>>,
}
