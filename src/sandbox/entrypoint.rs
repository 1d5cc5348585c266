//! Starts an image's services. The guest takes the entrypoint's place, so a family has to ask.

use super::handle::{Sandbox, SandboxError};
use super::startup::{HealthCheck, Startup};
use crate::base::outcome::{ErrorKind, Failure};
use crate::base::text;
use crate::guest::protocol::{Exec, ExecLimits, IDLE_COMMAND, Output, Request};
use std::path::Path;
use std::time::{Duration, Instant};

/// How long to wait for an entrypoint that stays in the foreground, and never runs its command.
const ENTRYPOINT_BOUNDS: ExecLimits =
    ExecLimits { timeout: Duration::from_secs(10), output_bytes: 4096 };
const PROBE_INTERVAL: Duration = Duration::from_millis(250);

fn failure(what: &str, output: &Output) -> Failure {
    let said = text::tail(&(output.stdout.text() + &output.stderr.text()), 500);
    let how = match output.timed_out {
        true => "timed out".into(),
        false => format!("exited with {}", output.exit_code),
    };
    Failure::of(ErrorKind::Sandbox, format!("{what} {how}: {said}").trim_end_matches([':', ' ']))
}

impl Sandbox {
    /// Starts the image's entrypoint, and waits until it has done its setting up.
    pub async fn start_entrypoint(&self) -> Result<(), Failure> {
        let Startup { user, entrypoint, workdir, health } = self.startup();
        if !entrypoint.is_empty() {
            let idle = ["sh".into(), "-c".into(), IDLE_COMMAND.join(" ")];
            let exec = Exec {
                argv: entrypoint.iter().cloned().chain(idle).collect(),
                cwd: Some(workdir.clone()),
                user: Some(user.clone()),
                bounds: ENTRYPOINT_BOUNDS,
                ..Exec::default()
            };
            let output = self.run(Request::Launch { exec }).await?;
            if output.exit_code != 0 {
                return Err(failure("the image's entrypoint", &output));
            }
        }
        match health {
            Some(check) => self.await_health(check, workdir).await,
            None => Ok(()),
        }
    }

    /// Gives the check as long as its settings allow, but asks more often, to start sooner.
    pub async fn await_health(&self, check: &HealthCheck, dir: &Path) -> Result<(), Failure> {
        let exec = Exec {
            argv: check.argv.clone(),
            cwd: Some(dir.into()),
            user: Some(self.startup().user.clone()),
            bounds: ExecLimits { timeout: check.timeout, output_bytes: 4096 },
            ..Exec::default()
        };
        let began = Instant::now();
        let timeout = check.start_period + check.interval.saturating_mul(check.retries);
        let mut failures = 0;
        loop {
            let output = self.exec(exec.clone()).await.map_err(|error| match error {
                SandboxError::Refused { message, .. } => {
                    Failure::of(ErrorKind::Sandbox, format_args!("the health check: {message}"))
                }
                other => other.into(),
            })?;
            if output.exit_code == 0 && !output.timed_out {
                return Ok(());
            }
            failures += 1;
            if failures >= check.retries && began.elapsed() >= timeout {
                return Err(failure("the health check never passed, and last", &output));
            }
            tokio::time::sleep(PROBE_INTERVAL).await;
        }
    }
}
