//! The steps of an episode of a Harbor task.

use super::artifacts::Artifacts;
use super::environment::{self, Environment};
use super::verifier::Verifier;
use crate::base::outcome::{AgentResult, ErrorKind, Failure, StopReason};
use crate::base::text;
use crate::base::typed::{Invalid, Mapping};
use crate::sandbox::{Bounds, Exec, Files, ReadOnly, Sandbox, SandboxError};
use crate::task::{Grade, Grading, Task, Workspace};
use async_trait::async_trait;
use std::path::Path;
use std::time::Duration;

const SOLUTION_FOLDER: &str = "/solution";
pub const SOLUTION_SCRIPT: &str = "solve.sh";

pub struct HarborTask {
    pub environment: Environment,
    /// Present if the verifier has a sandbox of its own.
    pub verifier_environment: Option<Environment>,
    pub solution: Files,
    pub solution_env: Result<Vec<(String, String)>, Invalid>,
    pub artifacts: Artifacts,
    pub verifier: Verifier,
}

#[async_trait]
impl Task for HarborTask {
    fn workspace(&self) -> Option<Workspace> {
        // The image's own working folder, unless the task names one.
        Some(Workspace { path: ".".into(), read_only: ReadOnly::No })
    }

    async fn prepare(&self, sandbox: &Sandbox) -> Result<(), Failure> {
        self.environment.bring_up(sandbox).await?;
        if self.verifier_environment.is_none() {
            self.verifier.note_shipped_tests(sandbox).await?;
        }
        Ok(())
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
        sandbox.install(SOLUTION_FOLDER.as_ref(), &self.solution, false).await?;
        let exec = Exec {
            argv: environment::in_shell(&format!("{SOLUTION_FOLDER}/{SOLUTION_SCRIPT} 2>&1")),
            env,
            bounds: Bounds { timeout, output_bytes: 1 << 16 },
            ..Exec::default()
        };
        let output = sandbox.exec(exec).await?;
        if output.exit_code == 0 && !output.timed_out {
            return Ok(AgentResult::new(StopReason::Finished));
        }
        let reason = if output.timed_out { StopReason::Timeout } else { StopReason::Failed };
        let info = Mapping::from_iter([
            ("exit_code".into(), output.exit_code.into()),
            ("output_tail".into(), text::ending(&output.stdout.text(), 2000).into()),
        ]);
        Ok(AgentResult { info, ..AgentResult::new(reason) })
    }

    fn break_grader(&mut self) -> bool {
        self.verifier.garble()
    }

    async fn wind_up(&self, sandbox: &Sandbox) -> Result<Mapping, SandboxError> {
        self.artifacts.run_hooks(sandbox).await
    }

    async fn collect(
        &self,
        sandbox: &Sandbox,
        limit: u64,
        artifacts: &Path,
    ) -> Result<Mapping, SandboxError> {
        self.artifacts.save(sandbox, limit, artifacts).await.map(|()| Mapping::new())
    }

    async fn restore(&self, sandbox: &Sandbox, artifacts: &Path) -> Result<(), Failure> {
        let environment = self.verifier_environment.as_ref().ok_or_else(|| {
            Failure::of(ErrorKind::Grader, "its verifier needs the agent's sandbox, which is gone")
        })?;
        environment.bring_up(sandbox).await?;
        self.verifier.note_shipped_tests(sandbox).await?;
        Ok(self.artifacts.restore(sandbox, artifacts).await?)
    }

    async fn grade(&self, grading: &Grading<'_>) -> Result<Grade, Failure> {
        self.verifier.run(grading).await
    }
}
