//! An agent's limits on turns and time.

use std::sync::Mutex;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::{Duration, Instant};

/// The `max_turns` of a family that has no cap.
pub const NO_TURN_CAP: u32 = 1_000_000_000;

/// The turns and time that an agent may use in one episode.
pub struct Budget {
    /// The maximum number of model replies.
    pub max_turns: u32,
    pub(crate) time: Duration,
    /// Whether waiting for the model uses up `time`.
    pub(crate) includes_model: bool,
    turns: AtomicU32,
    /// The part of `turns` that earlier steps of the task took.
    earlier_turns: u32,
    /// The turns that are spent or in flight.
    reserved_turns: AtomicU32,
    clock: Mutex<Clock>,
}

struct Clock {
    started: Instant,
    /// The time spent on failed attempts and the backoff after them.
    refunded: Duration,
    refunded_until: Instant,
    open_calls: u32,
    /// The time with a call open, up to `waiting_since` if one is open now.
    waited: Duration,
    waiting_since: Instant,
    /// The part of the free time that was charged to the agent later.
    charged: Duration,
    /// The time that was used before a fork.
    inherited: Duration,
    is_overdrawn: bool,
}

impl Clock {
    fn model_time(&self) -> Duration {
        self.waited
            + if self.open_calls > 0 { self.waiting_since.elapsed() } else { Duration::ZERO }
    }
}

#[derive(Default, Clone, Copy)]
pub(crate) struct Spent {
    turns: u32,
    time: Duration,
}

/// A reserved turn. Dropping it without calling `spend` returns it to the budget.
pub(super) struct TurnPermit<'a>(&'a Budget);

/// A guard for an open model call. The agent counts as waiting while one exists.
pub(crate) struct ModelWait<'a>(&'a Budget);

impl Budget {
    /// The clock starts now, and counts wall time.
    pub(crate) fn start(max_turns: u32, time: Duration) -> Self {
        let now = Instant::now();
        let clock = Clock {
            started: now,
            refunded: Duration::ZERO,
            refunded_until: now,
            open_calls: 0,
            waited: Duration::ZERO,
            waiting_since: now,
            charged: Duration::ZERO,
            inherited: Duration::ZERO,
            is_overdrawn: false,
        };
        Self {
            max_turns,
            time,
            includes_model: true,
            turns: AtomicU32::new(0),
            earlier_turns: 0,
            reserved_turns: AtomicU32::new(0),
            clock: Mutex::new(clock),
        }
    }

    /// A budget for a model that is not the agent's.
    pub(crate) fn without_time_limit(max_turns: u32) -> Self {
        Self::start(max_turns, Duration::from_secs(u32::MAX.into()))
    }

    pub(crate) fn including_model(self, includes_model: bool) -> Self {
        Self { includes_model, ..self }
    }

    /// Continues the count of a task's earlier steps, whose turns don't reduce this one's.
    pub(crate) fn after_steps(self, earlier_turns: u32) -> Self {
        let max_turns = self.max_turns.saturating_add(earlier_turns);
        Self { max_turns, earlier_turns, ..self }
            .after(Spent { turns: earlier_turns, time: Duration::ZERO })
    }

    /// The number of model replies in this step of the task.
    pub(crate) fn step_turns(&self) -> u32 {
        self.turns() - self.earlier_turns
    }

    /// What has been used so far, for a fork.
    pub(crate) fn spent(&self) -> Spent {
        Spent { turns: self.turns(), time: self.time.saturating_sub(self.time_left()) }
    }

    /// Continues from what another episode has used.
    pub(crate) fn after(self, spent: Spent) -> Self {
        self.clock.lock().unwrap().inherited = spent.time;
        Self { turns: spent.turns.into(), reserved_turns: spent.turns.into(), ..self }
    }

    /// The wall time since the start.
    pub(crate) fn elapsed(&self) -> Duration {
        self.clock.lock().unwrap().started.elapsed()
    }

    /// Returns the time that remains. An agent must stop when this is zero.
    pub fn time_left(&self) -> Duration {
        let free = self.free_time();
        let clock = self.clock.lock().unwrap();
        (self.time + free).saturating_sub(clock.started.elapsed() + clock.charged + clock.inherited)
    }

    /// The wall time with at least one model call open.
    pub(crate) fn model_time(&self) -> Duration {
        self.clock.lock().unwrap().model_time()
    }

    /// The wall time that has not counted against the budget, before any charge.
    pub(super) fn free_time(&self) -> Duration {
        let clock = self.clock.lock().unwrap();
        if self.includes_model { clock.refunded } else { clock.model_time() }
    }

    pub(crate) fn is_waiting_for_model(&self) -> bool {
        self.clock.lock().unwrap().open_calls > 0
    }

    pub(crate) fn wait_for_model(&self) -> ModelWait<'_> {
        let clock = &mut *self.clock.lock().unwrap();
        if clock.open_calls == 0 {
            clock.waiting_since = Instant::now();
        }
        clock.open_calls += 1;
        ModelWait(self)
    }

    /// Runs `work` in time that is never the agent's, even where waiting for the model is.
    pub(crate) async fn paused<T>(&self, work: impl Future<Output = T>) -> T {
        let (_wait, started) = (self.wait_for_model(), Instant::now());
        let result = work.await;
        self.refund(started, Instant::now());
        result
    }

    /// Refunds a span of time. Overlapping spans from concurrent calls are refunded once.
    pub(super) fn refund(&self, from: Instant, until: Instant) {
        let clock = &mut *self.clock.lock().unwrap();
        clock.refunded += until.saturating_duration_since(from.max(clock.refunded_until));
        clock.refunded_until = clock.refunded_until.max(until);
    }

    /// Charges part of the free time to the agent. The total never exceeds the wall time.
    pub(super) fn charge(&self, time: Duration) {
        let free = self.free_time();
        let clock = &mut *self.clock.lock().unwrap();
        clock.charged = free.min(clock.charged + time);
    }

    /// Charges for time in which the sandbox was computing during a model call.
    pub(crate) fn charge_computing(&self, time: Duration) {
        if !self.includes_model {
            self.charge(time);
        }
        if self.time_left().is_zero() {
            self.clock.lock().unwrap().is_overdrawn = true;
        }
    }

    /// Whether the sandbox was seen computing with no time left.
    pub(super) fn is_overdrawn(&self) -> bool {
        self.clock.lock().unwrap().is_overdrawn
    }

    /// Returns the number of model replies so far.
    pub fn turns(&self) -> u32 {
        self.turns.load(Ordering::Relaxed)
    }

    /// Counts a reply that the episode did not request.
    pub(super) fn spend_turn(&self) {
        self.reserved_turns.fetch_add(1, Ordering::Relaxed);
        self.turns.fetch_add(1, Ordering::Relaxed);
    }

    pub(super) fn reserve_turn(&self) -> Option<TurnPermit<'_>> {
        let one_more = |count: u32| (count < self.max_turns).then(|| count + 1);
        let reserved =
            self.reserved_turns.fetch_update(Ordering::Relaxed, Ordering::Relaxed, one_more);
        reserved.ok().map(|_| TurnPermit(self))
    }
}

impl Drop for ModelWait<'_> {
    fn drop(&mut self) {
        let clock = &mut *self.0.clock.lock().unwrap();
        clock.open_calls -= 1;
        if clock.open_calls == 0 {
            clock.waited += clock.waiting_since.elapsed();
        }
    }
}

impl TurnPermit<'_> {
    pub fn spend(self) {
        self.0.turns.fetch_add(1, Ordering::Relaxed);
        std::mem::forget(self);
    }
}

impl Drop for TurnPermit<'_> {
    fn drop(&mut self) {
        self.0.reserved_turns.fetch_sub(1, Ordering::Relaxed);
    }
}
