//! One pod, from its creation to its removal.

use super::cluster::{ask, refusal};
use super::status::{self, Placement, Progress};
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

const QUOTA_PAUSE: Duration = Duration::from_secs(2);
/// How long a node may take to report what has happened to a pod.
const REPORT_DEADLINE: Duration = Duration::from_secs(30);

pub fn random_name() -> String {
    uuid::Uuid::new_v4().simple().to_string()[..12].into()
}

/// Dropping it removes the pod in the background.
pub struct Held {
    pods: Api<Pod>,
    pub name: String,
    storage_bytes: u64,
    pub startup: Startup,
    pub attach_argv: Vec<String>,
    is_removed: bool,
}

impl Held {
    /// Takes charge of a pod before it is made, so that none is left if the making is cut short.
    pub fn new(pods: Api<Pod>, manifest: &Pod, storage_bytes: u64) -> Self {
        let (name, startup) = (manifest.name_any(), Startup::default());
        Self { pods, name, storage_bytes, startup, attach_argv: Vec::new(), is_removed: false }
    }

    /// Returns once the pod runs, and says meanwhile what it waits for.
    pub async fn run(
        &self,
        manifest: &Pod,
        waits_for: &watch::Sender<String>,
    ) -> Result<Placement> {
        while let Err(error) = ask(self.pods.create(&Default::default(), manifest)).await {
            match refusal(&error) {
                // The client repeats a request whose answer was lost.
                Some(no) if no.is_already_exists() => break,
                Some(no) if no.message.contains("exceeded quota") || no.is_conflict() => {
                    waits_for.send_replace(no.message.clone());
                    tokio::time::sleep(QUOTA_PAUSE).await;
                }
                _ => return Err(error),
            }
        }
        let settled = |pod: Option<&Pod>| match pod.map(status::progress) {
            Some(Progress::Waiting(why)) => {
                waits_for.send_replace(why);
                None
            }
            Some(Progress::Running(placement)) => Some(Ok(placement)),
            Some(Progress::Failed(why)) => Some(Err(why)),
            None => Some(Err(status::DELETED.into())),
        };
        follow(&self.pods, &self.name, settled).await.map_err(anyhow::Error::msg)
    }
}

/// Shows `judge` each state of the pod, or `None` if it is gone, until it gives a verdict.
async fn follow<T>(pods: &Api<Pod>, name: &str, judge: impl Fn(Option<&Pod>) -> Option<T>) -> T {
    let mut states = watch_object(pods.clone(), name).default_backoff().boxed();
    loop {
        match states.next().await.expect("a watch starts itself again") {
            Ok(pod) => {
                if let Some(verdict) = judge(pod.as_ref()) {
                    return verdict;
                }
            }
            Err(error) => tracing::debug!("the watch on {name} broke: {error}"),
        }
    }
}

/// Waits until its node has let go of the pod, so that its room is free. A lost node never does.
pub async fn remove(pods: Api<Pod>, name: String) {
    if ask(pods.delete(&name, &DeleteParams::default())).await.is_err() {
        return;
    }
    let gone = follow(&pods, &name, |pod| pod.is_none().then_some(()));
    if timeout(REPORT_DEADLINE, gone).await.is_err() {
        let _ = ask(pods.delete(&name, &DeleteParams::default().grace_period(0))).await;
    }
}

#[async_trait]
impl Instance for Held {
    async fn exit_info(&self, _: Instant) -> ExitInfo {
        let saying = |words: &str| ExitInfo { stderr: words.into(), ..ExitInfo::default() };
        let ended = follow(&self.pods, &self.name, |pod| match pod {
            Some(pod) => Some((status::exit_info(pod, self.storage_bytes)?, pod.clone())),
            None => Some((saying(status::DELETED), Pod::default())),
        });
        let Ok((exit_info, pod)) = timeout(REPORT_DEADLINE, ended).await else {
            return saying("its node says nothing of it");
        };
        let client = self.pods.clone().into_client();
        if exit_info.out_of_memory && super::node_oom::ran_out_of_memory(client, &pod).await {
            return saying("its node ran out of memory");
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

impl Drop for Held {
    fn drop(&mut self) {
        if !self.is_removed {
            tokio::spawn(remove(self.pods.clone(), std::mem::take(&mut self.name)));
        }
    }
}
