//! One episode's result, as `result.json` and `results.jsonl` hold it.

use super::layout::episode_dir;
use super::metadata::EpisodeMetadata;
use crate::base::episode_outcome::{AgentPhase, EpisodeOutcome, PhaseTimes, StepResult, Usage};
use crate::base::outcome::{AgentResult, EpisodeError, Metrics, StopReason};
use crate::base::typed::Mapping;
use crate::model::Price;
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

/// Whether a reward is a pass. Partial credit is not.
pub fn is_pass(reward: f64) -> bool {
    reward >= 1.0
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, schemars::JsonSchema)]
pub struct EpisodeId {
    pub task_id: String,
    /// The task's row in the dataset, from 0.
    pub prompt_index: usize,
    pub sample_index: usize,
    pub session_id: String,
    pub family: String,
    /// The digest of the task's row and the run's settings.
    pub task_digest: String,
    /// The name under which `serve` stores the episode, since a task may come in many requests.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub stored_id: Option<String>,
    /// The rollouts of one row in one request, whose rewards are compared for advantages. Episodes
    /// with none are compared with all others of their task that have none.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub group: Option<String>,
}

impl EpisodeId {
    /// With the sample index, this is unique in a run directory.
    pub fn dir_id(&self) -> &str {
        self.stored_id.as_ref().unwrap_or(&self.task_id)
    }

    /// The episode's directory in `run`.
    pub fn dir(&self, run: &Path) -> PathBuf {
        episode_dir(run, self.dir_id(), self.sample_index)
    }

    /// Tells the episode from the other samples of its task.
    pub fn sample_name(&self) -> String {
        match &self.stored_id {
            Some(stored_id) => format!("{stored_id}/{}", self.sample_index),
            None => self.sample_index.to_string(),
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize, schemars::JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Status {
    Scored,
    Error,
}

/// The cost of an episode's model calls, in the currency of `agent.model.price`.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize, schemars::JsonSchema)]
pub struct Cost {
    /// The sum of the other fields, which do not overlap.
    pub total: f64,
    pub input: f64,
    pub cached: f64,
    pub cache_write: f64,
    pub output: f64,
    pub reasoning: f64,
    pub earlier_attempts: f64,
}

impl Cost {
    fn of(usage: Usage, price: &Price) -> Option<Self> {
        let all_input = usage.input_tokens?;
        let all_output = usage.output_tokens?;
        let part = |count: Option<u64>, whole: u64| count.unwrap_or(0).min(whole);
        let cached = part(usage.cached_tokens, all_input);
        let written = part(usage.cache_write_tokens, all_input - cached);
        let reasoning = part(usage.reasoning_tokens, all_output);
        let parts = [
            (all_input - cached - written, price.input),
            (cached, price.cached.unwrap_or(price.input)),
            (written, price.cache_write.unwrap_or(price.input)),
            (all_output - reasoning, price.output),
            (reasoning, price.reasoning.unwrap_or(price.output)),
        ]
        .map(|(tokens, price)| tokens as f64 * price.0);
        let [input, cached, cache_write, output, reasoning] = parts.map(|part| part / 1e6);
        let total = parts.iter().sum::<f64>() / 1e6;
        Some(Self { total, input, cached, cache_write, output, reasoning, earlier_attempts: 0.0 })
    }
}

/// An episode's attempts before its last one.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize, schemars::JsonSchema)]
pub struct PriorAttempts {
    pub attempts: usize,
    pub usage: Usage,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, schemars::JsonSchema)]
pub struct EpisodeResult {
    #[serde(flatten)]
    pub id: EpisodeId,
    pub status: Status,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reward: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub accuracy: Option<f64>,
    /// Further named numbers from the grader.
    #[serde(default, skip_serializing_if = "Metrics::is_empty")]
    pub metrics: Metrics,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<EpisodeError>,
    pub info: Mapping,
    /// Present if the task has steps.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub steps: Vec<StepResult>,
    /// `None` if the episode failed before the agent ended.
    pub stop_reason: Option<StopReason>,
    pub turns: u32,
    pub usage: Usage,
    /// Absent if no price is configured, or the server reported no token counts.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cost: Option<Cost>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub earlier: Option<PriorAttempts>,
    pub seconds: PhaseTimes,
    #[serde(flatten)]
    pub context: EpisodeMetadata,
    pub agent_output: String,
    pub agent_info: Mapping,
    /// Notes on the submission, which `info` repeats. Present only if the submission is stored.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub submission: Option<Mapping>,
    /// The size of each submission file, used to check that a copy is complete.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub submission_files: Option<BTreeMap<String, u64>>,
}

impl EpisodeResult {
    pub fn new(id: EpisodeId, episode: EpisodeOutcome) -> Self {
        let EpisodeOutcome { outcome, work, seconds } = episode;
        let stop_reason = work.agent.as_ref().map(|agent| agent.stop_reason);
        let (agent_output, agent_info) =
            work.agent.map(|agent| (agent.output, agent.info)).unwrap_or_default();
        Self {
            id,
            status: if outcome.is_ok() { Status::Scored } else { Status::Error },
            reward: outcome.as_ref().ok().map(|result| result.reward),
            accuracy: outcome.as_ref().ok().map(|result| result.accuracy),
            metrics: outcome.as_ref().map(|result| result.metrics.clone()).unwrap_or_default(),
            error: outcome.as_ref().err().cloned(),
            info: outcome.map(|result| result.info).unwrap_or_default(),
            steps: work.steps,
            stop_reason,
            turns: work.turns,
            usage: work.usage,
            cost: None,
            earlier: None,
            seconds,
            context: EpisodeMetadata::default(),
            agent_output,
            agent_info,
            submission: work.submission,
            submission_files: None,
        }
    }

    /// Returns `None` if a token count is unknown.
    pub fn cost_at(&self, price: &Price) -> Option<Cost> {
        let own = Cost::of(self.usage, price)?;
        let earlier = Cost::of(self.earlier.map(|it| it.usage).unwrap_or_default(), price)?.total;
        Some(Cost { total: own.total + earlier, earlier_attempts: earlier, ..own })
    }

    /// The agent phase, if enough of it is stored to grade it again.
    pub fn stored_agent_phase(&self) -> Option<AgentPhase> {
        let agent = AgentResult {
            stop_reason: self.stop_reason?,
            output: self.agent_output.clone(),
            info: self.agent_info.clone(),
        };
        let submission = Some(self.submission.clone()?);
        Some(AgentPhase {
            agent: Some(agent),
            turns: self.turns,
            usage: self.usage,
            submission,
            steps: Vec::new(),
        })
    }

    pub fn has_passed(&self) -> bool {
        self.reward.is_some_and(is_pass)
    }

    pub fn is_flagged(&self, flag: &str) -> bool {
        self.info.get(flag).is_some_and(|value| value == true)
    }
}
