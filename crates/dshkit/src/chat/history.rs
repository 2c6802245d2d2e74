//! Reading a caller's message list: what is new in it, and how to seed a session with it.

use std::collections::HashMap;

use super::request::ChatRequest;
use crate::{ContentBlock, Error, Input, Message, Result};

pub(super) const NO_RESULT: &str = "No result was recorded for this call. It may not have run.";

pub(super) const APPROVED_TOO_LATE: &str = "The user approved this call, but the session ended before a \
    result was recorded. If it is still needed, make the same call again.";

pub(super) fn failure(call_id: &str, text: impl Into<String>) -> Message {
    Message::Tool {
        call_id: call_id.into(),
        content: vec![ContentBlock::text(text.into())],
        is_error: true,
    }
}

/// Refusals as tool results. Callers word the result of a refused call in their own ways or leave
/// it out, so these take its place.
pub(super) fn refusals(request: &ChatRequest) -> impl Iterator<Item = Message> {
    let refused = request.approvals.iter().filter(|answer| !answer.approved);
    refused.filter_map(|answer| {
        let id = answer.call_id()?;
        // A success belongs to a later call under the same id.
        let succeeded = last_result(&request.messages, id).is_some_and(|(_, is_error)| !is_error);
        (!succeeded).then(|| failure(id, answer.refusal()))
    })
}

/// The content of the last result for this call id, and whether it is an error.
pub(super) fn last_result<'a>(
    messages: &'a [Message],
    id: &str,
) -> Option<(&'a [ContentBlock], bool)> {
    messages.iter().rev().find_map(|message| match message {
        Message::Tool {
            call_id,
            content,
            is_error,
        } if call_id == id => Some((&content[..], *is_error)),
        _ => None,
    })
}

/// The messages after the last reply.
pub(super) fn tail(messages: &[Message]) -> &[Message] {
    let last_reply = messages
        .iter()
        .rposition(|message| matches!(message, Message::Assistant(_)));
    &messages[last_reply.map_or(0, |at| at + 1)..]
}

/// The content of the last `count` user messages.
pub(super) fn last_prompts(messages: &[Message], count: usize) -> Vec<ContentBlock> {
    let prompts = messages.iter().rev().filter_map(|message| match message {
        Message::User(content) => Some(content),
        _ => None,
    });
    let prompts: Vec<_> = prompts.take(count).collect();
    prompts.into_iter().rev().flatten().cloned().collect()
}

/// Everything that the user or a tool put into the conversation.
pub(super) fn inputs(messages: &[Message]) -> impl Iterator<Item = &ContentBlock> {
    messages.iter().flat_map(|message| match message {
        Message::User(content) | Message::Tool { content, .. } => &content[..],
        _ => &[],
    })
}

pub(super) fn input(content: Vec<ContentBlock>) -> Option<Input> {
    (!content.is_empty()).then(|| content.into())
}

/// The request's history as the runtime needs it, with each call followed by exactly one result,
/// and apart from it the user message that it ends with.
pub(super) fn seed(request: &ChatRequest) -> Result<(Vec<Message>, Option<Input>)> {
    let approved = |id: &str| {
        request
            .approvals
            .iter()
            .any(|answer| answer.call_id() == Some(id))
    };
    let mut seed = Vec::new();
    let mut result_places = HashMap::new();
    for message in request.messages.iter().cloned().chain(refusals(request)) {
        match message {
            Message::Assistant(mut content) => {
                content.retain(|block| !is_blank(block));
                let mut results = Vec::new();
                for block in &content {
                    if let ContentBlock::ToolCall { id, .. } = block {
                        result_places.insert(id.clone(), seed.len() + 1 + results.len());
                        let note = if approved(id) {
                            APPROVED_TOO_LATE
                        } else {
                            NO_RESULT
                        };
                        results.push(failure(id, note));
                    }
                }
                if !content.is_empty() {
                    seed.push(Message::Assistant(content));
                    seed.append(&mut results);
                }
            }
            Message::Tool { ref call_id, .. } => {
                let &place = result_places.get(call_id).ok_or_else(|| {
                    Error::InvalidInput(format!("the tool result {call_id:?} follows no such call"))
                })?;
                seed[place] = message;
            }
            _ => seed.push(message),
        }
    }
    if seed.is_empty() {
        return Err(nothing_new());
    }
    let prompt = match seed.pop_if(|last| matches!(last, Message::User(_))) {
        Some(Message::User(content)) => Some(content.into()),
        _ => None,
    };
    Ok((seed, prompt))
}

pub(super) fn nothing_new() -> Error {
    Error::InvalidInput("there is no new message to answer".into())
}

fn is_blank(block: &ContentBlock) -> bool {
    matches!(block, ContentBlock::Text { text } | ContentBlock::Reasoning { text } if text.is_empty())
}
