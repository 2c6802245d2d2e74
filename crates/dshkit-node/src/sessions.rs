//! Requests about stored sessions. `js/src/sessions.ts` is the other side.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use dshkit::chat::Chat;
use dshkit::{Error, Result, Rewind, SessionFilter};
use serde::Deserialize;
use serde_json::{Value, json};

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Request {
    List(Filter),
    Delete(Name),
    Rewind(Name, Destination),
}

#[derive(Deserialize)]
#[serde(untagged, deny_unknown_fields, rename_all_fields = "camelCase")]
#[serde(expecting = "a session is named by its id, or as { conversationId }")]
pub enum Name {
    Id(String),
    Conversation { conversation_id: String },
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
pub struct Filter {
    labels: BTreeMap<String, String>,
    title: Option<String>,
    cwd: Option<PathBuf>,
    unused_for_ms: Option<u64>,
    other_clients: bool,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
pub struct Destination {
    before_turn: Option<u32>,
    undo: bool,
    only: Option<Only>,
    force: bool,
}

#[derive(Deserialize)]
#[serde(rename_all = "lowercase")]
enum Only {
    Files,
    Conversation,
}

pub async fn serve(chat: &Chat, request: Request) -> Result<Value> {
    Ok(match request {
        Request::List(filter) => {
            let found = chat.pool().find_sessions(filter.into()).await?;
            json!({"sessions": found.sessions, "problems": found.problems})
        }
        Request::Delete(name) => json!(chat.delete_session(&name.into_id()).await?),
        Request::Rewind(name, to) => json!(chat.rewind(&name.into_id(), to.try_into()?).await?),
    })
}

impl Name {
    fn into_id(self) -> String {
        match self {
            Self::Id(id) => id,
            Self::Conversation { conversation_id } => Chat::session_id_of(&conversation_id),
        }
    }
}

impl From<Filter> for SessionFilter {
    fn from(given: Filter) -> Self {
        let mut filter = if given.other_clients {
            Self::all()
        } else {
            Self::own()
        };
        for (name, value) in given.labels {
            filter = filter.label(name, value);
        }
        if let Some(title) = given.title {
            filter = filter.title(&title);
        }
        if let Some(folder) = given.cwd {
            filter = filter.cwd(folder);
        }
        if let Some(millis) = given.unused_for_ms {
            filter = filter.unused_for(Duration::from_millis(millis));
        }
        filter
    }
}

impl TryFrom<Destination> for Rewind {
    type Error = Error;

    fn try_from(given: Destination) -> Result<Self> {
        let rewind = match (given.before_turn, given.undo) {
            (Some(turn), false) => Self::before_runtime_turn(turn),
            (None, true) => Self::undo(),
            _ => {
                return Err(Error::Config(
                    "a rewind needs either beforeTurn or undo".into(),
                ));
            }
        };
        let rewind = match given.only {
            Some(Only::Files) => rewind.files_only(),
            Some(Only::Conversation) => rewind.conversation_only(),
            None => rewind,
        };
        Ok(if given.force { rewind.force() } else { rewind })
    }
}
