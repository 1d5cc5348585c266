//! Whether this machine has room for the run.

use super::finding::Finding;
use crate::config::Config;
use rustix::process::{Resource, getrlimit};
use std::io;
use std::path::Path;

/// Of the runner: a stream, a log, a trace, a connection and a submission, with some to spare.
const FILES_FOR_A_SANDBOX: u64 = 8;
/// The guest, a shell, a command and its children.
const PROCESSES_FOR_A_SANDBOX: u64 = 16;
const FOR_THE_RUNNER: u64 = 64;
const LEAST_FREE_BYTES: u64 = 1 << 30;

pub fn check(config: &Config) -> [Finding; 4] {
    let sandboxes = config.pool.size() as u64;
    // The runner raises its own soft limit on files.
    let files = getrlimit(Resource::Nofile).maximum;
    let processes = getrlimit(Resource::Nproc).current;
    [
        allowance("open files", files, sandboxes, FILES_FOR_A_SANDBOX, "-Hn"),
        allowance("processes", processes, sandboxes, PROCESSES_FOR_A_SANDBOX, "-u"),
        dir("results", config.run.out.as_deref().unwrap_or(config.log_dir()), "--out"),
        dir("temporary files", &std::env::temp_dir(), "TMPDIR"),
    ]
}

fn allowance(name: &str, limit: Option<u64>, sandboxes: u64, each: u64, flag: &str) -> Finding {
    let needed = FOR_THE_RUNNER + sandboxes * each;
    let allowed = limit.map_or("no limit".into(), |limit| format!("the limit is {limit}"));
    let found = format!("{allowed}, and {sandboxes} sandboxes need about {needed}");
    match limit.is_none_or(|limit| limit >= needed) {
        true => Finding::ok(name, found),
        false => {
            let advice = format!(
                "Lower --concurrency, or raise `ulimit {flag}` (see /etc/security/limits.conf)."
            );
            Finding::failed(name, found, advice)
        }
    }
}

fn dir(name: &str, path: &Path, setting: &str) -> Finding {
    let advice = format!("Make room that you may write to, or name another folder with {setting}.");
    match free_bytes(path) {
        Err(error) => {
            Finding::failed(name, format!("can't write to {}: {error}", path.display()), advice)
        }
        Ok(free) => {
            let found = format!("{} has {:.1} GB free", path.display(), free as f64 / 1e9);
            match free >= LEAST_FREE_BYTES {
                true => Finding::ok(name, found),
                false => Finding::warning(name, found, advice),
            }
        }
    }
}

/// Where the folder is, or would be made.
fn free_bytes(path: &Path) -> io::Result<u64> {
    let path = std::path::absolute(path)?;
    let nearest = path.ancestors().find(|dir| dir.exists()).unwrap_or(&path);
    let disk = rustix::fs::fstatvfs(tempfile::tempfile_in(nearest)?)?;
    Ok(disk.f_bavail.saturating_mul(disk.f_frsize))
}
