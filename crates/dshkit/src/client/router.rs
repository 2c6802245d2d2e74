//! Hands each notification to the subscriptions whose session tree it belongs to.

use std::collections::HashMap;

use crate::error::Error;
use crate::protocol::{Notice, SubagentStartedNotification, Topic};
use crate::queue::{self, Bound, Receiver, Sender};
use crate::rpc::Loss;

pub(crate) struct Router {
    bound: Bound,
    last_id: u64,
    subscribers: HashMap<u64, Subscriber>,
    /// The subscribers of each session.
    routes: HashMap<String, Vec<u64>>,
    /// The parent of each running subagent, for subscribers that come late.
    parents: HashMap<String, String>,
    ended: Option<String>,
}

struct Subscriber {
    queue: Sender<Notice>,
    sessions: Vec<String>,
}

impl Router {
    pub(super) fn new(bound: Bound) -> Self {
        Self {
            bound,
            last_id: 0,
            subscribers: HashMap::new(),
            routes: HashMap::new(),
            parents: HashMap::new(),
            ended: None,
        }
    }

    pub(super) fn subscribe(&mut self, root: &str) -> (u64, Receiver<Notice>) {
        let (queue, receiver) = queue::channel(self.bound);
        self.last_id += 1;
        let id = self.last_id;
        if self.ended.is_none() {
            self.subscribers.insert(
                id,
                Subscriber {
                    queue,
                    sessions: Vec::new(),
                },
            );
            self.follow(id, root);
        }
        (id, receiver)
    }

    /// Adds a session and its running descendants to a subscriber's tree.
    fn follow(&mut self, id: u64, session: &str) {
        let mut waiting = vec![session.to_owned()];
        while let (Some(session), Some(subscriber)) = (waiting.pop(), self.subscribers.get_mut(&id))
        {
            let route = self.routes.entry(session.clone()).or_default();
            if !route.contains(&id) {
                route.push(id);
                let children = self
                    .parents
                    .iter()
                    .filter(|(_, parent)| **parent == session);
                waiting.extend(children.map(|(child, _)| child.clone()));
                subscriber.sessions.push(session);
            }
        }
    }

    pub(super) fn unsubscribe(&mut self, id: u64) {
        for session in self
            .subscribers
            .remove(&id)
            .into_iter()
            .flat_map(|gone| gone.sessions)
        {
            let route = self.routes.entry(session.clone()).or_default();
            route.retain(|other| *other != id);
            if route.is_empty() {
                self.routes.remove(&session);
            }
        }
    }

    pub(super) fn route(&mut self, notice: Notice) {
        let family = matches!(
            notice.topic,
            Topic::SubagentStarted | Topic::SubagentFinished
        )
        .then(|| notice.parse::<SubagentStartedNotification>().ok())
        .flatten();
        let Some(SubagentStartedNotification {
            parent_session_id: parent,
            child_session_id: child,
        }) = family
        else {
            let session = crate::protocol::session_of(&notice.params).map(String::from);
            return self.deliver(session.as_deref(), notice);
        };
        if notice.topic == Topic::SubagentStarted {
            for id in self.routes.get(&parent).cloned().unwrap_or_default() {
                self.follow(id, &child);
            }
            self.parents.insert(child, parent.clone());
        } else {
            self.parents.remove(&child);
        }
        self.deliver(Some(&parent), notice);
    }

    /// What names no session may concern any, so it goes to all.
    fn audience(&self, session: Option<&str>) -> impl Iterator<Item = &Sender<Notice>> {
        let routed = session
            .and_then(|session| self.routes.get(session))
            .into_iter()
            .flatten();
        let everyone = session
            .is_none()
            .then(|| self.subscribers.values())
            .into_iter()
            .flatten();
        routed
            .filter_map(|id| self.subscribers.get(id))
            .chain(everyone)
            .map(|subscriber| &subscriber.queue)
    }

    fn deliver(&self, session: Option<&str>, notice: Notice) {
        let size = notice.size();
        let mut audience = self.audience(session);
        let first = audience.next();
        for queue in audience {
            queue.send([(notice.clone(), size)]);
        }
        if let Some(queue) = first {
            queue.send([(notice, size)]);
        }
    }

    /// Fails those who may have needed a lost frame.
    pub(super) fn lose(&self, loss: &Loss) {
        for queue in self.audience(loss.session.as_deref()) {
            queue.end(Some(loss.error()));
        }
    }

    /// Ends every subscription, now and later.
    pub(super) fn end(&mut self, reason: &str) {
        self.ended.get_or_insert_with(|| reason.into());
        self.subscribers.clear();
        self.routes.clear();
    }

    pub(super) fn ending(&self) -> Option<Error> {
        self.ended.clone().map(Error::TransportClosed)
    }
}
