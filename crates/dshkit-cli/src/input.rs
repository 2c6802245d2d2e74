//! Reading the user's text and files.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::path::Path;

use encoding_rs_io::DecodeReaderBytesBuilder;
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::error::{Error, Result, too_large};

pub const NOT_UTF8: &str = "the text is not UTF-8; save it as UTF-8";

/// The most that one prompt, file of settings or line of tasks may hold.
pub fn limit() -> usize {
    dshkit::Limits::default().max_prompt_bytes
}

/// `source` as UTF-8, which is not yet checked. A byte order mark is obeyed and dropped.
pub fn decoded(source: impl Read) -> impl BufRead {
    let mut decoder = DecodeReaderBytesBuilder::new();
    BufReader::new(decoder.utf8_passthru(true).strip_bom(true).build(source))
}

pub fn read_text(source: impl Read) -> io::Result<String> {
    let mut bytes = Vec::new();
    let mut bounded = decoded(source).take(limit() as u64 + 1);
    if bounded.read_to_end(&mut bytes)? > limit() {
        return Err(io::Error::other(too_large("the text", limit())));
    }
    String::from_utf8(bytes).map_err(|_| io::Error::other(NOT_UTF8))
}

pub fn read_json<T: DeserializeOwned>(path: &Path) -> Result<T> {
    let text = File::open(path).and_then(read_text);
    let text = text.map_err(|error| Error::in_file(path, error))?;
    serde_json::from_str(&text).map_err(|error| Error::in_file(path, json_problem(&error)))
}

pub fn json_problem(error: &serde_json::Error) -> String {
    if error.is_data() {
        error.to_string()
    } else {
        format!("not valid JSON: {error}")
    }
}

/// The library would refuse a bad schema too, but later, and without naming where it came from.
pub fn check_schema(schema: &Value) -> Result<(), String> {
    let checked = jsonschema::validator_for(schema).map(drop);
    checked.map_err(|error| {
        let place = error.instance_path();
        format!("not a valid JSON Schema at #{place}: {error}")
    })
}
