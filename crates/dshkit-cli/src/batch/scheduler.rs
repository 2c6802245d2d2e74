//! Starts attempts as fast as the endpoint allows, and decides what each one's end means.

use std::collections::VecDeque;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use dshkit::{FailureKind, Settings};
use tokio::sync::mpsc;
use tokio::task::JoinSet;
use tokio::time::{Instant, interval, sleep_until};

use super::attempt::{Attempt, Ended, Report, Shared};
use super::outage::Outage;
use super::progress::Progress;
use super::tasks::Tasks;
use super::throttle::Throttle;
use crate::error::{Cause, Error, Exit, Result};
use crate::results::{Line, Outcome, ResultFile};
use crate::{output, stop};

/// How often an attempt may fail while others succeed before the fault is taken for its own.
const MAX_STRIKES: u32 = 3;
const WAIT_AFTER_REFUSAL: Duration = Duration::from_secs(2);

/// An attempt that has no result yet.
#[derive(Clone, Copy)]
pub struct Pending {
    task: usize,
    number: u32,
    strikes: u32,
    /// The endpoint has answered it with an error.
    was_refused: bool,
    /// How many replies the batch had had when this last failed.
    replies_then: u64,
}

impl Pending {
    pub fn new(task: usize, number: u32) -> Self {
        Self {
            task,
            number,
            strikes: 0,
            was_refused: false,
            replies_then: 0,
        }
    }
}

/// Whose fault an error is.
enum Fault {
    Task,
    /// Every task would fail the same way, until a person mends it.
    Lasting,
    RateLimit,
    /// The endpoint is down, or fails on this task alone.
    Endpoint {
        was_reached: bool,
    },
    /// The process died. A new one takes its place.
    Runtime,
}

impl Fault {
    fn of(error: &Error, ended: &Ended) -> Self {
        let failure = error.cause.as_ref();
        match failure.map(|failure| (failure.kind, failure.status)) {
            Some((_, Some(403))) if ended.has_own_model => Self::Task,
            _ if error.exit == Exit::Account || is_disk_unusable(error) => Self::Lasting,
            Some((FailureKind::RateLimit, _)) => Self::RateLimit,
            Some((FailureKind::Server, _) | (_, Some(408))) => Self::Endpoint { was_reached: true },
            Some((FailureKind::Connection, _)) => Self::Endpoint { was_reached: false },
            // A wrong address or model, or a proxy that wants a sign-in.
            Some((_, Some(300..400 | 403..=405 | 407 | 410))) if !ended.has_own_model => {
                Self::Lasting
            }
            _ if error.exit != Exit::Runtime => Self::Task,
            _ if ended.failed_to_open
                || matches!(error.kind, "io" | "no_sandbox" | "copy_failed") =>
            {
                Self::Lasting
            }
            _ => Self::Runtime,
        }
    }
}

/// The runtime and git pass on only the system's words for this.
fn is_disk_unusable(error: &Error) -> bool {
    let quotes_others = |cause: &Cause| {
        cause.status.is_some() || ["OUT_OF_ROUNDS", "STOP_HOOK"].contains(&cause.code.as_str())
    };
    let is_from_outside =
        error.kind == "setup_failed" || error.cause.as_ref().is_some_and(quotes_others);
    let message = error.message.to_lowercase();
    let signs = [
        "enospc",
        "edquot",
        "no space left",
        "disk quota",
        "not enough space",
    ];
    !is_from_outside && signs.iter().any(|sign| message.contains(sign))
}

pub struct Scheduler {
    pub tasks: Tasks,
    pub queue: VecDeque<Pending>,
    pub throttle: Throttle,
    pub outage: Outage,
    pub results: ResultFile,
    pub progress: Progress,
    /// Once set, running attempts may finish, but no other starts.
    pub stopped_by: Option<Error>,
}

impl Scheduler {
    pub async fn run(
        &mut self,
        shared: &Arc<Shared>,
        mut reports: mpsc::UnboundedReceiver<Report>,
    ) -> Result<()> {
        self.progress.refresh();
        shared.pool.warm().await?;

        let mut options_are_sound = false;
        let mut running = JoinSet::new();
        let mut clock = interval(Duration::from_secs(1));
        while !running.is_empty() || (!self.queue.is_empty() && self.stopped_by.is_none()) {
            let pause = self.throttle.pause().max(self.outage.pause());
            let refusal = || shared.budget.as_ref()?.refusal();
            if let Some(refusal) = refusal().filter(|_| !self.queue.is_empty()) {
                self.stop(refusal);
            }
            while pause.is_none()
                && let Some(pending) = self.admit(running.len())
            {
                let (task, generation) =
                    (self.tasks.get(pending.task)?, self.throttle.generation());
                let attempt = Attempt::new(task, pending.number, generation, &shared.agent);
                let shared = shared.clone();
                running.spawn(async move { (pending, generation, attempt.run(&shared).await) });
            }
            if running.is_empty() && self.stopped_by.is_some() {
                break;
            }
            tokio::select! {
                biased;
                // A scheduler signals the runtimes too, and their end is no failure of a task.
                reason = stop::requested() => return Err(reason),
                Some(report) = reports.recv() => self.hear(report),
                Some(joined) = running.join_next() => {
                    let (pending, generation, ended) = joined.map_err(io::Error::from)?;
                    if ended.failed_to_open && !options_are_sound && self.stopped_by.is_none() {
                        // A mistake on the command line is one error, not a failure of every task.
                        let session = shared.agent.session(&shared.pool);
                        shared.agent.open(session).await?.close().await?;
                        options_are_sound = true;
                    }
                    self.settle(pending, generation, &ended)?;
                    if running.is_empty() && self.has_only_refused() {
                        self.probe(shared).await;
                    }
                }
                () = sleep_until(pause.unwrap_or_else(Instant::now)), if pause.is_some() => {}
                _ = clock.tick() => self.progress.refresh(),
            }
        }
        Ok(())
    }

    /// Whether no other attempt is left whose success would show that the endpoint is up.
    fn has_only_refused(&self) -> bool {
        let is_waiting = self.outage.is_down() && self.stopped_by.is_none();
        is_waiting && !self.queue.is_empty() && self.queue.iter().all(|it| it.was_refused)
    }

    /// Stands in for such an attempt, with the smallest of requests.
    async fn probe(&mut self, shared: &Shared) {
        let Settings {
            provider,
            model,
            base_url,
            api,
            api_key,
            prices,
            ..
        } = shared.agent.settings();
        let mut endpoint = Settings::default().ephemeral(true).max_tokens(16);
        (endpoint.provider, endpoint.model, endpoint.prices) = (provider, model, prices);
        (endpoint.base_url, endpoint.api, endpoint.api_key) = (base_url, api, api_key);
        let mut session = shared
            .pool
            .session()
            .settings(endpoint)
            .allow_tools([""; 0]);
        if let Some(budget) = &shared.budget {
            session = session.shared_budget(&budget.shared);
        }
        if let Ok(session) = session.project_instructions(false).open().await
            && let Ok(reply) = shared.agent.timed(session.send("Say OK.")).await
        {
            self.progress.usage += reply.usage;
            self.outage.got_reply();
        }
    }

    fn admit(&mut self, running: usize) -> Option<Pending> {
        let limit = if self.outage.is_down() {
            1
        } else {
            self.throttle.limit()
        };
        let has_room = self.stopped_by.is_none() && running < limit;
        self.queue.pop_front_if(|_| has_room)
    }

    fn hear(&mut self, report: Report) {
        match report {
            Report::Replied => self.outage.got_reply(),
            Report::Warning(message) => self.progress.warn_once(message),
            Report::Used(usage) => self.progress.usage += usage,
            Report::RateLimited { generation, wait } => {
                if self.throttle.refused(generation, wait) {
                    let limit = output::count(self.throttle.limit(), "task");
                    (self.progress).warn(&format!("HTTP 429: slowing down to {limit} at once"));
                }
            }
        }
    }

    fn settle(&mut self, mut pending: Pending, generation: u64, ended: &Ended) -> Result<()> {
        if ended.ran_out_of_money {
            self.queue.push_front(pending);
            return Ok(());
        }
        let Outcome::Failed(failed) = &ended.line.outcome else {
            self.throttle.succeeded(generation);
            return self.record(&ended.line);
        };
        let error = &failed.error;
        let may_wait = match Fault::of(error, ended) {
            Fault::Task => return self.record(&ended.line),
            Fault::Lasting => {
                self.stop(error.clone());
                return Ok(());
            }
            Fault::Runtime => {
                pending.strikes += 1;
                true
            }
            Fault::RateLimit => {
                let wait = WAIT_AFTER_REFUSAL;
                self.hear(Report::RateLimited { generation, wait });
                self.outage.failed(true)
            }
            Fault::Endpoint { was_reached } => {
                pending.strikes += u32::from(self.outage.replies() > pending.replies_then);
                pending.replies_then = self.outage.replies();
                pending.was_refused = was_reached;
                if !self.outage.is_down() {
                    (self.progress).warn(&format!("waiting for the endpoint: {}", error.message));
                }
                self.outage.back_off();
                self.outage.failed(was_reached)
            }
        };
        if !may_wait {
            self.stop(
                error
                    .clone()
                    .advise("It did not pass in time; --max-wait sets how long to wait."),
            );
        }
        if !ended.can_repeat || pending.strikes >= MAX_STRIKES {
            return self.record(&ended.line);
        }
        // Soon, while there are other tasks to compare it with, but not before all of them.
        self.queue.insert(self.queue.len().min(1), pending);
        Ok(())
    }

    pub fn stop(&mut self, mut error: Error) {
        // Status 1 would say that the batch is complete, with failures in it.
        if error.exit == Exit::Failed {
            error.exit = Exit::Runtime;
        }
        self.stopped_by.get_or_insert(error);
    }

    fn record(&mut self, line: &Line) -> Result<()> {
        let status = self.results.append(line)?;
        let name = self.progress.name(line);
        if let Outcome::Failed(failed) = &line.outcome {
            self.progress
                .warn(&format!("{name}: {}", failed.error.message));
        }
        if let Some(path) = line.patch_omits.first() {
            (self.progress).warn(&format!(
                "{name}: the patch omits {path}, which is too large or unreadable"
            ));
        }
        self.progress.count(status);
        Ok(())
    }
}
