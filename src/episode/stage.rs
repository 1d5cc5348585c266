//! What all episodes share.

use super::control::ControlCache;
use crate::config::PoolOptions;
use crate::sandbox::{BoundSpec, Lease, Pool};
use std::sync::Mutex;
use tokio::sync::Semaphore;

pub struct Stage {
    pub pool: Pool,
    pub(super) episodes: Semaphore,
    pub(super) graders: Semaphore,
    pub(super) controls: ControlCache,
    /// Present if an episode leaves its agent's sandbox here, and does not give it back.
    pub(super) held: Option<Mutex<Option<Lease>>>,
}

impl Stage {
    /// Run at most `options.size()` episodes on it at once: those beyond the concurrency get
    /// their sandboxes ready, and wait.
    pub fn new(options: &PoolOptions) -> Self {
        Self {
            pool: Pool::new(options.size(), options.start_concurrency()),
            episodes: Semaphore::new(options.concurrency()),
            graders: Semaphore::new(options.grading_concurrency()),
            controls: ControlCache::default(),
            held: None,
        }
    }

    /// A stage for one episode, which keeps the agent's sandbox, so grading may need a second.
    pub fn holding(options: &PoolOptions) -> Self {
        Self { pool: Pool::new(2, 1), held: Some(Mutex::default()), ..Self::new(options) }
    }

    pub fn take_held(&self) -> Option<Lease> {
        self.held.as_ref()?.lock().unwrap().take()
    }
}

pub struct EpisodeSandboxes {
    pub for_agent: BoundSpec,
    pub for_grading: BoundSpec,
}
