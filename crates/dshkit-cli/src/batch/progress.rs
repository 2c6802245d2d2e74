//! The progress bar and the closing summary.

use std::time::{Duration, Instant};

use dshkit::Usage;
use indicatif::{HumanDuration, ProgressBar};

use crate::output;

/// How often a log gets a line, where there is no terminal for a bar.
const LOG_INTERVAL: Duration = Duration::from_secs(30);

/// The counts include earlier runs; time and tokens do not.
pub struct Progress {
    bar: ProgressBar,
    total: usize,
    done_earlier: usize,
    succeeded: usize,
    pub failed: usize,
    pub usage: Usage,
    started: Instant,
    logged: Instant,
}

impl Progress {
    pub fn new(total: usize, succeeded: usize, failed: usize) -> Self {
        let bar = output::progress_bar("{bar:12} {wide_msg}");
        bar.set_length(total as u64);
        Self {
            bar,
            total,
            done_earlier: succeeded + failed,
            succeeded,
            failed,
            usage: Usage::default(),
            started: Instant::now(),
            logged: Instant::now(),
        }
    }

    fn done(&self) -> usize {
        self.succeeded + self.failed
    }

    pub fn left(&self) -> usize {
        self.total - self.done()
    }

    pub fn count(&mut self, succeeded: bool) {
        self.succeeded += usize::from(succeeded);
        self.failed += usize::from(!succeeded);
        self.refresh();
    }

    pub fn warn(&self, message: &str) {
        self.bar.suspend(|| output::warning(message));
    }

    pub fn refresh(&mut self) {
        let done_now = (self.done() - self.done_earlier) as f64;
        let per_second = done_now / self.started.elapsed().as_secs_f64();
        let rate = if per_second >= 1.0 {
            format!("{per_second:.1}/s")
        } else {
            format!("{:.1}/min", per_second * 60.0)
        };
        let time_left = Duration::try_from_secs_f64(self.left() as f64 / per_second);
        let time_left = time_left.map_or("?".into(), |time| format!("{:#}", HumanDuration(time)));
        let tokens = (self.usage.input_tokens + self.usage.output_tokens) as usize;
        let status = format!(
            "{}/{} · {} failed · {rate} · {time_left} left · {}",
            self.done(),
            self.total,
            self.failed,
            output::count(tokens, "token"),
        );
        if self.bar.is_hidden() && self.logged.elapsed() >= LOG_INTERVAL {
            self.logged = Instant::now();
            output::note(&status);
        }
        self.bar.set_position(self.done() as u64);
        self.bar.set_message(status);
    }

    pub fn summarise(&self) {
        self.bar.finish_and_clear();
        let total = output::count(self.total, "task");
        let mut summary = format!(
            "{total}: {} succeeded, {} failed",
            self.succeeded, self.failed
        );
        if self.left() > 0 {
            summary += &format!(", {} left", self.left());
        }
        if self.done_earlier > 0 {
            summary += &format!(" ({} from earlier runs)", self.done_earlier);
        }
        let (seconds, tokens) = (
            self.started.elapsed().as_secs_f64(),
            output::tokens(&self.usage),
        );
        output::note(&format!("{summary} · {seconds:.1} s · {tokens}"));
    }
}
