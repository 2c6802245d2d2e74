//! One session's log on disk: a header and then an event on each line, plain or in zstd frames.
//!
//! The runtime writes it, and has no way to list logs one by one, to shorten one or to mend one.

use std::borrow::Cow;
use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, Read, Seek, SeekFrom};
use std::path::{Path, PathBuf};

use ruzstd::decoding::{BlockDecodingStrategy, FrameDecoder};
use ruzstd::encoding::{CompressionLevel, compress_to_vec};
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::value::RawValue;

use crate::files;

/// The format that this runtime writes. It reads older ones too.
pub(super) const VERSION: u32 = 4;
const ZSTD_MAGIC: &[u8] = &[0x28, 0xb5, 0x2f, 0xfd];

#[derive(Clone, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Header {
    pub id: String,
    pub version: u32,
    pub created_at: u64,
    pub cwd: Option<PathBuf>,
    pub parent_session: Option<String>,
    origin: Option<String>,
    /// The session is a fork.
    #[serde(default)]
    pub is_seeded: bool,
}

impl Header {
    /// The session that this one is a subagent of.
    pub(super) fn delegator(&self) -> Option<&str> {
        self.parent_session
            .as_deref()
            .filter(|_| self.origin.as_deref() == Some("subagent"))
    }
}

/// Reads a log in pieces of whole lines.
pub(super) struct Reader {
    source: BufReader<File>,
    /// `None` for a plain log.
    decoder: Option<FrameDecoder>,
    /// How much of the file the pieces so far came from.
    sound_bytes: u64,
}

impl Reader {
    fn new(path: &Path) -> io::Result<Self> {
        Ok(Self {
            source: BufReader::new(File::open(path)?),
            decoder: is_compressed(path).then(FrameDecoder::new),
            sound_bytes: 0,
        })
    }

    /// Opens the log and reads its header, which it also returns as text.
    pub(super) fn open(path: &Path) -> io::Result<(Self, Header, String)> {
        let mut reader = Self::new(path)?;
        let line = reader.next().unwrap_or_default();
        match serde_json::from_str(&line) {
            Ok(header) => Ok((reader, header, line)),
            Err(_) => Err(io::Error::new(
                io::ErrorKind::InvalidData,
                "it does not start as a session's log does",
            )),
        }
    }

    /// What is left of the file once the pieces have ended, and whether sound entries lie in it.
    fn rest(&mut self) -> io::Result<(Vec<u8>, bool)> {
        let mut rest = Vec::new();
        self.source.seek(SeekFrom::Start(self.sound_bytes))?;
        self.source.read_to_end(&mut rest)?;
        let has_sound_entries = match &mut self.decoder {
            Some(decoder) => memchr::memmem::find_iter(&rest, ZSTD_MAGIC)
                .any(|at| at > 0 && frame(decoder, &rest[at..]).is_some()),
            // One write holds several lines, and can end a turn.
            None => memchr::memmem::find_iter(&rest, br#"{"type":"turn/end""#).count() > 1,
        };
        Ok((rest, has_sound_entries))
    }
}

/// Ends at the end of the file, or at the first piece that is damaged.
impl Iterator for Reader {
    type Item = String;

    fn next(&mut self) -> Option<String> {
        let (bytes, length) = match &mut self.decoder {
            Some(decoder) => (
                frame(decoder, &mut self.source)?,
                decoder.bytes_read_from_source(),
            ),
            None => {
                let mut line = Vec::new();
                let length = self.source.read_until(b'\n', &mut line).ok()?;
                serde_json::from_slice::<IgnoredAny>(&line).ok()?;
                (line, length as u64)
            }
        };
        let text = String::from_utf8(bytes)
            .ok()
            .filter(|text| text.ends_with('\n'))?;
        self.sound_bytes += length;
        Some(text)
    }
}

fn frame(decoder: &mut FrameDecoder, mut source: impl Read) -> Option<Vec<u8>> {
    decoder.reset(&mut source).ok()?;
    decoder
        .decode_blocks(source, BlockDecodingStrategy::All)
        .ok()?;
    let bytes = decoder.collect()?;
    let stored = decoder.get_checksum_from_data();
    (stored.is_none() || stored == decoder.get_calculated_checksum()).then_some(bytes)
}

fn is_compressed(path: &Path) -> bool {
    path.extension().is_some_and(|ending| ending == "zstd")
}

/// The format version that a file's name says, if it is the name of a log.
pub(super) fn version_of(path: &Path) -> Option<u32> {
    let name = path.file_name()?.to_str()?;
    match name
        .trim_suffix(".zstd")
        .strip_suffix(".jsonl")?
        .strip_prefix("session")?
    {
        "" => Some(0),
        version => version.strip_prefix(".v")?.parse().ok(),
    }
}

pub(super) fn starts_with_event(path: &Path) -> bool {
    let first = Reader::new(path).ok().and_then(|mut reader| reader.next());
    first.is_some_and(|text| events(&text).next().is_some())
}

/// The header, and the text of the log from it on, up to any damage.
pub(super) fn read(path: &Path) -> io::Result<(Header, String)> {
    let (reader, header, mut text) = Reader::open(path)?;
    text.extend(reader);
    Ok((header, text))
}

/// The log's text, for a use that must leave nothing out but an end that a crash has cut short.
pub(super) fn read_whole(path: &Path) -> io::Result<String> {
    let (mut reader, _, mut text) = Reader::open(path)?;
    // The runtime may be adding to it, and what it adds from here on is no damage.
    let length = fs::metadata(path)?.len();
    text.extend(reader.by_ref());
    let at = reader.sound_bytes;
    if at < length && reader.rest()?.1 {
        let message = format!("{} is damaged at byte {at}, before its end", path.display());
        return Err(io::Error::new(io::ErrorKind::InvalidData, message));
    }
    Ok(text)
}

pub(super) fn write(path: &Path, text: &str) -> io::Result<()> {
    if !is_compressed(path) {
        return files::replace(path, text.as_bytes());
    }
    // The header has a frame to itself.
    let (header, events) = text.split_at(text.find('\n').map_or(0, |end| end + 1));
    let parts = [header, events].into_iter().filter(|part| !part.is_empty());
    let frames = parts.flat_map(|part| compress_to_vec(part.as_bytes(), CompressionLevel::Fastest));
    files::replace(path, &frames.collect::<Vec<_>>())
}

/// Cuts off an end that a crash has left unreadable, and keeps it in a file beside the log. Returns
/// whether there was one. Damage with sound entries after it is not a crash's, and is left.
pub(super) fn mend_tail(path: &Path) -> io::Result<bool> {
    let (mut reader, ..) = Reader::open(path)?;
    reader.by_ref().for_each(drop);
    let (tail, sound_later) = reader.rest()?;
    if tail.is_empty() || sound_later {
        return Ok(false);
    }
    files::replace(
        &path.with_file_name(format!("damaged-at-{}", reader.sound_bytes)),
        &tail,
    )?;
    File::options()
        .write(true)
        .open(path)?
        .set_len(reader.sound_bytes)?;
    Ok(true)
}

#[derive(Deserialize)]
pub(super) struct Event<'a> {
    #[serde(rename = "type", borrow)]
    pub kind: Cow<'a, str>,
    pub seq: u64,
    pub time: u64,
    #[serde(borrow)]
    data: &'a RawValue,
}

#[derive(Deserialize)]
pub(super) struct UserMessage {
    pub content: Vec<Block>,
    source: Source,
}

#[derive(Deserialize)]
pub(super) struct Block {
    pub text: Option<String>,
}

#[derive(Deserialize)]
struct Source {
    kind: String,
    /// The message only takes up a turn that had stopped for an approval.
    #[serde(default)]
    continues: bool,
}

impl<'a> Event<'a> {
    pub(super) fn data<T: Deserialize<'a>>(&self) -> Option<T> {
        serde_json::from_str(self.data.get()).ok()
    }

    /// The message, if it is a user's or the empty one of `proceed`.
    pub(super) fn prompt(&self) -> Option<UserMessage> {
        let message: UserMessage = (self.kind == "user/message").then(|| self.data())??;
        let Source { kind, continues } = &message.source;
        let proceeds = kind == "dshkit" && message.content.is_empty() && !continues;
        (kind == "user" || proceeds).then_some(message)
    }

    /// A user's message that enters the inbox, which is logged well ahead of its turn's entries.
    pub(super) fn queued_prompt(&self) -> Option<UserMessage> {
        #[derive(Deserialize)]
        struct Splice {
            inserted: Vec<UserMessage>,
        }
        let splice: Splice = (self.kind == "agent/inbox/spliced").then(|| self.data())??;
        splice
            .inserted
            .into_iter()
            .find(|message| message.source.kind == "user")
    }
}

/// Each event of `text`, with the offset of its line.
pub(super) fn events(text: &str) -> impl Iterator<Item = (usize, Event<'_>)> {
    let mut next = 0;
    text.split_inclusive('\n').filter_map(move |line| {
        next += line.len();
        Some((next - line.len(), serde_json::from_str(line).ok()?))
    })
}
