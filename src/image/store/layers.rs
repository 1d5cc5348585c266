//! The stored layers: their records, and how a finished one enters the store.
//!
//! A layer is usable before it has been written to disk, so that no sandbox waits for that. Until
//! then its record names the current boot, which makes it invalid after a power loss.

use super::layout::{Id, Layout, allow_missing};
use super::locks::{Hold, Locks};
use super::objects::{Hash, HashIndex};
use super::temp::TempDir;
use super::unpack::{self, Kind};
use crate::base::files::write_atomic_with;
use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, Write};
use std::path::Path;
use std::sync::Arc;

/// What a stub counts toward the budget. It takes no block, but a disk can also run out of inodes.
const STUB_BYTES: u64 = 4096;

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum LayerKind {
    /// Only the entries and the content of an image's layer. It is not mounted.
    Objects,
    /// The merged tree of all the `Objects` layers below it.
    Stubs,
    Plain,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct LayerRecord {
    /// The digest of which an unpacked layer's id is a prefix. Empty for a committed layer.
    pub key: String,
    pub parent: Option<Id>,
    pub kind: LayerKind,
    pub stubs: u64,
    /// The disk space of the layer's directory.
    pub tree_bytes: u64,
    /// The disk space of the objects that this layer was the first to store.
    pub object_bytes: u64,
    /// The boot in which the layer was written, until it is known to be on disk.
    pub unsynced_in: Option<String>,
}

impl LayerRecord {
    pub fn new(kind: LayerKind, parent: Option<Id>) -> Self {
        Self {
            key: String::new(),
            parent,
            kind,
            stubs: 0,
            tree_bytes: 0,
            object_bytes: 0,
            unsynced_in: None,
        }
    }

    pub fn budget_bytes(&self) -> u64 {
        self.bytes() + self.stubs * STUB_BYTES
    }

    pub fn bytes(&self) -> u64 {
        self.tree_bytes + self.object_bytes
    }
}

pub struct Layers {
    pub layout: Layout,
    pub locks: Arc<Locks>,
    pub hashes: HashIndex,
    pub supports_stubs: bool,
    boot_id: String,
}

impl Layers {
    pub fn open(layout: Layout, locks: Arc<Locks>, supports_stubs: bool) -> Result<Self> {
        let path = "/proc/sys/kernel/random/boot_id";
        let boot_id = fs::read_to_string(path).with_context(|| format!("can't read {path}"))?;
        let hashes = HashIndex::open(&layout)?;
        Ok(Self { layout, locks, hashes, supports_stubs, boot_id: boot_id.trim().into() })
    }

    pub fn record(&self, id: Id) -> io::Result<Option<LayerRecord>> {
        read_json(&self.layout.layer(id).join("layer.json"))
    }

    /// The record of a layer that is complete, and that this kernel can mount.
    pub fn usable(&self, id: Id) -> io::Result<Option<LayerRecord>> {
        Ok(self.record(id)?.filter(|record| {
            record.unsynced_in.as_ref().is_none_or(|boot| *boot == self.boot_id)
                && (self.supports_stubs || record.kind == LayerKind::Plain)
        }))
    }

    /// Moves `layer` and `objects` from `staging` into the store, and holds the new layer.
    pub fn publish(&self, id: Id, staging: &TempDir, mut record: LayerRecord) -> Result<Hold> {
        let staged = |name| staging.path().join(name);
        record.unsynced_in = Some(self.boot_id.clone());
        fs::write(staged("layer/layer.json"), serde_json::to_vec(&record)?)?;

        let _catalog = self.locks.read_catalog()?;
        // An unusable layer may have this id.
        allow_missing(fs::rename(self.layout.layer(id), staged("old-layer")))?;
        allow_missing(fs::rename(self.layout.objects(id), staged("old-objects")))?;
        if record.kind == LayerKind::Objects {
            fs::rename(staged("objects"), self.layout.objects(id))?;
        }
        fs::rename(staged("layer"), self.layout.layer(id))?;
        Ok(self.locks.hold(id)?)
    }

    /// Writes layers to disk, records that, and offers their objects to later layers.
    pub fn sync(&self, layers: &[Hold]) -> Result<()> {
        rustix::fs::syncfs(File::open(&self.layout.dir)?)?;
        for id in layers.iter().map(Hold::id) {
            let _writing = self.locks.write_layer(id)?;
            let unsynced = self.usable(id)?.filter(|record| record.unsynced_in.is_some());
            let Some(mut record) = unsynced else { continue };
            if record.kind == LayerKind::Objects {
                let dir = File::open(self.layout.objects(id))?;
                for (number, hash) in object_hashes(&self.layout.layer(id))? {
                    let freed = self.hashes.add(&hash, &dir, &number.to_string())?;
                    record.object_bytes = record.object_bytes.saturating_sub(freed);
                }
            }
            record.unsynced_in = None;
            write_atomic_with(&self.layout.layer(id).join("layer.json"), |file| {
                serde_json::to_writer(&mut *file, &record)?;
                file.flush()?;
                file.get_ref().sync_all()
            })?;
        }
        Ok(())
    }
}

/// The hash of each object of the layer in `dir`, by its number.
pub fn object_hashes(dir: &Path) -> Result<BTreeMap<u32, Hash>> {
    let entries = unpack::load_entries(dir)?;
    let hashes = entries.iter().filter_map(|entry| match entry.kind {
        Kind::File(Some(object)) => Some((object.number, object.hash?)),
        _ => None,
    });
    Ok(hashes.collect())
}

/// Reads a record. One that a power loss has damaged counts as missing.
pub fn read_json<T: serde::de::DeserializeOwned>(path: &Path) -> io::Result<Option<T>> {
    match fs::read(path) {
        Ok(bytes) => Ok(serde_json::from_slice(&bytes).ok()),
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        Err(error) => Err(error),
    }
}
