//! Attempts at one episode of a run directory, and which errors are retried.

use crate::base::outcome::{ErrorKind, Failure};
use crate::episode::{Driver, Episode, EpisodeSpec};
use crate::results::{self, EpisodeId, EpisodeMetadata, EpisodeResult, RunDir, Trajectory};
use crate::runtime::Runtime;
use crate::task::GradingMode;
use std::path::Path;
use std::sync::Arc;

/// Runs one episode and stores its files, as often as it is asked to.
pub struct Attempter<'a> {
    pub runtime: &'a Arc<Runtime>,
    pub run_dir: &'a RunDir,
    pub id: EpisodeId,
    /// Its directory is the `episode_dir` of `id`, and need not exist yet.
    pub spec: EpisodeSpec,
}

pub struct Attempt {
    pub result: EpisodeResult,
    /// What a retry would repeat. `None` if the result is final.
    pub retry: Option<RetryScope>,
    /// The episode, if it has kept its sandbox.
    pub held: Option<Box<Episode>>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum RetryScope {
    WholeEpisode,
    GradingOnly,
}

impl Attempter<'_> {
    /// Moves what the directory holds to `attempts/`, and makes a new attempt. If the
    /// `previous_error` has a stored submission, only that is graded and the agent does not run.
    pub async fn attempt(
        &self,
        previous_error: Option<&EpisodeResult>,
    ) -> Result<Attempt, Failure> {
        self.attempt_with(previous_error, None).await
    }

    /// Like `attempt`, with a `driver` in place of the task's agent.
    pub async fn attempt_with(
        &self,
        previous_error: Option<&EpisodeResult>,
        driver: Option<&mut dyn Driver>,
    ) -> Result<Attempt, Failure> {
        let stored = previous_error.filter(|error| self.can_regrade(&self.spec.dir, error));
        self.run_dir.begin_attempt(self.id.dir_id(), self.id.sample_index, stored.is_some())?;
        self.run_or_regrade(stored, driver).await
    }

    /// Runs the episode in its directory as that is, or only grades `stored`.
    pub(super) async fn run_or_regrade(
        &self,
        stored: Option<&EpisodeResult>,
        driver: Option<&mut dyn Driver>,
    ) -> Result<Attempt, Failure> {
        let EpisodeSpec { config, dir, .. } = &self.spec;
        let metadata = EpisodeMetadata::begin(&self.id.family, &self.id.task_id, &config.settings);
        let mut episode = Box::new(Episode::new(self.runtime.clone(), self.spec.clone())?);
        let outcome = match (stored.and_then(EpisodeResult::stored_agent_phase), driver) {
            (Some(agent_phase), _) => episode.regrade(agent_phase).await?,
            (None, Some(driver)) => episode.run_with(driver).await?,
            (None, None) => episode.run(&*config.agent.agent).await?,
        };

        let mut result = EpisodeResult::new(self.id.clone(), outcome);
        result.context = metadata.end();
        if let Some(stored) = stored {
            result.id.session_id = stored.id.session_id.clone();
            result.seconds.sandbox = stored.seconds.sandbox;
            result.seconds.agent = stored.seconds.agent;
            result.seconds.model = stored.seconds.model;
        }
        if self.has_clean_submission(&result) && config.task.workspace().is_some() {
            result.submission_files = Some(results::submission_files(dir)?);
        }
        result.earlier = self.run_dir.earlier_attempts(self.id.dir_id(), self.id.sample_index)?;
        result.cost = config.agent.model.price.and_then(|price| result.cost_at(&price));
        Trajectory::write(dir, &result, &config.agent.name, &config.settings.prompt.0)?;

        let retry = self.retry_scope(&result);
        let held = episode.kept_sandbox().is_some().then_some(episode);
        Ok(Attempt { result, retry, held })
    }

    /// The agent is never run again after a grader or judge error, as that would bias the scores.
    /// So such an error is final if the task is graded in place, where no submission is stored.
    fn retry_scope(&self, result: &EpisodeResult) -> Option<RetryScope> {
        let error = result.error.as_ref()?;
        if self.can_regrade(&self.spec.dir, result) {
            Some(RetryScope::GradingOnly)
        } else if matches!(error.kind, ErrorKind::Sandbox | ErrorKind::Model | ErrorKind::User) {
            Some(RetryScope::WholeEpisode)
        } else {
            None
        }
    }

    /// Whether `episode_dir` holds all that grading the result again needs. A submission that was
    /// deleted or partly copied would get a wrong reward.
    pub(super) fn can_regrade(&self, episode_dir: &Path, result: &EpisodeResult) -> bool {
        if !self.has_clean_submission(result) {
            return false;
        }
        if self.spec.config.task.workspace().is_none() {
            return true;
        }
        let Ok(found) = results::submission_files(episode_dir) else { return false };
        if let Some(stored) = &result.submission_files {
            return stored.iter().all(|(name, size)| found.get(name) == Some(size));
        }
        // Older results list no files. A tar file consists of whole blocks, and ends with two.
        let mut archives = found.iter().filter(|(name, _)| name.ends_with(".tar")).peekable();
        archives.peek().is_some() && archives.all(|(_, size)| *size >= 1024 && size % 512 == 0)
    }

    fn has_clean_submission(&self, result: &EpisodeResult) -> bool {
        result.submission.is_some() && self.spec.config.settings.grading() == GradingMode::Clean
    }
}
