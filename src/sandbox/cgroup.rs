//! The runner's own cgroup, which `native` and `local` sandboxes share.

use std::path::{Path, PathBuf};

/// The possible paths of the cgroup's OOM kill counter, given the text of `/proc/self/cgroup`.
fn candidates(membership: &str) -> impl Iterator<Item = PathBuf> {
    let paths = membership.lines().filter_map(|line| {
        let (controllers, group) = line.split_once(':')?.1.split_once(':')?;
        let (root, file) = match controllers {
            "memory" => ("/sys/fs/cgroup/memory", "memory.oom_control"),
            "" => ("/sys/fs/cgroup", "memory.events"),
            _ => return None,
        };
        // A container may have its own cgroup mounted as the root, and in cgroup v2 a group without
        // the memory controller is counted in the nearest ancestor that has it.
        let groups = Path::new(group.trim_start_matches('/')).ancestors();
        Some(groups.map(move |group| Path::new(root).join(group).join(file)))
    });
    paths.flatten()
}

pub(super) fn oom_counter() -> Option<PathBuf> {
    let membership = std::fs::read_to_string("/proc/self/cgroup").ok()?;
    candidates(&membership).find(|path| path.exists())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_nearest_group_comes_first_in_both_versions() {
        let found: Vec<_> = candidates("5:cpu:/x\n4:memory:/job\n0::/a:b\n").collect();
        let expected = [
            "/sys/fs/cgroup/memory/job/memory.oom_control",
            "/sys/fs/cgroup/memory/memory.oom_control",
            "/sys/fs/cgroup/a:b/memory.events",
            "/sys/fs/cgroup/memory.events",
        ];
        assert_eq!(found, expected.map(PathBuf::from));
    }
}
