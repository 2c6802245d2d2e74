//! The reason that the runtime logs at the end of a turn.

use serde::Deserialize;
use serde_json::Value;

use super::event::FinishReason;
use crate::error::Failure;

#[derive(Clone, Debug, Deserialize)]
pub(crate) struct TurnEnd {
    pub kind: String,
    #[serde(default)]
    error: Value,
}

impl TurnEnd {
    /// How a turn went, given its logged end, if it has one, and the agent's last error.
    pub(crate) fn outcome(
        end: Option<&Self>,
        agent_error: Option<&str>,
        tool_ran: bool,
    ) -> Result<FinishReason, Failure> {
        let Some(Self { kind, error }) = end else {
            let cause = agent_error
                .map(|cause| format!(": {cause}"))
                .unwrap_or_default();
            let message = format!("the agent went idle without ending its turn{cause}");
            return Err(Failure::new("NO_TURN_END", message));
        };
        match kind.as_str() {
            "completed" => Ok(FinishReason::Completed),
            "max-tokens" => Ok(FinishReason::MaxTokens),
            "error" => {
                let mut failure = Failure::from_wire(error);
                failure.retryable &= !tool_ran;
                Err(failure)
            }
            "aborted" | "blocked" | "interrupted" => Err(Failure::new(
                &kind.to_uppercase(),
                format!("the runtime ended the turn as {kind}"),
            )),
            _ => Ok(FinishReason::Other(kind.clone())),
        }
    }

    pub(crate) fn is_failure(&self) -> bool {
        Self::outcome(Some(self), None, false).is_err()
    }
}
