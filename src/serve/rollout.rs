//! One sample of a request, from waiting for a slot to its line of the response.

use super::breakers::Breaker;
use super::request::{Extra, Request};
use super::service::Service;
use super::store::{EpisodeDir, GroupDir};
use crate::base::episode_outcome::{AgentPhase, EpisodeOutcome, PhaseTimes};
use crate::base::outcome::{EpisodeError, ErrorKind, Failure};
use crate::base::text;
use crate::episode::EpisodeSpec;
use crate::model::tokens::{self, Sequence};
use crate::model::{Endpoint, trace};
use crate::results::{EpisodeId, EpisodeResult};
use crate::runner::{Attempt, Attempter};
use crate::runtime::{Requirements, WINDOW};
use serde::Serialize;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Instant;
use tokio::sync::{OwnedSemaphorePermit, SemaphorePermit};

/// An accepted request.
pub struct Batch {
    pub service: Arc<Service>,
    pub request: Request,
    pub rows: Vec<CheckedRow>,
}

impl Drop for Batch {
    fn drop(&mut self) {
        self.service.tool_calls.conclude();
    }
}

pub struct CheckedRow {
    pub task_id: String,
    pub family: String,
    pub digest: String,
    pub warnings: Vec<String>,
    pub endpoint: Option<Arc<Endpoint>>,
    /// The endpoint's origin.
    pub server: String,
    pub(super) breakers: Vec<Arc<Breaker>>,
}

pub struct Rollout {
    pub batch: Arc<Batch>,
    pub row: usize,
    pub sample: usize,
    pub group: Arc<GroupDir>,
    pub queue_slot: OwnedSemaphorePermit,
}

#[derive(Serialize)]
struct Line<'a> {
    valid: bool,
    #[serde(flatten)]
    result: EpisodeResult,
    #[serde(skip_serializing_if = "Option::is_none")]
    #[serde(rename = "folder")]
    dir: Option<String>,
    #[serde(skip_serializing_if = "<[_]>::is_empty")]
    warnings: &'a [String],
    #[serde(flatten)]
    extras: Extras,
}

#[derive(Default, Serialize)]
struct Extras {
    #[serde(skip_serializing_if = "Option::is_none")]
    sequences: Option<Vec<Sequence>>,
    /// Why there are no sequences.
    #[serde(skip_serializing_if = "Option::is_none")]
    sequences_error: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    calls: Option<Vec<tokens::AnsweredCall>>,
}

/// Whether the episode's last model call was refused.
fn ended_on_model_error(dir: &Path) -> bool {
    let calls = trace::read(&dir.join(trace::FILE_NAME)).into_iter().flatten();
    let status = calls.map_while(Result::ok).last().and_then(|call| call.result.status);
    status.is_some_and(|status| status >= 300)
}

/// A failure that would stop a run is only this sample's error, since the next request may differ.
fn error_of(failure: Failure, dir: &Path) -> EpisodeError {
    let kind = match failure {
        Failure::Episode(error) => return error,
        // The server refused the key, the model's name or a parameter.
        Failure::Config(_) if ended_on_model_error(dir) => ErrorKind::Model,
        Failure::Config(_) => ErrorKind::Config,
        Failure::SandboxLost(_) | Failure::Storage(_) => ErrorKind::Sandbox,
    };
    EpisodeError { kind, message: failure.to_string() }
}

fn failed(id: EpisodeId, error: EpisodeError) -> EpisodeResult {
    let outcome = Err(error);
    EpisodeResult::new(
        id,
        EpisodeOutcome { outcome, work: AgentPhase::default(), seconds: PhaseTimes::default() },
    )
}

/// Whether another attempt would leave a gateway's record of the session as one episode. After a
/// grader's or judge's error, only grading is ever repeated.
fn is_safe_to_retry(result: &EpisodeResult) -> bool {
    let is_of_grading =
        |error: &EpisodeError| matches!(error.kind, ErrorKind::Grader | ErrorKind::Judge);
    result.seconds.agent == 0.0 || result.error.as_ref().is_some_and(is_of_grading)
}

impl Rollout {
    /// Returns the response line, and the queue slot, which is held until the line is sent.
    pub async fn run(self) -> (Vec<u8>, OwnedSemaphorePermit) {
        let checked = &self.batch.rows[self.row];
        let id = EpisodeId {
            task_id: self.group.stored_id.clone(),
            prompt_index: self.row,
            sample_index: self.sample,
            session_id: self.batch.request.session_id_of(self.row, self.sample),
            family: checked.family.clone(),
            task_digest: checked.digest.clone(),
        };
        let dir = self.group.episode(self.sample);
        let result = self.attempt_with_retries(id, &dir.path).await;
        let reporting = tokio::task::spawn_blocking(|| (self.report(result, dir), self.queue_slot));
        reporting.await.expect("reporting does not panic")
    }

    async fn attempt_with_retries(&self, id: EpisodeId, dir: &Path) -> EpisodeResult {
        let Batch { service, request, rows } = &*self.batch;
        let (breakers, source) = (&rows[self.row].breakers, self.source());
        let (queued_at, mut failures) = (Instant::now(), 0);
        let mut last: Option<Box<EpisodeResult>> = None;
        loop {
            let slot = match self.wait_for_slot(queued_at).await {
                Ok(slot) => slot,
                Err(error) => return last.map_or_else(|| failed(id, error), |last| *last),
            };
            let running: Vec<_> = breakers.iter().map(|breaker| breaker.start()).collect();
            // Boxed, so that the futures of waiting rollouts stay small.
            let attempted = Box::pin(self.attempt(id.clone(), dir, last.as_deref())).await;
            let (result, is_worth_retrying) = attempted.unwrap_or_else(|failure| {
                let is_transient = matches!(failure, Failure::Episode(_));
                (failed(id.clone(), error_of(failure, dir)), is_transient)
            });
            for attempt in running {
                attempt.finish(source, result.error.as_ref(), failures == 0);
            }
            drop(slot);

            failures += 1;
            let may_retry =
                is_worth_retrying && (request.endpoint.is_none() || is_safe_to_retry(&result));
            let Some(delay) =
                service.runtime.retry_policy.delay_after(failures).filter(|_| may_retry)
            else {
                return result;
            };
            let stored = std::fs::create_dir_all(dir)
                .and_then(|()| self.group.tag_dir.run.write_result(&result));
            if stored.is_err() {
                return result;
            }
            last = Some(Box::new(result));
            tokio::time::sleep(delay).await;
        }
    }

    /// What a circuit breaker counts once. As in a run, that is the task if there are many.
    fn source(&self) -> usize {
        let sample = (self.batch.rows.len() < WINDOW).then_some(self.sample);
        let mut hasher = DefaultHasher::new();
        (&self.group.stored_id, sample).hash(&mut hasher);
        hasher.finish() as usize
    }

    /// A paused rollout holds no slot, so that it delays no other.
    async fn wait_for_slot(&self, queued_at: Instant) -> Result<SemaphorePermit<'_>, EpisodeError> {
        let service = &self.batch.service;
        let CheckedRow { breakers, server, .. } = &self.batch.rows[self.row];
        let mut is_probe = vec![false; breakers.len()];
        loop {
            let slot = service.run_slots.acquire(server).await;
            let blocks = |index: &usize| !is_probe[*index] && breakers[*index].is_open();
            let Some(open) = (0..breakers.len()).find(blocks) else { return Ok(slot) };
            drop(slot);
            is_probe[open] = breakers[open].wait(queued_at, &service.drain).await?;
        }
    }

    /// Also returns whether the result may be retried. `last` is the previous attempt's result.
    async fn attempt(
        &self,
        id: EpisodeId,
        dir: &Path,
        last: Option<&EpisodeResult>,
    ) -> Result<(EpisodeResult, bool), Failure> {
        let Batch { service, request, rows } = &*self.batch;
        let sandbox_error = |error| Failure::of(ErrorKind::Sandbox, error);
        let checked = &rows[self.row];
        let config =
            service.build(&request.rows[self.row], &checked.task_id).map_err(sandbox_error)?;
        let runtime = &service.runtime;
        let sandboxes = runtime.bind(&Requirements::of(&config), &config.settings.sandbox).await;
        let spec = EpisodeSpec {
            sandboxes: sandboxes.map_err(sandbox_error)?,
            config: Arc::new(config),
            endpoint: checked.endpoint.clone(),
            sample: self.sample,
            task_digest: Some(checked.digest.clone()),
            dir: dir.into(),
            keeps_sandbox: false,
        };
        self.group.tag_dir.store_providers(runtime.provider_bindings())?;
        let attempter = Attempter { runtime, run_dir: &self.group.tag_dir.run, id, spec };
        let Attempt { result, retry, .. } = attempter.attempt(last).await?;
        Ok((result, retry.is_some()))
    }

    fn extras(&self, dir: &Path) -> std::io::Result<Extras> {
        let (request, trace) = (&self.batch.request, dir.join(trace::FILE_NAME));
        let mut extras = Extras::default();
        if request.includes(Extra::Sequences) {
            match tokens::sequences(&trace)? {
                Ok(sequences) => extras.sequences = Some(sequences),
                Err(why) => extras.sequences_error = Some(why),
            }
        }
        if request.includes(Extra::Calls) {
            extras.calls = Some(tokens::calls(&trace)?.collect::<Result<_, _>>()?);
        }
        Ok(extras)
    }

    /// Stores the episode, and builds its response line. This function blocks.
    fn report(&self, mut result: EpisodeResult, dir: EpisodeDir) -> Vec<u8> {
        let (service, checked) = (&self.batch.service, &self.batch.rows[self.row]);
        let extras = result.error.is_none().then(|| self.extras(&dir.path)).transpose();
        let extras = extras.unwrap_or_else(|error| {
            result = failed(result.id.clone(), error_of(error.into(), &dir.path));
            None
        });
        let mut warnings = checked.warnings.clone();
        let kept = dir.close(&result).unwrap_or_else(|error| {
            tracing::warn!("an episode is not kept: {error}");
            warnings.push(format!("the episode is not kept: {error}"));
            None
        });
        if let Some(error) = &result.error {
            let line = format!("{} (sample {}): {error}", result.id.task_id, self.sample);
            tracing::warn!("{}", text::one_line(&line));
        }
        service.tool_calls.observe(&result);
        let valid = result.error.is_none();
        let counter = if valid { &service.scored } else { &service.errors };
        counter.fetch_add(1, Ordering::Relaxed);

        result.id.task_id = checked.task_id.clone();
        let dir = kept.map(|path| path.display().to_string());
        let line =
            Line { valid, result, dir, warnings: &warnings, extras: extras.unwrap_or_default() };
        let mut line = serde_json::to_vec(&line).expect("all keys are strings");
        line.push(b'\n');
        line
    }
}
