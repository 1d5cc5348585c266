//! What to run in each member of a group, and when.

use crate::files::{Entry, Files};
use crate::sandbox::startup::{HealthCheck, Startup};
use std::path::PathBuf;
use std::time::Duration;

/// One member's service. A group's plans are in the order of its members, with no cycle of
/// dependencies.
#[derive(Debug, Clone, Default)]
pub struct ServicePlan {
    /// Replaces the image's entrypoint, and drops the image's command.
    pub entrypoint: Option<Vec<String>>,
    /// Replaces the image's command. Main has one only if it does more than wait.
    pub command: Option<Vec<String>>,
    pub workdir: Option<PathBuf>,
    pub health: HealthOverride,
    /// The index of each member that this one waits for.
    pub depends_on: Vec<(usize, Condition)>,
    pub restart: Restart,
    /// It is expected to listen on a port.
    pub has_ports: bool,
    pub keeps_stdin_open: bool,
    /// Sorted by target, so that each comes before those inside it.
    pub volumes: Vec<Volume>,
}

#[derive(Debug, Clone, Copy, PartialEq, Default, serde::Deserialize)]
pub enum Condition {
    #[default]
    #[serde(rename = "service_started")]
    Started,
    #[serde(rename = "service_healthy")]
    Healthy,
    #[serde(rename = "service_completed_successfully")]
    Completed,
}

#[derive(Debug, Clone, Copy, PartialEq, Default)]
pub enum Restart {
    #[default]
    Never,
    OnFailure {
        at_most: u32,
    },
    Always,
}

/// Changes to the image's health check.
#[derive(Debug, Clone, Default)]
pub struct HealthOverride {
    pub is_disabled: bool,
    pub argv: Option<Vec<String>>,
    pub timeout: Option<Duration>,
    pub start_period: Option<Duration>,
    pub interval: Option<Duration>,
    pub retries: Option<u32>,
}

/// What is put at a path before the service starts.
#[derive(Debug, Clone, PartialEq)]
pub struct Volume {
    /// Absolute, and not the root.
    pub target: PathBuf,
    pub contents: Contents,
    /// The files belong to root, and not to the service's user.
    pub is_read_only: bool,
}

#[derive(Debug, Clone, PartialEq)]
pub enum Contents {
    File(Entry),
    Dir(Files),
    /// The image's own directory, or else an empty one.
    OfImage,
    /// An empty directory that every user can write to.
    Scratch,
    /// What a member that has completed left at this path.
    LeftBy(usize, PathBuf),
}

impl ServicePlan {
    /// How the image starts with this plan's overrides.
    pub(super) fn startup(&self, image: &Startup) -> Startup {
        let own_command = if self.entrypoint.is_some() { &Vec::new() } else { &image.command };
        Startup {
            entrypoint: self.entrypoint.as_ref().unwrap_or(&image.entrypoint).clone(),
            command: self.command.as_ref().unwrap_or(own_command).clone(),
            health: self.health.over(image.health.clone()),
            workdir: self.workdir.as_ref().unwrap_or(&image.workdir).clone(),
            user: image.user.clone(),
        }
    }
}

impl HealthOverride {
    fn over(&self, image: Option<HealthCheck>) -> Option<HealthCheck> {
        let argv = self.argv.clone().or_else(|| Some(image.as_ref()?.argv.clone()))?;
        let base = image.unwrap_or_else(|| HealthCheck::with_defaults(Vec::new()));
        (!self.is_disabled).then(|| HealthCheck {
            argv,
            timeout: self.timeout.unwrap_or(base.timeout),
            start_period: self.start_period.unwrap_or(base.start_period),
            interval: self.interval.unwrap_or(base.interval),
            retries: self.retries.unwrap_or(base.retries),
        })
    }
}
