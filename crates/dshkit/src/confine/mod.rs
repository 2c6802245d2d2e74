//! What a session tree can reach: its files, variables and network.
//!
//! One table decides about files. For commands it becomes a sandbox's command line, and the bridge
//! holds the runtime's file tools to the same table.

mod ancestors;
#[cfg(target_os = "linux")]
mod bubblewrap;
mod explain;
mod git;
mod machine;
mod mirrors;
mod mount_points;
mod packages;
mod private;
mod reach;
#[cfg(any(test, not(target_os = "linux")))]
#[cfg_attr(target_os = "linux", expect(dead_code))]
mod seatbelt;
mod service;
mod shell;
mod table;
mod variables;

use std::collections::BTreeMap;
use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

#[cfg(target_os = "linux")]
use self::bubblewrap::Sandbox;
pub(crate) use self::machine::Machine;
use self::packages::Packages;
use self::private::Private;
use self::reach::{Grants, Reach};
#[cfg(not(target_os = "linux"))]
use self::seatbelt::Sandbox;
pub(crate) use self::service::Confiner;
#[cfg(test)]
pub(crate) use self::service::methods;
pub use self::shell::{Shell, ShellOutput};
use self::table::{Access, Route, Table};
use self::variables::Variables;
use crate::background::lock;
use crate::error::{Error, Result};
use crate::runtime::{self, Config};
use crate::settings::{PermissionMode, Settings};

/// What a session can reach, and a way for the host to run its own commands within that.
/// [`Session::confinement`](crate::Session::confinement) gives an open session's. It displays as a
/// table.
///
/// ```no_run
/// # async fn check(session: dshkit::Session) -> dshkit::Result<()> {
/// let tests = session.confinement().await?.shell("cargo test").await?;
/// if !tests.success() {
///     session.send(format!("The tests fail:\n{}", tests.output)).await?;
/// }
/// # Ok(()) }
/// ```
#[derive(Clone)]
pub struct Confinement {
    inner: Arc<Inner>,
    mode: PermissionMode,
}

struct Inner {
    machine: Arc<Machine>,
    reach: Reach,
    grants: Grants,
    private: Private,
    /// Found for the first command. The lock also keeps two commands from preparing at once.
    sandbox: Mutex<Option<Sandbox>>,
}

/// What a sandbox has to enforce.
struct Enforced<'a> {
    table: &'a Table,
    variables: Variables,
    network: bool,
    /// False in the `read-only` mode.
    writes: bool,
    /// For a search, the paths that it needs of the table.
    #[cfg_attr(not(target_os = "linux"), expect(dead_code))]
    search_needs: Option<Vec<PathBuf>>,
}

/// A confined command is `argv`, then `folder_option` and its folder, then `--` and the command.
#[derive(serde::Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "camelCase")]
pub(crate) struct CommandLine {
    argv: Vec<String>,
    /// Its whole environment.
    env: Variables,
    /// Without one, the sandbox is started in the folder.
    folder_option: Option<&'static str>,
}

impl Confinement {
    /// The confinement that a session with these settings would have. Its `/tmp` and `HOME` go when
    /// the last clone is dropped.
    pub fn new(config: &Config, settings: &Settings) -> Result<Self> {
        let machine = Arc::new(Machine::survey(config));
        let folder = settings
            .cwd
            .as_deref()
            .or(config.cwd.as_deref())
            .unwrap_or(Path::new("."));
        let private = Private::scratch(&runtime::cache_folder(config)?.join("scratch"))?;
        let inner = Inner::new(machine, settings, folder, &[], private)?;
        Self::in_mode(Arc::new(inner), settings.permission)
    }

    fn in_mode(inner: Arc<Inner>, mode: Option<PermissionMode>) -> Result<Self> {
        let inherited = inner
            .machine
            .environment
            .get("DSH_PERMISSION_MODE")
            .filter(|mode| !mode.is_empty());
        let mode = match (mode, inherited) {
            (Some(mode), _) => mode,
            (None, Some(name)) => name.parse()?,
            (None, None) => PermissionMode::WorkspaceWrite,
        };
        Ok(Self { inner, mode })
    }

    /// Prepares a command for `bash`, which runs in the session's folder. Where commands cannot be
    /// confined it fails with [`Error::Unsupported`]. Under `danger-full-access` it is not confined.
    pub fn shell(&self, command: impl Into<String>) -> Shell {
        Shell::new(self.clone(), command.into())
    }

    /// Removes the session's `/tmp`, `HOME` and fetched packages, which otherwise stay for as long
    /// as it is stored. Close the session first. If it is continued, it gets new ones.
    pub async fn remove_temporary_files(self) {
        crate::background::unblock(move || self.inner.private.clear()).await;
    }
}

impl Inner {
    fn new(
        machine: Arc<Machine>,
        settings: &Settings,
        folder: &Path,
        runtime: &[PathBuf],
        private: Private,
    ) -> Result<Self> {
        let mut inner = Self {
            reach: Reach::new(&machine, settings, folder, runtime)?,
            grants: Grants::default(),
            machine,
            private,
            sandbox: Mutex::default(),
        };
        inner.grants = inner.grants_and(settings)?;
        Ok(inner)
    }

    fn grants_and(&self, settings: &Settings) -> Result<Grants> {
        let grants = self.grants.clone().and(settings, &self.machine)?;
        self.reach.check(&self.machine, &grants)?;
        Ok(grants)
    }

    fn table(&self, grants: &Grants) -> (Table, PathBuf) {
        self.reach.table(&self.machine, grants, &self.private)
    }

    fn packages(&self) -> Packages<'_> {
        Packages {
            machine: &self.machine,
            private: &self.private,
        }
    }

    /// Looks on `PATH` for a program that the host will run, and so passes over what an agent can write.
    fn find_program(&self, name: &str, grants: &Grants) -> Option<PathBuf> {
        let is_agents = |path: &Path| self.reach.is_agents(path, &self.machine, grants);
        let is_safe = |program: &PathBuf| {
            Route::to(program).is_ok_and(|Route { links, real }| {
                let mut stops = links.iter().map(|(link, _)| link).chain([&real]);
                // Whoever grants the system's own folder has no safer place left.
                stops.all(|stop| !is_agents(stop) || stop == "/bin" || stop.starts_with("/usr/bin"))
            })
        };
        let path = std::env::join_paths(self.machine.path_folders()).ok()?;
        let found = which::which_in_all(name, Some(path), "/")
            .ok()?
            .find(is_safe)?;
        // By its real path, so that no link on the way can be changed later.
        Some(
            table::real_path(found.parent()?)
                .ok()?
                .join(found.file_name()?),
        )
    }

    fn variables(&self, grants: &Grants, tmp: &Path) -> Variables {
        let mut variables = self.machine.variables.clone();
        variables.retain(|name, _| grants.network || !variables::is_proxy(name));
        let home = self.private.path("home").display().to_string();
        if let Some(path) = variables.get_mut("PATH") {
            // Where pip and uv put a program when they cannot write to the toolchain.
            *path += &format!(":{home}/.local/bin");
        }
        variables.insert("HOME".into(), home);
        variables.insert("TMPDIR".into(), tmp.display().to_string());
        self.packages()
            .add_variables(&mut variables, grants.network);
        variables.extend(grants.variables.clone());
        variables
    }

    /// What the runtime gives a command that is not confined.
    fn unconfined_variables(&self) -> impl Iterator<Item = (&String, &String)> {
        let all = self.machine.environment.iter();
        all.filter(|(name, _)| !runtime::looks_secret(name) && !name.starts_with("DSH_"))
    }

    /// The files that a new private home starts with.
    fn home_files(&self, grants: &Grants) -> Vec<(String, String)> {
        let Machine {
            settings_files,
            python_packages,
            user_home,
            environment,
            ..
        } = &*self.machine;
        let settings = settings_files
            .iter()
            .map(|file| (file.path.into(), file.text.clone()));
        let python = python_packages.iter().map(|packages| {
            let theirs = user_home.join(".local").join(packages);
            let line = format!(
                "import site; site.addsitedir({:?})\n",
                theirs.to_string_lossy()
            );
            (format!("home/.local/{}/user.pth", packages.display()), line)
        });
        let git = self.find_program("git", grants).into_iter();
        let git = git.flat_map(|git| git::user_files(&git, &self.reach.folder.real, environment));
        let git = git.map(|(name, text)| (format!("home/.config/git/{name}"), text));
        settings.chain(python).chain(git).collect()
    }

    fn with_sandbox<T>(&self, work: impl FnOnce(&mut Sandbox) -> Result<T>) -> Result<T> {
        let mut sandbox = lock(&self.sandbox);
        let sandbox = match &mut *sandbox {
            Some(sandbox) => sandbox,
            unset => unset.insert(Sandbox::new(|name| self.find_program(name, &self.grants)).map_err(|why| {
                Error::Unsupported(format!(
                    "no sandbox backend is usable on this host, so commands are refused: {why}. \
                     Or run them unconfined, with the permission mode danger-full-access"
                ))
            })?),
        };
        work(sandbox)
    }

    /// Gets ready for one command, or for a search of the `searched` paths. It blocks, for some
    /// milliseconds the first time.
    fn command_line(
        &self,
        grants: &Grants,
        mode: PermissionMode,
        searched: &[PathBuf],
    ) -> Result<(Table, CommandLine)> {
        self.with_sandbox(|sandbox| {
            let prepare_packages = || {
                self.packages()
                    .prepare(&self.reach.folder.real, grants.network)
            };
            let is_first = self.private.prepare(|| self.home_files(grants))?;
            if is_first || grants.network {
                prepare_packages()?;
            }
            let (table, tmp) = self.table(grants);
            mount_points::prepare(&table)?;
            let home = self.private.path("home");
            let line = sandbox.command_line(Enforced {
                table: &table,
                variables: self.variables(grants, &tmp),
                network: grants.network,
                writes: mode != PermissionMode::ReadOnly,
                search_needs: (!searched.is_empty())
                    .then(|| self.reach.needed_to_search(searched, &home)),
            });
            Ok((table, line))
        })
    }
}

impl fmt::Debug for Confinement {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        (f.debug_struct("Confinement")
            .field("folder", &self.inner.reach.folder.real))
        .field("mode", &self.mode)
        .finish_non_exhaustive()
    }
}

/// Each row is an access and its reason, with its paths below. No variable's value is shown.
impl fmt::Display for Confinement {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.mode == PermissionMode::FullAccess {
            return writeln!(f, "none: the permission mode is {}", self.mode);
        }
        let Inner { grants, .. } = &*self.inner;
        let (table, tmp) = self.inner.table(grants);
        let mut rows = BTreeMap::<_, Vec<String>>::new();
        for (path, entry) in table
            .entries()
            .filter(|(_, entry)| !entry.reason.is_empty())
        {
            let path = match path.strip_prefix(self.inner.private.path("")) {
                Ok(rest) => format!("<its record>/{}", rest.display()),
                Err(_) => path.display().to_string(),
            };
            rows.entry((entry.access, entry.reason))
                .or_default()
                .push(path);
        }
        for ((access, reason), paths) in rows {
            let access = match access {
                Access::Write if self.mode == PermissionMode::ReadOnly => "read",
                Access::Write | Access::Private => "write",
                Access::Read => "read",
                Access::Hidden => "hidden",
                Access::Link => continue,
            };
            write_row(f, access, reason, paths)?;
        }
        write_row(
            f,
            "env",
            "these variables",
            self.inner.variables(grants, &tmp).into_keys(),
        )?;
        let shares_loopback = || {
            self.inner
                .with_sandbox(|sandbox| Ok(sandbox.shares_loopback()))
        };
        let network = match grants.network {
            true => "the host's, its loopback included",
            false if shares_loopback().unwrap_or(false) => "none, but a loopback of its own",
            false => "none, and its commands cannot reach each other's servers",
        };
        write_row(f, "network", network, [])
    }
}

fn write_row(
    f: &mut fmt::Formatter<'_>,
    access: &str,
    reason: &str,
    items: impl IntoIterator<Item = String>,
) -> fmt::Result {
    const WIDTH: usize = 70;
    write!(f, "{access:8}{reason}")?;
    let mut used = WIDTH;
    for item in items {
        if used + item.len() >= WIDTH {
            write!(f, "\n{:8}", "")?;
            used = 0;
        }
        write!(f, "  {item}")?;
        used += item.len() + 2;
    }
    writeln!(f)
}
