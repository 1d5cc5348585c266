//! The files of a fork: its image, and above that the upper directories of its ancestors.
//!
//! Forking moves, copies and reads no file, so it takes the same time whatever a sandbox wrote.

use super::writable_root::WritableRoot;
use crate::image::store::StoredImage;
use crate::sandbox::snapshot::{Snapshot, check_forked_bytes};
use anyhow::{Result, ensure};
use std::sync::{Arc, OnceLock};

/// With an image of 40 layers, this many still fit in the mount options.
const MAX_LAYERS: usize = 100;

/// An upper directory that nothing writes to any more. It is deleted when its last user ends.
pub struct FrozenLayer {
    pub root: Arc<WritableRoot>,
    /// How much the whole disk grew while the layer was written.
    estimated_bytes: u64,
    measured_bytes: OnceLock<u64>,
}

impl FrozenLayer {
    fn bytes(&self) -> u64 {
        self.measured_bytes.get().copied().unwrap_or(self.estimated_bytes)
    }

    fn measure(&self) -> Result<()> {
        if self.measured_bytes.get().is_none() {
            let _ = self.measured_bytes.set(self.root.store.disk_usage_of(&self.root.upper())?);
        }
        Ok(())
    }
}

pub struct ForkedRoot {
    pub image: Arc<StoredImage>,
    /// The oldest comes first.
    pub layers: Vec<Arc<FrozenLayer>>,
}

pub fn check_depth(root: &WritableRoot) -> Result<()> {
    ensure!(
        root.frozen.len() < MAX_LAYERS,
        "the session's files have changed between {MAX_LAYERS} forks in a row, which is the limit; \
         fork less often"
    );
    Ok(())
}

/// A snapshot of a sandbox in which no process is left. It blocks.
pub fn freeze(image: Arc<StoredImage>, root: Arc<WritableRoot>, limit: u64) -> Result<Snapshot> {
    let mut layers = root.frozen.clone();
    if !root.is_empty() {
        let estimated_bytes = root.disk_growth()?;
        layers.push(Arc::new(FrozenLayer {
            root,
            estimated_bytes,
            measured_bytes: OnceLock::new(),
        }));
    }
    let total = || layers.iter().map(|layer| layer.bytes()).sum();
    // Measuring is slow, and the estimates include what other sandboxes wrote.
    if total() > limit {
        layers.iter().try_for_each(|layer| layer.measure())?;
    }
    check_forked_bytes(total(), limit)?;
    let top = layers.last().map(|layer| layer.root.upper()).unwrap_or_default();
    let id = format!("{} {}", image.id, top.display());
    Ok(Snapshot::new(id, Arc::new(ForkedRoot { image, layers })))
}
