//! Who is using each session, and how long an unused one stays open.

use std::collections::{HashMap, VecDeque};
use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use tokio::sync::OwnedMutexGuard;
use tokio_util::sync::{CancellationToken, DropGuard};

use super::ChatOptions;
use super::conversation::Conversation;
use super::stream::AbortWatch;

/// Lives as long as a call uses it, waits for it, or a timer guards its conversation.
type Slot = tokio::sync::Mutex<Option<Resting>>;

struct Resting {
    conversation: Conversation,
    _leave_shelf: DropGuard,
    _stop_timer: DropGuard,
    _abort: Option<AbortWatch>,
}

/// The sole right to use one session id.
pub(super) struct Lease {
    id: String,
    slot: OwnedMutexGuard<Option<Resting>>,
}

impl Lease {
    pub fn id(&self) -> &str {
        &self.id
    }

    /// The open conversation, if there is one. It goes on resting unless it is taken.
    pub fn conversation(&mut self) -> Option<&mut Conversation> {
        self.slot.as_mut().map(|resting| &mut resting.conversation)
    }

    pub fn take(&mut self) -> Option<Conversation> {
        self.slot.take().map(|resting| resting.conversation)
    }
}

/// Resting conversations of one kind, oldest first. Each token ends one's rest.
struct Shelf {
    timeout: Duration,
    capacity: usize,
    rests: Mutex<VecDeque<CancellationToken>>,
}

impl Shelf {
    fn new(timeout: Duration, capacity: usize) -> Self {
        Self {
            timeout,
            capacity,
            rests: Mutex::default(),
        }
    }

    fn add(&self) -> CancellationToken {
        let rest = CancellationToken::new();
        let mut rests = self.rests.lock().expect("nothing panics under this lock");
        rests.retain(|rest| !rest.is_cancelled());
        rests.push_back(rest.clone());
        if rests.len() > self.capacity {
            rests[0].cancel();
        }
        rest
    }
}

impl Drop for Shelf {
    fn drop(&mut self) {
        let rests = self.rests.get_mut().into_iter().flatten();
        rests.for_each(|rest| rest.cancel());
    }
}

pub(super) struct Registry {
    slots: Mutex<HashMap<String, Weak<Slot>>>,
    idle: Shelf,
    parked: Shelf,
}

impl Registry {
    pub fn new(options: &ChatOptions) -> Self {
        Self {
            slots: Mutex::default(),
            idle: Shelf::new(options.idle_timeout, options.max_idle_sessions),
            parked: Shelf::new(options.parked_timeout, options.max_parked_turns),
        }
    }

    pub async fn wait_for(&self, id: &str) -> Lease {
        let slot = self.slot(id).lock_owned().await;
        Lease {
            id: id.into(),
            slot,
        }
    }

    pub fn try_lease(&self, id: &str) -> Option<Lease> {
        let slot = self.slot(id).try_lock_owned().ok()?;
        Some(Lease {
            id: id.into(),
            slot,
        })
    }

    /// Keeps a conversation open for its next call. It closes when its time is up, when newer ones
    /// need its place, or when the call that parked it is aborted.
    pub fn rest(&self, mut lease: Lease, conversation: Conversation, abort: Option<AbortWatch>) {
        let shelf = match conversation.run {
            Some(_) => &self.parked,
            None => &self.idle,
        };
        let (timeout, over) = (shelf.timeout, shelf.add());
        let taken = CancellationToken::new();
        let aborted = abort
            .as_ref()
            .map(|it| it.aborted.clone())
            .unwrap_or_default();
        *lease.slot = Some(Resting {
            conversation,
            _leave_shelf: over.clone().drop_guard(),
            _stop_timer: taken.clone().drop_guard(),
            _abort: abort,
        });
        let slot = OwnedMutexGuard::mutex(&lease.slot).clone();
        tokio::spawn(async move {
            tokio::select! {
                () = tokio::time::sleep(timeout) => over.cancel(),
                () = aborted.cancelled() => over.cancel(),
                () = over.cancelled() => {}
            }
            let Some(mut slot) = taken.run_until_cancelled(slot.lock()).await else {
                return;
            };
            if let Some(resting) = slot.take_if(|_| !taken.is_cancelled()) {
                resting.conversation.close().await;
            }
        });
    }

    fn slot(&self, id: &str) -> Arc<Slot> {
        let mut slots = self.slots.lock().expect("nothing panics under this lock");
        slots.get(id).and_then(Weak::upgrade).unwrap_or_else(|| {
            slots.retain(|_, slot| slot.strong_count() > 0);
            let slot = Arc::default();
            slots.insert(id.into(), Arc::downgrade(&slot));
            slot
        })
    }
}
