//! The sandboxes in which a build changes and reads files.

use crate::image::store::{Store, StoredImage};
use crate::sandbox::native::launcher::Launcher;
use crate::sandbox::native::writable_root::WritableRoot;
use crate::sandbox::{Capacity, Limits, Network, ReadOnly, Sandbox, Spec};
use anyhow::Result;
use std::sync::Arc;

const MAX_PROCESSES: u64 = 8192;

/// The spec of a build's sandboxes. Of the task's, only the network's exceptions remain.
pub fn spec_for(task: &Spec, has_network: bool) -> Spec {
    let machine = Capacity::of_this_machine();
    Spec {
        image: task.image.clone(),
        build: None,
        snapshot: None,
        image_is_named: true,
        image_is_required: true,
        workspace: "/".into(),
        user: Some("0:0".into()),
        runs_entrypoint: false,
        network: Network::from(has_network),
        allow_private: task.allow_private.clone(),
        read_only: ReadOnly::No,
        reuse: false,
        limits: Limits {
            cpu_thousandths: machine.cpus as u64 * 1000,
            memory_bytes: task.limits.memory_bytes.max(machine.memory_bytes / 4 * 3),
            processes: task.limits.processes.max(MAX_PROCESSES),
            storage_bytes: task.limits.storage_bytes.max(super::writer::MAX_STEP_BYTES),
            gpus: 0,
        },
        env: Default::default(),
        labels: Default::default(),
        mounts: Vec::new(),
        image_user: None,
        member: None,
        sidecars: Vec::new(),
    }
}

/// Dropping it stops the sandbox in the background, and then removes what it wrote.
pub struct StepSandbox {
    sandbox: Option<Sandbox>,
    root: Arc<WritableRoot>,
}

impl StepSandbox {
    pub async fn start(
        launcher: &Launcher,
        store: &Arc<Store>,
        spec: &Spec,
        image: &Arc<StoredImage>,
    ) -> Result<Self> {
        let root = WritableRoot::create(store)?;
        let sandbox =
            Sandbox::connect(launcher.start_image(spec, image, &root, None).await?).await?;
        Ok(Self { sandbox: Some(sandbox), root })
    }

    pub fn sandbox(&self) -> &Sandbox {
        self.sandbox.as_ref().expect("only methods that consume `self` take the sandbox")
    }

    /// Stops the sandbox, and stores what it wrote as a layer on `parent`, which it started from.
    pub async fn commit(
        mut self,
        name: String,
        parent: Arc<StoredImage>,
    ) -> Result<Arc<StoredImage>> {
        if let Some(sandbox) = &mut self.sandbox {
            sandbox.stop().await;
        }
        self.sandbox = None;
        let root = self.root.clone();
        let commit = move || {
            let upper = root.upper();
            let is_empty = upper.read_dir().is_ok_and(|mut entries| entries.next().is_none());
            let layer = (!is_empty).then_some(upper.as_path());
            root.store.commit(&name, Some(&parent), layer, Default::default())
        };
        tokio::task::spawn_blocking(commit).await?
    }
}

impl Drop for StepSandbox {
    fn drop(&mut self) {
        if let (Some(mut sandbox), Ok(runtime)) =
            (self.sandbox.take(), tokio::runtime::Handle::try_current())
        {
            runtime.spawn(async move { sandbox.stop().await });
        }
    }
}
