//! Locks between the processes that share a store.
//!
//! Each lock is one byte of a single file, so one descriptor holds any number of images. They are
//! open file description locks, which end with their process and also work between threads.

use super::layout::Id;
use std::collections::HashMap;
use std::fs::File;
use std::io::{self, ErrorKind};
use std::os::fd::AsRawFd;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

/// The offset of the lock on the set of names and layers. The offsets below it are holds.
const CATALOG: u64 = 1 << Id::BITS;
/// The offset at which the locks for writing a layer start.
const WRITING: u64 = 2 << Id::BITS;

pub struct Locks {
    path: PathBuf,
    /// Has a read lock for each key of `counts`.
    holder: File,
    /// Has no lock, so that it sees those of `holder` too.
    observer: File,
    counts: Mutex<HashMap<Id, usize>>,
}

/// Marks a layer and its ancestors, or a process's temporary directories, as in use.
pub struct Hold {
    locks: Arc<Locks>,
    id: Id,
}

pub struct Guard {
    file: File,
    offset: u64,
}

impl Locks {
    pub fn open(dir: &Path) -> io::Result<Arc<Self>> {
        let path = dir.join("locks");
        let (holder, observer) = (open(&path)?, open(&path)?);
        Ok(Arc::new(Self { path, holder, observer, counts: Mutex::default() }))
    }

    /// Keeps garbage collection from starting. Look up a layer and hold it under this lock.
    pub fn read_catalog(&self) -> io::Result<Guard> {
        self.wait_for(CATALOG, libc::F_RDLCK)
    }

    pub fn write_catalog(&self) -> io::Result<Guard> {
        self.wait_for(CATALOG, libc::F_WRLCK)
    }

    /// Keeps others from fetching or changing the same layer. Take it before the catalog's lock,
    /// and a parent's before its child's.
    pub fn write_layer(&self, id: Id) -> io::Result<Guard> {
        self.wait_for(WRITING + id.0, libc::F_WRLCK)
    }

    fn wait_for(&self, offset: u64, kind: libc::c_int) -> io::Result<Guard> {
        let file = open(&self.path)?;
        fcntl(&file, libc::F_OFD_SETLKW, kind, offset)?;
        Ok(Guard { file, offset })
    }

    pub fn hold(self: &Arc<Self>, id: Id) -> io::Result<Hold> {
        let mut counts = self.counts.lock().unwrap();
        if !counts.contains_key(&id) {
            fcntl(&self.holder, libc::F_OFD_SETLK, libc::F_RDLCK, id.0)?;
        }
        *counts.entry(id).or_default() += 1;
        Ok(Hold { locks: self.clone(), id })
    }

    /// Whether any process, this one included, holds `id`.
    pub fn is_held(&self, id: Id) -> io::Result<bool> {
        Ok(fcntl(&self.observer, libc::F_OFD_GETLK, libc::F_WRLCK, id.0)? != libc::F_UNLCK)
    }
}

impl Hold {
    pub fn id(&self) -> Id {
        self.id
    }
}

impl Drop for Hold {
    fn drop(&mut self) {
        let mut counts = self.locks.counts.lock().unwrap();
        let count = counts.entry(self.id).or_insert(1);
        *count -= 1;
        if *count == 0 {
            counts.remove(&self.id);
            let _ = fcntl(&self.locks.holder, libc::F_OFD_SETLK, libc::F_UNLCK, self.id.0);
        }
    }
}

impl Drop for Guard {
    /// Closing is not enough: a child that was just forked shares the descriptor.
    fn drop(&mut self) {
        let _ = fcntl(&self.file, libc::F_OFD_SETLK, libc::F_UNLCK, self.offset);
    }
}

fn open(path: &Path) -> io::Result<File> {
    File::options().read(true).write(true).create(true).truncate(false).open(path)
}

/// Runs a lock command on one byte, and returns the kind of lock that the kernel reports.
fn fcntl(
    file: &File,
    command: libc::c_int,
    kind: libc::c_int,
    offset: u64,
) -> io::Result<libc::c_int> {
    // SAFETY: all zeros is a valid `flock`.
    let mut lock: libc::flock = unsafe { std::mem::zeroed() };
    lock.l_type = kind as libc::c_short;
    lock.l_start = offset as libc::off_t;
    lock.l_len = 1;
    // SAFETY: the descriptor is open, and `lock` outlives the call.
    while unsafe { libc::fcntl(file.as_raw_fd(), command, &raw mut lock) } != 0 {
        let error = io::Error::last_os_error();
        if error.kind() != ErrorKind::Interrupted {
            return Err(error);
        }
    }
    Ok(lock.l_type.into())
}
