//! A session's line to its caller.
//!
//! A session's tools and hooks are fixed when it opens, but each call brings its own. So the
//! session is given handlers that pass everything on to whichever call serves it now.

use std::convert::Infallible;
use std::sync::{Arc, Mutex};

use futures_util::future::OptionFuture;
use serde_json::Value;
use tokio::sync::{mpsc, oneshot};

use super::hooks::Hooks;
use super::request::{ChatRequest, ToolSpec};
use super::subagent;
use crate::background::lock;
use crate::{
    ApprovalRequest, Decision, SessionBuilder, Tool, ToolContext, ToolOutput, ToolUse, Verdict,
};

/// The runtime puts this into the id of each call that a script makes.
const BY_SCRIPT: &str = ":ptc:";
const NOBODY_THERE: &str = "The user is not here to answer this call. Do not try it again now.";

/// A tool call that cannot go on without the caller, who answers in a later request.
pub(super) struct Ask {
    /// The call's id as the caller sees it.
    pub id: String,
    pub name: String,
    pub input: Value,
    pub subagent_id: Option<String>,
    /// Present if it needs an approval, and not a result.
    pub approval: Option<ApprovalRequest>,
    pub reply: oneshot::Sender<Answer>,
}

#[derive(Clone)]
pub(super) enum Answer {
    Output(ToolOutput),
    Approved,
    Refused(String),
}

#[derive(Clone, Default)]
pub(super) struct Caller(Arc<Mutex<State>>);

#[derive(Default)]
struct State {
    /// Leads to the current turn. Between turns it is closed, and asks are refused.
    asks: Option<mpsc::UnboundedSender<Ask>>,
    hooks: Hooks,
    tools: Vec<String>,
}

impl Caller {
    /// From now on, the hooks and tools are those of this request.
    pub fn serve(&self, request: &ChatRequest) {
        let mut state = lock(&self.0);
        state.hooks = request.hooks.clone();
        state.tools = request.tools.iter().map(|it| it.name.clone()).collect();
    }

    pub fn hooks(&self) -> Hooks {
        lock(&self.0).hooks.clone()
    }

    /// Sends asks to the returned receiver, until it is dropped.
    pub fn take_asks(&self) -> mpsc::UnboundedReceiver<Ask> {
        let (sender, receiver) = mpsc::unbounded_channel();
        lock(&self.0).asks = Some(sender);
        receiver
    }

    /// Gives a session the request's tools, and handlers for approvals and for its kinds of hook.
    pub fn connect(&self, mut builder: SessionBuilder, request: &ChatRequest) -> SessionBuilder {
        self.serve(request);
        for spec in &request.tools {
            builder = builder.tool(self.tool(spec));
        }
        if request.hooks.before_tool.is_some() {
            let caller = self.clone();
            builder = builder.before_tool(async move |call| caller.before_tool(call).await);
        }
        if request.hooks.after_tool.is_some() {
            let caller = self.clone();
            builder =
                builder.after_tool(async move |call, output| match caller.hooks().after_tool {
                    Some(hook) => hook((call, output)).await,
                    None => output,
                });
        }
        if request.hooks.before_stop.is_some() {
            let caller = self.clone();
            builder = builder.before_stop(async move |stop| match caller.hooks().before_stop {
                Some(hook) => hook(stop).await,
                None => Verdict::Done,
            });
        }
        let caller = self.clone();
        builder = builder.on_usage(async move |used| {
            if let Some(hook) = caller.hooks().on_usage {
                hook(used).await;
            }
        });
        let caller = self.clone();
        builder.on_approval(move |request| caller.approve(request))
    }

    pub fn tool(&self, spec: &ToolSpec) -> Tool {
        let (caller, name) = (self.clone(), spec.name.clone());
        let run = async move |input, context: ToolContext| {
            let answer = caller.ask(&context.call_id, context.subagent_id, name, input, None);
            Ok::<_, Infallible>(match OptionFuture::from(answer).await {
                Some(Ok(Answer::Output(output))) => output,
                _ => ToolOutput::error(NOBODY_THERE),
            })
        };
        Tool::from_schema(
            &spec.name,
            &spec.description,
            spec.input_schema.clone(),
            run,
        )
        .unchecked()
        .replacing_builtin()
    }

    async fn before_tool(&self, call: ToolUse) -> Decision {
        // The caller runs its own tools as soon as it sees the calls, which is before the runtime
        // asks this hook. So the turn has put those to the hook already.
        let is_in_message = call.subagent_id.is_none() && !call.id.contains(BY_SCRIPT);
        let was_judged = is_in_message && lock(&self.0).tools.contains(&call.name);
        match self.hooks().before_tool {
            Some(hook) if !was_judged => hook(call).await,
            _ => Decision::Allow,
        }
    }

    async fn approve(self, request: ApprovalRequest) -> Decision {
        let call = request.call.clone();
        // Callers have their own way to approve their own tools.
        if lock(&self.0).tools.contains(&call.name) {
            return Decision::Allow;
        }
        let answer = self.ask(
            &call.id,
            call.subagent_id,
            call.name,
            call.arguments,
            Some(request),
        );
        match OptionFuture::from(answer).await {
            Some(Ok(Answer::Approved)) => Decision::Allow,
            Some(Ok(Answer::Refused(reason))) => Decision::Deny(reason),
            // The parked turn was dropped. A denial would spend the approval that is still open.
            Some(Err(_)) => Decision::Later,
            _ => Decision::Deny(NOBODY_THERE.into()),
        }
    }

    /// Where the answer will arrive, or `None` between turns.
    fn ask(
        &self,
        call_id: &str,
        subagent_id: Option<String>,
        name: String,
        input: Value,
        approval: Option<ApprovalRequest>,
    ) -> Option<oneshot::Receiver<Answer>> {
        let (reply, answer) = oneshot::channel();
        let ask = Ask {
            id: subagent::shown_id(subagent_id.as_deref(), call_id),
            name,
            input,
            subagent_id,
            approval,
            reply,
        };
        lock(&self.0).asks.as_ref()?.send(ask).ok()?;
        Some(answer)
    }
}
