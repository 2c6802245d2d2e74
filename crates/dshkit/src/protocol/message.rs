//! Whole messages, and the checks that keep a bad one out of a session.
//!
//! The runtime logs whatever it is given, and one bad message then fails every later turn.

use std::collections::BTreeSet;

use serde::ser::SerializeMap;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::content::{ContentBlock, text_of};
use crate::error::{Error, Result};

/// One message of a conversation.
///
/// As JSON it is `{"role": "user" | "assistant" | "tool", "content": [...]}`, and a tool's message
/// also has `call_id` and `is_error`.
#[derive(Clone, Debug, PartialEq)]
pub enum Message {
    /// Text, images and files from the user.
    User(Vec<ContentBlock>),
    /// Text, reasoning and tool calls from the model.
    Assistant(Vec<ContentBlock>),
    /// The result of one tool call of the assistant message before it.
    Tool {
        /// The id of the call.
        call_id: String,
        /// Text, images and files.
        content: Vec<ContentBlock>,
        /// Whether the call failed.
        is_error: bool,
    },
}

impl Message {
    /// A user's message of plain text.
    pub fn user(text: impl Into<String>) -> Self {
        Self::User(vec![ContentBlock::text(text)])
    }

    /// An assistant's message of plain text.
    pub fn assistant(text: impl Into<String>) -> Self {
        Self::Assistant(vec![ContentBlock::text(text)])
    }

    /// `user`, `assistant` or `tool`.
    pub fn role(&self) -> &'static str {
        match self {
            Self::User(_) => "user",
            Self::Assistant(_) => "assistant",
            Self::Tool { .. } => "tool",
        }
    }

    /// The message's blocks.
    pub fn content(&self) -> &[ContentBlock] {
        match self {
            Self::User(content) | Self::Assistant(content) | Self::Tool { content, .. } => content,
        }
    }

    /// The message's text blocks, joined.
    pub fn text(&self) -> String {
        text_of(self.content())
    }
}

impl Serialize for Message {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut map = serializer.serialize_map(None)?;
        map.serialize_entry("role", self.role())?;
        map.serialize_entry("content", self.content())?;
        if let Self::Tool {
            call_id, is_error, ..
        } = self
        {
            map.serialize_entry("call_id", call_id)?;
            map.serialize_entry("is_error", is_error)?;
        }
        map.end()
    }
}

impl<'de> Deserialize<'de> for Message {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        #[derive(Deserialize)]
        #[serde(tag = "role", rename_all = "lowercase")]
        enum Tagged {
            User {
                content: Vec<ContentBlock>,
            },
            Assistant {
                content: Vec<ContentBlock>,
            },
            Tool {
                call_id: String,
                content: Vec<ContentBlock>,
                #[serde(default)]
                is_error: bool,
            },
        }
        Ok(match Tagged::deserialize(deserializer)? {
            Tagged::User { content } => Self::User(content),
            Tagged::Assistant { content } => Self::Assistant(content),
            Tagged::Tool {
                call_id,
                content,
                is_error,
            } => Self::Tool {
                call_id,
                content,
                is_error,
            },
        })
    }
}

impl ContentBlock {
    /// Whether a user or a tool may give this block to the model.
    pub(crate) fn is_input(&self) -> bool {
        self.as_text().is_some()
            || self.is_image()
            || matches!(self, Self::File { .. } | Self::FileData { .. })
    }
}

fn check_size<'a>(
    what: &'static str,
    blocks: impl Iterator<Item = &'a ContentBlock>,
    limit: usize,
) -> Result<()> {
    if blocks.map(ContentBlock::size).sum::<usize>() > limit {
        return Err(Error::TooLarge {
            what,
            limit,
            setting: "Limits::max_prompt_bytes",
        });
    }
    Ok(())
}

pub(crate) fn check_prompt(content: &[ContentBlock], limit: usize) -> Result<()> {
    check_size("the prompt", content.iter(), limit)?;
    if let Some(index) = content.iter().position(|block| !block.is_input()) {
        return Err(Error::InvalidInput(format!(
            "block {index} of the prompt is not a well-formed text, image or file"
        )));
    }
    if content.iter().all(|block| block.as_text() == Some("")) {
        return Err(Error::InvalidInput("the prompt is empty".into()));
    }
    Ok(())
}

pub(crate) fn check_history(messages: &[Message], limit: usize) -> Result<()> {
    check_size(
        "the history",
        messages.iter().flat_map(Message::content),
        limit,
    )?;
    let mut unanswered = BTreeSet::new();
    for (index, message) in messages.iter().enumerate() {
        check_message(message, &mut unanswered).map_err(|problem| {
            Error::InvalidInput(format!("message {index} of the history {problem}"))
        })?;
    }
    match unanswered.first() {
        Some(id) => Err(Error::InvalidInput(format!(
            "the history ends with no result for tool call {id:?}"
        ))),
        None => Ok(()),
    }
}

fn check_message<'a>(
    message: &'a Message,
    unanswered: &mut BTreeSet<&'a str>,
) -> Result<(), String> {
    if let Message::Tool { call_id, .. } = message {
        if !unanswered.remove(call_id.as_str()) {
            return Err(format!(
                "answers {call_id:?}, which is not an open tool call"
            ));
        }
    } else if let Some(id) = unanswered.first() {
        return Err(format!("comes before the result of tool call {id:?}"));
    }
    for (index, block) in message.content().iter().enumerate() {
        let fits = match (message, block) {
            (Message::Assistant(_), ContentBlock::ToolCall { id, name, .. }) => {
                if id.is_empty() || name.is_empty() || !unanswered.insert(id) {
                    return Err(format!(
                        "has a tool call without a name or an id of its own ({id:?})"
                    ));
                }
                true
            }
            (Message::Assistant(_), ContentBlock::Reasoning { .. }) => true,
            (Message::Assistant(_), _) => block.as_text().is_some(),
            _ => block.is_input(),
        };
        if !fits {
            return Err(format!(
                "has a block ({index}) that the {} role cannot hold",
                message.role()
            ));
        }
    }
    Ok(())
}
