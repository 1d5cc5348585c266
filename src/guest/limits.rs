//! Polls and enforces the limits that the kernel does not enforce for this sandbox.

use super::host_oom::{HostOom, OomKill};
use super::pids_counter::PidsCounter;
use super::processes::{self, Process};
use super::protocol::PolledLimits;
use super::shared_oom::SharedOom;
use super::storage::Storage;
use super::sys;
use std::fs;
use std::path::PathBuf;
use std::time::{Duration, Instant};

const INTERVAL: Duration = Duration::from_millis(50);
/// The longest pause between checks, however slow they are.
const MAX_INTERVAL: Duration = Duration::from_secs(1);
/// More busy threads than this are reniced to the weight of `BUSY_THREADS_WEIGHT` normal ones.
const MAX_BUSY_THREADS: usize = 32;
const BUSY_THREADS_WEIGHT: f64 = 8.0;

pub struct Watchdog {
    memory_bytes: Option<u64>,
    processes: Option<u64>,
    pids_counter: Option<PidsCounter>,
    host_oom: HostOom,
    shared_oom: Option<SharedOom>,
    pub storage: Option<Storage>,
    /// Directories whose files are held in memory.
    memory_dirs: Vec<PathBuf>,
    busy: bool,
    due: Option<Instant>,
    report: Option<String>,
}

impl Watchdog {
    pub fn new(limits: PolledLimits, memory_dirs: Vec<PathBuf>) -> Self {
        Self {
            memory_bytes: limits.memory_bytes,
            processes: limits.processes,
            pids_counter: limits.processes.and_then(PidsCounter::open),
            host_oom: HostOom::new(),
            shared_oom: limits.oom_counter.as_deref().and_then(SharedOom::open),
            storage: limits.storage.map(|(root, limit)| Storage::new(root, limit)),
            memory_dirs,
            busy: false,
            due: None,
            report: None,
        }
    }

    /// Records whether a command is running. If one is, this schedules a check.
    pub fn set_busy(&mut self, busy: bool) {
        self.busy = busy;
        let has_limits =
            self.memory_bytes.is_some() || self.processes.is_some() || self.storage.is_some();
        if busy && has_limits && self.due.is_none() {
            self.due = Some(Instant::now() + INTERVAL);
            if let Some(oom) = &mut self.shared_oom {
                oom.restart();
            }
        }
    }

    pub fn due(&self) -> Option<Instant> {
        self.due.map(|due| self.pids_counter.as_ref().map_or(due, |count| count.due.min(due)))
    }

    /// Names the limit that was hit since the last call, if any. `exit_code` is that of the command
    /// that has just ended, if there is one.
    pub fn take_report(&mut self, exit_code: Option<i32>) -> Option<String> {
        let was_killed = exit_code == Some(128 + sys::SIGKILL) && self.report.is_none();
        let shared = self.shared_oom.as_mut().is_some_and(|oom| oom.has_occurred(was_killed));
        let kill = self.host_oom.take_kill();
        if let Some(OomKill::AtLimit { bytes }) = kill {
            self.report = Some(memory_limit(bytes));
        }
        if shared || matches!(kill, Some(OomKill::ByHost)) {
            exit_on_host_failure(
                "The machine ran out of memory: lower --concurrency or `sandbox.memory_mb`.",
            );
        }
        // A write may have failed since the last check.
        if self.storage.as_ref().is_some_and(Storage::is_full) {
            self.check_storage(&processes::descendants());
        }
        self.report.take()
    }

    /// Checks the limits if a check is due. Checks pause while only an idle shell is left.
    pub fn check(&mut self, shell: Option<i32>) {
        let started = Instant::now();
        if let Some(limit) = self.pids_counter.as_mut().and_then(PidsCounter::exceeded_limit) {
            self.kill_all(limit);
        }
        if self.due.is_none_or(|due| started < due) {
            return;
        }
        let running = processes::descendants();
        if let Some(oom) = &mut self.shared_oom {
            oom.observe(&running);
        }
        if let Some(limit) = self.processes
            && running.iter().map(|process| process.threads).sum::<u64>() > limit
        {
            self.kill_all(limit);
        }
        if let Some(limit) = self.memory_bytes
            && let Some(largest) = self.largest_if_over_limit(&running, limit)
        {
            sys::kill(largest, sys::SIGKILL);
            self.report = Some(memory_limit(limit));
        }
        self.check_storage(&running);
        // Where memory is polled there may be no cgroup, and so no CPU quota.
        if self.memory_bytes.is_some() {
            renice_busy_threads(&running, shell);
        }
        let active = self.busy || running.iter().any(|process| Some(process.pid) != shell);
        let pause = (started.elapsed() * 20).clamp(INTERVAL, MAX_INTERVAL);
        self.due = active.then(|| Instant::now() + pause);
    }

    fn kill_all(&mut self, limit: u64) {
        processes::signal_all(sys::SIGKILL);
        self.report = Some(format!("the limit of {limit} processes"));
    }

    fn check_storage(&mut self, running: &[Process]) {
        let Some(storage) = self.storage.as_mut() else { return };
        if !storage.needs_scan() {
            return;
        }
        let was_full = storage.is_full();
        if storage.has_grown_past_limit(running) {
            processes::signal_all(sys::SIGKILL);
            storage.truncate_to_quota();
            self.report = Some(format!("the storage limit of {} MB", storage.limit >> 20));
        } else if was_full || storage.is_exhausting_disk() {
            exit_on_host_failure(
                "The sandbox's disk is full: free some space, or lower `sandbox.storage_mb`.",
            );
        }
    }

    /// The largest process, if all together are over the limit.
    fn largest_if_over_limit(&self, running: &[Process], limit: u64) -> Option<i32> {
        let spaces = self.memory_dirs.iter().filter_map(|path| sys::disk_space(path).ok());
        let held = spaces.map(|space| space.used).sum::<u64>() + shared_segment_bytes();
        let over = |size: fn(&Process) -> u64| held + running.iter().map(size).sum::<u64>() > limit;
        // Resident sizes are cheap, but count shared pages once for each process.
        if !over(|process| process.resident_bytes) || !over(proportional_bytes) {
            return None;
        }
        running.iter().max_by_key(|process| process.resident_bytes).map(|process| process.pid)
    }
}

fn memory_limit(bytes: u64) -> String {
    format!("the memory limit of {} MB", bytes >> 20)
}

/// Ends the sandbox after a failure of the host, so that the episode is an error and is not scored.
/// This also frees the sandbox's memory and disk space.
fn exit_on_host_failure(reason: &str) -> ! {
    processes::end_all();
    eprintln!("{reason}");
    std::process::exit(1)
}

/// Lowers the priority of a large number of busy threads until together they weigh as much as a
/// few. Otherwise they could make the graders of other episodes time out.
fn renice_busy_threads(running: &[Process], shell: Option<i32>) {
    /// The factor by which each step of niceness reduces the scheduling weight.
    const STEP: f64 = 1.25;
    if running.iter().map(|process| process.threads).sum::<u64>() <= MAX_BUSY_THREADS as u64 {
        return;
    }
    let busy: Vec<_> = processes::busy_threads(running).filter(|id| Some(*id) != shell).collect();
    if busy.len() > MAX_BUSY_THREADS {
        let niceness = (busy.len() as f64 / BUSY_THREADS_WEIGHT).log(STEP) as i32;
        for thread in busy {
            sys::set_niceness(thread, niceness);
        }
    }
}

fn proportional_bytes(process: &Process) -> u64 {
    let rollup = fs::read_to_string(format!("/proc/{}/smaps_rollup", process.pid));
    let kilobytes = rollup.ok().and_then(|text| {
        let (_, rest) = text.split_once("\nPss:")?;
        rest.split_whitespace().next()?.parse::<u64>().ok()
    });
    kilobytes.map_or(process.resident_bytes, |size| size << 10)
}

/// The memory in System V segments that no process has attached.
fn shared_segment_bytes() -> u64 {
    const ATTACHED: usize = 6;
    const RESIDENT: usize = 14;
    if !processes::is_init() {
        return 0;
    }
    let table = fs::read_to_string("/proc/sysvipc/shm").unwrap_or_default();
    let column = |line: &str, index| line.split_whitespace().nth(index)?.parse::<u64>().ok();
    let detached = table.lines().filter(|line| column(line, ATTACHED) == Some(0));
    detached.filter_map(|line| column(line, RESIDENT)).sum()
}
