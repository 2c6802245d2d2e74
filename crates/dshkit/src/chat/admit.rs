//! Chooses the session for a request, and brings it to the history that the request has.

use super::align::{Alignment, Keep, align};
use super::conversation::{Action, Conversation};
use super::gate::{Gate, OpeningPermit};
use super::history::{self, Seed};
use super::registry::{Lease, Registry};
use super::request::ChatRequest;
use super::stamp;
use super::transcript::Transcript;
use crate::{Error, Message, PermissionMode, Pool, Result, SessionBuilder};

pub(super) struct Admitted {
    pub lease: Lease,
    pub conversation: Conversation,
    pub action: Action,
}

/// One request on its way to a session.
pub(super) struct Admission<'a> {
    pub pool: &'a Pool,
    pub registry: &'a Registry,
    pub gate: &'a Gate,
    pub request: &'a ChatRequest,
    /// The request's transcript.
    pub supplied: Transcript,
}

impl Admission<'_> {
    /// The stamp's session if the request continues it. Otherwise a new session, which starts as a
    /// copy of as much of the stamp's session as the request still holds.
    pub async fn by_stamp(self) -> Result<Admitted> {
        let source = self.stamped_session();
        let mut lease = match &source {
            Some(id) => self.lease_unless_in_use(id).await?,
            None => None,
        };
        if let Some(held) = &mut lease {
            let builder = self.pool.session().id(held.id());
            let found = match self.take_up(held, builder).await {
                // Another process has the turn, so a copy goes on without that call.
                Err(Error::SessionBusy(_)) => None,
                found => found?,
            };
            if let Some((mut conversation, action)) = found
                && let Some(lease) = lease.take()
            {
                if action.answers.is_none() {
                    conversation.keep().await?;
                }
                return Ok(Admitted {
                    lease,
                    conversation,
                    action,
                });
            }
        }

        let seed = history::seed(self.request)?;
        let opening = self.gate.open().await?;
        // Any trouble with the stamp's session, such as that it was deleted, just means a new one.
        let log = match &source {
            Some(id) => self.pool.outline(id).await.unwrap_or_default(),
            None => Vec::new(),
        };
        let plan = align(&log, &seed.messages, Keep::Prefix);
        let mut found = None;
        if let (Some(source), Some(last)) = (&source, log.last())
            && plan.keeps_some
        {
            if plan.hide.is_empty()
                && let Some(mut lease) = lease.take()
                && lease
                    .conversation()
                    .is_none_or(|it| it.run.is_none() && !it.disposable)
            {
                // If it is open, that is with other settings or without the latest messages.
                if let Some(open) = lease.take() {
                    open.close().await;
                }
                let builder = self.pool.session().id(source).must_exist();
                let reopened = Conversation::open(builder, self.request, false).await;
                found = reopened.ok().map(|conversation| (lease, conversation));
            }
            if found.is_none() {
                let cut = plan.hide.first().map_or(last.seq + 1, |range| range.start);
                found = self.fork(source, cut, &plan).await;
            }
        }
        drop(lease);
        let (lease, conversation) = match found {
            Some((lease, conversation)) => {
                let rest = Alignment {
                    hide: Vec::new(),
                    ..plan
                };
                revise(&conversation, rest).await?;
                (lease, conversation)
            }
            None => {
                let lease = self.new_lease().await;
                let mut builder = self.pool.session().id(lease.id());
                if let Some(source) = source {
                    builder = builder.carry_spending_from(source);
                }
                let builder = builder.history(seed.messages.clone());
                let disposable = has_reply(&seed.messages);
                (
                    lease,
                    Conversation::open(builder, self.request, disposable).await?,
                )
            }
        };
        if conversation.disposable
            && let Some(last_words) = conversation.last_words(&self.supplied)
        {
            self.registry.close_superseded(last_words);
        }
        Ok(self.new_turn(lease, conversation, seed, Some(opening)))
    }

    /// The conversation's own session, changed in place so that the model sees the request's history.
    pub async fn named(self, mut lease: Lease) -> Result<Admitted> {
        let builder = self.named_session(lease.id());
        if let Some((conversation, action)) = self.take_up(&mut lease, builder).await? {
            return Ok(Admitted {
                lease,
                conversation,
                action,
            });
        }
        let seed = history::seed(self.request)?;
        let opening = self.gate.open().await?;
        let mut conversation = match self.take_if_suited(&mut lease).await {
            Some(conversation) => conversation,
            None => Conversation::open(self.named_session(lease.id()), self.request, false).await?,
        };
        conversation.stop().await;
        let log = self.pool.outline(lease.id()).await?;
        revise(&conversation, align(&log, &seed.messages, Keep::InOrder)).await?;
        Ok(self.new_turn(lease, conversation, seed, Some(opening)))
    }

    /// The conversation that the request goes on with: one that is open, or one that was stored
    /// while a call waited for approval.
    async fn take_up(
        &self,
        lease: &mut Lease,
        builder: SessionBuilder,
    ) -> Result<Option<(Conversation, Action)>> {
        match self.continued(lease) {
            None => self.reopen_at_approval(lease, builder).await,
            continued => Ok(continued),
        }
    }

    fn named_session(&self, id: &str) -> SessionBuilder {
        // The log remembers the last mode, which may be wider than this request's default.
        let default = self.pool.context.defaults.permission;
        let mode = default.unwrap_or(PermissionMode::WorkspaceWrite);
        self.pool.session().id(id).permission(mode)
    }

    /// Takes the open conversation, unless the request has other settings. Then it is closed.
    pub async fn take_if_suited(&self, lease: &mut Lease) -> Option<Conversation> {
        let open = lease.take()?;
        if open.suits(self.request) {
            return Some(open);
        }
        open.close().await;
        None
    }

    /// Starts a turn in a session that now holds the request's history.
    pub fn new_turn(
        self,
        lease: Lease,
        mut conversation: Conversation,
        seed: Seed,
        opening: Option<OpeningPermit>,
    ) -> Admitted {
        let action = Action {
            prompt: seed.prompt,
            lapsed: self.lapsed_approvals(),
            warnings: seed.warnings,
            opening,
            ..Action::default()
        };
        (conversation.transcript, conversation.matches_transcript) = (self.supplied, true);
        Admitted {
            lease,
            conversation,
            action,
        }
    }

    /// The id and tool of each call since the last prompt that is approved and has no result.
    pub fn lapsed_approvals(&self) -> Vec<(String, String)> {
        let approved = self.request.approvals.iter().filter(|it| it.approved);
        let calls = approved.filter_map(|answer| {
            let id = answer.call_id()?;
            Some((id.into(), self.supplied.open_call(id)?.into()))
        });
        calls.collect()
    }

    /// A session that is in use is going on with another branch of the conversation. But only it can
    /// run a call that waits there, and it may just be closing, so an answer waits for it.
    async fn lease_unless_in_use(&self, id: &str) -> Result<Option<Lease>> {
        match self.registry.try_lease(id) {
            None if self.answered_approval(id).await?.is_some() => {
                let lease = self.gate.queue_for(self.registry.wait_for(id));
                lease.await.map(Some)
            }
            lease => Ok(lease),
        }
    }

    fn stamped_session(&self) -> Option<String> {
        let request = self.request;
        let from_approval = || request.approvals.last()?.stamp();
        let stamp = request.stamp.as_deref().or_else(from_approval)?;
        stamp::session_of(stamp, &request.settings)
    }

    /// Takes the open conversation if the request goes on from where it stands.
    fn continued(&self, lease: &mut Lease) -> Option<(Conversation, Action)> {
        let open = lease.conversation()?;
        let action = open.continuation(&self.supplied, self.request)?;
        Some((lease.take()?, action))
    }

    async fn new_lease(&self) -> Lease {
        let id = stamp::new_session_id(&self.request.settings);
        self.registry.wait_for(&id).await
    }

    async fn fork(
        &self,
        source: &str,
        cut: u64,
        plan: &Alignment,
    ) -> Option<(Lease, Conversation)> {
        let lease = self.new_lease().await;
        let mut builder = self.pool.session().id(lease.id()).fork_of(source);
        builder.for_chat().fork_before = Some(cut);
        // A caller that changes its replies will do so again, and need yet another session.
        let disposable = has_reply(&plan.append) && !plan.replaces_stopped_reply;
        let fork = Conversation::open(builder, self.request, disposable)
            .await
            .ok()?;
        Some((lease, fork))
    }
}

async fn revise(conversation: &Conversation, plan: Alignment) -> Result<()> {
    if plan.hide.is_empty() && plan.append.is_empty() && plan.note.is_none() {
        return Ok(());
    }
    let session = &conversation.session;
    session.revise(plan.hide, plan.append, plan.note).await
}

fn has_reply(messages: &[Message]) -> bool {
    messages.iter().any(|it| it.role() == "assistant")
}
