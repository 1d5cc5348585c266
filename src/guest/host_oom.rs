//! Distinguishes an OOM kill at the sandbox's own memory limit from one caused by the host running
//! out of memory. A container's cgroup counts both.

use super::processes;
use std::fs;

// The counters, the peak use and the limit.
const VERSION_2: [&str; 3] =
    ["/sys/fs/cgroup/memory.events", "/sys/fs/cgroup/memory.peak", "/sys/fs/cgroup/memory.max"];
const VERSION_1: [&str; 3] = [
    "/sys/fs/cgroup/memory/memory.oom_control",
    "/sys/fs/cgroup/memory/memory.max_usage_in_bytes",
    "/sys/fs/cgroup/memory/memory.limit_in_bytes",
];

/// The value of a counter in a cgroup file of `name value` lines.
pub fn count(table: &str, name: &str) -> Option<u64> {
    table.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(' ')?.parse().ok())
}

/// Cgroup v1 records only the peak use, which stops a little short of the limit.
pub fn is_near_limit(peak: u64, limit: u64) -> bool {
    peak >= limit / 16 * 15
}

fn shows_limit_reached(files: &[String]) -> Option<bool> {
    let [counters, peak, limit] = files else { return None };
    let number = |text: &String| text.trim().parse::<u64>().ok();
    let was_full = number(peak).zip(number(limit)).map(|(peak, limit)| is_near_limit(peak, limit));
    let Some(ooms) = count(counters, "oom") else { return was_full };
    // Under Podman, the parent cgroup has the same limit, reaches it first, and gets the events.
    let parent_was_full = count(counters, "max") == Some(0) && was_full == Some(true);
    Some(ooms > 0 || parent_was_full)
}

/// Whether a process was killed although the cgroup has never reached its limit.
fn shows_host_oom(files: &[String]) -> Option<bool> {
    let has_reached_limit = shows_limit_reached(files)?;
    Some(count(&files[0], "oom_kill")? > 0 && !has_reached_limit)
}

/// Why the kernel has killed a process.
pub enum OomKill {
    ByHost,
    AtLimit { bytes: u64 },
}

pub struct HostOom {
    /// The paths of the cgroup's memory files, or none if the guest has no cgroup of its own.
    paths: &'static [&'static str],
    seen_kills: u64,
}

impl HostOom {
    pub fn new() -> Self {
        let versions = [&VERSION_2, &VERSION_1].map(|paths| Self { paths, seen_kills: 0 });
        let own = versions.into_iter().find(|it| processes::is_init() && it.kills() == Some(0));
        own.unwrap_or(Self { paths: &[], seen_kills: 0 })
    }

    fn kills(&self) -> Option<u64> {
        count(&fs::read_to_string(self.paths.first()?).ok()?, "oom_kill")
    }

    /// A missing file is empty. Linux has had `memory.peak` only since 5.19.
    fn read_all(&self) -> Vec<String> {
        self.paths.iter().map(|path| fs::read_to_string(path).unwrap_or_default()).collect()
    }

    pub fn has_reached_limit(&self) -> bool {
        shows_limit_reached(&self.read_all()) == Some(true)
    }

    /// The cause of the kills since the last call, if there were any.
    pub fn take_kill(&mut self) -> Option<OomKill> {
        self.seen_kills = self.kills().filter(|kills| *kills > self.seen_kills)?;
        let files = self.read_all();
        if shows_host_oom(&files)? {
            return Some(OomKill::ByHost);
        }
        let limit = files.last()?;
        Some(OomKill::AtLimit { bytes: limit.trim().parse().ok()? })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_kill_below_the_limit_is_a_host_oom() {
        for (files, is_host_oom) in [
            (vec!["max 0\noom 0\noom_kill 0\noom_group_kill 0\n", "0\n", "max\n"], false),
            (vec!["max 9\noom 1\noom_kill 1\n", "", "4096\n"], false),
            (vec!["max 9\noom 0\noom_kill 1\n", "4096\n", "4096\n"], true),
            (vec!["max 0\noom 0\noom_kill 1\n", "4000\n", "4096\n"], false),
            (vec!["max 0\noom 0\noom_kill 1\n", "2048\n", "4096\n"], true),
            (vec!["max 0\noom 0\noom_kill 1\n", "", "4096\n"], true),
            (vec!["oom_kill_disable 0\noom_kill 1\n", "4096\n", "4096\n"], false),
            (vec!["oom_kill_disable 0\noom_kill 1\n", "2048\n", "4096\n"], true),
        ] {
            let files: Vec<_> = files.into_iter().map(String::from).collect();
            assert_eq!(shows_host_oom(&files), Some(is_host_oom), "{files:?}");
        }
    }
}
