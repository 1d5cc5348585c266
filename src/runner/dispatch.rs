//! Starts a run's attempts as the queue and the budget allow, and announces their results.

use super::fan_out::{Feed, drain};
use super::queue::{Job, Queue, Ticket};
use super::resume::Earlier;
use super::retry::RetryPolicy;
use super::session::{Announce, EarlyStop, Played, Session};
use super::spending::Spending;
use crate::base::outcome::Failure;
use crate::base::text;
use crate::results::{self, EpisodeResult, Event};
use futures_util::future::BoxFuture;
use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;
use std::time::Instant;
use tokio_util::sync::CancellationToken;

/// Past this many, retries are mentioned only with `--verbose`.
const MAX_RETRIES_SHOWN: usize = 10;

/// Makes a job's first attempt. Retries are the same for every caller.
pub type FirstAttempt<'a> = dyn FnMut(Job) -> BoxFuture<'static, Result<Attempted, Failure>> + 'a;

pub enum Attempted {
    Ran {
        result: EpisodeResult,
        is_worth_retrying: bool,
    },
    /// Nothing was run, so it says nothing about an outage.
    Copied(EpisodeResult),
}

struct Dispatch<'a, 'b> {
    first_attempt: &'a mut FirstAttempt<'a>,
    session: &'a Arc<Session>,
    announce: &'a mut Announce<'b>,
    queue: Queue,
    spending: Spending,
    /// The stored error of each episode that is to be tried again.
    errors: HashMap<Job, Arc<EpisodeResult>>,
    /// The episodes that have not ended, and may yet have a result on disk.
    open: BTreeSet<Job>,
    ended: usize,
    retried: usize,
}

pub async fn dispatch<'a>(
    session: &'a Arc<Session>,
    jobs: Vec<Job>,
    first_attempt: &'a mut FirstAttempt<'a>,
    mut earlier: Earlier,
    spending: Spending,
    announce: &'a mut Announce<'_>,
    cancel: &CancellationToken,
) -> anyhow::Result<Played> {
    let Session { config, plan, dir, .. } = &**session;
    let has_scored = !std::mem::take(&mut earlier.scored).is_empty();
    if has_scored {
        results::result_files(dir.path(), |result| match result.error {
            None => Ok(announce(Event::Kept(&result))?),
            Some(_) => Ok(()),
        })?;
    }
    let stored_error = |&(task, sample): &Job| {
        let error = earlier.errors.remove(&(plan.tasks[task].id.clone(), sample))?;
        Some(((task, sample), Arc::new(error)))
    };
    let errors: HashMap<_, _> = jobs.iter().filter_map(stored_error).collect();
    earlier.errors.values().try_for_each(|unchosen| announce(Event::Kept(unchosen)))?;

    let planned = jobs.len();
    let queue = Queue::new(jobs, RetryPolicy::new(&config.run), has_scored);
    let open = errors.keys().copied().collect();
    let mut dispatch = Dispatch {
        first_attempt,
        session,
        announce,
        queue,
        spending,
        errors,
        open,
        ended: 0,
        retried: 0,
    };
    let failure = drain(&mut dispatch, config.pool.size(), cancel).await.err();

    let Dispatch { announce, queue, spending, open, mut ended, .. } = dispatch;
    for (task, sample) in open {
        if let Some(result) = dir.result(&plan.tasks[task].id, sample)? {
            announce(Event::Kept(&result))?;
            ended += 1;
        }
    }
    let outage = queue.outage().map(|cause| EarlyStop::Outage(cause.into()));
    let halt = spending.objection().map(EarlyStop::Cost).or(outage).filter(|_| !queue.is_empty());
    Ok(Played { pending: planned - ended, failure, halt })
}

impl Feed for Dispatch<'_, '_> {
    type Ended = (Ticket, Attempted);
    type Job = BoxFuture<'static, Result<Self::Ended, Failure>>;

    fn next(&mut self) -> Option<Self::Job> {
        if self.spending.objection().is_some() {
            return None;
        }
        let ticket = self.queue.take(Instant::now())?;
        self.open.insert(ticket.job);
        let attempted = match self.errors.get(&ticket.job) {
            Some(error) => attempt(self.session.clone(), ticket.job, Some(error.clone())),
            None => (self.first_attempt)(ticket.job),
        };
        Some(Box::pin(async move { Ok((ticket, attempted.await?)) }))
    }

    fn wake_at(&self) -> Option<Instant> {
        self.queue.wake_at().filter(|_| self.spending.objection().is_none())
    }

    fn gather(&mut self, (ticket, attempted): Self::Ended) -> Result<(), Failure> {
        let (result, is_worth_retrying) = match attempted {
            Attempted::Ran { result, is_worth_retrying } => (result, is_worth_retrying),
            Attempted::Copied(result) => return self.end(ticket.job, &result),
        };
        let now = Instant::now();
        let before = self.errors.remove(&ticket.job);
        self.spending.replace(before.as_deref(), &result);
        match &result.error {
            None => self.queue.note_score(ticket),
            Some(error) => {
                self.queue.note_error(ticket, error, before.is_none(), now);
                if is_worth_retrying && self.queue.put_back(ticket, now) {
                    let id = &result.id;
                    self.mention(&format!(
                        "{} (sample {}) will be tried again: {error}",
                        id.task_id, id.sample_index
                    ));
                    self.session.venue.stage.pool.expect_another();
                    self.session.dir.write_result(&result)?;
                    self.errors.insert(ticket.job, Arc::new(result));
                    return Ok(());
                }
            }
        }
        self.end(ticket.job, &result)
    }
}

impl Dispatch<'_, '_> {
    fn end(&mut self, job: Job, result: &EpisodeResult) -> Result<(), Failure> {
        (self.announce)(Event::Ended(result))?;
        self.open.remove(&job);
        self.ended += 1;
        Ok(())
    }

    fn mention(&mut self, retry: &str) {
        self.retried += 1;
        match self.retried <= MAX_RETRIES_SHOWN {
            true => tracing::info!("{}", text::one_line(retry)),
            false => tracing::debug!("{}", text::one_line(retry)),
        }
    }
}

/// `error` is the episode's stored result, if this is a retry.
pub fn attempt(
    session: Arc<Session>,
    (task, sample): Job,
    error: Option<Arc<EpisodeResult>>,
) -> BoxFuture<'static, Result<Attempted, Failure>> {
    Box::pin(async move {
        let task = &session.plan.tasks[task];
        let config = session.plan.build(&session.config, task)?;
        let dir = results::episode_dir(session.dir.path(), &task.id, sample);
        let attempts = session.attempts(task, sample, &config, &dir);
        let result = attempts.attempt(error.as_deref()).await?;
        Ok(Attempted::Ran { is_worth_retrying: attempts.is_worth_retrying(&result), result })
    })
}
