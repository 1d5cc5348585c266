//! The `native` provider: Linux namespaces over an image or the host's programs, with no daemon
//! and no need for root.

mod build;
mod child;
mod frozen;
mod image_cache;
mod instance;
mod launch;
mod launcher;
mod layout;
mod upper_layer;
pub mod user_namespaces;
mod vfork;
mod writable_root;

use super::config::{ReadOnly, Spec};
use super::handle::Sandbox;
use super::images::{ImageOptions, ImageSource, Prefetcher};
use super::provider::{Capacity, Host, Provider, ProviderConfig, Started};
use super::read_only::{self, ImageProbeCache, Writable};
use super::snapshot::Snapshot;
use crate::base::threads::ThreadLimit;
use crate::image::store::{Identity, Store, StoredImage};
use anyhow::{Context, Result, ensure};
use async_trait::async_trait;
use frozen::ForkedRoot;
use image_cache::ImageCache;
use launcher::Launcher;
use serde::Deserialize;
use std::collections::BTreeMap;
use std::sync::Arc;
use tokio::sync::OnceCell;
use tokio::task::spawn_blocking;
use writable_root::WritableRoot;

static STARTING: ThreadLimit = ThreadLimit::new();

#[derive(Deserialize, schemars::JsonSchema)]
#[serde(transparent)]
pub struct NativeConfig(ImageOptions);

#[async_trait]
impl ProviderConfig for NativeConfig {
    async fn open(&self, host: &Host) -> Result<Arc<dyn Provider>> {
        user_namespaces::check()?;
        let store = Store::location().ok().and_then(|path| path.canonicalize().ok());
        let hidden = host.hidden.iter().cloned().chain(std::env::home_dir()).chain(store).collect();
        Ok(Arc::new(Native {
            launcher: Arc::new(spawn_blocking(|| Launcher::new(hidden)).await??),
            options: self.0.clone(),
            images: OnceCell::new(),
            prefetcher: Prefetcher::default(),
            image_probes: ImageProbeCache::persistent(),
        }))
    }
}

struct Native {
    launcher: Arc<Launcher>,
    options: ImageOptions,
    /// Opened on first use, so that a run with no image creates no store.
    images: OnceCell<Arc<ImageCache>>,
    prefetcher: Prefetcher,
    image_probes: ImageProbeCache,
}

fn forked_root(spec: &Spec) -> Option<Arc<ForkedRoot>> {
    spec.snapshot.as_ref()?.image()
}

impl Native {
    async fn images(&self) -> Result<&Arc<ImageCache>> {
        let open =
            || async { ImageCache::open(&self.options, self.launcher.clone()).await.map(Arc::new) };
        self.images.get_or_try_init(open).await
    }

    async fn image_or_snapshot(&self, spec: &Spec) -> Result<Arc<StoredImage>> {
        if let Some(forked) = forked_root(spec) {
            return Ok(forked.image.clone());
        }
        match &spec.snapshot {
            Some(snapshot) => snapshot.image().context("another provider made the snapshot"),
            None => self.images().await?.get(spec).await,
        }
    }

    async fn launch(
        &self,
        spec: &Spec,
        image: &Arc<StoredImage>,
        writable: Option<&Writable>,
    ) -> Result<Started> {
        let store = self.images().await?.store.clone();
        let frozen = forked_root(spec).map(|forked| forked.layers.clone()).unwrap_or_default();
        let root = STARTING.run(move || WritableRoot::create_above(&store, frozen)).await?;
        self.launcher.start_image(spec, image, &root, writable).await
    }

    /// A fresh root is as cheap as a reset, so an image is read-only only if the config says so.
    async fn writable(
        &self,
        spec: &Spec,
        image: &Arc<StoredImage>,
    ) -> Result<Option<Arc<Writable>>> {
        if spec.read_only != ReadOnly::Yes {
            return Ok(None);
        }
        let run_probe = async {
            let mut probe = Sandbox::connect(self.launch(spec, image, None).await?).await?;
            let writable = read_only::probe_image(&probe, spec).await;
            probe.stop().await;
            writable
        };
        self.image_probes.get_or_init(&image.id, spec, run_probe).await
    }
}

#[async_trait]
impl Provider for Native {
    fn runs_images(&self) -> bool {
        true
    }

    fn uses_image(&self, spec: &Spec) -> bool {
        spec.image_is_named
    }

    fn describe(&self, spec: &Spec) -> BTreeMap<String, String> {
        let limits = match &self.launcher.cgroups {
            Some(cgroups) => format!("cgroup v{}", cgroups.version()),
            None => "polled".into(),
        };
        let mut details = BTreeMap::from([("limits".into(), limits)]);
        if spec.image_is_named {
            details.insert("identity".into(), Identity::detect().name().into());
        }
        details
    }

    async fn capacity(&self) -> Option<Capacity> {
        Some(Capacity::of_this_machine())
    }

    fn accepts(&self, spec: &Spec) -> Result<()> {
        if spec.image_is_named {
            return launcher::check_user(Identity::detect(), spec.user.as_deref().unwrap_or(""));
        }
        ensure!(
            spec.read_only != ReadOnly::No,
            "the native provider needs `sandbox.image` for a writable root (`sandbox.read_only`)"
        );
        Ok(())
    }

    async fn verify_isolation(&self, spec: &Spec) -> Result<()> {
        if spec.image_is_named {
            self.images().await?;
        }
        Ok(())
    }

    async fn prefetch_images(&self, mut specs: Vec<Spec>) -> Result<()> {
        specs.retain(|spec| spec.image_is_named);
        if !specs.is_empty() {
            let images = self.images().await?;
            images.expect(&specs).await?;
            self.prefetcher.start(images.clone(), specs);
        }
        Ok(())
    }

    async fn prepare(&self, spec: &Spec) -> Result<()> {
        if !spec.image_is_named {
            return Ok(());
        }
        let image = self.image_or_snapshot(spec).await;
        // Prefetch only now, so that later images take no bandwidth from one that is needed.
        self.prefetcher.mark_reached(&spec.image);
        self.writable(spec, &image?).await.map(drop)
    }

    async fn start(&self, spec: &Spec) -> Result<Started> {
        if !spec.image_is_named {
            return self.launcher.start_on_host(spec).await;
        }
        let image = self.image_or_snapshot(spec).await?;
        self.images().await?.resolved.mark_used(&spec.image);
        let writable = self.writable(spec, &image).await?;
        self.launch(spec, &image, writable.as_deref()).await
    }

    fn supports_snapshots(&self, spec: &Spec) -> bool {
        spec.image_is_named && spec.read_only != ReadOnly::Yes
    }

    async fn find_snapshot(&self, spec: &Spec, key: &str) -> Result<Option<Snapshot>> {
        let images = self.images().await?;
        let (store, image) = (images.store.clone(), self.image_or_snapshot(spec).await?);
        let (base, key) = (image.clone(), key.to_string());
        let found = spawn_blocking(move || instance::find_snapshot(&store, &base, &key)).await??;
        if found.is_none() {
            images.mark_added().await;
        }
        Ok(found)
    }

    async fn find_image(&self, name: &str) -> Option<String> {
        Some(self.images().await.ok()?.find(name).await.ok()??.id.clone())
    }

    fn image_digests(&self) -> BTreeMap<String, String> {
        self.images.get().map(|images| images.resolved.digests()).unwrap_or_default()
    }

    /// A writable root can hold gigabytes.
    fn needs_janitor(&self) -> bool {
        self.images.initialized()
    }

    /// A dead runner's sandboxes end by themselves, and leave only their cgroups and files.
    async fn remove_orphans(&self) -> Result<usize> {
        let (cgroups, is_store_open) = (self.launcher.cgroups.clone(), self.images.initialized());
        let remove = move || {
            if let Some(cgroups) = cgroups {
                cgroups.remove_orphans();
            }
            // Opening the store starts the removal. A store that can't be opened has no such files.
            if !is_store_open
                && Store::location().is_ok_and(|path| path.exists())
                && let Ok(store) = Store::open()
            {
                store.flush();
            }
        };
        spawn_blocking(remove).await?;
        Ok(0)
    }

    async fn close(&self) {
        self.prefetcher.stop();
        self.launcher.close();
        if let Some(images) = self.images.get() {
            images.enforce_budget().await;
            let store = images.store.clone();
            let _ = spawn_blocking(move || store.flush()).await;
        }
    }
}
