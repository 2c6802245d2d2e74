//! Keeps a message that the endpoint's content filter has refused out of later requests.
//!
//! The caller sends it again with each history, and the conversation would fail for good. So each
//! refusal leaves an empty file in the home, named by a digest of the message and its place.

use std::fs;
use std::path::{Path, PathBuf};

use sha2::{Digest, Sha256};

use super::history;
use super::part::Warning;
use super::request::ChatRequest;
use super::transcript::fingerprint;
use crate::Message;
use crate::digest::short_digest;

const LEFT_OUT: &str = "A message that the endpoint's content filter had refused was left out.";

pub(super) struct Refusals(PathBuf);

/// A user message, and the conversation that it is in.
pub(super) struct Prompt(Sha256);

impl Prompt {
    fn of(request: &ChatRequest, message: &Message) -> Self {
        let folder = request.settings.cwd.as_ref().map(|it| it.to_string_lossy());
        let place = serde_json::json!([folder, request.conversation_id, request.session_id]);
        let mut digest = Sha256::new_with_prefix(place.to_string());
        (message.content().iter()).for_each(|block| digest.update(fingerprint(block)));
        Self(digest)
    }

    /// The user messages that are new in this request.
    pub fn all_new(request: &ChatRequest) -> Vec<Self> {
        let new = history::tail(&request.messages).iter();
        let prompts = new.filter(|it| matches!(it, Message::User(_)));
        prompts.map(|it| Self::of(request, it)).collect()
    }
}

impl Refusals {
    pub fn in_home(home: &Path) -> Self {
        Self(home.join("dshkit").join("refused-1"))
    }

    /// With the reply in the digest, the same words are spared where they did get an answer.
    fn path(&self, prompt: &Prompt, reply: &str) -> PathBuf {
        let digest = prompt.0.clone().chain_update(reply.trim()).finalize();
        self.0.join(short_digest(digest, 16))
    }

    /// `reply` is the text that had gone out, which the caller may keep or drop.
    pub fn note(&self, prompts: &[Prompt], reply: &str) {
        let mut paths = (prompts.iter()).flat_map(|it| [self.path(it, ""), self.path(it, reply)]);
        let written =
            fs::create_dir_all(&self.0).and_then(|()| paths.try_for_each(|it| fs::write(it, "")));
        if let Err(error) = written {
            tracing::warn!(%error, "a refused message could not be noted, and will be sent again");
        }
    }

    /// Takes out each refused message with its reply. The last message stays: it is a new try.
    pub fn leave_out(&self, request: &mut ChatRequest, warnings: &mut Vec<Warning>) {
        if !self.0.exists() {
            return;
        }
        let mut end = None;
        for at in (0..request.messages.len()).rev() {
            let message = &request.messages[at];
            if !matches!(message, Message::User(_)) {
                continue;
            }
            // A later user message ends the reply. The last one has none, and is still at work.
            if let Some(end) = end {
                let reply = &request.messages[at + 1..end];
                let text = String::from_iter(reply.iter().map(Message::text));
                if self.path(&Prompt::of(request, message), &text).exists() {
                    request.messages.drain(at..end);
                    Warning::add(warnings, LEFT_OUT);
                }
            }
            end = Some(at);
        }
    }
}
