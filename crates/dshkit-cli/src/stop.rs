//! Requests to stop: Ctrl-C, SIGTERM, and a reader of stdout who has left.

use std::io;
use std::time::Duration;

use tokio::sync::SetOnce;

use crate::error::{Error, Exit, Result};

/// How long an orderly stop may take. After any exit, the runtime still ends its tools and itself.
const GRACE: Duration = Duration::from_secs(10);

static REASON: SetOnce<Error> = SetOnce::const_new();

/// The first reason stands.
fn request(reason: Error) {
    let _ = REASON.set(reason);
}

/// Waits for a request to stop, and gives the error to end with.
pub async fn requested() -> Error {
    REASON.wait().await.clone()
}

/// Runs `work`, and drops it on a request to stop.
pub async fn stoppable<T, E: Into<Error>>(work: impl Future<Output = Result<T, E>>) -> Result<T> {
    tokio::select! {
        biased;
        reason = requested() => Err(reason),
        result = work => result.map_err(Into::into),
    }
}

/// [`stoppable`] for work that blocks, such as reading a pipe.
pub async fn stoppable_blocking<T: Send + 'static>(
    work: impl FnOnce() -> Result<T> + Send + 'static,
) -> Result<T> {
    let joined = async {
        tokio::task::spawn_blocking(work)
            .await
            .map_err(io::Error::from)
    };
    stoppable(joined).await?
}

/// Turns the first signal into a request to stop. A second one exits at once.
pub fn on_signals() -> io::Result<()> {
    let (mut interrupt, mut terminate) = listen()?;
    tokio::spawn(async move {
        let mut next_signal = async || {
            tokio::select! {
                _ = interrupt.recv() => Exit::Interrupted,
                _ = terminate.recv() => Exit::Terminated,
            }
        };
        let exit = next_signal().await;
        request(Error::new(exit, "cancelled", "Cancelled."));
        let _ = tokio::time::timeout(GRACE, next_signal()).await;
        std::process::exit(exit as i32);
    });
    Ok(())
}

/// Notices that stdout's reader has left even while there is nothing to write. Elsewhere than on
/// Unix, the next write notices.
pub fn on_closed_stdout() {
    #[cfg(unix)]
    std::thread::spawn(|| {
        use rustix::event::{PollFd, PollFlags, poll};
        let stdout = io::stdout();
        let mut watched = [PollFd::new(&stdout, PollFlags::empty())];
        let _ = rustix::io::retry_on_intr(|| poll(&mut watched, None));
        if (watched[0].revents()).intersects(PollFlags::ERR | PollFlags::HUP) {
            request(Error::closed_pipe());
        }
    });
}

/// SIGHUP is left alone, because a handler would undo `nohup`.
#[cfg(unix)]
fn listen() -> io::Result<(tokio::signal::unix::Signal, tokio::signal::unix::Signal)> {
    use tokio::signal::unix::{SignalKind, signal};
    Ok((
        signal(SignalKind::interrupt())?,
        signal(SignalKind::terminate())?,
    ))
}

#[cfg(windows)]
fn listen() -> io::Result<(
    tokio::signal::windows::CtrlC,
    tokio::signal::windows::CtrlBreak,
)> {
    use tokio::signal::windows::{ctrl_break, ctrl_c};
    Ok((ctrl_c()?, ctrl_break()?))
}
