//! Checks that this machine's resource limits and free disk space are enough for the run.

use super::finding::Finding;
use crate::config::Config;
use rustix::process::{Resource, getrlimit};
use std::io;
use std::path::Path;

/// The runner's files: a stream, a log, a trace, a connection and a submission, plus a margin.
const FILES_PER_SANDBOX: u64 = 8;
/// The guest, a shell, a command and its children.
const PROCESSES_PER_SANDBOX: u64 = 16;
const RUNNER_OVERHEAD: u64 = 64;
const MIN_FREE_BYTES: u64 = 1 << 30;

pub fn check(config: &Config) -> [Finding; 4] {
    let sandboxes = config.pool.size() as u64;
    // The runner raises its own soft limit on files.
    let files = getrlimit(Resource::Nofile).maximum;
    let needed_files = RUNNER_OVERHEAD + sandboxes * FILES_PER_SANDBOX;
    let processes = getrlimit(Resource::Nproc).current;
    [
        check_ulimit("open files", files, sandboxes, needed_files, "-Hn"),
        check_ulimit("processes", processes, sandboxes, needed_processes(sandboxes), "-u"),
        check_dir("results", config.run.out.as_deref().unwrap_or(config.log_dir()), "--out"),
        check_dir("temporary files", &std::env::temp_dir(), "TMPDIR"),
    ]
}

pub fn needed_processes(sandboxes: u64) -> u64 {
    RUNNER_OVERHEAD + sandboxes * PROCESSES_PER_SANDBOX
}

fn check_ulimit(
    name: &str,
    limit: Option<u64>,
    sandboxes: u64,
    needed: u64,
    flag: &str,
) -> Finding {
    let allowed = limit.map_or("no limit".into(), |limit| format!("the limit is {limit}"));
    let found = format!("{allowed}, and {sandboxes} sandboxes need about {needed}");
    if limit.is_none_or(|limit| limit >= needed) {
        return Finding::ok(name, found);
    }
    let advice =
        format!("Lower --concurrency, or raise `ulimit {flag}` (see /etc/security/limits.conf).");
    Finding::failed(name, found, advice)
}

fn check_dir(name: &str, path: &Path, setting: &str) -> Finding {
    let advice =
        format!("Free up space and check permissions, or choose another directory with {setting}.");
    match free_bytes(path) {
        Err(error) => {
            Finding::failed(name, format!("can't write to {}: {error}", path.display()), advice)
        }
        Ok(free) => {
            let found = format!("{} has {:.1} GB free", path.display(), free as f64 / 1e9);
            if free >= MIN_FREE_BYTES {
                Finding::ok(name, found)
            } else {
                Finding::warning(name, found, advice)
            }
        }
    }
}

/// The free space on the file system where the directory is, or would be created.
fn free_bytes(path: &Path) -> io::Result<u64> {
    let path = std::path::absolute(path)?;
    let nearest = path.ancestors().find(|dir| dir.exists()).unwrap_or(&path);
    let disk = rustix::fs::fstatvfs(tempfile::tempfile_in(nearest)?)?;
    Ok(disk.f_bavail.saturating_mul(disk.f_frsize))
}
