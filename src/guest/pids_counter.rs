//! The kernel's count of a container's processes and threads. A fork bomb outruns a scan of
//! `/proc`, whereas this is one read.

use super::processes;
use std::fs::File;
use std::os::unix::fs::FileExt;
use std::time::{Duration, Instant};

const INTERVAL: Duration = Duration::from_millis(10);
const PATHS: [&str; 2] = ["/sys/fs/cgroup/pids.current", "/sys/fs/cgroup/pids/pids.current"];

pub struct PidsCounter {
    file: File,
    limit: u64,
    last: u64,
    pub due: Instant,
}

impl PidsCounter {
    /// `None` unless the guest has a cgroup to itself.
    pub fn open(limit: u64) -> Option<Self> {
        let file = PATHS.into_iter().find_map(|path| File::open(path).ok())?;
        let count = Self { file, limit, last: 0, due: Instant::now() };
        (processes::is_init() && count.read()? == 1).then_some(count)
    }

    fn read(&self) -> Option<u64> {
        let mut digits = [0; 24];
        let length = self.file.read_at(&mut digits, 0).ok()?;
        str::from_utf8(&digits[..length]).ok()?.trim().parse().ok()
    }

    /// Returns the limit if the count exceeds it and is rising. Killed processes take a moment to
    /// leave the count.
    pub fn exceeded_limit(&mut self) -> Option<u64> {
        let now = Instant::now();
        if now < self.due {
            return None;
        }
        self.due = now + INTERVAL;
        let count = self.read()?;
        let before = std::mem::replace(&mut self.last, count);
        (count > self.limit.max(before)).then_some(self.limit)
    }
}
