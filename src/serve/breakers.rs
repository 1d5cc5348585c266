//! The service's circuit breakers. Each thing that rollouts depend on has its own, so that one
//! request's dead endpoint or missing image pauses no other.

use crate::base::outcome::{EpisodeError, ErrorKind};
use crate::runtime::{CircuitBreaker, RetryPolicy};
use futures_util::future::OptionFuture;
use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::Instant;
use tokio::sync::Notify;
use tokio_util::sync::CancellationToken;

/// Unused breakers are dropped at this count. Some trainers give each session its own URL.
const MAX_UNUSED: usize = 4096;

/// The kind of error that its failure causes, and its name.
type Dependency = (ErrorKind, String);

pub(super) struct Breakers {
    policy: RetryPolicy,
    all: Mutex<BTreeMap<Dependency, Arc<Breaker>>>,
}

impl Breakers {
    pub fn new(policy: RetryPolicy) -> Self {
        Self { policy, all: Mutex::default() }
    }

    pub fn get(&self, kind: ErrorKind, name: String) -> Arc<Breaker> {
        let mut all = self.all.lock().unwrap();
        if all.len().is_multiple_of(MAX_UNUSED) {
            all.retain(|_, breaker| Arc::strong_count(breaker) > 1);
        }
        let new = || {
            let breaker = self.policy.circuit_breaker(false);
            let state = State { breaker, running: 0, last_error: None, abandoned: None };
            Arc::new(Breaker { kind, state: Mutex::new(state), changed: Notify::new() })
        };
        all.entry((kind, name)).or_insert_with(new).clone()
    }
}

/// A `CircuitBreaker` that concurrent rollouts share.
pub(super) struct Breaker {
    kind: ErrorKind,
    state: Mutex<State>,
    changed: Notify,
}

struct State {
    breaker: CircuitBreaker,
    /// Running attempts, any of which may still end a pause.
    running: usize,
    last_error: Option<(Instant, String)>,
    /// The last error of the latest pause that timed out. The rollouts that waited get this error.
    abandoned: Option<(Instant, String)>,
}

/// One running attempt.
pub(super) struct Running<'a>(&'a Breaker);

impl Breaker {
    pub fn is_open(&self) -> bool {
        self.state.lock().unwrap().breaker.cause().is_some()
    }

    /// Waits until the pause ends, or this rollout may go as a probe, and returns whether it is one.
    /// Fails if the pause times out, or the service shuts down.
    pub async fn wait(
        &self,
        queued_at: Instant,
        drain: &CancellationToken,
    ) -> Result<bool, EpisodeError> {
        let not_started = |message: &str| EpisodeError {
            kind: self.kind,
            message: format!("not started, because other episodes keep failing: {message}"),
        };
        loop {
            let changed = self.changed.notified();
            let next_round = {
                let state = &mut *self.state.lock().unwrap();
                if let Some((at, message)) = &state.abandoned
                    && queued_at <= *at
                {
                    return Err(not_started(message));
                }
                let Some(cause) = state.breaker.cause() else { return Ok(false) };
                if drain.is_cancelled() {
                    return Err(not_started(cause));
                }
                if state.breaker.take_probe(Instant::now()) {
                    return Ok(true);
                }
                if state.breaker.next_round().is_none() && state.running == 0 {
                    state.breaker.reset();
                    state.abandoned = state.last_error.take();
                    self.changed.notify_waiters();
                    continue;
                }
                state.breaker.next_round()
            };
            let timer = next_round.map(|at| tokio::time::sleep_until(at.into()));
            tokio::select! {
                () = changed => {}
                () = drain.cancelled() => {}
                Some(()) = OptionFuture::from(timer) => {}
            }
        }
    }

    pub fn start(&self) -> Running<'_> {
        self.state.lock().unwrap().running += 1;
        Running(self)
    }
}

impl Running<'_> {
    /// `source` is as for `CircuitBreaker`. An error of another kind says nothing about this one.
    pub fn finish(self, source: usize, error: Option<&EpisodeError>, is_first: bool) {
        let (state, now) = (&mut *self.0.state.lock().unwrap(), Instant::now());
        match error {
            None => {
                let was_open = state.breaker.cause().is_some();
                state.breaker.record_score(source);
                if was_open {
                    self.0.changed.notify_waiters();
                }
            }
            Some(error) if error.kind == self.0.kind => {
                state.breaker.record_error(is_first.then_some(source), error, now);
                state.last_error = Some((now, error.message.clone()));
            }
            Some(_) => {}
        }
    }
}

impl Drop for Running<'_> {
    fn drop(&mut self) {
        let mut state = self.0.state.lock().unwrap();
        state.running -= 1;
        if state.running == 0 {
            self.0.changed.notify_waiters();
        }
    }
}
