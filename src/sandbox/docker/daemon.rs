//! Information about the daemon's machine, and the limits that the daemon can't enforce.

use super::engine::Engine;
use crate::guest::protocol::PolledLimits;
use crate::sandbox::config::Spec;
use crate::sandbox::provider::Capacity;
use bollard::Docker;
use bollard::models::{DeviceRequest, SystemInfo};
use std::sync::Arc;
use tokio::sync::OnceCell;

pub struct Daemon {
    docker: Docker,
    pub engine: Engine,
    info: OnceCell<SystemInfo>,
}

/// The limits that a daemon accepts but ignores, because it is rootless or lacks a controller.
fn dropped_limits(info: &SystemInfo, spec: &Spec) -> PolledLimits {
    let lacks = |features: &[Option<bool>]| features.contains(&Some(false));
    PolledLimits {
        // The guest balances CPU time only when it also polls memory.
        memory_bytes: lacks(&[info.memory_limit, info.cpu_cfs_quota])
            .then_some(spec.limits.memory_bytes),
        processes: lacks(&[info.pids_limit]).then_some(spec.limits.processes),
        ..PolledLimits::default()
    }
}

/// Whether the NVIDIA Container Toolkit is registered, as a runtime or through CDI.
fn has_gpus(info: &SystemInfo) -> bool {
    let mut devices = info.discovered_devices.iter().flatten().filter_map(|it| it.id.as_ref());
    devices.any(|id| id.starts_with("nvidia.com/gpu"))
        || info.runtimes.as_ref().is_some_and(|runtimes| runtimes.contains_key("nvidia"))
}

fn applies_seccomp(info: &SystemInfo) -> bool {
    let mut options = info.security_options.iter().flatten();
    options.any(|option| option.starts_with("name=seccomp") && !option.ends_with("=unconfined"))
}

/// The same request as that of `docker run --gpus COUNT`.
pub fn gpu_requests(count: u32) -> Option<Vec<DeviceRequest>> {
    let request = DeviceRequest {
        count: Some(count.into()),
        capabilities: Some(vec![vec!["gpu".into()]]),
        ..DeviceRequest::default()
    };
    (count > 0).then(|| vec![request])
}

impl Daemon {
    /// Requests the daemon's information in the background, because the response is slow.
    pub fn new(docker: Docker, engine: Engine) -> Arc<Self> {
        let daemon = Arc::new(Self { docker, engine, info: OnceCell::new() });
        let background = daemon.clone();
        tokio::spawn(async move { background.info().await.map(drop) });
        daemon
    }

    async fn info(&self) -> anyhow::Result<&SystemInfo> {
        Ok(self.info.get_or_try_init(|| self.docker.info()).await?)
    }

    /// A name that distinguishes this daemon from those of other Docker contexts.
    pub async fn name(&self) -> anyhow::Result<String> {
        let info = self.info().await?;
        Ok([&info.name, &info.docker_root_dir]
            .map(|part| part.as_deref().unwrap_or_default())
            .join(":"))
    }

    pub async fn capacity(&self) -> Option<Capacity> {
        let info = self.info().await.ok()?;
        Some(Capacity { cpus: info.ncpu? as usize, memory_bytes: info.mem_total? as u64 })
    }

    /// The daemon does not report how many it has, so too large a request fails only at the start.
    pub async fn check_gpus(&self) -> anyhow::Result<()> {
        anyhow::ensure!(
            has_gpus(self.info().await?),
            "the Docker daemon has no NVIDIA GPUs; if its machine does, install the NVIDIA Container \
             Toolkit, run `nvidia-ctk runtime configure`, and restart Docker"
        );
        Ok(())
    }

    /// Whether commands could use the kernel's keyrings, which containers share and no reset
    /// clears. Podman's default seccomp profile allows that.
    pub async fn needs_filter(&self) -> anyhow::Result<bool> {
        Ok(self.engine == Engine::Podman || !applies_seccomp(self.info().await?))
    }

    /// The limits that the guest must enforce because the daemon does not.
    pub async fn limits_to_poll(&self, spec: &Spec) -> anyhow::Result<PolledLimits> {
        let info = self.info().await?;
        Ok(dropped_limits(info, spec))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::sandbox::{ReadOnly, SandboxConfig};

    #[test]
    fn gpus_are_found_by_their_runtime_or_their_devices() {
        let has = |info: &str| has_gpus(&serde_json::from_str(info).unwrap());
        assert!(has(r#"{"Runtimes": {"nvidia": {}}}"#));
        assert!(has(r#"{"DiscoveredDevices": [{"Source": "cdi", "ID": "nvidia.com/gpu=0"}]}"#));
        assert!(!has(r#"{"Runtimes": {"runc": {}}}"#));
    }

    #[test]
    fn a_daemon_may_have_no_seccomp_profile() {
        let applies = |option: &str| {
            let security_options = Some(vec![option.into()]);
            applies_seccomp(&SystemInfo { security_options, ..SystemInfo::default() })
        };
        assert!(applies("name=seccomp,profile=builtin"));
        assert!(!applies("name=seccomp,profile=unconfined"));
        assert!(!applies("name=apparmor"));
    }

    #[test]
    fn the_guest_enforces_what_the_daemon_drops() {
        let spec = SandboxConfig::default().spec("/".as_ref(), ReadOnly::No, false);
        let polled = |has| {
            let info = SystemInfo { memory_limit: has, pids_limit: has, ..SystemInfo::default() };
            let PolledLimits { memory_bytes, processes, .. } = dropped_limits(&info, &spec);
            (memory_bytes, processes)
        };
        assert_eq!(
            [polled(Some(true)), polled(Some(false))],
            [(None, None), (Some(4 << 30), Some(1024))]
        );
    }
}
