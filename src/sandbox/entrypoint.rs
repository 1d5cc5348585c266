//! Starts an image's services. The guest replaces the image's entrypoint, so a family must request
//! this.

use super::error::SandboxError;
use super::handle::Sandbox;
use super::startup::{HealthCheck, Startup};
use crate::base::outcome::{ErrorKind, Failure};
use crate::base::text;
use crate::guest::protocol::{Exec, ExecLimits, IDLE_COMMAND, Output, Request};
use std::path::Path;
use std::time::{Duration, Instant};

/// How long to wait for an entrypoint that stays in the foreground, and never runs its command.
const ENTRYPOINT_LIMITS: ExecLimits =
    ExecLimits { timeout: Duration::from_secs(10), output_bytes: 4096 };
const MIN_PROBE_INTERVAL: Duration = Duration::from_millis(5);
const MAX_PROBE_INTERVAL: Duration = Duration::from_millis(250);

fn failure(what: &str, output: &Output) -> Failure {
    let last_output = text::tail(&(output.stdout.text() + &output.stderr.text()), 500);
    let how = if output.timed_out {
        "timed out".into()
    } else {
        format!("exited with {}", output.exit_code)
    };
    Failure::of(
        ErrorKind::Sandbox,
        format!("{what} {how}: {last_output}").trim_end_matches([':', ' ']),
    )
}

/// The delay before the next check of something that began at `started`. It grows, so that a quick
/// service is seen at once, and checks take little CPU time from a slow one.
pub(super) fn probe_interval(started: Instant) -> Duration {
    (started.elapsed() / 4).clamp(MIN_PROBE_INTERVAL, MAX_PROBE_INTERVAL)
}

pub(super) async fn start(sandbox: &Sandbox, startup: &Startup) -> Result<(), Failure> {
    let Startup { user, entrypoint, workdir, health, .. } = startup;
    if !entrypoint.is_empty() {
        sandbox.history().services =
            Some("it runs its image's entrypoint (`skip_entrypoint: true` leaves that out)");
        let idle = ["sh".into(), "-c".into(), IDLE_COMMAND.join(" ")];
        let exec = Exec {
            argv: entrypoint.iter().cloned().chain(idle).collect(),
            cwd: Some(workdir.clone()),
            user: Some(user.clone()),
            bounds: ENTRYPOINT_LIMITS,
            ..Exec::default()
        };
        let output = sandbox.run_command(Request::Launch { exec }).await?;
        if output.exit_code != 0 {
            return Err(failure("the image's entrypoint", &output));
        }
    }
    match health {
        Some(check) => wait_until_healthy(sandbox, check, workdir).await,
        None => Ok(()),
    }
}

pub(super) async fn wait_until_healthy(
    sandbox: &Sandbox,
    check: &HealthCheck,
    dir: &Path,
) -> Result<(), Failure> {
    sandbox.history().services.get_or_insert("it has a health check");
    let exec = Exec {
        argv: check.argv.clone(),
        cwd: Some(dir.into()),
        user: Some(sandbox.startup().user.clone()),
        bounds: ExecLimits { timeout: check.timeout, output_bytes: 4096 },
        ..Exec::default()
    };
    let started = Instant::now();
    let timeout = check.start_period + check.interval.saturating_mul(check.retries);
    let mut failures = 0;
    loop {
        let output = sandbox.exec(exec.clone()).await.map_err(|error| match error {
            SandboxError::Refused { message, .. } => Failure::of(
                ErrorKind::Sandbox,
                format_args!("the health check could not run: {message}"),
            ),
            other => other.into(),
        })?;
        if output.exit_code == 0 && !output.timed_out {
            return Ok(());
        }
        failures += 1;
        if failures >= check.retries && started.elapsed() >= timeout {
            return Err(failure("the health check never passed; its last attempt", &output));
        }
        tokio::time::sleep(probe_interval(started)).await;
    }
}
