//! Detects the kernel's OOM kills in a sandbox that shares the runner's cgroup.
//!
//! The guest enforces such a sandbox's limit itself, so a kill by the kernel means that the host
//! ran out of memory. The cgroup's counter does not identify the process. The kernel picks the
//! largest, so the kill was in this sandbox if its largest process or its command died as the
//! counter rose.

use super::host_oom::count;
use super::processes::Process;
use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::time::{Duration, Instant};

/// How long a killed process may take to free its memory and disappear.
const EXIT_TIME: Duration = Duration::from_secs(2);

pub struct SharedOom {
    counter: File,
    kills: u64,
    largest: Option<i32>,
    /// When the counter last rose, and which process was the largest until then.
    rise: Option<(Instant, Option<i32>)>,
    has_occurred: bool,
}

impl SharedOom {
    pub fn open(counter: &Path) -> Option<Self> {
        let counter = File::open(counter).ok()?;
        let mut oom = Self { counter, kills: 0, largest: None, rise: None, has_occurred: false };
        oom.kills = oom.read()?;
        Some(oom)
    }

    fn read(&self) -> Option<u64> {
        let mut text = [0; 512];
        let length = self.counter.read_at(&mut text, 0).ok()?;
        count(str::from_utf8(&text[..length]).ok()?, "oom_kill")
    }

    /// Ignores the kills that happened while nothing ran in this sandbox.
    pub fn restart(&mut self) {
        self.kills = self.read().unwrap_or(self.kills);
        self.largest = None;
        self.rise = None;
    }

    /// Reads the counter, and returns whether a kill was recent.
    fn update(&mut self) -> bool {
        if let Some(kills) = self.read().filter(|kills| *kills > self.kills) {
            self.kills = kills;
            self.rise = Some((Instant::now(), self.largest));
        }
        let Some((at, suspect)) = self.rise else { return false };
        self.has_occurred |= suspect.is_some_and(|pid| !super::processes::is_running(pid));
        if at.elapsed() > EXIT_TIME {
            self.rise = None;
        }
        true
    }

    pub fn observe(&mut self, running: &[Process]) {
        self.update();
        let largest = running.iter().max_by_key(|process| process.resident_bytes);
        self.largest = largest.map(|process| process.pid);
    }

    /// `was_killed` says that a command has just died of a `SIGKILL`, that was not sent to enforce
    /// a limit.
    pub fn has_occurred(&mut self, was_killed: bool) -> bool {
        let is_recent = self.update();
        self.has_occurred || (was_killed && is_recent)
    }
}
