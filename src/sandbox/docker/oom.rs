//! Notes which containers run out of memory. They remove themselves too soon to be asked later.

use super::owner::Owner;
use bollard::Docker;
use bollard::query_parameters::EventsOptions;
use futures_util::StreamExt;
use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};
use tokio::sync::watch;
use tokio_util::task::AbortOnDropHandle;

/// How far apart the daemon's event and the stream's last sign of life may arrive.
const LAG: Duration = Duration::from_secs(2);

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

    /// Whether the container ran out of memory since about when its guest last answered.
    pub async fn ran_out(&self, id: &str, last_seen: Instant) -> bool {
        let mut log = self.latest.subscribe();
        let noted = log.wait_for(|log| log.get(id).is_some_and(|at| *at + LAG >= last_seen));
        tokio::time::timeout(LAG, noted).await.is_ok()
    }

    pub fn forget(&self, id: &str) {
        self.latest.send_if_modified(|log| log.remove(id).is_some());
    }
}
