//! How Docker would start an image: its user, entrypoint and health check.

use std::time::Duration;

/// The parts of an image's config that say how to start it.
#[derive(Debug, Clone, Default)]
pub struct Startup {
    /// The image's user, which a task may override for the agent. Empty for root.
    pub user: String,
    /// The `ENTRYPOINT`, or empty.
    pub entrypoint: Vec<String>,
    /// The `CMD`, or empty. Only a sidecar runs it.
    pub command: Vec<String>,
    /// The `WORKDIR`.
    pub workdir: std::path::PathBuf,
    /// The `HEALTHCHECK`.
    pub health: Option<HealthCheck>,
}

/// A command that reports whether a container is ready.
#[derive(Debug, Clone)]
pub struct HealthCheck {
    /// The command, which succeeds with exit code 0.
    pub argv: Vec<String>,
    /// The time limit of one attempt.
    pub timeout: Duration,
    /// Failures during this initial period don't count against `retries`.
    pub start_period: Duration,
    /// The delay between attempts.
    pub interval: Duration,
    /// How many failures make the container unhealthy.
    pub retries: u32,
}

impl HealthCheck {
    /// A check with Docker's default settings.
    pub(crate) fn with_defaults(argv: Vec<String>) -> Self {
        let time = Duration::from_secs(30);
        Self { argv, timeout: time, start_period: Duration::ZERO, interval: time, retries: 3 }
    }
}
