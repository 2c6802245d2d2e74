//! A session that the caller names by its id. Its own history counts, whatever the request's is.

use super::admit::{Admission, Admitted};
use super::conversation::{Action, Conversation};
use super::history::{self, APPROVAL_NOT_OPEN};
use super::part::Warning;
use super::registry::Lease;
use super::transcript::Transcript;
use crate::{ContentBlock, Error, Message, Result};

const OTHER_HISTORY: &str = "The messages differ from what the fixed session holds. \
    The model got the session's own history and the new messages.";

impl Admission<'_> {
    pub async fn fixed(self, mut lease: Lease) -> Result<Admitted> {
        let can_resume = (lease.conversation())
            .is_some_and(|it| it.suits(self.request) && it.resumption(self.request).is_some());
        let builder = self.pool.session().id(lease.id());
        if !can_resume
            && let Some((conversation, action)) =
                self.reopen_at_approval(&mut lease, builder).await?
        {
            return Ok(Admitted {
                lease,
                conversation,
                action,
            });
        }
        let mut opening = None;
        let mut conversation = match self.take_if_suited(&mut lease).await {
            Some(open) => open,
            None => {
                opening = Some(self.gate.open().await?);
                let stored = match self.pool.history(lease.id()).await {
                    Err(Error::SessionNotFound(_)) => {
                        let seed = history::seed(self.request)?;
                        let builder = self
                            .pool
                            .session()
                            .id(lease.id())
                            .history(seed.messages.clone());
                        let conversation = Conversation::open(builder, self.request, false).await?;
                        return Ok(self.new_turn(lease, conversation, seed, opening));
                    }
                    stored => stored?,
                };
                let builder = self.pool.session().id(lease.id()).must_exist();
                let mut reopened = Conversation::open(builder, self.request, false).await?;
                reopened.transcript = Transcript::of(&stored);
                reopened
            }
        };
        let continues = conversation.run.is_none();
        let action = continues.then(|| conversation.continuation(&self.supplied, self.request));
        let mut action = match action.flatten() {
            Some(action) => action,
            None => self.take_tail_as_new(&mut conversation)?,
        };
        action.opening = opening;
        Ok(Admitted {
            lease,
            conversation,
            action,
        })
    }

    /// Takes whatever follows the request's last reply as new.
    fn take_tail_as_new(&self, open: &mut Conversation) -> Result<Action> {
        let tail = history::tail(&self.request.messages);
        let mut action = match open.resumption(self.request) {
            Some(action) => action,
            None => self.late_answers_as_prompt(&open.transcript)?,
        };
        if !open.transcript.agrees_with(&self.supplied) {
            Warning::add(&mut action.warnings, OTHER_HISTORY);
        }
        tail.iter().for_each(|it| open.transcript.push(it));
        Ok(action)
    }

    /// Results whose turn is gone reach the model in a user message, before any new prompt.
    fn late_answers_as_prompt(&self, held: &Transcript) -> Result<Action> {
        let messages = &self.request.messages;
        let is_recent = |message: &Message| matches!(message, Message::Tool { call_id, .. } if self.supplied.has_recent_call(call_id));
        let refusals = history::refusals(self.request).filter(is_recent);
        let lapsed = self.lapsed_approvals();
        let approvals = (lapsed.iter()).map(|(id, _)| history::failure(id, APPROVAL_NOT_OPEN));
        let results = history::tail(messages).iter().cloned();
        let results = results.chain(refusals).chain(approvals);
        let late = results.filter(|it| !held.holds_result(it)).flat_map(retell);
        let prompt = history::input(late.chain(history::new_prompt(messages)).collect());
        Ok(Action {
            prompt: Some(prompt.ok_or_else(history::nothing_new)?),
            lapsed,
            ..Action::default()
        })
    }
}

fn retell(message: Message) -> Vec<ContentBlock> {
    match message {
        Message::Tool {
            call_id,
            content,
            is_error,
        } if !super::subagent::owns(&call_id) => {
            let outcome = if is_error { "failed" } else { "returned" };
            let heading = ContentBlock::text(format!("Tool call {call_id} {outcome}:\n"));
            [heading].into_iter().chain(content).collect()
        }
        _ => Vec::new(),
    }
}
