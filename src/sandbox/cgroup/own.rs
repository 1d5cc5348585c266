//! Finds the runner's own cgroup.

use super::hierarchy::{Hierarchy, get};
use std::fs;
use std::path::{Path, PathBuf};

pub(super) const MOUNT: &str = "/sys/fs/cgroup";

/// The runner's group for a controller, given the text of `/proc/self/cgroup`. An empty controller
/// means cgroup v2.
fn group_of<'a>(membership: &'a str, controller: &str) -> Option<&'a Path> {
    membership.lines().find_map(|line| {
        let (controllers, group) = line.split_once(':')?.1.split_once(':')?;
        let is_match = controllers.split(',').any(|name| name == controller);
        is_match.then(|| Path::new(group.trim_start_matches('/')))
    })
}

/// The possible directories of that group, nearest first. A container may have its own cgroup
/// mounted as the root.
fn candidates(membership: &str, controller: &str) -> Vec<PathBuf> {
    let groups = group_of(membership, controller).into_iter().flat_map(Path::ancestors);
    groups.map(|group| Path::new(MOUNT).join(controller).join(group)).collect()
}

fn membership() -> String {
    fs::read_to_string("/proc/self/cgroup").unwrap_or_default()
}

pub(super) fn hierarchy() -> Option<Hierarchy> {
    let membership = membership();
    let dir = |controller| {
        candidates(&membership, controller)
            .into_iter()
            .find(|dir| dir.join("cgroup.procs").exists())
    };
    match dir("memory") {
        Some(memory) => Some(Hierarchy::V1 { memory, pids: dir("pids")?, cpu: dir("cpu") }),
        None => dir("").map(Hierarchy::V2),
    }
}

/// The file that counts the OOM kills of sandboxes that share the runner's cgroup. In cgroup v2, a
/// group without the memory controller is counted in the nearest ancestor that has it.
pub fn oom_counter() -> Option<PathBuf> {
    let membership = membership();
    let files = |controller, file| {
        candidates(&membership, controller).into_iter().map(move |dir| dir.join(file))
    };
    files("memory", "memory.oom_control").chain(files("", "memory.events")).find(|it| it.exists())
}

/// The lowest limit of the `memory` or `pids` controller among the runner's group and its
/// ancestors, and the group that has it.
pub fn lowest_limit(controller: &str) -> Option<(u64, PathBuf)> {
    /// Cgroup v1 shows a huge number for no limit on memory.
    const UNLIMITED: u64 = 1 << 62;
    let membership = membership();
    let dirs = [candidates(&membership, controller), candidates(&membership, "")].concat();
    let limit_of = |dir: PathBuf| {
        let read = |name| get(&dir, &format!("{controller}.{name}")).trim().parse().ok();
        let limit = read("max").or_else(|| read("limit_in_bytes"))?;
        (limit < UNLIMITED).then_some((limit, dir))
    };
    dirs.into_iter().filter_map(limit_of).min()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_nearest_group_comes_first_in_both_versions() {
        let membership = "5:cpu,cpuacct:/x\n4:memory:/job\n0::/a:b\n";
        for (controller, expected) in [
            ("memory", ["/sys/fs/cgroup/memory/job", "/sys/fs/cgroup/memory"]),
            ("cpu", ["/sys/fs/cgroup/cpu/x", "/sys/fs/cgroup/cpu"]),
            ("", ["/sys/fs/cgroup/a:b", "/sys/fs/cgroup"]),
        ] {
            assert_eq!(candidates(membership, controller), expected.map(PathBuf::from));
        }
    }
}
