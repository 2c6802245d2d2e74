//! Reads the frames in one line, and accounts for what cannot be read.

use std::borrow::Cow;

use serde::{Deserialize, Serialize};
use serde_json::Value;
use serde_json::value::RawValue;

use super::surrogates;
use crate::error::Error;
use crate::protocol::{Notice, Topic};

const MARKER: &str = r#""jsonrpc""#;
/// How the runtime begins every frame.
const OPENING: &str = r#"{"jsonrpc":"2.0","#;
/// Bounds the work on a line that is mostly braces.
const MAX_FAILED_STARTS: usize = 32;

#[derive(Debug)]
pub(crate) enum Frame {
    Response {
        id: u64,
        result: Result<Box<RawValue>, RpcError>,
    },
    Request {
        id: Value,
        method: String,
        params: Box<RawValue>,
    },
    Notification(Notice),
    /// A frame was there, but could not be read.
    Lost(Loss),
    /// Text that shows no sign of being a frame.
    Noise,
}

#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct RpcError {
    pub code: Option<i64>,
    pub message: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub data: Option<Value>,
}

impl From<RpcError> for Error {
    fn from(
        RpcError {
            code,
            message,
            data,
        }: RpcError,
    ) -> Self {
        Self::JsonRpc {
            code,
            message,
            data,
        }
    }
}

/// What can still be told about a lost frame.
#[derive(Debug)]
pub(crate) struct Loss {
    pub(super) may_be_response: bool,
    /// The call that it answered, if that can be told.
    pub call: Option<u64>,
    pub session: Option<String>,
    /// The limit that it broke, if it was too large.
    limit: Option<usize>,
}

impl Loss {
    pub(super) fn of(text: &str, limit: Option<usize>) -> Option<Self> {
        let after = |key: &str| Some(text.split_once(key)?.1.trim_start());
        let is_response = !text.contains(r#""method""#) || text.contains(r#","result":"#);
        let call = after(r#""id":"#)
            .filter(|_| is_response)
            .and_then(leading_value);
        let session = after(r#""sessionId":"#).and_then(leading_value);
        let is_cut_early =
            text.starts_with(OPENING) || (text.len() > 2 && OPENING.starts_with(text));
        let is_frame = is_cut_early || (text.contains(MARKER) && (call.is_some() || !is_response));
        (is_frame || limit.is_some() && text.starts_with('{')).then_some(Self {
            may_be_response: is_response,
            call,
            session,
            limit,
        })
    }

    pub(crate) fn error(&self) -> Error {
        match self.limit {
            Some(limit) => Error::TooLarge {
                what: "a frame from the runtime",
                limit,
                setting: "Limits::max_frame_bytes",
            },
            None => Error::protocol("a frame from the runtime could not be read"),
        }
    }
}

fn leading_value<'a, T: Deserialize<'a>>(text: &'a str) -> Option<T> {
    T::deserialize(&mut serde_json::Deserializer::from_str(text)).ok()
}

#[derive(Deserialize)]
struct Envelope<'a> {
    #[serde(borrow)]
    jsonrpc: Option<&'a RawValue>,
    id: Option<Value>,
    #[serde(borrow)]
    method: Option<Text<'a>>,
    #[serde(borrow)]
    params: Option<&'a RawValue>,
    #[serde(borrow)]
    result: Option<&'a RawValue>,
    error: Option<RpcError>,
}

#[derive(Deserialize)]
struct Text<'a>(#[serde(borrow)] Cow<'a, str>);

impl Envelope<'_> {
    fn into_frame(self) -> Frame {
        let owned = |raw: Option<&RawValue>| raw.unwrap_or(RawValue::NULL).to_owned();
        match (self.id, self.method) {
            (Some(id), Some(Text(method))) => Frame::Request {
                id,
                method: method.into(),
                params: owned(self.params),
            },
            (None, Some(Text(method))) => Frame::Notification(Notice {
                topic: Topic::of(&method),
                params: owned(self.params),
            }),
            // A log line may well have an `id`.
            (Some(id), None) if self.jsonrpc.is_some() || self.result.is_some() => {
                match id.as_u64() {
                    Some(id) => Frame::Response {
                        id,
                        result: self.error.map_or_else(|| Ok(owned(self.result)), Err),
                    },
                    None => Frame::Noise,
                }
            }
            _ => Frame::Noise,
        }
    }
}

pub(super) fn read_line(line: &[u8], sink: &mut impl FnMut(Frame)) {
    let text = match str::from_utf8(line) {
        Ok(text) => text.into(),
        Err(_) => String::from_utf8_lossy(line),
    };
    let text = surrogates::mend(text);
    let text = text.trim_ascii();
    match serde_json::from_str::<Envelope>(text) {
        Ok(envelope)
            if envelope.jsonrpc.is_some()
                || envelope.params.is_some()
                || envelope.result.is_some() =>
        {
            sink(envelope.into_frame());
        }
        _ if text.is_empty() => {}
        _ => salvage(text, sink),
    }
}

/// Picks whole frames out of a line that also holds something else.
fn salvage(mut text: &str, sink: &mut impl FnMut(Frame)) {
    let leftover = |text: &str| Loss::of(text, None).map_or(Frame::Noise, Frame::Lost);
    let (mut from, mut failed_starts) = (0, 0);
    while failed_starts < MAX_FAILED_STARTS {
        let Some(marker) = text[from..].find(MARKER).map(|offset| from + offset) else {
            break;
        };
        let start = text[from..marker]
            .rfind('{')
            .map_or(marker, |offset| from + offset);
        let mut values = serde_json::Deserializer::from_str(&text[start..]).into_iter::<Envelope>();
        if let Some(Ok(envelope)) = values.next() {
            sink(leftover(&text[..start]));
            sink(envelope.into_frame());
            (text, from) = (&text[start + values.byte_offset()..], 0);
        } else {
            from = marker + MARKER.len();
            failed_starts += 1;
        }
    }
    sink(leftover(text));
}
