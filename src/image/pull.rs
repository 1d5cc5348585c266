//! What pulls have in common on every provider: credentials, progress lines, retries, and backing
//! off on rate limits.

use super::reference::registry_of;
use anyhow::{Error, Result, anyhow};
use docker_credential::{CredentialRetrievalError, DockerCredential};
use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};
use tokio::sync::Semaphore;

/// How long a pull may go without progress.
pub const STALL_TIMEOUT: Duration = Duration::from_secs(300);
const MAX_CONCURRENT_PULLS: usize = 3;
const PROGRESS_INTERVAL: Duration = Duration::from_secs(5);
/// How many times a pull that fails midway is attempted.
const MAX_ATTEMPTS: usize = 3;
const INITIAL_BACKOFF: Duration = Duration::from_secs(2);
const MAX_BACKOFF: Duration = Duration::from_secs(300);
/// Docker Hub's rate limit resets within six hours.
const RATE_LIMIT_TIMEOUT: Duration = Duration::from_secs(7 * 3600);

/// The credentials that `docker login` stored for the image's registry.
pub async fn find_credentials(image: &str) -> Option<DockerCredential> {
    let registry = registry_of(image).to_string();
    // A credential helper may be slow.
    let find = move || docker_credential::get_credential(&registry);
    match tokio::task::spawn_blocking(find).await.ok()? {
        Ok(credentials) => Some(credentials),
        // Don't log the helper's output, which may contain a secret.
        Err(CredentialRetrievalError::HelperFailure { helper, .. }) => {
            tracing::debug!("{helper} has no credentials for {image}");
            None
        }
        Err(_) => None,
    }
}

/// Why an attempt failed, which decides whether there is another.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Cause {
    RateLimit,
    Unauthorized,
    Interrupted,
    Other,
}

impl Cause {
    /// Recognizes a registry's refusal by its message.
    pub fn from_message(message: &str) -> Option<Self> {
        let message = message.to_lowercase();
        let mentions = |phrases: [&str; 3]| phrases.iter().any(|phrase| message.contains(phrase));
        if mentions(["toomanyrequests", "too many requests", "rate limit"]) {
            return Some(Self::RateLimit);
        }
        mentions(["unauthorized", "denied", "no basic auth"]).then_some(Self::Unauthorized)
    }
}

/// How far one attempt has come.
pub struct Progress {
    name: String,
    /// The downloaded and the total bytes of each layer that has started.
    layers: Mutex<HashMap<String, (u64, u64)>>,
    last_line: Mutex<Instant>,
}

impl Progress {
    pub fn has_started(&self) -> bool {
        !self.layers.lock().unwrap().is_empty()
    }

    pub fn set(&self, layer: &str, done: u64, total: u64) {
        self.layers.lock().unwrap().insert(layer.into(), (done, total));
    }

    pub fn set_complete(&self, layer: &str) {
        if let Some((done, total)) = self.layers.lock().unwrap().get_mut(layer) {
            *done = *total;
        }
    }

    pub fn log_if_due(&self) {
        let mut last_line = self.last_line.lock().unwrap();
        if last_line.elapsed() >= PROGRESS_INTERVAL {
            *last_line = Instant::now();
            let layers = self.layers.lock().unwrap();
            let done: u64 = layers.values().map(|(done, _)| done >> 10).sum();
            let total: u64 = layers.values().map(|(_, total)| total >> 10).sum();
            tracing::info!("pulling {}: {} of {} MB", self.name, done >> 10, total >> 10);
        }
    }
}

/// Limits how many pulls run at once, and retries them.
pub struct PullQueue {
    permits: Semaphore,
    /// Held by the one pull that retries while a registry is rate limiting. New pulls wait for it.
    paused: tokio::sync::Mutex<()>,
}

impl Default for PullQueue {
    fn default() -> Self {
        Self { permits: Semaphore::new(MAX_CONCURRENT_PULLS), paused: Default::default() }
    }
}

impl PullQueue {
    /// Calls `attempt` until it succeeds, or trying again is pointless.
    pub async fn pull<T, F>(&self, name: &str, attempt: impl Fn(Arc<Progress>) -> F) -> Result<T>
    where
        F: Future<Output = Result<T, (Cause, Error)>>,
    {
        let _permit = self.permits.acquire().await?;
        drop(self.paused.lock().await);
        tracing::info!("pulling {name}");
        let started_at = Instant::now();
        let mut backoff = INITIAL_BACKOFF;
        let mut paused = None;
        let mut attempts = 1;
        loop {
            let last_line = Mutex::new(Instant::now());
            let progress = Progress { name: name.into(), layers: Mutex::default(), last_line };
            match attempt(Arc::new(progress)).await {
                Ok(image) => {
                    tracing::info!("pulled {name} in {:.0} s", started_at.elapsed().as_secs_f64());
                    return Ok(image);
                }
                Err((Cause::RateLimit, _)) if started_at.elapsed() <= RATE_LIMIT_TIMEOUT => {
                    if paused.is_none() {
                        paused = Some(self.paused.lock().await);
                    }
                    tracing::warn!(
                        "pulling {name} hit the registry's rate limit, so the run pauses for {} s; \
                         to avoid this, use `docker login`, or set a mirror in `sandbox.image_map`",
                        backoff.as_secs()
                    );
                    tokio::time::sleep(backoff).await;
                    backoff = MAX_BACKOFF.min(backoff * 2);
                }
                Err((Cause::Interrupted, error)) if attempts < MAX_ATTEMPTS => {
                    tracing::debug!("pulling {name} again: {error:#}");
                    attempts += 1;
                }
                Err((Cause::Unauthorized, error)) => {
                    return Err(anyhow!("{error:#} (check the name, and `docker login`)"));
                }
                Err((_, error)) => return Err(error),
            }
        }
    }
}
