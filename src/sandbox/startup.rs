//! How Docker would start an image: its user, entrypoint and health check.

use std::time::Duration;

/// The parts of an image's config that say how to start it.
#[derive(Debug, Clone, Default)]
pub struct Startup {
    /// The image's user, which a task may override for the agent. Empty for root.
    pub user: String,
    /// The `ENTRYPOINT`, or empty.
    pub entrypoint: Vec<String>,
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
