//! Runs a turn from the queue to its one result, whether or not anybody is reading.

use std::future::pending;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use serde::Deserialize;
use serde_json::{Value, json};
use tokio::runtime::Handle;
use tokio::sync::watch;
use tokio::time::{Instant, sleep_until, timeout};
use tokio_util::sync::CancellationToken;
use tracing::instrument::WithSubscriber;

use super::attachment::{Shared, check_images};
use super::feed::{Feed, Update};
use super::options::{Call, Instructions};
use super::process::Process;
use super::stock::is_receipt;
use crate::background::{self, lock};
use crate::error::{Error, Result};
use crate::host::{ExpectedOutput, Schema, Tool};
use crate::protocol::{ContentBlock, Topic, check_prompt};
use crate::queue::{self, Bound, Receiver};

/// How long a stopped turn's result waits for the runtime to confirm that the work has ended.
const STOP_GRACE: Duration = Duration::from_secs(5);

/// A turn that has not started.
pub(super) struct Plan {
    pub shared: Arc<Shared>,
    pub turn_id: u64,
    pub cancelled: CancellationToken,
    pub running: watch::Sender<Option<(Arc<Process>, Call)>>,
    /// `None` to go on from the history.
    pub content: Option<Vec<ContentBlock>>,
    pub call: Call,
    pub deadline: Option<Duration>,
    pub max_steps: Option<u32>,
    pub output: Option<Result<Schema, String>>,
    /// Whether to report notifications instead of events.
    pub raw: bool,
}

struct Driver {
    plan: Plan,
    /// The turn's model and sampling, over the session's.
    call: Call,
    started_at: Instant,
    expected: Option<Arc<ExpectedOutput>>,
    executor: Handle,
}

pub(super) fn start(plan: Plan) -> Receiver<Update> {
    let shared = plan.shared.clone();
    let (updates, receiver) = queue::channel(Bound::Bytes(shared.core.limits.max_queue_bytes));
    if shared.closed.is_cancelled() {
        updates.end(Some(Error::SessionClosed(shared.id.clone())));
        return receiver;
    }
    let call = plan.call.over(&shared.call());
    let mut feed = Feed::new(&shared.id, &call, updates, plan.raw, plan.cancelled.clone());
    let mut driver = Driver {
        plan,
        call,
        started_at: Instant::now(),
        expected: None,
        executor: Handle::try_current().unwrap_or_else(|_| background::handle().clone()),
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
        let shared = self.plan.shared.clone();
        self.call.check()?;
        if let Some(content) = &self.plan.content {
            check_prompt(content, shared.core.limits.max_prompt_bytes)?;
        }
        self.expected = self
            .plan
            .output
            .take()
            .transpose()
            .map_err(Error::Config)?
            .map(ExpectedOutput::new);

        let admission = async {
            let place = shared.turn_queue.lock().await;
            let slot = match &shared.core.turn_slots {
                Some(slots) => slots.acquire().await.ok(),
                None => None,
            };
            let process = shared.attach().await?.process;
            let has_images = self
                .plan
                .content
                .iter()
                .flatten()
                .any(ContentBlock::is_image);
            check_images(&process, &self.call, has_images).await?;
            Ok((place, slot, process))
        };
        let (_place, _slot, process) = self.unless_interrupted(admission).await?;

        let _watched = process.client.link().watch();
        feed.listen(&process);
        if process.bridge {
            self.drive_bridged(&process, feed).await;
        } else {
            self.check_stock(&process)?;
            self.drive_stock(&process, feed).await;
        }
        shared.core.processes.turn_ended(&process);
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
            () = self.plan.cancelled.cancelled() => Err(Error::Cancelled),
            Some(error) = deadline => Err(error),
            Some(error) = given_up => Err(error),
            result = work => result,
        }
    }

    async fn drive_bridged(&self, process: &Arc<Process>, feed: &mut Feed) {
        let shared = &self.plan.shared;
        let equipment = lock(&shared.equipment).clone();
        let mut tools = equipment.tools;
        tools.extend(self.expected.as_ref().map(ExpectedOutput::tool));
        let prompt = json!({
            "sessionId": shared.id,
            "turnId": self.plan.turn_id,
            "content": self.plan.content.as_deref().unwrap_or_default(),
            "fromUser": self.plan.content.is_some(),
            "call": self.call,
            "tools": tools.iter().map(Tool::definition).collect::<Vec<_>>(),
            "instructions": equipment.instructions.as_ref().map(Instructions::to_wire),
        });
        shared
            .host
            .begin_turn(tools, self.plan.cancelled.clone(), self.executor.clone());

        let result = self
            .unless_interrupted(self.converse(process, feed, prompt))
            .await;
        self.plan.running.send_replace(None);
        match result {
            Ok(output) => feed.finish(output, self.plan.max_steps),
            Err(error) => self.stop(process, feed, error).await,
        }
        shared.host.end_turn();
    }

    /// Prompts, and then reminds for as long as a typed answer is owed. Returns that answer.
    async fn converse(
        &self,
        process: &Arc<Process>,
        feed: &mut Feed,
        mut prompt: Value,
    ) -> Result<Option<Value>> {
        let shared = &self.plan.shared;
        loop {
            prompt["maxSteps"] = json!(
                self.plan
                    .max_steps
                    .map(|max| max.saturating_sub(feed.transcript.steps))
            );
            process
                .call::<Value>("bridge/prompt", &shared.id, &prompt)
                .await?;
            self.read_until_quiet(process, feed).await?;
            shared.mark_stored().await;
            let Some(expected) = self.expected.as_ref().filter(|_| !feed.has_failed()) else {
                return Ok(None);
            };
            if let Some(output) = expected.take() {
                return Ok(Some(output));
            }
            prompt["content"] = json!([ContentBlock::text(expected.reminder()?)]);
            prompt["fromUser"] = false.into();
        }
    }

    async fn read_until_quiet(&self, process: &Arc<Process>, feed: &mut Feed) -> Result<()> {
        #[derive(Deserialize)]
        struct Quiet {
            seq: u64,
            error: Option<String>,
        }
        let mut stopping = false;
        loop {
            let notice = feed.next().await?;
            match notice.topic {
                Topic::Started => {
                    feed.begin();
                    self.plan
                        .running
                        .send_replace(Some((process.clone(), self.call.clone())));
                }
                Topic::Quiet => {
                    let Quiet { seq, error } = notice.parse()?;
                    feed.transcript.expect_seq(seq);
                    feed.pause()?;
                    return error.map_or(Ok(()), |error| {
                        Err(Error::protocol(format!("the bridge failed: {error}")))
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

    /// Answered once the session tree is at rest.
    async fn cancel_in_runtime(&self, process: &Process) -> Result<Value> {
        process
            .client
            .call_unhurried("bridge/cancel", json!({"sessionId": self.plan.shared.id}))
            .await
    }

    /// Ends the work in the runtime. The session's next turn waits for that, however long it takes.
    async fn stop(&self, process: &Process, feed: &mut Feed, error: Error) {
        // Tells pending handlers, and holds their answers back.
        self.plan.cancelled.cancel();
        let mut stopped = pin!(self.cancel_in_runtime(process));
        let was_asked_for = matches!(
            error,
            Error::Cancelled | Error::DeadlineExceeded(_) | Error::InvalidOutput(_)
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
        feed.fail(error);
        if confirmed.is_err() {
            let _ = stopped.await;
        }
    }

    fn check_stock(&self, process: &Process) -> Result<()> {
        let plan = &self.plan;
        let has_settings =
            plan.call != Call::default() || plan.deadline.is_some() || plan.max_steps.is_some();
        let has_files = plan
            .content
            .iter()
            .flatten()
            .any(|block| matches!(block, ContentBlock::FileData { .. }));
        if has_settings || self.expected.is_some() || plan.content.is_none() {
            process.need_bridge("a turn with settings of its own")
        } else if has_files {
            process.need_bridge("uploading a file")
        } else {
            Ok(())
        }
    }

    /// The stock wire cannot cancel, so the turn keeps its place until the agent is idle.
    async fn drive_stock(&self, process: &Arc<Process>, feed: &mut Feed) {
        let shared = &self.plan.shared;
        self.plan
            .running
            .send_replace(Some((process.clone(), self.call.clone())));
        let updates = feed.updates();
        let refuse_cancel = async {
            self.plan.cancelled.cancelled().await;
            updates.end(process.need_bridge("cancelling a turn").err());
            pending().await
        };
        let exchange = async {
            let content = self.plan.content.clone().unwrap_or_default();
            let prompt = || process.client.session_prompt(&shared.id, content.clone());
            let message_id = shared.stock_request(process, prompt).await?;
            let mut notice = feed.next().await?;
            while !is_receipt(&notice, &shared.id, &message_id)? {
                notice = feed.next().await?;
            }
            feed.begin();
            feed.take_in(notice)?;
            while !feed.transcript.idle {
                let notice = feed.next().await?;
                feed.take_in(notice)?;
            }
            feed.pause()
        };
        let result = tokio::select! {
            biased;
            result = exchange => result,
            never = refuse_cancel => never,
        };
        self.plan.running.send_replace(None);
        match result {
            Ok(()) => feed.finish(None, None),
            Err(error) => feed.fail(error),
        }
    }
}
