//! Works out a session's table from the machine, its folder and the host's grants.

use std::path::{Path, PathBuf};

use super::git;
use super::machine::{Machine, TOOLCHAIN, name_of};
use super::packages::Packages;
use super::private::Private;
use super::table::{Access, Route, Table, real_path};
use super::variables::Variables;
use crate::error::{Error, Result};
use crate::settings::{Settings, Skill};

pub(super) const OURS: &str = "the runtime's home, and dshkit's cache and settings";
const FOLDER: &str = "its folder";
const GRANTED: &str = "granted";

/// What the host has granted beyond the default.
#[derive(Clone, Default)]
pub(super) struct Grants {
    read: Vec<Route>,
    write: Vec<Route>,
    pub variables: Variables,
    pub network: bool,
}

impl Grants {
    /// These grants, and those of `settings` too.
    pub(super) fn and(mut self, settings: &Settings, machine: &Machine) -> Result<Self> {
        let skills = settings.skills.iter().flatten().flat_map(Skill::folders);
        let read = settings
            .read
            .iter()
            .flatten()
            .cloned()
            .chain(skills)
            .collect();
        let write = settings.write.clone().unwrap_or_default();
        let lists = [
            ("read", read, &mut self.read),
            ("write", write, &mut self.write),
        ];
        for (grant, paths, routes) in lists {
            for path in &paths {
                let refuse = |why: String| {
                    Error::Config(format!("cannot grant {grant} access to {path:?}: {why}"))
                };
                let from_home = path
                    .strip_prefix("~")
                    .map(|rest| machine.user_home.join(rest));
                let route = Route::to(from_home.as_ref().unwrap_or(path))
                    .map_err(|error| refuse(error.to_string()))?;
                if route.real.starts_with("/proc") {
                    return Err(refuse("it shows the host's processes".into()));
                } else if machine.ours.contains(&route.real) {
                    return Err(refuse(format!("{OURS} are out of every session's reach")));
                }
                routes.push(route);
            }
        }
        for (name, value) in settings.env.iter().flat_map(|env| env.iter()) {
            let value = value.or(machine.environment.get(name).map(String::as_str));
            let problem = match value {
                _ if name.is_empty() || name.contains(['=', '\0']) => {
                    "its name is empty, or holds `=` or NUL"
                }
                None => "the host has no such variable",
                Some(value) if value.contains('\0') => "its value holds NUL",
                Some(value) => {
                    self.variables.insert(name.into(), value.into());
                    continue;
                }
            };
            return Err(Error::Config(format!(
                "cannot pass the variable {name:?}: {problem}"
            )));
        }
        self.network = settings.network.unwrap_or(self.network);
        Ok(self)
    }
}

/// The part of a table that is fixed when a session opens.
pub(super) struct Reach {
    pub folder: Route,
    repository: git::Entries,
    runtime: Vec<Route>,
}

impl Reach {
    /// `runtime` has the files that run the session, which its scripts and searches need too.
    pub(super) fn new(
        machine: &Machine,
        settings: &Settings,
        folder: &Path,
        runtime: &[PathBuf],
    ) -> Result<Self> {
        let refuse =
            |why: String| Error::Config(format!("the folder {folder:?} cannot be used: {why}"));
        let folder = Route::to(folder).map_err(|error| refuse(error.to_string()))?;
        if machine.ours.contains(&folder.real) {
            return Err(refuse(format!("{OURS} are out of every session's reach")));
        }
        let ceiling = (settings.enclosing_repository == Some(true)).then_some(&*machine.user_home);
        Ok(Self {
            repository: git::entries(&folder.real, ceiling),
            runtime: runtime
                .iter()
                .flat_map(|file| runtime_files(file))
                .flat_map(Route::to)
                .collect(),
            folder,
        })
    }

    /// The folder and the write grants. A service's current folder is often `/`, which nobody chose
    /// to hand over, so that one counts only as a grant.
    fn writable<'a>(&'a self, grants: &'a Grants) -> impl Iterator<Item = &'a Route> + Clone {
        let folder = self.folder.real.parent().map(|_| &self.folder);
        folder.into_iter().chain(&grants.write)
    }

    /// Whether an agent may have made or changed `path`.
    pub(super) fn is_agents(&self, path: &Path, machine: &Machine, grants: &Grants) -> bool {
        self.writable(grants).any(|Route { real, .. }| {
            let is_cut_out = |ours: &PathBuf| path.starts_with(ours) && ours.starts_with(real);
            path.starts_with(real) && !machine.ours.iter().any(is_cut_out)
        })
    }

    /// Refuses a folder or a grant that would undo the confinement.
    pub(super) fn check(&self, machine: &Machine, grants: &Grants) -> Result<()> {
        let folder = &self.folder.real;
        let is_granted = grants
            .write
            .iter()
            .any(|grant| folder.starts_with(&grant.real));
        let mut shared = machine
            .shared
            .iter()
            .filter(|shared| !(shared.from_path && shared.route.real == *folder));
        if !is_granted
            && let Some(around) = shared.find(|shared| folder.starts_with(&shared.route.real))
        {
            return Err(Error::Config(format!(
                "the folder {folder:?} lies in {:?}, which every session reads. Use another, or grant it with --write",
                around.route.real
            )));
        }
        for Route { links, real } in grants.read.iter().chain(&grants.write) {
            if !self.is_agents(real, machine, &Grants::default())
                && let Some((link, _)) = links
                    .iter()
                    .find(|(link, _)| self.is_agents(link, machine, grants))
            {
                return Err(Error::Config(format!(
                    "cannot grant {real:?} through the link {link:?}, which the agent can change. Name it directly"
                )));
            }
        }
        Ok(())
    }

    /// The paths that ripgrep needs to search `paths`. Within the session's folder those are the
    /// folder, the program with its libraries, and the rules for what git ignores.
    pub(super) fn needed_to_search(&self, paths: &[PathBuf], home: &Path) -> Vec<PathBuf> {
        let folder = &self.folder.real;
        let stays_inside = |path: &PathBuf| {
            path.starts_with(folder) && real_path(path).is_ok_and(|real| real.starts_with(folder))
        };
        if !paths.iter().all(stays_inside) {
            return vec!["/".into()];
        }
        let libraries = ["/lib", "/lib64", "/usr/lib", "/usr/lib64", "/nix/store"].map(Path::new);
        let repository = self.repository.iter().map(|(path, ..)| &**path);
        let runtime = self.runtime.iter().map(|route| &*route.real);
        let needed = [&**folder, home].into_iter().chain(libraries);
        needed
            .chain(repository)
            .chain(runtime)
            .map(Into::into)
            .collect()
    }

    /// The table, and the path of the temporary folder in it.
    pub(super) fn table(
        &self,
        machine: &Machine,
        grants: &Grants,
        private: &Private,
    ) -> (Table, PathBuf) {
        let is_agents = |path: &Path| self.is_agents(path, machine, grants);
        let is_granted = |path: &Path| {
            grants
                .write
                .iter()
                .any(|grant| path.starts_with(&grant.real))
        };
        let mut table = Table::default();
        for shared in &machine.shared {
            let Route { links, real } = &shared.route;
            let is_steerable = links.iter().any(|(link, _)| is_agents(link));
            let stays_writable = is_agents(real) && (shared.from_path || is_granted(real));
            if !is_steerable && !stays_writable {
                table.show(&shared.route, Access::Read, shared.reason);
            }
        }
        for route in &self.runtime {
            table.show(route, Access::Read, TOOLCHAIN);
        }
        for route in grants.read.iter().filter(|route| !is_agents(&route.real)) {
            table.show(route, Access::Read, GRANTED);
        }
        for route in self.writable(grants) {
            table.show(
                route,
                Access::Write,
                if *route == self.folder {
                    FOLDER
                } else {
                    GRANTED
                },
            );
        }
        // Naming one of these very paths is how the host lifts its protection.
        let is_named =
            |routes: &[Route], path: &Path| routes.iter().any(|route| route.real == path);
        for (path, access, reason) in &self.repository {
            let is_work_tree = *access == Access::Read && *reason != git::GUARDED;
            if !is_named(&grants.write, path) && !(is_work_tree && is_granted(path)) {
                table.set(path, *access, reason);
            }
        }
        for patch in machine.patches.iter().filter(|patch| is_agents(patch)) {
            table.set(patch, Access::Read, "a patch, which the next runtime loads");
        }
        for path in &machine.credentials {
            if !is_named(&grants.read, path) && !is_named(&grants.write, path) {
                table.set(path, Access::Hidden, "credentials, and the host's settings");
            }
        }
        for path in &machine.ours {
            table.set(path, Access::Hidden, OURS);
        }
        if cfg!(unix) {
            // Commands get their own of these. The host's would show the runtime's variables.
            table.set("/proc".as_ref(), Access::Hidden, "");
            table.set("/dev".as_ref(), Access::Hidden, "");
        }
        let tmp = private.add_entries(&mut table);
        Packages { machine, private }.add_entries(&mut table, is_granted);
        (table.settle(), tmp)
    }
}

/// The runtime's own files, and none that merely lie beside them.
fn runtime_files(executable: &Path) -> Vec<PathBuf> {
    let name = name_of(executable);
    let Some((_, platform)) = name.split_once("-runtime-") else {
        // It is Node itself, or the package that npm installed for Node to run.
        let packages = executable
            .ancestors()
            .filter(|above| name_of(above) == "node_modules");
        return vec![packages.last().unwrap_or(executable).into()];
    };
    match executable
        .parent()
        .filter(|folder| name_of(folder).ends_with(platform))
    {
        Some(installed) => vec![installed.into()],
        None => [name, &format!("{name}-rg"), platform]
            .map(|name| executable.with_file_name(name))
            .into(),
    }
}
