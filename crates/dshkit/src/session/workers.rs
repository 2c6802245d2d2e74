//! Keeps a harness's processes running, and shares sessions out among them.

use std::num::NonZero;
use std::sync::{Arc, Mutex, Weak};

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, Shared, try_join_all};
use tokio_util::task::AbortOnDropHandle;
use tracing::instrument::WithSubscriber;

use super::process::{Lease, Process};
use crate::background::{self, lock};
use crate::client::HarnessClient;
use crate::client::Link;
use crate::error::{Error, Result};
use crate::runtime::{Config, Launch};

type Startup = Shared<BoxFuture<'static, Result<Arc<Process>, Arc<Error>>>>;

/// The size and upkeep of a [`Pool`](crate::Pool).
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PoolOptions {
    /// How many processes to run. The default is one for each core, up to four.
    pub size: usize,
    /// How many turns may run at once, 64 by default. The others wait, first come first served.
    ///
    /// A turn keeps its place while its tools run, so a tool that sends to another session of the
    /// same pool needs places to spare.
    pub max_concurrent_turns: Option<usize>,
    /// Replaces a process after it has run this many turns. Off by default.
    pub recycle_after_turns: Option<u64>,
    /// Replaces a process whose resident memory is above this after a turn. The default is 2 GiB.
    pub recycle_above_bytes: Option<u64>,
}

impl Default for PoolOptions {
    fn default() -> Self {
        Self {
            size: std::thread::available_parallelism()
                .map_or(1, NonZero::get)
                .min(4),
            max_concurrent_turns: Some(64),
            recycle_after_turns: None,
            recycle_above_bytes: Some(2 << 30),
        }
    }
}

/// Whether a process that has died gets a successor.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Replacement {
    /// Its sessions go on failing with the cause of its death.
    Never,
    WhenNeeded,
}

pub(crate) struct Workers {
    pub config: Arc<Config>,
    pub launch: Arc<Launch>,
    options: PoolOptions,
    replacement: Replacement,
    state: Mutex<State>,
    this: Weak<Self>,
}

#[derive(Default)]
struct State {
    workers: Vec<Worker>,
    /// Also those that are starting, retiring or dying.
    links: Vec<Arc<Link>>,
    closed: bool,
}

/// Whether a turn may be waiting for a process, or there is time to warm it up.
#[derive(Clone, Copy, PartialEq)]
enum Urgency {
    Awaited,
    AheadOfTime,
}

struct Worker {
    startup: Startup,
    seats: Arc<()>,
    turns: u64,
    /// Waits for a successor to be ready, so that recycling never makes a turn wait.
    handover: Option<AbortOnDropHandle<()>>,
}

impl Worker {
    /// `None` while the process is starting.
    fn outcome(&self) -> Option<Result<Arc<Process>, Arc<Error>>> {
        self.startup.clone().now_or_never()
    }

    fn runs(&self, process: &Arc<Process>) -> bool {
        matches!(self.outcome(), Some(Ok(own)) if Arc::ptr_eq(&own, process))
    }

    fn is_dead(&self) -> bool {
        self.outcome()
            .is_some_and(|outcome| !outcome.is_ok_and(|process| process.is_usable()))
    }
}

async fn ready(startup: Startup) -> Result<Arc<Process>> {
    startup.await.map_err(|error| error.duplicate())
}

impl Workers {
    pub(super) fn new(
        config: Config,
        launch: Launch,
        options: PoolOptions,
        replacement: Replacement,
    ) -> Arc<Self> {
        Arc::new_cyclic(|this| Self {
            config: config.into(),
            launch: launch.into(),
            options,
            replacement,
            state: Mutex::default(),
            this: this.clone(),
        })
    }

    pub(crate) async fn warm(&self) -> Result<()> {
        let startups: Vec<Startup> = {
            let mut state = lock(&self.state);
            self.replenish(&mut state, Urgency::AheadOfTime)?;
            state
                .workers
                .iter()
                .map(|worker| worker.startup.clone())
                .collect()
        };
        try_join_all(startups.into_iter().map(ready))
            .await
            .map(drop)
    }

    /// Replaces the dead only when there is work, so a runtime that cannot start is not restarted
    /// in a loop.
    fn replenish(&self, state: &mut State, urgency: Urgency) -> Result<()> {
        if self.replacement == Replacement::WhenNeeded {
            state.workers.retain(|worker| !worker.is_dead());
        }
        while state.workers.len() < self.options.size {
            let worker = self.launch_worker(state, urgency)?;
            state.workers.push(worker);
        }
        Ok(())
    }

    fn launch_worker(&self, state: &mut State, urgency: Urgency) -> Result<Worker> {
        if state.closed {
            return Err(Error::TransportClosed("the runtime was closed".into()));
        }
        let client = HarnessClient::launch(&self.config, &self.launch)?;
        state.links.retain(|link| !link.is_gone());
        state.links.push(client.link().clone());
        let (config, launch) = (self.config.clone(), self.launch.clone());
        let greeting = async move {
            let process = Process::greet(client, &config, &launch).await?;
            if urgency == Urgency::AheadOfTime {
                process.rehearse(&config).await;
            }
            Ok(process)
        };
        let task = AbortOnDropHandle::new(background::spawn(greeting.with_current_subscriber()));
        let startup = task.map(|joined| {
            joined
                .unwrap_or_else(|error| Err(Error::Io(error.into())))
                .map_err(Arc::new)
        });
        Ok(Worker {
            startup: startup.boxed().shared(),
            seats: Arc::default(),
            turns: 0,
            handover: None,
        })
    }

    async fn hand_over(this: Weak<Self>, old: Weak<Process>, successor: Worker) {
        let started = successor.startup.clone().await.is_ok();
        let (Some(this), Some(old)) = (this.upgrade(), old.upgrade()) else {
            return;
        };
        let mut state = lock(&this.state);
        match state.workers.iter_mut().find(|worker| worker.runs(&old)) {
            Some(worker) if started => {
                *worker = successor;
                old.retiring.cancel();
            }
            Some(worker) => worker.handover = None,
            None => {}
        }
    }

    /// A place on the process that has the fewest sessions.
    pub(crate) async fn lease(&self) -> Result<Lease> {
        let (startup, _seat) = {
            let mut state = lock(&self.state);
            self.replenish(&mut state, Urgency::Awaited)?;
            let load =
                |worker: &&Worker| (worker.outcome().is_none(), Arc::strong_count(&worker.seats));
            let worker = state
                .workers
                .iter()
                .min_by_key(load)
                .expect("a pool has at least one process");
            (worker.startup.clone(), worker.seats.clone())
        };
        Ok(Lease {
            process: ready(startup).await?,
            _seat,
        })
    }

    /// Every process that has not ended.
    pub(super) fn links(&self) -> Vec<Arc<Link>> {
        lock(&self.state).links.clone()
    }

    pub(super) fn turn_ended(&self, process: &Arc<Process>) {
        let PoolOptions {
            recycle_after_turns,
            recycle_above_bytes,
            ..
        } = self.options;
        let mut state = lock(&self.state);
        let Some(index) = state.workers.iter().position(|worker| worker.runs(process)) else {
            return;
        };
        let worker = &mut state.workers[index];
        worker.turns += 1;
        let is_worn = recycle_after_turns.is_some_and(|max| worker.turns >= max)
            || recycle_above_bytes
                .is_some_and(|max| process.client.link().child.resident_bytes() > Some(max));
        if is_worn
            && worker.handover.is_none()
            && let Ok(successor) = self.launch_worker(&mut state, Urgency::AheadOfTime)
        {
            let handover = Self::hand_over(self.this.clone(), Arc::downgrade(process), successor);
            state.workers[index].handover =
                Some(AbortOnDropHandle::new(background::spawn(handover)));
        }
    }

    pub(super) fn stop_replacing(&self) {
        lock(&self.state).closed = true;
    }
}
