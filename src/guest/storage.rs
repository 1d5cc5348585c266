//! Enforces a sandbox's storage limit on a disk that has no quotas.

use super::processes::{self, Process};
use super::protocol::{StorageUse, TERMINATION_LOG};
use super::{files, sys};
use std::cmp::Reverse;
use std::fs::{self, File, Metadata};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

/// With less free space than this on a shared disk, writes are assumed to fail.
const FULL_DISK_BYTES: u64 = 16 << 20;
/// The free space that is reserved for other sandboxes and the runner.
const DISK_RESERVE_BYTES: u64 = 2 << 30;
/// Files smaller than this are never truncated: they hold an agent's work, and use little space.
const SMALL_FILE_BYTES: u64 = 1 << 20;

/// How far a file's times can lag behind the clock. A longer margin would count the files of an
/// image or a snapshot that was made just before the sandbox started.
const CLOCK_TICK: Duration = Duration::from_millis(10);

/// `PATH_MAX`, less room for the longest file name.
const MAX_COUNTED_PATH_BYTES: usize = 3800;

/// A quota on a disk that is shared with others. Counting what this sandbox wrote is slow, so it
/// is done only when the whole disk has grown enough for the quota to be exceeded.
pub struct Storage {
    root: PathBuf,
    pub limit: u64,
    /// Files changed from this time on are the sandbox's own, in seconds and nanoseconds.
    since: (i64, i64),
    written: u64,
    disk_low_mark: u64,
}

impl Storage {
    pub fn new(root: PathBuf, limit: u64) -> Self {
        let now = (SystemTime::now() - CLOCK_TICK).duration_since(UNIX_EPOCH).unwrap_or_default();
        Self {
            disk_low_mark: sys::disk_space(&root).map_or(0, |space| space.used),
            root,
            limit,
            since: (now.as_secs() as i64, now.subsec_nanos().into()),
            written: 0,
        }
    }

    pub fn usage(&self) -> StorageUse {
        StorageUse { since: self.since, written: self.written, disk_low_mark: self.disk_low_mark }
    }

    /// Counts what a fork's ancestors wrote as its own.
    pub fn inherit(&mut self, usage: &StorageUse) {
        self.since = usage.since;
        self.written = usage.written;
        self.disk_low_mark = self.disk_low_mark.min(usage.disk_low_mark);
    }

    fn disk(&self) -> sys::DiskSpace {
        sys::disk_space(&self.root).unwrap_or_default()
    }

    pub fn is_full(&self) -> bool {
        Self::has_no_space(&self.disk())
    }

    fn has_no_space(disk: &sys::DiskSpace) -> bool {
        disk.available < FULL_DISK_BYTES.min(disk.total / 100)
    }

    fn reserve(disk: &sys::DiskSpace) -> u64 {
        DISK_RESERVE_BYTES.min(disk.total / 4)
    }

    /// Whether little free space is left, and the sandbox has written more than that.
    pub fn is_exhausting_disk(&self) -> bool {
        let disk = self.disk();
        disk.available < Self::reserve(&disk).min(self.written)
    }

    pub fn needs_scan(&mut self) -> bool {
        let disk = self.disk();
        self.disk_low_mark = self.disk_low_mark.min(disk.used);
        let to_limit = self.limit.saturating_sub(self.written).max(self.limit / 16);
        let grown = disk.used - self.disk_low_mark;
        let is_running_out = disk.available < Self::reserve(&disk) && grown > disk.available / 4;
        grown > to_limit || is_running_out || Self::has_no_space(&disk)
    }

    pub fn has_grown_past_limit(&mut self, running: &[Process]) -> bool {
        self.disk_low_mark = self.disk().used;
        let before = self.written;
        self.written = running.iter().map(unlinked_bytes).sum();
        self.written += self.changed_files().iter().map(|(_, it)| it.blocks() * 512).sum::<u64>();
        // A command that writes nothing more, such as `rm`, must be able to run.
        self.written > self.limit.max(before)
    }

    fn changed_files(&self) -> Vec<(PathBuf, Metadata)> {
        let log = fs::metadata(TERMINATION_LOG).ok().filter(|_| processes::is_init());
        let mut changed = Vec::from_iter(log.map(|log| (TERMINATION_LOG.into(), log)));
        let _ = files::walk(&self.root, |path, metadata| {
            if (metadata.ctime(), metadata.ctime_nsec()) >= self.since {
                changed.push((path.into(), metadata.clone()));
            }
            // A directory that can't be opened would end the scan.
            let can_open = path.as_os_str().len() < MAX_COUNTED_PATH_BYTES;
            Ok(can_open && !["/proc", "/sys", "/dev"].map(Path::new).contains(&path))
        });
        changed
    }

    /// Whether only this sandbox uses the file. A mounted volume may be shared, and on `local` a
    /// file may have another name outside.
    fn has_written(&self, path: &Path, file: &Metadata) -> bool {
        let device = |dir: &Path| fs::metadata(dir).ok().map(|it| it.dev());
        file.is_file()
            && (file.mtime(), file.mtime_nsec()) >= self.since
            && (file.nlink() == 1 || processes::is_init())
            && (path == TERMINATION_LOG || path.parent().and_then(device) == device(&self.root))
    }

    /// Truncates the latest writes, which a real quota would have rejected. Otherwise each command
    /// could add to the excess until the disk is full.
    pub fn truncate_to_quota(&mut self) {
        let mut changed = self.changed_files();
        self.written = changed.iter().map(|(_, it)| it.blocks() * 512).sum();
        changed.retain(|(path, it)| {
            it.blocks() * 512 >= SMALL_FILE_BYTES && self.has_written(path, it)
        });
        changed.sort_by_key(|(_, it)| Reverse((it.ctime(), it.ctime_nsec())));
        for (path, metadata) in changed {
            let excess = self.written.saturating_sub(self.limit);
            if excess == 0 {
                break;
            }
            let size = metadata.blocks() * 512;
            let kept = size.saturating_sub(excess);
            if let Ok(file) = files::open_regular(&path, File::options().write(true))
                && file.set_len(kept.min(metadata.len())).is_ok()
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
