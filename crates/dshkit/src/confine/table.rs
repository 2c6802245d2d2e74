//! The table of what a session sees at each path. The longest path that matches decides, and
//! what none matches does not exist.

use std::collections::BTreeMap;
use std::ops::Bound;
use std::path::{Component, Path, PathBuf};
use std::{fs, io};

use serde::Serialize;

/// Whether a folder can be shown at a path other than its own. Only Linux has the mounts for that.
pub(super) const CAN_MOVE: bool = cfg!(target_os = "linux");

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "camelCase")]
pub(crate) enum Access {
    /// Writable, except in the `read-only` mode.
    Write,
    /// The session's own scratch space, which is writable in every mode.
    Private,
    Read,
    /// Cut out of the entry that holds it.
    Hidden,
    /// A symbolic link, whose target is the entry's `source`.
    Link,
}

impl Access {
    pub(super) fn is_writable(self) -> bool {
        matches!(self, Self::Write | Self::Private)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub(crate) struct Entry {
    /// Where it is on the host, with no link on the way.
    pub source: PathBuf,
    pub access: Access,
    /// Why it is there, in words for the user.
    #[serde(skip)]
    pub reason: &'static str,
}

/// A path that exists, with the links that lead to it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Route {
    /// Each link on the way, and its target as written.
    pub links: Vec<(PathBuf, PathBuf)>,
    pub real: PathBuf,
}

impl Route {
    pub(super) fn to(path: impl AsRef<Path>) -> io::Result<Self> {
        let path = std::path::absolute(path)?;
        let real = real_path(&path)?;
        let mut links = Vec::new();
        if cfg!(unix) && real != path {
            follow(&mut PathBuf::new(), &path, &mut links)?;
        }
        // The runtime holds paths as JavaScript strings.
        let texts = links.iter().flat_map(|(link, target)| [link, target]);
        if texts.chain([&real]).any(|path| path.to_str().is_none()) {
            return Err(io::Error::other("the path is not valid Unicode"));
        }
        Ok(Self { links, real })
    }
}

/// Walks `path` from `at` as the kernel does, and notes the links.
fn follow(at: &mut PathBuf, path: &Path, links: &mut Vec<(PathBuf, PathBuf)>) -> io::Result<()> {
    const MOST_LINKS: usize = 40;
    for part in path.components() {
        match part {
            Component::CurDir => {}
            Component::ParentDir => drop(at.pop()),
            part => at.push(part),
        }
        if let Ok(target) = fs::read_link(&at) {
            links.push((at.clone(), target.clone()));
            if links.len() > MOST_LINKS {
                return Err(io::Error::other("too many links"));
            }
            at.pop();
            follow(at, &target, links)?;
        }
    }
    Ok(())
}

/// [`fs::canonicalize`], spelt as the runtime spells it.
pub(super) fn real_path(path: &Path) -> io::Result<PathBuf> {
    let real = fs::canonicalize(path)?;
    Ok(
        match real.to_str().and_then(|text| text.strip_prefix(r"\\?\")) {
            Some(plain) => match plain.strip_prefix(r"UNC\") {
                Some(share) => format!(r"\\{share}").into(),
                None => plain.into(),
            },
            None => real,
        },
    )
}

/// Entries by the path at which the session sees them. A folder sorts before what it holds.
#[derive(Clone, Debug, Default, Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub(crate) struct Table(BTreeMap<PathBuf, Entry>);

impl Table {
    pub(super) fn entries(&self) -> impl Iterator<Item = (&Path, &Entry)> {
        self.0.iter().map(|(path, entry)| (path.as_path(), entry))
    }

    /// The entry that decides about `path`, and that entry's own path.
    pub(super) fn covering<'a>(&self, path: &'a Path) -> Option<(&'a Path, &Entry)> {
        (path.ancestors()).find_map(|above| Some((above, self.0.get(above)?)))
    }

    /// The entry in which the one at `path` lies.
    pub(super) fn around<'a>(&self, path: &'a Path) -> Option<(&'a Path, &Entry)> {
        self.covering(path.parent()?)
    }

    pub(super) fn access(&self, path: &Path) -> Access {
        (self.covering(path)).map_or(Access::Hidden, |(_, entry)| entry.access)
    }

    /// Whether `path` is a folder on the way to an entry.
    pub(super) fn leads_to_entry(&self, path: &Path) -> bool {
        let mut later = (self.0).range::<Path, _>((Bound::Excluded(path), Bound::Unbounded));
        later.next().is_some_and(|(next, _)| next.starts_with(path))
    }

    /// Shows the host's `source` at `path`.
    pub(super) fn place(
        &mut self,
        path: &Path,
        source: &Path,
        access: Access,
        reason: &'static str,
    ) {
        let entry = |access| Entry {
            source: source.into(),
            access,
            reason,
        };
        if CAN_MOVE || path == source || access == Access::Link {
            self.0.insert(path.into(), entry(access));
        } else {
            self.0.insert(source.into(), entry(access));
            self.0.insert(path.into(), entry(Access::Link));
        }
    }

    /// Shows a path where the host has it.
    pub(super) fn set(&mut self, path: &Path, access: Access, reason: &'static str) {
        self.place(path, path, access, reason);
    }

    /// Shows a path where the host has it, with the links that lead there.
    pub(super) fn show(&mut self, route: &Route, access: Access, reason: &'static str) {
        for (link, target) in &route.links {
            self.place(link, target, Access::Link, reason);
        }
        self.set(&route.real, access, reason);
    }

    /// The part that concerns `needed`. It never shows more than the whole, since an entry that
    /// covers up some of the host's files stays for as long as those are shown.
    #[cfg(target_os = "linux")]
    pub(super) fn part_for(&self, needed: &[PathBuf]) -> Self {
        let mut part = Self::default();
        for (path, entry) in &self.0 {
            let covers_host = (part.around(path))
                .is_some_and(|(top, outer)| outer.source == top && outer.access != Access::Hidden);
            let is_needed = (needed.iter()).any(|it| it.starts_with(path) || path.starts_with(it));
            if covers_host || is_needed || entry.access == Access::Link {
                part.0.insert(path.clone(), entry.clone());
            }
        }
        part
    }

    /// Drops the entries that change nothing, and adds those that keep the others in place.
    pub(super) fn settle(self) -> Self {
        let mut settled = Self::default();
        for (path, entry) in self.0 {
            let Some((top, outer)) = settled.around(&path) else {
                if entry.access != Access::Hidden {
                    settled.0.insert(path, entry);
                }
                continue;
            };
            let shows_host = outer.source == top && outer.access != Access::Hidden;
            let is_needless = match entry.access {
                Access::Hidden => !shows_host,
                Access::Link => shows_host,
                // A writable entry stays, since being one keeps it from being renamed.
                Access::Read => outer.access == Access::Read && shows_host && entry.source == path,
                Access::Write | Access::Private => false,
            };
            if is_needless {
                continue;
            }
            // A mount point cannot be renamed, but a plain folder above it could be, and a link
            // put in its place. So no plain folder may lie between a writable entry and another.
            let between = (path.ancestors().skip(1)).take_while(|folder| *folder != top);
            match (outer.access, outer.reason) {
                (Access::Write, reason) => {
                    between.for_each(|folder| settled.set(folder, Access::Write, reason));
                }
                (Access::Private, _) => {
                    if let Some(first) = between.last() {
                        settled.set(first, Access::Hidden, "");
                    }
                }
                _ => {}
            }
            settled.0.insert(path, entry);
        }
        settled
    }
}

#[cfg(all(test, target_os = "linux"))]
mod tests {
    use super::Access::*;
    use super::*;

    #[test]
    fn settling_drops_what_is_needless_and_pins_what_could_be_renamed() {
        let mut table = Table::default();
        table.place("/tmp".as_ref(), "/own/tmp".as_ref(), Private, "");
        for (path, access) in [
            ("/usr/lib", Read),
            ("/usr/lib/go", Read),
            ("/usr/lib/link", Link),
            ("/unseen", Hidden),
            ("/tmp/a/b/work", Write),
            ("/tmp/a/b/work/x/y/home", Hidden),
            ("/tmp/a/b/work/x/y/home/skills", Read),
        ] {
            table.set(path.as_ref(), access, "");
        }
        let table = table.settle();
        let found = table.entries();
        let found: Vec<_> = found
            .map(|(at, e)| (at.to_str().unwrap(), e.access))
            .collect();
        assert_eq!(
            found,
            [
                ("/tmp", Private),
                ("/tmp/a", Hidden),
                ("/tmp/a/b/work", Write),
                ("/tmp/a/b/work/x", Write),
                ("/tmp/a/b/work/x/y", Write),
                ("/tmp/a/b/work/x/y/home", Hidden),
                ("/tmp/a/b/work/x/y/home/skills", Read),
                ("/usr/lib", Read),
            ]
        );
    }
}
