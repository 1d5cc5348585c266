//! What all episodes share.

use crate::config::PoolOptions;
use crate::sandbox::{Kind, Pool};
use tokio::sync::Semaphore;

pub struct Stage {
    pub pool: Pool,
    pub(super) episodes: Semaphore,
    pub(super) graders: Semaphore,
}

impl Stage {
    /// Run at most `options.size()` episodes on it at once: those beyond the concurrency get
    /// their sandboxes ready, and wait.
    pub fn new(options: &PoolOptions) -> Self {
        Self {
            pool: Pool::new(options.size(), options.start_concurrency()),
            episodes: Semaphore::new(options.concurrency()),
            graders: Semaphore::new(options.grading_concurrency()),
        }
    }
}

pub struct Kinds {
    pub for_agent: Kind,
    pub for_grading: Kind,
}
