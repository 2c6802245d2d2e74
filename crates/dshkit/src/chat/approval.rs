//! Answers an approval whose turn is no longer alive, as after a restart.

use super::admit::Admission;
use super::align::{Keep, align};
use super::caller::Answer;
use super::conversation::{Action, Conversation};
use super::history;
use super::registry::Lease;
use super::run::{Awaited, StoredAnswer};
use super::transcript::Transcript;
use crate::protocol::bridge::LoggedMessage;
use crate::{ApprovalRequest, ContentBlock, Message, Result, SessionBuilder, ToolResult};

impl Admission<'_> {
    /// Opens the session with `builder`, if the request answers a call that is stored as waiting.
    pub async fn reopen_at_approval(
        &self,
        lease: &mut Lease,
        builder: SessionBuilder,
    ) -> Result<Option<(Conversation, Action)>> {
        let Some((asked, answer)) = self.answered_approval(lease.id()).await? else {
            return Ok(None);
        };
        // It has other settings than the request, or its runtime has died.
        if let Some(open) = lease.take() {
            open.close().await;
        }
        let opening = self.gate.open().await?;
        let mut conversation =
            Conversation::open(builder.must_exist(), self.request, false).await?;
        let log = self.pool.outline(lease.id()).await?;
        conversation.transcript = self.supplied.clone();
        conversation.matches_transcript = self.agrees_up_to_last_prompt(&log)?;
        if self.request.session_id.is_some() && !conversation.matches_transcript {
            conversation.transcript = Transcript::of(log.iter().map(|entry| &entry.message));
        }
        let action = Action {
            stored: Some(self.stored_answer(asked, answer, &log)),
            prompt: history::input(history::new_prompt(&self.request.messages)),
            opening: Some(opening),
            ..Action::default()
        };
        Ok(Some((conversation, action)))
    }

    /// The call that is stored as waiting in this session and that the request answers.
    pub async fn answered_approval(&self, id: &str) -> Result<Option<(ApprovalRequest, Answer)>> {
        if self.request.approvals.is_empty() {
            return Ok(None);
        }
        let pending = self.pool.pending_approvals_of(id).await?;
        Ok(pending.into_iter().find_map(|asked| {
            let answers = Awaited::approval(&asked).answers_in(self.request)?;
            Some((asked, answers.into_iter().next()?.1))
        }))
    }

    /// Whether the log matches the request up to its last prompt. The reply to that always differs,
    /// since the log has an error for the waiting call.
    fn agrees_up_to_last_prompt(&self, log: &[LoggedMessage]) -> Result<bool> {
        let plan = align(log, &history::seed(self.request)?.messages, Keep::Prefix);
        let last_prompt = log.iter().rfind(|entry| entry.message.role() == "user");
        let hides_no_prompt =
            (plan.hide.iter()).all(|it| Some(it.start) > last_prompt.map(|it| it.seq));
        Ok(hides_no_prompt && plan.append.iter().all(|it| it.role() != "user"))
    }

    fn stored_answer(
        &self,
        asked: ApprovalRequest,
        answer: Answer,
        log: &[LoggedMessage],
    ) -> StoredAnswer {
        let (messages, call) = (&self.request.messages, &asked.call);
        let logged = Vec::from_iter(log.iter().map(|entry| entry.message.clone()));
        let reply = logged
            .iter()
            .rfind(|it| matches!(it, Message::Assistant(_)));
        let is_in_reply = |reply: &&Message| {
            call.subagent_id.is_none()
                && history::last_call(std::slice::from_ref(reply), &call.id).is_some()
        };
        let (mut calls, mut results, mut is_ahead) = (Vec::new(), Vec::new(), true);
        for block in reply
            .filter(is_in_reply)
            .into_iter()
            .flat_map(Message::content)
        {
            let ContentBlock::ToolCall { id, name, .. } = block else {
                continue;
            };
            is_ahead &= *id != call.id;
            if is_ahead && history::last_result(messages, id).is_some() {
                continue;
            }
            let was_shown = self.supplied.has_recent_call(id);
            calls.push((block.clone(), was_shown));
            if is_ahead && let Some((content, is_error)) = history::last_result(&logged, id) {
                results.push(ToolResult {
                    id: id.clone(),
                    name: name.clone(),
                    content: content.to_vec(),
                    is_error,
                    diffs: Vec::new(),
                });
            }
        }
        StoredAnswer {
            asked,
            answer,
            calls,
            results,
        }
    }
}
