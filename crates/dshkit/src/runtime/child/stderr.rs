//! The end of a runtime's stderr, in bounded memory.

use std::sync::{Mutex, MutexGuard, PoisonError};

use memchr::memmem;
use tokio::io::{AsyncRead, AsyncReadExt};
use tokio_util::sync::CancellationToken;

use crate::runtime::secrets::Secrets;

const TAIL_BYTES: usize = 8 << 10;
/// Room for the start of a URL whose password the tail begins in.
const URL_BYTES: usize = 1 << 10;

pub(super) struct Stderr {
    /// More than the tail, so that a secret which the cut falls in is still recognised.
    capacity: usize,
    kept: Mutex<Kept>,
}

#[derive(Default)]
struct Kept {
    bytes: Vec<u8>,
    awaited: Vec<(String, CancellationToken)>,
}

impl Kept {
    fn wake_watchers(&mut self) {
        self.awaited.retain(|(text, shown)| {
            if memmem::find(&self.bytes, text.as_bytes()).is_some() {
                shown.cancel();
            }
            !shown.is_cancelled()
        });
    }
}

impl Stderr {
    pub(super) fn new(secrets: &Secrets) -> Self {
        Self {
            capacity: TAIL_BYTES + secrets.longest().max(URL_BYTES),
            kept: Mutex::default(),
        }
    }

    /// Reads `pipe` to its end.
    pub(super) async fn drain(&self, mut pipe: impl AsyncRead + Unpin) {
        let mut chunk = vec![0; 64 << 10];
        while let Ok(length @ 1..) = pipe.read(&mut chunk).await {
            let mut kept = self.kept();
            kept.bytes.extend_from_slice(&chunk[..length]);
            kept.wake_watchers();
            let excess = kept.bytes.len().saturating_sub(self.capacity);
            kept.bytes.drain(..excess);
        }
    }

    pub(super) async fn shows(&self, text: &str) {
        let shown = CancellationToken::new();
        let _forget_on_drop = shown.clone().drop_guard();
        {
            let mut kept = self.kept();
            kept.awaited.push((text.into(), shown.clone()));
            kept.wake_watchers();
        }
        shown.cancelled().await;
    }

    /// The last 8 KiB, with no secret and nothing that a terminal would act on.
    pub(super) fn tail(&self, secrets: &Secrets) -> String {
        let text = String::from_utf8_lossy(&self.kept().bytes).into_owned();
        let start = (text.len().saturating_sub(TAIL_BYTES)..text.len())
            .find(|&at| text.is_char_boundary(at))
            .unwrap_or(0);
        let is_control = |c: char| c.is_control() && !matches!(c, '\n' | '\t');
        secrets
            .scrub_from(&text, start)
            .trim()
            .replace(is_control, " ")
    }

    fn kept(&self) -> MutexGuard<'_, Kept> {
        self.kept.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
