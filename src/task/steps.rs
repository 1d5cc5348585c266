//! Tasks of several steps, which an agent takes in order in one sandbox.
//!
//! Each step is a task with its own settings. The first stands for the whole, and gives the others.

use super::settings::TaskSettings;
use super::traits::Task;
use crate::base::outcome::{Metrics, TaskResult};
use serde::Deserialize;
use std::collections::BTreeMap;

pub type LaterSteps = Vec<(TaskSettings, Box<dyn Task>)>;

/// The name of a step's reward in `min_reward`.
pub const REWARD_KEY: &str = "reward";

/// How the steps' results become the episode's.
#[derive(Debug, Clone, Copy, Default, PartialEq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum RewardStrategy {
    #[default]
    Mean,
    Final,
}

#[derive(Debug, Clone)]
pub struct Step {
    pub name: String,
    pub is_last: bool,
    /// The episode ends after this step unless it reaches each of these values.
    pub min_reward: Metrics,
    pub strategy: RewardStrategy,
    /// Whether the agent's conversation continues from step to step.
    pub resumes: bool,
}

/// A step's named numbers. A grader that names none gives only its reward.
fn numbers(result: &TaskResult) -> Metrics {
    if result.metrics.is_empty() {
        return Metrics::from([(REWARD_KEY.into(), result.reward)]);
    }
    result.metrics.clone()
}

impl Step {
    /// Describes the first threshold that the result misses.
    pub fn missed_threshold(&self, result: &TaskResult) -> Option<String> {
        let numbers = numbers(result);
        self.min_reward.iter().find_map(|(key, least)| match numbers.get(key) {
            Some(value) if value >= least => None,
            Some(value) => Some(format!("its `{key}` is {value}, and `min_reward` is {least}")),
            None => Some(format!("it has no `{key}`, which `min_reward` names")),
        })
    }
}

impl RewardStrategy {
    /// Combines the results of the steps that were scored. The result has no `info`.
    pub fn combine(self, results: &[TaskResult]) -> TaskResult {
        let counted = match self {
            Self::Mean => results,
            Self::Final => &results[results.len().saturating_sub(1)..],
        };
        let mean = |values: Vec<f64>| values.iter().sum::<f64>() / counted.len() as f64;
        let mut by_name = BTreeMap::<_, Vec<_>>::new();
        if counted.iter().any(|result| !result.metrics.is_empty()) {
            for (name, value) in counted.iter().flat_map(numbers) {
                by_name.entry(name).or_default().push(value);
            }
        }
        TaskResult {
            accuracy: mean(counted.iter().map(|result| result.accuracy).collect()),
            metrics: by_name.into_iter().map(|(name, all)| (name, mean(all))).collect(),
            ..TaskResult::new(mean(counted.iter().map(|result| result.reward).collect()))
        }
    }
}
