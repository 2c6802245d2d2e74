//! What the model answers to one request.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::Gate;

/// The model's answer to one request. A string converts to a plain text response.
///
/// Start with a constructor and add to it with the `then_` methods:
///
/// ```
/// use dshkit_testing::Response;
/// use serde_json::json;
///
/// let response = Response::reasoning("I need both files.")
///     .then_tool_call("read", json!({"file_path": "a.txt"}))
///     .then_tool_call("read", json!({"file_path": "b.txt"}));
/// ```
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[must_use]
pub struct Response {
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub(super) parts: Vec<Part>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) error: Option<HttpError>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) ending: Option<Ending>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) usage: Option<Usage>,
    #[serde(skip_serializing_if = "is_zero")]
    pub(super) chunk_chars: usize,
    #[serde(skip_serializing_if = "is_zero")]
    pub(super) pace_ms: u64,
    #[serde(skip_serializing_if = "is_zero")]
    pub(super) after_reports: usize,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
pub(super) enum Part {
    Text(String),
    Reasoning(String),
    ToolCall {
        #[serde(default, skip_serializing_if = "Option::is_none")]
        id: Option<String>,
        name: String,
        arguments: Value,
    },
    PauseMs(u64),
    #[serde(skip)]
    Wait(Gate),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct HttpError {
    pub status: u16,
    pub message: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub retry_after_ms: Option<u64>,
}

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct Usage {
    pub input: u64,
    pub output: u64,
    #[serde(skip_serializing_if = "is_zero")]
    pub cache_read: u64,
    #[serde(skip_serializing_if = "is_zero")]
    pub cache_write: u64,
}

fn is_zero<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

/// An unusual end to a [`Response`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Ending {
    /// The output limit was reached. The runtime keeps the text.
    MaxTokens,
    /// The model refused. The turn fails with `MALFORMED_RESPONSE`.
    Refusal,
    /// The connection breaks. The runtime retries (`TRANSPORT`). To be sure that it has read what
    /// came before, end the response with a gate and open that once the text has arrived.
    Broken,
    /// The body ends cleanly before the message does. The turn fails with `STREAM_CLOSED`.
    Early,
}

impl Response {
    /// No content. Left like that, the runtime retries it (`EMPTY_RESPONSE`).
    pub fn empty() -> Self {
        Self::default()
    }

    /// Text, in one piece.
    pub fn text(text: impl Into<String>) -> Self {
        Self::empty().then_text(text)
    }

    /// Text, streamed in these pieces.
    pub fn pieces(pieces: impl IntoIterator<Item = impl Into<String>>) -> Self {
        pieces.into_iter().fold(Self::empty(), Self::then_text)
    }

    /// Reasoning, in one piece.
    pub fn reasoning(text: impl Into<String>) -> Self {
        Self::empty().then_reasoning(text)
    }

    /// A tool call; see [`then_tool_call`](Self::then_tool_call).
    pub fn tool_call(name: impl Into<String>, arguments: Value) -> Self {
        Self::empty().then_tool_call(name, arguments)
    }

    /// An HTTP error. The runtime retries 429 and 5xx.
    pub fn error(status: u16, message: impl Into<String>) -> Self {
        Self {
            error: Some(HttpError {
                status,
                message: message.into(),
                retry_after_ms: None,
            }),
            ..Self::empty()
        }
    }

    /// Adds a piece of text. Pieces that follow one another make one block.
    pub fn then_text(self, text: impl Into<String>) -> Self {
        self.then(Part::Text(text.into()))
    }

    /// Adds a piece of reasoning.
    pub fn then_reasoning(self, text: impl Into<String>) -> Self {
        self.then(Part::Reasoning(text.into()))
    }

    /// Adds a tool call with a unique id. `arguments` is an object; a JSON string is sent as the
    /// arguments' raw text, which need not be valid JSON.
    pub fn then_tool_call(self, name: impl Into<String>, arguments: Value) -> Self {
        self.then(Part::ToolCall {
            id: None,
            name: name.into(),
            arguments,
        })
    }

    /// Adds a silence.
    pub fn then_pause(self, pause: Duration) -> Self {
        self.then(Part::PauseMs(millis(pause)))
    }

    /// Sends what came before, then waits until `gate` opens.
    pub fn then_wait(self, gate: &Gate) -> Self {
        self.then(Part::Wait(gate.clone()))
    }

    /// Sends nothing, not even the HTTP status, until `gate` opens.
    pub fn after(mut self, gate: &Gate) -> Self {
        self.parts.insert(0, Part::Wait(gate.clone()));
        self
    }

    /// In a [`Script`](crate::Script), keeps this response until the agent has had `reports`
    /// reports from subagents since the prompt (see [`Request::reports`](crate::Request::reports)).
    /// Until then the model answers that it is waiting.
    pub fn after_reports(mut self, reports: usize) -> Self {
        self.after_reports = reports;
        self
    }

    /// Chooses the id of the tool call that was just added.
    ///
    /// # Panics
    /// If the last part is not a tool call.
    pub fn call_id(mut self, call_id: impl Into<String>) -> Self {
        match self.parts.last_mut() {
            Some(Part::ToolCall { id, .. }) => *id = Some(call_id.into()),
            _ => panic!("`call_id` must follow a tool call"),
        }
        self
    }

    /// Gives an HTTP error a `Retry-After` header.
    ///
    /// # Panics
    /// If the response was not made by [`Response::error`].
    pub fn retry_after(mut self, delay: Duration) -> Self {
        let error = self.error.as_mut();
        let error = error.expect("`retry_after` needs an error response");
        error.retry_after_ms = Some(millis(delay));
        self
    }

    /// Streams text, reasoning and tool arguments in pieces of at most `chars` characters.
    pub fn chunked(mut self, chars: usize) -> Self {
        self.chunk_chars = chars;
        self
    }

    /// Pauses after each piece.
    pub fn paced(mut self, pause: Duration) -> Self {
        self.pace_ms = millis(pause);
        self
    }

    /// Sets the reported tokens, which are 10 and 5 otherwise. `input` leaves out the cache.
    pub fn usage(mut self, input: u64, output: u64) -> Self {
        self.usage = Some(Usage {
            input,
            output,
            ..self.reported_usage()
        });
        self
    }

    /// Sets the reported input tokens that were read from the cache and written to it.
    pub fn cache_usage(mut self, read: u64, write: u64) -> Self {
        self.usage = Some(Usage {
            cache_read: read,
            cache_write: write,
            ..self.reported_usage()
        });
        self
    }

    /// Ends the response in an unusual way.
    pub fn ending(mut self, ending: Ending) -> Self {
        self.ending = Some(ending);
        self
    }

    pub(super) fn reported_usage(&self) -> Usage {
        self.usage.unwrap_or(Usage {
            input: 10,
            output: 5,
            ..Usage::default()
        })
    }

    pub(super) fn calls_tools(&self) -> bool {
        self.parts
            .iter()
            .any(|part| matches!(part, Part::ToolCall { .. }))
    }

    fn then(mut self, part: Part) -> Self {
        self.parts.push(part);
        self
    }
}

fn millis(duration: Duration) -> u64 {
    duration.as_millis().try_into().unwrap_or(u64::MAX)
}

impl From<&str> for Response {
    fn from(text: &str) -> Self {
        Self::text(text)
    }
}

impl From<String> for Response {
    fn from(text: String) -> Self {
        Self::text(text)
    }
}
