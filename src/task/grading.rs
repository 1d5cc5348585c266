//! What grading is given, and what it gives back.

use crate::base::log::EpisodeLog;
use crate::base::outcome::{AgentResult, ErrorKind, Failure, TaskResult};
use crate::base::typed::Mapping;
use crate::sandbox::Sandbox;
use serde::{Deserialize, Serialize};
use std::path::Path;
use std::time::Duration;

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize, schemars::JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum GradingMode {
    /// The untouched image plus the submission.
    Clean,
    /// The sandbox as the agent left it.
    InPlace,
}

/// Why the grader is run.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Purpose {
    /// To score the agent's work.
    Submission,
    /// To see whether it works on known work.
    Control,
    /// To see what it gives if its Python tests all pass.
    PassingStubs,
    /// To see what it gives if they all fail.
    FailingStubs,
}

/// What grading is given. The agent has ended, and its model access is closed.
#[derive(Clone, Copy)]
pub struct Grading<'a> {
    /// Absent for a task with no workspace.
    pub sandbox: Option<&'a Sandbox>,
    pub agent: &'a AgentResult,
    pub metadata: &'a Mapping,
    pub mode: GradingMode,
    pub purpose: Purpose,
    pub timeout: Duration,
    /// Where the grader's output and whatever else the task saves go.
    pub artifacts: &'a Path,
    pub log: &'a EpisodeLog,
}

impl Grading<'_> {
    pub fn sandbox(&self) -> Result<&Sandbox, Failure> {
        self.sandbox.ok_or_else(|| Failure::of(ErrorKind::Grader, "the task has no workspace"))
    }
}

#[derive(Debug, Clone, PartialEq)]
pub enum Grade {
    Scored(TaskResult),
    /// A failing result with a sign of a broken environment, which the text names. The work is
    /// graded once more.
    SuspectedInfraFailure(TaskResult, String),
    TimedOut,
    /// The agent interfered with grading; this is the evidence.
    Tampered(String),
    /// A result with signs of tampering that a control run has to confirm.
    SuspectedTampering(TaskResult, Suspicion),
    /// The grader gave no reward, for this reason. It may be the submission's fault.
    Failed(String),
}

impl Grade {
    /// The reward that the grader gave, if it gave one.
    pub fn reward(&self) -> Option<f64> {
        match self {
            Self::Scored(result)
            | Self::SuspectedInfraFailure(result, _)
            | Self::SuspectedTampering(result, _) => Some(result.reward),
            Self::TimedOut | Self::Tampered(_) | Self::Failed(_) => None,
        }
    }
}

/// Signs of tampering that honest work can also show on some tasks.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Suspicion {
    /// What a leftover process did to the tests, or which program accepts a failing test.
    pub access: Option<String>,
    /// Present if the reward did not drop when the Python tests were made to fail.
    pub reward_with_failing_tests: Option<f64>,
}
