//! Enforces a table on Linux, with bubblewrap.

use std::borrow::Cow;
use std::fs::File;
use std::io::{BufRead, BufReader};
use std::os::fd::AsRawFd;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::Mutex;

use super::table::{Access, Table};
use super::variables::{Variables, steers_loader};
use super::{CommandLine, Enforced};
use crate::background::lock;

const INSTALL: &str = "Install bubblewrap";
const ALLOW: &str = "Install bubblewrap and let it create namespaces: a container needs a seccomp profile \
    that allows them, and Ubuntu an AppArmor profile for bwrap";

/// Root keeps these, or it could not work in a folder that belongs to another user. None of them
/// can change a mount, write through a read-only one, or open a file by its handle.
const ROOT_KEEPS: [&str; 3] = ["CAP_CHOWN", "CAP_DAC_OVERRIDE", "CAP_FOWNER"];

/// A bubblewrap that has been seen to work.
#[derive(Clone)]
struct Bubblewrap {
    program: PathBuf,
    /// Only root with all its rights can do without one, and then it sees every file's true owner.
    needs_user_namespace: bool,
}

/// A session's way to run commands.
pub(super) struct Sandbox {
    bubblewrap: Bubblewrap,
    nsenter: Option<PathBuf>,
    /// Made for the first command that has no network. It is `None` inside if that failed.
    loopback: Option<Option<Loopback>>,
}

/// A network namespace that lasts as long as its descriptors, so that it goes even after a kill.
struct Loopback {
    /// The start of a command line that joins it.
    enter: Vec<String>,
    _namespaces: Vec<File>,
}

impl Sandbox {
    /// `find` looks a program up where no agent can have put it. The error is a cause and a remedy.
    pub(super) fn new(find: impl Fn(&str) -> Option<PathBuf>) -> Result<Self, String> {
        let program = find("bwrap").ok_or(format!("bwrap is not on PATH. {INSTALL}"))?;
        Ok(Self {
            bubblewrap: Bubblewrap::probe(program)?,
            nsenter: find("nsenter"),
            loopback: None,
        })
    }

    /// Whether commands without the network can reach each other's servers.
    pub(super) fn shares_loopback(&mut self) -> bool {
        self.loopback().is_some()
    }

    fn loopback(&mut self) -> Option<&Loopback> {
        let make = || Loopback::new(&self.bubblewrap, self.nsenter.as_ref()?);
        self.loopback.get_or_insert_with(make).as_ref()
    }

    pub(super) fn command_line(&mut self, enforced: Enforced) -> CommandLine {
        let mut argv = Vec::new();
        let mut own = self.bubblewrap.start();
        let mut table = Cow::Borrowed(enforced.table);
        if let Some(needed) = &enforced.search_needs {
            // Most of a sandbox's cost is its mounts. Ripgrep needs few, opens no socket, and
            // leaves no process that another would have to collect.
            table = Cow::Owned(table.part_for(needed));
            own.push("--as-pid-1".into());
        } else if !enforced.network {
            match self.loopback() {
                Some(loopback) => argv.clone_from(&loopback.enter),
                None => own.push("--unshare-net".into()),
            }
        }
        argv.extend(own);
        let is_search = enforced.search_needs.is_some();
        add_mounts(&mut argv, &table, enforced.writes, is_search);
        // Only these go on the command line, where the machine's other users can read them.
        let (for_loader, env): (Variables, Variables) = enforced
            .variables
            .into_iter()
            .partition(|(name, _)| steers_loader(name));
        for (name, value) in for_loader {
            argv.extend(["--setenv".into(), name, value]);
        }
        CommandLine {
            argv,
            env,
            folder_option: Some("--chdir"),
        }
    }
}

fn add_mounts(argv: &mut Vec<String>, table: &Table, writes: bool, is_search: bool) {
    let mut add = |option: &str, paths: &[&Path]| {
        argv.push(option.into());
        argv.extend(paths.iter().map(|path| path.to_string_lossy().into_owned()));
    };
    let (root, dev, proc) = (Path::new("/"), Path::new("/dev"), Path::new("/proc"));
    let whole_machine = table.covering(root).map(|(_, entry)| entry.access);
    if let Some(access) = whole_machine {
        add(
            if writes && access == Access::Write {
                "--bind"
            } else {
                "--ro-bind"
            },
            &[root, root],
        );
    }
    if !is_search || whole_machine.is_some() {
        add("--dev", &[dev]);
    }
    add("--proc", &[proc]);
    // These are sealed last, since other entries may have to be mounted within them.
    let mut emptied = Vec::from_iter(whole_machine.is_none().then_some(root));
    for (path, entry) in table
        .entries()
        .filter(|(path, _)| ![root, dev, proc].contains(path))
    {
        let both = [&*entry.source, path];
        let is_in_private = || {
            table
                .around(path)
                .is_some_and(|(_, outer)| outer.access == Access::Private)
        };
        match entry.access {
            Access::Link if is_in_private() => {}
            Access::Link => add("--symlink", &both),
            Access::Hidden if is_in_private() || path.is_dir() => {
                add("--tmpfs", &[path]);
                emptied.push(path);
            }
            Access::Hidden if path.exists() => {
                // One file that cannot be opened would fail a whole search, so there it is empty.
                let option = if is_search { "--dev-bind" } else { "--ro-bind" };
                add(option, &["/dev/null".as_ref(), path]);
            }
            Access::Hidden => {}
            Access::Private => add("--bind", &both),
            Access::Write if writes && path.starts_with(dev) => add("--dev-bind-try", &both),
            Access::Write if writes => add("--bind-try", &both),
            Access::Write | Access::Read => add("--ro-bind-try", &both),
        }
    }
    for path in emptied {
        add("--remount-ro", &[path]);
    }
}

impl Bubblewrap {
    fn probe(program: PathBuf) -> Result<Self, String> {
        static WORKING: Mutex<Vec<Bubblewrap>> = Mutex::new(Vec::new());
        let mut working = lock(&WORKING);
        if let Some(known) = working.iter().find(|known| known.program == program) {
            return Ok(known.clone());
        }
        let mut cause = String::new();
        for needs_user_namespace in [false, true].into_iter().skip(usize::from(!is_root())) {
            let candidate = Self {
                program: program.clone(),
                needs_user_namespace,
            };
            match try_out(candidate.start(), &["--unshare-net"]) {
                Ok(()) => {
                    working.push(candidate.clone());
                    return Ok(candidate);
                }
                Err(failure) => cause = failure,
            }
        }
        Err(format!("{} failed ({cause}). {ALLOW}", program.display()))
    }

    fn start(&self) -> Vec<String> {
        let mut words = vec!["--unshare-pid", "--unshare-ipc", "--die-with-parent"];
        if is_root() {
            words.extend(self.needs_user_namespace.then_some("--unshare-user"));
            words.extend(["--cap-drop", "ALL"]);
            words.extend(
                ROOT_KEEPS
                    .into_iter()
                    .flat_map(|right| ["--cap-add", right]),
            );
        }
        let program = self.program.to_string_lossy();
        [&*program]
            .into_iter()
            .chain(words)
            .map(String::from)
            .collect()
    }
}

fn is_root() -> bool {
    rustix::process::getuid().is_root()
}

fn try_out(start: Vec<String>, options: &[&str]) -> Result<(), String> {
    let output = Command::new(&start[0])
        .args(&start[1..])
        .args(options)
        .args("--ro-bind / / --dev /dev --proc /proc -- /bin/sh -c :".split(' '))
        .output()
        .map_err(|error| error.to_string())?;
    match String::from_utf8_lossy(&output.stderr).trim() {
        _ if output.status.success() => Ok(()),
        "" => Err(output.status.to_string()),
        said => Err(said.into()),
    }
}

impl Loopback {
    /// Has bubblewrap make the namespace and bring `lo` up, and takes it over from there.
    fn new(bubblewrap: &Bubblewrap, nsenter: &Path) -> Option<Self> {
        let kinds = &["net", "user"][..=usize::from(bubblewrap.needs_user_namespace)];
        let mut maker = Command::new(&bubblewrap.program)
            .args(kinds.iter().map(|kind| format!("--unshare-{kind}")))
            .args([
                "--ro-bind",
                "/",
                "/",
                "--",
                "/bin/sh",
                "-c",
                "echo $$; read _",
            ])
            .env_clear()
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::null())
            .spawn()
            .ok()?;
        let pid = maker
            .stdout
            .take()
            .and_then(|said| BufReader::new(said).lines().next()?.ok());
        let open = |kind: &&str| File::open(format!("/proc/{}/ns/{kind}", pid.as_ref()?)).ok();
        let namespaces: Option<Vec<File>> = kinds.iter().map(open).collect();
        // This closes its stdin, at which it ends.
        maker.wait().ok()?;
        let namespaces = namespaces?;

        let mut enter = vec![
            nsenter.to_string_lossy().into_owned(),
            "--preserve-credentials".into(),
        ];
        for (kind, file) in kinds.iter().zip(&namespaces) {
            enter.push(format!(
                "--{kind}=/proc/{}/fd/{}",
                std::process::id(),
                file.as_raw_fd()
            ));
        }
        // A security module may forbid entering, and if it allows one it allows all.
        static CAN_ENTER: Mutex<bool> = Mutex::new(false);
        let mut can_enter = lock(&CAN_ENTER);
        *can_enter =
            *can_enter || try_out([enter.clone(), bubblewrap.start()].concat(), &[]).is_ok();
        can_enter.then_some(Self {
            enter,
            _namespaces: namespaces,
        })
    }
}
