//! What a task family supplies. The episode calls these steps, and decides the outcome.

use super::grader::Grader;
use super::grading::{Grade, Grading};
use super::script::Check;
use super::settings::TaskSettings;
use super::submission;
use crate::base::outcome::{AgentResult, ErrorKind, Failure};
use crate::base::typed::{self, Entries, Invalid, Mapping};
use crate::files::{Destination, UploadSource};
use crate::sandbox::{Files, ReadOnly, Sandbox, SandboxError};
use async_trait::async_trait;
use serde::de::DeserializeOwned;
use std::path::{Path, PathBuf};
use std::time::Duration;

/// A family is its config: the keys of a task beyond those that every family has.
pub trait Family: DeserializeOwned {
    /// Keys that no dataset row may set.
    const OPERATOR_KEYS: &[&str] = &[];

    /// Sees the operator's defaults once, before any row: to anchor paths to the config's folder.
    fn resolve_defaults(_defaults: &mut Mapping, _config_dir: &Path) -> Result<(), Invalid> {
        Ok(())
    }

    /// Checks the task, and fills in the family's defaults. It runs for every row before the
    /// first episode, and again for each sample.
    fn build(self, settings: &mut TaskSettings) -> Result<Box<dyn Task>, Invalid>;
}

type Build = fn(Entries, &mut TaskSettings) -> Result<Box<dyn Task>, Invalid>;

pub struct FamilyEntry {
    pub keys: &'static [&'static str],
    pub operator_keys: &'static [&'static str],
    pub resolve_defaults: fn(&mut Mapping, &Path) -> Result<(), Invalid>,
    pub build: Build,
    pub schema: Option<crate::base::schema::Describe>,
}

impl FamilyEntry {
    pub fn of<F: Family>() -> Self {
        Self {
            keys: typed::keys_of::<F>(),
            operator_keys: F::OPERATOR_KEYS,
            resolve_defaults: F::resolve_defaults,
            schema: None,
            build: |config, settings| typed::parse_entries::<F>(config)?.build(settings),
        }
    }

    /// The same, and `unirun schema` then knows the types of its keys.
    pub fn described<F: Family + schemars::JsonSchema>() -> Self {
        Self { schema: Some(F::json_schema), ..Self::of::<F>() }
    }
}

pub struct Workspace {
    pub path: PathBuf,
    /// The default for `sandbox.read_only`.
    pub read_only: ReadOnly,
}

impl Default for Workspace {
    fn default() -> Self {
        Self { path: "/workspace".into(), read_only: ReadOnly::Auto }
    }
}

/// The known work that a grader is tried on, when it fails or gives no reward.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Control {
    /// What `solve` does. The grader must give it a reward above 0.
    Reference,
    /// What `solve` does, though that may be wrong. Any reward will do.
    Guess,
    /// No work at all. Any reward will do.
    Untouched,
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
        Ok(sandbox.upload(self.files(), Destination::dir(sandbox.workspace())).await?)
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

    fn control(&self) -> Control {
        if self.has_solution() { Control::Reference } else { Control::Untouched }
    }

    /// Whether the task is to be given the agent's trajectory.
    fn needs_trajectory(&self) -> bool {
        false
    }

    /// Takes the ATIF trajectory, as JSON, before `collect`.
    fn set_trajectory(&self, _trajectory: Vec<u8>) {}

    /// Submissions whose rewards are known, for `verify-grader`.
    fn checks(&self) -> &[Check] {
        &[]
    }

    /// The grading program, if it is a `Grader`, for `verify-grader` to examine.
    fn grader(&mut self) -> Option<&mut Grader> {
        None
    }

    /// Breaks the grading program on purpose, for `verify-grader`. Tells whether there is one.
    fn break_grader(&mut self) -> bool {
        self.grader().map(Grader::corrupt).is_some()
    }

    /// Runs once the agent has ended, while what it started still runs. Returns notes for `info`.
    async fn after_agent(&self, _sandbox: &Sandbox) -> Result<Mapping, SandboxError> {
        Ok(Mapping::new())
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

    /// The files that the agent wrote, for a task whose workspace does not start from `files`.
    fn written_files(&self, _artifacts: &Path) -> Option<std::collections::HashSet<PathBuf>> {
        None
    }

    /// Puts what `collect` stored into a new sandbox.
    async fn restore(&self, sandbox: &Sandbox, artifacts: &Path) -> Result<(), Failure> {
        let archive = artifacts.join(submission::FILE_NAME);
        let destination = Destination::dir(sandbox.workspace()).cleared();
        Ok(sandbox.upload(UploadSource::Tar(&archive), destination).await?)
    }

    /// Wrong work is a `Grade` of zero, never a `Failure`.
    async fn grade(&self, grading: &Grading<'_>) -> Result<Grade, Failure>;
}
