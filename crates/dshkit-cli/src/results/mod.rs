//! The format of batch results, which `batch` writes and `report` reads.

mod file;

use std::fmt;
use std::io::{self, BufRead};

use dshkit::{Event, FinishReason, Usage};
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

pub use self::file::ResultFile;
use crate::output::ErrorLine;

/// Version 1 had one line for each id. Version 2 has one for each id and attempt.
const FORMAT_VERSION: u32 = 2;

/// Written back as it was given. `7` and `"7"` are the same task, by their `Display` form.
#[derive(Clone, Deserialize, Serialize)]
#[serde(untagged)]
pub enum Id {
    Text(String),
    Number(i64),
}

impl fmt::Display for Id {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Text(text) => text.fmt(f),
            Self::Number(number) => number.fmt(f),
        }
    }
}

/// A task's id, and an attempt's number from 1.
pub type Key = (String, u32);

/// A line as it is written.
#[derive(Serialize)]
pub struct Line {
    pub id: Id,
    pub attempt: u32,
    #[serde(flatten)]
    pub outcome: Outcome,
    pub model: String,
    pub duration_ms: u64,
    pub steps: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub patch: Option<String>,
    /// Changed files that are too large for the patch, or unreadable.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub patch_omits: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub check: Option<Check>,
    /// The attempt's copy, if it was kept.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub folder: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub meta: Option<Box<RawValue>>,
}

/// The last line that `run --json` would write.
#[derive(Serialize)]
#[serde(untagged)]
pub enum Outcome {
    Finished(Event),
    Failed(ErrorLine),
}

#[derive(Serialize, Deserialize)]
pub struct Check {
    pub passed: bool,
    /// `None` if a signal or the time limit ended it.
    pub exit_code: Option<i32>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub timed_out: bool,
    /// The end of stdout and stderr.
    #[serde(default)]
    pub output: String,
}

/// What is read of a line of any version, less its long texts.
#[derive(Deserialize)]
pub struct Entry {
    pub id: Id,
    #[serde(default = "first_attempt")]
    pub attempt: u32,
    #[serde(default)]
    version: u32,
    #[serde(rename = "type")]
    kind: Kind,
    finish_reason: Option<String>,
    pub error: Option<EntryError>,
    check: Option<EntryCheck>,
    pub model: Option<String>,
    pub duration_ms: Option<u64>,
    pub steps: Option<u64>,
    pub cost_usd: Option<f64>,
    pub usage: Option<Usage>,
}

fn first_attempt() -> u32 {
    1
}

#[derive(Deserialize)]
#[serde(rename_all = "lowercase")]
enum Kind {
    Result,
    Error,
}

#[derive(Deserialize)]
pub struct EntryError {
    pub kind: String,
    pub code: Option<String>,
}

#[derive(Deserialize)]
struct EntryCheck {
    passed: bool,
}

/// How an attempt ended.
#[derive(Clone, Copy, PartialEq)]
pub struct Status {
    pub is_error: bool,
    /// The answer reached the output limit.
    pub is_cut_short: bool,
    /// `None` if no check ran.
    pub passed: Option<bool>,
}

impl Entry {
    pub fn key(&self) -> Key {
        (self.id.to_string(), self.attempt)
    }

    /// `None` if it is unknown. An error of version 1 does not say what it used, and counts as free.
    pub fn cost(&self) -> Option<f64> {
        self.cost_usd.or(self.usage.is_none().then_some(0.0))
    }

    pub fn status(&self) -> Status {
        Status {
            is_error: matches!(self.kind, Kind::Error),
            is_cut_short: self.finish_reason.as_deref() == Some(FinishReason::MaxTokens.as_str()),
            passed: self.check.as_ref().map(|check| check.passed),
        }
    }
}

/// How a file ends.
pub struct End {
    /// The length of its whole lines.
    pub sound_bytes: u64,
    /// The start of one more line follows, as a kill leaves it.
    pub is_torn: bool,
    lacks_newline: bool,
}

/// Calls `each` with every entry of a result file, its offset and its bytes.
pub fn scan(
    mut file: impl BufRead,
    mut each: impl FnMut(Entry, u64, &[u8]) -> io::Result<()>,
) -> io::Result<End> {
    let mut line = Vec::new();
    let mut end = End {
        sound_bytes: 0,
        is_torn: false,
        lacks_newline: false,
    };
    for number in 1.. {
        line.clear();
        if file.read_until(b'\n', &mut line)? == 0 {
            break;
        }
        let refuse = |problem: &str| Err(io::Error::other(format!("line {number} {problem}")));
        let json = line.trim_prefix("\u{feff}".as_bytes()).trim_ascii_end();
        match serde_json::from_slice(json) {
            _ if json.is_empty() => {}
            Ok(Entry { version, .. }) if version > FORMAT_VERSION => {
                return refuse(&format!("has format version {version}; use a newer dshkit"));
            }
            Ok(entry) => {
                let skipped = line.len() - line.trim_prefix("\u{feff}".as_bytes()).len();
                each(entry, end.sound_bytes + skipped as u64, json)?;
            }
            Err(_) if is_torn(&line) => {
                end.is_torn = true;
                break;
            }
            Err(_) => return refuse("is not a batch result"),
        }
        end.sound_bytes += line.len() as u64;
        end.lacks_newline = !line.ends_with(b"\n");
    }
    Ok(end)
}

pub fn holds_results(path: &std::path::Path) -> bool {
    let mut found = false;
    if path.is_file()
        && let Ok(file) = std::fs::File::open(path)
    {
        let _ = scan(io::BufReader::new(file), |_, _, _| {
            found = true;
            Err(io::Error::other("one line is enough"))
        });
    }
    found
}

/// Whether this is the start of a line of ours. A power cut can leave zeros in place of the rest.
fn is_torn(line: &[u8]) -> bool {
    let end = line.iter().rposition(|&byte| byte != 0);
    let written = &line[..end.map_or(0, |last| last + 1)];
    let is_unfinished =
        || (serde_json::from_slice::<Entry>(written).err()).is_none_or(|error| error.is_eof());
    !line.ends_with(b"\n") && (written.is_empty() || written.starts_with(b"{") && is_unfinished())
}
