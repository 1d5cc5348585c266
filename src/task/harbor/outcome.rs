//! Turns one run of `tests/test.sh` into a grade.

use super::reward::{self, JSON_FILE, TEXT_FILE};
use crate::base::outcome::{Metrics, TaskResult, metrics_in};
use crate::base::text;
use crate::base::typed::Mapping;
use crate::sandbox::Output;
use crate::task::{Grade, failed_tests, infra_errors};
use serde_json::json;

pub const TEST_SCRIPT: &str = "test.sh";
pub const LOGS: &str = "/logs/verifier";

pub struct ScriptOutcome {
    pub output: Output,
    pub seconds: f64,
    pub log: String,
    /// The contents of `reward.json`, if the file exists.
    pub json: Option<Vec<u8>>,
    /// The contents of `reward.txt`, if the file exists.
    pub text: Option<Vec<u8>>,
}

impl ScriptOutcome {
    /// Whether `reward.txt` has a valid reward, and a `reward.json` exists that does not match it.
    pub fn reward_files_disagree(&self, reward_keys: &[String]) -> bool {
        let (Some(text), Some(json)) = (&self.text, &self.json) else { return false };
        let Ok(from_text) = reward::from_text(text) else { return false };
        let from_json = reward::from_json(json).unwrap_or_default();
        reward::choose(&from_json, reward_keys) != reward::choose(&from_text, &[])
    }

    pub fn grade(&self, reward_keys: &[String]) -> Grade {
        if self.output.timed_out {
            return Grade::TimedOut;
        }
        let mut result = match self.rewards().and_then(|rewards| self.score(rewards, reward_keys)) {
            Ok(result) => result,
            Err(reason) => return self.failed(&reason),
        };
        failed_tests::record(&mut result, &[&self.log]);
        if result.reward > 0.0 {
            return Grade::Scored(result);
        }
        if infra_errors::is_runner_missing(&self.log) {
            return self.failed("the test runner is missing");
        }
        match infra_errors::in_log(&self.log) {
            Some(sign) => Grade::SuspectedInfraFailure(result, sign),
            None => Grade::Scored(result),
        }
    }

    fn rewards(&self) -> Result<Mapping, String> {
        match (&self.json, &self.text) {
            (Some(content), _) => reward::from_json(content),
            (None, Some(content)) => reward::from_text(content),
            (None, None) => {
                Err(format!("the tests wrote neither {TEXT_FILE} nor {JSON_FILE} in {LOGS}"))
            }
        }
    }

    fn score(&self, rewards: Mapping, reward_keys: &[String]) -> Result<TaskResult, String> {
        let reward = reward::choose(&rewards, reward_keys).ok_or_else(|| {
            let found = text::excerpt(&json!(rewards).to_string(), 500);
            format!("`reward_key` names {reward_keys:?}, but the rewards are {found}")
        })?;
        let metrics = if self.json.is_some() { metrics_in(&rewards) } else { Metrics::new() };
        let report = json!({
            "test_exit_code": self.output.exit_code,
            "test_output_tail": text::tail(&self.log, 2000),
            "rewards": rewards,
        });
        Ok(TaskResult { metrics, ..TaskResult::new(reward) }
            .with("resolved", reward == 1.0)
            .with("eval_completed", true)
            .with("eval_execution_time", self.seconds)
            .with("eval_report", report))
    }

    fn failed(&self, reason: &str) -> Grade {
        let exit_code = self.output.exit_code;
        let log = text::tail(&self.log, 500);
        Grade::Failed(format!("{reason}; {TEST_SCRIPT} exited with {exit_code}: {log}"))
    }
}
