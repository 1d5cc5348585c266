//! One accepted episode: its attempts, its directory and its result line.

use super::row::CheckedRow;
use super::service::Service;
use super::store::{EpisodeDir, GroupDir};
use crate::base::episode_outcome::{AgentPhase, EpisodeOutcome, PhaseTimes};
use crate::base::outcome::{EpisodeError, ErrorKind, Failure};
use crate::base::text;
use crate::base::threads::ThreadLimit;
use crate::episode::{Driver, EpisodeSpec};
use crate::model::tokens::{self, Sequence};
use crate::model::{Endpoint, trace};
use crate::results::{EpisodeId, EpisodeResult};
use crate::runner::{Attempt, Attempter, RetryScope};
use crate::runtime::Requirements;
use bytes::Bytes;
use serde::{Deserialize, Serialize};
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::Ordering;

static STORING: ThreadLimit = ThreadLimit::new();

/// The parts of the trace that a result can include.
#[derive(Clone, Copy, PartialEq, Deserialize, schemars::JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Extra {
    Sequences,
    Calls,
}

pub struct Job {
    pub service: Arc<Service>,
    pub row: Arc<CheckedRow>,
    pub id: EpisodeId,
    pub endpoint: Option<Arc<Endpoint>>,
    /// False if the agent's work can't be repeated, because the trainer has a record of it.
    pub may_rerun_agent: bool,
    pub include: Vec<Extra>,
    pub group: Arc<GroupDir>,
    dir: EpisodeDir,
}

#[derive(Serialize, schemars::JsonSchema)]
pub struct ResultLine<'a> {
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

#[derive(Default, Serialize, schemars::JsonSchema)]
struct Extras {
    #[serde(skip_serializing_if = "Option::is_none")]
    sequences: Option<Vec<Sequence>>,
    /// Why there are no sequences.
    #[serde(skip_serializing_if = "Option::is_none")]
    sequences_error: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    calls: Option<Vec<tokens::AnsweredCall>>,
}

impl Job {
    /// A job with no endpoint, whose line includes nothing of the trace.
    pub fn new(
        service: &Arc<Service>,
        row: Arc<CheckedRow>,
        group: Arc<GroupDir>,
        session_id: String,
        [prompt_index, sample_index]: [usize; 2],
    ) -> Self {
        let id = EpisodeId {
            task_id: row.task_id.clone(),
            prompt_index,
            sample_index,
            session_id,
            family: row.family.clone(),
            task_digest: row.digest.clone(),
            stored_id: Some(group.stored_id.clone()),
            group: None,
        };
        Self {
            service: service.clone(),
            row,
            id,
            endpoint: None,
            may_rerun_agent: true,
            include: Vec::new(),
            dir: group.episode(sample_index),
            group,
        }
    }

    /// Makes one attempt, and also returns whether another may follow. `last` is the previous
    /// attempt's result. With no `driver`, the row's own worker runs.
    pub async fn attempt(
        &self,
        last: Option<&EpisodeResult>,
        driver: Option<&mut dyn Driver>,
    ) -> (EpisodeResult, bool) {
        // Boxed, so that the futures of waiting jobs stay small.
        match Box::pin(self.try_attempt(last, driver)).await {
            Ok(Attempt { result, retry, .. }) => {
                let may_retry = match retry {
                    Some(RetryScope::GradingOnly) => true,
                    Some(RetryScope::WholeEpisode) => {
                        self.may_rerun_agent || result.seconds.agent == 0.0
                    }
                    None => false,
                };
                (result, may_retry)
            }
            Err(failure) => {
                let is_transient = matches!(failure, Failure::Episode(_));
                (self.failed(error_of(failure, &self.dir.path)), is_transient)
            }
        }
    }

    async fn try_attempt(
        &self,
        last: Option<&EpisodeResult>,
        driver: Option<&mut dyn Driver>,
    ) -> Result<Attempt, Failure> {
        let sandbox_error = |error| Failure::of(ErrorKind::Sandbox, error);
        let config = self.row.build(&self.service).map_err(sandbox_error)?;
        let runtime = &self.service.runtime;
        let sandboxes = runtime.bind(&Requirements::of(&config), &config.settings.sandbox).await;
        let spec = EpisodeSpec {
            sandboxes: sandboxes.map_err(sandbox_error)?,
            config: Arc::new(config),
            endpoint: self.endpoint.clone(),
            sample: self.id.sample_index,
            task_digest: Some(self.row.digest.clone()),
            dir: self.dir.path.clone(),
            keeps_sandbox: false,
        };
        let tag_dir = &self.group.tag_dir;
        tag_dir.store_providers(runtime.provider_bindings())?;
        let attempter = Attempter { runtime, run_dir: &tag_dir.run, id: self.id.clone(), spec };
        attempter.attempt_with(last, driver).await
    }

    /// Stores the `failures`-th error, and waits before the retry. Returns false if none is left.
    pub async fn prepare_retry(&self, result: &EpisodeResult, failures: usize) -> bool {
        let Some(delay) = self.service.runtime.retry_policy.delay_after(failures) else {
            return false;
        };
        let stored = std::fs::create_dir_all(&self.dir.path)
            .and_then(|()| self.group.tag_dir.run.write_result(result));
        if stored.is_ok() {
            tokio::time::sleep(delay).await;
        }
        stored.is_ok()
    }

    /// The result of an episode that did not run.
    pub fn failed(&self, error: EpisodeError) -> EpisodeResult {
        let (work, seconds) = (AgentPhase::default(), PhaseTimes::default());
        EpisodeResult::new(self.id.clone(), EpisodeOutcome { outcome: Err(error), work, seconds })
    }

    /// Stores the episode, and returns its result line.
    pub async fn finish(self, result: EpisodeResult) -> Bytes {
        STORING.run(|| self.report(result)).await
    }

    fn extras(&self) -> std::io::Result<Extras> {
        let trace = self.dir.path.join(trace::FILE_NAME);
        let mut extras = Extras::default();
        if self.include.contains(&Extra::Sequences) {
            match tokens::sequences(&trace)? {
                Ok(sequences) => extras.sequences = Some(sequences),
                Err(why) => extras.sequences_error = Some(why),
            }
        }
        if self.include.contains(&Extra::Calls) {
            extras.calls = Some(tokens::calls(&trace)?.collect::<Result<_, _>>()?);
        }
        Ok(extras)
    }

    fn report(self, mut result: EpisodeResult) -> Bytes {
        let extras = result.error.is_none().then(|| self.extras()).transpose();
        let extras = extras.unwrap_or_else(|error| {
            result = self.failed(error_of(error.into(), &self.dir.path));
            None
        });
        let Self { service, row, dir, .. } = self;
        let mut warnings = row.warnings.clone();
        let kept = dir.close(&result).unwrap_or_else(|error| {
            tracing::warn!("an episode is not kept: {error}");
            warnings.push(format!("the episode is not kept: {error}"));
            None
        });
        if let Some(error) = &result.error {
            let line =
                format!("{} (sample {}): {error}", result.id.dir_id(), result.id.sample_index);
            tracing::warn!("{}", text::one_line(&line));
        }
        service.tool_calls.observe(&result);
        let valid = result.error.is_none();
        let counter = if valid { &service.scored } else { &service.errors };
        counter.fetch_add(1, Ordering::Relaxed);

        let dir = kept.map(|path| path.display().to_string());
        let line = ResultLine {
            valid,
            result,
            dir,
            warnings: &warnings,
            extras: extras.unwrap_or_default(),
        };
        let mut line = serde_json::to_vec(&line).expect("all keys are strings");
        line.push(b'\n');
        line.into_boxed_slice().into()
    }
}

/// Whether the episode's last model call was refused.
fn ended_on_model_error(dir: &Path) -> bool {
    let calls = trace::read(&dir.join(trace::FILE_NAME)).into_iter().flatten();
    let status = calls.map_while(Result::ok).last().and_then(|call| call.result.status);
    status.is_some_and(|status| status >= 300)
}

/// A failure that would stop a run is only this job's error, since the next request may differ.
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
