//! Turns what a sandbox wrote into a layer.

use super::layers::{LayerKind, LayerRecord};
use super::layout::Id;
use super::locks::Hold;
use super::manifest::{Platform, sha256};
use super::names::ImageRecord;
use super::{Identity, ImageConfig, Origin, Store, StoredImage, check_layer_count};
use crate::base::{digest_of_json, text};
use anyhow::{Context, Result, ensure};
use std::path::Path;
use std::sync::Arc;

impl Store {
    /// Stores an image that has `parent`'s layers and then `upper`, which is moved. That is the
    /// upper directory of an overlay that is no longer mounted, inside a `TempDir`.
    pub fn commit(
        &self,
        name: &str,
        parent: Option<&StoredImage>,
        upper: Option<&Path>,
        config: ImageConfig,
    ) -> Result<Arc<StoredImage>> {
        let mut layers = parent.map_or(Vec::new(), |parent| parent.layers.clone());
        let mounted = parent.map_or(0, |parent| parent.mounted.len());
        check_layer_count(mounted + usize::from(upper.is_some()))?;
        let added = upper.map(|upper| self.add_layer(upper, layers.last().copied())).transpose();
        let added = added.map_err(|error| self.explain(error))?;
        layers.extend(added.as_ref().map(Hold::id));

        let content = serde_json::json!([parent.map(|parent| &parent.id), layers, config]);
        let architecture =
            parent.map_or(Platform::host().architecture, |parent| parent.architecture.clone());
        self.save(ImageRecord {
            name: name.into(),
            id: sha256(digest_of_json(&content).as_bytes()),
            architecture,
            config,
            layers,
            origin: Origin::Run,
        })
    }

    /// The space that a directory of the store takes.
    pub fn disk_usage_of(&self, path: &Path) -> Result<u64> {
        disk_usage(self.identity(), path)
    }

    fn add_layer(&self, upper: &Path, parent: Option<Id>) -> Result<Hold> {
        let staging = self.temp_dir()?;
        self.layers.layout.create_dir(&staging.path().join("layer"))?;
        let tree = staging.path().join("layer/fs");
        // The sandbox may have changed the owner or the mode of its root.
        if std::fs::rename(upper, &tree).is_err() {
            let moved = self.identity().privileged_command("mv")?.args([upper, &tree]).output()?;
            let error = text::one_line(String::from_utf8_lossy(&moved.stderr).trim());
            ensure!(moved.status.success(), "can't store the layer: {error}");
        }
        let mut record = LayerRecord::new(LayerKind::Plain, parent);
        record.tree_bytes = disk_usage(self.identity(), &tree)?;
        self.layers.publish(Id::random(), &staging, record)
    }
}

/// Uses `du`, which can run in the user namespace, and handles trees of any depth.
pub fn disk_usage(identity: Identity, path: &Path) -> Result<u64> {
    let output = identity.privileged_command("du")?.arg("-sk").arg(path).output()?;
    let text = String::from_utf8_lossy(&output.stdout);
    let kilobytes = text.split_whitespace().next().and_then(|size| size.parse::<u64>().ok());
    Ok(kilobytes.with_context(|| format!("`du` can't measure {}", path.display()))? << 10)
}
