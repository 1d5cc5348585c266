//! One cgroup, in either version of the kernel's interface.

use crate::guest::host_oom::{count, is_near_limit};
use crate::sandbox::config::Limits;
use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

const CPU_PERIOD_US: u64 = 100_000;
/// The kernel's `PID_MAX_LIMIT`, above which it rejects a limit.
const MAX_PIDS: u64 = 4 << 20;

/// The directories of one cgroup.
#[derive(Debug, Clone)]
pub enum Hierarchy {
    V1 { memory: PathBuf, pids: PathBuf, cpu: Option<PathBuf> },
    V2(PathBuf),
}

/// Writes a control file, which must exist.
pub(super) fn set(dir: &Path, file: &str, value: impl ToString) -> io::Result<()> {
    File::options().write(true).open(dir.join(file))?.write_all(value.to_string().as_bytes())
}

pub(super) fn get(dir: &Path, file: &str) -> String {
    fs::read_to_string(dir.join(file)).unwrap_or_default()
}

impl Hierarchy {
    /// Each directory, with the path below `/sys/fs/cgroup` at which a container sees it.
    pub fn dirs(&self) -> Vec<(&'static str, &Path)> {
        match self {
            Self::V1 { memory, pids, cpu } => {
                let mut dirs = vec![("memory", memory.as_path()), ("pids", pids)];
                dirs.extend(cpu.as_deref().map(|cpu| ("cpu", cpu)));
                dirs
            }
            Self::V2(dir) => vec![("", dir)],
        }
    }

    pub(super) fn main_dir(&self) -> &Path {
        match self {
            Self::V1 { memory: dir, .. } | Self::V2(dir) => dir,
        }
    }

    pub(super) fn child(&self, name: &str) -> Self {
        match self {
            Self::V1 { memory, pids, cpu } => Self::V1 {
                memory: memory.join(name),
                pids: pids.join(name),
                cpu: cpu.as_ref().map(|cpu| cpu.join(name)),
            },
            Self::V2(dir) => Self::V2(dir.join(name)),
        }
    }

    pub(super) fn create(&self) -> io::Result<()> {
        // Controllers that are mounted together have one directory.
        self.dirs().into_iter().try_for_each(|(_, dir)| fs::create_dir_all(dir))
    }

    /// Removes this group and its children, except for those that have processes. The main
    /// directory goes last, since orphans are found by it.
    pub(super) fn remove(&self) {
        for (_, dir) in self.dirs().into_iter().rev() {
            for entry in fs::read_dir(dir).into_iter().flatten().flatten() {
                if entry.file_type().is_ok_and(|kind| kind.is_dir()) {
                    let _ = fs::remove_dir(entry.path());
                }
            }
            let _ = fs::remove_dir(dir);
        }
    }

    pub(super) fn has_cpu_quota(&self) -> bool {
        match self {
            Self::V1 { cpu, .. } => {
                cpu.as_ref().is_some_and(|it| it.join("cpu.cfs_quota_us").exists())
            }
            Self::V2(dir) => dir.join("cpu.max").exists(),
        }
    }

    /// Swap and the CPU quota are optional: the kernel may not account for swap, and rejects a
    /// quota above that of a parent group.
    pub(super) fn set_limits(&self, limits: &Limits) -> io::Result<()> {
        let quota = limits.cpu_thousandths * CPU_PERIOD_US / 1000;
        let processes = limits.processes.min(MAX_PIDS);
        match self {
            Self::V1 { memory, pids, cpu } => {
                set(memory, "memory.limit_in_bytes", limits.memory_bytes)?;
                if set(memory, "memory.memsw.limit_in_bytes", limits.memory_bytes).is_err() {
                    let _ = set(memory, "memory.swappiness", 0);
                }
                if let Some(cpu) = cpu {
                    let _ = set(cpu, "cpu.cfs_quota_us", quota);
                }
                set(pids, "pids.max", processes)
            }
            Self::V2(dir) => {
                set(dir, "memory.max", limits.memory_bytes)?;
                let _ = set(dir, "memory.swap.max", 0);
                let _ = set(dir, "cpu.max", format!("{quota} {CPU_PERIOD_US}"));
                set(dir, "pids.max", processes)
            }
        }
    }

    /// How many of its processes the kernel has killed for memory, and whether its use has reached
    /// the limit. A guest reads the same counters, which can't be cleared.
    pub(super) fn memory_events(&self, limits: &Limits) -> Option<(u64, bool)> {
        match self {
            Self::V1 { memory, .. } => {
                let peak: u64 = get(memory, "memory.max_usage_in_bytes").trim().parse().ok()?;
                let kills = count(&get(memory, "memory.oom_control"), "oom_kill")?;
                Some((kills, is_near_limit(peak, limits.memory_bytes)))
            }
            Self::V2(dir) => {
                let events = get(dir, "memory.events");
                Some((count(&events, "oom_kill")?, count(&events, "oom")? > 0))
            }
        }
    }
}
