//! What an agent may spend: turns and time.

use std::sync::Mutex;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::{Duration, Instant};

pub struct Budget {
    pub max_turns: u32,
    pub time: Duration,
    turns: AtomicU32,
    deadline: Mutex<Instant>,
}

impl Budget {
    /// The clock starts now.
    pub fn start(max_turns: u32, time: Duration) -> Self {
        Self {
            max_turns,
            time,
            turns: AtomicU32::new(0),
            deadline: Mutex::new(Instant::now() + time),
        }
    }

    pub fn time_left(&self) -> Duration {
        self.deadline.lock().unwrap().saturating_duration_since(Instant::now())
    }

    /// Gives back time that went on something other than the agent's work.
    pub fn refund(&self, time: Duration) {
        *self.deadline.lock().unwrap() += time;
    }

    pub fn turns(&self) -> u32 {
        self.turns.load(Ordering::Relaxed)
    }

    pub(super) fn spend_turn(&self) {
        self.turns.fetch_add(1, Ordering::Relaxed);
    }
}
