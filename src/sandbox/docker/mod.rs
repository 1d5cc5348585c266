//! The `docker` provider: one container per sandbox, through the Engine API.

mod build;
mod container;
mod daemon;
mod engine;
mod fork;
mod guest_volume;
mod image;
mod image_cache;
mod network;
mod oom;
mod owned_images;
mod owner;
mod pull;
mod settings;
mod snapshot;

use super::config::{ReadOnly, Spec};
use super::handle::Sandbox;
use super::images::{ImageOptions, ImageSource, Prefetcher};
use super::provider::{Capacity, Host, Provider, ProviderConfig, Started};
use super::read_only::{self, ImageProbeCache, Writable};
use super::snapshot::Snapshot;
use anyhow::{Context, Result, anyhow};
use async_trait::async_trait;
use bollard::Docker;
use daemon::Daemon;
use engine::Engine;
use guest_volume::GuestVolume;
use image::Image;
use image_cache::ImageCache;
use oom::OomLog;
use owner::Owner;
use serde::Deserialize;
use settings::ContainerSettings;
use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(20);

#[derive(Deserialize, schemars::JsonSchema)]
#[serde(transparent)]
pub struct DockerConfig(ImageOptions);

#[async_trait]
impl ProviderConfig for DockerConfig {
    async fn open(&self, _: &Host) -> Result<Arc<dyn Provider>> {
        crate::base::use_ring_for_tls();
        let connect = async {
            let docker = Docker::connect_with_defaults()?;
            tokio::try_join!(docker.clone().negotiate_version(), docker.version())
        };
        let (docker, version) = tokio::time::timeout(CONNECT_TIMEOUT, connect)
            .await
            .map_err(|_| anyhow!("the connection timed out"))
            .and_then(|connected| Ok(connected?))
            .context(
                "can't reach the Docker daemon (is it running, and is DOCKER_HOST correct?)",
            )?;
        let owner = Owner::current()?;
        let daemon = Daemon::new(docker.clone(), Engine::recognize(&docker, &version));
        let platform = self.0.platform(version.arch.unwrap_or_default());
        let guest = GuestVolume::new(docker.clone(), super::guest_for(&platform.machine)?);
        Ok(Arc::new(DockerProvider {
            images: Arc::new(ImageCache::new(
                docker.clone(),
                daemon.clone(),
                self.0.pull_policy,
                platform,
                self.0.budget_bytes(),
            )),
            prefetcher: Prefetcher::default(),
            guest,
            oom: OomLog::follow(docker.clone(), &owner),
            image_probes: ImageProbeCache::persistent(),
            daemon,
            docker,
            owner,
        }))
    }
}

struct DockerProvider {
    docker: Docker,
    owner: Owner,
    images: Arc<ImageCache>,
    prefetcher: Prefetcher,
    guest: GuestVolume,
    oom: OomLog,
    image_probes: ImageProbeCache,
    daemon: Arc<Daemon>,
}

impl DockerProvider {
    async fn launch(
        &self,
        spec: &Spec,
        image: &Arc<Image>,
        writable: Option<&Writable>,
    ) -> Result<Started> {
        let settings = ContainerSettings {
            spec,
            image,
            writable,
            guest: &*self.guest.installed(image, &self.owner).await?,
            owner: &self.owner,
            engine: self.daemon.engine,
            polled: self.daemon.limits_to_poll(spec).await?,
            needs_filter: self.daemon.needs_filter().await?,
        };
        let started = container::start(&self.docker, &settings, &self.oom, &self.images).await;
        if let Err(error) = &started {
            self.guest.invalidate().await;
            // Another run may have evicted the image.
            if error.downcast_ref().is_some_and(image_cache::is_not_found) {
                self.images.resolved.forget(&spec.image).await;
            }
        }
        started
    }

    async fn writable(&self, spec: &Spec, image: &Arc<Image>) -> Result<Option<Arc<Writable>>> {
        if spec.read_only == ReadOnly::No {
            return Ok(None);
        }
        if image.metadata.has_volumes {
            return read_only::fall_back_to_writable(spec, "the image declares volumes");
        }
        let run_probe = async {
            let connect =
                || async { Sandbox::connect(self.launch(spec, image, None).await?).await };
            // Retry once: the first start may be the one that finds the guest volume damaged.
            let mut probe = match connect().await {
                Ok(probe) => probe,
                Err(_) => connect().await.context("the sandbox did not start")?,
            };
            let writable = read_only::probe_image(&probe, spec).await;
            tokio::spawn(async move { probe.stop().await });
            writable
        };
        self.image_probes.get_or_init(&image.id, spec, run_probe).await
    }
}

#[async_trait]
impl Provider for DockerProvider {
    fn runs_images(&self) -> bool {
        true
    }

    async fn capacity(&self) -> Option<Capacity> {
        self.daemon.capacity().await
    }

    async fn check_gpus(&self, _count: u32) -> Result<()> {
        self.daemon.check_gpus().await
    }

    async fn prefetch_images(&self, specs: Vec<Spec>) -> Result<()> {
        self.images.prefetch_images(&specs).await?;
        self.prefetcher.start(self.images.clone(), specs);
        Ok(())
    }

    async fn prepare(&self, spec: &Spec) -> Result<()> {
        let image = self.images.get(spec).await;
        // Prefetch only now, so that later images take no bandwidth from one that is needed.
        self.prefetcher.mark_reached(&spec.image);
        self.writable(spec, &image?).await.map(drop)
    }

    async fn start(&self, spec: &Spec) -> Result<Started> {
        let image = self.images.get(spec).await?;
        self.images.resolved.mark_used(&spec.image);
        let writable = self.writable(spec, &image).await?;
        self.launch(spec, &image, writable.as_deref()).await
    }

    fn supports_snapshots(&self, spec: &Spec) -> bool {
        spec.read_only == ReadOnly::No
    }

    fn snapshot_cost(&self) -> Duration {
        snapshot::COST
    }

    async fn find_snapshot(&self, spec: &Spec, key: &str) -> Result<Option<Snapshot>> {
        snapshot::find(&self.images, self.images.get(spec).await?, key).await
    }

    async fn find_image(&self, name: &str) -> Option<String> {
        self.images.inspect(name).await.ok()??.id
    }

    fn image_digests(&self) -> BTreeMap<String, String> {
        self.images.resolved.digests()
    }

    fn needs_janitor(&self) -> bool {
        true
    }

    async fn remove_orphans(&self) -> Result<usize> {
        self.owner.remove_orphans(&self.docker).await
    }

    async fn close(&self) {
        self.prefetcher.stop();
        if let Err(error) = self.owner.remove_own(&self.docker).await {
            tracing::warn!(
                "some containers may remain; run `unirun clean` to remove them: {error:#}"
            );
        }
        self.images.enforce_budget().await;
    }
}
