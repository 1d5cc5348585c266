//! Unpacks the layers of an image, which are untrusted.
//!
//! 1. Several layers at once are downloaded, decompressed and verified (`stream`). Their headers go
//!    into memory (`read`), and the content of their files into numbered files (`content`).
//! 2. In order, each layer's entries are applied to a model of the image's file system (`tree`).
//!    Paths and links are resolved only there, so no name in an archive is ever followed on disk.
//! 3. What the layer changed in the model is written as an overlayfs layer (`write`).

mod attributes;
mod content;
mod entry;
mod pax;
mod read;
mod sparse;
mod stream;
mod tree;
mod write;

pub use entry::{Kind, load_entries, normalize};
pub use stream::{decompress, is_compressed};

use super::layers::LayerRecord;
use super::layout::Id;
use super::locks::{Guard, Hold};
use super::manifest::{Descriptor, Digest};
use super::{Store, TempDir};
use anyhow::{Context, Result, ensure};
use content::ContentWriter;
use entry::{Entry, save_entries};
use std::collections::HashMap;
use std::io::Read;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::mpsc;
use std::thread;
use tree::Tree;

/// How many layers of one image are fetched at once.
const PARALLEL_LAYERS: usize = 4;

/// A layer's tar archive, which may be compressed.
pub enum Blob {
    Described(Descriptor),
    /// A file from `docker save`, which has no digest of its own.
    Path(String),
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
    /// A layer is stored under its chain id, because it depends on those below: they supply the
    /// directories that it only implies. This also gives a repeated layer a directory of its own.
    chain_ids: Vec<Digest>,
    ids: Vec<Id>,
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
        let mut chain_ids: Vec<Digest> = Vec::new();
        for diff_id in diff_ids {
            chain_ids.push(match chain_ids.last() {
                Some(below) => Digest::of([below.as_str(), diff_id.as_str()].join(" ").as_bytes()),
                None => diff_id.clone(),
            });
        }
        let ids = chain_ids.iter().filter_map(|chain_id| Id::from_prefix(chain_id.hex())).collect();
        let has_failed = AtomicBool::new(false);
        Unpacking { store: self, source, blobs, diff_ids, chain_ids, ids, has_failed }.run()
    }
}

impl Unpacking<'_> {
    fn run(&self) -> Result<Vec<Hold>> {
        let mut holds = Vec::new();
        let mut missing = Vec::new();
        for (index, &id) in self.ids.iter().enumerate() {
            ensure!(!self.ids[..index].contains(&id), "two layers have the short id {id}");
            holds.push(self.store.layers.locks.hold(id)?);
            if let Some(writing) = self.lock_if_missing(index)? {
                missing.push((index, writing));
            }
        }
        if missing.is_empty() {
            return Ok(holds);
        }

        let queue: Vec<usize> = missing.iter().map(|(index, _)| *index).collect();
        let next = AtomicUsize::new(0);
        thread::scope(|scope| {
            let (sender, staged) = mpsc::channel();
            for _ in 0..PARALLEL_LAYERS.min(queue.len()) {
                let (sender, queue, next) = (sender.clone(), &queue, &next);
                scope.spawn(move || {
                    while let Some(&index) = queue.get(next.fetch_add(1, Ordering::Relaxed)) {
                        if sender.send((index, self.stage(index))).is_err() {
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
    fn lock_if_missing(&self, index: usize) -> Result<Option<Guard>> {
        if self.is_stored(index)? {
            return Ok(None);
        }
        let writing = self.store.layers.locks.write_layer(self.ids[index])?;
        Ok((!self.is_stored(index)?).then_some(writing))
    }

    fn is_stored(&self, index: usize) -> Result<bool> {
        let id = self.ids[index];
        let _catalog = self.store.layers.locks.read_catalog()?;
        let Some(record) = self.store.layers.usable(id)? else { return Ok(false) };
        ensure!(
            record.chain_id == self.chain_ids[index].as_str(),
            "a different layer in the store has the short id {id}"
        );
        Ok(true)
    }

    fn describe(&self, index: usize) -> String {
        format!("layer {} of {}", index + 1, self.ids.len())
    }

    fn stage(&self, index: usize) -> Result<Staged> {
        let dir = self.store.temp_dir()?;
        let layers = &self.store.layers;
        let mut content = ContentWriter::create(layers, &dir.path().join("objects"))?;
        let blob = &self.blobs[index];
        let expected = stream::Expected {
            blob: match blob {
                Blob::Described(descriptor) => Some(descriptor),
                Blob::Path(_) => None,
            },
            diff_id: &self.diff_ids[index],
        };
        let entries =
            stream::read_verified(self.source.open(blob)?, expected, &self.has_failed, |tar| {
                read::read_entries(tar, &mut |data, size, is_sparse| {
                    content.add(data, size, is_sparse)
                })
            })?;
        Ok(Staged { dir, entries, object_bytes: content.bytes() })
    }

    /// Publishes the missing layers in order, as they arrive in any order.
    fn assemble(
        &self,
        missing: Vec<(usize, Guard)>,
        arriving: mpsc::Receiver<(usize, Result<Staged>)>,
    ) -> Result<()> {
        let mut tree = Tree::default();
        let mut arrived = HashMap::new();
        for (index, _writing) in missing {
            for &stored in &self.ids[tree.layer_count()..index] {
                tree.apply(load_entries(&self.store.layers.layout.layer(stored))?)?;
            }
            let staged = loop {
                if let Some(staged) = arrived.remove(&index) {
                    break staged;
                }
                let (other, staged) = arriving.recv()?;
                arrived.insert(other, staged.with_context(|| self.describe(other))?);
            };
            self.publish(index, staged, &mut tree).with_context(|| self.describe(index))?;
        }
        Ok(())
    }

    fn publish(&self, index: usize, staged: Staged, tree: &mut Tree) -> Result<()> {
        let layers = &self.store.layers;
        let dir = staged.dir.path().join("layer");
        layers.layout.create_dir(&dir)?;
        let entries_bytes = save_entries(&dir, &staged.entries)?;
        tree.apply(staged.entries)?;
        let tree_bytes = write::write_layer(tree, layers, staged.dir.path(), &self.ids[..=index])?;
        let (plain_bytes, object_bytes) =
            if layers.supports_stubs { (0, staged.object_bytes) } else { (staged.object_bytes, 0) };
        let record = LayerRecord {
            chain_id: self.chain_ids[index].as_str().into(),
            parent: self.ids[..index].last().copied(),
            has_stubs: layers.supports_stubs,
            tree_bytes: tree_bytes + entries_bytes + plain_bytes,
            object_bytes,
            unsynced_in: None,
        };
        layers.publish(self.ids[index], &staged.dir, record).map(drop)
    }
}
