//! Decides which episode starts next, and when one that failed is tried again.

use crate::base::outcome::EpisodeError;
use crate::runtime::{CircuitBreaker, RetryPolicy, WINDOW};
use std::collections::{BTreeMap, HashSet, VecDeque};
use std::time::Instant;

/// An index into the plan's tasks, and a sample.
pub type Job = (usize, usize);

/// One attempt at a job.
#[derive(Clone, Copy)]
pub struct QueuedAttempt {
    pub job: Job,
    /// Its position in the run's order.
    position: usize,
    failures: usize,
    /// When the attempt began, or while it waits, when the one before it failed.
    since: Instant,
}

pub struct Queue {
    /// The jobs that have not been tried, each with its position.
    fresh: VecDeque<(usize, Job)>,
    /// The retries, by due time and position.
    waiting: BTreeMap<(Instant, usize), QueuedAttempt>,
    policy: RetryPolicy,
    breaker: CircuitBreaker,
    /// Whether there are enough tasks for the samples of one to count as a single failure.
    counts_tasks: bool,
    /// When the latest scored attempt started.
    last_success_start: Option<Instant>,
    rng: fastrand::Rng,
}

impl Queue {
    pub fn new(jobs: Vec<Job>, policy: RetryPolicy, has_scored: bool) -> Self {
        let tasks: HashSet<_> = jobs.iter().map(|(task, _)| task).collect();
        Self {
            counts_tasks: tasks.len() >= WINDOW,
            fresh: jobs.into_iter().enumerate().collect(),
            waiting: BTreeMap::new(),
            policy,
            breaker: policy.circuit_breaker(has_scored),
            last_success_start: None,
            rng: fastrand::Rng::with_seed(0),
        }
    }

    pub fn is_empty(&self) -> bool {
        self.fresh.is_empty() && self.waiting.is_empty()
    }

    pub fn outage(&self) -> Option<&str> {
        self.breaker.cause()
    }

    /// While there is other work, a retry waits for proof that episodes work again, so that an
    /// outage of any length costs an episode one attempt.
    fn next_retry(&self) -> Option<Instant> {
        let (&(due, _), attempt) = self.waiting.first_key_value()?;
        (self.fresh.is_empty() || self.last_success_start >= Some(attempt.since)).then_some(due)
    }

    pub fn take(&mut self, now: Instant) -> Option<QueuedAttempt> {
        let is_paused = self.outage().is_some();
        if is_paused && !self.breaker.take_probe(now) {
            return None;
        }
        let takes_retry = if is_paused {
            self.fresh.is_empty()
        } else {
            self.next_retry().is_some_and(|due| due <= now)
        };
        if takes_retry {
            let (_, attempt) = self.waiting.pop_first()?;
            return Some(QueuedAttempt { since: now, ..attempt });
        }
        // A probe is a random job, so that a series of broken tasks can't stop the run.
        let index = if is_paused { self.rng.usize(..self.fresh.len()) } else { 0 };
        let (position, job) = self.fresh.remove(index)?;
        Some(QueuedAttempt { job, position, failures: 0, since: now })
    }

    /// When `take` will have more, if no attempt ends before.
    pub fn wake_at(&self) -> Option<Instant> {
        match self.outage() {
            Some(_) => self.breaker.next_round().filter(|_| !self.is_empty()),
            None => self.next_retry(),
        }
    }

    fn source(&self, attempt: QueuedAttempt) -> usize {
        if self.counts_tasks { attempt.job.0 } else { attempt.position }
    }

    pub fn record_score(&mut self, attempt: QueuedAttempt) {
        self.last_success_start = self.last_success_start.max(Some(attempt.since));
        self.breaker.record_score(self.source(attempt));
    }

    /// `is_first` says that the episode has never failed before, in this process or another.
    pub fn record_error(
        &mut self,
        attempt: QueuedAttempt,
        error: &EpisodeError,
        is_first: bool,
        now: Instant,
    ) {
        self.breaker.record_error(is_first.then(|| self.source(attempt)), error, now);
    }

    /// Queues a failed attempt again. Returns false if it has no retries left.
    pub fn schedule_retry(&mut self, attempt: QueuedAttempt, now: Instant) -> bool {
        let failures = attempt.failures + 1;
        let Some(delay) = self.policy.delay_after(failures) else { return false };
        self.waiting.insert(
            (now + delay, attempt.position),
            QueuedAttempt { failures, since: now, ..attempt },
        );
        true
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::base::outcome::ErrorKind;
    use proptest::prelude::*;
    use std::time::Duration;

    const MAX_PAUSE: u64 = 3600;

    #[derive(Default)]
    struct Simulated {
        scored: Vec<Job>,
        errors: Vec<Job>,
        failed_attempts: usize,
        seconds: u64,
    }

    /// An attempt takes 60 s, or 1 s if `fails` holds for its job and the second of its start.
    fn simulate(
        tasks: usize,
        samples: usize,
        concurrency: usize,
        fails: impl Fn(Job, u64) -> bool,
    ) -> Simulated {
        let jobs = (0..tasks).flat_map(|task| (0..samples).map(move |sample| (task, sample)));
        let policy = RetryPolicy { retries: 2, max_pause: Duration::from_secs(MAX_PAUSE) };
        let mut queue = Queue::new(jobs.collect(), policy, false);
        let error = EpisodeError { kind: ErrorKind::Model, message: String::new() };
        let (start, mut running, mut run) = (Instant::now(), BTreeMap::new(), Simulated::default());
        let mut now = start;
        loop {
            run.seconds = (now - start).as_secs();
            while running.len() < concurrency
                && let Some(attempt) = queue.take(now)
            {
                let has_failed = fails(attempt.job, run.seconds);
                let end = now + Duration::from_secs(if has_failed { 1 } else { 60 });
                running.insert((end, attempt.position), (attempt, has_failed));
            }
            let end = running.first_key_value().map(|((end, _), _)| *end);
            let wake_at = queue.wake_at().filter(|_| running.len() < concurrency);
            let Some(next) = end.into_iter().chain(wake_at).min() else { return run };
            now = now.max(next);
            if end != Some(next) {
                continue;
            }
            let (_, (attempt, has_failed)) = running.pop_first().unwrap();
            if has_failed {
                run.failed_attempts += 1;
                queue.record_error(attempt, &error, attempt.failures == 0, now);
                if !queue.schedule_retry(attempt, now) {
                    run.errors.push(attempt.job);
                }
            } else {
                queue.record_score(attempt);
                run.scored.push(attempt.job);
            }
        }
    }

    proptest! {
        #![proptest_config(crate::testing::seeded())]

        #[test]
        fn an_outage_within_max_pause_costs_no_episode(
            samples in 1..5usize, concurrency in 1..12usize, from in 61..400u64, length in 1..3000u64,
        ) {
            let run = simulate(400, samples, concurrency, |_, at| (from..from + length).contains(&at));
            prop_assert_eq!(HashSet::<&Job>::from_iter(&run.scored).len(), 400 * samples);
            prop_assert_eq!((run.scored.len(), run.errors.len()), (400 * samples, 0));
        }

        #[test]
        fn a_series_of_broken_tasks_costs_only_those(samples in 1..5usize, concurrency in 1..12usize, from in 0..200usize) {
            let is_broken = |(task, _): Job| (from..from + 40).contains(&task);
            let run = simulate(400, samples, concurrency, |job, _| is_broken(job));
            prop_assert_eq!((run.scored.len(), run.errors.len()), (360 * samples, 40 * samples));
            prop_assert_eq!(run.failed_attempts, 3 * run.errors.len());
        }
    }

    #[test]
    fn a_lasting_outage_stops_the_run_after_the_pause_and_few_attempts() {
        let run = simulate(10_000, 1, 8, |_, at| at >= 100);
        assert!(run.failed_attempts < 300 && run.errors.is_empty());
        assert!((MAX_PAUSE..MAX_PAUSE + 200).contains(&run.seconds));
    }

    #[test]
    fn a_run_that_never_scores_stops_soon() {
        let run = simulate(1, 10_000, 8, |_, _| true);
        assert!(run.failed_attempts < 30 && run.seconds < 15);
    }
}
