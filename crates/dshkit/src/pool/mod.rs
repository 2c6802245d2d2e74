//! Several warm runtimes behind one session API.

mod workers;

use std::num::NonZero;
use std::ops::Deref;
use std::sync::Arc;

use self::workers::Workers;
use crate::error::{Error, Result};
use crate::runtime::{self, Config};
use crate::session::DeepSeekHarness;

/// The size and upkeep of a [`Pool`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PoolOptions {
    /// How many processes to run. The default is one for each core, up to four.
    pub size: usize,
    /// How many turns may run at once, 64 by default. The others wait, first come first served.
    ///
    /// A turn keeps its place while its tools run, so a tool that sends to another session of the
    /// same pool needs places to spare.
    pub max_concurrent_turns: Option<usize>,
    /// Replaces a process after it has run this many turns. Off by default.
    pub recycle_after_turns: Option<u64>,
    /// Replaces a process whose resident memory is above this after a turn. The default is 2 GiB.
    pub recycle_above_bytes: Option<u64>,
}

impl Default for PoolOptions {
    fn default() -> Self {
        Self {
            size: std::thread::available_parallelism()
                .map_or(1, NonZero::get)
                .min(4),
            max_concurrent_turns: Some(64),
            recycle_after_turns: None,
            recycle_above_bytes: Some(2 << 30),
        }
    }
}

/// Several runtime processes that act as one [`DeepSeekHarness`], to which it dereferences.
///
/// A runtime uses one core, so a pool is how to fill a machine. A session opens on the process that
/// has the fewest, and stays there. If that process dies, the turns on it fail, it is replaced, and
/// its sessions go on from disk. A recycled process finishes its turns first, but its sessions lose
/// their background jobs and the state of their MCP servers.
#[derive(Clone)]
pub struct Pool {
    harness: DeepSeekHarness,
    workers: Arc<Workers>,
}

impl Pool {
    /// A pool that starts its processes on first use.
    pub fn new(config: Config, options: PoolOptions) -> Result<Self> {
        if options.size == 0 || options.max_concurrent_turns == Some(0) {
            return Err(Error::Config(
                "a pool needs at least one process and one turn at a time".into(),
            ));
        }
        let launch = runtime::compose(&config)?;
        let max_turns = options.max_concurrent_turns;
        let workers = Workers::new(config, launch, options);
        let harness =
            DeepSeekHarness::over(workers.clone(), &workers.config, &workers.launch, max_turns);
        Ok(Self { harness, workers })
    }

    /// A pool whose processes are all ready.
    pub async fn start(config: Config, options: PoolOptions) -> Result<Self> {
        let pool = Self::new(config, options)?;
        if let Err(error) = pool.warm().await {
            pool.close().await?;
            return Err(error);
        }
        Ok(pool)
    }

    /// Starts every process that is not running, and waits until all are ready.
    pub async fn warm(&self) -> Result<()> {
        self.workers.warm().await
    }
}

impl Deref for Pool {
    type Target = DeepSeekHarness;

    fn deref(&self) -> &DeepSeekHarness {
        &self.harness
    }
}

impl std::fmt::Debug for Pool {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("Pool").field(&self.harness).finish()
    }
}
