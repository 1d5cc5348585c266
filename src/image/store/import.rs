//! Imports images from `docker save`, or from an OCI archive or layout directory.

use super::archive::Archive;
use super::install::RemoteImage;
use super::manifest::{Descriptor, Digest, MAX_INDEX_DEPTH, Manifest, Platform, choose};
use super::unpack::Blob;
use super::{Origin, Store};
use crate::image::{canonical_name, is_valid_reference};
use anyhow::{Context, Result, bail, ensure};
use serde::Deserialize;
use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

/// The annotations that name an image in an OCI index. The second may be only a tag.
pub const FULL_NAME: &str = "io.containerd.image.name";
pub const REF_NAME: &str = "org.opencontainers.image.ref.name";

/// An entry of the `manifest.json` that `docker save` writes.
#[derive(Clone, Deserialize)]
#[serde(rename_all = "PascalCase")]
struct SavedImage {
    config: String,
    repo_tags: Option<Vec<String>>,
    layers: Option<Vec<String>>,
}

enum Listed {
    Saved(SavedImage),
    /// The entries of an OCI index that have the same name.
    Indexed(Vec<Descriptor>),
}

impl Store {
    /// Imports the images in `names`, or else every image in the archive, and returns their names.
    pub fn import(&self, path: &Path, names: Option<&[String]>) -> Result<Vec<String>> {
        let import = || {
            let archive = Archive::open(path, self).map_err(|error| self.explain(error))?;
            let mut images = list_images(&archive, &default_repository(path))?;
            ensure!(!images.is_empty(), "the archive has no images");
            if let Some(names) = names {
                let wanted: BTreeSet<_> = names.iter().map(|name| canonical_name(name)).collect();
                if let Some(missing) = wanted.iter().find(|name| !images.contains_key(*name)) {
                    bail!("the archive has no image named {missing:?}");
                }
                images.retain(|name, _| wanted.contains(name));
            }
            for (name, listed) in &images {
                ensure!(is_valid_reference(name), "{name:?} is not a valid image name");
                read_image(&archive, name, listed)
                    .and_then(|image| self.install(image, &archive, Origin::User))
                    .with_context(|| format!("image {name}"))?;
            }
            Ok(images.into_keys().collect())
        };
        import().with_context(|| format!("can't import {}", path.display()))
    }
}

/// The repository of an image that has no name: `app` for `app.tar.gz`.
fn default_repository(path: &Path) -> String {
    let prefix = path.file_prefix().unwrap_or("image".as_ref()).to_string_lossy().to_lowercase();
    prefix.replace(|c: char| !c.is_ascii_alphanumeric() && c != '_', "-")
}

fn list_images(archive: &Archive, repository: &str) -> Result<BTreeMap<String, Listed>> {
    let mut images = BTreeMap::new();
    if archive.contains("manifest.json") {
        let saved: Vec<SavedImage> =
            serde_json::from_slice(&archive.read_document("manifest.json")?)
                .context("manifest.json is invalid")?;
        for image in saved {
            let names = image.repo_tags.clone().filter(|names| !names.is_empty());
            for name in names.unwrap_or_else(|| vec![repository.into()]) {
                let previous = images.insert(canonical_name(&name), Listed::Saved(image.clone()));
                ensure!(
                    previous.is_none(),
                    "several images would be named {name:?}; save them by name"
                );
            }
        }
        return Ok(images);
    }
    ensure!(
        archive.contains("index.json"),
        "the archive has neither manifest.json nor index.json; create it with `docker save`"
    );
    let Manifest::Index(entries) = Manifest::parse(&archive.read_document("index.json")?)? else {
        bail!("index.json lists no manifests");
    };
    let mut by_name = BTreeMap::<_, Vec<_>>::new();
    for entry in entries.into_iter().filter(|entry| !entry.is_attestation()) {
        let name = match (entry.annotation(FULL_NAME), entry.annotation(REF_NAME)) {
            (Some(name), _) => name.into(),
            (None, Some(name)) if name.contains([':', '/']) => name.into(),
            (None, Some(tag)) => format!("{repository}:{tag}"),
            (None, None) => repository.into(),
        };
        by_name.entry(canonical_name(&name)).or_default().push(entry);
    }
    Ok(by_name.into_iter().map(|(name, entries)| (name, Listed::Indexed(entries))).collect())
}

fn read_image(archive: &Archive, name: &str, listed: &Listed) -> Result<RemoteImage> {
    let (config, blobs) = match listed {
        Listed::Saved(image) => {
            let config = archive.read_document(&image.config)?;
            // The file is named after its digest.
            let stem = Path::new(&image.config).file_stem().unwrap_or_default();
            if let Ok(digest) = Digest::try_from(format!("sha256:{}", stem.display())) {
                digest.verify(&Digest::of(&config), "the config")?;
            }
            let blobs = image.layers.iter().flatten().map(|path| archive.blob(path));
            (config, blobs.collect::<Result<_>>()?)
        }
        Listed::Indexed(entries) => read_indexed(archive, entries.clone())?,
    };
    Ok(RemoteImage { name: name.into(), config, blobs })
}

fn read_indexed(archive: &Archive, mut entries: Vec<Descriptor>) -> Result<(Vec<u8>, Vec<Blob>)> {
    for _ in 0..MAX_INDEX_DEPTH {
        let entry = match &entries[..] {
            [only] => only,
            several => choose(several, &Platform::host())?,
        };
        match Manifest::parse(&archive.read_verified(&entry.digest)?)? {
            Manifest::Index(nested) => entries = nested,
            Manifest::Image { config, layers } => {
                let blobs = layers.into_iter().map(Blob::Described).collect();
                return Ok((archive.read_verified(&config.digest)?, blobs));
            }
        }
    }
    bail!("the image's indexes are nested more than {MAX_INDEX_DEPTH} deep")
}
