//! Chooses the session for a request, and what of the request is new to it.

use super::conversation::{Conversation, Opening};
use super::history::{self, APPROVED_TOO_LATE};
use super::registry::{Lease, Registry};
use super::request::ChatRequest;
use super::stamp;
use super::transcript::{Awaited, Transcript};
use crate::{ContentBlock, Error, Message, Pool, Result};

const OTHER_HISTORY: &str = "The messages differ from what the fixed session holds. \
    The model got the session's own history and the new messages.";

const OTHER_SETTINGS: &str = "A fixed session's turn keeps its model settings, system prompt and \
    tools until it ends. The changes apply from the next user message.";

pub(super) struct Admitted {
    pub lease: Lease,
    pub conversation: Conversation,
    pub opening: Opening,
}

/// The runtime would swap an image for a note, even one from far back in the history.
pub(super) async fn check_images(pool: &Pool, request: &ChatRequest) -> Result<()> {
    let is_image = |block: &_| matches!(block, ContentBlock::ImageData { .. });
    if let (Some(provider), Some(model)) = (&request.model.provider, &request.model.model)
        && history::inputs(&request.messages).any(is_image)
        && !pool.model_info(provider, model).await?.accepts_images
    {
        let message = format!("the messages hold an image, and the model {model:?} takes none");
        return Err(Error::InvalidInput(message));
    }
    Ok(())
}

/// The stamp's session if the request continues it, or else a new one.
pub(super) async fn by_history(
    pool: &Pool,
    registry: &Registry,
    request: &ChatRequest,
) -> Result<Admitted> {
    let supplied = Transcript::of_request(request);
    let stamped = request.stamp.as_deref();
    let stamped = stamped.and_then(|stamp| stamp::session_of(stamp, &request.agent));
    // A session that is in use is going on with another branch.
    if let Some(mut lease) = stamped.and_then(|id| registry.try_lease(&id)) {
        let found = match lease.conversation() {
            Some(open) => {
                continuation(open, &supplied, request).and_then(|it| Some((lease.take()?, it)))
            }
            None => reopen(pool, lease.id(), &supplied, request).await,
        };
        if let Some((mut conversation, opening)) = found {
            conversation.transcript = supplied;
            return Ok(Admitted {
                lease,
                conversation,
                opening,
            });
        }
    }
    let lease = registry
        .wait_for(&stamp::new_session_id(&request.agent))
        .await;
    seed(pool, lease, supplied, request).await
}

fn continuation(
    open: &mut Conversation,
    supplied: &Transcript,
    request: &ChatRequest,
) -> Option<Opening> {
    if open.agent != request.agent {
        return None;
    }
    let same_settings = open.is_parked_with(request);
    let (new_prompts, answers) = match &mut open.run {
        None => {
            let count = open
                .transcript
                .new_prompts_in(supplied, &Awaited::default())?;
            (Some(count).filter(|&count| count > 0)?, None)
        }
        Some(run) => {
            let count = open.transcript.new_prompts_in(supplied, &run.awaited)?;
            let answers = run.answers_in(request)?;
            (
                count,
                Some((same_settings && run.is_alive()).then_some(answers)?),
            )
        }
    };
    Some(Opening {
        answers,
        prompt: history::input(history::last_prompts(&request.messages, new_prompts)),
        ..Opening::default()
    })
}

/// A stored session is compared with what the runtime logged. Any trouble in opening it, such as
/// another process holding it, just means a new session.
async fn reopen(
    pool: &Pool,
    id: &str,
    supplied: &Transcript,
    request: &ChatRequest,
) -> Option<(Conversation, Opening)> {
    let stored = Transcript::of(&pool.history(id).await.ok()?);
    let new_prompts = stored.new_prompts_in(supplied, &Awaited::default())?;
    let prompt = history::input(history::last_prompts(&request.messages, new_prompts))?;
    let conversation = Conversation::open(pool.session().id(id).must_exist(), request);
    let opening = Opening {
        prompt: Some(prompt),
        ..Opening::default()
    };
    Some((conversation.await.ok()?, opening))
}

async fn seed(
    pool: &Pool,
    lease: Lease,
    supplied: Transcript,
    request: &ChatRequest,
) -> Result<Admitted> {
    let (seed, prompt) = history::seed(request)?;
    let mut builder = pool.session().id(lease.id());
    if !seed.is_empty() {
        builder = builder.history(seed);
    }
    let mut conversation = Conversation::open(builder, request).await?;
    let grants = supplied.unspent(&request.approvals);
    conversation.transcript = supplied;
    let opening = Opening {
        prompt,
        grants,
        ..Opening::default()
    };
    Ok(Admitted {
        lease,
        conversation,
        opening,
    })
}

/// The session that the caller named. Its own history counts, whatever the request's is.
pub(super) async fn fixed(
    pool: &Pool,
    mut lease: Lease,
    request: &ChatRequest,
) -> Result<Admitted> {
    let supplied = Transcript::of_request(request);
    let mut conversation = match lease.take() {
        Some(open) if open.agent == request.agent => open,
        other => {
            if let Some(open) = other {
                open.close().await;
            }
            let stored = match pool.history(lease.id()).await {
                Err(Error::SessionNotFound(_)) => {
                    return seed(pool, lease, supplied, request).await;
                }
                stored => stored?,
            };
            let builder = pool.session().id(lease.id()).must_exist();
            let mut reopened = Conversation::open(builder, request).await?;
            reopened.transcript = Transcript::of(&stored);
            reopened
        }
    };
    let opening = match continuation(&mut conversation, &supplied, request) {
        Some(opening) => {
            conversation.transcript = supplied;
            opening
        }
        None => from_tail(&mut conversation, &supplied, request)?,
    };
    Ok(Admitted {
        lease,
        conversation,
        opening,
    })
}

/// Takes whatever follows the request's last reply as new.
fn from_tail(
    open: &mut Conversation,
    supplied: &Transcript,
    request: &ChatRequest,
) -> Result<Opening> {
    let answers = open
        .run
        .as_mut()
        .and_then(|run| run.answers_in(request).filter(|_| run.is_alive()));
    let mut warnings = Vec::new();
    if !open.transcript.agrees_with(supplied) {
        warnings.push(OTHER_HISTORY.into());
    }
    if answers.is_some() && !open.is_parked_with(request) {
        warnings.push(OTHER_SETTINGS.into());
    }

    let tail = history::tail(&request.messages);
    let mut prompt = Vec::new();
    let mut grants = Vec::new();
    if answers.is_none() {
        grants = supplied.unspent(&request.approvals);
        let refusals = history::refusals(request).filter(|it| supplied.is_recent_result(it));
        let approvals = grants
            .iter()
            .map(|(id, _)| history::failure(id, APPROVED_TOO_LATE));
        let results = tail.iter().cloned().chain(refusals).chain(approvals);
        let late = results.filter(|it| !open.transcript.holds_result(it));
        prompt.extend(late.flat_map(retell));
    }
    prompt.extend(history::last_prompts(tail, tail.len()));
    if answers.is_none() && prompt.is_empty() {
        return Err(history::nothing_new());
    }
    tail.iter()
        .for_each(|message| open.transcript.push(message));
    Ok(Opening {
        answers,
        prompt: history::input(prompt),
        grants,
        warnings,
    })
}

/// A result whose turn is gone, as part of a user message: a session's history cannot be rewritten.
fn retell(message: Message) -> Vec<ContentBlock> {
    let Message::Tool {
        call_id,
        mut content,
        is_error,
    } = message
    else {
        return Vec::new();
    };
    let outcome = if is_error { "failed" } else { "returned" };
    content.insert(
        0,
        ContentBlock::text(format!("Tool call {call_id} {outcome}:\n")),
    );
    content
}
