//! The two ways an episode ends: with a reward, or with an error and none.

use super::typed::Mapping;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use std::{fmt, io};

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct TaskResult {
    pub reward: f64,
    pub accuracy: f64,
    pub info: Mapping,
}

impl TaskResult {
    /// A result whose accuracy is its reward.
    pub fn new(reward: f64) -> Self {
        Self { reward, accuracy: reward, info: Mapping::new() }
    }

    pub fn with(mut self, key: &str, value: impl Into<Value>) -> Self {
        self.info.insert(key.into(), value.into());
        self
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ErrorKind {
    Sandbox,
    Model,
    Grader,
    Judge,
    /// Under `serve`, a setting that would have stopped a run.
    Config,
}

/// Something other than the agent failed, so the episode has no reward.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, thiserror::Error)]
#[error("{kind} error: {message}")]
pub struct EpisodeError {
    pub kind: ErrorKind,
    pub message: String,
}

/// Why an episode, or a step of one, could not go on.
#[derive(Debug, Clone, thiserror::Error)]
pub enum Failure {
    #[error(transparent)]
    Episode(EpisodeError),
    /// The sandbox's stream broke. Whose doing that was is decided later, on evidence.
    #[error("{0}")]
    SandboxLost(String),
    /// The operator's settings are wrong, and every episode would fail alike.
    #[error("{0}")]
    Config(String),
    /// The run's own files can't be written or read.
    #[error("can't keep the run's files: {0}")]
    Storage(String),
}

impl Failure {
    pub fn of(kind: ErrorKind, message: impl fmt::Display) -> Self {
        let message = format!("{message:#}");
        Self::Episode(EpisodeError { kind, message })
    }
}

impl From<io::Error> for Failure {
    fn from(error: io::Error) -> Self {
        Self::Storage(error.to_string())
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum StopReason {
    Finished,
    MaxTurns,
    Timeout,
    TokenLimit,
    Failed,
}

macro_rules! display_as_serialized {
    ($($type:ty),*) => {$(
        impl fmt::Display for $type {
            fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
                self.serialize(out)
            }
        }
    )*};
}
display_as_serialized!(ErrorKind, StopReason);

/// How an agent ended.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct AgentResult {
    pub stop_reason: StopReason,
    /// Its last words: the answer, for a task that asks for one.
    pub output: String,
    pub info: Mapping,
}

impl AgentResult {
    pub fn new(stop_reason: StopReason) -> Self {
        Self { stop_reason, output: String::new(), info: Mapping::new() }
    }
}

/// Token counts, summed over an episode. A count that the server never gave is unknown.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Usage {
    pub input_tokens: Option<u64>,
    pub output_tokens: Option<u64>,
    /// Part of the input.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cached_tokens: Option<u64>,
    /// Part of the input, and apart from `cached_tokens`: what was written to the cache.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cache_write_tokens: Option<u64>,
    /// Part of the output.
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

/// What the agent's part of an episode came to.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct AgentPhase {
    /// Absent if the episode failed before the agent ended.
    pub agent: Option<AgentResult>,
    pub turns: u32,
    pub usage: Usage,
    /// Present once all that grading needs is stored. It holds notes for the result's `info`.
    pub submission: Option<Mapping>,
}

/// Wall seconds by phase.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub struct PhaseTimes {
    pub sandbox: f64,
    pub agent: f64,
    /// The part of `agent` that was spent waiting for the model. Absent if it was not measured.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub model: Option<f64>,
    pub grading: f64,
}

#[derive(Debug, Clone)]
pub struct EpisodeOutcome {
    pub outcome: Result<TaskResult, EpisodeError>,
    pub work: AgentPhase,
    pub seconds: PhaseTimes,
}
