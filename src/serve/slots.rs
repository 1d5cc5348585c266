//! The slots in which episodes run, and how long a rollout may keep its slot through an outage.

use crate::model::{Outage, OutagePolicy};
use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;
use tokio::sync::{Semaphore, SemaphorePermit};

/// How long a rollout that has made progress waits for its server while others need its slot.
const CONTENDED_WAIT: Duration = Duration::from_secs(60);

pub(super) struct Slots {
    count: usize,
    free: Semaphore,
    /// How many rollouts wait for a slot, by their model's server.
    queued: Mutex<HashMap<String, usize>>,
}

/// One request's place in the queue for a slot. Only one of its episodes is in that queue at a time,
/// so requests take turns, and a small one does not wait for all of a large one.
#[derive(Default)]
pub(super) struct Turn(tokio::sync::Mutex<()>);

struct Queued<'a> {
    slots: &'a Slots,
    server: &'a str,
}

impl Drop for Queued<'_> {
    fn drop(&mut self) {
        let mut queued = self.slots.queued.lock().unwrap();
        match queued.get_mut(self.server) {
            Some(count @ 2..) => *count -= 1,
            _ => {
                queued.remove(self.server);
            }
        }
    }
}

/// The scheme, host and port. Some gateways give each session its own path.
pub(super) fn server_of(base_url: &str) -> String {
    reqwest::Url::parse(base_url).map(|url| url.origin().ascii_serialization()).unwrap_or_default()
}

impl Slots {
    pub fn new(count: usize) -> Arc<Self> {
        Arc::new(Self { count, free: Semaphore::new(count), queued: Mutex::default() })
    }

    pub fn in_use(&self) -> usize {
        self.count - self.free.available_permits()
    }

    pub async fn acquire(&self, server: &str, turn: &Turn) -> SemaphorePermit<'_> {
        *self.queued.lock().unwrap().entry(server.into()).or_default() += 1;
        let _queued = Queued { slots: self, server };
        let _turn = turn.0.lock().await;
        self.free.acquire().await.expect("the semaphore is never closed")
    }

    /// A rollout at a request's endpoint can't be run again, so its calls wait out an outage.
    pub fn outage_policy(self: &Arc<Self>, server: String, max_pause: Duration) -> OutagePolicy {
        let slots = self.clone();
        Box::new(move |Outage { duration, has_progress }| {
            let blocks_others = slots.queued.lock().unwrap().keys().any(|other| *other != server);
            duration < max_pause && (!blocks_others || (has_progress && duration < CONTENDED_WAIT))
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use futures_util::FutureExt;

    #[test]
    fn an_outage_is_waited_out_only_briefly_while_another_server_needs_the_slot() {
        let slots = Slots::new(0);
        let policy = slots.outage_policy("own".into(), Duration::from_secs(3600));
        let waits = |seconds, has_progress| {
            policy(Outage { duration: Duration::from_secs(seconds), has_progress })
        };
        let turn = Turn::default();
        let [mut own, mut other] =
            ["own", "other"].map(|server| Box::pin(slots.acquire(server, &turn)));
        assert!((&mut own).now_or_never().is_none());
        assert_eq!([waits(3599, false), waits(3600, true)], [true, false]);
        assert!((&mut other).now_or_never().is_none());
        assert_eq!([waits(1, false), waits(59, true), waits(60, true)], [false, true, false]);
        drop(other);
        assert!(waits(60, true));
    }
}
