//! Keeps one owner for each session id on a harness.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, Weak};

use tokio_util::sync::DropGuard;

use super::attachment::Shared;
use super::handle::Session;
use super::process::Lease;
use crate::background::{self, lock};

#[derive(Default)]
pub(super) struct Registry(Mutex<HashMap<String, Entry>>);

/// Lasts until the session has been released in the runtime, which is after its last handle goes.
struct Entry {
    shared: Arc<Shared>,
    handles: Weak<DropGuard>,
}

impl Registry {
    /// Makes `shared` the owner of its id, or returns a handle to the session that still is.
    pub(super) fn claim(&self, mut shared: Shared) -> Result<Session, Session> {
        let mut entries = lock(&self.0);
        if let Some(entry) = entries.get(&shared.id) {
            match entry.handles.upgrade() {
                Some(handles) if !entry.shared.closed.is_cancelled() => {
                    return Err(Session {
                        shared: entry.shared.clone(),
                        _closes_on_drop: handles,
                    });
                }
                _ => shared.predecessor = Some(entry.shared.released.clone()),
            }
        }
        let shared = Arc::new(shared);
        let handles = Arc::new(shared.closed.clone().drop_guard());
        entries.insert(
            shared.id.clone(),
            Entry {
                shared: shared.clone(),
                handles: Arc::downgrade(&handles),
            },
        );
        background::spawn(release_when_closed(shared.clone()));
        Ok(Session {
            shared,
            _closes_on_drop: handles,
        })
    }

    /// The process that a session is open on, if it is.
    pub(super) async fn lease_of(&self, id: &str) -> Option<Lease> {
        let shared = lock(&self.0).get(id)?.shared.clone();
        shared.current_lease().await
    }
}

async fn release_when_closed(shared: Arc<Shared>) {
    shared.closed.cancelled().await;
    shared.detach().await;
    let mut entries = lock(&shared.core.registry.0);
    if entries
        .get(&shared.id)
        .is_some_and(|entry| Arc::ptr_eq(&entry.shared, &shared))
    {
        entries.remove(&shared.id);
    }
    shared.released.cancel();
}
