//! Checks, before each command, the entries that lie where an agent can write.
//!
//! A session's own commands cannot move them. But another session may have the same folder with other
//! entries, and a session may be opened again with other grants.

use std::path::Path;
use std::{fs, io};

use super::private::link;
use super::reach::OURS;
use super::table::{Access, Table, real_path};
use crate::files::create_private;

pub(super) fn prepare(table: &Table) -> io::Result<()> {
    for (path, entry) in table.entries() {
        let outer = table
            .around(path)
            .filter(|(_, outer)| outer.access.is_writable());
        if entry.access.is_writable() {
            refuse_link(&entry.source)?;
        }
        let Some((top, outer)) = outer else {
            continue;
        };
        let on_host = outer.source.join(path.strip_prefix(top).unwrap_or(path));
        if outer.access == Access::Private {
            let wanted = (entry.access == Access::Link).then_some(&entry.source);
            if fs::read_link(&on_host).ok().as_ref() != wanted {
                let _ = fs::remove_file(&on_host);
                wanted.map_or(Ok(()), |target| link(target, &on_host))?;
            }
            continue;
        }
        refuse_link(&on_host)?;
        // What is missing cannot be covered, and so could be made by the agent.
        if (entry.reason == OURS || on_host.ends_with("hooks")) && !on_host.exists() {
            let _ = create_private(&on_host);
        }
    }
    Ok(())
}

fn refuse_link(path: &Path) -> io::Result<()> {
    if path.is_symlink() || real_path(path).is_ok_and(|real| real != path) {
        return Err(io::Error::other(format!(
            "{path:?} has been replaced by a link since the session was opened"
        )));
    }
    Ok(())
}
