//! Lets the owner of an endpoint keep a call retrying while the server is unavailable.

use super::session::ModelSession;
use std::time::Duration;

/// A call whose ordinary retries are spent.
pub struct Outage {
    pub duration: Duration,
    /// Whether the episode has had a reply, which would be lost with it.
    pub has_progress: bool,
}

/// Tells whether to keep retrying.
pub type OutagePolicy = Box<dyn Fn(Outage) -> bool + Send + Sync>;

impl ModelSession<'_> {
    /// `status` is 0 if no response came. A configured `max_retries` is never exceeded.
    pub(super) fn waits_out(&self, status: u16, duration: Duration) -> bool {
        let Some(policy) = &self.endpoint.outage_policy else { return false };
        // A server that has never answered is more likely a wrong URL than a restart.
        let is_unavailable = matches!(status, 429 | 502 | 503 | 504 | 529)
            || (status == 0 && self.endpoint.answers() > 0);
        is_unavailable
            && self.config.max_retries.is_none()
            && policy(Outage { duration, has_progress: self.budget.turns() > 0 })
    }
}
