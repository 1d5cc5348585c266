//! Prevents two runners from using one run directory.
//!
//! On some network mounts, a lock is only visible on one machine. So the holder also writes a
//! heartbeat with its machine id to the lock file, and a runner on another machine waits to see
//! whether the heartbeat stops.

use anyhow::{Context, Result, bail, ensure};
use std::fs::{self, File, TryLockError};
use std::io;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::sync::{Arc, LazyLock};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

pub(super) const LOCK: &str = "run.lock";
const HEARTBEAT_INTERVAL: Duration = Duration::from_secs(2);
/// The holder is considered dead after this long without a heartbeat.
const HEARTBEAT_TIMEOUT: Duration = Duration::from_secs(10);

/// Identifies the running kernel, whose processes all see each other's locks.
static MACHINE_ID: LazyLock<String> = LazyLock::new(|| {
    let host_name = || rustix::system::uname().nodename().to_bytes().to_vec();
    let id = fs::read("/proc/sys/kernel/random/boot_id").unwrap_or_else(|_| host_name());
    crate::base::digest(id)
});

pub(super) struct Lock {
    /// Set if a runner on another machine has taken the directory.
    is_lost: Arc<AtomicBool>,
    stop: mpsc::Sender<()>,
    /// The heartbeat thread, which owns the locked file.
    heartbeat: Option<JoinHandle<()>>,
}

/// The latest heartbeat, if another machine wrote it. Reopening the file bypasses the NFS cache.
fn foreign_heartbeat(path: &Path) -> Option<String> {
    let text = fs::read_to_string(path).ok()?;
    (!text.is_empty() && !text.starts_with(&*MACHINE_ID)).then_some(text)
}

fn is_held_elsewhere(path: &Path) -> bool {
    let Some(first) = foreign_heartbeat(path) else { return false };
    tracing::info!("waiting to see whether another machine still holds {}", path.display());
    let deadline = Instant::now() + HEARTBEAT_TIMEOUT;
    while Instant::now() < deadline {
        thread::sleep(HEARTBEAT_INTERVAL / 8);
        match foreign_heartbeat(path) {
            Some(latest) if latest == first => {}
            latest => return latest.is_some(),
        }
    }
    false
}

fn write_heartbeat(file: &File, count: u64) {
    // On a full disk the kernel's lock still holds, and the run's own writes report the problem.
    let _ = file.write_all_at(format!("{} {count:020}\n", *MACHINE_ID).as_bytes(), 0);
}

fn run_heartbeat(file: File, path: PathBuf, stop: mpsc::Receiver<()>, is_lost: &AtomicBool) {
    for count in 1.. {
        let is_stopping = stop.recv_timeout(HEARTBEAT_INTERVAL) != Err(RecvTimeoutError::Timeout);
        if foreign_heartbeat(&path).is_some() {
            is_lost.store(true, Ordering::Relaxed);
            return;
        }
        if is_stopping {
            let _ = file.set_len(0);
            return;
        }
        write_heartbeat(&file, count);
        let _ = file.sync_data();
    }
}

impl Lock {
    pub fn acquire(run: &Path) -> Result<Self> {
        let path = run.join(LOCK);
        let name = run.display();
        // NFS only locks files that are open for writing.
        let file = File::options().write(true).create(true).truncate(false).open(&path);
        let file = file.with_context(|| format!("can't write to the run directory {name}"))?;
        match file.try_lock() {
            Err(TryLockError::WouldBlock) => bail!("another unirun is using {name}"),
            Err(TryLockError::Error(error)) => bail!(
                "can't lock {name} against a second runner ({error}); give an --out on a file system with locks"
            ),
            Ok(()) => {}
        }
        ensure!(!is_held_elsewhere(&path), "another unirun is using {name}, from another machine");
        write_heartbeat(&file, 0);

        let (stop, stopped) = mpsc::channel();
        let is_lost = Arc::new(AtomicBool::new(false));
        let flag = is_lost.clone();
        let heartbeat =
            thread::Builder::new().spawn(move || run_heartbeat(file, path, stopped, &flag))?;
        Ok(Self { is_lost, stop, heartbeat: Some(heartbeat) })
    }

    pub fn check(&self) -> io::Result<()> {
        if self.is_lost.load(Ordering::Relaxed) {
            return Err(io::Error::other("a runner on another machine has taken the directory"));
        }
        Ok(())
    }
}

impl Drop for Lock {
    fn drop(&mut self) {
        let _ = self.stop.send(());
        if let Some(heartbeat) = self.heartbeat.take() {
            let _ = heartbeat.join();
        }
    }
}
