//! The retry and outage policy of `run`, `regrade` and `serve`.

use super::circuit_breaker::CircuitBreaker;
use crate::config::RunOptions;
use std::time::Duration;

const MAX_DELAY: Duration = Duration::from_secs(60);

#[derive(Clone, Copy)]
pub struct RetryPolicy {
    pub retries: usize,
    /// How long an outage is waited out.
    pub max_pause: Duration,
}

impl RetryPolicy {
    pub fn new(options: &RunOptions) -> Self {
        Self { retries: options.retries(), max_pause: options.max_pause() }
    }

    /// The wait after an episode's `failures`-th error. `None` if it has no retries left.
    pub fn delay_after(&self, failures: usize) -> Option<Duration> {
        let delay = Duration::from_secs(4u64.saturating_pow(failures as u32 - 1)).min(MAX_DELAY);
        (failures <= self.retries).then_some(delay)
    }

    pub fn circuit_breaker(&self, has_scored: bool) -> CircuitBreaker {
        CircuitBreaker::new(self.max_pause, has_scored)
    }
}
