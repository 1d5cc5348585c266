//! Translates a spec into a container's settings and its guest's setup.

use super::engine::Engine;
use super::guest_volume::{InstalledGuest, PROGRAM};
use super::image::Image;
use super::owner::Owner;
use super::snapshot;
use crate::guest::protocol::{HOSTNAME, PolledLimits, Setup};
use crate::sandbox::config::{Spec, tmpfs_options};
use crate::sandbox::read_only::Writable;
use bollard::models::{
    ContainerCreateBody, HealthConfig, HostConfig, HostConfigLogConfig, Mount, MountType,
};
use std::collections::HashMap;
use std::sync::Arc;

const CPU_PERIOD_US: i64 = 100_000;
/// Podman mounts a writable tmpfs at each of these in a read-only container, unless given another.
const PODMAN_TMPFS_DIRS: [&str; 2] = ["/run", "/var/tmp"];

pub struct ContainerSettings<'a> {
    pub spec: &'a Spec,
    pub image: &'a Arc<Image>,
    /// Present if the container is read-only.
    pub writable: Option<&'a Writable>,
    pub guest: &'a InstalledGuest,
    pub owner: &'a Owner,
    pub engine: Engine,
    pub polled: PolledLimits,
    /// Whether the guest must install its own seccomp filter.
    pub needs_filter: bool,
}

pub fn read_only_bind(source: String, target: String) -> Mount {
    Mount {
        typ: Some(MountType::BIND),
        source: Some(source),
        target: Some(target),
        read_only: Some(true),
        ..Default::default()
    }
}

impl ContainerSettings<'_> {
    pub fn container(&self) -> ContainerCreateBody {
        ContainerCreateBody {
            image: Some(snapshot::image_id(self.spec).unwrap_or_else(|| self.image.id.clone())),
            entrypoint: Some(vec![PROGRAM.into()]),
            // The guest is root, and runs commands as the image's user.
            user: Some("0:0".into()),
            working_dir: Some("/".into()),
            hostname: Some(HOSTNAME.into()),
            // The guest's stdin closes when the runner disconnects, which stops the container.
            open_stdin: Some(true),
            stdin_once: Some(true),
            attach_stdin: Some(true),
            attach_stdout: Some(true),
            attach_stderr: Some(true),
            // This starts twice as fast as the `none` network. The runner relays any connections.
            network_disabled: Some(true),
            healthcheck: Some(HealthConfig {
                test: Some(vec!["NONE".into()]),
                ..Default::default()
            }),
            labels: Some(self.spec.labels.0.iter().cloned().chain(self.owner.labels()).collect()),
            host_config: Some(self.host_config()),
            ..Default::default()
        }
    }

    fn host_config(&self) -> HostConfig {
        let limits = self.spec.limits;
        let mut mounts = vec![self.guest.mount(true)];
        mounts.extend(self.spec.mounts.iter().map(|mount| {
            read_only_bind(mount.source.display().to_string(), mount.target().display().to_string())
        }));
        // A harmless capability that only the guest keeps, so that commands can't renice it.
        let mut capabilities = vec!["LEASE".into()];
        if self.writable.is_some() {
            mounts.push(self.guest.etc_file("hosts", self.engine));
        }
        if self.spec.makes_connections() {
            // The guest drops it before it runs any command.
            capabilities.push("NET_ADMIN".into());
            // Podman gives a container with no network no `resolv.conf` that the guest could write.
            if self.writable.is_some() || self.engine == Engine::Podman {
                mounts.push(self.guest.etc_file("resolv.conf", self.engine));
            }
        }
        if self.needs_filter {
            // The guest drops this one too.
            capabilities.push("SYS_ADMIN".into());
        }
        HostConfig {
            // Podman reports an OOM kill only in the state of the stopped container.
            auto_remove: Some(self.engine != Engine::Podman),
            init: Some(false),
            ipc_mode: Some("private".into()),
            network_mode: Some("none".into()),
            log_config: Some(HostConfigLogConfig { typ: Some("none".into()), config: None }),
            cap_add: Some(capabilities),
            readonly_rootfs: Some(self.writable.is_some()),
            mounts: Some(mounts),
            tmpfs: self.writable.map(|writable| self.tmpfs(writable)),
            shm_size: Some(limits.shared_memory_bytes() as i64),
            memory: Some(limits.memory_bytes as i64),
            memory_swap: Some(limits.memory_bytes as i64),
            pids_limit: Some(limits.processes as i64),
            device_requests: super::daemon::gpu_requests(limits.gpus),
            cpu_period: Some(CPU_PERIOD_US),
            cpu_quota: Some(limits.cpu_thousandths as i64 * CPU_PERIOD_US / 1000),
            ..Default::default()
        }
    }

    /// The options of each tmpfs in a read-only container.
    fn tmpfs(&self, writable: &Writable) -> HashMap<String, String> {
        let is_podman = self.engine == Engine::Podman;
        let mut mounts = HashMap::new();
        if is_podman {
            let is_free = |dir: &&str| self.spec.mounts.iter().all(|it| it.target() != *dir);
            // Podman copies the image's files into them.
            let dirs = PODMAN_TMPFS_DIRS.into_iter().filter(is_free);
            mounts.extend(dirs.map(|dir| (dir.into(), "ro,mode=755".into())));
        }
        for (path, bytes) in self.spec.writable_dirs(&writable.home) {
            // Podman rejects `nr_inodes`. The memory limit still bounds the number of files.
            let options = if is_podman {
                format!("size={bytes},mode=1777,notmpcopyup")
            } else {
                tmpfs_options(bytes)
            };
            mounts.insert(path.display().to_string(), format!("exec,{options}"));
        }
        mounts
    }

    pub fn setup(&self) -> Setup {
        let setup = self.image.metadata.setup(self.spec, self.writable, self.polled.clone());
        Setup { needs_filter: self.needs_filter, ..setup }
    }
}
