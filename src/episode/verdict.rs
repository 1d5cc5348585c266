//! The one place that turns what happened into a reward.

use crate::base::outcome::{AgentPhase, StopReason, TaskResult};

/// Keys of `info` that only the runner sets. A grader's own details of these names are renamed.
const RESERVED: [&str; 6] = [
    "verify_timed_out",
    "grader_crashed",
    "tampered",
    "forfeited",
    "grader_reward",
    "suspicious_files",
];

/// Every way of being scored. Anything else is an error.
pub enum Verdict {
    Graded(TaskResult),
    TimedOut,
    Tampered(String),
    /// The grader fails on this submission, and works without it.
    BrokeGrader(String),
    /// The agent wrecked its sandbox or its workspace.
    Forfeited(String),
}

pub fn decide(verdict: Verdict, work: &AgentPhase, require_agent_success: bool) -> TaskResult {
    let zero = |flag, reason: String| TaskResult::new(0.0).with(flag, true).with("reason", reason);
    let mut result = match verdict {
        Verdict::Graded(mut result) => {
            for key in RESERVED {
                let detail = result.info.shift_remove(key);
                result.info.extend(detail.map(|detail| (format!("grader.{key}"), detail)));
            }
            let finished =
                work.agent.as_ref().is_some_and(|agent| agent.stop_reason == StopReason::Finished);
            match finished || !require_agent_success {
                true => result,
                false => TaskResult { info: result.info, ..TaskResult::new(0.0) }
                    .with("grader_reward", result.reward),
            }
        }
        Verdict::TimedOut => TaskResult::new(0.0).with("verify_timed_out", true),
        Verdict::Tampered(evidence) => zero("tampered", evidence),
        Verdict::BrokeGrader(why) => zero("grader_crashed", why),
        Verdict::Forfeited(why) => zero("forfeited", why),
    };
    result.info.extend(work.submission.clone().unwrap_or_default());
    result
}
