//! Probe pods, which discover facts about an image or a cluster that no API reports.

use super::settings::has_pod_network;
use super::status::{self, Placement};
use super::{Kubernetes, policy, relay};
use crate::guest::protocol::{Exec, ExecLimits};
use crate::sandbox::config::{ReadOnly, Spec};
use crate::sandbox::group::MAIN;
use crate::sandbox::handle::Sandbox;
use crate::sandbox::network::Network;
use crate::sandbox::read_only::{self, Writable};
use anyhow::{Context, Result, ensure};
use serde_json::json;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

/// Starts a writable sandbox for the provider's own use. Dropping it removes the pod.
async fn start_probe(provider: &Kubernetes, spec: &Spec) -> Result<(Sandbox, Placement)> {
    // A probe must not wait for GPUs, or hold those that its sandbox needs.
    let spec = &spec.with_gpus(0);
    let (started, placement) = Box::pin(provider.launch(spec, None, Vec::new())).await?;
    Ok((Sandbox::connect(started).await?, placement))
}

pub async fn writable(provider: &Kubernetes, spec: &Spec) -> Result<Option<Arc<Writable>>> {
    if spec.read_only == ReadOnly::No {
        return Ok(None);
    }
    let run_probe = async {
        let (probe, _) = start_probe(provider, spec).await?;
        if has_volumes(&probe).await? {
            read_only::fall_back_to_writable(spec, "the image declares volumes")
        } else {
            read_only::probe_image(&probe, spec).await
        }
    };
    provider.image_probes.get_or_init(&spec.image, spec, run_probe).await
}

/// The entrypoint from the `entrypoints` option. Without one, fails if the image has its own.
pub async fn entrypoint(provider: &Kubernetes, spec: &Spec) -> Result<Vec<String>> {
    if let Some(argv) = provider.options.entrypoints.get(&spec.image) {
        return Ok(argv.clone());
    }
    let run_probe = async || {
        let spec = &spec.with_gpus(0);
        let settings = provider.settings(spec, None, None);
        let mut pod = settings.pod_spec();
        // Without an entrypoint, this argument becomes the program, which does not exist.
        pod["containers"][1]["command"].take();
        pod["containers"][1]["args"] = json!([status::NO_PROGRAM]);
        match Box::pin(provider.run_pod(&settings, pod)).await {
            Ok(_) => Ok(true),
            Err(error) => status::had_entrypoint(&error.to_string()).ok_or(error),
        }
    };
    let known =
        provider.has_entrypoint.lock().unwrap().entry(spec.image.clone()).or_default().clone();
    let is_sidecar = spec.member.as_ref().is_some_and(|member| member.name != MAIN);
    ensure!(
        !known.get_or_try_init(run_probe).await?,
        "the task needs the entrypoint of {}, which Kubernetes does not report; set it in \
         `sandbox.sandbox_kwargs.entrypoints`, or {}",
        spec.image,
        if is_sidecar { "in the service's `entrypoint`" } else { "skip it with `skip_entrypoint`" }
    );
    Ok(Vec::new())
}

/// Probes both directions between a sandbox and an unrestricted pod. Policies are additive, so
/// one of the operator's could allow either direction.
pub async fn is_policy_enforced(provider: &Kubernetes, spec: &Spec) -> Result<bool> {
    let run_probe = async || {
        // `allow_private` may include the other pod.
        let spec = &Spec { allow_private: Vec::new(), ..spec.clone() };
        let mut open = Spec { network: Network::Public, ..spec.clone() };
        open.labels.0.push((policy::OPEN_LABEL.into(), "true".into()));
        let (open, closed) =
            tokio::try_join!(start_probe(provider, &open), start_probe(provider, spec))?;
        for ((listener, placement), (caller, _)) in [(&open, &closed), (&closed, &open)] {
            let address = placement.address.context("a pod has no address")?;
            if !policy::is_enforced(listener, address, caller).await? {
                return Ok(false);
            }
        }
        anyhow::Ok(true)
    };
    provider.enforces_policy[usize::from(has_pod_network(spec))]
        .get_or_try_init(run_probe)
        .await
        .copied()
}

/// Whether the image declares volumes. They stay writable in a read-only pod, and are not reset.
async fn has_volumes(probe: &Sandbox) -> Result<bool> {
    const STANDARD_MOUNTS: [&str; 8] = [
        "/proc",
        "/sys",
        "/dev",
        "/tmp",
        "/etc/hosts",
        "/etc/hostname",
        "/etc/resolv.conf",
        relay::DIR,
    ];
    let script = r#"while read _ path _; do echo "$path"; done </proc/self/mounts"#;
    let exec = Exec {
        argv: ["/bin/sh", "-c", script].map(String::from).into(),
        bounds: ExecLimits { timeout: Duration::from_secs(60), output_bytes: 1 << 20 },
        ..Exec::default()
    };
    let mounts = probe.exec(exec).await?.stdout.text();
    let is_standard = |path: &Path| {
        path == "/"
            || path == probe.workspace()
            || STANDARD_MOUNTS.iter().any(|mount| path.starts_with(mount))
    };
    Ok(!mounts.lines().map(Path::new).all(is_standard))
}
