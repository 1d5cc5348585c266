//! Translates a spec into a container's settings and its guest's setup.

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
use std::sync::Arc;

const CPU_PERIOD_US: i64 = 100_000;

pub struct ContainerSettings<'a> {
    pub spec: &'a Spec,
    pub image: &'a Arc<Image>,
    /// Present if the container is read-only.
    pub writable: Option<&'a Writable>,
    pub guest: &'a InstalledGuest,
    pub owner: &'a Owner,
    pub polled: PolledLimits,
}

fn read_only_bind(source: String, target: String) -> Mount {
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
            // The guest's stdin closes when the runner disconnects; `auto_remove` then cleans up.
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
            mounts.push(read_only_bind(self.guest.file("hosts"), "/etc/hosts".into()));
        }
        if self.spec.makes_connections() {
            // The guest drops it before it runs any command.
            capabilities.push("NET_ADMIN".into());
            if self.writable.is_some() {
                mounts.push(read_only_bind(
                    self.guest.file("resolv.conf"),
                    "/etc/resolv.conf".into(),
                ));
            }
        }
        let tmpfs = self.writable.map(|writable| {
            let dirs = self.spec.writable_dirs(&writable.home).into_iter();
            let options = |bytes| format!("exec,{}", tmpfs_options(bytes));
            dirs.map(|(path, bytes)| (path.display().to_string(), options(bytes))).collect()
        });
        HostConfig {
            auto_remove: Some(true),
            init: Some(false),
            ipc_mode: Some("private".into()),
            network_mode: Some("none".into()),
            log_config: Some(HostConfigLogConfig { typ: Some("none".into()), config: None }),
            cap_add: Some(capabilities),
            readonly_rootfs: Some(self.writable.is_some()),
            mounts: Some(mounts),
            tmpfs,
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

    pub fn setup(&self) -> Setup {
        self.image.metadata.setup(self.spec, self.writable, self.polled.clone())
    }
}
