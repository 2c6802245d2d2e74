//! Admits and counts the model requests of one session tree.

use std::mem::DropGuard;
use std::sync::{Arc, Mutex};

use tokio_util::sync::CancellationToken;

use super::budget::Budget;
use super::shared::SharedBudget;
use super::tally::{Tally, Unsettled};
use crate::background::{self, lock};
use crate::error::{Error, Failure, Result};
use crate::host::{Handler, RequestUsage, TurnScope};
use crate::model::{Counter, Meter, ModelRequest, Outcome, Purpose};
use crate::protocol::{Spending, Usage};
use crate::settings::Settings;
use crate::store::{Ledger, Record};

/// The code with which the runtime is told that a limit has been reached. It is not retried.
pub(crate) const REFUSED: &str = "LIMIT_REACHED";

pub(crate) struct SessionMeter {
    ledger: Ledger,
    on_usage: Vec<Handler<RequestUsage, ()>>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    spent: Spending,
    /// The running turn with its id, or a compaction that the host asked for, which has none.
    running: Option<(Option<u64>, Allowance)>,
    /// All work between two turns shares this, so a job that keeps waking the agent runs out too.
    between_turns: Allowance,
    watchers: usize,
    shared: Option<SharedBudget>,
}

/// One use of the limits that hold for a turn.
#[derive(Clone, Default)]
struct Allowance {
    settings: Arc<Settings>,
    tally: Tally,
    scope: TurnScope,
}

/// Lets the agent work between turns for as long as it lives.
pub(crate) struct Watcher(Arc<SessionMeter>);

impl State {
    fn budget<'a>(&'a self, allowance: &'a Allowance) -> Budget<'a> {
        Budget {
            settings: &allowance.settings,
            turn: allowance.tally.spending(),
            session: self.spent,
            shared: self.shared.as_ref(),
        }
    }

    /// The allowance that a request draws on, and whether it is that of the running work.
    fn allowance_for(&self, request: &ModelRequest) -> Option<(Allowance, bool)> {
        let is_asked_for = request.turn.is_some() || request.purpose == Purpose::Compaction;
        match &self.running {
            Some((id, running)) if is_asked_for && *id == request.turn => {
                (!running.scope.cancelled.is_cancelled()).then(|| (running.clone(), true))
            }
            _ if request.turn.is_none() && self.watchers > 0 => {
                Some((self.between_turns.clone(), false))
            }
            _ => None,
        }
    }
}

impl SessionMeter {
    pub(crate) fn new(
        record: &Record,
        on_usage: Vec<Handler<RequestUsage, ()>>,
        shared: Option<SharedBudget>,
    ) -> Arc<Self> {
        Arc::new(Self {
            ledger: Ledger::of(record),
            on_usage,
            state: Mutex::new(State {
                shared,
                ..State::default()
            }),
        })
    }

    pub(crate) fn shared_budget(&self) -> Option<SharedBudget> {
        lock(&self.state).shared.clone()
    }

    /// Reads what the session has spent. One that has spent nothing starts from what `source` has.
    pub(crate) fn open(&self, settings: Settings, source: Option<&Record>) -> Result<()> {
        let mut spent = self.ledger.total()?;
        if let Some(source) = source.filter(|_| spent == Spending::default()) {
            spent = Ledger::of(source).total()?;
            self.ledger.add(spent)?;
        }
        let mut state = lock(&self.state);
        state.spent = spent;
        state.between_turns.settings = Arc::new(settings);
        Ok(())
    }

    pub(crate) fn spending(&self) -> Spending {
        lock(&self.state).spent
    }

    /// Admits the requests of a turn, or with no id those of a compaction, until the guard is
    /// dropped. A limit that is reached fails `scope`.
    pub(crate) fn begin(
        &self,
        turn_id: Option<u64>,
        settings: Arc<Settings>,
        tally: Tally,
        scope: TurnScope,
    ) -> Result<impl Sized + Send> {
        let afterwards = turn_id.map(|_| Allowance {
            settings: settings.clone(),
            tally: Tally::default(),
            scope: scope.afterwards(),
        });
        let allowance = Allowance {
            settings,
            tally,
            scope,
        };
        let mut state = lock(&self.state);
        state.budget(&allowance).check_start()?;
        state.running = Some((turn_id, allowance));
        Ok(DropGuard::new(afterwards, |afterwards| {
            let mut state = lock(&self.state);
            state.running = None;
            if let Some(afterwards) = afterwards {
                state.between_turns = afterwards;
            }
        }))
    }

    pub(crate) fn watch(self: &Arc<Self>) -> Watcher {
        lock(&self.state).watchers += 1;
        Watcher(self.clone())
    }

    fn spend(&self, allowance: &Allowance, more: Spending) {
        let mut state = lock(&self.state);
        state.spent += more;
        if let Some(shared) = &state.shared {
            shared.add(more.usage.cost_usd);
        }
        drop(state);
        allowance.tally.add(more);
    }

    /// The step is written down before the request goes out, so that no kill can lose it.
    fn take_step(&self, allowance: &Allowance, request: &ModelRequest) -> Result<()> {
        let step = Spending {
            steps: (!request.is_retry).into(),
            ..Spending::default()
        };
        let state = lock(&self.state);
        let budget = state.budget(allowance);
        budget.check_price(&request.model)?;
        budget.check_room(step.steps)?;
        drop(state);
        self.ledger.add(step)?;
        self.spend(allowance, step);
        Ok(())
    }

    fn count(&self, allowance: &Allowance, model: &str, outcome: Outcome) -> Usage {
        let is_incomplete = outcome.is_whole && outcome.usage.is_none();
        let usage = match outcome.usage {
            Some(usage) => usage.priced(allowance.settings.price_of(model)),
            None if is_incomplete => Usage::default().priced(None),
            None => Usage::default(),
        };
        let used = Spending {
            steps: 0,
            usage,
            is_incomplete,
        };
        self.spend(allowance, used);
        if let Err(error) = self.ledger.add(used) {
            allowance.scope.fail(error);
        }
        usage
    }

    fn report(&self, used: RequestUsage, scope: &TurnScope, unsettled: Unsettled) {
        if self.on_usage.is_empty() {
            return;
        }
        let (handlers, scope) = (self.on_usage.clone(), scope.afterwards());
        background::spawn(async move {
            for handler in handlers {
                // A stopped turn is billed too, so nothing cancels the handler.
                let ran = handler.run(used.clone(), &scope, CancellationToken::new());
                if let Err(cause) = ran.await {
                    tracing::warn!(cause, "an on_usage handler did not finish");
                }
            }
            drop(unsettled);
        });
    }
}

impl Meter for SessionMeter {
    fn admit(self: Arc<Self>, request: &ModelRequest) -> Result<Counter, Failure> {
        let Some((allowance, is_running)) = lock(&self.state).allowance_for(request) else {
            return Err(Failure::new("ABORTED", "the session has no running turn"));
        };
        if let Err(error) = self.take_step(&allowance, request) {
            let refusal = Failure::new(REFUSED, error.to_string());
            if is_running {
                allowance.scope.fail(error);
            }
            return Err(refusal);
        }
        let (request, unsettled) = (request.clone(), allowance.tally.unsettle());
        Ok(Box::new(move |outcome| {
            let usage = self.count(&allowance, &request.model, outcome);
            let used = RequestUsage {
                subagent_id: (request.session != request.root).then_some(request.session),
                session_id: request.root,
                model: request.model,
                usage,
            };
            self.report(used, &allowance.scope, unsettled);
            (outcome.usage.is_some() || outcome.is_whole).then_some(usage)
        }))
    }
}

impl Watcher {
    /// The limit that keeps the agent from working between turns, if one does.
    pub(crate) fn reached_limit(&self) -> Option<Error> {
        let state = lock(&self.0.state);
        state.budget(&state.between_turns).check_start().err()
    }
}

impl Drop for Watcher {
    fn drop(&mut self) {
        lock(&self.0.state).watchers -= 1;
    }
}
