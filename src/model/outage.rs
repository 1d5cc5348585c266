//! Lets the owner of an endpoint keep a call retrying while the server is unavailable.

use std::time::Duration;

/// A call that has exhausted its ordinary retries.
pub struct Outage {
    pub duration: Duration,
    /// Whether the episode has had a reply, so that failing it would lose work.
    pub has_progress: bool,
}

/// Returns whether to keep retrying.
pub type OutagePolicy = Box<dyn Fn(Outage) -> bool + Send + Sync>;
