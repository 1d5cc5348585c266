//! Pulls an image with the user's logins, says how far it is, and waits out a rate limit.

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

const PULLS_AT_ONCE: usize = 3;
/// How long a pull may go without progress.
const STALL: Duration = Duration::from_secs(300);
const PROGRESS_INTERVAL: Duration = Duration::from_secs(5);
/// A pull that breaks off midway gets this many tries.
const TRIES: usize = 3;
const FIRST_PAUSE: Duration = Duration::from_secs(2);
const LONGEST_PAUSE: Duration = Duration::from_secs(300);
/// Docker Hub's limit renews within six hours.
const GIVE_UP: Duration = Duration::from_secs(7 * 3600);

pub struct Puller {
    docker: Docker,
    platform: String,
    turns: Semaphore,
    /// Held by the one pull that keeps asking a registry which has refused for its rate limit.
    paused: Mutex<()>,
}

/// What `docker login` stored for the image's registry. A credential helper may be slow.
pub async fn login_for(image: &str) -> Option<DockerCredentials> {
    let registry = registry_of(image).to_string();
    let login = DockerCredentials { serveraddress: Some(registry.clone()), ..Default::default() };
    let find = move || docker_credential::get_credential(&registry);
    match tokio::task::spawn_blocking(find).await.ok()? {
        Ok(DockerCredential::UsernamePassword(name, password)) => {
            Some(DockerCredentials { username: Some(name), password: Some(password), ..login })
        }
        Ok(DockerCredential::IdentityToken(token)) => {
            Some(DockerCredentials { identitytoken: Some(token), ..login })
        }
        // Its output is left out, as that may hold a secret.
        Err(CredentialRetrievalError::HelperFailure { helper, .. }) => {
            tracing::debug!("{helper} has no login for {image}");
            None
        }
        Err(_) => None,
    }
}

/// The daemon passes on only the registry's words.
fn says(error: &anyhow::Error, phrases: &[&str]) -> bool {
    let words = format!("{error:#}").to_lowercase();
    phrases.iter().any(|phrase| words.contains(phrase))
}

pub fn plainly(error: Error) -> anyhow::Error {
    match error {
        Error::DockerResponseServerError { message, .. } => anyhow!(message),
        Error::DockerStreamError { error } => anyhow!(error),
        other => other.into(),
    }
}

impl Puller {
    /// `platform` is empty for the daemon's own.
    pub fn new(docker: Docker, platform: String) -> Self {
        Self { docker, platform, turns: Semaphore::new(PULLS_AT_ONCE), paused: Mutex::new(()) }
    }

    pub async fn pull(&self, name: &str) -> Result<()> {
        let _turn = self.turns.acquire().await?;
        drop(self.paused.lock().await);
        tracing::info!("pulling {name}");
        let (began, mut pause, mut paused, mut tries) = (Instant::now(), FIRST_PAUSE, None, 0);
        loop {
            let mut layers = HashMap::new();
            let Err(error) = self.attempt(name, &mut layers).await else {
                tracing::info!("pulled {name} in {:.0} s", began.elapsed().as_secs_f64());
                return Ok(());
            };
            if says(&error, &["toomanyrequests", "too many requests", "rate limit"]) {
                if began.elapsed() > GIVE_UP {
                    return Err(error);
                }
                if paused.is_none() {
                    paused = Some(self.paused.lock().await);
                }
                tracing::warn!(
                    "the registry's rate limit holds up {name}, so the run pauses for {} s. To go \
                     faster, use `docker login`, or name a mirror in `sandbox.image_map`",
                    pause.as_secs()
                );
                tokio::time::sleep(pause).await;
                pause = LONGEST_PAUSE.min(pause * 2);
                continue;
            }
            tries += 1;
            if says(&error, &["unauthorized", "denied", "no basic auth"]) {
                return Err(anyhow!("{error:#} (check the name, and `docker login`)"));
            }
            if layers.is_empty() || tries == TRIES {
                return Err(error);
            }
        }
    }

    /// `layers` gets the bytes so far and in all of each layer that has begun to arrive.
    async fn attempt(&self, name: &str, layers: &mut HashMap<String, (i64, i64)>) -> Result<()> {
        let options = CreateImageOptions {
            from_image: Some(name.into()),
            // With no tag at all, the Engine would pull every tag.
            tag: split_tag(name).1.is_empty().then(|| "latest".into()),
            platform: self.platform.clone(),
            ..Default::default()
        };
        let mut steps = self.docker.create_image(Some(options), None, login_for(name).await);
        let mut last_line = Instant::now();
        while let Some(step) =
            tokio::time::timeout(STALL, steps.next()).await.context("the pull stalled")?
        {
            let step = step.map_err(plainly)?;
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
