//! What an image would do when Docker starts it.

use std::time::Duration;

#[derive(Debug, Clone, Default)]
pub struct Startup {
    /// The image's own, which is not the agent's if the task names another. Empty for root.
    pub user: String,
    pub entrypoint: Vec<String>,
    pub workdir: std::path::PathBuf,
    pub health: Option<HealthCheck>,
}

#[derive(Debug, Clone)]
pub struct HealthCheck {
    pub argv: Vec<String>,
    pub timeout: Duration,
    /// Failures in it are free.
    pub start_period: Duration,
    pub interval: Duration,
    pub retries: u32,
}
