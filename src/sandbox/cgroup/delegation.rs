//! Gets a part of the cgroup tree in which the runner may create groups.
//!
//! It is always within the limits that the runner was started under, such as a Slurm job's.

use super::hierarchy::{Hierarchy, get, set};
use super::own;
use anyhow::{Context, Result, bail, ensure};
use rustix::process::geteuid;
use std::ffi::OsStr;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::{self, Command};
use std::time::{Duration, Instant};

/// The group that the runner moves to, since a v2 group with controllers for its children can have
/// no processes.
const RUNNER_GROUP: &str = "runner";
const SCOPE_TIMEOUT: Duration = Duration::from_secs(10);

/// The group below which the runner may create others. Call it once: it may move the runner.
pub(super) fn acquire() -> Result<Hierarchy> {
    let dir = match own::hierarchy().context("no cgroup file system is mounted")? {
        version_1 @ Hierarchy::V1 { .. } => return Ok(version_1),
        Hierarchy::V2(dir) => dir,
    };
    // Only the real root group has no type, and it is exempt from the rule about processes.
    let is_tree_root = !dir.join("cgroup.type").exists();
    if is_tree_root {
        enable_controllers(&dir)?;
        return Ok(Hierarchy::V2(dir));
    }
    let has_systemd = Path::new("/run/systemd/system").exists();
    let dir = if has_systemd && is_unlimited_user_scope(&dir) {
        move_to_new_scope(chosen_task_limit(&dir))?
    } else if has_systemd && !is_delegated(&dir) {
        // systemd would stop the unit, and so the run, at a sandbox's first OOM kill.
        bail!("systemd has not delegated {}; set `Delegate=yes` in its unit", dir.display());
    } else {
        dir
    };
    let pid = process::id().to_string();
    ensure!(get(&dir, "cgroup.procs").trim() == pid, "{} has other processes", dir.display());
    let leaf = dir.join(RUNNER_GROUP);
    fs::create_dir_all(&leaf)
        .and_then(|()| set(&leaf, "cgroup.procs", pid))
        .with_context(|| format!("can't create a group in {}", dir.display()))?;
    enable_controllers(&dir)?;
    Ok(Hierarchy::V2(dir))
}

/// Gives the children of a v2 group the controllers. Older systemd does not delegate `cpu`.
pub(super) fn enable_controllers(dir: &Path) -> Result<()> {
    let _ = set(dir, "cgroup.subtree_control", "+cpu");
    set(dir, "cgroup.subtree_control", "+memory +pids")
        .with_context(|| format!("can't enable the memory controller in {}", dir.display()))
}

/// Whether this is a login session or a terminal, which the runner can leave without escaping a
/// limit or a service's supervision.
fn is_unlimited_user_scope(dir: &Path) -> bool {
    let is_unlimited =
        |file| matches!(get(dir, file).split_whitespace().next(), None | Some("max"));
    dir.starts_with(Path::new(own::MOUNT).join("user.slice"))
        && dir.extension().is_some_and(|kind| kind == "scope")
        && ["memory.max", "memory.high", "cpu.max"].into_iter().all(is_unlimited)
        && get(dir, "cpuset.cpus").trim().is_empty()
}

/// A property of the systemd instance that manages `dir`, or of one of its units.
fn systemd_property(dir: &Path, unit: Option<&OsStr>, name: &str) -> Option<String> {
    let is_user_unit = dir.iter().any(|name| name.as_encoded_bytes().starts_with(b"user@"));
    let output = Command::new("systemctl")
        .arg(if is_user_unit { "--user" } else { "--system" })
        .args(["show", "--property", name, "--value", "--"])
        .args(unit)
        .output();
    Some(String::from_utf8(output.ok()?.stdout).ok()?.trim().into())
}

/// Whether the unit whose cgroup is `dir` has `Delegate=yes`.
fn is_delegated(dir: &Path) -> bool {
    systemd_property(dir, dir.file_name(), "Delegate").is_some_and(|value| value == "yes")
}

/// The unit's `TasksMax`, unless it is only systemd's default.
fn chosen_task_limit(dir: &Path) -> Option<u64> {
    let limit: u64 = get(dir, "pids.max").trim().parse().ok()?;
    let default = systemd_property(dir, None, "DefaultTasksMax");
    (default != Some(limit.to_string())).then_some(limit)
}

/// Asks systemd to move the runner to a scope of its own, as Podman does. systemd removes the scope
/// when the runner ends.
fn move_to_new_scope(task_limit: Option<u64>) -> Result<PathBuf> {
    let pid = process::id().to_string();
    let scope = format!("unirun-{pid}.scope");
    let output = Command::new("busctl")
        .arg(if geteuid().is_root() { "--system" } else { "--user" })
        .arg(format!("--timeout={}", SCOPE_TIMEOUT.as_secs()))
        .args(["call", "org.freedesktop.systemd1", "/org/freedesktop/systemd1"])
        .args(["org.freedesktop.systemd1.Manager", "StartTransientUnit", "ssa(sv)a(sa(sv))"])
        .args([&scope, "fail", "5", "PIDs", "au", "1", &pid, "Delegate", "b", "true"])
        // The default would allow all sandboxes together only a few thousand threads.
        .args(["TasksMax", "t", &task_limit.unwrap_or(u64::MAX).to_string()])
        .args(["CollectMode", "s", "inactive-or-failed"])
        .args(["Description", "s", "unirun and its sandboxes", "0"])
        .output()
        .context("can't run busctl")?;
    let reason = String::from_utf8_lossy(&output.stderr);
    ensure!(output.status.success(), "systemd did not create a scope: {}", reason.trim());

    let started = Instant::now();
    while started.elapsed() < SCOPE_TIMEOUT {
        match own::hierarchy() {
            Some(Hierarchy::V2(dir)) if dir.ends_with(&scope) => return Ok(dir),
            _ => std::thread::sleep(Duration::from_millis(2)),
        }
    }
    bail!("systemd did not move the runner to {scope}")
}
