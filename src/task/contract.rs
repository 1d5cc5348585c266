//! What a task family supplies. The episode calls these steps, and decides the outcome.

use super::settings::{GradingMode, TaskSettings};
use super::submission;
use crate::base::log::EpisodeLog;
use crate::base::outcome::{AgentResult, ErrorKind, Failure, TaskResult};
use crate::base::typed::{self, Invalid, Mapping};
use crate::sandbox::{Files, ReadOnly, Sandbox, SandboxError};
use async_trait::async_trait;
use serde::de::DeserializeOwned;
use std::path::{Path, PathBuf};
use std::time::Duration;

/// A family is its config: the keys of a task beyond those that every family has.
pub trait Family: DeserializeOwned {
    /// Keys that no dataset row may set.
    const OPERATOR_KEYS: &[&str] = &[];

    /// Checks the task, and fills in the family's defaults. It runs for every row before the
    /// first episode, and again for each sample.
    fn build(self, settings: &mut TaskSettings) -> Result<Box<dyn Task>, Invalid>;
}

type Build = fn(Mapping, &mut TaskSettings) -> Result<Box<dyn Task>, Invalid>;

pub struct FamilyEntry {
    pub keys: &'static [&'static str],
    pub operator_keys: &'static [&'static str],
    pub build: Build,
}

impl FamilyEntry {
    pub fn of<F: Family>() -> Self {
        Self {
            keys: typed::keys_of::<F>(),
            operator_keys: F::OPERATOR_KEYS,
            build: |config, settings| typed::parse::<F>(config)?.build(settings),
        }
    }
}

pub struct Workspace {
    pub path: PathBuf,
    /// The default for `sandbox.read_only`.
    pub read_only: ReadOnly,
}

impl Default for Workspace {
    fn default() -> Self {
        Self { path: "/workspace".into(), read_only: ReadOnly::WhereHarmless }
    }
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
    TimedOut,
    /// The agent interfered with grading; this is the evidence.
    Tampered(String),
    /// The grader gave no reward, for this reason. It may be the submission's fault.
    Failed(String),
}

#[async_trait]
pub trait Task: Send + Sync {
    /// `None` for a task that is graded on the agent's answer alone.
    fn workspace(&self) -> Option<Workspace> {
        Some(Workspace::default())
    }

    /// What the workspace starts with.
    fn files(&self) -> &Files {
        static NONE: Files = Files::new();
        &NONE
    }

    /// Makes a new sandbox ready for the agent.
    async fn prepare(&self, sandbox: &Sandbox) -> Result<(), Failure> {
        Ok(sandbox.upload(sandbox.workspace(), self.files()).await?)
    }

    fn has_solution(&self) -> bool {
        false
    }

    /// Does what a perfect agent would, if the task `has_solution`.
    async fn solve(
        &self,
        _sandbox: Option<&Sandbox>,
        _time: Duration,
    ) -> Result<AgentResult, Failure> {
        Err(Failure::of(ErrorKind::Grader, "the task has no reference solution"))
    }

    /// Stores the agent's work in `artifacts`, and returns what the result's `info` should say of
    /// it. A refusal for a missing or oversized workspace is the agent's doing.
    async fn collect(
        &self,
        sandbox: &Sandbox,
        limit: u64,
        artifacts: &Path,
    ) -> Result<Mapping, SandboxError> {
        submission::collect(sandbox, self.files(), limit, artifacts).await
    }

    /// Puts what `collect` stored into a new sandbox.
    async fn restore(&self, sandbox: &Sandbox, artifacts: &Path) -> Result<(), Failure> {
        Ok(sandbox.restore(sandbox.workspace(), &artifacts.join(submission::FILE_NAME)).await?)
    }

    /// Wrong work is a `Grade` of zero, never a `Failure`.
    async fn grade(&self, grading: &Grading<'_>) -> Result<Grade, Failure>;
}
