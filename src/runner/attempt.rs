//! Attempts at one episode of a run directory, and which errors are worth another.

use crate::base::outcome::{ErrorKind, Failure};
use crate::episode::{self, Setting};
use crate::results::{self, EpisodeId, EpisodeMetadata, EpisodeResult, RunDir, Trajectory};
use crate::task::GradingMode;
use std::path::Path;

pub struct Attempts<'a> {
    pub run: &'a RunDir,
    pub id: EpisodeId,
    /// Its folder is the `episode_dir` of `id`, and need not exist yet.
    pub setting: Setting<'a>,
}

impl Attempts<'_> {
    /// A second go for the agent must not depend on what it made of its first. So a grader or
    /// judge that fails in place, where no submission outlives the sandbox, ends the episode.
    pub fn is_worth_retrying(&self, result: &EpisodeResult) -> bool {
        result.error.as_ref().is_some_and(|error| {
            matches!(error.kind, ErrorKind::Sandbox | ErrorKind::Model) || self.can_regrade(result)
        })
    }

    fn can_regrade(&self, result: &EpisodeResult) -> bool {
        self.can_regrade_from(self.setting.dir, result)
    }

    /// Whether `episode` holds all that grading the result again needs. A submission that was
    /// deleted or partly copied would get a wrong reward.
    pub(super) fn can_regrade_from(&self, episode: &Path, result: &EpisodeResult) -> bool {
        if !self.has_clean_submission(result) {
            return false;
        }
        if self.setting.config.task.workspace().is_none() {
            return true;
        }
        let Ok(found) = results::submission_files(episode) else { return false };
        match &result.submission_files {
            Some(stored) => stored.iter().all(|(name, size)| found.get(name) == Some(size)),
            // Older results list none. An archive consists of whole blocks, and ends with two.
            None => {
                let mut archives =
                    found.iter().filter(|(name, _)| name.ends_with(".tar")).peekable();
                archives.peek().is_some()
                    && archives.all(|(_, size)| *size >= 1024 && size % 512 == 0)
            }
        }
    }

    fn has_clean_submission(&self, result: &EpisodeResult) -> bool {
        result.submission.is_some() && self.setting.config.settings.grading() == GradingMode::Clean
    }

    /// Puts aside what the folder holds, and makes one attempt. `error` is the folder's result: if
    /// its submission is stored, that is graded again and the agent does not run.
    pub async fn attempt(&self, error: Option<&EpisodeResult>) -> Result<EpisodeResult, Failure> {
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
        let context = EpisodeMetadata::begin(family, task_id, &self.setting.config.settings);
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
        if self.has_clean_submission(&result) && self.setting.config.task.workspace().is_some() {
            result.submission_files = Some(results::submission_files(self.setting.dir)?);
        }
        result.earlier = self.run.earlier_attempts(&self.id.task_id, self.id.sample_index)?;
        result.cost =
            self.setting.config.agent.model.price.and_then(|price| result.cost_at(&price));
        let Setting { config, dir, .. } = self.setting;
        Trajectory::write(dir, &result, &config.agent.name, &config.settings.prompt.0)?;
        Ok(result)
    }
}
