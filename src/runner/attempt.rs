//! Attempts at one episode of a run directory, and which errors are worth another.

use crate::base::outcome::{ErrorKind, Failure};
use crate::episode::{self, Setting};
use crate::results::{EpisodeContext, EpisodeId, EpisodeResult, RunDir, Trajectory};
use crate::task::GradingMode;
use std::time::Duration;

const LONGEST_PAUSE: Duration = Duration::from_secs(60);

pub struct Attempts<'a> {
    pub run: &'a RunDir,
    pub id: EpisodeId,
    /// Its folder is the `episode_folder` of `id`, and need not exist yet.
    pub setting: Setting<'a>,
}

/// The wait after an episode's `failures`-th error.
pub(super) fn pause_after(failures: usize) -> Duration {
    Duration::from_secs(4u64.saturating_pow(failures as u32 - 1)).min(LONGEST_PAUSE)
}

impl Attempts<'_> {
    /// Tries an error again up to `retries` times, as long as `may_retry` agrees. Earlier attempts
    /// go under `attempts/`; the last one's result is the caller's to record.
    pub async fn play(
        &self,
        retries: usize,
        may_retry: impl Fn(&EpisodeResult) -> bool,
    ) -> Result<EpisodeResult, Failure> {
        self.retry(self.attempt(None).await?, retries, may_retry).await
    }

    /// Goes on from the result of a first attempt.
    pub(super) async fn retry(
        &self,
        mut result: EpisodeResult,
        retries: usize,
        may_retry: impl Fn(&EpisodeResult) -> bool,
    ) -> Result<EpisodeResult, Failure> {
        for failures in 1..=retries {
            if !(self.is_worth_retrying(&result) && may_retry(&result)) {
                break;
            }
            self.run.write_result(&result)?;
            tokio::time::sleep(pause_after(failures)).await;
            result = self.attempt(Some(&result)).await?;
        }
        Ok(result)
    }

    /// A second go for the agent must not depend on what it made of its first. So a grader or
    /// judge that fails in place, where no submission outlives the sandbox, ends the episode.
    pub(super) fn is_worth_retrying(&self, result: &EpisodeResult) -> bool {
        result.error.as_ref().is_some_and(|error| {
            matches!(error.kind, ErrorKind::Sandbox | ErrorKind::Model) || self.can_regrade(result)
        })
    }

    pub(super) fn can_regrade(&self, result: &EpisodeResult) -> bool {
        result.submission.is_some() && self.setting.config.settings.grading() == GradingMode::Clean
    }

    /// Puts aside what the folder holds, and makes one attempt. `error` is the folder's result: if
    /// its submission is stored, that is graded again and the agent does not run.
    pub(super) async fn attempt(
        &self,
        error: Option<&EpisodeResult>,
    ) -> Result<EpisodeResult, Failure> {
        let stored = error.filter(|error| self.can_regrade(error));
        self.run.begin_attempt(&self.id.task_id, self.id.sample_index, stored.is_some())?;
        self.go_on_from(stored).await
    }

    /// Runs the episode in its folder as that is, or only grades `stored`.
    pub(super) async fn go_on_from(
        &self,
        stored: Option<&EpisodeResult>,
    ) -> Result<EpisodeResult, Failure> {
        let EpisodeId { family, task_id, .. } = &self.id;
        let context = EpisodeContext::begin(family, task_id, &self.setting.config.settings);
        let work = stored.and_then(EpisodeResult::stored_work);
        let (sample, task_digest) = (self.id.sample_index, Some(self.id.task_digest.as_str()));
        let ending = episode::run(Setting { sample, task_digest, ..self.setting }, work).await?;
        let mut result = EpisodeResult::new(self.id.clone(), ending);
        result.context = context.end();
        if let Some(stored) = stored {
            result.id.session_id = stored.id.session_id.clone();
            result.seconds.sandbox = stored.seconds.sandbox;
            result.seconds.agent = stored.seconds.agent;
            result.seconds.model = stored.seconds.model;
        }
        result.earlier = self.run.earlier_attempts(&self.id.task_id, self.id.sample_index)?;
        result.cost =
            self.setting.config.agent.model.price.and_then(|price| result.cost_at(&price));
        let Setting { config, folder, .. } = self.setting;
        Trajectory::write(folder, &result, &config.agent.name, &config.settings.prompt.0)?;
        Ok(result)
    }
}
