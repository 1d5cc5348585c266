//! Pulls images through the daemon.

use crate::image::pull::{Cause, Progress, PullQueue, STALL_TIMEOUT, find_credentials};
use crate::image::{registry_of, split_tag};
use anyhow::{Context, Result, anyhow};
use bollard::Docker;
use bollard::auth::DockerCredentials;
use bollard::errors::Error;
use bollard::query_parameters::CreateImageOptions;
use docker_credential::DockerCredential;
use futures_util::StreamExt;
use std::sync::Arc;

pub struct Puller {
    docker: Docker,
    platform: String,
    queue: PullQueue,
}

/// The credentials that `docker login` stored for the image's registry.
pub async fn credentials_for(image: &str) -> Option<DockerCredentials> {
    let mut credentials =
        DockerCredentials { serveraddress: Some(registry_of(image).into()), ..Default::default() };
    match find_credentials(image).await? {
        DockerCredential::UsernamePassword(name, password) => {
            credentials.username = Some(name);
            credentials.password = Some(password);
        }
        DockerCredential::IdentityToken(token) => credentials.identitytoken = Some(token),
    }
    Some(credentials)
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
        Self { docker, platform, queue: PullQueue::default() }
    }

    pub async fn pull(&self, name: &str) -> Result<()> {
        let attempt = |progress: Arc<Progress>| async move {
            self.attempt(name, &progress).await.map_err(|error| {
                let otherwise =
                    if progress.has_started() { Cause::Interrupted } else { Cause::Other };
                // The daemon forwards only the registry's message.
                (Cause::from_message(&format!("{error:#}")).unwrap_or(otherwise), error)
            })
        };
        self.queue.pull(name, attempt).await
    }

    async fn attempt(&self, name: &str, progress: &Progress) -> Result<()> {
        let options = CreateImageOptions {
            from_image: Some(name.into()),
            // With no tag at all, the Engine would pull every tag.
            tag: split_tag(name).1.is_empty().then(|| "latest".into()),
            platform: self.platform.clone(),
            ..Default::default()
        };
        let mut steps = self.docker.create_image(Some(options), None, credentials_for(name).await);
        while let Some(step) =
            tokio::time::timeout(STALL_TIMEOUT, steps.next()).await.context("the pull stalled")?
        {
            let step = step.map_err(daemon_error)?;
            match (step.status.as_deref(), step.id, step.progress_detail) {
                (Some("Downloading"), Some(layer), Some(bytes)) => {
                    let count = |bytes: Option<i64>| bytes.unwrap_or(0).max(0) as u64;
                    progress.set(&layer, count(bytes.current), count(bytes.total));
                }
                (Some("Download complete"), Some(layer), _) => progress.set_complete(&layer),
                _ => {}
            }
            progress.log_if_due();
        }
        Ok(())
    }
}
