//! Identifies the runner that owns a resource, so that a later one can tell whether it has died.

use anyhow::{Context, Result};
use std::collections::HashMap;
use std::fs;

/// The boot and PID namespace in which the runner's pid is valid.
const MACHINE_LABEL: &str = "unirun.machine";
/// The runner's pid and start time.
const PROCESS_LABEL: &str = "unirun.process";

pub struct OwnerId {
    machine: String,
    process: String,
}

/// Identifies a live process by pid and start time, which distinguishes it from a reused pid.
fn live_process_id(pid: &str) -> Option<String> {
    if !cfg!(target_os = "linux") {
        // Without /proc, a dead runner whose pid was reused is treated as alive.
        let process = rustix::process::Pid::from_raw(pid.parse().ok().filter(|pid| *pid > 0)?)?;
        return rustix::process::test_kill_process(process).ok().map(|()| pid.into());
    }
    let stat = fs::read(format!("/proc/{pid}/stat")).ok()?;
    let stat = String::from_utf8_lossy(&stat);
    let fields: Vec<_> = stat.rsplit_once(')')?.1.split_whitespace().collect();
    (*fields.first()? != "Z").then_some(format!("{pid}-{}", fields.get(19)?))
}

impl OwnerId {
    pub fn current() -> Result<Self> {
        let host = if cfg!(target_os = "linux") {
            let boot = fs::read_to_string("/proc/sys/kernel/random/boot_id")?;
            format!("{} {}", boot.trim(), fs::read_link("/proc/self/ns/pid")?.display())
        } else {
            rustix::system::uname().nodename().to_string_lossy().into()
        };
        // Include the user: another user's processes may be hidden, and would appear dead.
        let user = rustix::process::getuid().as_raw();
        Ok(Self {
            machine: format!("{host} {user}"),
            process: live_process_id(&std::process::id().to_string())
                .context("can't read /proc")?,
        })
    }

    pub fn labels(&self) -> HashMap<String, String> {
        let labels = [(MACHINE_LABEL, &self.machine), (PROCESS_LABEL, &self.process)];
        labels.map(|(key, value)| (key.into(), value.clone())).into()
    }

    /// Whether the runner with these labels is dead, or `None` if it ran on another machine.
    pub fn is_owner_dead<'a>(&self, label: impl Fn(&str) -> Option<&'a String>) -> Option<bool> {
        let process =
            label(PROCESS_LABEL).filter(|_| label(MACHINE_LABEL) == Some(&self.machine))?;
        Some(process.split('-').next().and_then(live_process_id).as_ref() != Some(process))
    }
}
