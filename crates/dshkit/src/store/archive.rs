//! A whole session in one tar file, to move it to another home.
//!
//! It holds a manifest, then `logs/N.jsonl` with the session's own log first, then the record under
//! `record/`.

use std::collections::HashSet;
use std::fs::File;
use std::io::{self, Read, Write};
use std::path::{Component, Path, PathBuf};

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::checkpoints::{self, Checkpoints};
use super::layout::Store;
use super::log::{self, Header};
use crate::error::{Error, Result};
use crate::files;

const VERSION: u32 = 1;
const MANIFEST: &str = "dshkit-session.json";
/// An empty last entry. A tar file that is cut between entries would otherwise look whole.
const END: &str = "end";
/// What is of this machine or this process only. Approvals stay, so that none can be spent twice.
const LEFT_BEHIND: [&str; 8] = [
    "ancestors",
    "approvals",
    "cache",
    "home",
    "lock",
    "stage",
    "tmp",
    "tools",
];

#[derive(Serialize, Deserialize)]
struct Manifest {
    version: u32,
    id: String,
}

fn travels(path: &Path) -> bool {
    let in_checkpoints = |name| path.starts_with(Path::new(checkpoints::FOLDER).join(name));
    path.components()
        .all(|part| matches!(part, Component::Normal(_)))
        && !LEFT_BEHIND.iter().any(|name| path.starts_with(name))
        && ![checkpoints::RUNNING, checkpoints::OWN_MIRROR]
            .into_iter()
            .any(in_checkpoints)
}

/// The ordinary files at and below `path`.
fn files_at(path: &Path) -> io::Result<Vec<PathBuf>> {
    let Some(meta) = files::if_found(path.symlink_metadata())? else {
        return Ok(Vec::new());
    };
    if !meta.is_dir() {
        return Ok(Vec::from_iter(meta.is_file().then(|| path.into())));
    }
    let below = files::entries(path)?
        .into_iter()
        .map(|entry| files_at(&entry));
    Ok(below.collect::<io::Result<Vec<_>>>()?.concat())
}

impl Store {
    pub(crate) fn export(&self, id: &str, out: impl Write) -> Result<()> {
        let (root, record) = (self.find(id)?, self.record(id));
        self.settle(&root)?;
        let mut tar = tar::Builder::new(io::BufWriter::new(out));
        let mut add = |name: &Path, size: u64, data: &mut dyn Read| {
            let mut header = tar::Header::new_gnu();
            header.set_size(size);
            header.set_mode(0o600);
            tar.append_data(&mut header, name, data.take(size))
        };
        let manifest = serde_json::to_vec(&Manifest {
            version: VERSION,
            id: id.into(),
        })?;
        add(MANIFEST.as_ref(), manifest.len() as u64, &mut &manifest[..])?;

        let mut sources = Vec::new();
        for entry in files::entries(record.folder())? {
            if entry.file_name().is_some_and(|name| travels(name.as_ref())) {
                sources.extend(
                    files_at(&entry)?
                        .into_iter()
                        .map(|file| (record.folder(), file)),
                );
            }
        }
        let subagents = self.subagents_of(&[(id, root.header.created_at)])?;
        for (index, found) in [&root].into_iter().chain(&subagents).enumerate() {
            let text = log::read_whole(&found.path)?;
            add(
                format!("logs/{index}.jsonl").as_ref(),
                text.len() as u64,
                &mut text.as_bytes(),
            )?;
            // The home's shared uploads have the same layout as a record's own.
            for upload in self
                .shared_files(&text)
                .iter()
                .filter(|path| path.starts_with(self.uploads()))
            {
                sources.extend(
                    files_at(upload)?
                        .into_iter()
                        .map(|file| (self.home.as_path(), file)),
                );
            }
        }
        let mut added = HashSet::new();
        for (base, path) in &sources {
            if let Ok(name) = path.strip_prefix(base)
                && travels(name)
                && added.insert(name)
            {
                let mut file = File::open(path)?;
                add(
                    &Path::new("record").join(name),
                    file.metadata()?.len(),
                    &mut file,
                )?;
            }
        }
        add(END.as_ref(), 0, &mut io::empty())?;
        Ok(tar.into_inner()?.flush()?)
    }

    /// Stores the session of an archive, in the folder `cwd` if there is one. Returns its id.
    pub(crate) fn import(&self, archive: impl Read, cwd: Option<&Path>) -> Result<String> {
        let mut archive = tar::Archive::new(io::BufReader::new(archive));
        let mut entries = archive.entries()?;
        let manifest = entries
            .next()
            .and_then(|first| serde_json::from_reader(first.ok()?).ok());
        let id = match manifest {
            Some(Manifest {
                version: VERSION,
                id,
            }) => id,
            Some(_) => return Err(refusal("needs a newer dshkit")),
            None => return Err(refusal("is not an export of a whole session")),
        };
        self.sweep_id(&id)?;
        let mark = self.mark_new(&id)?.ok_or_else(|| exists(&id))?;
        match self.unpack(&id, entries, cwd) {
            Ok(()) => mark.lift()?,
            Err(error) => return self.discard(mark).and(Err(error)),
        }
        Ok(id)
    }

    fn unpack(&self, id: &str, entries: tar::Entries<impl Read>, cwd: Option<&Path>) -> Result<()> {
        let record = self.record(id);
        record.create_folder()?;
        let mut logs: Vec<(Header, String)> = Vec::new();
        let mut is_whole = false;
        for entry in entries {
            let mut entry = entry.map_err(|error| refusal(format!("is damaged: {error}")))?;
            let (path, size) = (entry.path()?.into_owned(), entry.size());
            let copied = match path.strip_prefix("record") {
                _ if is_whole || !entry.header().entry_type().is_file() => {
                    return Err(refusal(format!("holds {path:?}")));
                }
                Ok(name) if travels(name) => {
                    let target = record.folder().join(name);
                    target.parent().map_or(Ok(()), files::create_private)?;
                    let mut file = File::create_new(target)?;
                    let copied = io::copy(&mut entry, &mut file)?;
                    file.sync_data().map(|()| copied)?
                }
                _ if path.starts_with("logs") => {
                    let text = io::read_to_string(&mut entry)?;
                    let length = text.len() as u64;
                    if length == size {
                        logs.push(
                            moved(text, cwd)
                                .ok_or_else(|| refusal(format!("has no log in {path:?}")))?,
                        );
                    }
                    length
                }
                _ if path == Path::new(END) => {
                    is_whole = true;
                    size
                }
                _ => return Err(refusal(format!("holds {path:?}"))),
            };
            if copied != size {
                break;
            }
        }
        if !is_whole
            || logs
                .first()
                .is_none_or(|(header, _)| header.id != id || header.delegator().is_some())
        {
            return Err(refusal("is cut short"));
        }
        if record.read()?.is_none() {
            record.write(&Default::default())?;
        }
        let checkpoints = Checkpoints::of(&self.home, &record, Path::new(""));
        if checkpoints
            .steps()?
            .iter()
            .any(|step| step.as_rewind().is_none())
        {
            checkpoints.switch_on()?;
        }
        let mut known = HashSet::new();
        for (header, text) in &logs {
            if !known.is_empty()
                && !header
                    .delegator()
                    .is_some_and(|parent| known.contains(parent))
            {
                return Err(refusal(format!("holds another session, {:?}", header.id)));
            }
            if !self.folders_of(&header.id)?.is_empty() {
                return Err(exists(&header.id));
            }
            known.insert(header.id.as_str());
            let path = self.log_path(&header.id, header.cwd.as_deref());
            path.parent().map_or(Ok(()), files::create_private)?;
            log::write(&path, text)?;
        }
        Ok(())
    }
}

/// A log's header and text, as they are to be in the folder `cwd`.
fn moved(text: String, cwd: Option<&Path>) -> Option<(Header, String)> {
    let (first, events) = text.split_once('\n')?;
    let mut header: Header = serde_json::from_str(first)
        .ok()
        .filter(|it: &Header| it.version == log::VERSION)?;
    let Some(cwd) = cwd else {
        return Some((header, text));
    };
    let old = header.cwd.replace(cwd.into()).unwrap_or_default();
    let mut fields: Value = serde_json::from_str(first).ok()?;
    fields["cwd"] = cwd.to_str()?.into();
    let mut moved = format!("{fields}\n");
    for line in events.split_inclusive('\n') {
        if !log::events(line).any(|(_, event)| event.kind == "working-directory/change") {
            moved += line;
            continue;
        }
        let mut event: Value = serde_json::from_str(line).ok()?;
        let below = Path::new(event["data"]["cwd"].as_str()?).strip_prefix(&old);
        let place: PathBuf = cwd
            .join(below.unwrap_or("".as_ref()))
            .components()
            .collect();
        event["data"]["cwd"] = place.to_str()?.into();
        moved += &format!("{event}\n");
    }
    Some((header, moved))
}

fn refusal(problem: impl std::fmt::Display) -> Error {
    Error::InvalidInput(format!("the archive {problem}"))
}

fn exists(id: &str) -> Error {
    Error::InvalidInput(format!("session {id:?} is in this home already"))
}
