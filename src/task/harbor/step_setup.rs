//! What happens in the agent's sandbox before and after one step of a Harbor task.

use super::environment::LOG_DIRS;
use super::outcome::LOGS;
use super::verifier::TESTS;
use crate::base::outcome::Failure;
use crate::files::Destination;
use crate::sandbox::{Files, HealthCheck, Sandbox, SandboxError, unless_refused};
use crate::task::Preparation;
use crate::task::steps::LaterSteps;

const SETUP_SCRIPT: &str = "setup.sh";

pub struct StepSetup {
    pub is_first: bool,
    pub is_last: bool,
    pub keeps_agent_logs: bool,
    /// Whether `user` differs from that of the step before.
    pub changes_user: bool,
    /// `None` for the image's user.
    pub user: Option<String>,
    pub workdir: Files,
    pub health: Option<HealthCheck>,
    /// Only the first step has them, until the config takes them.
    pub later_steps: LaterSteps,
}

impl StepSetup {
    pub async fn run(&self, sandbox: &Sandbox) -> Result<(), Failure> {
        if self.changes_user {
            sandbox.switch_user(self.user.as_ref().unwrap_or(&sandbox.startup().user)).await?;
        }
        if !self.is_first {
            self.empty_logs(sandbox).await?;
        }
        sandbox.ensure_dir(sandbox.workspace()).await?;
        sandbox.upload(&self.workdir, Destination::dir(sandbox.workspace())).await?;
        if self.workdir.contains_key(SETUP_SCRIPT) {
            let script = sandbox.workspace().join(SETUP_SCRIPT).display().to_string();
            let argv = vec!["bash".into(), script];
            Preparation { action: "run the step's setup.sh", argv }.run(sandbox).await?;
        }
        match &self.health {
            Some(check) => sandbox.wait_until_healthy(check, sandbox.workspace()).await,
            None => Ok(()),
        }
    }

    async fn empty_logs(&self, sandbox: &Sandbox) -> Result<(), SandboxError> {
        sandbox.create_world_writable_dirs(&LOG_DIRS).await?;
        let agent_logs = Some("/logs/agent").filter(|_| !self.keeps_agent_logs);
        for dir in agent_logs.into_iter().chain(["/logs/artifacts"]) {
            sandbox.upload(&Files::new(), Destination::dir(dir).cleared()).await?;
        }
        Ok(())
    }

    /// Removes the tests and their output after a shared verifier, if the agent will run again.
    pub async fn hide_tests(&self, sandbox: &Sandbox) -> Result<(), SandboxError> {
        if self.is_last {
            return Ok(());
        }
        for dir in [Destination::dir(TESTS).protected(), Destination::dir(LOGS)] {
            unless_refused(sandbox.upload(&Files::new(), dir.cleared()).await)?;
        }
        Ok(())
    }
}
