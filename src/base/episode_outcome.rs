//! What the runner records about an episode, beside its reward or error.

use super::outcome::{AgentResult, EpisodeError, Metrics, StopReason, TaskResult};
use super::typed::Mapping;
use serde::{Deserialize, Serialize};

/// Token counts, summed over an episode. A count is `None` if the server did not report it.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize, schemars::JsonSchema)]
pub struct Usage {
    pub input_tokens: Option<u64>,
    pub output_tokens: Option<u64>,
    /// The input tokens that were read from the cache.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cached_tokens: Option<u64>,
    /// The input tokens that were written to the cache. They do not overlap `cached_tokens`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cache_write_tokens: Option<u64>,
    /// The output tokens that were spent on reasoning.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reasoning_tokens: Option<u64>,
}

impl Default for Usage {
    fn default() -> Self {
        Self {
            input_tokens: Some(0),
            output_tokens: Some(0),
            cached_tokens: None,
            cache_write_tokens: None,
            reasoning_tokens: None,
        }
    }
}

impl std::ops::AddAssign for Usage {
    fn add_assign(&mut self, more: Self) {
        let total = |a: Option<u64>, b: Option<u64>| Some(a?.saturating_add(b?));
        let part = |a: Option<u64>, b| total(a, b).or(a).or(b);
        self.input_tokens = total(self.input_tokens, more.input_tokens);
        self.output_tokens = total(self.output_tokens, more.output_tokens);
        self.cached_tokens = part(self.cached_tokens, more.cached_tokens);
        self.cache_write_tokens = part(self.cache_write_tokens, more.cache_write_tokens);
        self.reasoning_tokens = part(self.reasoning_tokens, more.reasoning_tokens);
    }
}

/// The result of an episode's agent phase.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct AgentPhase {
    /// Absent if the episode failed before the agent ended.
    pub agent: Option<AgentResult>,
    pub turns: u32,
    pub usage: Usage,
    /// Notes for the result's `info`. Present once everything that grading needs is stored.
    pub submission: Option<Mapping>,
    /// Empty unless the task has steps.
    pub steps: Vec<StepResult>,
}

/// The result of one step of a task that has several.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, schemars::JsonSchema)]
pub struct StepResult {
    pub name: String,
    /// Absent if the episode's error happened in this step.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reward: Option<f64>,
    #[serde(default, skip_serializing_if = "Metrics::is_empty")]
    pub metrics: Metrics,
    pub info: Mapping,
    /// Null if the agent did not run to its end.
    pub stop_reason: Option<StopReason>,
    pub turns: u32,
    pub usage: Usage,
    pub seconds: PhaseTimes,
    pub agent_info: Mapping,
}

/// The wall-clock time of each phase, in seconds.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize, schemars::JsonSchema)]
pub struct PhaseTimes {
    pub sandbox: f64,
    pub agent: f64,
    /// The part of `agent` that was spent waiting for the model. Absent if it was not measured.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub model: Option<f64>,
    pub grading: f64,
}

impl std::ops::AddAssign for PhaseTimes {
    fn add_assign(&mut self, more: Self) {
        self.sandbox += more.sandbox;
        self.agent += more.agent;
        self.model = self.model.into_iter().chain(more.model).reduce(|sum, time| sum + time);
        self.grading += more.grading;
    }
}

#[derive(Debug, Clone)]
pub struct EpisodeOutcome {
    pub outcome: Result<TaskResult, EpisodeError>,
    pub work: AgentPhase,
    pub seconds: PhaseTimes,
}
