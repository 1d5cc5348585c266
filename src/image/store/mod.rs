//! The image store of the `native` provider: unpacked layers, which overlayfs stacks.
//!
//! Any number of processes can share a store. `layout` describes its directories. Every function
//! here blocks, except `pull`.

mod archive;
mod batch_queue;
mod commit;
mod gc;
mod identity;
mod import;
mod install;
mod layers;
mod layout;
mod locks;
mod manifest;
mod names;
mod objects;
mod oci_layout;
mod probe;
mod registry;
mod temp;
#[cfg(test)]
mod tests;
mod unpack;

pub use bollard::models::ImageConfig;
pub use identity::Identity;
pub use names::{Origin, StoredImage};
pub use oci_layout::OciLayout;
pub use temp::TempDir;
pub use unpack::paths_of_layer;

use super::canonical_name;
use super::pull::PullQueue;
use anyhow::{Context, Result, ensure};
use batch_queue::BatchQueue;
use layers::{LayerKind, Layers};
use layout::Layout;
use locks::{Hold, Locks};
use names::{ImageRecord, Names};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;
use temp::TempArea;

const LOCATION_VARIABLE: &str = "UNIRUN_IMAGE_STORE";
/// Docker allows 127. This many names still fit in the mount options.
const MAX_LAYERS: usize = 150;
/// Layers that are finished within this time are written to disk together.
const SYNC_DELAY: Duration = Duration::from_secs(1);

pub struct Store {
    layers: Arc<Layers>,
    names: Names,
    temp: Arc<TempArea>,
    unsynced: BatchQueue<Hold>,
    pulls: PullQueue,
}

impl Store {
    /// The path of the store, which may not exist yet.
    pub fn location() -> Result<PathBuf> {
        if let Some(path) = std::env::var_os(LOCATION_VARIABLE).filter(|path| !path.is_empty()) {
            return Ok(std::path::absolute(path)?);
        }
        let cache = crate::base::user_dir("XDG_CACHE_HOME", ".cache")
            .with_context(|| format!("there is no home directory; set {LOCATION_VARIABLE}"))?;
        Ok(cache.join("images"))
    }

    pub fn open() -> Result<Arc<Self>> {
        Self::open_at(&Self::location()?)
    }

    pub fn open_at(location: &Path) -> Result<Arc<Self>> {
        Self::create(location).with_context(|| {
            let location = location.display();
            format!("can't use the image store {location} ({LOCATION_VARIABLE} sets its location)")
        })
    }

    fn create(location: &Path) -> Result<Arc<Self>> {
        let layout = Layout::create(location, Identity::detect())?;
        let locks = Locks::open(&layout.dir)?;
        let temp = TempArea::create(&layout, &locks)?;
        let supports_stubs = probe::supports_stubs(&layout, &temp)?;
        let names = Names::new(&layout);
        let layers = Arc::new(Layers::open(layout, locks, supports_stubs)?);
        let to_sync = layers.clone();
        let unsynced = BatchQueue::start("store-sync", SYNC_DELAY, move |batch: Vec<Hold>| {
            if let Err(error) = to_sync.sync(&batch) {
                tracing::warn!("new images may be lost at the next reboot: {error:#}");
            }
        })?;
        Ok(Arc::new(Self { layers, names, temp, unsynced, pulls: PullQueue::default() }))
    }

    pub fn identity(&self) -> Identity {
        self.layers.layout.identity
    }

    /// This identity's part of the store. It belongs to the image's root.
    pub fn dir(&self) -> &Path {
        &self.layers.layout.dir
    }

    /// An empty directory below `dir` that belongs to the image's root.
    pub fn temp_dir(&self) -> Result<TempDir> {
        self.temp.new_dir()
    }

    /// Waits until new layers are on disk, and dropped temporary directories are gone.
    pub fn flush(&self) {
        self.unsynced.wait_for_backlog(0);
        self.temp.flush();
    }

    /// Looks up an image, and marks it as used.
    pub fn find(&self, name: &str) -> Result<Option<Arc<StoredImage>>> {
        Ok(self.find_with_record(name)?.map(|(image, _)| image))
    }

    /// Like `find`, but also returns the image's record.
    fn find_with_record(&self, name: &str) -> Result<Option<(Arc<StoredImage>, ImageRecord)>> {
        let name = canonical_name(name);
        let _catalog = self.layers.locks.read_catalog()?;
        let Some(record) = self.names.read(&name)? else { return Ok(None) };
        self.names.mark_used(&name)?;
        Ok(self.load(record.clone())?.map(|image| (image, record)))
    }

    /// Exempts an image from the disk budget. Returns whether the store has it.
    pub fn keep(&self, name: &str) -> Result<bool> {
        let Some((_held, record)) = self.find_with_record(name)? else { return Ok(false) };
        self.save(ImageRecord { origin: Origin::User, ..record })?;
        Ok(true)
    }

    /// The value of overlayfs's `lowerdir` option, relative to `dir`.
    pub fn lower_dirs(&self, image: &StoredImage) -> String {
        let dirs: Vec<_> = image.mounted.iter().rev().map(|id| format!("layers/{id}/fs")).collect();
        dirs.join(":") + if image.has_stubs { "::objects" } else { "" }
    }

    /// Holds an image, unless one of its layers is missing. The caller has the catalog's lock.
    fn load(&self, record: ImageRecord) -> Result<Option<Arc<StoredImage>>> {
        let mut mounted = Vec::new();
        let mut has_stubs = false;
        for &id in &record.layers {
            let Some(layer) = self.layers.usable(id)? else { return Ok(None) };
            has_stubs |= layer.kind == LayerKind::Stubs;
            if layer.kind != LayerKind::Objects {
                mounted.push(id);
            }
        }
        let ImageRecord { id, architecture, config, layers, .. } = record;
        let _top_layer = layers.last().map(|&top| self.layers.locks.hold(top)).transpose()?;
        let image =
            StoredImage { id, architecture, config, layers, mounted, has_stubs, _top_layer };
        Ok(Some(Arc::new(image)))
    }

    /// Names a stack of layers that the caller holds.
    fn save(&self, mut record: ImageRecord) -> Result<Arc<StoredImage>> {
        record.name = canonical_name(&record.name);
        let _catalog = self.layers.locks.write_catalog()?;
        if self.names.read(&record.name)?.is_some_and(|old| old.origin == Origin::User) {
            record.origin = Origin::User;
        }
        self.names.write(&record)?;
        for &id in &record.layers {
            if self.layers.usable(id)?.is_some_and(|layer| layer.unsynced_in.is_some()) {
                self.unsynced.push(self.layers.locks.hold(id)?);
            }
        }
        self.load(record)?.context("a layer of the image has disappeared from the store")
    }

    /// Says what to do if `error` is about a full disk.
    fn explain(&self, error: anyhow::Error) -> anyhow::Error {
        use std::io::ErrorKind::{QuotaExceeded, StorageFull};
        let is_full = error.chain().any(|cause| {
            let kind = cause.downcast_ref::<std::io::Error>().map(std::io::Error::kind);
            let errno = cause.downcast_ref::<rustix::io::Errno>().map(|errno| errno.kind());
            matches!(kind.or(errno), Some(StorageFull | QuotaExceeded))
        });
        if !is_full {
            return error;
        }
        error.context(format!(
            "the disk of the image store {} is full (run `unirun images prune`, or set \
             {LOCATION_VARIABLE})",
            self.dir().display()
        ))
    }
}

fn check_layer_count(count: usize) -> Result<()> {
    ensure!(count <= MAX_LAYERS, "the image has {count} layers, and the limit is {MAX_LAYERS}");
    Ok(())
}
