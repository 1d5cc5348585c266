//! One running native sandbox.

use super::writable_root::WritableRoot;
use super::{frozen, layout, upper_layer};
use crate::base::digest;
use crate::guest::attach::USER_VARIABLE;
use crate::image::store::{Store, StoredImage};
use crate::sandbox::cgroup::Cgroup;
use crate::sandbox::change_tracker::LayerLister;
use crate::sandbox::config::Spec;
use crate::sandbox::provider::{ExitInfo, Instance};
use crate::sandbox::snapshot::Snapshot;
use crate::sandbox::startup::Startup;
use anyhow::{Context, Result, ensure};
use async_trait::async_trait;
use rustix::process::{self, Pid, Signal, WaitOptions};
use std::sync::Arc;
use std::time::{Duration, Instant};
use tokio::net::UnixStream;
use tokio::sync::Mutex;

const STOP_TIMEOUT: Duration = Duration::from_secs(30);

pub struct NativeInstance {
    /// `None` once it has been killed, since its pid may then be reused.
    pub guest: Option<Pid>,
    pub stderr: Mutex<UnixStream>,
    pub cgroup: Option<Cgroup>,
    pub image: Option<MountedImage>,
}

/// Holding the image prevents its eviction.
pub struct MountedImage {
    pub image: Arc<StoredImage>,
    pub root: Arc<WritableRoot>,
    pub startup: Startup,
    /// The user that runs commands. Empty for root.
    pub user: String,
}

/// The name in the store of the snapshot of `image` with this key.
fn snapshot_name(image: &StoredImage, key: &str) -> String {
    format!("unirun-snapshot:{}", digest(format!("{} {key}", image.id)))
}

pub fn find_snapshot(store: &Store, image: &StoredImage, key: &str) -> Result<Option<Snapshot>> {
    let name = snapshot_name(image, key);
    Ok(store.find(&name)?.map(|found| Snapshot::new(name, found)))
}

impl NativeInstance {
    /// Killing the first process makes the kernel remove all other processes and mounts. Returns
    /// whether that has happened.
    async fn kill(&mut self) -> bool {
        let Some(guest) = self.guest.take() else { return false };
        let _ = process::kill_process(guest, Signal::KILL);
        let mut cgroup = self.cgroup.take();
        let root = self.image.as_ref().map(|mounted| mounted.root.clone());
        let reap = tokio::task::spawn_blocking(move || {
            let _ =
                rustix::io::retry_on_intr(|| process::waitpid(Some(guest), WaitOptions::empty()));
            if let Some(cgroup) = &mut cgroup {
                cgroup.mark_empty();
            }
            // Even after a timeout, the files are deleted only when nothing can write to them.
            drop(root);
        });
        tokio::time::timeout(STOP_TIMEOUT, reap).await.is_ok()
    }
}

#[async_trait]
impl Instance for NativeInstance {
    async fn exit_info(&self, _: Instant) -> ExitInfo {
        let info = ExitInfo::from_stderr(&mut *self.stderr.lock().await).await;
        // A guest that wrote an error message was not killed.
        let out_of_memory =
            info.stderr.is_empty() && self.cgroup.as_ref().is_some_and(Cgroup::ran_out_of_memory);
        ExitInfo { out_of_memory, ..info }
    }

    fn startup(&self) -> Startup {
        self.image.as_ref().map(|mounted| mounted.startup.clone()).unwrap_or_default()
    }

    fn attach_argv(&self) -> Option<Vec<String>> {
        let mut argv = vec!["env".into(), "-i".into()];
        argv.extend(self.image.as_ref().map(|mounted| format!("{USER_VARIABLE}={}", mounted.user)));
        let id = if self.image.is_some() { 0 } else { layout::ID };
        let credentials = if process::geteuid().is_root() {
            format!("-S {id} -G {id}")
        } else {
            "--preserve-credentials".into()
        };
        let enter = format!("nsenter -t {} -U -m -p -i -n -u {credentials}", self.guest?);
        argv.extend(enter.split(' ').map(String::from));
        argv.extend(self.image.as_ref().map(|_| "/proc/1/exe".into()));
        Some(argv)
    }

    async fn save_snapshot(&mut self, key: &str) -> Result<Snapshot> {
        ensure!(self.kill().await, "the sandbox did not stop");
        let MountedImage { image, root, .. } = self.image.take().context("there is no image")?;
        let name = snapshot_name(&image, key);
        tokio::task::spawn_blocking(move || {
            let (upper, config) = (root.upper(), image.config.clone());
            let saved = root.store.commit(&name, Some(&image), Some(&upper), config)?;
            Ok(Snapshot::new(name, saved))
        })
        .await?
    }

    fn check_forkable(&self) -> Result<()> {
        frozen::check_depth(&self.image.as_ref().context("there is no image")?.root)
    }

    async fn save_for_fork(&self, spec: &Spec) -> Result<Snapshot> {
        let MountedImage { image, root, .. } = self.image.as_ref().context("there is no image")?;
        let (image, root, limit) = (image.clone(), root.clone(), spec.limits.storage_bytes);
        tokio::task::spawn_blocking(move || frozen::freeze(image, root, limit)).await?
    }

    fn shares_files_with_forks(&self) -> bool {
        true
    }

    fn layer_lister(&self) -> Option<LayerLister> {
        let MountedImage { image, root, .. } = self.image.as_ref()?;
        let (image, root) = (image.clone(), root.clone());
        Some(Box::new(move || upper_layer::list(&root, &image)))
    }

    async fn stop(&mut self) {
        self.kill().await;
    }
}
