//! Turns a turn's events into parts. No I/O.
//!
//! A front end answers an approval only when no other call of that step is unfinished. So a call
//! that the runtime will not finish before such a pause is held back until it has its turn.

use std::mem;

use super::desk::{Ask, ESCALATION};
use super::history::NO_RESULT;
use super::part::Part;
use super::request::{ApprovalPolicy, ChatRequest};
use super::transcript::parse_input;
use crate::{ContentBlock, OUTPUT_TOOL, ToolResult};

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Prose {
    Text,
    Reasoning,
}

/// How much of a call the caller has seen.
#[derive(Clone, Copy, PartialEq)]
enum Shown {
    Nothing,
    Input,
    Call,
}

/// A call that has no result yet.
struct Call {
    id: String,
    name: String,
    input: String,
    by_runtime: bool,
    /// Made outside this turn's own messages, as by a subagent, and shown because it needs the caller.
    guest: bool,
    refused: bool,
    shown: Shown,
}

pub(super) struct Relay {
    /// Parts that are ready to go out.
    pub parts: Vec<Part>,
    caller_tools: Vec<String>,
    policy: ApprovalPolicy,
    structured: bool,
    open_block: Option<(Prose, String)>,
    blocks: u64,
    calls: Vec<Call>,
}

impl Relay {
    pub fn new(request: &ChatRequest) -> Self {
        Self {
            parts: Vec::new(),
            caller_tools: request.tools.iter().map(|tool| tool.name.clone()).collect(),
            policy: request.agent.require_approval.clone(),
            structured: request.model.output_schema.is_some(),
            open_block: None,
            blocks: 0,
            calls: Vec::new(),
        }
    }

    /// The tool that takes a structured answer is our own device, so the caller never sees it.
    pub fn is_hidden(&self, tool: &str) -> bool {
        self.structured && tool == OUTPUT_TOOL
    }

    pub fn is_callers(&self, tool: &str) -> bool {
        self.caller_tools.iter().any(|name| name == tool)
    }

    /// More of what the model says. Callers parse all the text of a structured answer, so there
    /// the model's narration counts as reasoning.
    pub fn say(&mut self, kind: Prose, delta: String) {
        self.write(
            if self.structured {
                Prose::Reasoning
            } else {
                kind
            },
            delta,
        );
    }

    pub fn tool_input(&mut self, id: String, name: String, delta: String) {
        if self.is_hidden(&name) {
            return;
        }
        self.end_block();
        let at = self.find(&id).unwrap_or_else(|| {
            let at = self.add(id.clone(), name, false);
            // The rest of the message is unknown, so assume that a call which needs approval follows.
            if !self.is_held(at, self.policy.covers_any()) {
                self.show_input(at);
            }
            at
        });
        self.calls[at].input += &delta;
        if self.calls[at].shown == Shown::Input && !delta.is_empty() {
            self.parts.push(Part::ToolInputDelta { id, delta });
        }
    }

    /// A complete message. Unless it was `streamed`, none of it has gone out.
    pub fn message(&mut self, content: Vec<ContentBlock>, streamed: bool) {
        let mut complete = Vec::new();
        for block in content {
            match block {
                ContentBlock::Text { text } if !streamed => self.say(Prose::Text, text),
                ContentBlock::Reasoning { text } if !streamed => self.say(Prose::Reasoning, text),
                ContentBlock::ToolCall {
                    id,
                    name,
                    arguments,
                } if !self.is_hidden(&name) => {
                    let at = self
                        .find(&id)
                        .unwrap_or_else(|| self.add(id.clone(), name, false));
                    self.calls[at].input = arguments;
                    complete.push(id);
                }
                _ => {}
            }
        }
        self.end_block();
        self.drop_drafts(&complete);
        self.show_due();
    }

    /// Forgets calls that the model began and that its message does not hold.
    pub fn drop_drafts(&mut self, complete: &[String]) {
        let is_draft = |call: &mut Call| call.shown != Shown::Call && !complete.contains(&call.id);
        for call in self.calls.extract_if(.., is_draft) {
            if call.shown == Shown::Input {
                self.parts.push(Part::ToolInputEnd { id: call.id });
            }
        }
    }

    /// The result of any call in the session's tree. Only those that the caller knows of go out.
    pub fn result(&mut self, result: ToolResult, from_subagent: bool) {
        let is_it = |call: &Call| call.id == result.id && (call.guest || !from_subagent);
        if let Some(at) = self.calls.iter().position(is_it) {
            self.settle(at, render(&result.content), result.is_error);
            if !from_subagent {
                self.show_due();
            }
        }
    }

    /// The caller has refused this call, and needs no result for it.
    pub fn refuse(&mut self, id: &str) {
        if let Some(at) = self.find(id) {
            self.calls[at].refused = true;
        }
    }

    /// Whether the turn can get no further without an answer to `ask`.
    ///
    /// The runtime reports results in the order of the calls, and none while an approval is open.
    pub fn is_blocked_by(&self, ask: &Ask) -> bool {
        let first = self.calls.iter().find(|call| !call.guest);
        let is_own = self.find(&ask.id).is_some_and(|at| !self.calls[at].guest);
        ask.for_approval || !is_own || first.is_some_and(|call| call.id == ask.id)
    }

    pub fn show_ask(&mut self, ask: &Ask) {
        let at = self.find(&ask.id).unwrap_or_else(|| {
            let at = self.add(ask.id.clone(), ask.name.clone(), true);
            self.calls[at].input = ask.input.to_string();
            at
        });
        self.show_call(at);
    }

    /// The unfinished calls of the caller's tools.
    pub fn callers_calls(&self) -> impl Iterator<Item = &String> {
        let calls = self.calls.iter().filter(|call| !call.by_runtime);
        calls.map(|call| &call.id)
    }

    /// Closes whatever the end of the turn leaves open, and adds the structured answer.
    pub fn end(&mut self, output: Option<serde_json::Value>) {
        self.drop_drafts(&[]);
        while !self.calls.is_empty() {
            self.settle(0, NO_RESULT.into(), true);
        }
        if let Some(output) = output {
            self.write(Prose::Text, output.to_string());
        }
        self.end_block();
    }

    fn write(&mut self, kind: Prose, delta: String) {
        if delta.is_empty() {
            return;
        }
        let id = match &self.open_block {
            Some((open, id)) if *open == kind => id.clone(),
            _ => self.start_block(kind),
        };
        self.parts.push(match kind {
            Prose::Text => Part::TextDelta { id, delta },
            Prose::Reasoning => Part::ReasoningDelta { id, delta },
        });
    }

    fn start_block(&mut self, kind: Prose) -> String {
        self.end_block();
        self.blocks += 1;
        let id = self.blocks.to_string();
        self.open_block = Some((kind, id.clone()));
        self.parts.push(match kind {
            Prose::Text => Part::TextStart { id: id.clone() },
            Prose::Reasoning => Part::ReasoningStart { id: id.clone() },
        });
        id
    }

    fn end_block(&mut self) {
        self.parts
            .extend(self.open_block.take().map(|(kind, id)| match kind {
                Prose::Text => Part::TextEnd { id },
                Prose::Reasoning => Part::ReasoningEnd { id },
            }));
    }

    fn find(&self, id: &str) -> Option<usize> {
        self.calls.iter().position(|call| call.id == id)
    }

    fn add(&mut self, id: String, name: String, guest: bool) -> usize {
        self.calls.push(Call {
            by_runtime: !self.is_callers(&name),
            id,
            name,
            input: String::new(),
            guest,
            refused: false,
            shown: Shown::Nothing,
        });
        self.calls.len() - 1
    }

    fn needs_approval(&self, call: &Call) -> bool {
        call.by_runtime && self.policy.covers(&call.name)
    }

    fn is_held(&self, at: usize, approval_follows: bool) -> bool {
        let may_pause = |call: &Call| {
            !call.by_runtime || self.needs_approval(call) || call.input.contains(ESCALATION)
        };
        let call = &self.calls[at];
        call.by_runtime
            && (self.calls[..at]
                .iter()
                .any(|call| !call.guest && may_pause(call))
                || (approval_follows && !self.needs_approval(call)))
    }

    fn show_due(&mut self) {
        for at in 0..self.calls.len() {
            let approval_follows = self.calls[at + 1..]
                .iter()
                .any(|it| self.needs_approval(it));
            if self.calls[at].shown == Shown::Input || !self.is_held(at, approval_follows) {
                self.show_call(at);
            }
        }
    }

    fn show_input(&mut self, at: usize) {
        let call = &mut self.calls[at];
        call.shown = Shown::Input;
        self.parts.push(Part::ToolInputStart {
            id: call.id.clone(),
            name: call.name.clone(),
            by_runtime: call.by_runtime,
        });
        if !call.input.is_empty() {
            let (id, delta) = (call.id.clone(), call.input.clone());
            self.parts.push(Part::ToolInputDelta { id, delta });
        }
    }

    fn show_call(&mut self, at: usize) {
        if self.calls[at].shown == Shown::Nothing {
            self.show_input(at);
        }
        let call = &mut self.calls[at];
        if mem::replace(&mut call.shown, Shown::Call) == Shown::Call {
            return;
        }
        // The runtime answers bad input to its own tools. A caller who saw it would answer too.
        let input = match call.by_runtime {
            true => parse_input(&call.input).to_string(),
            false => call.input.clone(),
        };
        self.parts.push(Part::ToolInputEnd {
            id: call.id.clone(),
        });
        self.parts.push(Part::ToolCall {
            id: call.id.clone(),
            name: call.name.clone(),
            input,
            by_runtime: call.by_runtime,
        });
    }

    fn settle(&mut self, at: usize, output: String, is_error: bool) {
        // A subagent's result may come while the root is writing.
        self.end_block();
        self.show_call(at);
        let Call {
            id,
            name,
            by_runtime,
            refused,
            ..
        } = self.calls.remove(at);
        if by_runtime && !refused {
            self.parts.push(Part::ToolResult {
                id,
                name,
                output,
                is_error,
            });
        }
    }
}

fn render(content: &[ContentBlock]) -> String {
    let pieces = content.iter().map(|block| match block {
        ContentBlock::Text { text } => text,
        ContentBlock::Image { .. } => "[image]",
        _ => "[attachment]",
    });
    pieces.collect::<Vec<_>>().join("\n")
}
