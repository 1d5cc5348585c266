//! The `local` provider: a temporary directory on the host, with no isolation.

use super::config::Spec;
use super::guest_binary;
use super::provider::{
    Capacity, DEFAULT_PATH, ExitInfo, Host, Instance, Provider, ProviderConfig, Started,
};
use crate::guest::protocol::{PolledLimits, Setup, WritableDir};
use anyhow::{Context, Result, ensure};
use async_trait::async_trait;
use serde::Deserialize;
use std::fs::File;
use std::os::fd::AsRawFd;
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;
use std::process::Stdio;
use std::sync::Arc;
use std::time::{Duration, Instant};
use tempfile::TempDir;
use tokio::process::{Child, ChildStderr, Command};
use tokio::sync::Mutex;

const STOP_TIMEOUT: Duration = Duration::from_secs(30);

#[derive(Deserialize, schemars::JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct LocalConfig {}

#[async_trait]
impl ProviderConfig for LocalConfig {
    async fn open(&self, host: &Host) -> Result<Arc<dyn Provider>> {
        let parent = host.attempt_dir.clone().unwrap_or_else(std::env::temp_dir);
        let parent = std::fs::create_dir_all(&parent)
            .and_then(|()| parent.canonicalize())
            .with_context(|| format!("can't create {} (`run.attempt_dir`)", parent.display()))?;
        Ok(Arc::new(Local {
            guest: guest_binary::in_memory()?,
            parent,
            oom_counter: super::cgroup::oom_counter(),
        }))
    }
}

struct Local {
    guest: File,
    parent: PathBuf,
    oom_counter: Option<PathBuf>,
}

#[async_trait]
impl Provider for Local {
    fn runs_images(&self) -> bool {
        false
    }

    fn is_isolated(&self) -> bool {
        false
    }

    fn supports_mounts(&self) -> bool {
        false
    }

    async fn capacity(&self) -> Option<Capacity> {
        Some(Capacity::of_this_machine())
    }

    fn accepts(&self, spec: &Spec) -> Result<()> {
        let in_place =
            spec.mounts.iter().all(|mount| mount.is_for_agent || mount.target() == mount.source);
        ensure!(in_place, "the local provider can't mount a path at a different `target`");
        ensure!(
            !spec.network.is_allow_list(),
            "the local provider can't enforce an allow-list (`sandbox.network`, `grading_network`)"
        );
        Ok(())
    }

    async fn start(&self, spec: &Spec) -> Result<Started> {
        let dir = tempfile::Builder::new()
            .prefix("unirun-")
            .permissions(PermissionsExt::from_mode(0o700))
            .tempdir_in(&self.parent)?;
        let root = dir.path().join("root");
        let [workspace, temp_dir, home] = ["workspace", "tmp", "home"].map(|name| root.join(name));
        let mut guest = Command::new(format!("/proc/self/fd/{}", self.guest.as_raw_fd()))
            .arg0("unirun-guest")
            .arg(dir.path())
            .env_clear()
            .current_dir("/")
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .spawn()?;

        let mut env = vec![
            ("PATH".into(), std::env::var("PATH").unwrap_or_else(|_| DEFAULT_PATH.into())),
            ("HOME".into(), home.display().to_string()),
            ("TMPDIR".into(), temp_dir.display().to_string()),
            ("LANG".into(), "C.UTF-8".into()),
        ];
        env.extend(spec.env.0.clone());
        let place = |path: &PathBuf| WritableDir { path: path.clone(), ..WritableDir::default() };
        let setup = Setup {
            user: String::new(),
            env,
            places: [&root, &workspace, &temp_dir, &home].map(place).into(),
            workspace,
            polled: PolledLimits {
                memory_bytes: Some(spec.limits.memory_bytes),
                processes: Some(spec.limits.processes),
                storage: Some((root, spec.limits.storage_bytes)),
                oom_counter: self.oom_counter.clone(),
            },
            inherited: None,
            needs_filter: false,
        };
        Ok(Started {
            from_guest: Box::pin(guest.stdout.take().context("no stdout")?),
            to_guest: Box::pin(guest.stdin.take().context("no stdin")?),
            setup,
            network: None,
            temp_dir,
            instance: Box::new(LocalInstance {
                stderr: Mutex::new(guest.stderr.take().context("no stderr")?),
                guest,
                _dir: dir,
            }),
        })
    }
}

struct LocalInstance {
    guest: Child,
    stderr: Mutex<ChildStderr>,
    /// The guest removes the directory on exit. This removes it if the guest was killed.
    _dir: TempDir,
}

#[async_trait]
impl Instance for LocalInstance {
    async fn exit_info(&self, _: Instant) -> ExitInfo {
        ExitInfo::from_stderr(&mut *self.stderr.lock().await).await
    }

    fn attach_argv(&self) -> Option<Vec<String>> {
        Some(vec!["env".into(), "-i".into()])
    }

    async fn stop(&mut self) {
        if tokio::time::timeout(STOP_TIMEOUT, self.guest.wait()).await.is_err() {
            let _ = self.guest.start_kill();
        }
    }
}
