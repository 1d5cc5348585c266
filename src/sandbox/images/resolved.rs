//! Resolves each image name once for all episodes, and tracks which images they need.

use crate::image::Build;
use crate::sandbox::config::Spec;
use anyhow::{Result, anyhow, ensure};
use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};
use tokio::sync::OwnedMutexGuard;

/// How long a failed pull or build is cached before it is retried.
const FAILURE_CACHE_TTL: Duration = Duration::from_secs(60);

/// The cached image or failure. An image is in use while anything besides its slot holds it.
pub type Slot<T> = Option<Result<Arc<T>, (String, Instant)>>;

pub struct ResolvedImages<T> {
    id_of: fn(&T) -> &str,
    slots: Mutex<HashMap<String, Arc<tokio::sync::Mutex<Slot<T>>>>>,
    /// The run's images that no episode has used yet. They are not evicted.
    pending: Mutex<HashSet<String>>,
    digests: Mutex<BTreeMap<String, String>>,
}

impl<T> ResolvedImages<T> {
    pub fn new(id_of: fn(&T) -> &str) -> Self {
        Self {
            id_of,
            slots: Mutex::default(),
            pending: Mutex::default(),
            digests: Mutex::default(),
        }
    }

    pub fn digests(&self) -> BTreeMap<String, String> {
        self.digests.lock().unwrap().clone()
    }

    /// Registers a run's images, and returns the names that may have to be pulled, once each.
    pub fn expect<'a>(&self, specs: &'a [Spec]) -> Vec<&'a String> {
        self.pending.lock().unwrap().extend(specs.iter().map(|spec| spec.image.clone()));
        let names = specs.iter().flat_map(|spec| {
            spec.build.as_ref().map_or(std::slice::from_ref(&spec.image), |build| &build.bases)
        });
        let mut seen = HashSet::new();
        names.filter(|name| seen.insert(*name)).collect()
    }

    pub fn mark_used(&self, name: &str) {
        self.pending.lock().unwrap().remove(name);
    }

    /// Caches an image that is already present.
    pub async fn insert(&self, name: &str, image: Arc<T>) {
        self.slot(name).lock().await.get_or_insert(Ok(image));
    }

    /// Drops the entry of an image that another process has removed.
    pub async fn forget(&self, name: &str) {
        *self.slot(name).lock().await = None;
    }

    fn slot(&self, name: &str) -> Arc<tokio::sync::Mutex<Slot<T>>> {
        self.slots.lock().unwrap().entry(name.into()).or_default().clone()
    }

    /// Returns the cached image, or runs `fetch`. Other callers wait for the same name meanwhile.
    pub async fn get_or_init(
        &self,
        name: &str,
        fetch: impl Future<Output = Result<Arc<T>>>,
    ) -> Result<Arc<T>> {
        let slot = self.slot(name);
        let mut slot = slot.lock().await;
        slot.take_if(|known| known.as_ref().is_err_and(|(_, at)| at.elapsed() > FAILURE_CACHE_TTL));
        let known = match &*slot {
            Some(known) => known,
            None => {
                let image = Box::pin(fetch).await;
                slot.insert(image.map_err(|error| (format!("{error:#}"), Instant::now())))
            }
        };
        let image =
            known.clone().map_err(|(reason, _)| anyhow!("can't get the image {name}: {reason}"))?;
        // An image is resolved again after it is evicted, or replaced in the containerd store.
        let id = (self.id_of)(&image);
        let mut digests = self.digests.lock().unwrap();
        let is_same =
            name.starts_with(Build::PREFIX) || digests.get(name).is_none_or(|it| it == id);
        ensure!(is_same, "the image {name} has changed since this process first used it");
        digests.insert(name.into(), id.into());
        Ok(image)
    }

    /// Locks an image's slot so that it can be evicted, unless it is being fetched, in use, or
    /// still to be used.
    pub fn lock_unused(&self, name: &str) -> Option<OwnedMutexGuard<Slot<T>>> {
        let slot = self.slot(name).try_lock_owned().ok()?;
        let is_in_use = slot.iter().flatten().any(|image| Arc::strong_count(image) > 1);
        (!is_in_use && !self.pending.lock().unwrap().contains(name)).then_some(slot)
    }

    /// Drops every image that [`lock_unused`](Self::lock_unused) would allow to be evicted.
    pub fn release_unused(&self) {
        let names: Vec<_> = self.slots.lock().unwrap().keys().cloned().collect();
        for mut slot in names.iter().filter_map(|name| self.lock_unused(name)) {
            slot.take_if(|known| known.is_ok());
        }
    }
}
