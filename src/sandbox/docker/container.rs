//! One container, from its creation to its removal.

use super::engine::Engine;
use super::image::Image;
use super::image_cache::ImageCache;
use super::oom::{self, OomLog};
use super::owner::State;
use super::settings::ContainerSettings;
use super::{fork, owner, snapshot};
use crate::sandbox::config::Spec;
use crate::sandbox::provider::{ExitInfo, Instance, Started};
use crate::sandbox::snapshot::Snapshot;
use crate::sandbox::startup::Startup;
use anyhow::Result;
use async_trait::async_trait;
use bollard::Docker;
use bollard::container::LogOutput;
use bollard::query_parameters::AttachContainerOptions;
use futures_util::{TryStreamExt, future};
use std::io;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};
use tokio_util::io::StreamReader;

/// How long a container has to end once its stream is closed.
const STOP_GRACE: Duration = Duration::from_secs(15);
const MAX_STDERR_BYTES: usize = 4096;

pub async fn start(
    docker: &Docker,
    settings: &ContainerSettings<'_>,
    oom: &OomLog,
    images: &Arc<ImageCache>,
) -> Result<Started> {
    let id = docker.create_container(None, settings.container()).await?.id;
    let options = AttachContainerOptions {
        stream: true,
        stdin: true,
        stdout: true,
        stderr: true,
        // Podman looks for its default keys even in a stream that is not a terminal's.
        detach_keys: Some(String::new()),
        ..Default::default()
    };
    // Attach before starting, so that a running container always has a stream whose end stops it.
    let attach_and_start = async {
        let attached = docker.attach_container(&id, Some(options)).await?;
        docker.start_container(&id, None).await.map(|_| attached)
    };
    let attached = match attach_and_start.await {
        Ok(attached) => attached,
        Err(error) => {
            owner::remove(docker, &id).await;
            return Err(error.into());
        }
    };

    let stderr = Arc::new(Mutex::new(Vec::new()));
    let kept = stderr.clone();
    let stdout = attached.output.map_err(io::Error::other).try_filter_map(move |output| {
        let LogOutput::StdErr { message } = output else {
            return future::ok(Some(output.into_bytes()));
        };
        let mut kept = kept.lock().unwrap();
        kept.extend_from_slice(&message);
        kept.truncate(MAX_STDERR_BYTES);
        future::ok(None)
    });
    let setup = settings.setup();
    let user = setup.user.clone();
    Ok(Started {
        from_guest: Box::pin(StreamReader::new(stdout)),
        to_guest: attached.input,
        setup,
        network: settings.spec.network_rules(),
        temp_dir: "/tmp".into(),
        instance: Box::new(Container {
            docker: docker.clone(),
            engine: settings.engine,
            id,
            user,
            stderr,
            oom: oom.clone(),
            image: settings.image.clone(),
            images: images.clone(),
            _snapshot: settings.spec.snapshot.clone(),
        }),
    })
}

struct Container {
    docker: Docker,
    engine: Engine,
    id: String,
    /// The user that runs commands. Empty for root.
    user: String,
    stderr: Arc<Mutex<Vec<u8>>>,
    oom: OomLog,
    /// Holding the image prevents its eviction.
    image: Arc<Image>,
    images: Arc<ImageCache>,
    /// A fork's image can be removed only after its containers.
    _snapshot: Option<Snapshot>,
}

#[async_trait]
impl Instance for Container {
    async fn exit_info(&self, last_seen: Instant) -> ExitInfo {
        let stderr: String = String::from_utf8_lossy(&self.stderr.lock().unwrap()).trim().into();
        // A guest that wrote an error message was not killed.
        let out_of_memory = stderr.is_empty()
            && match self.engine {
                Engine::Docker { .. } => self.oom.ran_out_of_memory(&self.id, last_seen).await,
                Engine::Podman => oom::has_ended_out_of_memory(&self.docker, &self.id).await,
            };
        ExitInfo { out_of_memory, out_of_storage: false, stderr }
    }

    fn startup(&self) -> Startup {
        self.image.metadata.startup.clone()
    }

    fn attach_argv(&self) -> Option<Vec<String>> {
        let user = if self.user.is_empty() { "0" } else { &self.user };
        let short_id = self.id.get(..12)?;
        let client = if self.engine == Engine::Podman { "podman" } else { "docker" };
        Some([client, "exec", "-it", "-u", user, short_id].map(String::from).into())
    }

    async fn save_snapshot(&mut self, key: &str) -> Result<Snapshot> {
        let Self { docker, images, id, image, .. } = self;
        let save =
            snapshot::save(docker.clone(), images.clone(), id.clone(), image.clone(), key.into());
        // In a separate task, so that cancelling the caller leaves no image outside the budget.
        tokio::spawn(save).await?
    }

    fn check_forkable(&self) -> Result<()> {
        Ok(())
    }

    async fn save_for_fork(&self, spec: &Spec) -> Result<Snapshot> {
        let Self { docker, images, id, image, .. } = self;
        // In a separate task, so that the image is removed even if the caller is cancelled.
        let save =
            fork::save(docker.clone(), images.clone(), id.clone(), image.clone(), spec.clone());
        tokio::spawn(save).await?
    }

    async fn stop(&mut self) {
        let removes_itself = self.engine != Engine::Podman;
        let state = if removes_itself { State::Removed } else { State::Stopped };
        let ended =
            tokio::time::timeout(STOP_GRACE, owner::wait_for(&self.docker, &self.id, state));
        if ended.await.is_err() || !removes_itself {
            owner::remove(&self.docker, &self.id).await;
        }
        self.oom.forget(&self.id);
    }
}
