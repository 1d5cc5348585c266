//! Unpacks the layers of an image, which are untrusted.
//!
//! 1. Several layers at once are downloaded, decompressed and verified (`stream`). Their headers go
//!    into memory (`read`), and the content of their files into numbered files (`content`).
//! 2. In order, each layer's entries are applied to a model of the image's file system (`tree`).
//!    Paths and links are resolved only there, so no name in an archive is ever followed on disk.
//! 3. The model, or what a layer changed in it, is written as an overlayfs layer (`plan`, `write`).

mod attributes;
mod content;
mod entry;
mod fuzz;
mod pax;
mod plan;
mod read;
mod sparse;
mod stream;
mod tree;
mod write;

pub use entry::{Kind, load_entries, normalize};
pub use fuzz::paths_of_layer;
pub use stream::{decompress, is_compressed};

use super::layers::{LayerKind, LayerRecord};
use super::locks::{Guard, Hold};
use super::manifest::{Descriptor, Digest};
use super::{Store, TempDir};
use anyhow::{Context, Result, ensure};
use content::ContentWriter;
use entry::{Entry, save_entries};
use plan::{PlannedLayer, plan};
use std::collections::HashMap;
use std::io::Read;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::mpsc;
use std::thread;
use tree::Tree;
use write::write_layer;

/// How many layers of one image are fetched at once.
const PARALLEL_LAYERS: usize = 4;

/// A layer's tar archive, which may be compressed.
pub enum Blob {
    Described(Descriptor),
    /// A file from `docker save`, which has no digest of its own.
    File {
        path: String,
        size: u64,
    },
}

impl Blob {
    fn size(&self) -> u64 {
        match self {
            Self::Described(Descriptor { size, .. }) | Self::File { size, .. } => *size,
        }
    }
}

pub trait BlobSource: Sync {
    fn open(&self, blob: &Blob) -> Result<Box<dyn Read + Send + '_>>;

    /// Makes reads that are waiting for data fail.
    fn cancel(&self) {}
}

/// A layer that has been read and verified.
struct Staged {
    dir: TempDir,
    entries: Vec<Entry>,
    object_bytes: u64,
}

/// The layers of one image on their way into the store.
struct Unpacking<'a> {
    store: &'a Store,
    source: &'a dyn BlobSource,
    blobs: &'a [Blob],
    diff_ids: &'a [Digest],
    planned: Vec<PlannedLayer>,
    totals: read::Totals,
    has_failed: AtomicBool,
}

impl Store {
    /// Adds the layers that the store lacks, and holds all of them.
    pub(super) fn unpack(
        &self,
        blobs: &[Blob],
        diff_ids: &[Digest],
        source: &dyn BlobSource,
    ) -> Result<Vec<Hold>> {
        let planned = plan(&self.layers, blobs, diff_ids)?;
        let has_failed = AtomicBool::new(false);
        Unpacking {
            store: self,
            source,
            blobs,
            diff_ids,
            planned,
            totals: Default::default(),
            has_failed,
        }
        .run()
    }
}

impl Unpacking<'_> {
    fn run(&self) -> Result<Vec<Hold>> {
        let mut holds: Vec<Hold> = Vec::new();
        let mut missing = HashMap::new();
        for (position, layer) in self.planned.iter().enumerate() {
            let id = layer.id;
            ensure!(holds.iter().all(|hold| hold.id() != id), "two layers have the short id {id}");
            holds.push(self.store.layers.locks.hold(id)?);
            if let Some(writing) = self.lock_if_missing(layer)? {
                missing.insert(position, writing);
            }
        }
        if missing.is_empty() {
            return Ok(holds);
        }

        let mut queue: Vec<usize> = missing.keys().copied().collect();
        queue.sort_unstable();
        let next = AtomicUsize::new(0);
        thread::scope(|scope| {
            let (sender, staged) = mpsc::channel();
            for _ in 0..PARALLEL_LAYERS.min(queue.len()) {
                let (sender, queue, next) = (sender.clone(), &queue, &next);
                scope.spawn(move || {
                    while let Some(&position) = queue.get(next.fetch_add(1, Ordering::Relaxed)) {
                        if sender.send((position, self.stage(&self.planned[position]))).is_err() {
                            break;
                        }
                    }
                });
            }
            drop(sender);
            let result = self.assemble(missing, staged);
            if result.is_err() {
                self.has_failed.store(true, Ordering::Relaxed);
                self.source.cancel();
            }
            result
        })?;
        Ok(holds)
    }

    /// Waits for anyone who is fetching the same layer.
    fn lock_if_missing(&self, layer: &PlannedLayer) -> Result<Option<Guard>> {
        if self.is_stored(layer)? {
            return Ok(None);
        }
        let writing = self.store.layers.locks.write_layer(layer.id)?;
        Ok((!self.is_stored(layer)?).then_some(writing))
    }

    fn is_stored(&self, PlannedLayer { id, key, .. }: &PlannedLayer) -> Result<bool> {
        let _catalog = self.store.layers.locks.read_catalog()?;
        let Some(record) = self.store.layers.usable(*id)? else { return Ok(false) };
        ensure!(record.key == key.as_str(), "a different layer in the store has the short id {id}");
        Ok(true)
    }

    fn describe(&self, position: usize) -> String {
        match &self.planned[position] {
            PlannedLayer { kind: LayerKind::Stubs, .. } => "can't create the image's files".into(),
            PlannedLayer { index, .. } => format!("layer {} of {}", index + 1, self.blobs.len()),
        }
    }

    fn stage(&self, layer: &PlannedLayer) -> Result<Staged> {
        let dir = self.store.temp_dir()?;
        let objects = dir.path().join("objects");
        let is_shared = layer.kind == LayerKind::Objects;
        let mut content = ContentWriter::create(&self.store.layers, &objects, is_shared)?;
        if layer.kind == LayerKind::Stubs {
            return Ok(Staged { dir, entries: Vec::new(), object_bytes: 0 });
        }
        let blob = &self.blobs[layer.index];
        let expected = stream::Expected {
            blob: match blob {
                Blob::Described(descriptor) => Some(descriptor),
                Blob::File { .. } => None,
            },
            diff_id: &self.diff_ids[layer.index],
        };
        let read = |tar: &mut dyn Read| {
            read::read_entries(tar, &self.totals, &mut |data, size, is_sparse| {
                content.add(data, size, is_sparse)
            })
        };
        let entries =
            stream::read_verified(self.source.open(blob)?, expected, &self.has_failed, read)?;
        Ok(Staged { dir, entries, object_bytes: content.bytes() })
    }

    /// Publishes the missing layers in order, as they arrive in any order.
    fn assemble(
        &self,
        mut missing: HashMap<usize, Guard>,
        arriving: mpsc::Receiver<(usize, Result<Staged>)>,
    ) -> Result<()> {
        let mut tree = Tree::default();
        let mut arrived = HashMap::new();
        for (position, layer) in self.planned.iter().enumerate() {
            let Some(_writing) = missing.remove(&position) else {
                if layer.kind != LayerKind::Stubs {
                    tree.apply(load_entries(&self.store.layers.layout.layer(layer.id))?)?;
                }
                continue;
            };
            let staged = loop {
                if let Some(staged) = arrived.remove(&position) {
                    break staged;
                }
                let (other, staged) = arriving.recv()?;
                arrived.insert(other, staged.with_context(|| self.describe(other))?);
            };
            self.publish(position, staged, &mut tree).with_context(|| self.describe(position))?;
        }
        Ok(())
    }

    fn publish(&self, position: usize, staged: Staged, tree: &mut Tree) -> Result<()> {
        let layers = &self.store.layers;
        let PlannedLayer { kind, key, id, .. } = &self.planned[position];
        let dir = staged.dir.path().join("layer");
        layers.layout.create_dir(&dir)?;
        let parent = self.planned[..position].last().map(|parent| parent.id);
        let mut record = LayerRecord::new(*kind, parent);
        record.key = key.as_str().into();
        if *kind != LayerKind::Stubs {
            record.tree_bytes += save_entries(&dir, &staged.entries)?;
            tree.apply(staged.entries)?;
        }
        if *kind == LayerKind::Objects {
            record.object_bytes = staged.object_bytes;
        } else {
            let written = write_layer(tree, layers, staged.dir.path(), &self.planned[..=position])?;
            record.tree_bytes += written.directory_bytes + staged.object_bytes;
            record.stubs = written.stubs;
        }
        layers.publish(*id, &staged.dir, record).map(drop)
    }
}
