//! Finds out whether a container ran out of memory. Docker removes containers on exit, so its events
//! are recorded. Podman sends no such event.

use super::owner::{self, Owner, State};
use bollard::Docker;
use bollard::query_parameters::{EventsOptions, InspectContainerOptions};
use futures_util::StreamExt;
use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};
use tokio::sync::watch;
use tokio_util::task::AbortOnDropHandle;

/// The maximum delay between the daemon's event and the guest's last response.
const LAG: Duration = Duration::from_secs(2);
const EXIT_TIMEOUT: Duration = Duration::from_secs(30);
const KILLED: i64 = 128 + libc::SIGKILL as i64;

/// For a container whose stream has ended, and which is kept after its exit.
pub async fn has_ended_out_of_memory(docker: &Docker, id: &str) -> bool {
    let _ = tokio::time::timeout(EXIT_TIMEOUT, owner::wait_for(docker, id, State::Stopped)).await;
    let found = docker.inspect_container(id, None::<InspectContainerOptions>).await;
    let state = found.ok().and_then(|container| container.state);
    state.is_some_and(|state| state.oom_killed == Some(true) && state.exit_code == Some(KILLED))
}

#[derive(Clone)]
pub struct OomLog {
    latest: watch::Sender<HashMap<String, Instant>>,
    _follower: Arc<AbortOnDropHandle<()>>,
}

impl OomLog {
    pub fn follow(docker: Docker, owner: &Owner) -> Self {
        let latest = watch::Sender::new(HashMap::new());
        let filters =
            [("event".into(), vec!["oom".into()]), ("label".into(), vec![owner.filter()])];
        let options = EventsOptions { filters: Some(filters.into()), ..Default::default() };
        let log = latest.clone();
        let follower = tokio::spawn(async move {
            loop {
                let mut events = docker.events(Some(options.clone()));
                while let Some(Ok(event)) = events.next().await {
                    let id = event.actor.and_then(|actor| actor.id);
                    log.send_modify(|log| log.extend(id.map(|id| (id, Instant::now()))));
                }
                tokio::time::sleep(Duration::from_secs(1)).await;
            }
        });
        Self { latest, _follower: Arc::new(AbortOnDropHandle::new(follower)) }
    }

    /// Whether the container ran out of memory around or after its guest's last response.
    pub async fn ran_out_of_memory(&self, id: &str, last_seen: Instant) -> bool {
        let mut log = self.latest.subscribe();
        let noted = log.wait_for(|log| log.get(id).is_some_and(|at| *at + LAG >= last_seen));
        tokio::time::timeout(LAG, noted).await.is_ok()
    }

    pub fn forget(&self, id: &str) {
        self.latest.send_if_modified(|log| log.remove(id).is_some());
    }
}
