//! Decides which episode starts next, and when one that failed is tried again.

use super::circuit_breaker::{CircuitBreaker, WINDOW};
use super::retry::RetryPolicy;
use crate::base::outcome::EpisodeError;
use std::collections::{BTreeMap, HashSet, VecDeque};
use std::time::Instant;

/// An index into the plan's tasks, and a sample.
pub type Job = (usize, usize);

/// One attempt at a job.
#[derive(Clone, Copy)]
pub struct Ticket {
    pub job: Job,
    /// Its place in the run's order.
    place: usize,
    failures: usize,
    /// When the attempt began, or while it waits, when the one before it failed.
    since: Instant,
}

pub struct Queue {
    /// Each with its place.
    fresh: VecDeque<(usize, Job)>,
    /// By when each is due, and its place.
    waiting: BTreeMap<(Instant, usize), Ticket>,
    policy: RetryPolicy,
    breaker: CircuitBreaker,
    /// Whether there are enough tasks for the samples of one to count as a single failure.
    weighs_tasks: bool,
    /// When the latest attempt to be scored had begun.
    worked_at: Option<Instant>,
    probes: usize,
}

impl Queue {
    pub fn new(jobs: Vec<Job>, policy: RetryPolicy, has_scored: bool) -> Self {
        let tasks: HashSet<_> = jobs.iter().map(|(task, _)| task).collect();
        Self {
            weighs_tasks: tasks.len() >= WINDOW,
            fresh: jobs.into_iter().enumerate().collect(),
            waiting: BTreeMap::new(),
            policy,
            breaker: policy.circuit_breaker(has_scored),
            worked_at: None,
            probes: 0,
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
        let (&(due, _), ticket) = self.waiting.first_key_value()?;
        (self.fresh.is_empty() || self.worked_at >= Some(ticket.since)).then_some(due)
    }

    pub fn take(&mut self, now: Instant) -> Option<Ticket> {
        let is_paused = self.outage().is_some();
        if is_paused && !self.breaker.take_probe(now) {
            return None;
        }
        let takes_retry = match is_paused {
            true => self.fresh.is_empty(),
            false => self.next_retry().is_some_and(|due| due <= now),
        };
        if takes_retry {
            return self.waiting.pop_first().map(|(_, ticket)| Ticket { since: now, ..ticket });
        }
        let index = if is_paused { self.next_probe() } else { 0 };
        self.fresh.remove(index).map(|(place, job)| Ticket { job, place, failures: 0, since: now })
    }

    /// Probes are spread over what is left, so that a stretch of broken tasks can't stop the run.
    fn next_probe(&mut self) -> usize {
        self.probes += 1;
        let fraction = (self.probes as f64 * std::f64::consts::GOLDEN_RATIO).fract();
        (fraction * self.fresh.len() as f64) as usize
    }

    /// When `take` will have more, if no attempt ends before.
    pub fn wake_at(&self) -> Option<Instant> {
        match self.outage() {
            Some(_) => self.breaker.next_round().filter(|_| !self.is_empty()),
            None => self.next_retry(),
        }
    }

    fn source(&self, ticket: Ticket) -> usize {
        if self.weighs_tasks { ticket.job.0 } else { ticket.place }
    }

    pub fn note_score(&mut self, ticket: Ticket) {
        self.worked_at = self.worked_at.max(Some(ticket.since));
        self.breaker.note_score(self.source(ticket));
    }

    /// `is_first` says that the episode has never failed before, in this process or another.
    pub fn note_error(
        &mut self,
        ticket: Ticket,
        error: &EpisodeError,
        is_first: bool,
        now: Instant,
    ) {
        self.breaker.note_error(is_first.then(|| self.source(ticket)), error, now);
    }

    /// Takes a failed attempt back, unless its retries are spent.
    pub fn put_back(&mut self, ticket: Ticket, now: Instant) -> bool {
        let failures = ticket.failures + 1;
        let Some(delay) = self.policy.delay_after(failures) else { return false };
        self.waiting.insert((now + delay, ticket.place), Ticket { failures, since: now, ..ticket });
        true
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::base::outcome::ErrorKind;
    use proptest::prelude::*;
    use std::time::Duration;

    const TIMEOUT: u64 = 3600;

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
        width: usize,
        fails: impl Fn(Job, u64) -> bool,
    ) -> Simulated {
        let jobs = (0..tasks).flat_map(|task| (0..samples).map(move |sample| (task, sample)));
        let policy = RetryPolicy { retries: 2, max_pause: Duration::from_secs(TIMEOUT) };
        let mut queue = Queue::new(jobs.collect(), policy, false);
        let error = EpisodeError { kind: ErrorKind::Model, message: String::new() };
        let (start, mut running, mut run) = (Instant::now(), BTreeMap::new(), Simulated::default());
        let mut now = start;
        loop {
            run.seconds = (now - start).as_secs();
            while running.len() < width
                && let Some(ticket) = queue.take(now)
            {
                let has_failed = fails(ticket.job, run.seconds);
                let end = now + Duration::from_secs(if has_failed { 1 } else { 60 });
                running.insert((end, ticket.place), (ticket, has_failed));
            }
            let end = running.first_key_value().map(|((end, _), _)| *end);
            let wake_at = queue.wake_at().filter(|_| running.len() < width);
            let Some(next) = end.into_iter().chain(wake_at).min() else { return run };
            now = now.max(next);
            match (end == Some(next)).then(|| running.pop_first().unwrap().1) {
                None => {}
                Some((ticket, false)) => {
                    queue.note_score(ticket);
                    run.scored.push(ticket.job);
                }
                Some((ticket, true)) => {
                    run.failed_attempts += 1;
                    queue.note_error(ticket, &error, ticket.failures == 0, now);
                    run.errors.extend((!queue.put_back(ticket, now)).then_some(ticket.job));
                }
            }
        }
    }

    proptest! {
        #![proptest_config(crate::testing::seeded())]

        #[test]
        fn an_outage_within_the_timeout_costs_no_episode(
            samples in 1..5usize, width in 1..12usize, from in 61..400u64, length in 1..3000u64,
        ) {
            let run = simulate(400, samples, width, |_, at| (from..from + length).contains(&at));
            prop_assert_eq!(HashSet::<&Job>::from_iter(&run.scored).len(), 400 * samples);
            prop_assert_eq!((run.scored.len(), run.errors.len()), (400 * samples, 0));
        }

        #[test]
        fn a_stretch_of_broken_tasks_costs_only_those(samples in 1..5usize, width in 1..12usize, from in 0..200usize) {
            let is_broken = |(task, _): Job| (from..from + 40).contains(&task);
            let run = simulate(400, samples, width, |job, _| is_broken(job));
            prop_assert_eq!((run.scored.len(), run.errors.len()), (360 * samples, 40 * samples));
            prop_assert_eq!(run.failed_attempts, 3 * run.errors.len());
        }
    }

    #[test]
    fn a_lasting_outage_stops_the_run_with_little_spent_and_soon_if_nothing_ever_worked() {
        let late = simulate(10_000, 1, 8, |_, at| at >= 100);
        assert!(late.failed_attempts < 300 && late.errors.is_empty());
        assert!((TIMEOUT..TIMEOUT + 200).contains(&late.seconds));
        let at_once = simulate(1, 10_000, 8, |_, _| true);
        assert!(at_once.failed_attempts < 30 && at_once.seconds < 15);
    }
}
