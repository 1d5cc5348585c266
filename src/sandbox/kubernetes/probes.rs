//! What no API tells of an image or a cluster, and a pod is started to find out.

use super::status::{self, Placement};
use super::{Kubernetes, link, policy};
use crate::guest::protocol::{Exec, ExecLimits};
use crate::sandbox::config::{ReadOnly, Spec};
use crate::sandbox::handle::Sandbox;
use crate::sandbox::read_only::{self, Writable};
use anyhow::{Context, Result, ensure};
use serde_json::json;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

impl Kubernetes {
    /// A plain sandbox for the provider's own use. Dropping it removes it.
    async fn probe(&self, spec: &Spec) -> Result<(Sandbox, Placement)> {
        let (started, placement) = Box::pin(self.launch(spec, None, Vec::new())).await?;
        Ok((Sandbox::connect(started).await?, placement))
    }

    pub(super) async fn writable(&self, spec: &Spec) -> Result<Option<Arc<Writable>>> {
        if spec.read_only == ReadOnly::No {
            return Ok(None);
        }
        let look_inside = async {
            let (probe, _) = self.probe(spec).await?;
            match has_volumes(&probe).await? {
                true => read_only::give_way(spec, "it declares volumes"),
                false => read_only::survey(&probe, spec).await,
            }
        };
        self.surveys.once(&spec.image, spec, look_inside).await
    }

    /// The operator's word for it, or none if the image has none.
    pub(super) async fn entrypoint(&self, spec: &Spec) -> Result<Vec<String>> {
        if let Some(argv) = self.options.entrypoints.get(&spec.image) {
            return Ok(argv.clone());
        }
        let look = async || {
            let settings = self.settings(spec, None, None);
            let mut pod = settings.pod_spec();
            // With no entrypoint ahead of it this is the program, and the runtime can't find it.
            pod["containers"][1]["command"].take();
            pod["containers"][1]["args"] = json!([status::NO_PROGRAM]);
            match Box::pin(self.run_pod(&settings, pod)).await {
                Ok(_) => Ok(true),
                Err(error) => status::had_a_program(&error.to_string()).ok_or(error),
            }
        };
        let known =
            self.has_entrypoint.lock().unwrap().entry(spec.image.clone()).or_default().clone();
        ensure!(
            !known.get_or_try_init(look).await?,
            "the task needs the entrypoint of {}, which a cluster does not tell; give it in \
             `sandbox.sandbox_kwargs.entrypoints`, or go without it by `skip_entrypoint`",
            spec.image
        );
        Ok(Vec::new())
    }

    /// Tries both ways between such a sandbox and a pod that is open to all. Policies add up, so one
    /// of the operator's could open either way.
    pub(super) async fn is_policy_enforced(&self, spec: &Spec) -> Result<bool> {
        let try_it = async || {
            let mut open = Spec { network: true, ..spec.clone() };
            open.labels.0.push((policy::OPEN_LABEL.into(), "true".into()));
            let (open, closed) = tokio::try_join!(self.probe(&open), self.probe(spec))?;
            for ((listener, placement), (caller, _)) in [(&open, &closed), (&closed, &open)] {
                let address = placement.address.context("a pod has no address")?;
                if !policy::is_enforced(listener, address, caller).await? {
                    return Ok(false);
                }
            }
            anyhow::Ok(true)
        };
        self.enforces_policy[usize::from(spec.network)].get_or_try_init(try_it).await.copied()
    }
}

/// An image's volumes stay writable in a read-only pod, and a reset would not reach them.
async fn has_volumes(probe: &Sandbox) -> Result<bool> {
    const USUAL: [&str; 8] = [
        "/proc",
        "/sys",
        "/dev",
        "/tmp",
        "/etc/hosts",
        "/etc/hostname",
        "/etc/resolv.conf",
        link::DIR,
    ];
    let script = r#"while read _ path _; do echo "$path"; done </proc/self/mounts"#;
    let exec = Exec {
        argv: ["/bin/sh", "-c", script].map(String::from).into(),
        bounds: ExecLimits { timeout: Duration::from_secs(60), output_bytes: 1 << 20 },
        ..Exec::default()
    };
    let mounts = probe.exec(exec).await?.stdout.text();
    let is_usual = |path: &Path| {
        path == "/" || path == probe.workspace() || USUAL.iter().any(|it| path.starts_with(it))
    };
    Ok(!mounts.lines().map(Path::new).all(is_usual))
}
