//! The metadata of an image on the daemon.

use crate::sandbox::images::ImageMetadata;
use anyhow::{Context, Result, ensure};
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

/// The architectures whose images may run.
#[derive(Clone)]
pub struct Platform {
    /// The `platform` option.
    pub named: Option<String>,
    /// The daemon's own architecture.
    pub daemon: String,
}

impl Platform {
    fn architecture(&self) -> &str {
        self.named.as_ref().map_or(&self.daemon, |named| named.split('/').nth(1).unwrap_or(named))
    }

    /// Rejects an image for another architecture. It would start, because the guest is native, and
    /// then fail every command.
    pub fn check<'a>(&self, offered: impl IntoIterator<Item = &'a String>) -> Result<()> {
        let is_named = |name: &&String| !matches!(name.as_str(), "" | "unknown");
        let offered: Vec<_> = offered.into_iter().filter(is_named).map(String::as_str).collect();
        let wanted = self.architecture();
        ensure!(
            offered.is_empty()
                || offered.iter().any(|name| *name == wanted || *name == self.daemon),
            "the image is for {}, not {wanted}; select another with `sandbox.image_map`, or if the \
             daemon can emulate it, set `sandbox.sandbox_kwargs.platform: linux/{}`",
            offered.join(" and "),
            offered[0]
        );
        Ok(())
    }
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
