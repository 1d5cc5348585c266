//! What an agent may spend: turns and time.

use std::sync::Mutex;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::{Duration, Instant};

/// The `max_turns` of a family that has no cap.
pub const NO_TURN_CAP: u32 = 1_000_000_000;

pub struct Budget {
    pub max_turns: u32,
    pub time: Duration,
    turns: AtomicU32,
    /// Those spent, and those under way.
    claimed_turns: AtomicU32,
    clock: Mutex<Clock>,
}

struct Clock {
    deadline: Instant,
    refunded_until: Instant,
}

/// A turn under way. It is given back unless it is spent.
pub(super) struct Claim<'a>(&'a Budget);

impl Budget {
    /// The clock starts now.
    pub fn start(max_turns: u32, time: Duration) -> Self {
        let now = Instant::now();
        Self {
            max_turns,
            time,
            turns: AtomicU32::new(0),
            claimed_turns: AtomicU32::new(0),
            clock: Mutex::new(Clock { deadline: now + time, refunded_until: now }),
        }
    }

    pub fn time_left(&self) -> Duration {
        self.clock.lock().unwrap().deadline.saturating_duration_since(Instant::now())
    }

    /// Gives back a span that is not the agent's, once, however many calls waited through it.
    pub(super) fn refund(&self, from: Instant, until: Instant) {
        let clock = &mut *self.clock.lock().unwrap();
        clock.deadline += until.saturating_duration_since(from.max(clock.refunded_until));
        clock.refunded_until = clock.refunded_until.max(until);
    }

    pub fn turns(&self) -> u32 {
        self.turns.load(Ordering::Relaxed)
    }

    pub(super) fn claim_turn(&self) -> Option<Claim<'_>> {
        let one_more = |count: u32| (count < self.max_turns).then(|| count + 1);
        let claimed =
            self.claimed_turns.fetch_update(Ordering::Relaxed, Ordering::Relaxed, one_more);
        claimed.ok().map(|_| Claim(self))
    }
}

impl Claim<'_> {
    pub fn spend(self) {
        self.0.turns.fetch_add(1, Ordering::Relaxed);
        std::mem::forget(self);
    }
}

impl Drop for Claim<'_> {
    fn drop(&mut self) {
        self.0.claimed_turns.fetch_sub(1, Ordering::Relaxed);
    }
}
