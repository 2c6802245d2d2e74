//! The pieces that prompts, replies and tool results are made of.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_json::{Value, json};

/// One piece of a message. Reading a block and writing it again loses nothing.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum ContentBlock {
    /// Plain text.
    Text {
        /// The text.
        text: String,
    },
    /// The model's reasoning.
    Reasoning {
        /// The reasoning.
        text: String,
    },
    /// An image that the runtime has stored.
    Image {
        /// Where it is stored.
        attachment: ImageAttachmentRef,
    },
    /// A file that the runtime has stored.
    File {
        /// Where it is stored.
        attachment: FileAttachmentRef,
    },
    /// The model's call of a tool.
    ToolCall {
        /// The call's id.
        id: String,
        /// The tool's name.
        name: String,
        /// The arguments, as the JSON text that the model wrote.
        arguments: String,
    },
    /// A tool's result, nested in a message.
    ToolResult {
        /// The id of the call.
        tool_call_id: String,
        /// The result.
        content: Vec<ContentBlock>,
        /// Whether the call failed.
        is_error: Option<bool>,
    },
    /// An image to upload.
    ImageData {
        /// The encoded image.
        data: Vec<u8>,
        /// Its type, such as `image/png`.
        media_type: String,
    },
    /// A file to upload. The model is given its path, and reads it with its tools.
    FileData {
        /// The file's bytes.
        data: Vec<u8>,
        /// The file's name.
        name: String,
    },
    /// A block of another type, or of a known type in another shape, as it came.
    Unknown(Value),
}

/// A stored image.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ImageAttachmentRef {
    /// The id in the runtime's attachment store.
    pub attachment_id: String,
    /// The stored type, such as `image/png`.
    pub media_type: String,
    /// The stored size.
    pub bytes: u64,
    /// The stored width, in pixels.
    pub width: u32,
    /// The stored height, in pixels.
    pub height: u32,
    /// The file name, if it had one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub name: Option<String>,
    /// The size before the runtime scaled the image down, if it did.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub original_dimensions: Option<ImageDimensions>,
}

/// The size of an image.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ImageDimensions {
    /// In pixels.
    pub width: u32,
    /// In pixels.
    pub height: u32,
}

/// A stored file.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct FileAttachmentRef {
    /// The id in the runtime's attachment store.
    pub attachment_id: String,
    /// The file's name.
    pub name: String,
    /// The file's size.
    pub bytes: u64,
}

impl ContentBlock {
    /// Plain text.
    pub fn text(text: impl Into<String>) -> Self {
        Self::Text { text: text.into() }
    }

    /// An image to upload: PNG, JPEG, GIF or WebP.
    pub fn image(data: impl Into<Vec<u8>>, media_type: impl Into<String>) -> Self {
        Self::ImageData {
            data: data.into(),
            media_type: media_type.into(),
        }
    }

    /// A file to upload.
    pub fn file(data: impl Into<Vec<u8>>, name: impl Into<String>) -> Self {
        Self::FileData {
            data: data.into(),
            name: name.into(),
        }
    }

    /// The text of a text block, also of one with fields that this version does not know.
    pub fn as_text(&self) -> Option<&str> {
        match self {
            Self::Text { text } => Some(text),
            Self::Unknown(raw) if raw["type"] == "text" => raw["text"].as_str(),
            _ => None,
        }
    }

    pub(crate) fn is_image(&self) -> bool {
        matches!(self, Self::Image { .. } | Self::ImageData { .. })
    }

    /// The bytes of content held, before any encoding.
    pub(crate) fn size(&self) -> usize {
        match self {
            Self::Text { text } | Self::Reasoning { text } => text.len(),
            Self::ImageData { data, .. } | Self::FileData { data, .. } => data.len(),
            Self::ToolCall { arguments, .. } => arguments.len(),
            Self::ToolResult { content, .. } => content.iter().map(Self::size).sum(),
            Self::Image { .. } | Self::File { .. } => 0,
            Self::Unknown(raw) => raw.to_string().len(),
        }
    }

    fn to_value(&self) -> Value {
        match self {
            Self::Text { text } => json!({"type": "text", "text": text}),
            Self::Reasoning { text } => json!({"type": "reasoning", "text": text}),
            Self::Image { attachment } => json!({"type": "image", "attachment": attachment}),
            Self::File { attachment } => json!({"type": "file", "attachment": attachment}),
            Self::ToolCall {
                id,
                name,
                arguments,
            } => {
                json!({"type": "tool-call", "id": id, "name": name, "arguments": arguments})
            }
            Self::ToolResult {
                tool_call_id,
                content,
                is_error,
            } => {
                let mut block =
                    json!({"type": "tool-result", "toolCallId": tool_call_id, "content": content});
                if let Some(is_error) = is_error {
                    block["isError"] = json!(is_error);
                }
                block
            }
            Self::ImageData { data, media_type } => {
                json!({"type": "image", "mimeType": media_type, "data": BASE64_STANDARD.encode(data)})
            }
            Self::FileData { data, name } => {
                json!({"type": "file", "name": name, "data": BASE64_STANDARD.encode(data)})
            }
            Self::Unknown(raw) => raw.clone(),
        }
    }

    /// The typed form of `raw`, if it holds every field that `raw` has.
    fn typed(raw: &Value) -> Option<Self> {
        let string = |field: &str| raw[field].as_str().map(str::to_owned);
        let data = || BASE64_STANDARD.decode(raw["data"].as_str()?).ok();
        let fields = raw.as_object()?.len();
        let block = match (raw["type"].as_str()?, raw.get("attachment")) {
            ("text", _) if fields == 2 => {
                return Some(Self::Text {
                    text: string("text")?,
                });
            }
            ("reasoning", _) => Self::Reasoning {
                text: string("text")?,
            },
            ("image", Some(stored)) => Self::Image {
                attachment: Deserialize::deserialize(stored).ok()?,
            },
            ("file", Some(stored)) => Self::File {
                attachment: Deserialize::deserialize(stored).ok()?,
            },
            ("image", None) => Self::image(data()?, string("mimeType")?),
            ("file", None) => Self::file(data()?, string("name")?),
            ("tool-call", _) => Self::ToolCall {
                id: string("id")?,
                name: string("name")?,
                arguments: string("arguments")?,
            },
            ("tool-result", _) => Self::ToolResult {
                tool_call_id: string("toolCallId")?,
                content: Deserialize::deserialize(&raw["content"]).ok()?,
                is_error: raw["isError"].as_bool(),
            },
            _ => return None,
        };
        (block.to_value() == *raw).then_some(block)
    }
}

impl Serialize for ContentBlock {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.to_value().serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for ContentBlock {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let raw = Value::deserialize(deserializer)?;
        Ok(Self::typed(&raw).unwrap_or(Self::Unknown(raw)))
    }
}

/// The text blocks of `content`, joined.
pub(crate) fn text_of(content: &[ContentBlock]) -> String {
    content.iter().filter_map(ContentBlock::as_text).collect()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn known_blocks() -> Vec<Value> {
        let image = json!({"attachmentId": "sha256:a", "mediaType": "image/png", "bytes": 9, "width": 2,
            "height": 3, "originalDimensions": {"width": 20, "height": 30}});
        vec![
            json!({"type": "text", "text": "a"}),
            json!({"type": "reasoning", "text": "b"}),
            json!({"type": "image", "attachment": image}),
            json!({"type": "file", "attachment": {"attachmentId": "sha256:b", "name": "n", "bytes": 1}}),
            json!({"type": "tool-call", "id": "c", "name": "bash", "arguments": "{ \"a\":1"}),
            json!({"type": "tool-result", "toolCallId": "c", "isError": false, "content": [{"type": "x"}]}),
            json!({"type": "image", "mimeType": "image/png", "data": "AAEC"}),
            json!({"type": "file", "name": "n", "data": "AAEC"}),
        ]
    }

    #[test]
    fn every_known_shape_is_typed() {
        for raw in known_blocks() {
            let block = ContentBlock::deserialize(&raw).unwrap();
            assert!(!matches!(block, ContentBlock::Unknown(_)), "{raw}");
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn blocks_round_trip_whatever_their_fields(
            mut raw in prop::sample::select(known_blocks()),
            changes in prop::collection::vec((
                "type|text|id|isError|content|attachment|data|extra",
                prop::option::of(prop_oneof![
                    Just(Value::Null),
                    any::<bool>().prop_map(Value::from),
                    any::<i64>().prop_map(Value::from),
                    ".{0,8}".prop_map(Value::from),
                    Just(Value::from(known_blocks())),
                ]),
            ), 0..3),
        ) {
            for (field, value) in changes {
                let fields = raw.as_object_mut().unwrap();
                match value {
                    Some(value) => fields.insert(field, value),
                    None => fields.remove(&field),
                };
            }
            let block = ContentBlock::deserialize(&raw).unwrap();
            prop_assert_eq!(serde_json::to_value(block).unwrap(), raw);
        }
    }
}
