//! Resolves each image once from the store, pulls or builds it if needed, and enforces the disk
//! budget.

use super::launcher::{Launcher, check_user};
use crate::base::cores;
use crate::image::store::{Store, StoredImage};
use crate::image::{Build, PullPolicy};
use crate::sandbox::config::Spec;
use crate::sandbox::images::{ImageOptions, ImageSource, Platform, ResolvedImages};
use anyhow::{Context, Result, ensure};
use async_trait::async_trait;
use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use tokio::sync::Semaphore;
use tokio::task::spawn_blocking;

pub struct ImageCache {
    pub store: Arc<Store>,
    pub resolved: ResolvedImages<StoredImage>,
    launcher: Arc<Launcher>,
    policy: PullPolicy,
    platform: Platform,
    budget_bytes: u64,
    builds: Semaphore,
    /// Set once this run has added to the store.
    has_added: AtomicBool,
}

impl ImageCache {
    pub async fn open(options: &ImageOptions, launcher: Arc<Launcher>) -> Result<Self> {
        let own = crate::sandbox::guest_binary::GUESTS[0].0;
        Ok(Self {
            store: spawn_blocking(Store::open).await??,
            resolved: ResolvedImages::new(|image| &image.id),
            launcher,
            policy: options.pull_policy,
            platform: options.platform(own.into()),
            budget_bytes: options.budget_bytes(),
            builds: Semaphore::new(cores().clamp(2, 8)),
            has_added: AtomicBool::new(false),
        })
    }

    /// Registers the run's images. Those in the store are kept from eviction, and rejected if they
    /// can't run here.
    pub async fn expect(&self, specs: &[Spec]) -> Result<()> {
        let names = self.resolved.expect(specs);
        if self.policy == PullPolicy::Always {
            return Ok(());
        }
        let spec_of: HashMap<_, _> = specs.iter().map(|spec| (&spec.image, spec)).collect();
        for name in names {
            // Any other problem fails only the tasks that use this image.
            let Ok(Some(image)) = self.find(name).await else { continue };
            let check = || {
                self.platform.check([&image.architecture])?;
                let Some(spec) = spec_of.get(name) else { return Ok(()) };
                let user = spec.user.as_ref().or(image.config.user.as_ref());
                check_user(self.store.identity(), user.map_or("", String::as_str))
            };
            check().with_context(|| format!("can't run the image {name}"))?;
            self.resolved.insert(name, image).await;
        }
        Ok(())
    }

    pub async fn find(&self, name: &str) -> Result<Option<Arc<StoredImage>>> {
        let (store, name) = (self.store.clone(), name.to_string());
        spawn_blocking(move || store.find(&name)).await?
    }

    /// The spec's image, ignoring any snapshot.
    pub async fn get(&self, spec: &Spec) -> Result<Arc<StoredImage>> {
        match &spec.build {
            Some(build) => self.resolved.get_or_init(&spec.image, self.build(spec, build)).await,
            None => self.resolved.get_or_init(&spec.image, self.find_or_pull(&spec.image)).await,
        }
    }

    async fn find_or_pull(&self, name: &str) -> Result<Arc<StoredImage>> {
        let found = if self.policy == PullPolicy::Always { None } else { self.find(name).await? };
        let image = match found {
            Some(image) => image,
            None => {
                ensure!(
                    self.policy != PullPolicy::Never,
                    "the image is not in the store, and `pull_policy` is `never`; add it with \
                     `unirun images pull` or `unirun images import`"
                );
                let image = self.store.pull(name, self.platform.named.as_deref()).await?;
                self.mark_added().await;
                image
            }
        };
        self.platform.check([&image.architecture])?;
        Ok(image)
    }

    async fn build(&self, spec: &Spec, build: &Build) -> Result<Arc<StoredImage>> {
        let mut bases = Vec::new();
        for base in &build.bases {
            bases.push(self.resolved.get_or_init(base, self.find_or_pull(base)).await?);
        }
        let _permit = self.builds.acquire().await?;
        let built = super::build::build(&self.launcher, &self.store, spec, build, &bases).await;
        // A failed build leaves the layers of its earlier steps.
        self.mark_added().await;
        built
    }

    /// Records that the store has grown or is about to, and makes room.
    pub async fn mark_added(&self) {
        self.has_added.store(true, Ordering::Relaxed);
        self.enforce_budget().await;
    }
}

#[async_trait]
impl ImageSource for ImageCache {
    async fn prefetch(&self, spec: &Spec) {
        let _ = self.get(spec).await;
    }

    async fn enforce_budget(&self) -> bool {
        if !self.has_added.load(Ordering::Relaxed) {
            return true;
        }
        let evict = || {
            let (store, budget) = (self.store.clone(), self.budget_bytes);
            async move { spawn_blocking(move || store.enforce_budget(budget)).await.unwrap_or(true) }
        };
        // Releasing makes the next episode resolve its image again, so do it only when needed.
        if evict().await {
            return true;
        }
        self.resolved.release_unused();
        evict().await
    }
}
