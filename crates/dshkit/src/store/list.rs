//! Finding stored sessions. An entry that cannot be read affects no other.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::io;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use serde::{Deserialize, Serialize};

use super::layout::Store;
use super::log::{self, Reader};
use crate::files::millis;

const MAX_TITLE_CHARS: usize = 80;
/// How much of a log is read in search of its first prompt.
const TITLE_SEARCH_BYTES: usize = 1 << 20;
const SESSIONS_PER_THREAD: usize = 64;

/// An entry of [`DeepSeekHarness::list_sessions`](crate::DeepSeekHarness::list_sessions).
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct StoredSession {
    /// The session's id.
    pub id: String,
    /// The title that it was given, or else the start of its first prompt.
    pub title: String,
    /// The labels that it was given.
    pub labels: BTreeMap<String, String>,
    /// When it was created, in milliseconds since the Unix epoch.
    pub created_at_ms: u64,
    /// When its log was last written, in the same unit.
    pub last_used_ms: u64,
    /// The folder that it was created in.
    pub cwd: Option<PathBuf>,
    /// The session that it was forked from.
    pub forked_from: Option<String>,
    /// The size of its log on disk.
    pub size_bytes: u64,
    /// Whether dshkit has a record of it. Another client's sessions have none, and neither have
    /// those of dshkit 0.1.
    pub has_record: bool,
}

/// Chooses the sessions that meet all of its conditions.
///
/// ```
/// # async fn example(harness: dshkit::DeepSeekHarness) -> dshkit::Result<()> {
/// let of_one_user = dshkit::SessionFilter::own().label("user", "17");
/// harness.prune_sessions(of_one_user).await?;
/// # Ok(()) }
/// ```
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct SessionFilter {
    labels: Vec<(String, Option<String>)>,
    title: Option<String>,
    cwd: Option<PathBuf>,
    unused_for: Option<Duration>,
    used_within: Option<Duration>,
    other_clients: bool,
}

impl SessionFilter {
    /// Every session that dshkit has a record of.
    pub fn own() -> Self {
        Self::default()
    }

    /// Every session in the home, those of other clients too.
    pub fn all() -> Self {
        Self {
            other_clients: true,
            ..Self::default()
        }
    }

    /// Has this label with this value.
    #[must_use]
    pub fn label(mut self, name: impl Into<String>, value: impl Into<String>) -> Self {
        self.labels.push((name.into(), Some(value.into())));
        self
    }

    /// Has this label, with any value.
    #[must_use]
    pub fn has_label(mut self, name: impl Into<String>) -> Self {
        self.labels.push((name.into(), None));
        self
    }

    /// Has this text in its title, in either case.
    #[must_use]
    pub fn title(self, text: &str) -> Self {
        Self {
            title: Some(text.to_lowercase()),
            ..self
        }
    }

    /// Was created in this folder.
    #[must_use]
    pub fn cwd(self, folder: impl AsRef<Path>) -> Self {
        Self {
            cwd: Some(real(folder.as_ref())),
            ..self
        }
    }

    /// Was last used at least this long ago.
    #[must_use]
    pub fn unused_for(self, age: Duration) -> Self {
        Self {
            unused_for: Some(age),
            ..self
        }
    }

    /// Was last used at most this long ago.
    #[must_use]
    pub fn used_within(self, age: Duration) -> Self {
        Self {
            used_within: Some(age),
            ..self
        }
    }

    /// All but the title, which costs the most to find out.
    fn allows(&self, session: &StoredSession) -> bool {
        let age =
            Duration::from_millis(millis(SystemTime::now()).saturating_sub(session.last_used_ms));
        let has = |(name, wanted): &(String, Option<String>)| {
            let value = session.labels.get(name);
            value.is_some() && (wanted.is_none() || wanted.as_ref() == value)
        };
        (self.other_clients || session.has_record)
            && self.labels.iter().all(has)
            && self.unused_for.is_none_or(|least| age >= least)
            && self.used_within.is_none_or(|most| age <= most)
            && (self.cwd.is_none() || self.cwd == session.cwd.as_deref().map(real))
    }
}

fn real(folder: &Path) -> PathBuf {
    let real = folder
        .canonicalize()
        .or_else(|_| std::path::absolute(folder));
    real.unwrap_or_else(|_| folder.into())
}

/// The result of [`DeepSeekHarness::find_sessions`](crate::DeepSeekHarness::find_sessions).
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct SessionList {
    /// The sessions, newest first.
    pub sessions: Vec<StoredSession>,
    /// A sentence for each entry of the home that is stray or cannot be read.
    pub problems: Vec<String>,
}

impl Store {
    pub(crate) fn list(&self, filter: &SessionFilter) -> io::Result<SessionList> {
        let mut list = SessionList::default();
        let folders = self.folders(|path, error| list.note(&path, error))?;
        let threads = std::thread::available_parallelism().map_or(1, usize::from);
        let share = folders.len().div_ceil(threads).max(SESSIONS_PER_THREAD);
        let read_all = |folders: &[PathBuf]| {
            let mut part = SessionList::default();
            for folder in folders {
                if let Err(error) = self.read_entry(folder, filter, &mut part) {
                    part.note(folder, error);
                }
            }
            part
        };
        std::thread::scope(|scope| {
            let parts = folders
                .chunks(share)
                .map(|part| scope.spawn(|| read_all(part)));
            for part in parts.collect::<Vec<_>>() {
                let part = part
                    .join()
                    .unwrap_or_else(|panic| std::panic::resume_unwind(panic));
                list.sessions.extend(part.sessions);
                list.problems.extend(part.problems);
            }
        });
        list.sessions
            .sort_by_key(|session| Reverse(session.created_at_ms));
        list.problems.sort();
        Ok(list)
    }

    fn read_entry(
        &self,
        folder: &Path,
        filter: &SessionFilter,
        list: &mut SessionList,
    ) -> io::Result<()> {
        let logs = self.logs_in(folder)?;
        for stray in logs.iter().filter(|log| !self.takes(log)) {
            list.note(stray, "it is not compressed as the home's other logs are, and keeps its session from opening");
        }
        // A session's folder is made just before its log.
        let Some(path) = logs.last().filter(|log| self.takes(log)) else {
            return Ok(());
        };
        let (reader, header, _) = Reader::open(path)?;
        if header.version > log::VERSION {
            return Err(io::Error::other("its log needs a newer runtime"));
        }
        if header.delegator().is_some() {
            return Ok(());
        }
        if !self.is_place_of(folder, &header) {
            return Err(io::Error::other(format!(
                "it holds session {:?}, which does not belong there",
                header.id
            )));
        }
        let (meta, record) = (path.metadata()?, self.record(&header.id));
        let has_record = record.folder().exists();
        let about = record
            .about()
            .inspect_err(|error| list.note(record.folder(), error))
            .unwrap_or_default();
        let mut session = StoredSession {
            id: header.id,
            title: String::new(),
            labels: about.labels,
            created_at_ms: header.created_at,
            last_used_ms: millis(meta.modified()?),
            cwd: header.cwd,
            forked_from: header.parent_session,
            size_bytes: meta.len(),
            has_record,
        };
        if filter.allows(&session) {
            session.title = about
                .title
                .or_else(|| first_words(reader))
                .unwrap_or_default();
            if filter
                .title
                .as_ref()
                .is_none_or(|text| session.title.to_lowercase().contains(text))
            {
                list.sessions.push(session);
            }
        }
        Ok(())
    }
}

impl SessionList {
    fn note(&mut self, path: &Path, problem: impl std::fmt::Display) {
        self.problems.push(format!("{}: {problem}", path.display()));
    }
}

/// The start of the first prompt, on one line.
fn first_words(reader: Reader) -> Option<String> {
    let mut read = 0;
    let mut pieces = reader.take_while(|piece| {
        read += piece.len();
        read - piece.len() < TITLE_SEARCH_BYTES
    });
    let text = pieces.find_map(|piece| {
        let mut prompts = log::events(&piece)
            .flat_map(|(_, event)| event.prompt().or_else(|| event.queued_prompt()));
        prompts.find_map(|prompt| prompt.content.into_iter().find_map(|block| block.text))
    })?;
    let words = text
        .split_whitespace()
        .flat_map(|word| [' '].into_iter().chain(word.chars()));
    let mut chars = words.skip(1);
    let title: String = chars.by_ref().take(MAX_TITLE_CHARS).collect();
    Some(title + if chars.next().is_some() { "…" } else { "" })
}
