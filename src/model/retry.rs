//! The retry and backoff policy for one call.

use super::errors::ErrorClass;
use backon::{BackoffBuilder, ExponentialBackoff, ExponentialBuilder};
use std::time::{Duration, Instant};

pub const DEFAULT_RETRIES: usize = 5;
/// Jitter can double this.
const MAX_BACKOFF: Duration = Duration::from_secs(8);
/// The call fails if the server requests a longer delay.
const MAX_RETRY_AFTER: Duration = Duration::from_secs(600);
/// Rate limits are usually per minute, so retries within this window are free.
const RATE_LIMIT_WINDOW: Duration = Duration::from_secs(65);
/// The number of free retries after a rate limit, while other requests succeed.
const MAX_FREE_RETRIES: u32 = 100;

pub struct Retries {
    backoff: ExponentialBackoff,
    max: usize,
    used: usize,
    free: u32,
    /// The endpoint's count of accepted requests at the last attempt.
    accepted_requests: u64,
    first_rate_limit: Option<Instant>,
}

impl Retries {
    pub fn new(max: usize, accepted_requests: u64) -> Self {
        let backoff = ExponentialBuilder::new()
            .with_min_delay(Duration::from_millis(500))
            .with_max_delay(MAX_BACKOFF)
            .without_max_times()
            .with_jitter()
            .build();
        Self { backoff, max, used: 0, free: 0, accepted_requests, first_rate_limit: None }
    }

    /// Returns the delay after a failed attempt that began at `started`. Returns `None` if the
    /// retries are exhausted, unless `keeps_retrying` returns true.
    pub fn next_pause(
        &mut self,
        class: ErrorClass,
        accepted_requests: u64,
        started: Instant,
        keeps_retrying: impl FnOnce() -> bool,
    ) -> Option<Duration> {
        let others_succeeded = accepted_requests > self.accepted_requests;
        self.accepted_requests = accepted_requests;
        let backoff = self.backoff.next()?;
        let (pause, is_free) = match class {
            ErrorClass::RateLimit(asked) => {
                let since = *self.first_rate_limit.get_or_insert(started);
                // An operator who has lowered `max_retries` wants to fail sooner.
                let is_early = self.max >= DEFAULT_RETRIES && started - since < RATE_LIMIT_WINDOW;
                let is_queued = others_succeeded && self.free < MAX_FREE_RETRIES;
                self.free += u32::from(is_queued);
                // Don't flood a server for a minute if it keeps requesting no delay.
                let least = if is_early && !is_queued { backoff } else { Duration::ZERO };
                (asked.unwrap_or(backoff).max(least), is_early || is_queued)
            }
            ErrorClass::Transient(asked) => (asked.unwrap_or(backoff), false),
            _ => return None,
        };
        self.used += usize::from(!is_free);
        (pause <= MAX_RETRY_AFTER && (self.used <= self.max || keeps_retrying())).then_some(pause)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The delays until the retries are exhausted, if every attempt fails immediately.
    fn pauses(max: usize, class: ErrorClass) -> Vec<Duration> {
        let mut retries = Retries::new(max, 0);
        let mut now = Instant::now();
        let mut all = Vec::new();
        while let Some(pause) = retries.next_pause(class, 0, now, || false) {
            now += pause;
            all.push(pause);
        }
        all
    }

    #[test]
    fn by_default_a_call_outlasts_a_rate_limit_of_a_minute() {
        for asked in [None, Some(Duration::ZERO), Some(Duration::from_secs(1))] {
            let total: Duration =
                pauses(DEFAULT_RETRIES, ErrorClass::RateLimit(asked)).iter().sum();
            assert!((65..200).contains(&total.as_secs()), "{total:?}");
        }
    }

    #[test]
    fn a_lowered_max_retries_also_holds_for_rate_limits() {
        assert_eq!(pauses(2, ErrorClass::RateLimit(None)).len(), 2);
    }

    #[test]
    fn the_backoff_is_capped_however_many_retries_there_are() {
        let all = pauses(200, ErrorClass::Transient(None));
        assert_eq!(all.len(), 200);
        assert!(all.iter().all(|pause| *pause <= 2 * MAX_BACKOFF));
    }
}
