//! The one thread that owns every runtime's pipes, timers and teardown.
//!
//! None of that runs on the caller's executor, so a blocked callback stalls no other session, and
//! dropping a handle cleans up even after the caller's executor is gone.

use std::sync::LazyLock;

use tokio::runtime::{Builder, Handle};
use tokio::task::JoinHandle;

static HANDLE: LazyLock<Handle> = LazyLock::new(|| {
    let runtime = Builder::new_current_thread()
        .enable_all()
        .build()
        .expect("the system refused an event loop");
    let handle = runtime.handle().clone();
    std::thread::Builder::new()
        .name("dshkit".into())
        .spawn(move || runtime.block_on(std::future::pending::<()>()))
        .expect("the system refused a thread");
    handle
});

pub(crate) fn handle() -> &'static Handle {
    &HANDLE
}

pub(crate) fn spawn<F>(future: F) -> JoinHandle<F::Output>
where
    F: Future<Output: Send> + Send + 'static,
{
    HANDLE.spawn(future)
}
