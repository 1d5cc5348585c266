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

/// What grading is given. The agent has ended, and its model access is closed.
pub struct Grading<'a> {
    /// Absent for a task with no workspace.
    pub sandbox: Option<&'a Sandbox>,
    pub agent: &'a AgentResult,
    pub metadata: &'a Mapping,
    pub mode: GradingMode,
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
    /// A failing result that a broken environment would also give, with the cause for doubt.
    Doubtful(TaskResult, String),
    TimedOut,
    /// The agent interfered with grading; this is the evidence.
    Tampered(String),
    /// The grader gave no reward, for this reason. It may be the submission's fault.
    Failed(String),
}
