//! Installs the guest in a volume named by its digest. A bind mount would fail on a remote daemon.

use super::engine::Engine;
use super::image::Image;
use super::image_cache::is_not_found;
use super::owner::{self, Owner};
use super::settings::read_only_bind;
use crate::files::{self, Entry};
use crate::guest::protocol::{HOSTS, RESOLV_CONF};
use anyhow::{Context, Result};
use bollard::Docker;
use bollard::models::{
    ContainerCreateBody, HostConfig, Mount, MountType, MountVolumeOptions, VolumeCreateRequest,
};
use bollard::query_parameters::{ContainerArchiveInfoOptions, UploadToContainerOptions};
use std::sync::Arc;
use tokio::sync::Mutex;

const DIR: &str = "/.unirun";
pub const PROGRAM: &str = "/.unirun/guest";

pub struct InstalledGuest {
    name: String,
    /// The volume's directory on the daemon's machine.
    mountpoint: String,
}

impl InstalledGuest {
    pub fn mount(&self, read_only: bool) -> Mount {
        Mount {
            typ: Some(MountType::VOLUME),
            source: Some(self.name.clone()),
            target: Some(DIR.into()),
            read_only: Some(read_only),
            ..Default::default()
        }
    }

    /// Mounts `hosts` or `resolv.conf` in `/etc`, for containers whose guest can't write them.
    pub fn etc_file(&self, name: &str, engine: Engine) -> Mount {
        let target = format!("/etc/{name}");
        if engine != (Engine::Docker { has_subpaths: true }) {
            return read_only_bind(format!("{}/{name}", self.mountpoint), target);
        }
        // Docker Desktop takes the source of a bind mount for a path on the client's machine.
        let options = MountVolumeOptions {
            subpath: Some(name.into()),
            no_copy: Some(true),
            ..Default::default()
        };
        Mount { target: Some(target), volume_options: Some(options), ..self.mount(true) }
    }
}

#[derive(Default)]
struct VolumeState {
    installed: Option<Arc<InstalledGuest>>,
    invalidated: bool,
}

pub struct GuestVolume {
    docker: Docker,
    program: &'static [u8],
    state: Mutex<VolumeState>,
}

impl GuestVolume {
    pub fn new(docker: Docker, program: &'static [u8]) -> Self {
        Self { docker, program, state: Mutex::default() }
    }

    /// Installs the guest if needed. An existing volume is trusted until a start fails, because
    /// checking its contents requires a container.
    pub async fn installed(&self, image: &Image, owner: &Owner) -> Result<Arc<InstalledGuest>> {
        let mut state = self.state.lock().await;
        if let Some(installed) = &state.installed {
            return Ok(installed.clone());
        }
        let installed = self.install(image, owner, state.invalidated).await;
        let installed = installed.context("can't install the guest in a Docker volume")?;
        Ok(state.installed.insert(Arc::new(installed)).clone())
    }

    /// Makes the next start check the volume's contents.
    pub async fn invalidate(&self) {
        *self.state.lock().await = VolumeState { installed: None, invalidated: true };
    }

    async fn install(
        &self,
        image: &Image,
        owner: &Owner,
        invalidated: bool,
    ) -> Result<InstalledGuest> {
        let name = format!("unirun-guest-{}", crate::base::digest(self.program));
        let (volume, is_new) = match self.docker.inspect_volume(&name).await {
            Err(error) if is_not_found(&error) => {
                let request =
                    VolumeCreateRequest { name: Some(name.clone()), ..Default::default() };
                (self.docker.create_volume(request).await?, true)
            }
            volume => (volume?, false),
        };
        let installed = InstalledGuest { name, mountpoint: volume.mountpoint };
        if is_new || invalidated {
            // The API can access a volume only through a container, which does not have to run.
            let helper = ContainerCreateBody {
                image: Some(image.id.clone()),
                entrypoint: Some(vec![PROGRAM.into()]),
                labels: Some(owner.labels()),
                network_disabled: Some(true),
                host_config: Some(HostConfig {
                    mounts: Some(vec![installed.mount(false)]),
                    ..Default::default()
                }),
                ..Default::default()
            };
            let helper = self.docker.create_container(None, helper).await?.id;
            let filled = self.fill(&helper).await;
            owner::remove(&self.docker, &helper).await;
            filled?;
        }
        Ok(installed)
    }

    async fn fill(&self, helper: &str) -> Result<()> {
        // `resolv.conf` is written last. If it is complete, so is the guest, which may be running.
        let last_file = ContainerArchiveInfoOptions { path: format!("{DIR}/resolv.conf") };
        let found = self.docker.get_container_archive_info(helper, Some(last_file)).await;
        if found.is_ok_and(|file| file.size as usize == RESOLV_CONF.len()) {
            return Ok(());
        }
        let file = |content: &[u8], mode| Entry::File { content: content.into(), mode };
        let in_order = [
            ("guest".into(), file(self.program, 0o555)),
            ("hosts".into(), file(HOSTS.as_bytes(), 0o444)),
            ("resolv.conf".into(), file(RESOLV_CONF.as_bytes(), 0o444)),
        ];
        let archive = files::to_tar(&in_order.into(), 0)?;
        let options = UploadToContainerOptions { path: DIR.into(), ..Default::default() };
        let body = bollard::body_full(archive.into());
        Ok(self.docker.upload_to_container(helper, Some(options), body).await?)
    }
}
