//! A conversation as its caller sees it, in a form that can be compared.
//!
//! Front ends store one reply in different shapes: split into messages or not, with results beside
//! their calls or after them. So a transcript keeps what was said between two user messages, and
//! not how it was laid out.

use std::collections::BTreeMap;

use serde_json::Value;
use sha2::{Digest, Sha256};

use super::history;
use super::part::Part;
use super::request::{ApprovalAnswer, ChatRequest};
use crate::{ContentBlock, Message};

type Fingerprint = [u8; 32];

#[derive(Clone, Default)]
pub(super) struct Transcript(Vec<Exchange>);

/// A user message and all that answered it.
#[derive(Clone, Default)]
struct Exchange {
    prompt: Fingerprint,
    text: String,
    reasoning: String,
    /// Under each id, its calls in order. Some models number their calls anew in each message.
    calls: BTreeMap<String, Vec<Call>>,
}

#[derive(Clone, PartialEq)]
pub(super) struct Call {
    pub name: String,
    pub input: Value,
    result: Option<(Fingerprint, bool)>,
}

/// The calls that a parked turn waits for.
#[derive(Default)]
pub(super) struct Awaited {
    pub results: Vec<String>,
    /// Under each call's id, that of its approval request.
    pub approvals: BTreeMap<String, String>,
}

impl Awaited {
    /// The caller's own tools come back with their input as the caller parsed it. An approval
    /// holds only for the input that was shown.
    fn accepts(&self, id: &String, asked: &Call, answered: &Call) -> bool {
        asked.result.is_none()
            && asked.name == answered.name
            && (self.results.contains(id)
                || (self.approvals.contains_key(id) && asked.input == answered.input))
    }
}

impl Transcript {
    pub fn of(messages: &[Message]) -> Self {
        let mut transcript = Self::default();
        messages.iter().for_each(|message| transcript.push(message));
        transcript
    }

    pub fn of_request(request: &ChatRequest) -> Self {
        let mut transcript = Self::of(&request.messages);
        history::refusals(request).for_each(|refusal| transcript.push(&refusal));
        transcript
    }

    pub fn push(&mut self, message: &Message) {
        match message {
            Message::User(content) => self.0.push(Exchange {
                prompt: fingerprint(content),
                ..Exchange::default()
            }),
            Message::Assistant(content) => {
                for block in content {
                    match block {
                        ContentBlock::Text { text } => self.current().text += text,
                        ContentBlock::Reasoning { text } => self.current().reasoning += text,
                        ContentBlock::ToolCall {
                            id,
                            name,
                            arguments,
                        } => {
                            self.add_call(id, name, arguments);
                        }
                        // No reply of ours holds such a block, so this history is not ours.
                        other => self.current().text += &format!("{other:?}"),
                    }
                }
            }
            Message::Tool {
                call_id,
                content,
                is_error,
            } => {
                self.set_result(call_id, content, *is_error);
            }
        }
    }

    /// Notes a part that goes to the caller.
    pub fn record(&mut self, part: &Part) {
        match part {
            Part::TextDelta { delta, .. } => self.current().text += delta,
            Part::ReasoningDelta { delta, .. } => self.current().reasoning += delta,
            Part::ToolCall {
                id, name, input, ..
            } => self.add_call(id, name, input),
            Part::ToolResult {
                id,
                output,
                is_error,
                ..
            } => {
                self.set_result(id, &[ContentBlock::text(output.clone())], *is_error);
            }
            _ => {}
        }
    }

    /// If `supplied` is this conversation followed by nothing but user messages, how many.
    ///
    /// The calls in `awaited` may come back with a result.
    pub fn new_prompts_in(&self, supplied: &Self, awaited: &Awaited) -> Option<usize> {
        let (old, new) = supplied.0.split_at_checked(self.0.len())?;
        let continues = self.0.iter().zip(old).all(|(a, b)| a.matches(b, awaited))
            && new.iter().all(Exchange::is_unanswered);
        continues.then_some(new.len())
    }

    /// Whether every answered user message of `supplied` is in this conversation, with its answer.
    pub fn agrees_with(&self, supplied: &Self) -> bool {
        let mut known = self.0.iter();
        let mut answered = supplied
            .0
            .iter()
            .filter(|exchange| !exchange.text.is_empty());
        answered.all(|b| known.any(|a| a.prompt == b.prompt && a.text == b.text))
    }

    /// Whether `message` is a tool result that this conversation holds already.
    pub fn holds_result(&self, message: &Message) -> bool {
        let Message::Tool {
            call_id,
            content,
            is_error,
        } = message
        else {
            return false;
        };
        let mut calls = self
            .0
            .iter()
            .rev()
            .filter_map(|it| it.calls.get(call_id)?.last());
        calls.next().and_then(|call| call.result) == Some((fingerprint(content), *is_error))
    }

    /// Whether `message` is the result of a call made since the last user message.
    pub fn is_recent_result(&self, message: &Message) -> bool {
        matches!(message, Message::Tool { call_id, .. } if self.recent_call(call_id).is_some())
    }

    fn recent_call(&self, id: &str) -> Option<&Call> {
        self.0.last()?.calls.get(id)?.last()
    }

    /// The calls made since the last user message that were approved and have no result.
    pub fn unspent(&self, approvals: &[ApprovalAnswer]) -> Vec<(String, Call)> {
        let approved = approvals.iter().filter(|answer| answer.approved);
        approved
            .filter_map(|answer| {
                answer
                    .call_id()
                    .and_then(|id| Some((id, self.recent_call(id)?)))
            })
            .filter(|(_, call)| call.result.is_none())
            .map(|(id, call)| (id.into(), call.clone()))
            .collect()
    }

    fn current(&mut self) -> &mut Exchange {
        if self.0.is_empty() {
            // A greeting: the assistant speaks first.
            self.0.push(Exchange::default());
        }
        let last = self.0.len() - 1;
        &mut self.0[last]
    }

    fn add_call(&mut self, id: &str, name: &str, input: &str) {
        self.current()
            .calls
            .entry(id.into())
            .or_default()
            .push(Call {
                name: name.into(),
                input: parse_input(input),
                result: None,
            });
    }

    fn set_result(&mut self, id: &str, content: &[ContentBlock], is_error: bool) {
        let exchanges = self.0.iter_mut().rev();
        let mut calls = exchanges.filter_map(|it| it.calls.get_mut(id)?.last_mut());
        if let Some(call) = calls.next() {
            call.result = Some((fingerprint(content), is_error));
        }
    }
}

impl Exchange {
    fn is_unanswered(&self) -> bool {
        self.text.is_empty() && self.reasoning.is_empty() && self.calls.is_empty()
    }

    fn matches(&self, supplied: &Self, awaited: &Awaited) -> bool {
        let same_calls = |(id, ours): (&String, &Vec<Call>)| {
            supplied.calls.get(id).is_some_and(|theirs| {
                ours.len() == theirs.len()
                    && ours
                        .iter()
                        .zip(theirs)
                        .all(|(a, b)| a == b || awaited.accepts(id, a, b))
            })
        };
        self.prompt == supplied.prompt
            && self.text == supplied.text
            && self.reasoning == supplied.reasoning
            && self.calls.len() == supplied.calls.len()
            && self.calls.iter().all(same_calls)
    }
}

/// A call's input as the runtime reads it: nothing is `{}`, and what is not JSON is a string.
pub(super) fn parse_input(input: &str) -> Value {
    match input.trim() {
        "" => Value::Object(Default::default()),
        json => serde_json::from_str(json).unwrap_or_else(|_| input.into()),
    }
}

fn fingerprint(content: &[ContentBlock]) -> Fingerprint {
    let mut digest = Sha256::new();
    let mut add = |kind: &str, bytes: &[u8]| {
        digest.update(format!("{}:{kind}{}:", kind.len(), bytes.len()));
        digest.update(bytes);
    };
    for block in content {
        match block {
            ContentBlock::Text { text } => add("text", text.as_bytes()),
            ContentBlock::ImageData { data, .. } => add("image", data),
            ContentBlock::FileData { data, name } => add(&format!("file {name}"), data),
            other => add("other", format!("{other:?}").as_bytes()),
        }
    }
    digest.finalize().into()
}
