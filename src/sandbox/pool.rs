//! A bounded pool of sandboxes, which reuses those that can be reset.

use super::config::Spec;
use super::handle::Sandbox;
use super::provider::Provider;
use crate::base::outcome::{ErrorKind, Failure};
use anyhow::Context;
use std::ops::Deref;
use std::sync::{Arc, Mutex};
use std::time::Duration;
use tokio::sync::{Notify, OwnedSemaphorePermit, Semaphore, oneshot};

const PAUSES_BETWEEN_STARTS: [Duration; 2] = [Duration::from_millis(200), Duration::from_secs(2)];
/// How often a start that waits for room looks at the idle sandboxes, which may be what holds it.
const IDLE_RECHECK: Duration = Duration::from_secs(5);
const SHUTDOWN_DEADLINE: Duration = Duration::from_secs(120);

/// A spec, and the provider chosen for it.
#[derive(Clone)]
pub struct BoundSpec {
    pub provider_name: String,
    pub provider: Arc<dyn Provider>,
    pub spec: Spec,
}

impl PartialEq for BoundSpec {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.provider, &other.provider) && self.spec == other.spec
    }
}

/// A sandbox in use. Dropping it stops the sandbox in the background, and then frees its room.
pub struct Lease {
    kind: BoundSpec,
    held: Option<(Sandbox, OwnedSemaphorePermit)>,
}

impl Deref for Lease {
    type Target = Sandbox;

    fn deref(&self) -> &Sandbox {
        &self.held.as_ref().expect("only dropping empties a lease").0
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        if let Some((mut sandbox, room)) = self.held.take() {
            tokio::spawn(async move {
                sandbox.stop().await;
                drop((sandbox, room));
            });
        }
    }
}

pub struct Pool {
    size: usize,
    room: Arc<Semaphore>,
    starts: Arc<Semaphore>,
    idle: Mutex<Idle>,
    more_idle: Notify,
}

struct Idle {
    /// All as good as new, the oldest first.
    leases: Vec<Lease>,
    /// How many more will be asked for.
    wanted: usize,
}

impl Pool {
    /// At most `size` sandboxes exist at once, and at most `starts` of them are starting.
    pub fn new(size: usize, starts: usize) -> Self {
        Self {
            size,
            room: Arc::new(Semaphore::new(size)),
            starts: Arc::new(Semaphore::new(starts)),
            idle: Mutex::new(Idle { leases: Vec::new(), wanted: usize::MAX }),
            more_idle: Notify::new(),
        }
    }

    /// Says how many calls of `acquire` are to come, so that the last sandboxes stop early.
    pub fn expect(&self, count: usize) {
        self.idle.lock().unwrap().wanted = count;
    }

    pub fn expect_another(&self) {
        let wanted = &mut self.idle.lock().unwrap().wanted;
        *wanted = wanted.saturating_add(1);
    }

    /// A sandbox that is as good as new.
    pub async fn acquire(&self, kind: &BoundSpec) -> Result<Lease, Failure> {
        let lease = self.obtain(kind).await;
        let mut idle = self.idle.lock().unwrap();
        idle.wanted = idle.wanted.saturating_sub(1);
        let surplus = idle.leases.len().saturating_sub(idle.wanted);
        idle.leases.drain(..surplus);
        lease
    }

    /// Trades a used sandbox for one that is as good as new: the same one if it can be reset.
    pub async fn renew(&self, used: Option<Lease>, kind: &BoundSpec) -> Result<Lease, Failure> {
        if let Some(lease) = used.filter(|lease| lease.kind == *kind)
            && lease.reset().await
        {
            return Ok(lease);
        }
        self.obtain(kind).await
    }

    pub async fn release(&self, lease: Lease) {
        let is_wanted = || {
            let idle = self.idle.lock().unwrap();
            idle.leases.len() < idle.wanted
        };
        if lease.kind.spec.reuse && is_wanted() && lease.reset().await {
            self.keep(lease);
        }
    }

    /// Proves that such a sandbox starts, and keeps it for its first user.
    pub(super) async fn warm(&self, kind: &BoundSpec) -> Result<(), Failure> {
        self.obtain(kind).await.map(|lease| self.keep(lease))
    }

    fn keep(&self, lease: Lease) {
        self.idle.lock().unwrap().leases.push(lease);
        self.more_idle.notify_waiters();
    }

    async fn obtain(&self, kind: &BoundSpec) -> Result<Lease, Failure> {
        let room = loop {
            let more_idle = self.more_idle.notified();
            {
                let idle = &mut self.idle.lock().unwrap().leases;
                idle.retain(|lease| lease.is_alive());
                if let Some(index) = idle.iter().rposition(|lease| lease.kind == *kind) {
                    return Ok(idle.remove(index));
                }
                if let Ok(room) = self.room.clone().try_acquire_owned() {
                    break room;
                }
                if !idle.is_empty() {
                    idle.remove(0);
                }
            }
            tokio::select! {
                room = self.room.clone().acquire_owned() => break room.expect("never closed"),
                () = more_idle => {}
            }
        };
        // Its own task, so that a start which has begun is finished and undone, never cut short.
        let (mut caller, mut started) = oneshot::channel();
        let (own_kind, starts) = (kind.clone(), self.starts.clone());
        tokio::spawn(async move {
            let kind = own_kind;
            if let Some(sandbox) = start(&kind, &starts, &mut caller).await {
                let _ =
                    caller.send(sandbox.map(|sandbox| Lease { kind, held: Some((sandbox, room)) }));
            }
        });
        let lease = loop {
            tokio::select! {
                lease = &mut started => break lease.context("the provider panicked").flatten(),
                () = tokio::time::sleep(IDLE_RECHECK), if kind.provider.start_may_queue() => {
                    let idle = &mut self.idle.lock().unwrap().leases;
                    match idle.iter().rposition(|lease| lease.kind == *kind && lease.is_alive()) {
                        Some(index) => return Ok(idle.remove(index)),
                        None => drop(idle.drain(..idle.len().min(1))),
                    }
                }
            }
        };
        lease.map_err(|error| Failure::of(ErrorKind::Sandbox, error))
    }

    /// Stops the idle sandboxes, and waits until all are gone. Drop every lease first.
    pub async fn shut_down(&self) {
        self.expect(0);
        self.idle.lock().unwrap().leases.clear();
        let all_room = self.room.acquire_many(self.size as u32);
        if tokio::time::timeout(SHUTDOWN_DEADLINE, all_room).await.is_err() {
            tracing::warn!("some sandboxes did not stop in time; `unirun clean` removes them");
        }
    }
}

/// `None` if the caller stopped waiting before an attempt began.
async fn start<T>(
    kind: &BoundSpec,
    starts: &Semaphore,
    caller: &mut oneshot::Sender<T>,
) -> Option<anyhow::Result<Sandbox>> {
    let mut pauses = PAUSES_BETWEEN_STARTS.into_iter();
    let mut pause = Duration::ZERO;
    loop {
        let ready = async {
            if !pause.is_zero() {
                tokio::time::sleep(pause).await;
            }
            kind.provider.prepare(&kind.spec).await?;
            anyhow::Ok(starts.acquire().await?)
        };
        let _turn = tokio::select! {
            biased;
            () = caller.closed() => return None,
            turn = ready => match turn {
                Ok(turn) => turn,
                Err(error) => return Some(Err(error)),
            },
        };
        let attempt = async { Sandbox::connect(kind.provider.start(&kind.spec).await?).await };
        let attempted = tokio::select! {
            attempted = attempt => attempted,
            () = caller.closed(), if kind.provider.start_may_queue() => return None,
        };
        match (attempted, pauses.next()) {
            (Err(error), Some(next)) => {
                tracing::debug!("a sandbox did not start, and is tried again: {error:#}");
                pause = next;
            }
            (sandbox, _) => return Some(sandbox.context("the sandbox did not start")),
        }
    }
}
