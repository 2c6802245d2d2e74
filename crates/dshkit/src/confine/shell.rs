//! Runs a command of the host's within a session's confinement.

use std::collections::VecDeque;
use std::io::{self, Read};
use std::path::PathBuf;
use std::process::Stdio;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use tokio::process::{Child, Command};
use tokio_util::sync::CancellationToken;

use super::Confinement;
use crate::background::{self, lock};
use crate::error::Result;
use crate::settings::{PermissionMode, Settings};

/// How long to wait for the rest of the output. Only a process that escaped can hold it open.
const LAST_OUTPUT: Duration = Duration::from_secs(2);

/// A shell command that has yet to run; see [`Confinement::shell`]. Await it to run it. Dropping
/// that future kills the command and all that it started.
#[derive(Debug)]
#[must_use = "a command runs only when it is awaited"]
pub struct Shell {
    confinement: Confinement,
    text: String,
    /// What this command gets beyond the session's grants.
    extra: Settings,
    time_limit: Option<Duration>,
    keep_bytes: usize,
}

/// How a [`Shell`] command ended.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct ShellOutput {
    /// The exit status. It is `None` if the command was killed, as it is at its time limit.
    pub status: Option<i32>,
    /// Whether it reached its time limit.
    pub timed_out: bool,
    /// The end of its stdout and stderr, in the order in which they were written.
    pub output: String,
}

impl ShellOutput {
    /// Whether it exited with status 0.
    pub fn success(&self) -> bool {
        self.status == Some(0)
    }
}

impl Shell {
    pub(super) fn new(confinement: Confinement, text: String) -> Self {
        Self {
            confinement,
            text,
            extra: Settings::default(),
            time_limit: None,
            keep_bytes: 16 << 10,
        }
    }

    /// Gives this command one more variable.
    pub fn env(mut self, name: impl Into<String>, value: impl Into<String>) -> Self {
        self.extra = self.extra.env(name, value);
        self
    }

    /// Lets this command read one more file or folder.
    pub fn read(mut self, path: impl Into<PathBuf>) -> Self {
        self.extra = self.extra.read([path]);
        self
    }

    /// Lets this command write to one more file or folder.
    pub fn write(mut self, path: impl Into<PathBuf>) -> Self {
        self.extra = self.extra.write([path]);
        self
    }

    /// Whether this command has the host's network. Default: as the session has.
    pub fn network(mut self, granted: bool) -> Self {
        self.extra.network = Some(granted);
        self
    }

    /// Kills the command once it has run for this long. Default: no limit.
    pub fn time_limit(mut self, limit: Duration) -> Self {
        self.time_limit = Some(limit);
        self
    }

    /// How much of the end of the output to keep. Default: 16 KiB.
    pub fn keep_bytes(mut self, bytes: usize) -> Self {
        self.keep_bytes = bytes;
        self
    }

    fn command(&self) -> Result<Command> {
        let Confinement { inner, mode } = &self.confinement;
        let grants = inner.grants_and(&self.extra)?;
        let folder = &inner.reach.folder.real;
        let shell: &[&str] = match cfg!(windows) {
            true => &["pwsh", "-NoProfile", "-Command"],
            false if inner.find_program("bash", &grants).is_some() => &["bash", "-c"],
            false => &["sh", "-c"],
        };
        let mut command;
        if *mode == PermissionMode::FullAccess {
            command = Command::new(shell[0]);
            command.args(&shell[1..]).current_dir(folder).env_clear();
            command
                .envs(inner.unconfined_variables())
                .envs(grants.variables);
        } else {
            let (_, line) = inner.command_line(&grants, *mode, &[])?;
            command = Command::new(&line.argv[0]);
            command.args(&line.argv[1..]).env_clear().envs(line.env);
            match line.folder_option {
                Some(option) => command.arg(option).arg(folder).current_dir("/"),
                None => command.current_dir(folder),
            };
            command.arg("--").args(shell);
        }
        command
            .arg(&self.text)
            .stdin(Stdio::null())
            .kill_on_drop(true);
        #[cfg(unix)]
        // SAFETY: the closure only makes a system call; it neither allocates nor locks.
        unsafe {
            // Away from the host's terminal, into which it could otherwise type.
            command.pre_exec(|| Ok(rustix::process::setsid().map(drop)?));
        }
        Ok(command)
    }

    /// Runs on the I/O thread, since bubblewrap ends with the thread that started it.
    async fn run(self, abandoned: CancellationToken) -> Result<ShellOutput> {
        let (shell, command) = background::unblock(|| {
            let command = self.command();
            (self, command)
        })
        .await;
        let (reader, writer) = io::pipe()?;
        let mut child = command?
            .stdout(writer.try_clone()?)
            .stderr(writer)
            .spawn()?;
        let pid = child.id();
        let tail = Arc::new(Mutex::new(VecDeque::new()));
        let kept = tail.clone();
        let reading =
            background::handle().spawn_blocking(move || keep_end(reader, &kept, shell.keep_bytes));

        let exit = background::within(
            shell.time_limit,
            abandoned.run_until_cancelled(child.wait()),
        )
        .await;
        kill_all(&mut child, pid);
        child.wait().await?;
        background::within(Some(LAST_OUTPUT), reading).await;
        let bytes = Vec::from(std::mem::take(&mut *lock(&tail)));
        Ok(ShellOutput {
            timed_out: exit.is_none(),
            status: exit.flatten().transpose()?.and_then(|status| status.code()),
            output: String::from_utf8_lossy(&bytes).into_owned(),
        })
    }
}

fn keep_end(mut reader: impl Read, tail: &Mutex<VecDeque<u8>>, most: usize) {
    let mut buffer = vec![0; 64 << 10];
    while let Ok(length @ 1..) = reader.read(&mut buffer) {
        let mut tail = lock(tail);
        tail.extend(&buffer[..length]);
        let excess = tail.len().saturating_sub(most);
        tail.drain(..excess);
    }
}

fn kill_all(child: &mut Child, _leader: Option<u32>) {
    #[cfg(unix)]
    if let Some(group) = _leader.and_then(|pid| rustix::process::Pid::from_raw(pid.cast_signed())) {
        let _ = rustix::process::kill_process_group(group, rustix::process::Signal::KILL);
    }
    let _ = child.start_kill();
}

impl IntoFuture for Shell {
    type Output = Result<ShellOutput>;
    type IntoFuture = BoxFuture<'static, Self::Output>;

    fn into_future(self) -> Self::IntoFuture {
        async move {
            let abandoned = CancellationToken::new();
            let _kills_on_drop = abandoned.clone().drop_guard();
            background::finish(self.run(abandoned)).await
        }
        .boxed()
    }
}
