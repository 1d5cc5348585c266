//! Enforces by polling the limits that the kernel does not enforce for this sandbox.

use super::headcount::Headcount;
use super::processes::{self, Process};
use super::protocol::PolledLimits;
use super::{files, sys};
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

const INTERVAL: Duration = Duration::from_millis(50);
/// The longest pause between checks, however slow they are.
const MAX_INTERVAL: Duration = Duration::from_secs(1);

pub struct Watchdog {
    memory_bytes: Option<u64>,
    processes: Option<u64>,
    headcount: Option<Headcount>,
    storage: Option<Storage>,
    /// Folders whose files are held in memory.
    memory_folders: Vec<PathBuf>,
    busy: bool,
    due: Option<Instant>,
    report: Option<String>,
}

impl Watchdog {
    pub fn new(limits: PolledLimits, memory_folders: Vec<PathBuf>) -> Self {
        Self {
            memory_bytes: limits.memory_bytes,
            processes: limits.processes,
            headcount: limits.processes.and_then(Headcount::open),
            storage: limits.storage.map(|(root, limit)| Storage::new(root, limit)),
            memory_folders,
            busy: false,
            due: None,
            report: None,
        }
    }

    pub fn set_busy(&mut self, busy: bool) {
        self.busy = busy;
        let has_limits =
            self.memory_bytes.is_some() || self.processes.is_some() || self.storage.is_some();
        if busy && has_limits {
            self.due.get_or_insert_with(|| Instant::now() + INTERVAL);
        }
    }

    pub fn due(&self) -> Option<Instant> {
        self.due.map(|due| self.headcount.as_ref().map_or(due, |count| count.due.min(due)))
    }

    pub fn take_report(&mut self) -> Option<String> {
        self.report.take()
    }

    /// Checks the limits if that is due. It rests while only an idle shell is left.
    pub fn patrol(&mut self, shell: Option<i32>) {
        let began = Instant::now();
        if let Some(limit) = self.headcount.as_mut().and_then(Headcount::passed_limit) {
            self.end_crowd(limit);
        }
        if self.due.is_none_or(|due| began < due) {
            return;
        }
        let running = processes::descendants();
        if let Some(limit) = self.processes
            && running.iter().map(|process| process.threads).sum::<u64>() > limit
        {
            self.end_crowd(limit);
        }
        if let Some(limit) = self.memory_bytes
            && let Some(largest) = self.memory_hog(&running, limit)
        {
            sys::kill(largest, sys::SIGKILL);
            self.report = Some(format!("the memory limit of {} MB", limit >> 20));
        }
        if let Some(storage) = &mut self.storage
            && storage.has_grown_past_limit(&running)
        {
            processes::signal_all(sys::SIGKILL);
            self.report = Some(format!("the storage limit of {} MB", storage.limit >> 20));
        }
        let active = self.busy || running.iter().any(|process| Some(process.pid) != shell);
        let pause = (began.elapsed() * 20).clamp(INTERVAL, MAX_INTERVAL);
        self.due = active.then(|| Instant::now() + pause);
    }

    fn end_crowd(&mut self, limit: u64) {
        processes::signal_all(sys::SIGKILL);
        self.report = Some(format!("the limit of {limit} processes"));
    }

    /// The largest process, if all together are over the limit.
    fn memory_hog(&self, running: &[Process], limit: u64) -> Option<i32> {
        let spaces = self.memory_folders.iter().filter_map(|path| sys::disk_space(path).ok());
        let held = spaces.map(|space| space.used).sum::<u64>() + shared_segment_bytes();
        let over = |size: fn(&Process) -> u64| held + running.iter().map(size).sum::<u64>() > limit;
        // Resident sizes are cheap, but count shared pages once for each process.
        (over(|process| process.resident_bytes) && over(proportional_bytes))
            .then(|| running.iter().max_by_key(|process| process.resident_bytes))?
            .map(|process| process.pid)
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

/// A quota on a disk that is shared with others. Counting what this sandbox wrote is slow, so it
/// is done only when the whole disk has grown enough for the quota to be passed.
struct Storage {
    root: PathBuf,
    limit: u64,
    since: i64,
    written: u64,
    disk_low_mark: u64,
}

impl Storage {
    fn new(root: PathBuf, limit: u64) -> Self {
        let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default();
        Self {
            disk_low_mark: sys::disk_space(&root).map_or(0, |space| space.used),
            root,
            limit,
            since: now.as_secs() as i64 - 1,
            written: 0,
        }
    }

    fn has_grown_past_limit(&mut self, running: &[Process]) -> bool {
        let used = sys::disk_space(&self.root).map_or(0, |space| space.used);
        self.disk_low_mark = self.disk_low_mark.min(used);
        let headroom = self.limit.saturating_sub(self.written).max(self.limit / 16);
        if used - self.disk_low_mark <= headroom {
            return false;
        }
        self.disk_low_mark = used;
        let before = self.written;
        self.written = self.named_bytes() + running.iter().map(unlinked_bytes).sum::<u64>();
        // A command that does not add to it, such as `rm`, must be able to run.
        self.written > self.limit.max(before)
    }

    fn named_bytes(&self) -> u64 {
        let mut total = 0;
        let _ = files::walk(&self.root, |path, metadata| {
            if metadata.ctime() >= self.since {
                total += metadata.blocks() * 512;
            }
            Ok(!["/proc", "/sys", "/dev"].map(Path::new).contains(&path))
        });
        total
    }
}

fn unlinked_bytes(process: &Process) -> u64 {
    let open = fs::read_dir(format!("/proc/{}/fd", process.pid)).into_iter().flatten().flatten();
    open.filter_map(|entry| fs::metadata(entry.path()).ok())
        .filter(|metadata| metadata.nlink() == 0)
        .map(|metadata| metadata.blocks() * 512)
        .sum()
}
