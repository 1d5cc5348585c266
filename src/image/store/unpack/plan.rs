//! Decides which stored layers make up an image.
//!
//! In a user namespace, overlayfs follows stubs only in the lowest layer. So an image's first layers
//! are stored only as objects, and merged into one tree of stubs. Any further layers are plain.

use super::Blob;
use crate::image::store::layers::{LayerKind, Layers};
use crate::image::store::layout::Id;
use crate::image::store::manifest::Digest;
use anyhow::Result;

/// A merged tree costs an inode for every file of the image. That is worth it only if at least one
/// byte in this many is new. Otherwise, images share the merged tree of their common layers.
const MERGE_RATIO: u64 = 3;

pub struct PlannedLayer {
    pub kind: LayerKind,
    /// The index of the image's layer. For stubs, that of the last one merged.
    pub index: usize,
    /// Covers the layers below, since they supply the directories that this one only implies. That
    /// also gives a repeated layer a directory of its own, as overlayfs requires.
    pub key: Digest,
    pub id: Id,
}

/// The stored layers, lowest first.
pub fn plan(layers: &Layers, blobs: &[Blob], diff_ids: &[Digest]) -> Result<Vec<PlannedLayer>> {
    if !layers.supports_stubs {
        return Ok(plan_merging(0, diff_ids));
    }
    let merged = plan_merging(diff_ids.len(), diff_ids);
    let mut stored = 0;
    while stored < diff_ids.len() && layers.usable(merged[stored].id)?.is_some() {
        stored += 1;
    }
    let bytes = |blobs: &[Blob]| blobs.iter().map(Blob::size).fold(0, u64::saturating_add);
    if bytes(&blobs[stored..]) >= bytes(blobs) / MERGE_RATIO {
        return Ok(merged);
    }
    Ok(plan_merging(stored, diff_ids))
}

fn plan_merging(count: usize, diff_ids: &[Digest]) -> Vec<PlannedLayer> {
    let mut planned: Vec<PlannedLayer> = Vec::new();
    let mut add = |kind: LayerKind, index: usize| {
        let below = planned.last().map_or("", |below| below.key.as_str());
        let key = Digest::of(format!("{below} {kind:?} {}", diff_ids[index].as_str()).as_bytes());
        let id = Id::from_prefix(key.hex()).expect("a digest is hexadecimal");
        planned.push(PlannedLayer { kind, index, key, id });
    };
    for index in 0..diff_ids.len() {
        add(if index < count { LayerKind::Objects } else { LayerKind::Plain }, index);
        if index + 1 == count {
            add(LayerKind::Stubs, index);
        }
    }
    planned
}
