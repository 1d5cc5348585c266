//! The phases of an episode of a Harbor task.

use super::agent_logs::TRAJECTORY_FILE;
use super::artifacts::Artifacts;
use super::environment::{self, Environment};
use super::step_setup::StepSetup;
use super::verifier::Verifier;
use crate::base::outcome::{AgentResult, ErrorKind, Failure, StopReason};
use crate::base::text;
use crate::base::typed::{Invalid, Mapping};
use crate::files::Destination;
use crate::sandbox::{Entry, Exec, ExecLimits, Files, ReadOnly, Sandbox, SandboxError};
use crate::task::steps::LaterSteps;
use crate::task::{Control, Grade, Grading, Task, TaskState, Workspace};
use async_trait::async_trait;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

const SOLUTION_DIR: &str = "/solution";
pub const SOLUTION_SCRIPT: &str = "solve.sh";

pub struct HarborTask {
    pub environment: Environment,
    /// Present if the verifier has a sandbox of its own.
    pub verifier_environment: Option<Environment>,
    pub solution: Files,
    pub solution_env: Result<Vec<(String, String)>, Invalid>,
    pub artifacts: Artifacts,
    pub verifier: Verifier,
    /// Whether the tests or the artifacts use the trajectory, which a reference solution lacks.
    pub grades_trajectory: bool,
    /// Present if this is one step of a task.
    pub step: Option<StepSetup>,
}

#[async_trait]
impl Task for HarborTask {
    fn workspace(&self) -> Option<Workspace> {
        // The image's own working directory, unless the task sets one.
        Some(Workspace { path: ".".into(), read_only: ReadOnly::No })
    }

    async fn prepare(&self, sandbox: &Sandbox) -> Result<(), Failure> {
        if self.step.as_ref().is_none_or(|step| step.is_first) {
            self.environment.start(sandbox).await?;
        }
        if let Some(step) = &self.step {
            // Harbor empties /tests for each step, and by now the agent may have written there.
            self.verifier.set_image_tests(Some(Arc::default()));
            return step.run(sandbox).await;
        }
        if self.verifier_environment.is_none() {
            self.verifier.save_image_tests(sandbox).await?;
        }
        Ok(())
    }

    fn state(&self) -> Option<TaskState> {
        Some(Arc::new(self.verifier.image_tests()))
    }

    fn inherit(&self, state: &TaskState) {
        let image_tests: &Option<_> = state.downcast_ref().expect("a fork has its parent's family");
        self.verifier.set_image_tests(image_tests.clone());
    }

    fn take_later_steps(&mut self) -> LaterSteps {
        self.step.as_mut().map(|step| std::mem::take(&mut step.later_steps)).unwrap_or_default()
    }

    fn has_solution(&self) -> bool {
        !self.solution.is_empty()
    }

    async fn solve(
        &self,
        sandbox: Option<&Sandbox>,
        timeout: Duration,
    ) -> Result<AgentResult, Failure> {
        let unusable = |why: &dyn std::fmt::Display| Failure::of(ErrorKind::Grader, why);
        let sandbox = sandbox.filter(|_| self.has_solution());
        let sandbox = sandbox.ok_or_else(|| unusable(&"the task has no solution/solve.sh"))?;
        let mut env = vec![("DEBIAN_FRONTEND".into(), "noninteractive".into())];
        env.extend(self.solution_env.clone().map_err(|invalid| unusable(&invalid))?);
        let mut destination = Destination::dir(SOLUTION_DIR).protected();
        if self.step.as_ref().is_some_and(|step| !step.is_first) {
            destination = destination.cleared();
        }
        sandbox.upload(&self.solution, destination).await?;
        let exec = Exec {
            argv: environment::in_shell(&format!("{SOLUTION_DIR}/{SOLUTION_SCRIPT} 2>&1")),
            env,
            bounds: ExecLimits { timeout, output_bytes: 1 << 16 },
            ..Exec::default()
        };
        let output = sandbox.exec(exec).await?;
        if output.exit_code == 0 && !output.timed_out {
            return Ok(AgentResult::new(StopReason::Finished));
        }
        let reason = if output.timed_out { StopReason::Timeout } else { StopReason::Failed };
        let info = Mapping::from_iter([
            ("exit_code".into(), output.exit_code.into()),
            ("output_tail".into(), text::tail(&output.stdout.text(), 2000).into()),
        ]);
        Ok(AgentResult { info, ..AgentResult::new(reason) })
    }

    fn control(&self) -> Control {
        let can_pass = self.solution.get(SOLUTION_SCRIPT).is_some_and(does_any_work)
            && self.solution_env.is_ok()
            && !self.grades_trajectory
            && !self.verifier.mentions(TRAJECTORY_FILE);
        if can_pass { Control::Reference } else { Control::Untouched }
    }

    fn needs_trajectory(&self) -> bool {
        true
    }

    fn set_trajectory(&self, trajectory: Vec<u8>) {
        self.verifier.agent_logs.set_trajectory(trajectory);
    }

    fn break_grader(&mut self) -> bool {
        self.verifier.corrupt()
    }

    async fn after_agent(&self, sandbox: &Sandbox) -> Result<Mapping, SandboxError> {
        self.artifacts.run_hooks(sandbox).await
    }

    async fn collect(
        &self,
        sandbox: &Sandbox,
        limit: u64,
        artifacts: &Path,
    ) -> Result<Mapping, SandboxError> {
        let notes = self.artifacts.run_sidecar_hooks(sandbox).await;
        self.environment.collect(sandbox, artifacts).await?;
        self.verifier.agent_logs.save(sandbox, artifacts).await?;
        // A separate verifier gets the trajectory if it is among the artifacts.
        self.verifier.agent_logs.install_trajectory(sandbox).await?;
        self.artifacts.save(sandbox, limit, artifacts).await?;
        Ok(notes)
    }

    async fn restore(&self, sandbox: &Sandbox, artifacts: &Path) -> Result<(), Failure> {
        let environment = self.verifier_environment.as_ref().ok_or_else(|| {
            Failure::of(ErrorKind::Grader, "the verifier needs the agent's sandbox, which is gone")
        })?;
        environment.start(sandbox).await?;
        self.verifier.save_image_tests(sandbox).await?;
        Ok(self.artifacts.restore(sandbox, artifacts).await?)
    }

    async fn grade(&self, grading: &Grading<'_>) -> Result<Grade, Failure> {
        let grade = self.verifier.run(grading).await?;
        if let Some(step) = self.step.as_ref().filter(|_| self.verifier_environment.is_none()) {
            step.hide_tests(grading.sandbox()?).await?;
        }
        Ok(grade)
    }
}

/// Whether a solution script is more than the placeholder that many task sets ship.
fn does_any_work(script: &Entry) -> bool {
    let Entry::File { content, .. } = script else { return true };
    String::from_utf8_lossy(content).lines().map(str::trim).any(|line| {
        let command = line.split_whitespace().next().unwrap_or(":");
        let is_inert = ["echo", "exit", "set", "true", ":"].contains(&command)
            && !line.replace(">&2", "").contains(['>', '|', ';', '&', '$', '`']);
        !line.starts_with('#') && !is_inert
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_placeholder_solution_does_no_work() {
        for script in ["", "#!/bin/bash\n\n# TODO\n", "set -e\necho 'No solution' >&2\nexit 1"] {
            assert!(!does_any_work(&Entry::file(script)), "{script}");
        }
    }

    #[test]
    fn a_solution_that_writes_or_runs_anything_does_work() {
        for script in ["echo 42 > answer", "touch /done", "set -e; make", "echo $(make)"] {
            assert!(does_any_work(&Entry::file(script)), "{script}");
        }
    }
}
