//! One pod, from its creation to its removal.

use super::cluster::{api_status, with_timeout};
use super::status::{self, Placement, PodState};
use crate::sandbox::provider::{ExitInfo, Instance};
use crate::sandbox::startup::Startup;
use anyhow::Result;
use async_trait::async_trait;
use futures_util::StreamExt;
use k8s_openapi::api::core::v1::Pod;
use kube::api::DeleteParams;
use kube::runtime::WatchStreamExt;
use kube::runtime::watcher::watch_object;
use kube::{Api, ResourceExt};
use std::time::{Duration, Instant};
use tokio::sync::watch;
use tokio::time::timeout;

const QUOTA_RETRY_DELAY: Duration = Duration::from_secs(2);
/// How long a node may take to report a change of a pod's state.
const STATUS_TIMEOUT: Duration = Duration::from_secs(30);

pub fn random_name() -> String {
    uuid::Uuid::new_v4().simple().to_string()[..12].into()
}

/// Owns a pod. Dropping the guard removes the pod in the background.
pub struct PodGuard {
    pods: Api<Pod>,
    pub name: String,
    storage_bytes: u64,
    pub startup: Startup,
    pub attach_argv: Vec<String>,
    is_removed: bool,
}

impl PodGuard {
    /// Creates the guard before the pod exists, so that a cancelled creation leaves no pod behind.
    pub fn new(pods: Api<Pod>, manifest: &Pod, storage_bytes: u64) -> Self {
        Self {
            pods,
            name: manifest.name_any(),
            storage_bytes,
            startup: Startup::default(),
            attach_argv: Vec::new(),
            is_removed: false,
        }
    }

    /// Creates the pod and waits until it runs. Sends the reason for waiting to `waits_for`.
    pub async fn run(
        &self,
        manifest: &Pod,
        waits_for: &watch::Sender<String>,
    ) -> Result<Placement> {
        while let Err(error) = with_timeout(self.pods.create(&Default::default(), manifest)).await {
            match api_status(&error) {
                // The client retries a request whose response was lost.
                Some(status) if status.is_already_exists() => break,
                Some(status)
                    if status.message.contains("exceeded quota") || status.is_conflict() =>
                {
                    waits_for.send_replace(status.message.clone());
                    tokio::time::sleep(QUOTA_RETRY_DELAY).await;
                }
                _ => return Err(error),
            }
        }
        let settled = |pod: Option<&Pod>| match pod.map(status::progress) {
            Some(PodState::Waiting(reason)) => {
                waits_for.send_replace(reason);
                None
            }
            Some(PodState::Running(placement)) => Some(Ok(placement)),
            Some(PodState::Failed(reason)) => Some(Err(reason)),
            None => Some(Err(status::DELETED.into())),
        };
        watch_until(&self.pods, &self.name, settled).await.map_err(anyhow::Error::msg)
    }
}

/// Calls `check` with each state of the pod, or `None` if it is gone, until it returns a value.
async fn watch_until<T>(
    pods: &Api<Pod>,
    name: &str,
    check: impl Fn(Option<&Pod>) -> Option<T>,
) -> T {
    let mut states = watch_object(pods.clone(), name).default_backoff().boxed();
    loop {
        match states.next().await.expect("a watch restarts itself") {
            Ok(pod) => {
                if let Some(value) = check(pod.as_ref()) {
                    return value;
                }
            }
            Err(error) => tracing::debug!("the watch on {name} failed: {error}"),
        }
    }
}

/// Deletes a pod, and waits until its node has freed its resources. Forces the deletion after a
/// timeout, because a lost node never responds.
pub async fn remove(pods: Api<Pod>, name: String) {
    if with_timeout(pods.delete(&name, &DeleteParams::default())).await.is_err() {
        return;
    }
    let gone = watch_until(&pods, &name, |pod| pod.is_none().then_some(()));
    if timeout(STATUS_TIMEOUT, gone).await.is_err() {
        let _ = with_timeout(pods.delete(&name, &DeleteParams::default().grace_period(0))).await;
    }
}

#[async_trait]
impl Instance for PodGuard {
    async fn exit_info(&self, _: Instant) -> ExitInfo {
        let with_message =
            |message: &str| ExitInfo { stderr: message.into(), ..ExitInfo::default() };
        let ended = watch_until(&self.pods, &self.name, |pod| match pod {
            Some(pod) => Some((status::exit_info(pod, self.storage_bytes)?, pod.clone())),
            None => Some((with_message(status::DELETED), Pod::default())),
        });
        let Ok((exit_info, pod)) = timeout(STATUS_TIMEOUT, ended).await else {
            return with_message("the pod's node did not report its status");
        };
        let client = self.pods.clone().into_client();
        if exit_info.out_of_memory && super::node_oom::ran_out_of_memory(client, &pod).await {
            return with_message("the pod's node ran out of memory");
        }
        exit_info
    }

    fn startup(&self) -> Startup {
        self.startup.clone()
    }

    fn attach_argv(&self) -> Option<Vec<String>> {
        Some(self.attach_argv.clone())
    }

    async fn stop(&mut self) {
        remove(self.pods.clone(), self.name.clone()).await;
        self.is_removed = true;
    }
}

impl Drop for PodGuard {
    fn drop(&mut self) {
        if !self.is_removed {
            tokio::spawn(remove(self.pods.clone(), std::mem::take(&mut self.name)));
        }
    }
}
