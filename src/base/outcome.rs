//! The outcome of an episode: either a reward, or an error and no reward.

use super::typed::Mapping;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use std::collections::BTreeMap;
use std::{fmt, io};

/// A grader's further numbers, by name.
pub type Metrics = BTreeMap<String, f64>;

/// Takes the entries that are numbers or booleans.
pub(crate) fn metrics_in(entries: &Mapping) -> Metrics {
    let number = |value: &Value| value.as_f64().or(value.as_bool().map(f64::from));
    entries.iter().filter_map(|(name, value)| Some((name.clone(), number(value)?))).collect()
}

/// The score of a graded episode.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct TaskResult {
    /// The reward. A value of 1 or more counts as a pass.
    pub reward: f64,
    /// A separate measure of correctness, for tasks whose reward includes other parts.
    pub accuracy: f64,
    /// Details from the grader, stored as the result's `info`.
    pub info: Mapping,
    /// Further numbers, each of which gets a mean in the summary. Only finite ones are stored.
    #[serde(default)]
    pub metrics: BTreeMap<String, f64>,
}

impl TaskResult {
    /// Creates a result whose accuracy equals its reward.
    pub fn new(reward: f64) -> Self {
        Self { reward, accuracy: reward, info: Mapping::new(), metrics: Metrics::new() }
    }

    /// Adds an entry to `metrics`.
    pub fn with_metric(mut self, name: &str, value: f64) -> Self {
        self.metrics.insert(name.into(), value);
        self
    }

    /// Adds an entry to `info`.
    pub fn with(mut self, key: &str, value: impl Into<Value>) -> Self {
        self.info.insert(key.into(), value.into());
        self
    }
}

/// The component that caused an [`EpisodeError`].
#[derive(
    Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, schemars::JsonSchema,
)]
#[serde(rename_all = "snake_case")]
pub enum ErrorKind {
    /// The sandbox could not start, or failed while in use.
    Sandbox,
    /// The model's server failed or was unreachable.
    Model,
    /// The grader is broken, whatever the agent submitted.
    Grader,
    /// The model judge failed or gave no usable verdict.
    Judge,
    /// The simulated user's model failed or gave no usable reply.
    User,
    /// A setting is invalid. Only `serve` reports this as an episode's error; a run stops instead.
    Config,
}

/// A failure that the agent did not cause. The episode gets no reward, and may be retried.
#[derive(
    Debug, Clone, PartialEq, Serialize, Deserialize, thiserror::Error, schemars::JsonSchema,
)]
#[error("{kind} error: {message}")]
pub struct EpisodeError {
    /// The component that failed.
    pub kind: ErrorKind,
    /// A description of the failure and its causes.
    pub message: String,
}

/// The reason that an episode, or one of its steps, could not continue.
#[derive(Debug, Clone, thiserror::Error)]
pub enum Failure {
    /// A component failed, and the episode ends with this error.
    #[error(transparent)]
    Episode(EpisodeError),
    /// The connection to the sandbox was lost. The episode later decides whether the agent caused
    /// it.
    #[error("{0}")]
    SandboxLost(String),
    /// The operator's settings are invalid, so every episode would fail in the same way.
    #[error("{0}")]
    Config(String),
    /// A file in the run directory can't be written or read.
    #[error("can't keep the run's files: {0}")]
    Storage(String),
}

impl Failure {
    /// Creates a [`Failure::Episode`]. The message is formatted with `{:#}`, to include its causes.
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

/// The reason that an agent stopped.
#[derive(
    Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, schemars::JsonSchema,
)]
#[serde(rename_all = "snake_case")]
pub enum StopReason {
    /// The agent finished by itself.
    Finished,
    /// The agent reached `max_turns`.
    MaxTurns,
    /// The agent reached `timeout`.
    Timeout,
    /// The agent used up its token budget or the model's context.
    TokenLimit,
    /// The agent failed, for example by exiting with an error. The episode is still scored.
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

/// The result of running an agent.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct AgentResult {
    /// Why the agent stopped.
    pub stop_reason: StopReason,
    /// The agent's final message, which is the answer in a task that asks for one.
    pub output: String,
    /// Details from the agent, stored as the result's `agent_info`.
    pub info: Mapping,
}

impl AgentResult {
    /// Creates a result with no output and no details.
    pub fn new(stop_reason: StopReason) -> Self {
        Self { stop_reason, output: String::new(), info: Mapping::new() }
    }
}
