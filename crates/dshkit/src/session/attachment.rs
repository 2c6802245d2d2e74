//! A session's tie to a runtime process: opening it there, leaving, and opening it again elsewhere.

use std::path::PathBuf;
use std::sync::{Arc, Mutex};

use serde_json::{Value, json};
use tokio::sync::OwnedMutexGuard;
use tokio_util::sync::{CancellationToken, DropGuard};

use super::harness::Core;
use super::options::{Call, Equipment, Options, Origin};
use super::process::{Lease, Process, typed};
use crate::background::{self, lock};
use crate::client::{Directory, Registration};
use crate::error::{Error, Result};
use crate::host::{Host, Policy};
use crate::protocol::{ContentBlock, Message};

/// What all handles to a session, and its turns, share.
pub(super) struct Shared {
    pub id: String,
    pub core: Arc<Core>,
    pub options: Options,
    pub equipment: Mutex<Equipment>,
    pub host: Arc<Host>,
    /// Held for a whole turn. It is fair, so turns run in the order in which they started.
    pub turn_queue: Arc<tokio::sync::Mutex<()>>,
    state: Arc<tokio::sync::Mutex<State>>,
    /// Fires on `close`, or when the last handle is dropped.
    pub closed: CancellationToken,
    /// Fires once the runtime has let go of the session.
    pub released: CancellationToken,
    /// `released` of an earlier session with this id.
    pub predecessor: Option<CancellationToken>,
}

pub(super) struct State {
    /// How to open the session next time.
    origin: Origin,
    /// Whether the id is a random one that no runtime has seen.
    id_is_fresh: bool,
    /// The folder that the runtime gave it, once it has been open.
    folder: Option<PathBuf>,
    attachment: Option<Attachment>,
}

struct Attachment {
    lease: Lease,
    _service: Registration,
    _ends_watcher: DropGuard,
}

/// An open session. It stays on its process while this is held.
pub(super) struct Attached {
    pub process: Arc<Process>,
    _state: OwnedMutexGuard<State>,
}

impl Shared {
    pub(super) fn new(
        core: &Arc<Core>,
        id: Option<String>,
        origin: Origin,
        options: Options,
        equipment: Equipment,
        policy: Policy,
    ) -> Self {
        let id_is_fresh = id.is_none();
        Self {
            id: id.unwrap_or_else(|| format!("session-{}", uuid::Uuid::new_v4().simple())),
            core: core.clone(),
            options,
            equipment: Mutex::new(equipment),
            host: Arc::new(Host::new(policy, core.limits.max_prompt_bytes)),
            turn_queue: Arc::default(),
            state: Arc::new(tokio::sync::Mutex::new(State {
                origin,
                id_is_fresh,
                folder: None,
                attachment: None,
            })),
            closed: CancellationToken::new(),
            released: CancellationToken::new(),
            predecessor: None,
        }
    }

    pub(super) fn call(&self) -> Call {
        self.options.call.over(&self.core.call)
    }

    /// The folder that the caller asked for, if any.
    pub(super) fn chosen_folder(&self) -> Option<&PathBuf> {
        self.options
            .cwd
            .as_ref()
            .or(self.core.cwd_chosen.then_some(&self.core.cwd))
    }

    pub(super) async fn current_lease(&self) -> Option<Lease> {
        let state = self.state.lock().await;
        let lease = &state.attachment.as_ref()?.lease;
        lease
            .process
            .client
            .link()
            .is_usable()
            .then(|| lease.clone())
    }

    /// Notes that the session is on disk, so that losing it can never pass for a new one.
    pub(super) async fn mark_stored(&self) {
        self.state.lock().await.origin = Origin::Stored;
    }

    /// Opens the session, unless it is open on a live process. A caller may stop waiting at any time.
    pub(super) async fn attach(self: &Arc<Self>) -> Result<Attached> {
        let mut state = self.state.clone().lock_owned().await;
        if self.closed.is_cancelled() {
            return Err(Error::SessionClosed(self.id.clone()));
        }
        let current = state
            .attachment
            .as_ref()
            .map(|attachment| attachment.lease.process.clone());
        if let Some(process) = current
            .as_ref()
            .filter(|process| process.client.link().is_usable())
        {
            return Ok(Attached {
                process: process.clone(),
                _state: state,
            });
        }
        let shared = self.clone();
        background::finish(async move {
            shared.predecessor_released().await;
            let lease = shared.core.processes.lease().await?;
            let process = lease.process.clone();
            if let Some(dead) = current.filter(|dead| !Arc::ptr_eq(dead, &process)) {
                // Its lock on the session and its tools must be gone first.
                dead.client.close().await?;
            }
            state.attachment = None;
            let service = process
                .client
                .link()
                .register(&shared.id, shared.host.clone());
            if process.bridge {
                shared.open(&process, &mut state).await?;
            } else {
                shared.open_stock(&process, &state.origin).await?;
            }
            let watcher = CancellationToken::new();
            background::spawn(
                watcher.clone().run_until_cancelled_owned(
                    shared.leave_when_retiring(process.retiring.clone()),
                ),
            );
            state.attachment = Some(Attachment {
                lease,
                _service: service,
                _ends_watcher: watcher.drop_guard(),
            });
            Ok(Attached {
                process,
                _state: state,
            })
        })
        .await
    }

    async fn predecessor_released(&self) {
        if let Some(released) = &self.predecessor {
            released.cancelled().await;
        }
    }

    async fn open(&self, process: &Process, state: &mut State) -> Result<()> {
        let Options {
            allow,
            deny,
            mcp,
            cwd,
            ..
        } = &self.options;
        let call = self.call();
        // A fork stays in its source's folder unless it is given one of its own.
        let chosen = if matches!(state.origin, Origin::Fork(_)) {
            cwd.as_ref()
        } else {
            self.chosen_folder()
        };
        let folder = state.folder.as_ref().or(chosen);
        let mut params = json!({
            "sessionId": self.id,
            "idIsFresh": std::mem::take(&mut state.id_is_fresh),
            "cwd": serde_json::to_value(folder.unwrap_or(&self.core.cwd))?,
            "cwdRequired": folder.is_some(),
            "call": call,
            "permission": lock(&self.equipment).permission,
            "mcp": mcp.iter().map(|(name, server)| server.to_wire(name)).collect::<Result<Vec<_>>>()?,
            "handles": self.host.policy.handles(),
        });
        if let Some(allow) = allow {
            params["restrict"]["allow"] = json!(allow);
        }
        if !deny.is_empty() {
            params["restrict"]["deny"] = json!(deny);
        }
        params["origin"] = match &state.origin {
            Origin::New => "new",
            Origin::Stored => "stored",
            Origin::Either => "either",
            Origin::Fork(source) => {
                params["forkOf"] = json!(source);
                "fork"
            }
            Origin::History(messages) => {
                check_images(
                    process,
                    &call,
                    messages
                        .iter()
                        .flat_map(Message::content)
                        .any(ContentBlock::is_image),
                )
                .await?;
                params["history"] = json!(messages);
                "history"
            }
        }
        .into();

        let opened = process
            .call::<Directory>("bridge/open", &self.id, params)
            .await;
        if matches!(
            opened,
            Err(Error::RequestTimeout { .. } | Error::SdkProtocol { .. })
        ) {
            // It may yet open, and must not stay open with no owner.
            let (client, params) = (process.client.clone(), json!({"sessionId": self.id}));
            background::spawn(async move {
                client.call_unhurried::<Value>("bridge/close", params).await
            });
        }
        let opened = opened.map_err(|error| match (&state.origin, error) {
            (_, Error::JsonRpc { message, .. }) if message.ends_with("\" already exists") => {
                Error::Config(format!(
                    "session {:?} already exists, so it cannot start from a history or a fork",
                    self.id
                ))
            }
            (Origin::Fork(source), error) => typed(error, source),
            (_, error) => error,
        })?;
        state.folder = Some(opened.cwd.into());
        // A session reaches the disk with its first entry.
        state.origin = match &state.origin {
            Origin::New | Origin::Either | Origin::Fork(_) => Origin::Either,
            Origin::Stored | Origin::History(_) => Origin::Stored,
        };
        Ok(())
    }

    async fn leave_when_retiring(self: Arc<Self>, retiring: CancellationToken) {
        retiring.cancelled().await;
        let _no_turn = self.turn_queue.lock().await;
        self.detach().await;
    }

    /// Releases the session in the runtime, which also stops a turn that is running.
    pub(super) async fn detach(&self) {
        self.predecessor_released().await;
        let mut state = self.state.lock().await;
        let process = state
            .attachment
            .as_ref()
            .map(|attachment| &attachment.lease.process);
        if let Some(process) = process.filter(|process| process.bridge) {
            let closed = process
                .client
                .call_unhurried::<Value>("bridge/close", json!({"sessionId": self.id}))
                .await;
            match closed {
                Ok(_) | Err(Error::TransportClosed(_)) => {}
                Err(error) => {
                    tracing::warn!(session = self.id, %error, "releasing the session failed")
                }
            }
        }
        state.attachment = None;
    }
}

/// The runtime would put a note in the image's place and carry on.
pub(super) async fn check_images(process: &Process, call: &Call, has_images: bool) -> Result<()> {
    /// The stock wire cannot be asked, so there the models known to be blind are refused.
    const TEXT_ONLY: [&str; 2] = ["deepseek-v4-pro", "deepseek-v4-flash"];

    if !has_images {
        return Ok(());
    }
    let (provider, model) = (
        call.provider.as_deref().unwrap_or_default(),
        call.model.as_deref().unwrap_or_default(),
    );
    let accepted = match process.bridge {
        true => process.model_info(provider, model).await?.accepts_images,
        false => !TEXT_ONLY.contains(&model),
    };
    if !accepted {
        return Err(Error::InvalidInput(format!(
            "the model {model:?} takes no images; deepseek-flash does"
        )));
    }
    Ok(())
}
