//! Lets the owner of an endpoint keep a call retrying while the server is unavailable.

use std::time::Duration;

/// A call whose ordinary retries are spent.
pub struct Outage {
    pub duration: Duration,
    /// Whether the episode has had a reply, which would be lost with it.
    pub has_progress: bool,
}

/// Tells whether to keep retrying.
pub type OutagePolicy = Box<dyn Fn(Outage) -> bool + Send + Sync>;
