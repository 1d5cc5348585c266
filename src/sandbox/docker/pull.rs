//! Pulls images with the user's credentials, logs progress, and backs off on rate limits.

use crate::image::{registry_of, split_tag};
use anyhow::{Context, Result, anyhow};
use bollard::Docker;
use bollard::auth::DockerCredentials;
use bollard::errors::Error;
use bollard::query_parameters::CreateImageOptions;
use docker_credential::{CredentialRetrievalError, DockerCredential};
use futures_util::StreamExt;
use std::collections::HashMap;
use std::time::{Duration, Instant};
use tokio::sync::{Mutex, Semaphore};

const MAX_CONCURRENT_PULLS: usize = 3;
/// How long a pull may go without progress.
const STALL_TIMEOUT: Duration = Duration::from_secs(300);
const PROGRESS_INTERVAL: Duration = Duration::from_secs(5);
/// How many times a pull that fails midway is attempted.
const MAX_ATTEMPTS: usize = 3;
const INITIAL_BACKOFF: Duration = Duration::from_secs(2);
const MAX_BACKOFF: Duration = Duration::from_secs(300);
/// Docker Hub's rate limit resets within six hours.
const RATE_LIMIT_TIMEOUT: Duration = Duration::from_secs(7 * 3600);

pub struct Puller {
    docker: Docker,
    platform: String,
    permits: Semaphore,
    /// Held by the one pull that retries while a registry is rate limiting. New pulls wait for it.
    paused: Mutex<()>,
}

/// The credentials that `docker login` stored for the image's registry.
pub async fn credentials_for(image: &str) -> Option<DockerCredentials> {
    let registry = registry_of(image).to_string();
    let credentials =
        DockerCredentials { serveraddress: Some(registry.clone()), ..Default::default() };
    // A credential helper may be slow.
    let find = move || docker_credential::get_credential(&registry);
    match tokio::task::spawn_blocking(find).await.ok()? {
        Ok(DockerCredential::UsernamePassword(name, password)) => Some(DockerCredentials {
            username: Some(name),
            password: Some(password),
            ..credentials
        }),
        Ok(DockerCredential::IdentityToken(token)) => {
            Some(DockerCredentials { identitytoken: Some(token), ..credentials })
        }
        // Don't log the helper's output, which may contain a secret.
        Err(CredentialRetrievalError::HelperFailure { helper, .. }) => {
            tracing::debug!("{helper} has no credentials for {image}");
            None
        }
        Err(_) => None,
    }
}

/// Matches an error by its text, because the daemon forwards only the registry's message.
fn mentions(error: &anyhow::Error, phrases: &[&str]) -> bool {
    let message = format!("{error:#}").to_lowercase();
    phrases.iter().any(|phrase| message.contains(phrase))
}

/// Strips the client library's prefix from an error of the daemon.
pub fn daemon_error(error: Error) -> anyhow::Error {
    match error {
        Error::DockerResponseServerError { message, .. } => anyhow!(message),
        Error::DockerStreamError { error } => anyhow!(error),
        other => other.into(),
    }
}

impl Puller {
    /// An empty `platform` means the daemon's own.
    pub fn new(docker: Docker, platform: String) -> Self {
        Self {
            docker,
            platform,
            permits: Semaphore::new(MAX_CONCURRENT_PULLS),
            paused: Mutex::new(()),
        }
    }

    pub async fn pull(&self, name: &str) -> Result<()> {
        let _permit = self.permits.acquire().await?;
        drop(self.paused.lock().await);
        tracing::info!("pulling {name}");
        let started_at = Instant::now();
        let mut backoff = INITIAL_BACKOFF;
        let mut paused = None;
        let mut tries = 0;
        loop {
            let mut layers = HashMap::new();
            let Err(error) = self.attempt(name, &mut layers).await else {
                tracing::info!("pulled {name} in {:.0} s", started_at.elapsed().as_secs_f64());
                return Ok(());
            };
            if mentions(&error, &["toomanyrequests", "too many requests", "rate limit"]) {
                if started_at.elapsed() > RATE_LIMIT_TIMEOUT {
                    return Err(error);
                }
                if paused.is_none() {
                    paused = Some(self.paused.lock().await);
                }
                tracing::warn!(
                    "pulling {name} hit the registry's rate limit, so the run pauses for {} s; to \
                     avoid this, use `docker login`, or set a mirror in `sandbox.image_map`",
                    backoff.as_secs()
                );
                tokio::time::sleep(backoff).await;
                backoff = MAX_BACKOFF.min(backoff * 2);
                continue;
            }
            tries += 1;
            if mentions(&error, &["unauthorized", "denied", "no basic auth"]) {
                return Err(anyhow!("{error:#} (check the name, and `docker login`)"));
            }
            if layers.is_empty() || tries == MAX_ATTEMPTS {
                return Err(error);
            }
        }
    }

    /// Pulls once. Records in `layers` the downloaded and total bytes of each layer that started.
    async fn attempt(&self, name: &str, layers: &mut HashMap<String, (i64, i64)>) -> Result<()> {
        let options = CreateImageOptions {
            from_image: Some(name.into()),
            // With no tag at all, the Engine would pull every tag.
            tag: split_tag(name).1.is_empty().then(|| "latest".into()),
            platform: self.platform.clone(),
            ..Default::default()
        };
        let mut steps = self.docker.create_image(Some(options), None, credentials_for(name).await);
        let mut last_line = Instant::now();
        while let Some(step) =
            tokio::time::timeout(STALL_TIMEOUT, steps.next()).await.context("the pull stalled")?
        {
            let step = step.map_err(daemon_error)?;
            match (step.status.as_deref(), step.id, step.progress_detail) {
                (Some("Downloading"), Some(layer), Some(bytes)) => {
                    layers.insert(layer, (bytes.current.unwrap_or(0), bytes.total.unwrap_or(0)));
                }
                (Some("Download complete"), Some(layer), _) => {
                    layers.entry(layer).and_modify(|bytes| bytes.0 = bytes.1);
                }
                _ => {}
            }
            if last_line.elapsed() >= PROGRESS_INTERVAL {
                last_line = Instant::now();
                let (done, all) = layers.values().fold((0, 0), |a, b| (a.0 + b.0, a.1 + b.1));
                tracing::info!("pulling {name}: {} of {} MB", done >> 20, all >> 20);
            }
        }
        Ok(())
    }
}
