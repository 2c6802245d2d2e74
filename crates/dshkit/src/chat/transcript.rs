//! A conversation as its caller sees it, in a form that can be compared.
//!
//! Front ends store one reply in different shapes: split into messages or not, with results beside
//! their calls or after them. So a transcript keeps what was said between two prompts, and not how
//! it was laid out. A subagent's calls are no part of it.

use std::collections::BTreeMap;

use serde_json::Value;
use sha2::{Digest, Sha256};

use super::part::Part;
use super::request::ChatRequest;
use super::{history, subagent};
use crate::digest::short_digest;
use crate::{ContentBlock, Message, OUTPUT_TOOL};

pub(super) type Fingerprint = [u8; 32];

#[derive(Clone, Default)]
pub(super) struct Transcript(Vec<Exchange>);

/// One or more user messages in a row, and all that answered them.
#[derive(Clone, Default)]
pub(super) struct Exchange {
    /// One fingerprint for each block.
    prompt: Vec<Fingerprint>,
    user_messages: usize,
    text: String,
    reasoning: String,
    /// Under each id, its calls in order. Some models number their calls anew in each message.
    calls: BTreeMap<String, Vec<RecordedCall>>,
}

#[derive(Clone)]
struct RecordedCall {
    name: String,
    input: Value,
    result: Option<RecordedResult>,
}

#[derive(Clone, PartialEq)]
struct RecordedResult {
    text: Fingerprint,
    attachments: Vec<Fingerprint>,
    is_error: bool,
}

impl Transcript {
    pub fn of<'a>(messages: impl IntoIterator<Item = &'a Message>) -> Self {
        let mut transcript = Self::default();
        messages.into_iter().for_each(|it| transcript.push(it));
        transcript
    }

    pub fn of_request(request: &ChatRequest) -> Self {
        let mut transcript = Self::of(&request.messages);
        history::refusals(request).for_each(|refusal| transcript.push(&refusal));
        transcript
    }

    pub fn push(&mut self, message: &Message) {
        match message {
            Message::User(content) => {
                if !self.0.last().is_some_and(Exchange::is_unanswered) {
                    self.0.push(Exchange::default());
                }
                let exchange = self.current();
                exchange.user_messages += 1;
                exchange.prompt.extend(content.iter().map(fingerprint));
            }
            Message::Assistant(content) => {
                for block in content {
                    match block {
                        ContentBlock::Reasoning { text } => self.current().reasoning += text,
                        ContentBlock::ToolCall {
                            id,
                            name,
                            arguments,
                        } => self.add_call(id, name, arguments),
                        other => self.current().text += other.as_text().unwrap_or_default(),
                    }
                }
            }
            Message::Tool {
                call_id,
                content,
                is_error,
            } => self.set_result(call_id, content, *is_error),
        }
    }

    /// Notes a part that goes to the caller.
    pub fn record(&mut self, part: &Part) {
        match part {
            Part::TextDelta { delta, .. } => self.current().text += delta,
            Part::ReasoningDelta { delta, .. } => self.current().reasoning += delta,
            Part::ToolCall {
                id,
                name,
                input,
                repeated: false,
                ..
            } => self.add_call(id, name, input),
            Part::ToolResult {
                id,
                output,
                is_error,
                ..
            } => self.set_result(id, &[ContentBlock::text(output.clone())], *is_error),
            _ => {}
        }
    }

    /// If `supplied` is this conversation followed by nothing but user messages, how many.
    ///
    /// The calls in `awaited` may come back with a result.
    pub fn new_prompts_in(&self, supplied: &Self, awaited: &[String]) -> Option<usize> {
        let (old, new) = supplied.0.split_at_checked(self.0.len())?;
        let continues = self.0.iter().zip(old).all(|(a, b)| a.matches(b, awaited))
            && new.iter().all(Exchange::is_unanswered);
        continues.then(|| new.iter().map(|it| it.user_messages).sum())
    }

    /// Whether every answered user message of `supplied` is in this conversation, with its answer.
    pub fn agrees_with(&self, supplied: &Self) -> bool {
        let mut known = self.0.iter();
        let mut answered = supplied.0.iter().filter(|it| !it.text.is_empty());
        answered.all(|b| known.any(|a| a.prompt.ends_with(&b.prompt) && a.text == b.text))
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
        let exchanges = self.0.iter().rev();
        let mut calls = exchanges.filter_map(|it| it.calls.get(call_id)?.last());
        let held = calls.next().and_then(|call| call.result.as_ref());
        held.is_some_and(|held| held.matches(&RecordedResult::of(content, *is_error)))
    }

    /// The tool's name, if a call with this id was made since the last prompt and has no result.
    pub fn open_call(&self, id: &str) -> Option<&str> {
        let call = self.0.last()?.calls.get(id)?.last()?;
        call.result.is_none().then_some(&call.name)
    }

    /// Whether a call with this id was made since the last prompt.
    pub fn has_recent_call(&self, id: &str) -> bool {
        self.0.last().is_some_and(|it| it.calls.contains_key(id))
    }

    /// Identifies the last answered exchange by its prompt and the end of its text. Those are what
    /// remains of it in an app that stores plain text.
    pub fn last_words(&self) -> Option<Fingerprint> {
        let last = self.0.iter().rfind(|exchange| !exchange.is_unanswered())?;
        let visible = last.text.chars().rev().filter(|it| !it.is_whitespace());
        let digest = Sha256::new()
            .chain_update(last.prompt.as_flattened())
            .chain_update(visible.take(32).collect::<String>());
        Some(digest.finalize().into())
    }

    /// The text since the last prompt.
    pub fn last_text(&self) -> &str {
        self.0.last().map_or("", |exchange| &exchange.text)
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
        if !subagent::owns(id) {
            let calls = self.current().calls.entry(id.into()).or_default();
            calls.push(RecordedCall {
                name: name.into(),
                input: parse_input(input),
                result: None,
            });
        }
    }

    fn set_result(&mut self, id: &str, content: &[ContentBlock], is_error: bool) {
        if subagent::owns(id) {
            return;
        }
        let exchanges = self.0.iter_mut().rev();
        let mut calls = exchanges.filter_map(|it| it.calls.get_mut(id)?.last_mut());
        if let Some(call) = calls.next() {
            call.result = Some(RecordedResult::of(content, is_error));
        }
    }
}

impl Exchange {
    /// `messages` must be one exchange.
    pub fn of(messages: &[&Message]) -> Self {
        let mut transcript = Transcript::of(messages.iter().copied());
        transcript.0.pop().unwrap_or_default()
    }

    /// An exchange of the runtime's log, as its caller was shown it.
    pub fn of_log(messages: &[&Message]) -> Self {
        let mut exchange = Self::of(messages);
        let is_answer = |block: &&ContentBlock| matches!(block, ContentBlock::ToolCall { name, .. } if name == OUTPUT_TOOL);
        let replies = messages.iter().filter(|it| it.role() == "assistant");
        let blocks = replies.flat_map(|message| message.content());
        // A structured answer is shown as the only text, and all else that was said as reasoning.
        if let Some(ContentBlock::ToolCall { arguments, .. }) = blocks.clone().rfind(is_answer) {
            let said = blocks.filter_map(|block| match block {
                ContentBlock::Reasoning { text } => Some(text.as_str()),
                other => other.as_text(),
            });
            exchange.reasoning = said.collect();
            exchange.text = parse_input(arguments).to_string();
            (exchange.calls).retain(|_, calls| calls.iter().any(|it| it.name != OUTPUT_TOOL));
        }
        exchange
    }

    pub fn is_same_as(&self, supplied: &Self) -> bool {
        self.matches(supplied, &[])
    }

    pub fn has_prompt_of(&self, supplied: &Self) -> bool {
        !self.prompt.is_empty() && self.prompt == supplied.prompt
    }

    fn is_unanswered(&self) -> bool {
        self.text.is_empty() && self.reasoning.is_empty() && self.calls.is_empty()
    }

    fn matches(&self, supplied: &Self, awaited: &[String]) -> bool {
        let same_calls = |(id, ours): (&String, &Vec<RecordedCall>)| {
            supplied.calls.get(id).is_some_and(|theirs| {
                let same = |(a, b): (&RecordedCall, _)| a.matches(b, awaited.contains(id));
                ours.len() == theirs.len() && ours.iter().zip(theirs).all(same)
            })
        };
        self.prompt == supplied.prompt
            && self.text == supplied.text
            && self.reasoning == supplied.reasoning
            && self.calls.len() == supplied.calls.len()
            && self.calls.iter().all(same_calls)
    }
}

impl RecordedCall {
    fn matches(&self, supplied: &Self, is_awaited: bool) -> bool {
        let same_result = match (&self.result, &supplied.result) {
            // The caller's tools come back with their input as the caller's schema transformed it.
            (None, _) if is_awaited => return self.name == supplied.name,
            (Some(ours), Some(theirs)) => ours.matches(theirs),
            (ours, theirs) => ours == theirs,
        };
        same_result && self.name == supplied.name && is_within(&self.input, &supplied.input)
    }
}

impl RecordedResult {
    fn of(content: &[ContentBlock], is_error: bool) -> Self {
        let text = render(content);
        // The runtime puts this before the text of an error that it got from the caller.
        let text = text.trim_start_matches("Error: ");
        let attachments = content.iter().filter(|block| block.as_text().is_none());
        Self {
            text: Sha256::digest(text).into(),
            attachments: attachments.map(fingerprint).collect(),
            is_error,
        }
    }

    /// The caller gets the results of the runtime's tools without their attachments.
    fn matches(&self, supplied: &Self) -> bool {
        (self.text, self.is_error) == (supplied.text, supplied.is_error)
            && (supplied.attachments.is_empty() || self.attachments == supplied.attachments)
    }
}

/// Whether `supplied` is `ours`, or that with more fields, as after a schema has added its defaults.
fn is_within(ours: &Value, supplied: &Value) -> bool {
    match (ours, supplied) {
        (Value::Object(ours), Value::Object(supplied)) => {
            (ours.iter()).all(|(key, ours)| supplied.get(key).is_some_and(|it| is_within(ours, it)))
        }
        // JavaScript writes 1.0 as 1.
        (Value::Number(ours), Value::Number(supplied)) => ours.as_f64() == supplied.as_f64(),
        _ => ours == supplied,
    }
}

/// A call's input as the runtime reads it: nothing is `{}`, and what is not JSON is a string.
pub(super) fn parse_input(input: &str) -> Value {
    match input.trim() {
        "" => Value::Object(Default::default()),
        json => serde_json::from_str(json).unwrap_or_else(|_| input.into()),
    }
}

/// A tool's result as the caller is shown it.
pub(super) fn render(content: &[ContentBlock]) -> String {
    let pieces = content.iter().map(|block| match block.as_text() {
        Some(text) => text,
        None if block.is_image() => "[image]",
        None => "[attachment]",
    });
    pieces.collect::<Vec<_>>().join("\n")
}

/// An upload has the same fingerprint as its stored form, which the runtime names by its digest.
pub(super) fn fingerprint(block: &ContentBlock) -> Fingerprint {
    let uploaded = |data| format!("sha256:{}", short_digest(data, 32));
    let of = |kind: &str, id: &str| Sha256::new().chain_update(kind).chain_update(id).finalize();
    match block {
        ContentBlock::Text { text } => of("text:", text),
        ContentBlock::ImageData { data, .. } => of("image:", &uploaded(data)),
        ContentBlock::Image { attachment } => of("image:", &attachment.attachment_id),
        ContentBlock::FileData { data, .. } => of("file:", &uploaded(data)),
        ContentBlock::File { attachment } => of("file:", &attachment.attachment_id),
        other => of("other:", &format!("{other:?}")),
    }
    .into()
}
