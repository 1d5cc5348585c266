//! The `docker` provider: a container for each sandbox, through the Engine's API.

mod build;
mod container;
mod daemon;
mod guest_volume;
mod image;
mod images;
mod ledger;
mod lookahead;
mod network;
mod oom;
mod owner;
mod pull;
mod settings;

use super::config::{ReadOnly, Spec};
use super::handle::Sandbox;
use super::provider::{Capacity, Host, Provider, ProviderConfig, Started};
use super::read_only::{self, Surveys, Writable};
use crate::base::typed::AtLeast;
use crate::image::PullPolicy;
use anyhow::{Context, Result, anyhow};
use async_trait::async_trait;
use bollard::Docker;
use daemon::Daemon;
use guest_volume::GuestVolume;
use image::{Image, Platform};
use images::Images;
use lookahead::Lookahead;
use oom::OomLog;
use owner::Owner;
use serde::Deserialize;
use settings::Settings;
use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;
use tokio::sync::OnceCell;

const CONNECT_DEADLINE: Duration = Duration::from_secs(20);
const IMAGE_BUDGET_MB: u32 = 50 << 10;

#[derive(Default, Deserialize, schemars::JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct DockerConfig {
    pull_policy: PullPolicy,
    /// Such as `linux/amd64`, for a daemon that emulates another processor.
    platform: Option<String>,
    /// For the images that unirun itself pulled or built.
    image_budget_mb: Option<AtLeast<0>>,
}

#[async_trait]
impl ProviderConfig for DockerConfig {
    async fn open(&self, _: &Host) -> Result<Arc<dyn Provider>> {
        crate::base::use_ring_for_tls();
        let connect = async {
            let docker = Docker::connect_with_defaults()?;
            tokio::try_join!(docker.clone().negotiate_version(), docker.version())
        };
        let (docker, version) = tokio::time::timeout(CONNECT_DEADLINE, connect)
            .await
            .map_err(|_| anyhow!("it does not answer"))
            .and_then(|connected| Ok(connected?))
            .context("can't reach the Docker daemon (is it running, and is DOCKER_HOST right?)")?;
        let (owner, daemon) = (Owner::current()?, Daemon::new(docker.clone()));
        let budget = u64::from(self.image_budget_mb.map_or(IMAGE_BUDGET_MB, |size| size.0)) << 20;
        let platform =
            Platform { named: self.platform.clone(), daemon: version.arch.unwrap_or_default() };
        let guest = GuestVolume::new(docker.clone(), super::guest_for(&platform.daemon)?);
        Ok(Arc::new(DockerProvider {
            images: Arc::new(Images::new(
                docker.clone(),
                daemon.clone(),
                self.pull_policy,
                platform,
                budget,
            )),
            lookahead: Mutex::default(),
            guest,
            oom: OomLog::follow(docker.clone(), &owner),
            network: OnceCell::new(),
            surveys: Surveys::lasting(),
            daemon,
            docker,
            owner,
        }))
    }
}

struct DockerProvider {
    docker: Docker,
    owner: Owner,
    images: Arc<Images>,
    lookahead: Mutex<Option<Lookahead>>,
    guest: GuestVolume,
    oom: OomLog,
    network: OnceCell<String>,
    surveys: Surveys,
    daemon: Arc<Daemon>,
}

impl DockerProvider {
    async fn launch(
        &self,
        spec: &Spec,
        image: &Arc<Image>,
        writable: Option<&Writable>,
    ) -> Result<Started> {
        let network = match spec.network {
            true => Some(self.network.get_or_try_init(|| network::shared(&self.docker)).await?),
            false => None,
        };
        let settings = Settings {
            spec,
            image,
            writable,
            network: network.map(String::as_str),
            guest: &*self.guest.installed(image, &self.owner).await?,
            owner: &self.owner,
            polled: self.daemon.limits_to_poll(spec).await?,
        };
        let started = container::start(&self.docker, &settings, &self.oom).await;
        if let Err(error) = &started {
            self.guest.doubt().await;
            // Another run may have evicted it.
            if error.downcast_ref().is_some_and(images::is_not_found) {
                self.images.forget(&spec.image).await;
            }
        }
        started
    }

    async fn writable(&self, spec: &Spec, image: &Arc<Image>) -> Result<Option<Arc<Writable>>> {
        if spec.read_only == ReadOnly::No {
            return Ok(None);
        }
        if image.has_volumes {
            return read_only::give_way(spec, "it declares volumes");
        }
        let look_inside = async {
            let connect =
                || async { Sandbox::connect(self.launch(spec, image, None).await?).await };
            // The first container may be the one to find the guest's volume damaged.
            let mut probe = match connect().await {
                Ok(probe) => probe,
                Err(_) => connect().await.context("the sandbox did not start")?,
            };
            let writable = read_only::survey(&probe, spec).await;
            tokio::spawn(async move { probe.stop().await });
            writable
        };
        self.surveys.once(&image.id, spec, look_inside).await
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

    async fn prefetch_images(&self, specs: Vec<Spec>) -> Result<()> {
        self.images.prefetch_images(&specs).await?;
        if specs.len() > 1 {
            *self.lookahead.lock().unwrap() = Some(Lookahead::start(self.images.clone(), specs));
        }
        Ok(())
    }

    async fn prepare(&self, spec: &Spec) -> Result<()> {
        let image = self.images.get(spec).await;
        // Only now, so that no later image takes bandwidth from one that is waited for.
        self.lookahead.lock().unwrap().iter().for_each(|ahead| ahead.reach(&spec.image));
        self.writable(spec, &image?).await.map(drop)
    }

    async fn start(&self, spec: &Spec) -> Result<Started> {
        let image = self.images.get(spec).await?;
        self.images.note_use(&spec.image);
        let writable = self.writable(spec, &image).await?;
        self.launch(spec, &image, writable.as_deref()).await
    }

    async fn find_image(&self, name: &str) -> Option<String> {
        self.images.inspect(name).await.ok()??.id
    }

    fn image_digests(&self) -> BTreeMap<String, String> {
        self.images.digests()
    }

    fn can_leave_orphans(&self) -> bool {
        true
    }

    async fn remove_orphans(&self) -> Result<usize> {
        self.owner.remove_abandoned(&self.docker).await
    }

    async fn close(&self) {
        self.lookahead.lock().unwrap().take();
        if let Err(error) = self.owner.remove_own(&self.docker).await {
            tracing::warn!("containers may be left, which `unirun clean` removes: {error:#}");
        }
        self.images.make_room().await;
    }
}
