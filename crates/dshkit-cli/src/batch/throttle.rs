//! How many tasks may run, given what the endpoint has said about its rate limit.

use std::time::Duration;

use tokio::time::Instant;

/// Halves on HTTP 429, and grows back by one for each round of tasks that met none.
pub struct Throttle {
    jobs: usize,
    limit: usize,
    /// Counts the halvings. A burst of refusals halves once, as its tasks share a generation.
    generation: u64,
    clean_tasks: usize,
    paused_until: Option<Instant>,
}

impl Throttle {
    pub fn new(jobs: usize) -> Self {
        Self {
            jobs,
            limit: jobs,
            generation: 0,
            clean_tasks: 0,
            paused_until: None,
        }
    }

    pub fn limit(&self) -> usize {
        self.limit
    }

    pub fn generation(&self) -> u64 {
        self.generation
    }

    /// When the next task may start, if that is not now.
    pub fn pause(&self) -> Option<Instant> {
        self.paused_until.filter(|end| *end > Instant::now())
    }

    /// Notes a refusal of a task that began in `generation`. Returns whether the limit fell.
    pub fn refused(&mut self, generation: u64, wait: Duration) -> bool {
        self.paused_until = self.paused_until.max(Instant::now().checked_add(wait));
        self.clean_tasks = 0;
        let falls = generation == self.generation && self.limit > 1;
        if falls {
            self.generation += 1;
            self.limit /= 2;
        }
        falls
    }

    /// Notes the success of a task that began in `generation`.
    pub fn succeeded(&mut self, generation: u64) {
        self.clean_tasks += usize::from(generation == self.generation);
        if self.clean_tasks > self.limit {
            self.clean_tasks = 0;
            self.limit = self.jobs.min(self.limit + 1);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_burst_halves_once_and_the_limit_grows_back_to_the_jobs() {
        let mut throttle = Throttle::new(8);
        let falls = [(); 3].map(|()| throttle.refused(0, Duration::ZERO));
        assert_eq!((falls, throttle.limit()), ([true, false, false], 4));
        for _ in 0..5 {
            throttle.refused(throttle.generation(), Duration::from_secs(3600));
        }
        assert_eq!(throttle.limit(), 1);
        assert!(throttle.pause().is_some());
        for _ in 0..100 {
            throttle.succeeded(throttle.generation());
        }
        assert_eq!(throttle.limit(), 8);
    }
}
