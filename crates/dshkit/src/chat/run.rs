//! One turn of the agent, which may span several calls: it parks whenever it needs the caller.

use std::collections::{HashMap, VecDeque};
use std::mem;

use futures_util::FutureExt;
use tokio::sync::mpsc;

use super::desk::{Answer, Ask};
use super::history::{self, APPROVED_TOO_LATE};
use super::part::{Finish, Part, StopReason};
use super::relay::{Prose, Relay};
use super::request::{ApprovalAnswer, ChatRequest, ModelSettings};
use super::stream::Outlet;
use super::transcript::{Awaited, Call, Transcript};
use crate::{
    ContentBlock, Error, Event, FinishReason, Input, Result, Summary, ToolOutput, Turn, Usage,
};

/// How far the model has got with its current message.
#[derive(Clone, Copy, PartialEq)]
enum Draft {
    None,
    /// Begun, and the caller has seen none of it.
    Unseen,
    Seen,
    /// The caller has seen some of it, and the runtime has taken that back.
    Void,
}

pub(super) struct Run {
    pub settings: ModelSettings,
    pub tool_may_have_run: bool,
    pub awaited: Awaited,
    grants: Vec<Call>,
    turn: Turn,
    /// Events that were read while the turn was parked.
    backlog: VecDeque<Event>,
    asks: mpsc::UnboundedReceiver<Ask>,
    waiting: Vec<Ask>,
    /// Kept until their calls end: an answer may come before its ask, and a call may ask twice.
    answers: HashMap<String, Answer>,
    relay: Relay,
    draft: Draft,
    usage: Usage,
    number: Option<u64>,
}

impl Run {
    pub fn new(turn: Turn, asks: mpsc::UnboundedReceiver<Ask>, request: &ChatRequest) -> Self {
        Self {
            settings: request.model.clone(),
            tool_may_have_run: false,
            awaited: Awaited::default(),
            grants: Vec::new(),
            turn: configure(turn, request.model.clone()),
            backlog: VecDeque::new(),
            asks,
            waiting: Vec::new(),
            answers: HashMap::new(),
            relay: Relay::new(request),
            draft: Draft::None,
            usage: Usage::default(),
            number: None,
        }
    }

    /// Lets the model repeat, once, a call that the user approved for a turn that is gone. The old
    /// call gets a result, so that its approval is not found unspent again.
    pub fn grant(&mut self, id: String, call: Call) {
        self.relay.parts.push(Part::ToolResult {
            id,
            name: call.name.clone(),
            output: APPROVED_TOO_LATE.into(),
            is_error: true,
        });
        self.grants.push(call);
    }

    /// Whether the parked turn is still there to resume. Its runtime may have died meanwhile.
    pub fn is_alive(&mut self) -> bool {
        loop {
            match tokio::task::unconstrained(self.turn.next()).now_or_never() {
                None => return true,
                Some(None | Some(Err(_) | Ok(Event::Finished(_)))) => return false,
                Some(Some(Ok(event))) => self.backlog.push_back(event),
            }
        }
    }

    /// The request's answers to the parked turn, if it has them all.
    pub fn answers_in(&self, request: &ChatRequest) -> Option<Vec<(String, Answer)>> {
        let results = self.awaited.results.iter().map(|id| {
            let (content, is_error) = history::last_result(&request.messages, id)?;
            let output = ToolOutput {
                content: content.into(),
                is_error,
            };
            Some((id.clone(), Answer::Output(output)))
        });
        let approvals = self.awaited.approvals.iter().map(|(id, asked_as)| {
            let answer = request.approvals.iter().rfind(|it| it.id == *asked_as)?;
            Some(match answer.approved {
                true => (id.clone(), Answer::Approved),
                false => (id.clone(), Answer::Refused(answer.refusal())),
            })
        });
        results.chain(approvals).collect()
    }

    pub async fn resume(
        &mut self,
        answers: Vec<(String, Answer)>,
        prompt: Option<Input>,
    ) -> Result<()> {
        // Before the answers, so that the model's very next request holds the prompt.
        if let Some(prompt) = prompt {
            self.turn.steer(prompt).await?;
        }
        for (id, answer) in answers {
            if matches!(answer, Answer::Refused(_)) {
                self.relay.refuse(&id);
            }
            self.answers.insert(id, answer);
        }
        Ok(())
    }

    /// Relays the turn until it ends or parks.
    pub async fn drive(&mut self, outlet: &Outlet, transcript: &mut Transcript) -> Result<Finish> {
        let mut finish = None;
        loop {
            if finish.is_none() {
                self.answer_asks();
                finish = self.park();
            }
            for part in self.relay.parts.drain(..) {
                if self.draft == Draft::Unseen && outlet.live {
                    self.draft = Draft::Seen;
                }
                transcript.record(&part);
                outlet.send(part);
            }
            if let Some(finish) = finish {
                return Ok(finish);
            }
            let event = match self.backlog.pop_front() {
                Some(event) => event,
                // Events first, so that an ask is never seen ahead of the message that made it.
                None => tokio::select! {
                    biased;
                    event = self.turn.next() => event.ok_or(Error::TurnEnded)??,
                    Some(ask) = self.asks.recv() => {
                        self.tool_may_have_run = true;
                        self.waiting.push(ask);
                        continue;
                    }
                },
            };
            finish = self.read(event, outlet.live)?;
        }
    }

    fn read(&mut self, event: Event, live: bool) -> Result<Option<Finish>> {
        if matches!(
            event,
            Event::Text { .. } | Event::Reasoning { .. } | Event::ToolInput { .. }
        ) {
            match self.draft {
                Draft::Void => return Err(withdrawn()),
                Draft::None => self.draft = Draft::Unseen,
                Draft::Unseen | Draft::Seen => {}
            }
        }
        match event {
            Event::Text { text, .. } if live => self.relay.say(Prose::Text, text),
            Event::Reasoning { text, .. } if live => self.relay.say(Prose::Reasoning, text),
            Event::ToolInput {
                id, name, delta, ..
            } if live => {
                self.relay.tool_input(id, name, delta);
            }
            Event::Withdrawn if self.draft == Draft::Seen => self.draft = Draft::Void,
            Event::Withdrawn if self.draft == Draft::Unseen => {
                self.draft = Draft::None;
                self.relay.drop_drafts(&[]);
            }
            Event::Retry { mut failure, .. } if self.draft == Draft::Void => {
                failure.retryable = !self.tool_may_have_run;
                return Err(Error::TurnFailed(failure));
            }
            Event::Message { .. } | Event::Finished(_) if self.draft == Draft::Void => {
                return Err(withdrawn());
            }
            Event::Message { content, .. } => {
                let is_call = |block: &_| matches!(block, ContentBlock::ToolCall { name, .. } if !self.relay.is_hidden(name));
                self.tool_may_have_run |= content.iter().any(is_call);
                self.draft = Draft::None;
                self.relay.message(content, live);
            }
            Event::StepStarted { turn, .. } => self.number = Some(turn),
            Event::Finished(summary) => return Ok(Some(self.end(summary))),
            other => self.read_from_tree(other, false),
        }
        Ok(None)
    }

    /// The events that matter whichever agent they come from.
    fn read_from_tree(&mut self, event: Event, from_subagent: bool) {
        match event {
            Event::Usage(usage) => self.usage += usage,
            Event::ToolResult(result) => {
                self.answers.remove(&result.id);
                self.relay.result(result, from_subagent);
            }
            Event::Subagent { event, .. } => self.read_from_tree(*event, true),
            _ => {}
        }
    }

    fn answer_asks(&mut self) {
        for ask in mem::take(&mut self.waiting) {
            match self.known_answer(&ask) {
                // Sending fails if the runtime has cancelled the call, and then nobody waits.
                Some(answer) => drop(ask.reply.send(answer)),
                None if ask.reply.is_closed() => {}
                None => self.waiting.push(ask),
            }
        }
    }

    fn known_answer(&mut self, ask: &Ask) -> Option<Answer> {
        if ask.for_approval {
            // Callers have their own way to approve their own tools.
            if self.relay.is_callers(&ask.name) || self.relay.is_hidden(&ask.name) {
                return Some(Answer::Approved);
            }
            let is_granted = |call: &Call| call.name == ask.name && call.input == ask.input;
            if let Some(at) = self.grants.iter().position(is_granted) {
                self.grants.swap_remove(at);
                self.answers.insert(ask.id.clone(), Answer::Approved);
            }
        }
        self.answers.get(&ask.id).cloned()
    }

    fn park(&mut self) -> Option<Finish> {
        let between_messages = self.draft == Draft::None && self.backlog.is_empty();
        if !between_messages || !self.waiting.iter().any(|ask| self.relay.is_blocked_by(ask)) {
            return None;
        }
        self.awaited.approvals.clear();
        for ask in &self.waiting {
            self.relay.show_ask(ask);
            if ask.for_approval {
                let (id, call_id) = (ApprovalAnswer::new_id(&ask.id), ask.id.clone());
                self.awaited.approvals.insert(call_id.clone(), id.clone());
                self.relay.parts.push(Part::ApprovalRequest { id, call_id });
            }
        }
        let unanswered = |id: &&String| !self.answers.contains_key(*id);
        self.awaited.results = self
            .relay
            .callers_calls()
            .filter(unanswered)
            .cloned()
            .collect();
        Some(match self.awaited.approvals.is_empty() {
            true => self.finish(StopReason::ToolCalls, None),
            false => self.finish(StopReason::Approval, None),
        })
    }

    fn end(&mut self, summary: Summary) -> Finish {
        self.relay.end(summary.output);
        let word = Some(summary.finish_reason.as_str().to_owned());
        match summary.finish_reason {
            FinishReason::Completed => self.finish(StopReason::Stop, None),
            FinishReason::MaxTokens => self.finish(StopReason::Length, word),
            _ => self.finish(StopReason::Other, word),
        }
    }

    fn finish(&mut self, reason: StopReason, terminal_reason: Option<String>) -> Finish {
        Finish {
            reason,
            terminal_reason,
            turn: self.number,
            usage: mem::take(&mut self.usage),
        }
    }
}

fn withdrawn() -> Error {
    Error::protocol("the runtime withdrew part of the reply after it had been sent")
}

fn configure(mut turn: Turn, settings: ModelSettings) -> Turn {
    if let Some(provider) = settings.provider {
        turn = turn.provider(provider);
    }
    if let Some(model) = settings.model {
        turn = turn.model(model);
    }
    if let Some(effort) = settings.reasoning_effort {
        turn = turn.reasoning_effort(effort);
    }
    if let Some(max_tokens) = settings.max_tokens {
        turn = turn.max_tokens(max_tokens);
    }
    if let Some(temperature) = settings.temperature {
        turn = turn.temperature(temperature);
    }
    if !settings.stop_sequences.is_empty() {
        turn = turn.stop_sequences(settings.stop_sequences);
    }
    if let Some(max_steps) = settings.max_steps {
        turn = turn.max_steps(max_steps);
    }
    if let Some(schema) = settings.output_schema {
        turn = turn.output_schema(schema);
    }
    turn
}
