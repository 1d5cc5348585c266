//! Marks what a runner makes, so that a later one on its machine can tell whether it has died.

use anyhow::{Context, Result};
use std::collections::HashMap;
use std::fs;

/// The boot and process namespace in which the runner's pid means something.
const MACHINE_LABEL: &str = "unirun.machine";
/// The runner's pid and start time.
const PROCESS_LABEL: &str = "unirun.process";

pub struct Runner {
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

impl Runner {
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
            machine: format!("{place} {user}"),
            process: living_process(&std::process::id().to_string()).context("can't read /proc")?,
        })
    }

    pub fn marks(&self) -> HashMap<String, String> {
        let marks = [(MACHINE_LABEL, &self.machine), (PROCESS_LABEL, &self.process)];
        marks.map(|(key, value)| (key.into(), value.clone())).into()
    }

    /// Whether the runner with these marks is dead; `None` if it was on another machine.
    pub fn finds_dead<'a>(&self, mark: impl Fn(&str) -> Option<&'a String>) -> Option<bool> {
        let process = mark(PROCESS_LABEL).filter(|_| mark(MACHINE_LABEL) == Some(&self.machine))?;
        Some(process.split('-').next().and_then(living_process).as_ref() != Some(process))
    }
}
