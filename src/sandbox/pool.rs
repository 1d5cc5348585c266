//! A bounded pool of sandboxes, which reuses those that can be reset. A sandbox and its sidecars
//! count as one.

use super::config::Spec;
use super::fork::{ForkError, SavedSandbox};
use super::group;
use super::handle::Sandbox;
use super::provider::Provider;
use super::snapshot::Snapshot;
use crate::base::outcome::{ErrorKind, Failure};
use anyhow::Context;
use futures_util::future::try_join_all;
use std::ops::Deref;
use std::sync::{Arc, Mutex};
use std::time::Duration;
use tokio::sync::{Notify, OwnedSemaphorePermit, Semaphore, oneshot};

const START_RETRY_DELAYS: [Duration; 2] = [Duration::from_millis(200), Duration::from_secs(2)];
/// How often a queued start rechecks the idle sandboxes, which may hold the capacity it needs.
const IDLE_RECHECK: Duration = Duration::from_secs(5);
const SHUTDOWN_TIMEOUT: Duration = Duration::from_secs(120);

/// A spec, and the provider selected for it.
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

/// A sandbox in use. Dropping it stops the sandbox in the background, and then frees its slot.
pub struct Lease {
    bound: BoundSpec,
    held: Option<(Sandbox, Slot)>,
}

/// A place in the pool. After a fork, the parent's old and new sandbox share one for a moment.
type Slot = Arc<OwnedSemaphorePermit>;

impl Lease {
    /// Fails with the reason if the sandbox can't be forked.
    pub fn check_forkable(&self) -> Result<(), String> {
        self.check_fork(&self.bound)
    }

    fn held(&self) -> &(Sandbox, Slot) {
        self.held.as_ref().expect("a lease is empty only while it is dropped")
    }

    /// Saves the sandbox's file system under `key`, and stops the sandbox.
    pub async fn into_snapshot(mut self, key: &str) -> anyhow::Result<Snapshot> {
        let (sandbox, _) = self.held.as_mut().expect("a lease is empty only while it is dropped");
        sandbox.save_snapshot(key).await
    }
}

impl Deref for Lease {
    type Target = Sandbox;

    fn deref(&self) -> &Sandbox {
        &self.held().0
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        if let Some((mut sandbox, slot)) = self.held.take() {
            tokio::spawn(async move {
                sandbox.stop().await;
                drop((sandbox, slot));
            });
        }
    }
}

/// Starts sandboxes up to a limit, and keeps idle ones for reuse.
pub struct Pool {
    size: usize,
    max_idle: usize,
    capacity: Arc<Semaphore>,
    starts: Arc<Semaphore>,
    idle: Mutex<Idle>,
    more_idle: Notify,
}

struct Idle {
    /// Unused or reset sandboxes, oldest first.
    leases: Vec<Lease>,
    /// How many more sandboxes will be acquired.
    wanted: usize,
}

impl Pool {
    /// At most `size` sandboxes exist at once, and at most `starts` of them are starting.
    pub fn new(size: usize, starts: usize) -> Self {
        Self {
            size,
            max_idle: size,
            capacity: Arc::new(Semaphore::new(size)),
            starts: Arc::new(Semaphore::new(starts)),
            idle: Mutex::new(Idle { leases: Vec::new(), wanted: usize::MAX }),
            more_idle: Notify::new(),
        }
    }

    /// Keeps at most `max_idle` unused sandboxes, however large the pool is.
    pub fn with_max_idle(self, max_idle: usize) -> Self {
        Self { max_idle, ..self }
    }

    /// Sets how many more `acquire` calls will come, so that surplus sandboxes are stopped early.
    pub fn set_expected(&self, count: usize) {
        self.idle.lock().unwrap().wanted = count;
    }

    /// Adds one to the number of expected `acquire` calls.
    pub fn add_expected(&self) {
        let wanted = &mut self.idle.lock().unwrap().wanted;
        *wanted = wanted.saturating_add(1);
    }

    /// Returns a clean sandbox: an idle one if possible, otherwise a new one.
    pub async fn acquire(&self, bound: &BoundSpec) -> Result<Lease, Failure> {
        let lease = self.obtain(bound).await;
        let mut idle = self.idle.lock().unwrap();
        idle.wanted = idle.wanted.saturating_sub(1);
        let surplus = idle.leases.len().saturating_sub(idle.wanted);
        idle.leases.drain(..surplus);
        lease
    }

    /// Saves a sandbox for its forks. Its processes end, and the lease goes on with the same state.
    pub async fn fork(&self, lease: &mut Lease) -> Result<SavedSandbox, ForkError> {
        let saved = lease.save(&lease.bound).await?;
        if saved.bound == lease.bound {
            return Ok(saved);
        }
        // The old sandbox is kept until the new one works, since the agent's files may prevent that.
        let restart = async {
            let started = self.spawn_start(&saved.bound, lease.held().1.clone()).await;
            let next = started.context("the provider panicked")??;
            next.restore(&saved).await?;
            anyhow::Ok(next)
        };
        *lease = restart.await.map_err(|error| {
            ForkError::Refused(format!("no sandbox starts from the session's files: {error:#}"))
        })?;
        Ok(saved)
    }

    /// Returns a sandbox with the saved state.
    pub async fn acquire_fork(&self, saved: &SavedSandbox) -> Result<Lease, Failure> {
        let lease = self.acquire(&saved.bound).await?;
        lease.restore(saved).await?;
        Ok(lease)
    }

    /// Resets the used sandbox, or replaces it if it has another spec or the reset fails.
    pub async fn renew(&self, used: Option<Lease>, bound: &BoundSpec) -> Result<Lease, Failure> {
        if let Some(lease) = used.filter(|lease| lease.bound == *bound)
            && lease.reset().await
        {
            return Ok(lease);
        }
        self.obtain(bound).await
    }

    /// Resets the sandbox and keeps it for reuse if it is still needed. Otherwise stops it.
    pub async fn release(&self, lease: Lease) {
        let is_wanted = || {
            let idle = self.idle.lock().unwrap();
            idle.leases.len() < idle.wanted.min(self.max_idle)
        };
        if lease.bound.spec.reuse && is_wanted() && lease.reset().await {
            self.keep(lease);
        }
    }

    /// Starts a sandbox to check that the provider works, and keeps it for the first `acquire`.
    pub(super) async fn warm(&self, bound: &BoundSpec) -> Result<(), Failure> {
        self.keep(self.obtain(bound).await?);
        Ok(())
    }

    fn keep(&self, lease: Lease) {
        self.idle.lock().unwrap().leases.push(lease);
        self.more_idle.notify_waiters();
    }

    async fn obtain(&self, bound: &BoundSpec) -> Result<Lease, Failure> {
        let slot = loop {
            let more_idle = self.more_idle.notified();
            {
                let idle = &mut self.idle.lock().unwrap().leases;
                idle.retain(|lease| lease.is_alive());
                if let Some(index) = idle.iter().rposition(|lease| lease.bound == *bound) {
                    return Ok(idle.remove(index));
                }
                if let Ok(slot) = self.capacity.clone().try_acquire_owned() {
                    break slot;
                }
                if !idle.is_empty() {
                    idle.remove(0);
                }
            }
            tokio::select! {
                slot = self.capacity.clone().acquire_owned() => break slot.expect("never closed"),
                () = more_idle => {}
            }
        };
        let mut started = self.spawn_start(bound, Arc::new(slot));
        let lease = loop {
            tokio::select! {
                lease = &mut started => break lease.context("the provider panicked").flatten(),
                () = tokio::time::sleep(IDLE_RECHECK), if bound.provider.start_may_queue() => {
                    let idle = &mut self.idle.lock().unwrap().leases;
                    let is_reusable = |lease: &Lease| lease.bound == *bound && lease.is_alive();
                    if let Some(index) = idle.iter().rposition(is_reusable) {
                        return Ok(idle.remove(index));
                    }
                    // Stop the oldest idle sandbox to free its capacity.
                    if !idle.is_empty() {
                        idle.remove(0);
                    }
                }
            }
        };
        lease.map_err(|error| Failure::of(ErrorKind::Sandbox, error))
    }

    /// Starts in a separate task, so that cancelling the caller never interrupts a start halfway.
    fn spawn_start(
        &self,
        bound: &BoundSpec,
        slot: Slot,
    ) -> oneshot::Receiver<anyhow::Result<Lease>> {
        let (mut caller, started) = oneshot::channel();
        let (starts, bound) = (self.starts.clone(), bound.clone());
        tokio::spawn(async move {
            if let Some(sandbox) = start(&bound, &starts, &mut caller).await {
                let lease = sandbox.map(|sandbox| Lease { bound, held: Some((sandbox, slot)) });
                let _ = caller.send(lease);
            }
        });
        started
    }

    /// Stops the idle sandboxes, and waits until all are gone. Drop every lease first.
    pub async fn shut_down(&self) {
        self.set_expected(0);
        self.idle.lock().unwrap().leases.clear();
        let all_slots = self.capacity.acquire_many(self.size as u32);
        if tokio::time::timeout(SHUTDOWN_TIMEOUT, all_slots).await.is_err() {
            tracing::warn!("some sandboxes did not stop in time; `unirun clean` removes them");
        }
    }
}

/// Starts a sandbox, with retries. Returns `None` if the caller stops waiting first.
async fn start<T>(
    bound: &BoundSpec,
    starts: &Semaphore,
    caller: &mut oneshot::Sender<T>,
) -> Option<anyhow::Result<Sandbox>> {
    let mut delays = START_RETRY_DELAYS.into_iter();
    let mut delay = Duration::ZERO;
    loop {
        let ready = async {
            if !delay.is_zero() {
                tokio::time::sleep(delay).await;
            }
            try_join_all(bound.spec.members().map(|spec| bound.provider.prepare(spec))).await?;
            anyhow::Ok(starts.acquire().await?)
        };
        let _permit = tokio::select! {
            biased;
            () = caller.closed() => return None,
            permit = ready => match permit {
                Ok(permit) => permit,
                Err(error) => return Some(Err(error)),
            },
        };
        let attempt = group::launch(&*bound.provider, &bound.spec);
        let result = tokio::select! {
            result = attempt => result,
            () = caller.closed(), if bound.provider.start_may_queue() => return None,
        };
        match (result, delays.next()) {
            (Err(error), Some(next)) => {
                tracing::debug!("a sandbox failed to start; retrying: {error:#}");
                delay = next;
            }
            (sandbox, _) => return Some(sandbox.context("the sandbox did not start")),
        }
    }
}
