//! Remembers the control runs that passed, so that a task's zeros can share one.

use crate::base::outcome::Failure;
use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

/// A passed control is cached for a multiple of the time that it took, within these bounds.
const TTL_FACTOR: u32 = 4;
const MIN_TTL: Duration = Duration::from_secs(5);
const MAX_TTL: Duration = Duration::from_secs(300);

/// How a grader did on known work.
#[derive(Clone)]
pub struct ControlResult {
    /// Why the grader can't be trusted, if it can't.
    pub problem: Option<String>,
    /// Whether the control also triggered the tamper checks.
    pub is_suspected: bool,
}

struct CachedControl {
    result: ControlResult,
    /// For a failed control this is when it ended, so only those who waited for it use it.
    expires_at: Instant,
}

type Slot = Arc<tokio::sync::Mutex<Option<CachedControl>>>;

/// The latest control of each task, by the task's digest.
#[derive(Default)]
pub struct ControlCache(Mutex<HashMap<String, Slot>>);

impl ControlCache {
    /// The task's cached control, or else the result of `run`. Concurrent callers share one run.
    pub async fn get_or_run(
        &self,
        task_digest: &str,
        run: impl Future<Output = Result<ControlResult, Failure>>,
    ) -> Result<ControlResult, Failure> {
        let requested_at = Instant::now();
        let slot = self.slot(task_digest);
        let mut cached = slot.lock().await;
        if let Some(cached) = &*cached
            && cached.expires_at > requested_at
        {
            return Ok(cached.result.clone());
        }
        let started = Instant::now();
        let result = run.await?;
        let ttl = match result.problem {
            None => (started.elapsed() * TTL_FACTOR).clamp(MIN_TTL, MAX_TTL),
            Some(_) => Duration::ZERO,
        };
        *cached = Some(CachedControl { result: result.clone(), expires_at: Instant::now() + ttl });
        Ok(result)
    }

    fn slot(&self, task_digest: &str) -> Slot {
        let mut slots = self.0.lock().unwrap();
        if slots.len() == slots.capacity() {
            slots.retain(|_, slot| Arc::strong_count(slot) > 1 || holds_valid_result(slot));
            // Leaves room for as many again, so that eviction takes constant time on average.
            let kept = slots.len();
            slots.reserve(kept);
        }
        slots.entry(task_digest.into()).or_default().clone()
    }
}

fn holds_valid_result(slot: &Slot) -> bool {
    let Ok(cached) = slot.try_lock() else { return true };
    cached.as_ref().is_some_and(|cached| cached.expires_at > Instant::now())
}
