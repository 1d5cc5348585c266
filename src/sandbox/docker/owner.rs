//! Labels containers and the images of forks with the runner that created them, and removes those of dead runners.

use super::image_cache::is_not_found;
use crate::sandbox::owner_id::OwnerId;
use anyhow::Result;
use bollard::Docker;
use bollard::models::{ContainerSummary, ContainerSummaryStateEnum};
use bollard::query_parameters::{
    ListContainersOptions, ListImagesOptions, RemoveContainerOptions, RemoveImageOptions,
    WaitContainerOptions,
};
use futures_util::StreamExt;
use futures_util::future::join_all;
use std::collections::HashMap;
use std::time::Duration;

const LABEL_PREFIX: &str = "unirun.";
const RUN_LABEL: &str = "unirun.run";
const FORK_LABEL: &str = "unirun.fork";
/// A container that is not running after this long is an orphan, wherever its runner ran.
const START_TIMEOUT_S: i64 = 3600;
const REMOVAL_TIMEOUT: Duration = Duration::from_secs(30);

pub struct Owner {
    run: String,
    owner_id: OwnerId,
}

impl Owner {
    pub fn current() -> Result<Self> {
        Ok(Self { run: uuid::Uuid::new_v4().to_string(), owner_id: OwnerId::current()? })
    }

    pub fn labels(&self) -> HashMap<String, String> {
        self.owner_id.labels().into_iter().chain([(RUN_LABEL.into(), self.run.clone())]).collect()
    }

    /// A label filter for this runner's containers.
    pub fn filter(&self) -> String {
        format!("{RUN_LABEL}={}", self.run)
    }

    fn is_orphan(&self, container: &ContainerSummary) -> bool {
        // A container that someone else started from a snapshot inherits an empty label.
        let run = container.labels.as_ref().and_then(|labels| labels.get(RUN_LABEL));
        if run.is_none_or(String::is_empty) {
            return false;
        }
        if let Some(is_dead) =
            self.owner_id.is_owner_dead(|key| container.labels.as_ref()?.get(key))
        {
            return is_dead;
        }
        let age = jiff::Timestamp::now().as_second() - container.created.unwrap_or(i64::MAX);
        container.state != Some(ContainerSummaryStateEnum::RUNNING) && age > START_TIMEOUT_S
    }

    pub async fn remove_orphans(&self, docker: &Docker) -> Result<usize> {
        let removed =
            remove_where(docker, RUN_LABEL.into(), |container| self.is_orphan(container)).await?;
        remove_fork_images(docker, |labels| {
            self.owner_id.is_owner_dead(|key| labels.get(key)) == Some(true)
        })
        .await?;
        Ok(removed)
    }

    pub async fn remove_own(&self, docker: &Docker) -> Result<usize> {
        let removed = remove_where(docker, self.filter(), |_| true).await?;
        remove_fork_images(docker, |labels| labels.get(RUN_LABEL) == Some(&self.run)).await?;
        Ok(removed)
    }
}

/// The labels for the image of a fork of a container that has these.
pub fn fork_image_labels(mut labels: HashMap<String, String>) -> HashMap<String, String> {
    labels.retain(|name, _| name.starts_with(LABEL_PREFIX));
    labels.insert(FORK_LABEL.into(), "true".into());
    labels
}

async fn remove_fork_images(
    docker: &Docker,
    chosen: impl Fn(&HashMap<String, String>) -> bool,
) -> Result<()> {
    let options = ListImagesOptions {
        all: true,
        filters: Some([("label".into(), vec![format!("{FORK_LABEL}=true")])].into()),
        ..Default::default()
    };
    let mut images = docker.list_images(Some(options)).await?;
    images.retain(|image| chosen(&image.labels));
    // An image can be removed only after those built on it, and their times are in whole seconds.
    images.sort_by_key(|image| std::cmp::Reverse(image.created));
    loop {
        let count = images.len();
        for image in std::mem::take(&mut images) {
            if !remove_image(docker, &image.id).await {
                images.push(image);
            }
        }
        if images.len() == count {
            return Ok(());
        }
    }
}

/// Removes an image that has no name, but not its parents. Returns whether it is gone.
pub async fn remove_image(docker: &Docker, id: &str) -> bool {
    let options = RemoveImageOptions { noprune: true, ..Default::default() };
    docker
        .remove_image(id, Some(options), None)
        .await
        .err()
        .is_none_or(|error| is_not_found(&error))
}

async fn remove_where(
    docker: &Docker,
    label: String,
    chosen: impl Fn(&ContainerSummary) -> bool,
) -> Result<usize> {
    let options = ListContainersOptions {
        all: true,
        filters: Some([("label".into(), vec![label])].into()),
        ..Default::default()
    };
    let containers = docker.list_containers(Some(options)).await?;
    let ids = containers
        .iter()
        .filter(|container| chosen(container))
        .filter_map(|container| container.id.as_deref());
    let removals: Vec<_> = ids.map(|id| remove(docker, id)).collect();
    Ok(join_all(removals).await.len())
}

/// Force-removes a container, or waits for a removal that is already in progress.
pub async fn remove(docker: &Docker, id: &str) {
    let options = RemoveContainerOptions { force: true, v: true, ..Default::default() };
    let removal = async {
        if docker
            .remove_container(id, Some(options))
            .await
            .is_err_and(|error| !is_not_found(&error))
        {
            wait_for(docker, id, State::Removed).await;
        }
    };
    let _ = tokio::time::timeout(REMOVAL_TIMEOUT, removal).await;
}

pub enum State {
    Stopped,
    Removed,
}

/// Waits until the container is in this state, or the request fails.
pub async fn wait_for(docker: &Docker, id: &str, state: State) {
    let condition = match state {
        State::Stopped => "not-running",
        State::Removed => "removed",
    };
    let options = WaitContainerOptions { condition: condition.into() };
    docker.wait_container(id, Some(options)).next().await;
}
