//! Turns the verdict on an episode into its reward.

use crate::base::episode_outcome::AgentPhase;
use crate::base::outcome::{StopReason, TaskResult};

/// Keys of `info` that only the runner sets. A grader's keys of these names get a prefix.
const RESERVED_KEYS: [&str; 7] = [
    "verify_timed_out",
    "grader_crashed",
    "tampered",
    "forfeited",
    "grader_reward",
    "suspicious_files",
    super::network::INFO_KEY,
];

/// Every way of being scored. Anything else is an error.
pub enum Verdict {
    Graded(TaskResult),
    TimedOut,
    Tampered(String),
    /// The grader fails on this submission, and works on the control.
    BrokeGrader(String),
    /// The agent destroyed its sandbox or its workspace.
    Forfeited(String),
}

pub fn decide(verdict: Verdict, phase: &AgentPhase, require_agent_success: bool) -> TaskResult {
    let zero = |flag, reason: String| TaskResult::new(0.0).with(flag, true).with("reason", reason);
    let finished = phase.agent.as_ref().is_some_and(|it| it.stop_reason == StopReason::Finished);
    let mut result = match verdict {
        Verdict::Graded(mut result) => {
            prefix_reserved_keys(&mut result);
            result.metrics.retain(|_, value| value.is_finite());
            if require_agent_success && !finished {
                let grader_reward = result.reward;
                TaskResult { reward: 0.0, accuracy: 0.0, ..result }
                    .with("grader_reward", grader_reward)
            } else {
                result
            }
        }
        Verdict::TimedOut => TaskResult::new(0.0).with("verify_timed_out", true),
        Verdict::Tampered(evidence) => zero("tampered", evidence),
        Verdict::BrokeGrader(why) => zero("grader_crashed", why),
        Verdict::Forfeited(why) => zero("forfeited", why),
    };
    result.info.extend(phase.submission.clone().unwrap_or_default());
    result
}

fn prefix_reserved_keys(result: &mut TaskResult) {
    for key in RESERVED_KEYS {
        if let Some(value) = result.info.shift_remove(key) {
            result.info.insert(format!("grader.{key}"), value);
        }
    }
}
