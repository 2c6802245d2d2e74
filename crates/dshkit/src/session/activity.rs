//! What an agent does while no turn is running.

use std::collections::VecDeque;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use futures_util::{FutureExt, Stream, StreamExt};

use crate::client::NotificationSubscription;
use crate::error::{Error, Result};
use crate::protocol::{Event, Notice, Topic, Transcript, TurnEnd};

/// The events of a session between its turns; see [`Session::activity`](crate::Session::activity).
///
/// Each piece of work ends with [`Event::Finished`] or an [`Error::TurnFailed`], and the stream
/// goes on. It ends when the session closes or leaves its process.
pub struct Activity {
    session_id: String,
    subscription: Option<NotificationSubscription>,
    /// `None` during a turn, whose events are the turn's own.
    transcript: Option<Transcript>,
    ready: VecDeque<Result<Event>>,
}

impl Activity {
    pub(super) fn new(
        session_id: &str,
        subscription: NotificationSubscription,
        in_turn: bool,
    ) -> Self {
        Self {
            session_id: session_id.into(),
            subscription: Some(subscription),
            transcript: (!in_turn).then(|| Transcript::new(session_id)),
            ready: VecDeque::new(),
        }
    }

    /// The next event. Dropping the future loses nothing.
    pub async fn next(&mut self) -> Option<Result<Event>> {
        StreamExt::next(self).await
    }

    fn take_in(&mut self, notice: Notice) -> Result<()> {
        match (&notice.topic, &mut self.transcript) {
            (Topic::Closed, _) => self.subscription = None,
            (Topic::Started, _) => self.transcript = None,
            (Topic::Quiet, _) => self.transcript = Some(Transcript::new(&self.session_id)),
            (_, None) => {}
            (_, Some(transcript)) => {
                let mut events = Vec::new();
                transcript.apply(notice, &mut events)?;
                self.ready.extend(events.into_iter().map(Ok));
                if transcript.idle {
                    let mut ended =
                        std::mem::replace(transcript, Transcript::new(&self.session_id));
                    let outcome = TurnEnd::outcome(
                        ended.end.as_ref(),
                        ended.agent_error.as_deref(),
                        ended.tool_ran,
                    );
                    let finished =
                        outcome.map(|reason| Event::Finished(ended.summary(reason, None)));
                    self.ready.push_back(finished.map_err(Error::TurnFailed));
                }
            }
        }
        Ok(())
    }
}

impl Stream for Activity {
    type Item = Result<Event>;

    fn poll_next(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        loop {
            if let Some(item) = self.ready.pop_front() {
                return Poll::Ready(Some(item));
            }
            let Some(subscription) = &mut self.subscription else {
                return Poll::Ready(None);
            };
            let notice = ready!(std::pin::pin!(subscription.next()).poll_unpin(cx));
            if let Err(error) = notice.and_then(|notice| self.take_in(notice)) {
                self.subscription = None;
                self.ready.push_back(Err(error));
            }
        }
    }
}

impl std::fmt::Debug for Activity {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Activity")
            .field("session_id", &self.session_id)
            .finish_non_exhaustive()
    }
}
