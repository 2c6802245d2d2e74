//! `dshkit batch`: a file of tasks, on a pool of runtimes.

// Each module uses only those above it.
mod budget;
mod outage;
mod progress;
mod tasks;
mod throttle;

mod copy;

mod evaluation;
mod scratch;

mod attempt;

mod scheduler;

use std::collections::{BTreeSet, HashMap, HashSet};
use std::fs;
use std::num::NonZero;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use dshkit::{Pool, PoolOptions};
use tokio::sync::mpsc;

use self::attempt::Shared;
use self::budget::Budget;
use self::outage::Outage;
use self::progress::Progress;
use self::scheduler::{Pending, Scheduler};
use self::scratch::Scratch;
use self::tasks::{FieldNames, Shard, Tasks, Wanted};
use self::throttle::Throttle;
use crate::agent::{Agent, AgentArgs};
use crate::batch_options::BatchOptions;
use crate::config::ConfigFile;
use crate::error::{Error, Exit, Result};
use crate::results::{self, Key, ResultFile};
use crate::{install, output, stop};

/// So that one stuck task cannot hold an unattended batch for ever.
const DEFAULT_TIMEOUT: Duration = Duration::from_hours(1);
/// A task mostly waits for the model, so one process serves several.
const JOBS_PER_PROCESS: usize = 4;
/// Each attempt has a place in the queue from the start.
const MAX_ATTEMPTS: usize = 10_000_000;

#[derive(clap::Args)]
#[command(after_help = "A task's timeout is one hour unless --timeout is given.

A set-up and a check find the task's fields as files in $DSHKIT_FIELDS, and all of them as JSON in \
the file $DSHKIT_TASK. A check finds the agent's answer in the file $DSHKIT_ANSWER.")]
pub struct Args {
    /// JSON Lines, a JSON array, CSV or TSV, with an id and a prompt for each task; "-" is stdin
    #[arg(value_name = "TASKS")]
    tasks: PathBuf,
    /// Where results are appended; attempts that it holds are not run again
    #[arg(long, short, value_name = "RESULTS.jsonl")]
    out: PathBuf,
    /// Run the attempts that ended in an error again
    #[arg(long)]
    retry_failed: bool,
    /// Run only part I of N, counting from 0; give each part its own --out
    #[arg(long, value_name = "I/N")]
    shard: Option<Shard>,
    #[command(flatten)]
    options: BatchOptions,
    #[command(flatten)]
    agent: AgentArgs,
}

pub async fn execute(mut args: Args) -> Result<()> {
    let file = args.agent.runtime.file()?;
    let mut agent = Agent::load(args.agent.clone(), &file)?;
    agent.timeout.get_or_insert(DEFAULT_TIMEOUT);
    args.options = args.options.over(file.batch.clone());
    evaluation::validate(&args.options)?;
    let (path, wanted) = (args.tasks.clone(), args.wanted());
    let tasks = stop::stoppable_blocking(move || Tasks::read(&path, wanted)).await?;
    let settings = agent.settings();
    let limit = args.options.max_total_cost;
    if limit
        .or(settings.max_cost)
        .or(settings.max_session_cost)
        .is_some()
    {
        let models = tasks.listed.iter().map(|task| task.model.as_deref());
        budget::check_prices(&settings, models.map(|own| own.unwrap_or(agent.model())))?;
    }
    let results = ResultFile::open(&args.out)?;
    // Before the errors that are to be retried are forgotten, since they cost money too.
    let budget = (limit.map(|limit| Budget::new(limit, results.cost_usd))).transpose()?;
    if let Some(refusal) = budget.as_ref().and_then(Budget::refusal)
        && args.retry_failed
    {
        // Forgetting the errors would forget what they cost.
        return Err(refusal);
    }
    let mut scheduler = args.resume(tasks, &agent, results)?;

    let scratch = Scratch::new()?;
    scratch.sweep()?;
    if !scheduler.queue.is_empty() {
        install::if_missing().await?;
        let (size, jobs) = (args.options.processes, args.options.jobs().get());
        let (reports, heard) = mpsc::unbounded_channel();
        let shared = Arc::new(Shared {
            pool: Pool::new(
                agent.config(),
                pool_options(size, jobs.min(scheduler.queue.len())),
            )?,
            hidden: args.hidden(&agent, &file, &scheduler.tasks, &scratch)?,
            options: args.options.clone(),
            budget,
            scratch: scratch.path().into(),
            agent,
            reports,
        });
        let ran = stop::stoppable(scheduler.run(&shared, heard)).await;
        shared.pool.close().await?;
        if let Err(error) = ran {
            scheduler.stopped_by = None;
            scheduler.stop(error);
        }
    }
    scheduler.results.follow_changes()?;
    scheduler.progress.summarise();
    args.conclude(scheduler)
}

fn pool_options(size: Option<NonZero<usize>>, jobs: usize) -> PoolOptions {
    let cores = std::thread::available_parallelism().map_or(1, NonZero::get);
    PoolOptions {
        size: size.map_or(jobs.div_ceil(JOBS_PER_PROCESS).min(cores), NonZero::get),
        // The throttle bounds the turns, and time in a queue would count against their timeout.
        max_concurrent_turns: None,
        ..PoolOptions::default()
    }
}

impl Args {
    fn wanted(&self) -> Wanted {
        Wanted {
            names: FieldNames::of(&self.options),
            shard: self.shard,
            has_copies: self.options.copy(),
        }
    }

    /// Opens the result file, and queues the attempts that it lacks.
    fn resume(&self, tasks: Tasks, agent: &Agent, mut results: ResultFile) -> Result<Scheduler> {
        let each = self.options.attempts().get();
        let total = tasks.listed.len().saturating_mul(each as usize);
        if total > MAX_ATTEMPTS {
            let (total, most) = (
                output::count(total, "attempt"),
                output::count(MAX_ATTEMPTS, "attempt"),
            );
            return Err(Error::input(format!(
                "{total} is more than the limit of {most}"
            )));
        }
        // Round by round, so that a batch that is cut short has tried every task about as often.
        let attempts = || {
            (1..=each).flat_map(|number| {
                let key = move |(index, task): (_, &tasks::Listed)| {
                    (index, (task.id.to_string(), number))
                };
                tasks.listed.iter().enumerate().map(key)
            })
        };
        let is_retried = |key: &Key| {
            self.retry_failed && results.get(key).is_some_and(|held| held.status.is_error)
        };
        let retried: HashSet<_> = attempts().map(|(_, key)| key).filter(is_retried).collect();
        self.check_models(&tasks, agent, &results, &retried)?;
        results.forget(&retried)?;

        let earlier = attempts().filter_map(|(_, key)| Some(results.get(&key)?.status));
        Ok(Scheduler {
            progress: Progress::new(total, each > 1, earlier),
            queue: (attempts().filter(|(_, key)| results.get(key).is_none()))
                .map(|(index, (_, number))| Pending::new(index, number))
                .collect(),
            throttle: Throttle::new(self.options.jobs().get()),
            outage: Outage::new(self.options.max_wait()),
            stopped_by: None,
            results,
            tasks,
        })
    }

    /// Another model's results would be taken for this one's.
    fn check_models(
        &self,
        tasks: &Tasks,
        agent: &Agent,
        results: &ResultFile,
        retried: &HashSet<Key>,
    ) -> Result<()> {
        let models: HashMap<_, _> = (tasks.listed.iter())
            .map(|task| {
                (
                    task.id.to_string(),
                    task.model.as_deref().unwrap_or(agent.model()),
                )
            })
            .collect();
        let wanted: BTreeSet<_> = models.values().copied().collect();
        let held = || {
            let kept = results.all().filter(|(key, _)| !retried.contains(key));
            kept.filter_map(|((id, _), held)| Some((id, held.model.as_deref()?)))
        };
        let clash = held()
            .find_map(|(id, old)| Some((old, *models.get(id)?)).filter(|(old, new)| old != new));
        // The file may hold other tasks altogether.
        let stranger = || {
            let pair = held()
                .next()
                .map(|(_, old)| old)
                .zip(wanted.first().copied());
            pair.filter(|_| held().all(|(_, old)| !wanted.contains(old)))
        };
        match clash.or_else(stranger) {
            Some((old, new)) => Err(Error::in_file(
                &self.out,
                format!(
                    "it holds results of the model {old:?}, and this batch is for {new:?}; choose another --out"
                ),
            )),
            None => Ok(()),
        }
    }

    /// What would give the answers away, or is not the agent's to read, if it lay in a copy.
    fn hidden(
        &self,
        agent: &Agent,
        file: &ConfigFile,
        tasks: &Tasks,
        scratch: &Scratch,
    ) -> Result<Vec<PathBuf>> {
        let home = agent.config().home();
        let mut paths = vec![
            self.tasks.clone(),
            self.out.clone(),
            file.path.clone(),
            scratch.path().into(),
        ];
        paths.extend(self.options.check_files.clone());
        paths.extend(
            tasks
                .check_folders
                .iter()
                .map(|folder| agent.cwd().join(folder)),
        );
        if self.options.copy() {
            // Those of another model or shard have patches, and the expected answers in `meta`.
            let out = std::path::absolute(&self.out)?;
            let beside = fs::read_dir(out.parent().unwrap_or(&out))?.flatten();
            paths.extend(beside.map(|entry| entry.path()).filter(|path| {
                path.extension() == out.extension() && results::holds_results(path)
            }));
            // Only a path that exists has a canonical form.
            for folder in self.options.keep_copies.iter().chain([&home]) {
                fs::create_dir_all(folder).map_err(|error| Error::in_file(folder, error))?;
                paths.push(folder.clone());
            }
        }
        Ok(paths.iter().flat_map(|path| path.canonicalize()).collect())
    }

    fn conclude(&self, scheduler: Scheduler) -> Result<()> {
        const AGAIN: &str = "Run the batch again to go on from here.";
        let out = self.out.display();
        match (
            scheduler.stopped_by,
            scheduler.results.lost,
            scheduler.progress.errors(),
        ) {
            (Some(error), ..) => Err(error.advise(AGAIN)),
            (None, lost @ 1.., _) => {
                let lost = output::count(lost, "result");
                let message =
                    format!("another program removed {lost} from {out} while the batch ran");
                Err(Error::new(Exit::Failed, "results_lost", message).advise(AGAIN))
            }
            (None, _, Some(errors)) => {
                let message =
                    format!("{errors} failed; see {out}, and add --retry-failed to try again");
                Err(Error::new(Exit::Failed, "tasks_failed", message))
            }
            (None, _, None) => Ok(()),
        }
    }
}
