//! Marks containers with the runner that made them, and removes those of dead runners.

use super::images::is_not_found;
use anyhow::{Context, Result};
use bollard::Docker;
use bollard::models::{ContainerSummary, ContainerSummaryStateEnum};
use bollard::query_parameters::{
    ListContainersOptions, RemoveContainerOptions, WaitContainerOptions,
};
use futures_util::StreamExt;
use futures_util::future::join_all;
use std::collections::HashMap;
use std::fs;
use std::time::Duration;

const RUN_LABEL: &str = "unirun.run";
/// The boot and process namespace in which the runner's pid means something.
const MACHINE_LABEL: &str = "unirun.machine";
/// The runner's pid and start time.
const PROCESS_LABEL: &str = "unirun.process";
/// After this long, a container that never started is abandoned wherever its runner was.
const START_DEADLINE_S: i64 = 3600;
const REMOVAL_DEADLINE: Duration = Duration::from_secs(30);

pub struct Owner {
    run: String,
    machine: String,
    process: String,
}

/// Tells a living process from any other that has had its pid.
fn living_process(pid: &str) -> Option<String> {
    if !cfg!(target_os = "linux") {
        // With no /proc, a dead runner whose pid is taken again passes for living.
        let process = rustix::process::Pid::from_raw(pid.parse().ok().filter(|pid| *pid > 0)?)?;
        return rustix::process::test_kill_process(process).ok().map(|()| pid.into());
    }
    let stat = fs::read(format!("/proc/{pid}/stat")).ok()?;
    let stat = String::from_utf8_lossy(&stat);
    let fields: Vec<_> = stat.rsplit_once(')')?.1.split_whitespace().collect();
    (*fields.first()? != "Z").then_some(format!("{pid}-{}", fields.get(19)?))
}

impl Owner {
    pub fn current() -> Result<Self> {
        let place = if cfg!(target_os = "linux") {
            let boot = fs::read_to_string("/proc/sys/kernel/random/boot_id")?;
            format!("{} {}", boot.trim(), fs::read_link("/proc/self/ns/pid")?.display())
        } else {
            rustix::system::uname().nodename().to_string_lossy().into()
        };
        // Another user's processes may be hidden, which must not pass for dead.
        let user = rustix::process::getuid().as_raw();
        Ok(Self {
            run: uuid::Uuid::new_v4().to_string(),
            machine: format!("{place} {user}"),
            process: living_process(&std::process::id().to_string()).context("can't read /proc")?,
        })
    }

    pub fn labels(&self) -> HashMap<String, String> {
        let labels = [
            (RUN_LABEL, &self.run),
            (MACHINE_LABEL, &self.machine),
            (PROCESS_LABEL, &self.process),
        ];
        labels.map(|(key, value)| (key.into(), value.clone())).into()
    }

    /// A label filter for this runner's containers.
    pub fn filter(&self) -> String {
        format!("{RUN_LABEL}={}", self.run)
    }

    fn is_abandoned(&self, container: &ContainerSummary) -> bool {
        let label = |key| container.labels.as_ref()?.get(key);
        if label(MACHINE_LABEL) == Some(&self.machine) {
            return label(PROCESS_LABEL).is_some_and(|process| {
                process.split('-').next().and_then(living_process).as_ref() != Some(process)
            });
        }
        let age = jiff::Timestamp::now().as_second() - container.created.unwrap_or(i64::MAX);
        container.state != Some(ContainerSummaryStateEnum::RUNNING) && age > START_DEADLINE_S
    }

    pub async fn remove_abandoned(&self, docker: &Docker) -> Result<usize> {
        remove_where(docker, RUN_LABEL.into(), |container| self.is_abandoned(container)).await
    }

    pub async fn remove_own(&self, docker: &Docker) -> Result<usize> {
        remove_where(docker, self.filter(), |_| true).await
    }
}

async fn remove_where(
    docker: &Docker,
    label: String,
    chosen: impl Fn(&ContainerSummary) -> bool,
) -> Result<usize> {
    let options = ListContainersOptions {
        all: true,
        filters: Some([("label".into(), vec![label])].into()),
        ..Default::default()
    };
    let containers = docker.list_containers(Some(options)).await?;
    let ids = containers
        .iter()
        .filter(|container| chosen(container))
        .filter_map(|container| container.id.as_deref());
    let removals: Vec<_> = ids.map(|id| remove(docker, id)).collect();
    Ok(join_all(removals).await.len())
}

/// Removes a container by force, or waits for the removal that is already under way.
pub async fn remove(docker: &Docker, id: &str) {
    let options = RemoveContainerOptions { force: true, v: true, ..Default::default() };
    let removal = async {
        if docker
            .remove_container(id, Some(options))
            .await
            .is_err_and(|error| !is_not_found(&error))
        {
            removed(docker, id).await;
        }
    };
    let _ = tokio::time::timeout(REMOVAL_DEADLINE, removal).await;
}

/// Returns when the container is gone, or the daemon can't say.
pub async fn removed(docker: &Docker, id: &str) {
    let options = WaitContainerOptions { condition: "removed".into() };
    docker.wait_container(id, Some(options)).next().await;
}
