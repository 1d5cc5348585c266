//! Starts the services of a group, each as soon as those that it depends on allow.

use super::config::MAIN;
use super::plan::{Condition, ServicePlan};
use super::service::{Phase, Program};
use crate::base::outcome::{ErrorKind, Failure};
use crate::base::text;
use crate::guest::protocol::ProcessSpec;
use crate::sandbox::entrypoint;
use crate::sandbox::error::unless_refused;
use crate::sandbox::handle::{Found, Sandbox};
use crate::sandbox::startup::Startup;
use futures_util::future::try_join_all;
use std::future::pending;
use std::path::Path;
use std::time::{Duration, Instant};

/// How long a service with no health check gets to open a port: if it declares one, and if not.
/// Tasks rely on the seconds that other runners take to start an agent.
const PORT_TIMEOUT: Duration = Duration::from_secs(10);
const UNDECLARED_PORT_TIMEOUT: Duration = Duration::from_secs(2);
const SOCKET_TABLES: [&str; 2] = ["/proc/net/tcp", "/proc/net/tcp6"];

struct Group<'a> {
    names: Vec<&'a str>,
    sandboxes: Vec<&'a Sandbox>,
    plans: &'a [ServicePlan],
    runs_main_entrypoint: bool,
}

fn failure(problem: impl std::fmt::Display) -> Failure {
    Failure::of(ErrorKind::Sandbox, problem)
}

impl Sandbox {
    /// This sandbox, and then its sidecars.
    pub(in crate::sandbox) fn members(&self) -> impl Iterator<Item = &Sandbox> {
        std::iter::once(self).chain(self.sidecars.iter().map(|sidecar| &sidecar.sandbox))
    }

    /// Starts every member's service, and waits until all are ready or have completed.
    pub(crate) async fn start_services(
        &self,
        plans: &[ServicePlan],
        runs_main_entrypoint: bool,
        timeout: Duration,
    ) -> Result<(), Failure> {
        let names = self.sidecars.iter().map(|sidecar| sidecar.name.as_str());
        let group = Group {
            names: std::iter::once(MAIN).chain(names).collect(),
            sandboxes: self.members().collect(),
            plans,
            runs_main_entrypoint,
        };
        let start = async |index| group.start(index).await.map_err(|it| group.blame(index, it));
        match tokio::time::timeout(timeout, try_join_all((0..plans.len()).map(start))).await {
            Ok(started) => drop(started?),
            Err(_) => {
                let is_late = |&index: &usize| {
                    matches!(group.phase(index), Phase::Preparing | Phase::Starting)
                };
                let problem = format!("it was not ready within {} s", timeout.as_secs());
                let late = (0..plans.len()).find(is_late).unwrap_or(0);
                return Err(group.blame(late, failure(problem)));
            }
        }
        // One may have failed while another was starting.
        for index in 0..plans.len() {
            check_end(group.phase(index), true).map_err(|it| group.blame(index, it))?;
        }
        Ok(())
    }
}

/// Fails if a service in this phase has ended in a way that it must not before the agent starts.
fn check_end(phase: Phase, may_complete: bool) -> Result<(), Failure> {
    match phase {
        Phase::Exited(0) if may_complete => Ok(()),
        Phase::Exited(code) => Err(failure(format_args!("it exited with {code}"))),
        Phase::Lost => Err(failure("its sandbox was lost")),
        _ => Ok(()),
    }
}

impl Group<'_> {
    fn phase(&self, index: usize) -> Phase {
        self.sandboxes[index].service.phase()
    }

    fn is_awaited(&self, index: usize, condition: Condition) -> bool {
        self.plans.iter().any(|plan| plan.depends_on.contains(&(index, condition)))
    }

    /// Adds the service's name and the end of its output to an error.
    fn blame(&self, index: usize, cause: Failure) -> Failure {
        let problem = match cause {
            Failure::Episode(error) => error.message,
            Failure::SandboxLost(loss) => loss,
            other => return other,
        };
        let log = text::tail(&String::from_utf8_lossy(&self.sandboxes[index].service.log()), 500);
        let printed = if log.is_empty() { log } else { format!("; it printed: {log}") };
        failure(format_args!("service `{}` did not start: {problem}{printed}", self.names[index]))
    }

    async fn start(&self, index: usize) -> Result<(), Failure> {
        let (sandbox, plan) = (self.sandboxes[index], &self.plans[index]);
        // A dependency that fails reports that itself, which ends this wait.
        for &(other, condition) in &plan.depends_on {
            let is_met = |phase: &Phase| match condition {
                Condition::Started => !matches!(phase, Phase::Waiting | Phase::Preparing),
                Condition::Healthy => matches!(phase, Phase::Ready | Phase::Exited(0)),
                Condition::Completed => *phase == Phase::Exited(0),
            };
            self.sandboxes[other].service.wait_for(is_met).await;
        }
        sandbox.service.advance(Phase::Preparing);
        for volume in &plan.volumes {
            volume.install(sandbox, &self.sandboxes).await.map_err(|error| {
                failure(format_args!("can't create {}: {error}", volume.target.display()))
            })?;
        }
        let startup = plan.startup(sandbox.startup());
        if plan.workdir.is_some() {
            sandbox.ensure_dir(&startup.workdir).await?;
        }
        let needs_health = self.is_awaited(index, Condition::Healthy);
        if needs_health && startup.health.is_none() {
            return Err(failure(
                "another service waits until it is healthy, but it has no `healthcheck`",
            ));
        }
        if index > 0 || (plan.command.is_some() && self.runs_main_entrypoint) {
            self.run(index, &startup).await?;
        } else if self.runs_main_entrypoint {
            sandbox.service.advance(Phase::Starting);
            entrypoint::start(sandbox, &startup).await?;
        }
        sandbox.service.advance(Phase::Ready);
        Ok(())
    }

    /// Starts a member's process, and waits until it is ready or has completed.
    async fn run(&self, index: usize, startup: &Startup) -> Result<(), Failure> {
        let (sandbox, plan) = (self.sandboxes[index], &self.plans[index]);
        let argv = [&startup.entrypoint[..], &startup.command].concat();
        let Some(name) = argv.first().cloned() else {
            return Err(failure(
                "it has no `command`, and its image reports none (on Kubernetes, set it in \
                 `sandbox.sandbox_kwargs.commands`)",
            ));
        };
        let (cwd, user) = (Some(startup.workdir.clone()), Some(startup.user.clone()));
        let program = Program {
            channel: sandbox.channel.clone(),
            spec: ProcessSpec { argv, cwd, user, env: Vec::new() },
            restart: plan.restart,
            keeps_stdin_open: plan.keeps_stdin_open,
            is_first_process: index > 0,
        };
        sandbox.history().services = Some("its Compose file gives it a `command`");
        let started = sandbox.service.start(program).await;
        started.map_err(|error| failure(format_args!("can't run `{name}`: {error}")))?;

        let is_job = self.is_awaited(index, Condition::Completed);
        let ready = async {
            if is_job && !self.is_awaited(index, Condition::Healthy) {
                return pending().await;
            }
            match &startup.health {
                Some(check) => sandbox.wait_until_healthy(check, &startup.workdir).await?,
                None => wait_for_port(sandbox, plan.has_ports).await?,
            }
            sandbox.service.advance(Phase::Ready);
            if is_job { pending().await } else { Ok(()) }
        };
        let ended = sandbox.service.wait_for(|it| matches!(it, Phase::Exited(_) | Phase::Lost));
        tokio::select! {
            biased;
            phase = ended => check_end(phase, is_job || startup.health.is_none()),
            ready = ready => ready,
        }
    }
}

/// Waits until a service accepts connections, or has run for long enough without doing so.
async fn wait_for_port(sandbox: &Sandbox, declares_port: bool) -> Result<(), Failure> {
    let timeout = if declares_port { PORT_TIMEOUT } else { UNDECLARED_PORT_TIMEOUT };
    let started = Instant::now();
    while sandbox.service.uptime() < timeout {
        // A test connection could use up a server that accepts only one.
        for path in SOCKET_TABLES {
            if let Some(Found::File(table)) =
                unless_refused(sandbox.read(Path::new(path), 1 << 20).await)?
                && has_public_listener(&String::from_utf8_lossy(&table))
            {
                return Ok(());
            }
        }
        tokio::time::sleep(entrypoint::probe_interval(started)).await;
    }
    Ok(())
}

/// Whether one of the kernel's tables of TCP sockets has a listener that is not on loopback.
fn has_public_listener(table: &str) -> bool {
    const LISTENING: &str = "0A";
    const IPV6_LOOPBACK: &str = "00000000000000000000000001000000";
    table.lines().any(|line| {
        let fields: Vec<_> = line.split_whitespace().collect();
        let [_, local, _, LISTENING, ..] = fields[..] else { return false };
        // The first byte of an IPv4 address comes last.
        let address = local.split(':').next().unwrap_or_default();
        !address.ends_with("7F") && address != IPV6_LOOPBACK
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_listener_off_loopback_is_public() {
        let is_public = |local: &str, state: &str| {
            has_public_listener(&format!(
                "sl local rem st\n0: {local}:1F90 00000000:0000 {state} 0"
            ))
        };
        assert!(is_public("00000000", "0A") && is_public(&"0".repeat(32), "0A"));
        assert!(!is_public("0100007F", "0A") && !is_public("020012C6", "01"));
    }
}
