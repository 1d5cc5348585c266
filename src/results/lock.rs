//! Keeps a second runner out of a run directory.
//!
//! Some network mounts lock within one machine only. So the holder also keeps rewriting the lock
//! file with its machine's id, and a runner on another machine waits to see whether that stops.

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
/// After this long without a heartbeat, the holder is taken for dead.
const HEARTBEAT_TIMEOUT: Duration = Duration::from_secs(10);

/// Processes of one running kernel see each other's locks.
static MACHINE: LazyLock<String> = LazyLock::new(|| {
    let host_name = || rustix::system::uname().nodename().to_bytes().to_vec();
    let id = fs::read("/proc/sys/kernel/random/boot_id").unwrap_or_else(|_| host_name());
    crate::base::digest(id)
});

pub(super) struct Lock {
    /// Set if a runner on another machine has taken the directory.
    is_lost: Arc<AtomicBool>,
    stop: mpsc::Sender<()>,
    /// It owns the locked file.
    heartbeat: Option<JoinHandle<()>>,
}

/// The latest heartbeat, if it is another machine's. Opening the file anew bypasses NFS's cache.
fn foreign_heartbeat(path: &Path) -> Option<String> {
    let text = fs::read_to_string(path).ok()?;
    (!text.is_empty() && !text.starts_with(&*MACHINE)).then_some(text)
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
    let _ = file.write_all_at(format!("{} {count:020}\n", *MACHINE).as_bytes(), 0);
}

fn keep_beating(file: File, path: PathBuf, stop: mpsc::Receiver<()>, is_lost: &AtomicBool) {
    for count in 1.. {
        let is_stopping = stop.recv_timeout(HEARTBEAT_INTERVAL) != Err(RecvTimeoutError::Timeout);
        if foreign_heartbeat(&path).is_some() {
            return is_lost.store(true, Ordering::Relaxed);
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
        let (path, name) = (run.join(LOCK), run.display());
        // NFS locks only what is open for writing.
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

        let ((stop, stopped), is_lost) = (mpsc::channel(), Arc::new(AtomicBool::new(false)));
        let flag = is_lost.clone();
        let heartbeat =
            thread::Builder::new().spawn(move || keep_beating(file, path, stopped, &flag))?;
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
