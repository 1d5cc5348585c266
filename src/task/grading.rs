//! The inputs and outcomes of grading.

use crate::base::log::EpisodeLog;
use crate::base::outcome::{AgentResult, ErrorKind, Failure, TaskResult};
use crate::base::typed::Mapping;
use crate::sandbox::Sandbox;
use serde::{Deserialize, Serialize};
use std::path::Path;
use std::time::Duration;

/// The sandbox in which a submission is graded.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize, schemars::JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum GradingMode {
    /// A new sandbox, with only the submission copied in.
    Clean,
    /// The agent's own sandbox, as the agent left it.
    InPlace,
}

/// Why the grader is run.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Purpose {
    /// To score the agent's submission.
    Submission,
    /// To check that the grader works on a known submission; see [`Control`](super::Control).
    Control,
    /// To measure the reward when the Python tests are replaced with stubs that pass.
    PassingStubs,
    /// To measure the reward when the Python tests are replaced with stubs that fail.
    FailingStubs,
}

/// The inputs of [`Task::grade`](super::Task::grade). The agent has ended, and can no longer call
/// the model.
#[derive(Clone, Copy)]
pub struct Grading<'a> {
    /// The sandbox that holds the submission; `None` for a task with no workspace.
    pub sandbox: Option<&'a Sandbox>,
    /// The agent's final answer and stop reason.
    pub agent: &'a AgentResult,
    /// The task's `metadata`.
    pub metadata: &'a Mapping,
    /// Whether `sandbox` is a new one or the agent's own.
    pub mode: GradingMode,
    /// Why the grader is being run.
    pub purpose: Purpose,
    /// The grader's time limit, from `verify_timeout`.
    pub timeout: Duration,
    /// The host directory for the grader's output and any other files that the task saves.
    pub artifacts: &'a Path,
    /// The episode's log.
    pub log: &'a EpisodeLog,
}

impl Grading<'_> {
    /// Returns the sandbox, or a `grader` error if the task has no workspace.
    pub fn sandbox(&self) -> Result<&Sandbox, Failure> {
        self.sandbox.ok_or_else(|| Failure::of(ErrorKind::Grader, "the task has no workspace"))
    }
}

/// The outcome of one grader run. The episode turns it into a reward or an error.
#[derive(Debug, Clone, PartialEq)]
pub enum Grade {
    /// The grader produced a reward. A wrong answer is a reward of 0.
    Scored(TaskResult),
    /// A failing result, and the sign of a broken environment that came with it. The submission is
    /// graded once more.
    SuspectedInfraFailure(TaskResult, String),
    /// The grader exceeded its time limit.
    TimedOut,
    /// The agent interfered with grading; the text is the evidence.
    Tampered(String),
    /// A result with signs of tampering that a control run has to confirm.
    SuspectedTampering(TaskResult, Suspicion),
    /// The grader produced no reward; the text is the reason. The submission may be at fault.
    Failed(String),
}

impl Grade {
    /// Returns the grader's result, if it produced one.
    pub fn result(&self) -> Option<&TaskResult> {
        match self {
            Self::Scored(result)
            | Self::SuspectedInfraFailure(result, _)
            | Self::SuspectedTampering(result, _) => Some(result),
            Self::TimedOut | Self::Tampered(_) | Self::Failed(_) => None,
        }
    }

    /// Returns the grader's reward, if it produced one.
    pub fn reward(&self) -> Option<f64> {
        self.result().map(|result| result.reward)
    }
}

/// Signs of tampering that an honest submission can also show on some tasks.
/// [`Grader::run`](super::Grader::run) finds them.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Suspicion {
    /// What a leftover process did to the tests, or which program accepts a failing test.
    pub(crate) access: Option<String>,
    /// Present if the reward did not drop when the Python tests were made to fail.
    pub(crate) reward_with_failing_tests: Option<f64>,
}
