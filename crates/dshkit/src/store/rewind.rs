//! A session's turns: what each changed, and going back to before one.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::checkpoints::{Cause, Checkpoints, Cut, RewindStep, Step};
use super::layout::{Found, Store};
use super::log;
use super::snapshot::{Change, Pack, Patch, Plan, Style, Trails, Version, apply, to_path};
use crate::error::{Error, Result};
use crate::protocol::ChangedFile;

/// How far [`DeepSeekHarness::rewind`](crate::DeepSeekHarness::rewind) goes back, and with what.
///
/// ```
/// # async fn example(harness: dshkit::DeepSeekHarness) -> dshkit::Result<()> {
/// use dshkit::Rewind;
///
/// harness.rewind("fix", Rewind::before(3).files_only()).await?;
/// harness.rewind("fix", Rewind::undo()).await?;
/// # Ok(()) }
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Rewind {
    to: Target,
    files: bool,
    conversation: bool,
    force: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Target {
    Turn(u32),
    RuntimeTurn(u32),
    Undo,
}

impl Rewind {
    fn to(to: Target) -> Self {
        Self {
            to,
            files: true,
            conversation: true,
            force: false,
        }
    }

    /// Files and conversation as they were before this turn. Turns count from 1, one for each prompt.
    pub fn before(turn: u32) -> Self {
        Self::to(Target::Turn(turn))
    }

    /// By the number in the log's `turn/start`, which also counts the turns that no prompt began.
    #[doc(hidden)]
    pub fn before_runtime_turn(turn: u32) -> Self {
        Self::to(Target::RuntimeTurn(turn))
    }

    /// Back to just before the last rewind, with whatever that changed. An undo is a rewind too, so
    /// a second one takes it back.
    pub fn undo() -> Self {
        Self::to(Target::Undo)
    }

    /// Leaves the conversation as it is.
    #[must_use]
    pub fn files_only(self) -> Self {
        Self {
            files: true,
            conversation: false,
            ..self
        }
    }

    /// Leaves the files as they are. It needs no checkpoints.
    #[must_use]
    pub fn conversation_only(self) -> Self {
        Self {
            files: false,
            conversation: true,
            ..self
        }
    }

    /// Also restores files that someone else has changed since, and passes over turns that have no
    /// checkpoint. An undo brings those changes back.
    #[must_use]
    pub fn force(self) -> Self {
        Self {
            force: true,
            ..self
        }
    }
}

/// What a rewind did.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Rewound {
    /// How many turns the conversation has now.
    pub turns: u32,
    /// What the rewind did to each file.
    pub files: Vec<ChangedFile>,
    /// What the agent changed and the rewind had to leave as it is.
    #[serde(serialize_with = "paths_as_text")]
    pub not_covered: Vec<PathBuf>,
}

fn paths_as_text<S: serde::Serializer>(paths: &[PathBuf], out: S) -> Result<S::Ok, S::Error> {
    out.collect_seq(paths.iter().map(|path| path.to_string_lossy()))
}

/// A prompt and all that followed from it.
struct Turn {
    /// Where it starts in the log's text.
    offset: usize,
    runtime_turn: u32,
    step: Option<usize>,
}

/// The data of `turn/start`.
#[derive(Deserialize)]
struct Start {
    turn: u32,
}

fn turns(text: &str, steps: &[Step]) -> Vec<Turn> {
    let mut turns: Vec<Turn> = Vec::new();
    let (mut queued_at, mut started) = (None, None);
    for (offset, event) in log::events(text) {
        match &*event.kind {
            // A prompt enters the inbox just before its turn starts.
            "agent/inbox/spliced" => {
                queued_at.get_or_insert(offset);
                continue;
            }
            "turn/start" => {
                started = event
                    .data()
                    .map(|Start { turn }| (queued_at.unwrap_or(offset), turn))
            }
            "assistant/message" => started = None,
            _ if let Some((offset, runtime_turn)) = started
                && event.prompt().is_some() =>
            {
                started = None;
                let step = steps.iter().rposition(|step| step.covers(event.time));
                // A message that steers an agent at rest starts a turn in the runtime only.
                if step.is_none() || step != turns.last().and_then(|turn| turn.step) {
                    turns.push(Turn {
                        offset,
                        runtime_turn,
                        step,
                    });
                }
            }
            _ => {}
        }
        queued_at = None;
    }
    turns
}

fn trails<'a>(steps: impl IntoIterator<Item = &'a Step>) -> Trails {
    let mut trails = Trails::default();
    for step in steps {
        trails.add(
            &step.changes,
            step.as_rewind().is_none_or(|rewind| rewind.is_finished),
        );
    }
    trails
}

/// Where a rewind goes.
struct Goal {
    /// The first step to take back.
    first_step: Option<usize>,
    /// How much of the log's text to keep, and what to put after it.
    log: Option<(usize, String)>,
}

/// A stored session's log and checkpoints, read whole.
struct History {
    found: Found,
    header_line: String,
    /// The log's events.
    text: String,
    checkpoints: Checkpoints,
    steps: Vec<Step>,
    turns: Vec<Turn>,
}

impl History {
    fn read(store: &Store, id: &str) -> Result<Self> {
        let found = store.find(id)?;
        let checkpoints = store.checkpoints(&found);
        let (mut header_line, steps) = (log::read_whole(&found.path)?, checkpoints.steps()?);
        let text = header_line.split_off(header_line.find('\n').map_or(0, |end| end + 1));
        let turns = turns(&text, &steps);
        Ok(Self {
            found,
            header_line,
            text,
            checkpoints,
            steps,
            turns,
        })
    }

    fn refusal(&self, problem: impl std::fmt::Display) -> Error {
        Error::InvalidInput(format!("session {:?} {problem}", self.found.header.id))
    }

    fn turn(&self, number: u32) -> Result<&Turn> {
        let turn = number
            .checked_sub(1)
            .and_then(|index| self.turns.get(index as usize));
        let count = self.turns.len();
        turn.ok_or_else(|| {
            self.refusal(format!(
                "has no turn {number}: it has {count}, counted from 1"
            ))
        })
    }

    /// A turn has several steps if it was put off for an approval and taken up again.
    fn steps_of(&self, number: u32) -> Result<Vec<&Step>> {
        let (turn, next) = (self.turn(number)?, self.turns.get(number as usize));
        let missing = || self.refusal(format!("has no checkpoint of turn {number}"));
        let first = turn.step.ok_or_else(missing)?;
        let text = &self.text[turn.offset..next.map_or(self.text.len(), |next| next.offset)];
        let starts = log::events(text).filter(|(_, event)| event.kind == "turn/start");
        let times = Vec::from_iter(starts.map(|(_, event)| event.time));
        let end = next.and_then(|next| next.step).unwrap_or(self.steps.len());
        let later = self.steps.iter().take(end).skip(first + 1);
        let later = later.filter(|step| times.iter().any(|&time| step.covers(time)));
        Ok([&self.steps[first]].into_iter().chain(later).collect())
    }

    /// What the last rewind took from the end of the log, if nothing has happened since.
    fn just_taken(&self) -> Result<Option<String>> {
        match self.steps.last().and_then(Step::as_rewind) {
            Some(RewindStep {
                before,
                cut: Some(cut),
                ..
            }) if before == Some(self.turns.len() as u32 + 1) => {
                let tail = self.checkpoints.pack()?.get(&cut.tail)?;
                Ok(Some(String::from_utf8_lossy_owned(tail)))
            }
            _ => Ok(None),
        }
    }

    /// The number of the turn that the runtime's turn with this number is a part of.
    fn number_of(&self, runtime_turn: u32) -> Result<u32> {
        let text = self.text.clone() + &self.just_taken()?.unwrap_or_default();
        let starts = log::events(&text).filter(|(_, event)| event.kind == "turn/start");
        let mut starts = starts.filter_map(|(_, event)| event.data());
        if !starts.any(|Start { turn }| turn == runtime_turn) {
            return Err(self.refusal(format!("has no turn {runtime_turn}")));
        }
        let turns = turns(&text, &self.steps);
        Ok(turns.partition_point(|turn| turn.runtime_turn <= runtime_turn) as u32)
    }

    fn goal_before(&self, number: u32, rewind: Rewind) -> Result<Goal> {
        // The same rewind again: it was killed at its very end, or it left the files for now.
        if number as usize == self.turns.len() + 1
            && let Some(tail) = self.just_taken()?
        {
            let first_step = self.first_step(&turns(&tail, &self.steps), number, rewind)?;
            return Ok(Goal {
                first_step,
                log: None,
            });
        }
        let offset = self.turn(number)?.offset;
        let first_step = self.first_step(&self.turns[number as usize - 1..], number, rewind)?;
        let log = rewind
            .conversation
            .then(|| (offset, self.fork_mark(offset)));
        Ok(Goal { first_step, log })
    }

    fn first_step(&self, turns: &[Turn], number: u32, rewind: Rewind) -> Result<Option<usize>> {
        match turns.iter().position(|turn| turn.step.is_none()) {
            _ if !rewind.files => Ok(None),
            Some(index) if !rewind.force => Err(self.refusal(format!(
                "has no checkpoint of turn {}, so only its conversation can be rewound that far",
                number as usize + index
            ))),
            _ => Ok(turns.iter().find_map(|turn| turn.step)),
        }
    }

    /// A fork's log must say where the inherited part ends, also when it is cut inside that part.
    fn fork_mark(&self, offset: usize) -> String {
        #[derive(Deserialize)]
        struct Mark {
            inherited: bool,
        }
        let mut next = (0, self.found.header.created_at);
        let mut is_marked = !self.found.header.is_seeded;
        for (_, event) in log::events(&self.text[..offset]) {
            is_marked |= event.kind == "session/end-seed"
                && event.data().is_some_and(|Mark { inherited }| inherited);
            next = (event.seq + 1, event.time);
        }
        let (seq, time) = next;
        let mark = format!(
            r#"{{"type":"session/end-seed","seq":{seq},"time":{time},"data":{{"inherited":true}}}}"#
        );
        if is_marked {
            String::new()
        } else {
            mark + "\n"
        }
    }

    fn goal_of_undo(&self, wanted: Rewind, pack: &Pack) -> Result<Goal> {
        let rewinds = self.steps.iter().enumerate().rev();
        let mut rewinds = rewinds
            .filter_map(|(index, step)| Some((index, step.as_rewind()?)))
            // An undo that was killed is being repeated.
            .skip_while(|(_, rewind)| rewind.before.is_none() && !rewind.is_finished);
        let (mut index, mut rewind) = rewinds
            .next()
            .ok_or_else(|| self.refusal("has no rewind to undo"))?;
        // A rewind that was killed is one with its repetition.
        for (earlier, attempt) in rewinds {
            if earlier + 1 != index || attempt.is_finished || attempt.before != rewind.before {
                break;
            }
            (index, rewind.cut) = (earlier, attempt.cut.or(rewind.cut));
            rewind.files |= attempt.files;
        }
        let log = match rewind.cut.filter(|_| wanted.conversation) {
            Some(cut) if self.text.lines().count() < cut.kept => {
                return Err(self.refusal("has lost part of its log"));
            }
            Some(cut) => {
                let kept = self
                    .text
                    .split_inclusive('\n')
                    .take(cut.kept)
                    .map(str::len)
                    .sum();
                Some((kept, String::from_utf8_lossy_owned(pack.get(&cut.tail)?)))
            }
            None => None,
        };
        Ok(Goal {
            first_step: (rewind.files && wanted.files).then_some(index),
            log,
        })
    }
}

impl Store {
    fn checkpoints(&self, Found { header, .. }: &Found) -> Checkpoints {
        let root = header.cwd.clone().unwrap_or_default();
        Checkpoints::of(&self.home, &self.record(&header.id), &root)
    }

    /// Records the last turn of a session, if a kill kept it from being recorded.
    pub(super) fn settle(&self, found: &Found) -> Result<()> {
        let checkpoints = self.checkpoints(found);
        if checkpoints.has_open_turn()
            && let Ok(_claim) = self.claim(&found.header.id)
        {
            checkpoints.settle()?;
        }
        Ok(())
    }

    /// What one turn changed, or all of them together with any rewinds.
    pub(crate) fn diff(&self, id: &str, turn: Option<u32>) -> Result<Patch> {
        self.settle(&self.find(id)?)?;
        let history = History::read(self, id)?;
        let steps = match turn {
            None if history.steps.iter().all(|step| step.as_rewind().is_some()) => {
                return Err(history.refusal("has no checkpoints"));
            }
            None => history.steps.iter().collect(),
            Some(number) => history.steps_of(number)?,
        };
        let style = Style::of(&history.checkpoints.root);
        Ok(Patch::of(
            &trails(steps).net(),
            &history.checkpoints.pack()?,
            &style,
        )?)
    }

    pub(crate) fn rewind(&self, id: &str, rewind: Rewind) -> Result<Rewound> {
        self.settle(&self.find(id)?)?;
        let _claim = self.claim(id)?;
        let history = History::read(self, id)?;
        let History {
            found,
            text,
            checkpoints,
            steps,
            ..
        } = &history;
        if found.header.version != log::VERSION {
            return Err(history.refusal("has a log in another format; continue it once first"));
        }
        let before = match rewind.to {
            Target::Undo => None,
            Target::Turn(number) => Some(number),
            Target::RuntimeTurn(number) => Some(history.number_of(number)?),
        };
        let goal = match before {
            Some(number) => history.goal_before(number, rewind)?,
            None => history.goal_of_undo(rewind, &checkpoints.pack()?)?,
        };
        let pack = checkpoints.pack()?;
        let Plan {
            changes,
            conflicts,
            mut not_covered,
        } = match goal.first_step {
            Some(first) => trails(&steps[first..]).plan(&checkpoints.root, &pack, rewind.force)?,
            None => Plan::default(),
        };
        if !conflicts.is_empty() {
            return Err(Error::FilesChanged(conflicts));
        }

        let save_tail = |&(kept, _): &(usize, _)| {
            pack.put(&text.as_bytes()[kept..]).map(|tail| Cut {
                kept: text[..kept].lines().count(),
                tail,
            })
        };
        let mut record = RewindStep {
            before,
            files: goal.first_step.is_some(),
            cut: goal.log.as_ref().map(save_tail).transpose()?,
            is_finished: false,
        };
        let was_killed = steps
            .last()
            .and_then(Step::as_rewind)
            .is_some_and(|last| !last.is_finished);
        // A rewind with nothing to do must not take the place of the one that an undo is meant for.
        if changes.is_empty() && goal.log.is_none() && !was_killed {
            let turns = history.turns.len() as u32;
            return Ok(Rewound {
                turns,
                files: Vec::new(),
                not_covered,
            });
        }
        // All that is about to be replaced is on disk first, so a kill from here on loses nothing.
        let mut step = Step {
            cause: Cause::Rewind(record),
            changes,
        };
        let index = checkpoints.add(&step)?;
        if record.files {
            let blocked = apply(&checkpoints.root, &mut step.changes, &pack)?;
            let blocked = blocked
                .iter()
                .filter(|change| change.after != Version::Absent);
            not_covered.extend(blocked.map(|change| to_path(&change.path)));
        }
        let mut count = history.turns.len();
        if let Some((kept, tail)) = goal.log {
            let text = text[..kept].to_owned() + &tail;
            self.remove_projections(id)?;
            log::write(&found.path, &(history.header_line.clone() + &text))?;
            count = turns(&text, steps).len();
        }
        record.is_finished = true;
        step.cause = Cause::Rewind(record);
        checkpoints.replace(index, &step)?;
        let files = step.changes.iter().filter_map(Change::of_file).collect();
        Ok(Rewound {
            turns: count as u32,
            files,
            not_covered,
        })
    }
}
