//! Distinguishes an OOM kill at the sandbox's own memory limit from one caused by the host running
//! out of memory. A container's cgroup counts both.

use super::processes;
use std::fs;

const VERSION_2: [&str; 1] = ["/sys/fs/cgroup/memory.events"];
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
    let number = |text: &String| text.trim().parse::<u64>().ok();
    match files {
        [events] => Some(count(events, "oom")? > 0),
        [_, peak, limit] => Some(is_near_limit(number(peak)?, number(limit)?)),
        _ => None,
    }
}

/// Whether a process was killed although the cgroup has never reached its limit.
fn shows_host_oom(files: &[String]) -> Option<bool> {
    let has_reached_limit = shows_limit_reached(files)?;
    Some(count(&files[0], "oom_kill")? > 0 && !has_reached_limit)
}

/// The paths of the cgroup's memory files, or none if the guest has no cgroup of its own.
pub struct HostOom(&'static [&'static str]);

impl HostOom {
    pub fn new() -> Self {
        let mut versions = [&VERSION_2[..], &VERSION_1].into_iter();
        let own = versions.find(|paths| processes::is_init() && Self(paths).read() == Some(false));
        Self(own.unwrap_or_default())
    }

    fn read(&self) -> Option<bool> {
        let kills = fs::read_to_string(self.0.first()?).ok()?;
        if count(&kills, "oom_kill")? == 0 {
            return Some(false);
        }
        shows_host_oom(&self.read_all()?)
    }

    fn read_all(&self) -> Option<Vec<String>> {
        self.0.iter().map(|path| fs::read_to_string(path).ok()).collect()
    }

    pub fn has_reached_limit(&self) -> bool {
        self.read_all().and_then(|files| shows_limit_reached(&files)) == Some(true)
    }

    pub fn occurred(&self) -> bool {
        self.read() == Some(true)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_kill_below_the_limit_is_a_host_oom() {
        for (files, is_host_oom) in [
            (vec!["max 0\noom 0\noom_kill 0\noom_group_kill 0\n"], false),
            (vec!["max 9\noom 1\noom_kill 1\n"], false),
            (vec!["max 9\noom 0\noom_kill 1\n"], true),
            (vec!["oom_kill_disable 0\noom_kill 1\n", "4096\n", "4096\n"], false),
            (vec!["oom_kill_disable 0\noom_kill 1\n", "2048\n", "4096\n"], true),
        ] {
            let files: Vec<_> = files.into_iter().map(String::from).collect();
            assert_eq!(shows_host_oom(&files), Some(is_host_oom), "{files:?}");
        }
    }
}
