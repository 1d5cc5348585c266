//! The components of a reward: the family's own tests, a judge and a gate.

use super::grader::{Grader, GraderConfig};
use crate::base::outcome::TaskResult;
use crate::base::typed::Invalid;
use crate::judge::Rubric;
use serde::Deserialize;
use serde_json::json;

#[derive(Default, Deserialize, schemars::JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct ComponentsConfig {
    judge: Option<Rubric>,
    gate: Option<GraderConfig>,
    reward_weights: Weights,
}

#[derive(Debug, Clone, Deserialize, schemars::JsonSchema)]
#[serde(default, deny_unknown_fields)]
struct Weights {
    tests: f64,
    judge: f64,
}

impl Default for Weights {
    fn default() -> Self {
        Self { tests: 1.0, judge: 1.0 }
    }
}

#[derive(Debug, Clone, Default)]
pub struct Components {
    pub judge: Option<Rubric>,
    /// Runs first. Unless it gives 1, the reward is 0 and the other components are skipped.
    pub gate: Option<Grader>,
    weights: Weights,
}

impl ComponentsConfig {
    pub fn build(self) -> Result<Components, Invalid> {
        let Weights { tests, judge } = self.reward_weights;
        let active_weight = if self.judge.is_some() { tests + judge } else { tests };
        if tests < 0.0 || judge < 0.0 || active_weight <= 0.0 {
            return Err(Invalid::new(
                "reward_weights",
                "weights must be non-negative, and at least one active weight must be positive",
            ));
        }
        if let Some(rubric) = &self.judge {
            rubric.check().map_err(|invalid| invalid.under("judge"))?;
        }
        let gate = self
            .gate
            .map(GraderConfig::build)
            .transpose()
            .map_err(|invalid| invalid.under("gate"))?;
        Ok(Components {
            judge: self.judge.filter(|_| judge > 0.0),
            gate,
            weights: self.reward_weights,
        })
    }
}

impl Components {
    pub fn has_tests(&self) -> bool {
        self.weights.tests > 0.0
    }

    /// Disables the tests, for a task that has none. Returns whether there is a judge to grade it.
    pub fn use_judge_only(&mut self) -> bool {
        self.weights.tests = 0.0;
        self.judge.is_some()
    }

    pub fn stopped_at_gate(gate: TaskResult) -> TaskResult {
        TaskResult::new(0.0).with("parts", json!({"gate": gate.reward})).with("gate", gate.info)
    }

    /// Returns the weighted mean, for a submission that has passed any gate. Accuracy comes from
    /// the tests.
    pub fn combine(&self, tests: Option<TaskResult>, judged: Option<TaskResult>) -> TaskResult {
        let mut parts = json!({});
        let mut sum = 0.0;
        let mut total = 0.0;
        for (name, weight, part) in
            [("tests", self.weights.tests, &tests), ("judge", self.weights.judge, &judged)]
        {
            if let Some(part) = part {
                parts[name] = part.reward.into();
                sum += weight * part.reward;
                total += weight;
            }
        }
        if self.gate.is_some() {
            parts["gate"] = 1.0.into();
        }
        match (tests, judged) {
            (Some(tests), None) if self.gate.is_none() => tests,
            (Some(tests), None) => tests.with("parts", parts),
            (tests, judged) => {
                let result = TaskResult {
                    reward: sum / total,
                    ..tests.unwrap_or(TaskResult::new(sum / total))
                };
                result.with("parts", parts).with("judge", judged.map(|judged| judged.info))
            }
        }
    }
}
