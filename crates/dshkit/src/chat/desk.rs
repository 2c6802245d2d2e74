//! Where the runtime's calls to the host wait for a caller who answers in a later request.

use std::convert::Infallible;
use std::sync::{Arc, Mutex};

use tokio::sync::{mpsc, oneshot};

use super::request::ToolSpec;
use crate::{ApprovalRequest, Decision, Tool, ToolContext, ToolOutput};

/// The argument with which the agent asks to leave its sandbox.
pub(super) const ESCALATION: &str = "sandbox_permissions";

const NOBODY_THERE: &str = "The user is not here to answer this call. Do not try it again now.";

/// A call that cannot go on without the caller.
pub(super) struct Ask {
    pub id: String,
    pub name: String,
    pub input: serde_json::Value,
    /// Whether it needs an approval, and not a result.
    pub for_approval: bool,
    pub reply: oneshot::Sender<Answer>,
}

#[derive(Clone)]
pub(super) enum Answer {
    Output(ToolOutput),
    Approved,
    Refused(String),
}

/// Passes a session's asks to its current turn. Between turns, as when a background job wakes the
/// agent, they are refused.
#[derive(Clone, Default)]
pub(super) struct Desk(Arc<Mutex<Option<mpsc::UnboundedSender<Ask>>>>);

impl Desk {
    /// Takes asks until the receiver is dropped.
    pub fn attend(&self) -> mpsc::UnboundedReceiver<Ask> {
        let (sender, receiver) = mpsc::unbounded_channel();
        *self.0.lock().expect("nothing panics under this lock") = Some(sender);
        receiver
    }

    pub fn tool(&self, spec: &ToolSpec) -> Tool {
        let (desk, name) = (self.clone(), spec.name.clone());
        let run = move |input, context: ToolContext| async move {
            Ok::<_, Infallible>(match desk.ask(context.call_id, name, input, false).await {
                Some(Answer::Output(output)) => output,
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

    pub async fn approve(self, request: ApprovalRequest, deny_escalation: bool) -> Decision {
        let call = request.call;
        if deny_escalation && !call.arguments[ESCALATION].is_null() {
            return Decision::Deny("Leaving the sandbox is not allowed here.".into());
        }
        match self.ask(call.id, call.name, call.arguments, true).await {
            Some(Answer::Approved) => Decision::Allow,
            Some(Answer::Refused(reason)) => Decision::Deny(reason),
            _ => Decision::Deny(NOBODY_THERE.into()),
        }
    }

    async fn ask(
        &self,
        id: String,
        name: String,
        input: serde_json::Value,
        for_approval: bool,
    ) -> Option<Answer> {
        let (reply, answer) = oneshot::channel();
        let ask = Ask {
            id,
            name,
            input,
            for_approval,
            reply,
        };
        self.0.lock().ok()?.as_ref()?.send(ask).ok()?;
        answer.await.ok()
    }
}
