//! Answers the bridge's questions about one session tree's confinement.

use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use futures_util::future::BoxFuture;
use serde::Serialize;
use serde_json::Value;
use serde_json::value::RawValue;

use super::explain::{self, Situation};
use super::machine::real_if_made;
use super::private::Private;
use super::table::Table;
use super::variables::Variables;
use super::{CommandLine, Confinement, Inner, Machine, ancestors};
use crate::background::{self, lock};
use crate::error::{Error, Result};
use crate::protocol::bridge::{HostRequest, host_requests};
use crate::settings::{PermissionMode, Settings};

/// Holds a session's confinement for as long as it is open.
#[derive(Default)]
pub(crate) struct Confiner(Mutex<State>);

#[derive(Default)]
struct State {
    /// It stays, since the runtime asks again when an open is repeated.
    opening: Option<Arc<Opening>>,
    /// Known once the runtime has said which folder the session belongs to.
    open: Option<Arc<Inner>>,
}

struct Opening {
    machine: Arc<Machine>,
    settings: Settings,
    private_folder: PathBuf,
    /// The private folder of the session that is being forked.
    source_folder: Option<PathBuf>,
}

// The connection routes each by its `session_id`.
host_requests! {
    "bridge/confine": Confine {
        #[expect(dead_code)] session_id: String,
        folder: PathBuf,
        runtime: Vec<PathBuf>,
    } -> Confining;

    "bridge/command-line": AskCommandLine {
        #[expect(dead_code)] session_id: String,
        mode: PermissionMode,
        /// For a search, the folder that it starts in and the path that it looks at.
        searched: Vec<PathBuf>,
    } -> Prepared;

    /// The result is null if confinement is not the cause.
    "bridge/explain": Explain {
        #[expect(dead_code)] session_id: String,
        mode: PermissionMode,
        output: String,
        path: Option<String>,
    } -> Option<String>;
}

#[derive(Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(untagged, rename_all_fields = "camelCase")]
pub(crate) enum Confining {
    Refused {
        refused: String,
    },
    Confined {
        table: Table,
        instructions: Option<Vec<PathBuf>>,
        env: Variables,
        private_folder: PathBuf,
        /// Where else it sees its uploads, oldest first.
        earlier_uploads: Vec<PathBuf>,
        signs: Vec<&'static str>,
    },
}

/// The table is sent each time, since it changes when the session gets package caches of its own.
#[derive(Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(untagged)]
pub(crate) enum Prepared {
    Unavailable { table: Table, unavailable: String },
    Ready { table: Table, line: CommandLine },
}

impl Confiner {
    pub(crate) const FIRST_REQUEST: &str = Confine::METHOD;

    /// Call it before each open. It returns the session's private folder as the table will spell it.
    pub(crate) fn begin(
        &self,
        machine: &Arc<Machine>,
        settings: &Settings,
        folder: &Path,
        source_folder: Option<PathBuf>,
    ) -> PathBuf {
        let folder = real_if_made(folder.into());
        let opening = Opening {
            machine: machine.clone(),
            settings: settings.clone(),
            private_folder: folder.clone(),
            source_folder,
        };
        *lock(&self.0) = State {
            opening: Some(Arc::new(opening)),
            open: None,
        };
        folder
    }

    /// Lets go of the session's loopback.
    pub(crate) fn end(&self) {
        *lock(&self.0) = State::default();
    }

    pub(crate) fn confinement(&self, mode: Option<PermissionMode>) -> Result<Confinement> {
        Confinement::in_mode(self.opened()?, mode)
    }

    fn opened(&self) -> Result<Arc<Inner>> {
        let open = lock(&self.0).open.clone();
        open.ok_or_else(|| Error::protocol("the runtime did not ask to confine the session"))
    }

    /// `None` for a method that is not about confinement.
    pub(crate) fn serve(
        self: &Arc<Self>,
        method: &str,
        params: &RawValue,
    ) -> Option<BoxFuture<'static, Result<Value, String>>> {
        Some(match method {
            Confine::METHOD => self.answer(params, Self::confine),
            AskCommandLine::METHOD => self.answer(params, Self::command_line),
            Explain::METHOD => self.answer(params, Self::explain),
            _ => return None,
        })
    }

    fn answer<R: HostRequest<Result: Send> + Send + 'static>(
        self: &Arc<Self>,
        params: &RawValue,
        serve: fn(&Self, R) -> Result<R::Result>,
    ) -> BoxFuture<'static, Result<Value, String>> {
        let confiner = self.clone();
        R::answer(params, |params| {
            background::unblock(move || serve(&confiner, params).map_err(|error| error.to_string()))
        })
    }

    fn confine(
        &self,
        Confine {
            folder, runtime, ..
        }: Confine,
    ) -> Result<Confining> {
        let Some(opening) = lock(&self.0).opening.clone() else {
            return Err(Error::protocol("the session is not being opened"));
        };
        let Opening {
            machine,
            settings,
            private_folder,
            source_folder,
        } = &*opening;
        if let Some(source) = source_folder {
            ancestors::inherit(source, private_folder)?;
        }
        let private = Private::at(private_folder.clone());
        let inner = match Inner::new(machine.clone(), settings, &folder, &runtime, private) {
            Err(Error::Config(refused)) => return Ok(Confining::Refused { refused }),
            inner => inner?,
        };
        let is_untrusted = settings.project_instructions == Some(false);
        let answer = Confining::Confined {
            table: inner.table(&inner.grants).0,
            instructions: is_untrusted.then(|| machine.instructions.clone()),
            env: inner.grants.variables.clone(),
            private_folder: private_folder.clone(),
            earlier_uploads: ancestors::upload_folders(private_folder),
            signs: explain::signs(),
        };
        let mut state = lock(&self.0);
        // A question from a runtime that has died since must not overrule a later open or close.
        if (state.opening.as_ref()).is_some_and(|latest| Arc::ptr_eq(latest, &opening)) {
            state.open = Some(Arc::new(inner));
        }
        Ok(answer)
    }

    fn command_line(
        &self,
        AskCommandLine { mode, searched, .. }: AskCommandLine,
    ) -> Result<Prepared> {
        let inner = self.opened()?;
        match inner.command_line(&inner.grants, mode, &searched) {
            Err(Error::Unsupported(unavailable)) => {
                let (table, _) = inner.table(&inner.grants);
                Ok(Prepared::Unavailable { table, unavailable })
            }
            made => made.map(|(table, line)| Prepared::Ready { table, line }),
        }
    }

    fn explain(
        &self,
        Explain {
            mode, output, path, ..
        }: Explain,
    ) -> Result<Option<String>> {
        let inner = self.opened()?;
        let (table, _) = inner.table(&inner.grants);
        let folder = &inner.reach.folder.real;
        let nearest = folder
            .ancestors()
            .map(|above| above.join(".git"))
            .find(|marker| marker.exists());
        let situation = Situation {
            lacks_repository: nearest
                .is_some_and(|marker| table.access(&marker) == super::Access::Hidden),
            table: &table,
            folder,
            network: inner.grants.network,
            writes: mode != PermissionMode::ReadOnly,
        };
        Ok(situation.explain(&output, path.as_deref()))
    }
}
