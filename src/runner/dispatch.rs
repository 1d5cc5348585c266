//! Starts a run's attempts as the queue and the cost limit allow, and emits their results.

use super::active_run::{ActiveRun, DispatchOutcome, EarlyStop, EventSink};
use super::attempt::{Attempt, RetryScope};
use super::cost::CostTracker;
use super::fan_out::{JobSource, drain};
use super::queue::{Job, Queue, QueuedAttempt};
use super::resume::ResumeState;
use crate::base::outcome::Failure;
use crate::base::text;
use crate::episode::Episode;
use crate::results::{self, EpisodeResult, Event};
use futures_util::future::BoxFuture;
use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;
use std::time::Instant;
use tokio_util::sync::CancellationToken;

/// Further retries are logged only with `--verbose`.
const MAX_RETRIES_LOGGED: usize = 10;

/// Makes a job's first attempt. Retries are the same for every caller.
pub type FirstAttempt<'a> = dyn FnMut(Job) -> BoxFuture<'static, Result<JobOutcome, Failure>> + 'a;

pub enum JobOutcome {
    Ran(Attempt),
    /// A stored result that was not graded again, and so says nothing about an outage.
    Copied(EpisodeResult),
}

struct Dispatcher<'a, 'b> {
    first_attempt: &'a mut FirstAttempt<'a>,
    run: &'a Arc<ActiveRun>,
    emit: &'a mut EventSink<'b>,
    queue: Queue,
    costs: CostTracker,
    /// The stored error of each episode that will be retried.
    errors: HashMap<Job, Arc<EpisodeResult>>,
    /// The episodes that have started and not ended. They may have a result on disk.
    unfinished: BTreeSet<Job>,
    held: Option<Box<Episode>>,
    ended: usize,
    retries: usize,
}

pub async fn dispatch<'a>(
    run: &'a Arc<ActiveRun>,
    jobs: Vec<Job>,
    first_attempt: &'a mut FirstAttempt<'a>,
    mut resumed: ResumeState,
    costs: CostTracker,
    emit: &'a mut EventSink<'_>,
    cancel: &CancellationToken,
) -> anyhow::Result<DispatchOutcome> {
    let has_scored = !resumed.scored.is_empty();
    drop(resumed.scored);
    if has_scored {
        results::result_files(run.dir.path(), |result| match result.error {
            None => Ok(emit(Event::Kept(&result))?),
            Some(_) => Ok(()),
        })?;
    }
    let mut errors = HashMap::new();
    for &(task, sample) in &jobs {
        if let Some(error) = resumed.errors.remove(&(run.plan.tasks[task].id.clone(), sample)) {
            errors.insert((task, sample), Arc::new(error));
        }
    }
    for not_selected in resumed.errors.values() {
        emit(Event::Kept(not_selected))?;
    }

    let planned = jobs.len();
    let mut dispatcher = Dispatcher {
        first_attempt,
        run,
        emit,
        queue: Queue::new(jobs, run.runtime.retry_policy, has_scored),
        costs,
        unfinished: errors.keys().copied().collect(),
        errors,
        held: None,
        ended: 0,
        retries: 0,
    };
    let failure = drain(&mut dispatcher, run.config.pool.size(), cancel).await.err();
    dispatcher.keep_unfinished_results()?;
    Ok(DispatchOutcome {
        pending: planned - dispatcher.ended,
        failure,
        early_stop: dispatcher.early_stop(),
        held: dispatcher.held,
    })
}

impl Dispatcher<'_, '_> {
    /// Returns the result if it is final. Otherwise the episode has been queued for a retry.
    fn settle(
        &mut self,
        queued: QueuedAttempt,
        attempt: Attempt,
    ) -> Result<Option<EpisodeResult>, Failure> {
        let Attempt { result, retry, held } = attempt;
        if held.is_some() {
            self.held = held;
        }
        let previous = self.errors.remove(&queued.job);
        self.costs.replace(previous.as_deref(), &result);
        let Some(error) = &result.error else {
            self.queue.record_score(queued);
            return Ok(Some(result));
        };
        let now = Instant::now();
        self.queue.record_error(queued, error, previous.is_none(), now);
        if retry.is_none() || !self.queue.schedule_retry(queued, now) {
            return Ok(Some(result));
        }
        if retry == Some(RetryScope::WholeEpisode) {
            self.held = None;
        }
        let id = &result.id;
        self.log_retry(&format!(
            "{} (sample {}) will be tried again: {error}",
            id.task_id, id.sample_index
        ));
        self.run.runtime.pool.add_expected();
        self.run.dir.write_result(&result)?;
        self.errors.insert(queued.job, Arc::new(result));
        Ok(None)
    }

    fn log_retry(&mut self, message: &str) {
        self.retries += 1;
        if self.retries <= MAX_RETRIES_LOGGED {
            tracing::info!("{}", text::one_line(message));
        } else {
            tracing::debug!("{}", text::one_line(message));
        }
    }

    /// An episode that was waiting for a retry when the run stopped keeps its last error.
    fn keep_unfinished_results(&mut self) -> anyhow::Result<()> {
        for &(task, sample) in &self.unfinished {
            if let Some(result) = self.run.dir.result(&self.run.plan.tasks[task].id, sample)? {
                (self.emit)(Event::Kept(&result))?;
                self.ended += 1;
            }
        }
        Ok(())
    }

    fn early_stop(&self) -> Option<EarlyStop> {
        if self.queue.is_empty() {
            return None;
        }
        match self.costs.exceeded() {
            Some(why) => Some(EarlyStop::Cost(why)),
            None => self.queue.outage().map(|cause| EarlyStop::Outage(cause.into())),
        }
    }
}

impl JobSource for Dispatcher<'_, '_> {
    type Output = (QueuedAttempt, JobOutcome);
    type Job = BoxFuture<'static, Result<Self::Output, Failure>>;

    fn next(&mut self) -> Option<Self::Job> {
        if self.costs.exceeded().is_some() {
            return None;
        }
        let queued = self.queue.take(Instant::now())?;
        self.unfinished.insert(queued.job);
        let running = match self.errors.get(&queued.job) {
            Some(error) => attempt(self.run.clone(), queued.job, Some(error.clone())),
            None => (self.first_attempt)(queued.job),
        };
        Some(Box::pin(async move { Ok((queued, running.await?)) }))
    }

    fn wake_at(&self) -> Option<Instant> {
        if self.costs.exceeded().is_some() { None } else { self.queue.wake_at() }
    }

    fn on_output(&mut self, (queued, outcome): Self::Output) -> Result<(), Failure> {
        let result = match outcome {
            JobOutcome::Ran(attempt) => self.settle(queued, attempt)?,
            JobOutcome::Copied(result) => Some(result),
        };
        if let Some(result) = result {
            (self.emit)(Event::Ended(&result))?;
            self.unfinished.remove(&queued.job);
            self.ended += 1;
        }
        Ok(())
    }
}

/// `previous_error` is the episode's stored result, if this is a retry.
pub fn attempt(
    run: Arc<ActiveRun>,
    (task, sample): Job,
    previous_error: Option<Arc<EpisodeResult>>,
) -> BoxFuture<'static, Result<JobOutcome, Failure>> {
    Box::pin(async move {
        let attempter = run.attempter(&run.plan.tasks[task], sample)?;
        Ok(JobOutcome::Ran(attempter.attempt(previous_error.as_deref()).await?))
    })
}
