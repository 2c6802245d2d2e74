//! Runs a turn from the queue to its one result, whether or not anybody is reading.

use std::future::pending;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use serde::Deserialize;
use serde_json::Value;
use tokio::runtime::Handle;
use tokio::sync::watch;
use tokio::time::{Instant, sleep_until, timeout};
use tokio_util::sync::CancellationToken;
use tracing::instrument::WithSubscriber;

use super::answer::{ApprovalAnswer, approvals_outlast, clear_approvals};
use super::context::{StockTurn, StockWire};
use super::feed::{Feed, Update};
use super::process::{Process, needs_bridge};
use super::rounds::{Judges, Rounds};
use super::state::SessionState;
use crate::background::{self, lock};
use crate::error::{Error, Result};
use crate::host::{ExpectedOutput, REMINDER, Tool, TurnScope, Validator};
use crate::limits::Tally;
use crate::protocol::bridge::{AnsweredCall, Cancel, Done, Prompt};
use crate::protocol::refusal::{RefusalCode, disk_error};
use crate::protocol::{ContentBlock, Spending, Topic, check_prompt};
use crate::queue::{self, Bound, Receiver};
use crate::settings::Settings;

/// How long a stopped turn's result waits for the runtime to confirm that the work has ended,
/// and how long any result waits for the `on_usage` handlers.
const STOP_GRACE: Duration = Duration::from_secs(5);

/// A turn that has not started.
pub(super) struct Plan {
    pub state: Arc<SessionState>,
    pub turn_id: u64,
    pub cancelled: CancellationToken,
    pub was_cancel_called: Arc<AtomicBool>,
    pub running: watch::Sender<Option<Running>>,
    pub tally: Tally,
    /// `None` to go on from the history.
    pub content: Option<Vec<ContentBlock>>,
    pub answer: Option<ApprovalAnswer>,
    /// Whether the turn only asks for the typed answer of the one before it.
    pub is_reminder: bool,
    /// The turn's own settings.
    pub settings: Settings,
    pub deadline: Option<Duration>,
    /// The check of a Rust type's answer, which goes before `output_schema`.
    pub output: Option<Result<Validator, String>>,
    /// Whether to report notifications instead of events.
    pub raw: bool,
}

/// A turn whose prompt is with the agent.
#[derive(Clone)]
pub(super) struct Running {
    pub process: Arc<Process>,
    pub settings: Arc<Settings>,
}

struct Driver {
    plan: Plan,
    /// The turn's settings, over the session's.
    settings: Arc<Settings>,
    started_at: Instant,
    expected: Option<Arc<ExpectedOutput>>,
    scope: TurnScope,
}

pub(super) fn start(plan: Plan) -> Receiver<Update> {
    let state = plan.state.clone();
    let (updates, receiver) = queue::channel(Bound::Bytes(state.context.limits().max_queue_bytes));
    if state.closed.is_cancelled() {
        updates.end(Some(Error::SessionClosed(state.id.clone())));
        return receiver;
    }
    let settings = plan.settings.clone().over(&state.settings());
    let mut feed = Feed::new(
        &state.id,
        &settings,
        updates,
        state.journals.begin(state.context.limits().max_queue_bytes),
        plan.raw,
        plan.cancelled.clone(),
    );
    let mut driver = Driver {
        scope: TurnScope::new(plan.cancelled.clone(), Handle::try_current().ok()),
        plan,
        settings: Arc::new(settings),
        started_at: Instant::now(),
        expected: None,
    };
    let drive = async move {
        if let Err(error) = driver.drive(&mut feed).await {
            driver.plan.running.send_replace(None);
            feed.fail(error);
        }
    };
    background::spawn(drive.with_current_subscriber());
    receiver
}

impl Driver {
    /// An error means that the prompt was never sent. After that, the feed is given the result.
    async fn drive(&mut self, feed: &mut Feed) -> Result<()> {
        let state = self.plan.state.clone();
        self.plan.settings.check()?;
        if self.plan.settings.of_session() != Settings::default() {
            let problem = "a turn was given settings that only a session can have";
            return Err(Error::Config(problem.into()));
        }
        if let Some(content) = &self.plan.content {
            check_prompt(content, state.context.limits().max_prompt_bytes)?;
        }
        let schema = self.settings.output_schema.clone();
        let output = self
            .plan
            .output
            .take()
            .or_else(|| schema.map(Validator::new));
        self.expected = output
            .transpose()
            .map_err(Error::Config)?
            .map(ExpectedOutput::new);

        let admission = async {
            if let Some(answer) = &self.plan.answer {
                answer.check(&state).await?;
            }
            let place = state.turn_queue.lock().await;
            let slot = match &state.context.turn_slots {
                Some(slots) => slots.acquire().await.ok(),
                None => None,
            };
            let process = state.attach().await?.process;
            let has_images = self
                .plan
                .content
                .iter()
                .flatten()
                .any(ContentBlock::is_image);
            process.check_images(&self.settings, has_images).await?;
            Ok((place, slot, process))
        };
        let (_place, _slot, process) = self.unless_interrupted(admission).await?;

        // The session is open now, so the restrictions of its record are known.
        self.settings = Arc::new(self.plan.settings.clone().over(&state.settings()));

        let _watched = process.client.link().watch();
        feed.listen(&process.client);
        match state.context.stock {
            None => {
                let (id, tally) = (Some(self.plan.turn_id), self.plan.tally.clone());
                let settings = self.settings.clone();
                let _metered = state.meter.begin(id, settings, tally, self.scope.clone())?;
                let answered = self.settle_approvals(&process).await?;
                self.drive_bridged(&process, feed, answered).await;
            }
            Some(wire) => {
                self.check_stock()?;
                self.drive_stock(wire, &process, feed).await;
            }
        }
        state.context.workers.turn_ended(&process);
        Ok(())
    }

    async fn unless_interrupted<T>(&self, work: impl Future<Output = Result<T>>) -> Result<T> {
        let deadline = async {
            let limit = self.plan.deadline?;
            sleep_until(self.started_at.checked_add(limit)?).await;
            Some(Error::DeadlineExceeded(limit))
        };
        let given_up = async { Some(self.expected.as_ref()?.given_up().await) };
        tokio::select! {
            biased;
            () = self.plan.cancelled.cancelled() => Err(self.scope.cause()),
            Some(error) = deadline => Err(error),
            Some(error) = given_up => Err(error),
            result = work => result.map_err(|error| match self.plan.cancelled.is_cancelled() {
                // A cancel from another thread can fail the work before it is seen above.
                true => self.scope.cause(),
                false => error,
            }),
        }
    }

    /// Uses up the approval that this turn answers, if any, and lets the others lapse.
    async fn settle_approvals(&self, process: &Process) -> Result<Option<AnsweredCall>> {
        let state = &self.plan.state;
        let (answered, grants) = match &self.plan.answer {
            Some(answer) => Some(answer.spend(state, process).await?).unzip(),
            None => (None, None),
        };
        clear_approvals(state).await?;
        state.host.approver.begin_turn(grants.unwrap_or_default());
        Ok(answered)
    }

    async fn drive_bridged(
        &self,
        process: &Arc<Process>,
        feed: &mut Feed,
        answered: Option<AnsweredCall>,
    ) {
        let state = &self.plan.state;
        let mut tools = lock(&state.tools).clone();
        tools.extend(self.expected.as_ref().map(ExpectedOutput::tool));
        let reminder = self
            .plan
            .is_reminder
            .then(|| vec![ContentBlock::text(REMINDER)]);
        let prompt = Prompt {
            session_id: state.id.clone(),
            turn_id: self.plan.turn_id,
            content: self.plan.content.clone().or(reminder).unwrap_or_default(),
            from_user: self.plan.content.is_some(),
            model: (&*self.settings).into(),
            tools: tools.iter().map(Tool::definition).collect(),
            instructions: self.settings.prompt().map(Into::into),
            needs_verdict: None,
            answered,
        };
        state.host.begin_turn(tools, self.scope.clone());

        let recorded = async {
            state.storage.begin_turn(self.settings.checkpoints).await?;
            let output = self.converse(process, feed, prompt).await?;
            feed.transcript.changed_files = state.storage.end_turn().await?;
            Ok(output)
        };
        let result = self.unless_interrupted(recorded).await;
        self.plan.running.send_replace(None);
        match result {
            Ok(output) => {
                // A runtime that is shutting down aborts the turn, as dropping it would have.
                let aborted = feed.was_aborted().then_some(Error::Cancelled);
                self.end_approvals(aborted.as_ref()).await;
                self.settle().await;
                feed.finish(output);
            }
            Err(error) => self.stop(process, feed, error).await,
        }
        state.host.end_turn();
    }

    /// Lets the count of the turn's last request come before its result.
    async fn settle(&self) {
        let _ = timeout(STOP_GRACE, self.plan.tally.settled()).await;
    }

    /// Lets the calls that still wait lapse, unless the turn ended so that they stay answerable.
    async fn end_approvals(&self, error: Option<&Error>) {
        let was_cancel_called = self.plan.was_cancel_called.load(Ordering::Acquire);
        if !error.is_some_and(|error| approvals_outlast(error, was_cancel_called))
            && let Err(error) = clear_approvals(&self.plan.state).await
        {
            tracing::warn!(%error, "the approvals of a turn that has ended are still stored");
        }
    }

    /// Prompts, and then reminds for as long as a typed answer is owed. Returns that answer.
    async fn converse(
        &self,
        process: &Arc<Process>,
        feed: &mut Feed,
        mut prompt: Prompt,
    ) -> Result<Option<Value>> {
        let state = &self.plan.state;
        let mut rounds = Rounds::new(Judges {
            state,
            settings: &self.settings,
            scope: &self.scope,
            expected: self.expected.as_deref(),
        });
        prompt.needs_verdict = Some(rounds.has_hooks());
        loop {
            process.call(&prompt).await?;
            self.read_until_quiet(process, feed, &mut rounds).await?;
            state.mark_stored().await;
            let Some(expected) = self.expected.as_ref().filter(|_| !feed.has_failed()) else {
                return Ok(None);
            };
            if let Some(output) = expected.take() {
                return Ok(Some(output));
            }
            prompt.content = vec![ContentBlock::text(expected.reminder()?)];
            prompt.from_user = false;
            prompt.answered = None;
        }
    }

    async fn read_until_quiet(
        &self,
        process: &Arc<Process>,
        feed: &mut Feed,
        rounds: &mut Rounds<'_>,
    ) -> Result<()> {
        #[derive(Deserialize)]
        struct Quiet {
            seq: u64,
            error: Option<String>,
            code: Option<RefusalCode>,
        }
        let mut stopping = false;
        loop {
            let notice = rounds.next(process, feed).await?;
            match notice.topic {
                Topic::Started => {
                    feed.transcript.begin(&notice)?;
                    feed.begin();
                    self.mark_running(process);
                }
                Topic::Quiet => {
                    let Quiet { seq, error, code } = notice.parse()?;
                    feed.transcript.expect_seq(seq);
                    feed.pause()?;
                    return error.map_or(Ok(()), |error| match code {
                        Some(RefusalCode::Disk) => Err(disk_error(&error)),
                        Some(RefusalCode::Lapsed) => Err(Error::ApprovalNotFound(error)),
                        _ => Err(Error::protocol(format!("the bridge failed: {error}"))),
                    });
                }
                _ => feed.take_in(notice)?,
            }
            // A subagent's end would wake the failed agent, whose reaction would pass for an answer.
            if feed.note_failure() && feed.transcript.live_subagents > 0 && !stopping {
                stopping = true;
                self.cancel_in_runtime(process).await?;
            }
        }
    }

    fn mark_running(&self, process: &Arc<Process>) {
        let running = Running {
            process: process.clone(),
            settings: self.settings.clone(),
        };
        self.plan.running.send_replace(Some(running));
    }

    /// Answered once the session tree is at rest.
    async fn cancel_in_runtime(&self, process: &Process) -> Result<Done> {
        let session_id = self.plan.state.id.clone();
        process.call(&Cancel { session_id }).await
    }

    /// Ends the work in the runtime. The session's next turn waits for that, however long it takes.
    async fn stop(&self, process: &Process, feed: &mut Feed, error: Error) {
        // Tells pending handlers, and holds their answers back.
        self.plan.cancelled.cancel();
        let mut stopped = pin!(async {
            let _ = self.cancel_in_runtime(process).await;
            self.plan.state.storage.end_failed_turn().await;
        });
        // A runtime that has died or broken the protocol would not confirm.
        let was_asked_for = matches!(
            error,
            Error::Cancelled
                | Error::DeadlineExceeded(_)
                | Error::StepLimit(_)
                | Error::BudgetExceeded { .. }
                | Error::InvalidInput(_)
                | Error::InvalidOutput(_)
                | Error::AwaitingApproval(_)
        );
        let confirmed = timeout(
            if was_asked_for {
                STOP_GRACE
            } else {
                Duration::ZERO
            },
            &mut stopped,
        )
        .await;
        if was_asked_for {
            feed.drain();
        }
        self.end_approvals(Some(&error)).await;
        let end = async {
            self.settle().await;
            feed.fail(error);
        };
        let rest = async {
            if confirmed.is_err() {
                stopped.await;
            }
        };
        tokio::join!(end, rest);
    }

    fn check_stock(&self) -> Result<()> {
        let plan = &self.plan;
        let has_settings = plan.settings != Settings::default() || plan.deadline.is_some();
        let has_files = plan
            .content
            .iter()
            .flatten()
            .any(|block| matches!(block, ContentBlock::FileData { .. }));
        if has_settings || self.expected.is_some() || plan.content.is_none() {
            Err(needs_bridge("a turn with settings of its own"))
        } else if has_files {
            Err(needs_bridge("uploading a file"))
        } else {
            Ok(())
        }
    }

    /// The stock wire cannot cancel, so the turn keeps its place until the agent is idle.
    async fn drive_stock(&self, wire: &dyn StockWire, process: &Arc<Process>, feed: &mut Feed) {
        let state = &self.plan.state;
        self.mark_running(process);
        let updates = feed.updates();
        let refuse_cancel = async {
            self.plan.cancelled.cancelled().await;
            updates.end(Some(needs_bridge("cancelling a turn")));
            pending().await
        };
        let content = self.plan.content.as_deref().unwrap_or_default();
        let exchange = wire.turn(state.stock_request(process), StockTurn { content, feed });
        let result = tokio::select! {
            biased;
            result = exchange => result,
            never = refuse_cancel => never,
        };
        self.plan.running.send_replace(None);
        // These requests pass no meter, so the log is all that tells of them.
        self.plan.tally.add(Spending {
            steps: feed.transcript.steps,
            usage: feed.transcript.usage,
            is_incomplete: false,
        });
        match result {
            Ok(()) => feed.finish(None),
            Err(error) => feed.fail(error),
        }
    }
}
