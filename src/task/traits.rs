//! The traits that a task family implements. The episode calls their methods and decides the
//! outcome.

use super::grader::Grader;
use super::grading::{Grade, Grading};
use super::info::{self, FamilyInfo};
use super::preparation::Preparation;
use super::script::Check;
use super::settings::TaskSettings;
use super::steps::LaterSteps;
use super::submission;
use crate::base::outcome::{AgentResult, ErrorKind, Failure};
use crate::base::typed::{self, Entries, Invalid, Mapping};
use crate::files::{Destination, UploadSource};
use crate::sandbox::{Files, ReadOnly, Sandbox, SandboxError};
use async_trait::async_trait;
use serde::de::DeserializeOwned;
use std::any::Any;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

/// A kind of task. Implement this on the struct that holds the family's own config keys, beyond
/// those in [`TaskSettings`].
pub trait Family: DeserializeOwned {
    /// Keys that only the config file and the command line may set, not a dataset row.
    const OPERATOR_KEYS: &[&str] = &[];

    /// Adjusts the config file's defaults once, before any row is read: for example, to resolve
    /// paths relative to `config_dir`.
    fn resolve_defaults(_defaults: &mut Mapping, _config_dir: &Path) -> Result<(), Invalid> {
        Ok(())
    }

    /// Validates the config, fills in the family's defaults in `settings`, and creates the task.
    ///
    /// This runs for every row before the first episode, and again for each sample.
    fn build(self, settings: &mut TaskSettings) -> Result<Box<dyn Task>, Invalid>;
}

type Build = fn(Entries, &mut TaskSettings) -> Result<Box<dyn Task>, Invalid>;

/// A [`Family`] with its type erased, as the registry stores it.
pub struct FamilyEntry {
    pub(crate) keys: &'static [&'static str],
    pub(crate) operator_keys: &'static [&'static str],
    pub(crate) resolve_defaults: fn(&mut Mapping, &Path) -> Result<(), Invalid>,
    pub(crate) build: Build,
    pub(super) info: &'static FamilyInfo,
    /// Generates the JSON Schema of the family's keys; `None` unless the entry is `described`.
    pub(crate) schema: Option<crate::base::schema::Describe>,
}

impl FamilyEntry {
    /// Creates the entry for `F`.
    pub fn of<F: Family>() -> Self {
        Self {
            keys: typed::keys_of::<F>(),
            operator_keys: F::OPERATOR_KEYS,
            resolve_defaults: F::resolve_defaults,
            schema: None,
            info: &info::DEFAULT,
            build: |config, settings| typed::parse_entries::<F>(config)?.build(settings),
        }
    }

    /// Like [`of`](Self::of), and also gives `unirun schema` the types of the family's keys.
    pub fn described<F: Family + schemars::JsonSchema>() -> Self {
        Self { schema: Some(F::json_schema), ..Self::of::<F>() }
    }

    pub(super) fn with_info(self, info: &'static FamilyInfo) -> Self {
        Self { info, ..self }
    }
}

/// The directory in the sandbox where the agent works; `/workspace` by default.
pub struct Workspace {
    /// The directory's path in the sandbox.
    pub path: PathBuf,
    /// The default for `sandbox.read_only`.
    pub read_only: ReadOnly,
}

impl Default for Workspace {
    fn default() -> Self {
        Self { path: "/workspace".into(), read_only: ReadOnly::Auto }
    }
}

/// The known submission that a grader is tested on when it fails or gives a zero, to tell a broken
/// grader from a wrong answer.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Control {
    /// The result of [`Task::solve`]. The grader must give it a reward above 0.
    Reference,
    /// The result of [`Task::solve`], which may be wrong. Any reward is accepted.
    Guess,
    /// The untouched workspace. Any reward is accepted.
    Untouched,
}

/// The ways in which a task's dataset is known to give its answer away.
pub struct LeakSearch {
    /// Texts that the prompt must not contain, each after a description such as "the fix's hash".
    pub texts: Vec<(&'static str, String)>,
    /// A command for the agent's untouched sandbox. It prints a line for each leak that it finds.
    pub argv: Vec<String>,
    /// The command's input.
    pub stdin: Vec<u8>,
}

/// What a task has recorded in [`Task::prepare`]. Only its own family reads it.
pub type TaskState = Arc<dyn Any + Send + Sync>;

/// One task, as [`Family::build`] creates it. Only [`grade`](Self::grade) is required.
///
/// An episode calls `prepare`, runs the agent, and then calls `after_agent`, `collect`, `restore`
/// (for clean grading only) and `grade`.
#[async_trait]
pub trait Task: Send + Sync {
    /// The task's workspace, or `None` if only the agent's answer is graded.
    fn workspace(&self) -> Option<Workspace> {
        Some(Workspace::default())
    }

    /// The workspace's initial files.
    fn files(&self) -> &Files {
        static NONE: Files = Files::new();
        &NONE
    }

    /// A slow command that every new sandbox needs, the grader's too, before
    /// [`prepare`](Self::prepare) or [`restore`](Self::restore).
    ///
    /// Where the provider has snapshots it runs only once, with no network, and the sandboxes start
    /// from the files that it left. The agent sees those files, so `prepare` must remove any secret.
    fn preparation(&self) -> Option<Preparation> {
        None
    }

    /// Prepares a new sandbox for the agent. By default, uploads [`files`](Self::files).
    async fn prepare(&self, sandbox: &Sandbox) -> Result<(), Failure> {
        Ok(sandbox.upload(self.files(), Destination::dir(sandbox.workspace())).await?)
    }

    /// What [`prepare`](Self::prepare) has recorded outside the sandbox, for a fork of a session. A
    /// task that records nothing returns `Some(Arc::new(()))`. By default, forks are refused.
    fn state(&self) -> Option<TaskState> {
        None
    }

    /// Takes the place of [`prepare`](Self::prepare) in a fork, whose sandbox is already prepared.
    /// `state` is that of the parent's task.
    fn inherit(&self, _state: &TaskState) {}

    /// Whether the task implements [`solve`](Self::solve).
    fn has_solution(&self) -> bool {
        false
    }

    /// Applies the reference solution, for the `oracle` agent and for control runs.
    async fn solve(
        &self,
        _sandbox: Option<&Sandbox>,
        _time: Duration,
    ) -> Result<AgentResult, Failure> {
        Err(Failure::of(ErrorKind::Grader, "the task has no reference solution"))
    }

    /// The control for this task's grader. By default, the reference solution if there is one.
    fn control(&self) -> Control {
        if self.has_solution() { Control::Reference } else { Control::Untouched }
    }

    /// Whether the episode should call [`set_trajectory`](Self::set_trajectory).
    fn needs_trajectory(&self) -> bool {
        false
    }

    /// Receives the agent's ATIF trajectory as JSON, before [`collect`](Self::collect).
    fn set_trajectory(&self, _trajectory: Vec<u8>) {}

    /// Gives away the steps that follow this one, if the task is the first of several.
    #[doc(hidden)]
    fn take_later_steps(&mut self) -> LaterSteps {
        Vec::new()
    }

    /// Submissions with known rewards, for `verify-grader`.
    fn checks(&self) -> &[Check] {
        &[]
    }

    /// The task's [`Grader`], if it uses one, for `verify-grader` to inspect.
    fn grader(&mut self) -> Option<&mut Grader> {
        None
    }

    /// What `verify-grader` looks for, besides the text of the reference solution.
    #[doc(hidden)]
    fn leak_search(&self) -> Option<LeakSearch> {
        None
    }

    /// Breaks the grader on purpose, for `verify-grader`. Returns whether there was one to break.
    fn break_grader(&mut self) -> bool {
        let Some(grader) = self.grader() else { return false };
        grader.corrupt();
        true
    }

    /// Runs after the agent has ended, while its background processes are still running. Returns
    /// entries for the result's `info`.
    async fn after_agent(&self, _sandbox: &Sandbox) -> Result<Mapping, SandboxError> {
        Ok(Mapping::new())
    }

    /// Stores the submission, of at most `limit` bytes, in the host directory `artifacts`. Returns
    /// entries for the result's `info`.
    ///
    /// A `SandboxError::Refused` for a missing or oversized workspace counts against the agent.
    async fn collect(
        &self,
        sandbox: &Sandbox,
        limit: u64,
        artifacts: &Path,
    ) -> Result<Mapping, SandboxError> {
        submission::collect(sandbox, self.files(), limit, artifacts).await
    }

    /// The files that the agent wrote, for a task whose workspace does not start from
    /// [`files`](Self::files).
    fn written_files(&self, _artifacts: &Path) -> Option<std::collections::HashSet<PathBuf>> {
        None
    }

    /// Copies the submission that [`collect`](Self::collect) stored into a new sandbox.
    async fn restore(&self, sandbox: &Sandbox, artifacts: &Path) -> Result<(), Failure> {
        let archive = artifacts.join(submission::FILE_NAME);
        let destination = Destination::dir(sandbox.workspace()).cleared();
        Ok(sandbox.upload(UploadSource::Tar(&archive), destination).await?)
    }

    /// Grades the submission. Report a wrong answer as a [`Grade`] with a reward of 0, never as a
    /// `Failure`.
    async fn grade(&self, grading: &Grading<'_>) -> Result<Grade, Failure>;
}
