//! Adds an image from a registry or an archive to the store.

use super::manifest::{Digest, sha256};
use super::names::ImageRecord;
use super::registry::{self, RegistryImage};
use super::unpack::{Blob, BlobSource};
use super::{ImageConfig, Origin, Store, StoredImage, check_layer_count};
use crate::base::text;
use anyhow::{Context, Result, bail, ensure};
use serde::Deserialize;
use std::sync::Arc;

#[derive(Deserialize)]
struct ConfigFile {
    architecture: Option<String>,
    os: Option<String>,
    config: Option<ImageConfig>,
    rootfs: RootFs,
}

#[derive(Deserialize)]
struct RootFs {
    diff_ids: Option<Vec<Digest>>,
}

/// An image in a registry or an archive.
pub struct RemoteImage {
    pub name: String,
    /// The config file, whose digest has been verified.
    pub config: Vec<u8>,
    pub blobs: Vec<Blob>,
}

impl Store {
    /// Pulls an image for a run. `platform` defaults to this machine's.
    pub async fn pull(
        self: &Arc<Self>,
        name: &str,
        platform: Option<&str>,
    ) -> Result<Arc<StoredImage>> {
        self.pull_as(Origin::Run, name, platform).await
    }

    pub async fn pull_as(
        self: &Arc<Self>,
        origin: Origin,
        name: &str,
        platform: Option<&str>,
    ) -> Result<Arc<StoredImage>> {
        let (store, owned_name) = (self.clone(), name.to_string());
        let install = move |RegistryImage { config, layers, downloads, .. }| {
            let blobs = layers.into_iter().map(Blob::Described).collect();
            let image = RemoteImage { name: owned_name.clone(), config, blobs };
            store.install(image, &downloads, origin)
        };
        registry::pull(&self.pulls, name, platform, install).await
    }

    /// Unpacks the layers of an image that the store lacks, and names it.
    pub(super) fn install(
        &self,
        image: RemoteImage,
        source: &dyn BlobSource,
        origin: Origin,
    ) -> Result<Arc<StoredImage>> {
        let id = sha256(&image.config);
        if let Some((_held, record)) = self.find_with_record(&image.name)?
            && record.id == id
        {
            return self.save(ImageRecord { origin, ..record });
        }
        let file: ConfigFile =
            serde_json::from_slice(&image.config).context("the image's config is invalid")?;
        if let Some(os) = file.os.filter(|os| !["linux", ""].contains(&os.as_str())) {
            bail!("the image is for {}, not for Linux", text::one_line(&os));
        }
        let diff_ids = file.rootfs.diff_ids.unwrap_or_default();
        ensure!(
            diff_ids.len() == image.blobs.len(),
            "the image's config lists {}, but its manifest lists {}",
            text::pluralize(diff_ids.len(), "layer"),
            image.blobs.len()
        );
        check_layer_count(diff_ids.len())?;
        let unpack_and_save = || {
            let layers = self.unpack(&image.blobs, &diff_ids, source)?;
            self.save(ImageRecord {
                name: image.name,
                id,
                architecture: file.architecture.unwrap_or_default(),
                config: file.config.unwrap_or_default(),
                layers: layers.iter().map(|layer| layer.id()).collect(),
                origin,
            })
        };
        unpack_and_save().map_err(|error| self.explain(error))
    }
}
