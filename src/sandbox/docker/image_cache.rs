//! Resolves each image once, pulls or builds it if needed, and enforces the disk budget.

use super::build;
use super::daemon::Daemon;
use super::image::Image;
use super::owned_images::{ImageRecord, OwnedImages};
use super::pull::{self, Puller};
use super::snapshot::SnapshotImage;
use crate::base::{cores, digest};
use crate::image::{Build, PullPolicy, registry_of};
use crate::sandbox::config::Spec;
use crate::sandbox::images::{ImageSource, Platform, ResolvedImages};
use anyhow::{Context, Result, ensure};
use async_trait::async_trait;
use bollard::Docker;
use bollard::errors::Error;
use bollard::models::{ImageInspect, ImageSummary};
use bollard::query_parameters::{InspectImageOptions, ListImagesOptions, RemoveImageOptions};
use std::collections::{HashMap, HashSet};
use std::sync::{Arc, Weak};
use std::time::Duration;
use tokio::sync::{OnceCell, Semaphore};

const REGISTRY_TIMEOUT: Duration = Duration::from_secs(10);

pub struct ImageCache {
    docker: Docker,
    policy: PullPolicy,
    platform: Platform,
    budget_bytes: u64,
    puller: Puller,
    builds: Semaphore,
    owned: OwnedImages,
    daemon: Arc<Daemon>,
    /// The daemon's name. Set once this run has pulled or built an image.
    daemon_name: OnceCell<String>,
    /// The snapshots in use, by name. It is locked during eviction.
    snapshots: tokio::sync::Mutex<HashMap<String, Weak<SnapshotImage>>>,
    pub resolved: ResolvedImages<Image>,
}

pub fn is_not_found(error: &Error) -> bool {
    matches!(error, Error::DockerResponseServerError { status_code: 404, .. })
}

impl ImageCache {
    pub fn new(
        docker: Docker,
        daemon: Arc<Daemon>,
        policy: PullPolicy,
        platform: Platform,
        budget_bytes: u64,
    ) -> Self {
        Self {
            puller: Puller::new(docker.clone(), platform.named.clone().unwrap_or_default()),
            builds: Semaphore::new(cores().clamp(2, 8)),
            owned: OwnedImages::open(),
            daemon,
            daemon_name: OnceCell::new(),
            snapshots: tokio::sync::Mutex::default(),
            resolved: ResolvedImages::new(|image| &image.id),
            docker,
            policy,
            platform,
            budget_bytes,
        }
    }

    /// Registers the run's images, and rejects those for another architecture. Registry requests
    /// count against rate limits, so only the first missing image of each registry is checked.
    pub async fn prefetch_images(&self, specs: &[Spec]) -> Result<()> {
        let mut queried = HashSet::new();
        for name in self.resolved.expect(specs) {
            let context = || format!("can't run the image {name}");
            match self.inspect(name).await {
                Ok(Some(found)) if self.policy != PullPolicy::Always => {
                    let image = Image::read(name, found, &self.platform).with_context(context)?;
                    self.resolved.insert(name, Arc::new(image)).await;
                }
                Ok(_) if self.policy != PullPolicy::Never && queried.insert(registry_of(name)) => {
                    let credentials = pull::credentials_for(name).await;
                    let request = self.docker.inspect_registry_image(name, credentials);
                    if let Ok(Ok(found)) = tokio::time::timeout(REGISTRY_TIMEOUT, request).await {
                        let offered =
                            found.platforms.iter().flat_map(|platform| &platform.architecture);
                        self.platform.check(offered).with_context(context)?;
                    }
                }
                // Any other problem fails only the tasks that use this image.
                _ => {}
            }
        }
        Ok(())
    }

    pub async fn get(&self, spec: &Spec) -> Result<Arc<Image>> {
        match &spec.build {
            Some(build) => {
                self.get_or_init(&spec.image, self.find_or_build(&spec.image, build)).await
            }
            None => self.get_or_init(&spec.image, self.find_or_pull(&spec.image)).await,
        }
    }

    async fn get_or_init(
        &self,
        name: &str,
        fetch: impl Future<Output = Result<Image>>,
    ) -> Result<Arc<Image>> {
        let image = self.resolved.get_or_init(name, async { fetch.await.map(Arc::new) }).await?;
        self.owned.touch(&image.tag);
        Ok(image)
    }

    pub async fn inspect(&self, name: &str) -> Result<Option<ImageInspect>> {
        match self.docker.inspect_image(name, None::<InspectImageOptions>).await {
            Err(error) if is_not_found(&error) => Ok(None),
            found => Ok(Some(found?)),
        }
    }

    async fn find_or_pull(&self, name: &str) -> Result<Image> {
        let found = match self.inspect(name).await? {
            Some(found) if self.policy != PullPolicy::Always => {
                return Image::read(name, found, &self.platform);
            }
            found => found,
        };
        ensure!(
            self.policy != PullPolicy::Never,
            "the image is not present locally, and `pull_policy` is `never`"
        );
        // Never own a user's image: removing a tag can also remove its digest references.
        let mut user_ids: HashSet<_> =
            self.list(None).await?.into_iter().map(|image| image.id).collect();
        let daemon = self.daemon.name().await?;
        for record in self.owned.records() {
            if record.daemon == daemon {
                user_ids.remove(&record.id);
            }
        }
        let is_user_tag = found.and_then(|image| image.id).is_some_and(|id| user_ids.contains(&id));
        self.puller.pull(name).await?;
        self.register(name, |id| !is_user_tag && !user_ids.contains(id), 0).await
    }

    async fn list(&self, name: Option<&str>) -> Result<Vec<ImageSummary>> {
        let filters = name.map(|name| [("reference".into(), vec![name.into()])].into());
        Ok(self
            .docker
            .list_images(Some(ListImagesOptions { filters, ..Default::default() }))
            .await?)
    }

    async fn find_or_build(&self, name: &str, build: &Build) -> Result<Image> {
        let mut bases = Vec::new();
        for base in &build.bases {
            bases.push(self.get_or_init(base, self.find_or_pull(base)).await?);
        }
        // The tag covers the base images and the builder, so that changing either rebuilds.
        let uses_buildkit =
            build.needs_buildkit(bases.iter().any(|base| !base.metadata.startup.user.is_empty()));
        let ids: String = bases
            .iter()
            .map(|base| base.id.as_str())
            .chain(uses_buildkit.then_some("BuildKit"))
            .collect();
        let tag = format!("{name}-{}", &digest(ids)[..8]);
        let image = match self.inspect(&tag).await? {
            Some(found) => Image::read(&tag, found, &self.platform)?,
            None => {
                let _permit = self.builds.acquire().await?;
                let platform = self.platform.named.as_deref().unwrap_or_default();
                build::build(
                    &self.docker,
                    self.daemon.engine,
                    build,
                    &tag,
                    platform,
                    uses_buildkit,
                )
                .await?;
                let shared = if let [only] = bases.as_slice() { only.bytes } else { 0 };
                self.register(&tag, |_| true, shared).await?
            }
        };
        Ok(Image { _bases: bases, ..image })
    }

    /// The snapshot of this name, which is not evicted while the result exists.
    pub async fn find_snapshot(
        &self,
        name: &str,
        base: Arc<Image>,
    ) -> Result<Option<Arc<SnapshotImage>>> {
        let mut in_use = self.snapshots.lock().await;
        in_use.retain(|_, image| image.strong_count() > 0);
        // Another run may have evicted even a snapshot that this one holds.
        let Some(id) = self.inspect(name).await?.and_then(|found| found.id) else {
            return Ok(None);
        };
        self.owned.touch(name);
        let held = in_use.get(name).and_then(Weak::upgrade).filter(|image| image.id == id);
        let image = held.unwrap_or_else(|| Arc::new(SnapshotImage { id, _base: base }));
        in_use.insert(name.into(), Arc::downgrade(&image));
        Ok(Some(image))
    }

    pub async fn register_snapshot(&self, name: &str, base: &Image) -> Result<()> {
        self.register(name, |_| true, base.bytes).await.map(drop)
    }

    /// Records an image that was just pulled or built. `shared` of its bytes were already on disk.
    async fn register(
        &self,
        tag: &str,
        is_ours: impl Fn(&str) -> bool,
        shared: u64,
    ) -> Result<Image> {
        let found =
            self.inspect(tag).await?.context("the image was removed right after it was created")?;
        let id = found.id.clone().unwrap_or_default();
        if is_ours(&id) {
            // On the containerd store, only the listed size includes the unpacked layers.
            let listed = self
                .list(Some(tag))
                .await
                .unwrap_or_default()
                .into_iter()
                .filter(|image| image.id == id);
            let size = listed.map(|image| image.size).chain(found.size).max().unwrap_or(0);
            let bytes = size.unsigned_abs().saturating_sub(shared).max(1);
            let daemon = self.daemon_name.get_or_try_init(|| self.daemon.name()).await?.clone();
            self.owned.add(&ImageRecord { name: tag.into(), id, bytes, daemon });
            self.evict(Some(tag)).await;
        }
        Image::read(tag, found, &self.platform)
    }

    async fn evict(&self, except: Option<&str>) -> bool {
        let snapshots = self.snapshots.lock().await;
        let mut records = self.owned.records();
        records.retain(|record| Some(&record.daemon) == self.daemon_name.get());
        let mut total: u64 = records.iter().map(|record| record.bytes).sum();
        records.retain(|record| Some(record.name.as_str()) != except);
        records.retain(|record| snapshots.get(&record.name).and_then(Weak::upgrade).is_none());
        // Two passes, because a base image can be removed only after the images built on it.
        for _ in 0..2 {
            for record in std::mem::take(&mut records) {
                if total > self.budget_bytes && self.remove(&record).await {
                    self.owned.remove(&record.name);
                    total -= record.bytes;
                } else {
                    records.push(record);
                }
            }
        }
        total <= self.budget_bytes
    }

    /// Tries to remove an image, and returns whether it no longer counts against the budget.
    async fn remove(&self, record: &ImageRecord) -> bool {
        let is_build = |(name, _): &(&str, &str)| name.starts_with(Build::PREFIX);
        let name =
            record.name.rsplit_once('-').filter(is_build).map_or(&*record.name, |(name, _)| name);
        let Some(mut slot) = self.resolved.lock_unused(name) else { return false };
        match self.inspect(&record.name).await {
            Ok(Some(found)) if found.id.as_ref() == Some(&record.id) => {}
            found => return found.is_ok(),
        }
        // Without `force`, the daemon keeps an image that any container uses.
        let removal = self.docker.remove_image(&record.name, None::<RemoveImageOptions>, None);
        let is_removed = removal.await.is_ok();
        if is_removed {
            tracing::info!("removed {} to stay within `image_budget_mb`", record.name);
            *slot = None;
        }
        is_removed
    }
}

#[async_trait]
impl ImageSource for ImageCache {
    async fn prefetch(&self, spec: &Spec) {
        let _ = self.get(spec).await;
    }

    async fn enforce_budget(&self) -> bool {
        !self.daemon_name.initialized() || self.evict(None).await
    }
}
