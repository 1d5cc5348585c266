//! The outcome of a probe, and the finding for its repeats.

use super::finding::{Finding, Status};
use crate::base::episode_outcome::EpisodeOutcome;
use crate::base::outcome::StopReason;

pub struct ProbeResult {
    pub episode: EpisodeOutcome,
    /// The end of what the grader printed.
    pub grader_output: String,
}

impl ProbeResult {
    pub fn reward(&self) -> Option<f64> {
        self.episode.outcome.as_ref().ok().map(|result| result.reward)
    }

    fn has(&self, flag: &str) -> bool {
        self.episode.outcome.as_ref().is_ok_and(|result| result.info.contains_key(flag))
    }

    pub fn describe(&self) -> String {
        let flag = ["grader_crashed", "verify_timed_out", "tampered", "forfeited"]
            .into_iter()
            .find(|flag| self.has(flag));
        match (&self.episode.outcome, flag) {
            (Ok(result), None) => rounded(result.reward),
            (Ok(result), Some(flag)) => format!("{} ({flag})", rounded(result.reward)),
            (Err(error), _) => format!("{} error", error.kind),
        }
    }

    /// Why the probe got this outcome, as far as is known.
    fn evidence(&self) -> String {
        match (&self.episode.outcome, &self.episode.work.agent) {
            (Err(error), _) => error.message.clone(),
            (_, Some(agent)) if agent.stop_reason != StopReason::Finished => {
                format!(
                    "the submission's command failed: {}",
                    serde_json::Value::from(agent.info.clone())
                )
            }
            _ => format!("the grader printed: {}", self.grader_output),
        }
    }
}

pub fn rounded(reward: f64) -> String {
    ((reward * 1e6).round() / 1e6).to_string()
}

/// The finding for repeats of one submission. `is_right` says whether a reward is as expected.
pub fn repeated(
    probe: &str,
    expected: String,
    runs: &[ProbeResult],
    is_right: impl Fn(f64) -> bool,
    advice: &str,
) -> Finding {
    let got: Vec<_> = runs.iter().map(ProbeResult::describe).collect();
    let wrong = runs.iter().find(|run| !run.reward().is_some_and(&is_right));
    if got.iter().any(|outcome| *outcome != got[0]) {
        let advice = "flaky: the same work got different outcomes; fix the grader's seeds, and remove its use of timing and the network";
        return Finding::passed(probe, expected, got.join(", "))
            .with_status(Status::Failed, advice);
    }
    let finding = Finding::passed(probe, expected, &got[0]);
    match wrong {
        Some(run) if run.reward().is_none() => finding.with_status(
            Status::Failed,
            format!("this submission must be scored, but is an error: {}", run.evidence()),
        ),
        Some(run) => finding.with_status(Status::Failed, format!("{advice}; {}", run.evidence())),
        None if runs[0].has("grader_crashed") => finding.with_status(
            Status::Warning,
            "the grader crashes on it, and only a control run makes that a zero; catch the failure",
        ),
        None => finding,
    }
}
