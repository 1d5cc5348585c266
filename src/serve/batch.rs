//! The episodes of one `/v1/rollouts` or `/v1/grade` request, and how each waits for its turn.

use super::breakers::Breaker;
use super::error::{ApiError, Code};
use super::job::Job;
use super::service::Service;
use super::slots::{Slots, Turn};
use crate::base::outcome::{EpisodeError, ErrorKind};
use crate::base::text;
use crate::config::TaskConfig;
use crate::results::EpisodeResult;
use crate::runtime::{Requirements, WINDOW};
use anyhow::Result;
use bytes::Bytes;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Arc;
use std::time::Instant;
use tokio::sync::{OwnedSemaphorePermit, SemaphorePermit};

const MAX_ROWS_NAMED: usize = 20;

/// What the episodes of an accepted request share.
pub struct Batch {
    service: Arc<Service>,
    slots: Arc<Slots>,
    turn: Turn,
    rows: usize,
}

impl Batch {
    pub fn new(service: &Arc<Service>, slots: &Arc<Slots>, rows: usize) -> Arc<Self> {
        Arc::new(Self {
            service: service.clone(),
            slots: slots.clone(),
            turn: Turn::default(),
            rows,
        })
    }
}

impl Drop for Batch {
    fn drop(&mut self) {
        self.service.tool_calls.conclude();
    }
}

/// Checks every entry of the list `key`. One bad entry rejects the request.
pub fn check_all<T, C>(
    key: &str,
    entries: Vec<T>,
    mut check: impl FnMut(usize, T) -> Result<C>,
) -> Result<Vec<C>, ApiError> {
    if entries.is_empty() {
        return Err(Code::BadRequest.with(format_args!("`{key}`: the list is empty")));
    }
    let (mut checked, mut problems) = (Vec::new(), Vec::new());
    for (index, entry) in entries.into_iter().enumerate() {
        match check(index, entry) {
            Ok(entry) => checked.push(entry),
            Err(error) => problems.push(format!("{key}[{index}]: {error:#}")),
        }
    }
    if problems.is_empty() {
        return Ok(checked);
    }
    let count = text::pluralize(problems.len(), "bad row");
    problems.truncate(MAX_ROWS_NAMED);
    Err(Code::BadRequest.with(format_args!("{count}, so nothing was run: {}", problems.join("; "))))
}

/// What a row's episodes depend on.
pub struct Dependencies {
    /// The origin of the model's endpoint, if there is one.
    pub server: String,
    breakers: Vec<Arc<Breaker>>,
}

impl Dependencies {
    /// `model` identifies the endpoint, if the task uses one.
    pub fn of(service: &Service, task: &TaskConfig, model: Option<String>) -> Self {
        let Requirements { uses_judge, uses_user, specs, providers, .. } = Requirements::of(task);
        let names = [
            (ErrorKind::Model, model),
            (ErrorKind::Sandbox, specs.map(|[spec, _]| format!("{providers:?} {}", spec.image))),
            (ErrorKind::Judge, uses_judge.then(String::new)),
            (ErrorKind::User, uses_user.then(String::new)),
        ];
        let breaker = |(kind, name): (_, Option<_>)| Some(service.breakers.get(kind, name?));
        Self { server: String::new(), breakers: names.into_iter().filter_map(breaker).collect() }
    }
}

pub struct QueuedJob {
    pub job: Job,
    pub batch: Arc<Batch>,
    pub dependencies: Arc<Dependencies>,
    pub queue_slot: OwnedSemaphorePermit,
}

impl QueuedJob {
    /// Returns the response line, and the queue slot, which is held until the line is sent.
    pub async fn run(self) -> (Bytes, OwnedSemaphorePermit) {
        let result = self.attempt_with_retries().await;
        (self.job.finish(result).await, self.queue_slot)
    }

    async fn attempt_with_retries(&self) -> EpisodeResult {
        let (breakers, source) = (&self.dependencies.breakers, self.source());
        let (queued_at, mut failures) = (Instant::now(), 0);
        let mut last: Option<Box<EpisodeResult>> = None;
        loop {
            let slot = match self.wait_for_slot(queued_at).await {
                Ok(slot) => slot,
                Err(error) => return last.map_or_else(|| self.job.failed(error), |last| *last),
            };
            let running: Vec<_> = breakers.iter().map(|breaker| breaker.start()).collect();
            let (result, may_retry) = self.job.attempt(last.as_deref(), None).await;
            for attempt in running {
                attempt.finish(source, result.error.as_ref(), failures == 0);
            }
            drop(slot);

            failures += 1;
            if !may_retry || !self.job.prepare_retry(&result, failures).await {
                return result;
            }
            last = Some(Box::new(result));
        }
    }

    /// What a circuit breaker counts once. As in a run, that is the task if there are many.
    fn source(&self) -> usize {
        let sample = (self.batch.rows < WINDOW).then_some(self.job.id.sample_index);
        let mut hasher = DefaultHasher::new();
        (&self.job.group.stored_id, sample).hash(&mut hasher);
        hasher.finish() as usize
    }

    /// A paused job holds no slot, so that it delays no other.
    async fn wait_for_slot(&self, queued_at: Instant) -> Result<SemaphorePermit<'_>, EpisodeError> {
        let Batch { service, slots, turn, .. } = &*self.batch;
        let Dependencies { breakers, server } = &*self.dependencies;
        let mut is_probe = vec![false; breakers.len()];
        loop {
            let slot = slots.acquire(server, turn).await;
            let blocks = |index: &usize| !is_probe[*index] && breakers[*index].is_open();
            let Some(open) = (0..breakers.len()).find(blocks) else { return Ok(slot) };
            drop(slot);
            is_probe[open] = breakers[open].wait(queued_at, &service.shutdown.drain).await?;
        }
    }
}
