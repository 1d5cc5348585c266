//! Removes images and layers: for the disk budget, and for `unirun images prune`.

use super::commit::disk_usage;
use super::layers::{LayerRecord, object_hashes, read_json};
use super::layout::{Id, allow_missing};
use super::names::ImageRecord;
use super::temp::{TempDir, remove_trees};
use super::{Origin, Store};
use crate::base::files::write_atomic;
use anyhow::Result;
use std::collections::{HashMap, HashSet};
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::time::{SystemTime, UNIX_EPOCH};

/// Holds the bytes of objects that have outlived the layer that first stored them.
const INHERITED_BYTES: &str = "inherited-bytes";

/// An image, as `unirun images list` shows it.
#[derive(serde::Serialize)]
pub struct ImageSummary {
    pub name: String,
    pub id: String,
    pub origin: Origin,
    /// In seconds since 1970.
    pub last_used: i64,
    pub is_in_use: bool,
    /// What the layers that no other image has added to the disk.
    pub own_bytes: u64,
}

/// Everything in the store at one time.
struct Catalog {
    /// Least recently used first.
    images: Vec<(SystemTime, ImageRecord)>,
    /// `None` for the remains of a layer.
    layers: HashMap<Id, Option<LayerRecord>>,
    /// The layers that a process holds, and their ancestors.
    in_use: HashSet<Id>,
    /// How many images have each layer.
    references: HashMap<Id, usize>,
}

impl Catalog {
    fn read(store: &Store) -> Result<Self> {
        let images = store.names.list()?;
        let mut layers = HashMap::new();
        for id in Id::list(&store.dir().join("objects"))? {
            layers.insert(id, None);
        }
        for id in Id::list(&store.dir().join("layers"))? {
            layers.insert(id, store.layers.record(id)?);
        }
        let mut in_use = HashSet::new();
        for &id in layers.keys() {
            let mut next = store.layers.locks.is_held(id)?.then_some(id);
            while let Some(id) = next.filter(|&id| in_use.insert(id)) {
                next = layers.get(&id).and_then(|record| record.as_ref()?.parent);
            }
        }
        let mut references = HashMap::new();
        for &id in images.iter().flat_map(|(_, image)| &image.layers) {
            *references.entry(id).or_default() += 1;
        }
        Ok(Self { images, layers, in_use, references })
    }

    fn is_in_use(&self, image: &ImageRecord) -> bool {
        image.layers.last().is_some_and(|top| self.in_use.contains(top))
    }

    /// What the layers count toward the budget.
    fn bytes_of(&self, layers: impl IntoIterator<Item = Id>) -> u64 {
        layers
            .into_iter()
            .filter_map(|id| Some(self.layers.get(&id)?.as_ref()?.budget_bytes()))
            .sum()
    }

    /// The layers that count toward the budget: those that none of the user's images has.
    fn budgeted_layers(&self) -> Vec<Id> {
        let images = self.images.iter().filter(|(_, image)| image.origin == Origin::User);
        let exempt: HashSet<_> = images.flat_map(|(_, image)| &image.layers).collect();
        self.layers.keys().filter(|id| !exempt.contains(id)).copied().collect()
    }

    fn is_garbage(&self, id: &Id) -> bool {
        !self.in_use.contains(id) && self.references.get(id).is_none_or(|&count| count == 0)
    }

    fn garbage(&self) -> Vec<Id> {
        self.layers.keys().copied().filter(|id| self.is_garbage(id)).collect()
    }

    /// Forgets the unused images that `select` picks, and returns their names. It sees the least
    /// recently used first, with the bytes that are already certain to be freed.
    fn forget(&mut self, mut select: impl FnMut(&ImageRecord, u64) -> bool) -> Vec<String> {
        let mut freed = self.bytes_of(self.garbage());
        let mut names = Vec::new();
        for (_, image) in std::mem::take(&mut self.images) {
            if self.is_in_use(&image) || !select(&image, freed) {
                continue;
            }
            for &id in &image.layers {
                self.references.entry(id).and_modify(|count| *count -= 1);
            }
            freed += self.bytes_of(image.layers.into_iter().filter(|id| self.is_garbage(id)));
            names.push(image.name);
        }
        names
    }
}

impl Store {
    /// Every image, most recently used first.
    pub fn list(&self) -> Result<Vec<ImageSummary>> {
        let catalog = Catalog::read(self)?;
        let summaries = catalog.images.iter().rev().map(|(last_used, image)| {
            let own = image.layers.iter().copied().filter(|id| catalog.references[id] == 1);
            ImageSummary {
                name: image.name.clone(),
                id: image.id.clone(),
                origin: image.origin,
                last_used: last_used
                    .duration_since(UNIX_EPOCH)
                    .map_or(0, |age| age.as_secs() as i64),
                is_in_use: catalog.is_in_use(image),
                own_bytes: own
                    .filter_map(|id| Some(catalog.layers.get(&id)?.as_ref()?.bytes()))
                    .sum(),
            }
        });
        Ok(summaries.collect())
    }

    /// Measures the disk space of the whole store, which takes as long as `du`.
    pub fn disk_usage(&self) -> Result<u64> {
        disk_usage(self.identity(), self.dir())
    }

    /// Evicts the least recently used images that runs pulled or built, and that are not in use,
    /// until the rest take at most `bytes`. Returns whether they do.
    pub fn enforce_budget(&self, bytes: u64) -> bool {
        self.evict(bytes).unwrap_or_else(|error| {
            tracing::warn!("can't remove images from the store: {error:#}");
            false
        })
    }

    fn evict(&self, budget: u64) -> Result<bool> {
        // A layer's size is exact only once its objects are shared.
        if self.bytes_over(budget)? > 0 {
            self.unsynced.wait_for_backlog(0);
        }
        // Removing a layer frees less than its size if others share its objects, so repeat.
        loop {
            let excess = self.bytes_over(budget)?;
            if excess == 0 && budget > 0 {
                return Ok(true);
            }
            let (names, layers) = self.collect(|image, freed| {
                image.origin == Origin::Run && (freed < excess || budget == 0)
            })?;
            for name in &names {
                tracing::info!("removed {name} to stay within `image_budget_mb`");
            }
            if names.is_empty() && layers == 0 {
                return Ok(excess == 0);
            }
        }
    }

    fn bytes_over(&self, budget: u64) -> Result<u64> {
        let catalog = Catalog::read(self)?;
        let layers = catalog.budgeted_layers();
        if layers.is_empty() {
            return Ok(0);
        }
        let used = catalog.bytes_of(layers).saturating_add_signed(self.inherited_bytes()?.max(0));
        Ok(used.saturating_sub(budget))
    }

    /// Removes the images that `select` picks by name and origin, unless they are in use, and all
    /// data that belongs to no image. Returns the names of the removed images.
    pub fn prune(&self, select: impl Fn(&str, Origin) -> bool) -> Result<Vec<String>> {
        self.flush();
        let (names, _) = self.collect(|image, _| select(&image.name, image.origin))?;
        // Correct the accounts, which a crash may have left wrong.
        let stored = self.layers.hashes.sweep()?;
        let _catalog = self.layers.locks.write_catalog()?;
        let layers = Catalog::read(self)?.layers.into_values().flatten();
        let synced = layers.filter(|layer| layer.unsynced_in.is_none());
        let counted: u64 = synced.map(|layer| layer.object_bytes).sum();
        self.set_inherited_bytes(stored as i64 - counted as i64);
        Ok(names)
    }

    /// Removes images as `Catalog::forget` picks them, and then the layers that nothing needs.
    /// Returns the names of the images, and the number of layers.
    fn collect(
        &self,
        select: impl FnMut(&ImageRecord, u64) -> bool,
    ) -> Result<(Vec<String>, usize)> {
        let trash = self.temp_dir();
        let guard = self.layers.locks.write_catalog()?;
        let mut catalog = Catalog::read(self)?;
        let names = catalog.forget(select);
        for name in &names {
            self.names.remove(name)?;
        }
        let garbage = catalog.garbage();
        let layout = &self.layers.layout;
        // The disk may be too full for another directory.
        let Ok(trash) = trash else {
            for &id in &garbage {
                allow_missing(fs::remove_file(layout.layer(id).join("layer.json")))?;
                remove_trees(self.identity(), &[layout.layer(id), layout.objects(id)])?;
            }
            self.layers.hashes.sweep()?;
            return Ok((names, garbage.len()));
        };
        for &id in &garbage {
            let in_trash = |part| trash.path().join(format!("{id}.{part}"));
            allow_missing(fs::rename(layout.layer(id), in_trash("layer")))?;
            allow_missing(fs::rename(layout.objects(id), in_trash("objects")))?;
        }
        drop(guard);

        let mut inherited = 0;
        for id in &garbage {
            let counted = catalog.layers[id].as_ref().map_or(0, |layer| layer.object_bytes);
            inherited += counted as i64 - self.remove_objects(&trash, *id)? as i64;
        }
        remove_trees(self.identity(), &[trash.path().into()])?;
        if inherited != 0 {
            let _catalog = self.layers.locks.write_catalog()?;
            self.set_inherited_bytes(self.inherited_bytes()? + inherited);
        }
        Ok((names, garbage.len()))
    }

    /// Removes the objects of a layer in the trash, and returns the bytes that this frees.
    fn remove_objects(&self, trash: &TempDir, id: Id) -> Result<u64> {
        let mut freed = 0;
        // A damaged layer's share of `hashes` stays until the next `prune`.
        let hashes = object_hashes(&trash.path().join(format!("{id}.layer"))).unwrap_or_default();
        for (number, hash) in hashes {
            let path = trash.path().join(format!("{id}.objects/{number}"));
            let Ok(metadata) = fs::metadata(&path) else { continue };
            fs::remove_file(path)?;
            freed += match metadata.nlink() {
                1 => metadata.blocks() * 512,
                _ => self.layers.hashes.release(&hash)?,
            };
        }
        Ok(freed)
    }

    fn inherited_bytes(&self) -> Result<i64> {
        Ok(read_json(&self.dir().join(INHERITED_BYTES))?.unwrap_or(0))
    }

    fn set_inherited_bytes(&self, bytes: i64) {
        let path = self.dir().join(INHERITED_BYTES);
        if let Err(error) = write_atomic(&path, bytes.to_string().as_bytes()) {
            tracing::debug!("can't write {}: {error}", path.display());
        }
    }
}
