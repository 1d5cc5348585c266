//! Checks the limits of the runner's cgroup, which its own sandboxes share.

use super::finding::Finding;
use super::limits::needed_processes;
use crate::config::{Config, FamilyDefaults};
use crate::sandbox::{Limits, lowest_limit};
use crate::task::Workspace;

/// The providers whose sandboxes are the runner's descendants.
const PROVIDERS: [&str; 2] = ["native", "local"];

/// Has a finding for each limit that is set. Call it after the providers have been opened, since
/// that may move the runner to another cgroup.
pub fn check(config: &Config, entries: &[FamilyDefaults<'_>]) -> Vec<Finding> {
    let Workspace { path, read_only } = Workspace::default();
    let is_descendant = |name: &String| PROVIDERS.contains(&name.as_str());
    let own = entries.iter().filter(|entry| entry.sandbox.providers().iter().any(is_descendant));
    let limits: Vec<_> = own.map(|it| it.sandbox.spec(&path, read_only, false).limits).collect();
    let largest = |size: fn(&Limits) -> u64| limits.iter().map(size).max();
    let episodes = config.pool.concurrency() as u64;

    let mut findings = Vec::new();
    if let Some(each) = largest(|limits| limits.processes)
        && let Some((limit, dir)) = lowest_limit("pids")
    {
        let found = format!("{} allows {limit} processes and threads", dir.display());
        let needed = needed_processes(config.pool.size() as u64);
        findings.push(if limit < needed {
            let found = format!("{found}, and the run needs about {needed}");
            Finding::failed("cgroup processes", found, "Lower --concurrency, or raise `TasksMax`.")
        } else {
            compare("cgroup processes", found, limit, episodes, each, ["pids", "TasksMax"])
        });
    }
    if let Some(each) = largest(|limits| limits.memory_bytes >> 20)
        && let Some((bytes, dir)) = lowest_limit("memory")
    {
        let limit = bytes >> 20;
        let found = format!("{} allows {limit} MB", dir.display());
        let keys = ["memory_mb", "MemoryMax"];
        findings.push(compare("cgroup memory", found, limit, episodes, each, keys));
    }
    findings
}

/// Warns if episodes that stay within their own limits could together reach the cgroup's.
fn compare(
    check: &str,
    found: String,
    limit: u64,
    episodes: u64,
    each: u64,
    [key, property]: [&str; 2],
) -> Finding {
    let total = episodes.saturating_mul(each);
    let found = format!("{found}, and the concurrent episodes may use {total}");
    if total < limit {
        return Finding::ok(check, found);
    }
    let advice = format!(
        "One episode could make another fail. Lower --concurrency or `sandbox.{key}`, or raise the \
         limit (`{property}` in systemd)."
    );
    Finding::warning(check, found, advice)
}
