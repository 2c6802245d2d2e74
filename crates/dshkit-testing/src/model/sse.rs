//! Turns a [`Response`] into HTTP: an error, or a stream of Messages API events.

use std::collections::VecDeque;
use std::fmt::Write;
use std::io;
use std::time::Duration;

use axum::body::Body;
use axum::http::{self, header};
use futures_util::stream;
use serde_json::{Value, json};

use super::response::{HttpError, Part};
use super::{Ending, Gate, Response};

/// A client discards what it has not read when the connection breaks, so give it a moment.
const PAUSE_BEFORE_BREAK_MS: u64 = 50;

enum Action {
    Send(String),
    Pause(u64),
    Wait(Gate),
    Break,
}

pub(super) async fn send(response: Response) -> http::Result<http::Response<Body>> {
    // Waits ahead of all content hold the status line back too.
    let mut parts = response.parts.as_slice();
    while let [first, rest @ ..] = parts {
        match first {
            Part::Wait(gate) => gate.pass().await,
            Part::PauseMs(ms) => pause(*ms).await,
            _ => break,
        }
        parts = rest;
    }
    if let Some(error) = &response.error {
        return error_response(error);
    }
    let actions = Encoder::encode(&response, parts);
    http::Response::builder()
        .header(header::CONTENT_TYPE, "text/event-stream")
        .body(Body::from_stream(stream::unfold(actions, next_chunk)))
}

fn error_response(error: &HttpError) -> http::Result<http::Response<Body>> {
    let mut builder = http::Response::builder()
        .status(error.status)
        .header(header::CONTENT_TYPE, "application/json");
    if let Some(ms) = error.retry_after_ms {
        let seconds = Duration::from_millis(ms).as_secs_f64();
        builder = builder.header(header::RETRY_AFTER, seconds.to_string());
    }
    let body = json!({"type": "error", "error": {"message": error.message}});
    builder.body(body.to_string().into())
}

async fn next_chunk(
    mut actions: VecDeque<Action>,
) -> Option<(io::Result<String>, VecDeque<Action>)> {
    loop {
        match actions.pop_front()? {
            Action::Send(chunk) => return Some((Ok(chunk), actions)),
            Action::Pause(ms) => pause(ms).await,
            Action::Wait(gate) => gate.pass().await,
            Action::Break => return Some((Err(io::ErrorKind::BrokenPipe.into()), actions)),
        }
    }
}

async fn pause(ms: u64) {
    tokio::time::sleep(Duration::from_millis(ms)).await;
}

struct Encoder<'a> {
    response: &'a Response,
    actions: VecDeque<Action>,
    /// The index and type of the open content block.
    block: Option<(usize, Value)>,
}

impl<'a> Encoder<'a> {
    fn encode(response: &'a Response, parts: &[Part]) -> VecDeque<Action> {
        let mut encoder = Self {
            response,
            actions: VecDeque::new(),
            block: None,
        };
        let usage = response.reported_usage();
        encoder.event(json!({"type": "message_start", "message": {
            "role": "assistant",
            "content": [],
            "usage": {
                "input_tokens": usage.input,
                "cache_read_input_tokens": usage.cache_read,
                "cache_creation_input_tokens": usage.cache_write,
            },
        }}));
        parts.iter().for_each(|part| encoder.part(part));
        encoder.end();
        encoder.actions
    }

    fn part(&mut self, part: &Part) {
        match part {
            Part::Text(text) => {
                let block = json!({"type": "text", "text": ""});
                self.content(block, "text_delta", "text", text);
            }
            Part::Reasoning(text) => {
                let block = json!({"type": "thinking", "thinking": ""});
                self.content(block, "thinking_delta", "thinking", text);
            }
            Part::ToolCall {
                id,
                name,
                arguments,
            } => {
                let unique = || format!("call_{}", uuid::Uuid::new_v4().simple());
                let id = id.clone().unwrap_or_else(unique);
                let block = json!({"type": "tool_use", "id": id, "name": name, "input": {}});
                let raw = arguments.as_str().map(String::from);
                let raw = raw.unwrap_or_else(|| arguments.to_string());
                self.content(block, "input_json_delta", "partial_json", &raw);
            }
            Part::PauseMs(ms) => self.actions.push_back(Action::Pause(*ms)),
            Part::Wait(gate) => self.actions.push_back(Action::Wait(gate.clone())),
        }
    }

    fn content(&mut self, block: Value, delta_type: &str, field: &str, text: &str) {
        let index = self.enter(block);
        for piece in pieces(text, self.response.chunk_chars) {
            let delta = json!({"type": delta_type, field: piece});
            self.event(json!({"type": "content_block_delta", "index": index, "delta": delta}));
            if self.response.pace_ms > 0 {
                self.actions.push_back(Action::Pause(self.response.pace_ms));
            }
        }
    }

    /// Goes on with the open block if it is the same kind of prose, or starts the next one.
    fn enter(&mut self, block: Value) -> usize {
        let kind = block["type"].clone();
        let index = match &self.block {
            Some((index, open)) if *open == kind && kind != "tool_use" => return *index,
            Some((index, _)) => index + 1,
            None => 0,
        };
        self.close_block();
        self.event(json!({"type": "content_block_start", "index": index, "content_block": block}));
        self.block = Some((index, kind));
        index
    }

    fn close_block(&mut self) {
        if let Some((index, _)) = self.block.take() {
            self.event(json!({"type": "content_block_stop", "index": index}));
        }
    }

    fn end(&mut self) {
        let stop_reason = match self.response.ending {
            Some(Ending::Early) => return,
            Some(Ending::Broken) => {
                let actions = [Action::Pause(PAUSE_BEFORE_BREAK_MS), Action::Break];
                return self.actions.extend(actions);
            }
            Some(Ending::MaxTokens) => "max_tokens",
            Some(Ending::Refusal) => "refusal",
            None if self.response.calls_tools() => "tool_use",
            None => "end_turn",
        };
        self.close_block();
        self.event(json!({
            "type": "message_delta",
            "delta": {"stop_reason": stop_reason},
            "usage": {"output_tokens": self.response.reported_usage().output},
        }));
        self.event(json!({"type": "message_stop"}));
    }

    /// Events with no wait between them go out in one write.
    fn event(&mut self, event: Value) {
        if !matches!(self.actions.back(), Some(Action::Send(_))) {
            self.actions.push_back(Action::Send(String::new()));
        }
        if let (Some(Action::Send(chunk)), Some(name)) =
            (self.actions.back_mut(), event["type"].as_str())
        {
            let _ = write!(chunk, "event: {name}\ndata: {event}\n\n");
        }
    }
}

/// Cuts `text` every `chars` characters, or not at all if that is zero.
fn pieces(mut text: &str, chars: usize) -> impl Iterator<Item = &str> {
    std::iter::from_fn(move || {
        let cut = text.char_indices().nth(chars).filter(|_| chars > 0);
        let (piece, rest) = text.split_at(cut.map_or(text.len(), |(at, _)| at));
        text = rest;
        (!piece.is_empty()).then_some(piece)
    })
}
