//! Enforces by polling the limits that the kernel does not enforce for this sandbox.

use super::headcount::Headcount;
use super::processes::{self, Process};
use super::protocol::{PolledLimits, TERMINATION_LOG};
use super::{files, sys};
use std::cmp::Reverse;
use std::fs::{self, File, Metadata};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

const INTERVAL: Duration = Duration::from_millis(50);
/// The longest pause between checks, however slow they are.
const MAX_INTERVAL: Duration = Duration::from_secs(1);
/// More busy threads than this are held to the weight of `CROWD_WEIGHT` ordinary ones.
const CROWD: usize = 32;
const CROWD_WEIGHT: f64 = 8.0;
/// With less room than this on a shared disk, writes are taken to fail.
const FULL_DISK_BYTES: u64 = 16 << 20;
/// The room that no one sandbox may take from the others, and from the runner.
const DISK_RESERVE_BYTES: u64 = 2 << 30;
/// Files smaller than this are never cut short: they hold an agent's work, and little space.
const SMALL_FILE_BYTES: u64 = 1 << 20;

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
        // A write may have failed since the last patrol.
        if self.storage.as_ref().is_some_and(|storage| Storage::is_full(&storage.disk())) {
            self.check_storage(&processes::descendants());
        }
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
        self.check_storage(&running);
        // Where memory is polled there may be no control group, and so no quota of CPU time.
        if self.memory_bytes.is_some() {
            give_way(&running, shell);
        }
        let active = self.busy || running.iter().any(|process| Some(process.pid) != shell);
        let pause = (began.elapsed() * 20).clamp(INTERVAL, MAX_INTERVAL);
        self.due = active.then(|| Instant::now() + pause);
    }

    fn end_crowd(&mut self, limit: u64) {
        processes::signal_all(sys::SIGKILL);
        self.report = Some(format!("the limit of {limit} processes"));
    }

    fn check_storage(&mut self, running: &[Process]) {
        let Some(storage) = self.storage.as_mut() else { return };
        if !storage.is_worth_counting() {
            return;
        }
        let was_full = Storage::is_full(&storage.disk());
        if storage.has_grown_past_limit(running) {
            processes::signal_all(sys::SIGKILL);
            storage.cut_back();
            self.report = Some(format!("the storage limit of {} MB", storage.limit >> 20));
        } else if was_full || storage.threatens_disk() {
            // The sandbox is within its limit, so the disk is at fault, and an episode that goes on
            // would be scored for that. Its end also frees what it wrote.
            processes::end_all();
            eprintln!("The disk that holds it is full: make room, or lower `sandbox.storage_mb`.");
            std::process::exit(1);
        }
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

/// Lowers the priority of a crowd of busy threads until together they weigh as much as a few.
/// Otherwise they would slow the graders of other episodes into timeouts.
fn give_way(running: &[Process], shell: Option<i32>) {
    /// How much less of a core each step of niceness gets.
    const STEP: f64 = 1.25;
    if running.iter().map(|process| process.threads).sum::<u64>() <= CROWD as u64 {
        return;
    }
    let busy: Vec<_> = processes::busy_threads(running).filter(|id| Some(*id) != shell).collect();
    if busy.len() > CROWD {
        let niceness = (busy.len() as f64 / CROWD_WEIGHT).log(STEP) as i32;
        busy.into_iter().for_each(|thread| sys::set_niceness(thread, niceness));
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

    fn disk(&self) -> sys::DiskSpace {
        sys::disk_space(&self.root).unwrap_or_default()
    }

    fn is_full(disk: &sys::DiskSpace) -> bool {
        disk.available < FULL_DISK_BYTES.min(disk.total / 100)
    }

    fn reserve(disk: &sys::DiskSpace) -> u64 {
        DISK_RESERVE_BYTES.min(disk.total / 4)
    }

    /// Whether little room is left, and the sandbox has taken more than that.
    fn threatens_disk(&self) -> bool {
        let disk = self.disk();
        disk.available < Self::reserve(&disk).min(self.written)
    }

    fn is_worth_counting(&mut self) -> bool {
        let disk = self.disk();
        self.disk_low_mark = self.disk_low_mark.min(disk.used);
        let to_limit = self.limit.saturating_sub(self.written).max(self.limit / 16);
        let grown = disk.used - self.disk_low_mark;
        let is_running_out = disk.available < Self::reserve(&disk) && grown > disk.available / 4;
        grown > to_limit || is_running_out || Self::is_full(&disk)
    }

    fn has_grown_past_limit(&mut self, running: &[Process]) -> bool {
        self.disk_low_mark = self.disk().used;
        let before = self.written;
        self.written = running.iter().map(unlinked_bytes).sum();
        self.written += self.changed_files().iter().map(|(_, it)| it.blocks() * 512).sum::<u64>();
        // A command that does not add to it, such as `rm`, must be able to run.
        self.written > self.limit.max(before)
    }

    fn changed_files(&self) -> Vec<(PathBuf, Metadata)> {
        let log = fs::metadata(TERMINATION_LOG).ok().filter(|_| processes::is_init());
        let mut changed = Vec::from_iter(log.map(|log| (TERMINATION_LOG.into(), log)));
        let _ = files::walk(&self.root, |path, metadata| {
            if metadata.ctime() >= self.since {
                changed.push((path.into(), metadata.clone()));
            }
            Ok(!["/proc", "/sys", "/dev"].map(Path::new).contains(&path))
        });
        changed
    }

    /// Whether the file is the sandbox's alone. A mounted volume may be shared, and on `local` a
    /// file may have another name outside.
    fn has_written(&self, path: &Path, file: &Metadata) -> bool {
        let device = |folder: &Path| fs::metadata(folder).ok().map(|it| it.dev());
        file.is_file()
            && file.mtime() >= self.since
            && (file.nlink() == 1 || processes::is_init())
            && (path == TERMINATION_LOG || path.parent().and_then(device) == device(&self.root))
    }

    /// Takes back the latest writes, which a real quota would have refused. Otherwise each command
    /// could add to the excess until the disk is full.
    fn cut_back(&mut self) {
        let mut changed = self.changed_files();
        self.written = changed.iter().map(|(_, it)| it.blocks() * 512).sum();
        changed.retain(|(path, it)| {
            it.blocks() * 512 >= SMALL_FILE_BYTES && self.has_written(path, it)
        });
        changed.sort_by_key(|(_, it)| Reverse((it.ctime(), it.ctime_nsec())));
        for (path, metadata) in changed {
            let (excess, size) = (self.written.saturating_sub(self.limit), metadata.blocks() * 512);
            let kept = size.saturating_sub(excess);
            let cut = |file: File| file.set_len(kept.min(metadata.len()));
            if excess > 0
                && files::open_ordinary(&path, File::options().write(true)).and_then(cut).is_ok()
            {
                self.written -= size - kept;
            }
        }
        self.disk_low_mark = self.disk().used;
    }
}

fn unlinked_bytes(process: &Process) -> u64 {
    let open = fs::read_dir(format!("/proc/{}/fd", process.pid)).into_iter().flatten().flatten();
    open.filter_map(|entry| fs::metadata(entry.path()).ok())
        .filter(|metadata| metadata.nlink() == 0)
        .map(|metadata| metadata.blocks() * 512)
        .sum()
}
