//! Snapshots on Docker: a container's files, committed as an image on top of the container's own.

use super::fork::ForkImage;
use super::image::Image;
use super::image_cache::ImageCache;
use super::owner;
use crate::base::digest;
use crate::sandbox::config::Spec;
use crate::sandbox::snapshot::Snapshot;
use anyhow::{Context, Result, ensure};
use bollard::Docker;
use bollard::models::ContainerConfig;
use bollard::query_parameters::{CommitContainerOptions, InspectContainerOptions, TagImageOptions};
use std::sync::Arc;
use std::time::Duration;

const REPOSITORY: &str = "unirun-snapshot";
/// Roughly how long the daemon takes to commit a small change to a large image.
pub const COST: Duration = Duration::from_secs(1);
const COMMIT_TIMEOUT: Duration = Duration::from_secs(1200);

/// Only the files come from this image. A sandbox's user, variables and entrypoint are the base's.
pub struct SnapshotImage {
    pub id: String,
    /// Holding the base prevents its eviction.
    pub _base: Arc<Image>,
}

/// The image to create a container from, if `spec` has a snapshot.
pub fn image_id(spec: &Spec) -> Option<String> {
    let snapshot = spec.snapshot.as_ref()?;
    let of_fork = snapshot.image::<ForkImage>().map(|image| image.id.clone());
    of_fork.or_else(|| Some(snapshot.image::<SnapshotImage>()?.id.clone()))
}

fn tag(base: &Image, key: &str) -> String {
    digest(format!("{} {key}", base.id))
}

pub async fn find(images: &ImageCache, base: Arc<Image>, key: &str) -> Result<Option<Snapshot>> {
    // A sandbox would get a volume's original files, including those that the preparation removed.
    ensure!(!base.metadata.has_volumes, "the image declares volumes, which a commit leaves out");
    let name = format!("{REPOSITORY}:{}", tag(&base, key));
    let found = images.find_snapshot(&name, base).await?;
    Ok(found.map(|image| Snapshot::new(image.id.clone(), image)))
}

/// Commits a container of `base`, and counts the new image against the disk budget.
pub async fn save(
    docker: Docker,
    images: Arc<ImageCache>,
    container: String,
    base: Arc<Image>,
    key: String,
) -> Result<Snapshot> {
    let found = docker.inspect_container(&container, None::<InspectContainerOptions>).await?;
    let labels = found.config.and_then(|config| config.labels).unwrap_or_default();
    let config = original_config(&images, &base, labels.keys()).await?;
    let id = commit(&docker, container, config).await?;
    // If another runner was faster, moving the tag would leave its image outside the budget.
    if let Some(theirs) = find(&images, base.clone(), &key).await? {
        owner::remove_image(&docker, &id).await;
        return Ok(theirs);
    }
    let tag = tag(&base, &key);
    let name = format!("{REPOSITORY}:{tag}");
    let options = TagImageOptions { repo: Some(REPOSITORY.into()), tag: Some(tag) };
    docker.tag_image(&id, Some(options)).await?;
    let snapshot = find(&images, base.clone(), &key).await?;
    images.register_snapshot(&name, &base).await?;
    snapshot.context("the snapshot was removed right after it was created")
}

/// Returns the new image's id.
pub async fn commit(docker: &Docker, container: String, config: ContainerConfig) -> Result<String> {
    let options =
        CommitContainerOptions { container: Some(container), pause: false, ..Default::default() };
    let patient = docker.clone().with_timeout(COMMIT_TIMEOUT);
    Ok(patient.commit_container(options, config).await?.id)
}

/// The base's config, for the new image. The daemon fills in whatever is missing from the
/// container's config, so the guest's entrypoint and the runner's labels are set to be empty.
pub async fn original_config(
    images: &ImageCache,
    base: &Image,
    container_labels: impl Iterator<Item = &String>,
) -> Result<ContainerConfig> {
    let original = images.inspect(&base.id).await?.and_then(|image| image.config);
    let mut config: ContainerConfig =
        serde_json::from_value(serde_json::to_value(original.unwrap_or_default())?)?;
    config.entrypoint.get_or_insert_default();
    for name in container_labels {
        config.labels.get_or_insert_default().entry(name.clone()).or_default();
    }
    Ok(config)
}
