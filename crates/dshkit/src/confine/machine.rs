//! What every session may read of this machine, and what none may. It is surveyed once for a harness.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::{env, fs};

use super::mirrors::{self, SettingsFile};
use super::table::{Route, real_path};
use super::variables::{self, Variables};
use crate::runtime::{self, Config};

pub(super) const SYSTEM: &str = "the system";
pub(super) const TOOLCHAIN: &str = "a toolchain";
pub(super) const INSTRUCTIONS: &str = "your skills and instructions";

/// `/usr/src`, `/usr/local/etc` and `/opt` are left out, since services and their settings live there.
const SYSTEM_PATHS: &str = "/bin /sbin /lib /lib32 /lib64 /usr/bin /usr/sbin /usr/lib /usr/lib32 \
    /usr/lib64 /usr/libexec /usr/include /usr/share /usr/local/bin /usr/local/sbin /usr/local/lib \
    /usr/local/lib64 /usr/local/libexec /usr/local/include /usr/local/share /nix/store \
    /etc/alternatives /etc/ld.so.cache /etc/passwd /etc/group /etc/hosts /etc/localtime \
    /etc/os-release /etc/protocols /etc/services /etc/fonts /etc/ssl/certs /etc/ssl/cert.pem \
    /etc/ssl/openssl.cnf /etc/pki/tls/certs /etc/pki/ca-trust /etc/ca-certificates/extracted \
    /etc/crypto-policies /etc/resolv.conf /etc/nsswitch.conf \
    /System/Library /System/Cryptexes /Library/Apple /Library/Developer /Library/Frameworks \
    /Applications/Xcode.app /var/db/timezone /var/db/dyld /var/db/xcode_select_link /var/select";

/// Where Homebrew's programs and libraries really are, under each of its prefixes.
const HOMEBREW: [&str; 3] = ["/usr/local", "/opt/homebrew", "/home/linuxbrew/.linuxbrew"];

/// The variable that names each version manager's folder, and its default in the user's home.
const MANAGERS: [(&str, &str); 9] = [
    ("RUSTUP_HOME", ".rustup"),
    ("PYENV_ROOT", ".pyenv"),
    ("UV_PYTHON_INSTALL_DIR", ".local/share/uv/python"),
    ("UV_TOOL_DIR", ".local/share/uv/tools"),
    ("PIPX_HOME", ".local/share/pipx"),
    ("VOLTA_HOME", ".volta"),
    ("ASDF_DATA_DIR", ".asdf"),
    ("MISE_DATA_DIR", ".local/share/mise"),
    ("RBENV_ROOT", ".rbenv"),
];

/// A folder on `PATH` that holds one of these is part of a toolchain, whose other parts lie beside it.
const PROGRAMS: &str = "rustc python3 python conda uv node go cc gcc clang java ruby";

/// Those parts. The rest of the folder that holds them may be someone's project.
const TOOLCHAIN_PARTS: &str = "bin lib lib64 libexec include share ssl conf pyvenv.cfg conda-meta \
    x86_64-conda-linux-gnu aarch64-conda-linux-gnu";

/// Credentials that package managers keep in the user's home.
const CREDENTIALS: &str = ".npmrc .yarnrc.yml .pypirc .netrc .git-credentials .condarc .conda \
    .config/git/credentials .config/pip .pip .config/uv .local/share/uv/credentials .config/go/env";

/// Something that every session may read.
pub(super) struct Shared {
    pub route: Route,
    pub reason: &'static str,
    /// Found through `PATH`, so it may well be part of a project, as a virtual environment is.
    pub from_path: bool,
}

pub(crate) struct Machine {
    pub(super) shared: Vec<Shared>,
    /// The runtime's home, and dshkit's cache and settings. They need not exist.
    pub(super) ours: [PathBuf; 3],
    /// Files that stay hidden even where a session's folder holds them.
    pub(super) credentials: Vec<PathBuf>,
    /// Files that the next runtime loads, which no session may change.
    pub(super) patches: Vec<PathBuf>,
    /// Where the user's own instructions and skills are, as the runtime names them.
    pub(super) instructions: Vec<PathBuf>,
    /// The host's whole environment, [`Config::env`] included.
    pub(super) environment: Variables,
    /// The part of it that commands get.
    pub(super) variables: Variables,
    pub(super) settings_files: Vec<SettingsFile>,
    pub(super) user_home: PathBuf,
    pub(super) cargo_home: Option<Route>,
    pub(super) npm_cache: Option<PathBuf>,
    /// Go's downloaded modules, laid out as a module proxy serves them.
    pub(super) go_downloads: Option<PathBuf>,
    /// What `pip install --user` installed, as paths below `~/.local`.
    pub(super) python_packages: Vec<PathBuf>,
}

impl Machine {
    pub(crate) fn survey(config: &Config) -> Self {
        let inherited = env::vars_os().filter_map(|(name, value)| {
            Some((name.into_string().ok()?, value.into_string().ok()?))
        });
        let home = config.home();
        let mut given: Variables = config.env.clone().into_iter().flatten().collect();
        let environment: BTreeMap<_, _> = inherited.chain(given.clone()).collect();
        given.retain(|name, _| !config.inherited_names.contains(name));
        let user_home = (environment.get("HOME").map(PathBuf::from))
            .or_else(env::home_dir)
            .unwrap_or_else(|| "/nonexistent".into());
        let mut machine = Self {
            shared: Vec::new(),
            ours: Default::default(),
            credentials: Vec::new(),
            patches: (config.patches.iter().flat_map(|patch| real_path(patch))).collect(),
            instructions: Vec::new(),
            variables: variables::passed(&environment, given),
            environment,
            settings_files: Vec::new(),
            user_home: real_path(&user_home).unwrap_or(user_home),
            cargo_home: None,
            npm_cache: None,
            go_downloads: None,
            python_packages: Vec::new(),
        };
        let settings = machine.folder("XDG_CONFIG_HOME", ".config").join("dshkit");
        let cache = runtime::cache_folder(config).unwrap_or_else(|_| home.clone());
        machine.ours = [home.clone(), cache, settings].map(real_if_made);
        for path in &config.hidden_paths {
            let path = std::path::absolute(path).unwrap_or_else(|_| path.clone());
            machine.credentials.push(real_if_made(path));
        }
        machine.find_system();
        machine.find_toolchains();
        machine.find_packages();
        machine.find_instructions(&home);
        machine
    }

    /// The folder that a variable names, or else its default in the user's home.
    pub(super) fn folder(&self, variable: &str, default: &str) -> PathBuf {
        let named = self.environment.get(variable).map(Path::new);
        (named.filter(|path| path.is_absolute()))
            .map_or_else(|| self.user_home.join(default), Into::into)
    }

    pub(super) fn path_folders(&self) -> impl Iterator<Item = PathBuf> + use<'_> {
        let path = self
            .environment
            .iter()
            .find(|(name, _)| name.eq_ignore_ascii_case("PATH"));
        (path
            .into_iter()
            .flat_map(|(_, path)| env::split_paths(path)))
        .filter(|folder| folder.is_absolute())
    }

    /// Shares `path` if it exists, and says where it really is.
    fn share(&mut self, path: &Path, reason: &'static str, from_path: bool) -> Option<PathBuf> {
        let route = Route::to(path).ok()?;
        let real = route.real.clone();
        // A variable that names the home, or a folder above it, does not name a toolchain.
        if self.user_home.starts_with(&real) {
            return None;
        }
        if !self.shared.iter().any(|known| known.route == route) {
            self.shared.push(Shared {
                route,
                reason,
                from_path,
            });
        }
        Some(real)
    }

    fn find_system(&mut self) {
        let homebrew = HOMEBREW
            .map(Path::new)
            .into_iter()
            .filter(|prefix| prefix.join("Cellar").exists());
        let homebrew = homebrew.flat_map(|prefix| {
            ["Cellar", "opt", "lib", "include", "share"].map(|part| prefix.join(part))
        });
        // Debian keeps half of a JDK in /etc.
        let java = children("/etc".as_ref()).filter(|path| name_of(path).starts_with("java-"));
        let system = SYSTEM_PATHS.split_whitespace().map(PathBuf::from);
        for path in system.chain(homebrew).chain(java) {
            self.share(&path, SYSTEM, false);
        }
        self.settings_files = mirrors::find(self);
        let in_files = self
            .settings_files
            .iter()
            .flat_map(SettingsFile::certificates);
        let in_variables = variables::certificates(&self.environment);
        for path in in_files.chain(in_variables).collect::<Vec<_>>() {
            self.share(&path, SYSTEM, true);
        }
    }

    fn find_toolchains(&mut self) {
        for (variable, default) in MANAGERS {
            let folder = self.folder(variable, default);
            if self.share(&folder, TOOLCHAIN, false).is_some() {
                self.variables
                    .insert(variable.into(), folder.display().to_string());
            }
        }
        // With this hook, `pip install` ends by rewriting pyenv's shims, and fails if it cannot.
        self.hide(
            &self
                .folder("PYENV_ROOT", ".pyenv")
                .join("pyenv.d/exec/pip-rehash"),
        );
        let cargo_home = self.folder("CARGO_HOME", ".cargo");
        self.share(&cargo_home.join("bin"), TOOLCHAIN, false);
        self.cargo_home = Route::to(&cargo_home).ok();

        for folder in self.path_folders().collect::<Vec<_>>() {
            let programs = PROGRAMS.split_whitespace().map(|name| folder.join(name));
            let programs: Vec<_> = programs.filter(|program| program.is_file()).collect();
            let name = name_of(&folder);
            let holds_programs = ["bin", "sbin", "shims", "condabin"].contains(&name);
            if holds_programs || !programs.is_empty() {
                self.share(&folder, TOOLCHAIN, true);
            }
            for program in programs {
                self.share_toolchain(&program);
            }
        }
        if let Some(conda) = self.environment.get("CONDA_EXE").map(PathBuf::from) {
            self.share_toolchain(&conda);
        }
        for name in CREDENTIALS.split_whitespace() {
            self.hide(&self.user_home.join(name));
        }
        for name in ["credentials", "credentials.toml", "config", "config.toml"] {
            self.hide(&cargo_home.join(name));
        }
    }

    /// Shares the toolchain of `program`, and that of each program which it is a link to.
    fn share_toolchain(&mut self, program: &Path) {
        let Ok(route) = Route::to(program) else {
            return;
        };
        let stops = route
            .links
            .iter()
            .map(|(link, _)| link)
            .chain([&route.real]);
        let folders =
            stops.filter_map(|stop| stop.parent().filter(|folder| name_of(folder) == "bin"));
        let first = self.shared.len();
        for prefix in folders.filter_map(Path::parent) {
            // These hold much besides one toolchain.
            let is_mixed = self.user_home.starts_with(prefix)
                || prefix == self.user_home.join(".local")
                || ["/usr", "/usr/local"].contains(&prefix.to_str().unwrap_or_default());
            if is_mixed {
                continue;
            }
            if prefix.join("pkg/tool").is_dir() && prefix.join("src/runtime").is_dir() {
                self.share(prefix, TOOLCHAIN, true);
                self.variables
                    .entry("GOROOT".into())
                    .or_insert(prefix.display().to_string());
                continue;
            }
            for part in TOOLCHAIN_PARTS.split_whitespace() {
                self.share(&prefix.join(part), TOOLCHAIN, true);
            }
        }
        // An agent that can change a link on the way must not gain what it points to.
        for shared in &mut self.shared[first..] {
            shared.route.links.extend(route.links.iter().cloned());
        }
    }

    fn hide(&mut self, path: &Path) {
        self.credentials.extend(real_path(path));
    }

    fn find_packages(&mut self) {
        let npm = self.folder("npm_config_cache", ".npm").join("_cacache");
        self.npm_cache = real_path(&npm).ok();

        let go = mirrors::go_settings(self);
        let first_of_gopath = go
            .get("GOPATH")
            .and_then(|list| env::split_paths(list).next());
        let modules = (go.get("GOMODCACHE").map(PathBuf::from)).unwrap_or_else(|| {
            (first_of_gopath.unwrap_or_else(|| self.user_home.join("go"))).join("pkg/mod")
        });
        self.go_downloads = self.share(&modules.join("cache/download"), TOOLCHAIN, false);
        for (name, value) in variables::passed(&go, Variables::new()) {
            self.variables.entry(name).or_insert(value);
        }

        let local = self.user_home.join(".local");
        for version in children(&local.join("lib")) {
            let packages = version.join("site-packages");
            if self.share(&packages, TOOLCHAIN, false).is_some() {
                self.python_packages
                    .extend(packages.strip_prefix(&local).map(Into::into));
            }
        }
    }

    fn find_instructions(&mut self, home: &Path) {
        for folder in [home, &self.folder("DSH_AGENTS_HOME", ".agents")] {
            let own = [folder.join("AGENTS.md"), folder.join("skills")];
            // People link single skills into this folder.
            let linked = children(&own[1]).filter(|skill| skill.is_symlink());
            for path in linked.chain(own.clone()) {
                self.share(&path, INSTRUCTIONS, false);
            }
            self.instructions.extend(own);
        }
    }
}

/// The real path that `path` has, or will have once it is made.
pub(super) fn real_if_made(path: PathBuf) -> PathBuf {
    let mut made = path.ancestors();
    let found =
        made.find_map(|above| Some((real_path(above).ok()?, path.strip_prefix(above).ok()?)));
    found.map_or(path.clone(), |(real, rest)| {
        real.join(rest).components().collect()
    })
}

pub(super) fn children(folder: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    entries.map(|entry| entry.path())
}

pub(super) fn name_of(path: &Path) -> &str {
    (path.file_name().and_then(|name| name.to_str())).unwrap_or_default()
}
