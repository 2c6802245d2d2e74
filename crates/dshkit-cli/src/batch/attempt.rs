//! One attempt at one task: copy, set-up, the agent's turn, patch and check.

use std::path::PathBuf;
use std::time::{Duration, Instant};
use std::{fs, io};

use dshkit::{
    Confinement, Event, FailureKind, Pool, Session, SharedBudget, Snapshot, Summary, Usage,
};
use tokio::sync::mpsc;

use super::budget::Budget;
use super::copy;
use super::evaluation::{self, Bench, blocking};
use super::tasks::Task;
use crate::agent::{self, Agent};
use crate::batch_options::BatchOptions;
use crate::error::{Error, Exit, Result};
use crate::output::ErrorLine;
use crate::results::{Check, Line, Outcome};

/// What the attempts of a batch share.
pub struct Shared {
    pub agent: Agent,
    pub pool: Pool,
    pub options: BatchOptions,
    pub budget: Option<Budget>,
    pub scratch: PathBuf,
    /// What no copy may hold, as canonical paths.
    pub hidden: Vec<PathBuf>,
    pub reports: mpsc::UnboundedSender<Report>,
}

/// What the scheduler hears while an attempt runs.
pub enum Report {
    Replied,
    Warning(String),
    Used(Usage),
    RateLimited { generation: u64, wait: Duration },
}

pub struct Ended {
    pub line: Line,
    /// Whether running it again would start from the same state.
    pub can_repeat: bool,
    pub has_own_model: bool,
    pub failed_to_open: bool,
    /// Whether the batch's budget cut it short.
    pub ran_out_of_money: bool,
}

pub struct Attempt {
    task: Task,
    number: u32,
    /// The throttle's generation at the start.
    generation: u64,
    agent: Agent,
}

/// What an attempt has to show, however far it got.
#[derive(Default)]
struct Findings {
    spending: dshkit::Spending,
    session_id: Option<String>,
    failed_to_open: bool,
    called_a_tool: bool,
    ran_out_of_money: bool,
    duration: Duration,
    patch: Option<dshkit::Patch>,
    check: Option<Check>,
    kept_copy: Option<PathBuf>,
    /// Set for an attempt that has a copy, a set-up or a check.
    confinement: Option<Confinement>,
}

impl Attempt {
    pub fn new(task: Task, number: u32, generation: u64, defaults: &Agent) -> Self {
        let mut agent = defaults.clone();
        let given = &mut agent.given;
        given.cwd = Some(
            defaults
                .cwd()
                .join(task.cwd.as_deref().unwrap_or("".as_ref())),
        );
        given.model = task.model.clone().or(given.model.take());
        given.instructions = task.system.clone().or(given.instructions.take());
        given.output_schema = task.schema.clone().or(given.output_schema.take());
        Self {
            task,
            number,
            generation,
            agent,
        }
    }

    pub async fn run(self, shared: &Shared) -> Ended {
        let mut found = Findings::default();
        let scratch = tempfile::tempdir_in(&shared.scratch).map(tempfile::TempDir::keep);
        let result = match scratch {
            Ok(scratch) => {
                let result = self.perform(shared, scratch.clone(), &mut found).await;
                // What this cannot remove goes with the batch's folder.
                let _ = blocking(move || dshkit::remove_tree(&scratch)).await;
                result
            }
            Err(error) => Err(error.into()),
        };
        // What a set-up installs would fill the home, many thousand times over.
        if let Some(confinement) = found.confinement.take()
            && found.kept_copy.is_none()
        {
            confinement.remove_temporary_files().await;
        }
        let shown = |path: &PathBuf| path.display().to_string();
        let omitted = found.patch.iter().flat_map(|patch| &patch.not_covered);
        Ended {
            can_repeat: shared.options.copy() || !found.called_a_tool,
            has_own_model: self.agent.model() != shared.agent.model(),
            failed_to_open: found.failed_to_open,
            ran_out_of_money: found.ran_out_of_money,
            line: Line {
                id: self.task.id,
                attempt: self.number,
                outcome: match result {
                    Ok(summary) => Outcome::Finished(Event::Finished(summary)),
                    Err(error) => Outcome::Failed(ErrorLine::new(
                        found.session_id,
                        error,
                        found.spending.usage,
                    )),
                },
                model: self.agent.model().into(),
                duration_ms: found.duration.as_millis() as u64,
                steps: found.spending.steps,
                patch_omits: omitted.map(shown).collect(),
                patch: found.patch.map(|patch| patch.text),
                check: found.check,
                folder: found.kept_copy.as_ref().map(shown),
                meta: self.task.meta,
            },
        }
    }

    async fn perform(
        &self,
        shared: &Shared,
        scratch: PathBuf,
        found: &mut Findings,
    ) -> Result<Summary> {
        let options = &shared.options;
        let check_files = (self.task.check_files.as_ref())
            .map(|files| shared.agent.cwd().join(files))
            .or(options.check_files.clone());
        for folder in check_files
            .iter()
            .map(PathBuf::as_path)
            .chain([self.agent.cwd()])
        {
            if !folder.is_dir() {
                let problem = format!("{} is not a folder", folder.display());
                return Err(dshkit::Error::Config(problem).into());
            }
        }
        let mut bench = Bench {
            options,
            task: &self.task,
            attempt: self.number,
            folder: std::path::absolute(self.agent.cwd())?,
            scratch,
        };
        if options.copy() {
            bench.folder = self.make_copy(shared, &bench).await.map_err(|error| {
                let message = format!("cannot copy {}: {error}", self.agent.cwd().display());
                let is_the_hosts = error.kind() == io::ErrorKind::Unsupported;
                Error::new(
                    if is_the_hosts {
                        Exit::Runtime
                    } else {
                        Exit::Failed
                    },
                    "copy_failed",
                    message,
                )
            })?;
            found.kept_copy = options.keep_copies.as_ref().map(|_| bench.folder.clone());
        }

        let mut builder = self.agent.session(&shared.pool).cwd(&bench.folder);
        if let Some(budget) = &shared.budget {
            builder = builder.shared_budget(&budget.shared);
        }
        let opened = self.agent.open(builder).await;
        let session = opened.inspect_err(|_| found.failed_to_open = true)?;
        found.session_id = Some(session.id().into());
        if options.copy() || bench.has_commands() {
            let confinement = session.confinement().await?;
            bench
                .run_setup(found.confinement.insert(confinement))
                .await?;
        }
        let mut before = None;
        if options.copy() {
            before = Some(
                Snapshot::take(&bench.folder, &bench.scratch)
                    .await
                    .map_err(no_patch)?,
            );
        }

        let started = Instant::now();
        let turn = self.follow_turn(shared, &session, found).await;
        found.duration = started.elapsed();
        if found.confinement.is_some() {
            // This ends the agent's background jobs, which could change or watch what follows.
            session.unload().await;
        }
        if let Some(before) = before {
            found.patch = Some(before.patch().await.map_err(no_patch)?);
        }
        let summary = turn?;
        if let Some(confinement) = &found.confinement {
            let answer =
                (summary.output.as_ref()).map_or(summary.text.clone(), |json| json.to_string());
            found.check = bench.run_check(confinement, check_files, &answer).await?;
        }
        Ok(summary)
    }

    async fn make_copy(&self, shared: &Shared, bench: &Bench<'_>) -> io::Result<PathBuf> {
        let (source, commit) = (bench.folder.canonicalize()?, self.task.commit.clone());
        let parent = match &shared.options.keep_copies {
            Some(kept) => {
                let name = evaluation::file_name(&self.task.id.to_string());
                fs::create_dir_all(kept)?;
                // An earlier try's copy may be there, and two ids may give one name.
                let prefix = format!("{name}-{}-", self.number);
                tempfile::Builder::new()
                    .prefix(&prefix)
                    .tempdir_in(kept)?
                    .keep()
            }
            None => bench.scratch.join("copy"),
        };
        // Some builds take the project's name from its folder's.
        let target = parent.join(source.file_name().unwrap_or("root".as_ref()));
        let hidden = shared.hidden.clone();
        blocking(move || copy::make(&source, commit.as_deref(), &target, &hidden).map(|()| target))
            .await
    }

    async fn follow_turn(
        &self,
        shared: &Shared,
        session: &Session,
        found: &mut Findings,
    ) -> Result<Summary> {
        let report = |report| shared.reports.send(report).unwrap_or_default();
        (session.warnings().into_iter().map(Report::Warning)).for_each(report);
        let mut turn = self.agent.timed(session.send(&self.task.prompt));
        loop {
            let next = turn.next().await;
            found.spending = turn.spending();
            found.ran_out_of_money = match &next {
                Some(Err(dshkit::Error::BudgetExceeded { setting, .. })) => {
                    *setting == SharedBudget::SETTING
                }
                Some(Err(dshkit::Error::InvalidInput(why))) => {
                    why.starts_with(SharedBudget::SETTING)
                }
                _ => false,
            };
            let event = match next.unwrap_or(Err(dshkit::Error::TurnEnded))? {
                Event::Finished(summary) => return Ok(summary),
                event => event,
            };
            if event.shows_missing_sandbox() {
                return Err(Error::new(Exit::Runtime, "no_sandbox", agent::NO_SANDBOX));
            }
            match agent::innermost(&event) {
                Event::Message { .. } => report(Report::Replied),
                Event::Usage(usage) => report(Report::Used(*usage)),
                Event::ToolInput { .. } | Event::ToolCall(_) => found.called_a_tool = true,
                Event::Retry {
                    failure, delay_ms, ..
                } if failure.kind() == FailureKind::RateLimit => {
                    report(Report::RateLimited {
                        generation: self.generation,
                        wait: Duration::from_millis(*delay_ms),
                    });
                }
                _ => {}
            }
        }
    }
}

/// Such as when the agent has removed its whole folder, which is no reason to stop the batch.
fn no_patch(error: dshkit::Error) -> Error {
    Error::new(
        Exit::Failed,
        "patch_failed",
        format!("cannot record the patch: {error}"),
    )
}
