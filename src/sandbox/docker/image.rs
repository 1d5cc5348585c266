//! The metadata of an image on the daemon.

use crate::sandbox::images::{ImageMetadata, Platform};
use anyhow::{Context, Result};
use bollard::models::ImageInspect;
use std::sync::Arc;

pub struct Image {
    /// The image's name on the daemon.
    pub tag: String,
    /// Containers are created by id, so that moving a tag can't change a run midway.
    pub id: String,
    pub bytes: u64,
    pub metadata: ImageMetadata,
    /// The base images, held so that they are not evicted while this one is in use.
    pub _bases: Vec<Arc<Image>>,
}

impl Image {
    pub fn read(tag: &str, found: ImageInspect, platform: &Platform) -> Result<Self> {
        platform.check(&found.architecture)?;
        Ok(Self {
            tag: tag.into(),
            id: found.id.context("the image has no id")?,
            bytes: found.size.unwrap_or(0).unsigned_abs(),
            metadata: ImageMetadata::read(found.config.unwrap_or_default()),
            _bases: Vec::new(),
        })
    }
}
