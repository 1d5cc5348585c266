//! The commands that run in a new sandbox before any file of the task or the agent arrives.

use crate::base::outcome::{ErrorKind, Failure};
use crate::base::text;
use crate::sandbox::{Exec, ExecLimits, Sandbox, SandboxError, ShellText};
use serde::Deserialize;
use std::time::Duration;

const LIMITS: ExecLimits = ExecLimits { timeout: Duration::from_secs(1200), output_bytes: 1 << 16 };

/// A command that gets an image ready for a task; see [`Task::preparation`](super::Task::preparation).
///
/// It is data, not code, so that a changed command never matches an older snapshot.
#[derive(Debug, Clone)]
pub struct Preparation {
    /// What the command does, to follow "can't" in an error: for example, "index the sources".
    pub action: &'static str,
    /// The program and its arguments. It runs in the workspace, as the sandbox's user.
    pub argv: Vec<String>,
}

impl Preparation {
    /// Runs the command. No work of the agent is in the sandbox, so every failure is an error.
    pub(crate) async fn run(&self, sandbox: &Sandbox) -> Result<(), Failure> {
        let exec = Exec { argv: self.argv.clone(), bounds: LIMITS, ..Exec::default() };
        let problem = match sandbox.exec(exec).await {
            Ok(output) if output.timed_out => {
                format!("the script timed out after {} s", LIMITS.timeout.as_secs())
            }
            Ok(output) if output.exit_code == 0 => return Ok(()),
            Ok(output) => {
                let printed = output.stdout.text() + &output.stderr.text();
                let reason = output.limit_hit.unwrap_or_else(|| text::tail(&printed, 500));
                format!("exit code {}: {reason}", output.exit_code)
            }
            Err(SandboxError::Storage(error)) => return Err(error.into()),
            Err(error) => error.to_string(),
        };
        let problem = problem.trim_end_matches([':', ' ']);
        Err(Failure::of(ErrorKind::Sandbox, format_args!("can't {}: {problem}", self.action)))
    }
}

/// The `setup` key: shell text that runs first in each new sandbox.
#[derive(Debug, Clone, Deserialize)]
#[serde(transparent)]
pub(crate) struct Setup(ShellText);

crate::base::schema::describe!(Setup, |_| {"type": "string"});

impl Setup {
    pub fn text(&self) -> &str {
        self.0.as_str()
    }

    /// Runs the script. The processes that it leaves running become the sandbox's services.
    pub async fn run(&self, sandbox: &Sandbox) -> Result<(), Failure> {
        Preparation { action: "run `setup`", argv: self.0.argv() }.run(sandbox).await?;
        Ok(sandbox.mark_services().await?)
    }
}
