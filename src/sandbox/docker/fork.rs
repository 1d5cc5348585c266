//! Forks on Docker: a container's files, committed as an image that has no name and is removed when
//! its last user ends.

use super::image::Image;
use super::image_cache::ImageCache;
use super::{owner, snapshot};
use crate::sandbox::config::Spec;
use crate::sandbox::snapshot::{Snapshot, check_forked_bytes};
use anyhow::Result;
use bollard::Docker;
use bollard::models::MountPoint;
use bollard::query_parameters::InspectContainerOptions;
use std::sync::Arc;

pub struct ForkImage {
    pub id: String,
    docker: Docker,
    /// The size of this layer and those of earlier forks.
    bytes: u64,
    /// What this image is built on. The daemon can remove that only afterwards.
    parent: Option<(Arc<Image>, Option<Snapshot>)>,
}

impl Drop for ForkImage {
    fn drop(&mut self) {
        let (docker, id, parent) = (self.docker.clone(), self.id.clone(), self.parent.take());
        if let Ok(runtime) = tokio::runtime::Handle::try_current() {
            runtime.spawn(async move {
                owner::remove_image(&docker, &id).await;
                drop(parent);
            });
        }
    }
}

/// Commits a container that was started for `spec`, and in which no process is left.
pub async fn save(
    docker: Docker,
    images: Arc<ImageCache>,
    container: String,
    base: Arc<Image>,
    spec: Spec,
) -> Result<Snapshot> {
    let with_size = Some(InspectContainerOptions { size: true });
    let found = docker.inspect_container(&container, with_size).await?;
    // This counts the holes of a sparse file, as a commit does.
    let own_bytes = found.size_rw.unwrap_or(0).unsigned_abs();
    let earlier = spec.snapshot.as_ref().and_then(Snapshot::image::<ForkImage>);
    let bytes = own_bytes.saturating_add(earlier.map_or(0, |earlier| earlier.bytes));
    check_forked_bytes(bytes, spec.limits.storage_bytes)?;

    let labels = found.config.and_then(|config| config.labels).unwrap_or_default();
    let mut config = snapshot::original_config(&images, &base, labels.keys()).await?;
    config.labels.get_or_insert_default().extend(owner::fork_image_labels(labels));
    let id = snapshot::commit(&docker, container, config).await?;
    let image = ForkImage { id: id.clone(), docker, bytes, parent: Some((base, spec.snapshot)) };

    let is_writable = |mount: &MountPoint| mount.rw == Some(true);
    let volumes = found.mounts.into_iter().flatten().filter(is_writable);
    let volumes = volumes.filter_map(|volume| volume.destination).map(Into::into);
    Ok(Snapshot::new(id, Arc::new(image)).leaving_out(volumes.collect()))
}
