//! Finds out which process opens a file.
//!
//! inotify does not say who caused an event. A write lease does: the kernel blocks whoever opens
//! the file, and lists that process in `/proc/locks` until the lease is released.

use super::{files, sys};
use std::fs::{self, File};
use std::io;
use std::os::unix::fs::{MetadataExt, fchown};
use std::path::Path;

/// A write lease on a regular file. Dropping it unblocks the waiting processes.
pub struct Lease {
    file: File,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Access {
    Read,
    Write,
}

impl Lease {
    /// Fails while any other process has the file open.
    pub fn take(path: &Path) -> io::Result<Self> {
        if !fs::symlink_metadata(path)?.is_file() {
            return Err(io::ErrorKind::InvalidInput.into());
        }
        let file = files::open_regular(path, File::options().read(true))?;
        sys::take_write_lease(&file)?;
        Ok(Self { file })
    }

    /// Replaces `path` with a leased copy of `original`. Processes that have the original open
    /// keep it, and the next one to open the path is detected.
    pub fn take_on_copy(path: &Path, mut original: &File) -> io::Result<Self> {
        let metadata = original.metadata()?;
        let temporary = path.with_file_name(".unirun-copy");
        let mut copy = File::create_new(&temporary)?;
        let replace = move |temporary: &Path| {
            io::copy(&mut original, &mut copy)?;
            fchown(&copy, Some(metadata.uid()), Some(metadata.gid()))?;
            copy.set_permissions(metadata.permissions())?;
            copy.set_modified(metadata.modified()?)?;
            drop(copy);
            let lease = Self::take(temporary)?;
            if fs::symlink_metadata(path)?.ino() != metadata.ino() {
                return Err(io::ErrorKind::NotFound.into());
            }
            fs::rename(temporary, path)?;
            Ok(lease)
        };
        let replaced = replace(&temporary);
        if replaced.is_err() {
            let _ = fs::remove_file(&temporary);
        }
        replaced
    }

    pub fn file(&self) -> &File {
        &self.file
    }

    /// What a process has asked for since the lease was taken, if anything.
    pub fn requested_access(&self) -> Option<Access> {
        match sys::lease_kind(&self.file) {
            sys::F_WRLCK => None,
            sys::F_RDLCK => Some(Access::Read),
            _ => Some(Access::Write),
        }
    }

    /// The processes that wait for this lease. One that opened with `O_NONBLOCK` has already
    /// failed.
    pub fn waiters(&self) -> Vec<i32> {
        let locks = fs::read_to_string("/proc/locks").unwrap_or_default();
        let inode = self.file.metadata().map_or(0, |metadata| metadata.ino());
        parse_waiters(&locks, std::process::id(), inode)
    }
}

fn parse_waiters(locks: &str, holder: u32, inode: u64) -> Vec<i32> {
    let holder = holder.to_string();
    let inode = format!(":{inode}");
    let mut is_our_lease = false;
    let mut waiters = Vec::new();
    for line in locks.lines() {
        let fields: Vec<&str> = line.split_whitespace().collect();
        match fields.as_slice() {
            [_, "->", _, _, _, pid, ..] if is_our_lease => waiters.extend(pid.parse::<i32>()),
            [_, "LEASE", _, _, pid, file, ..] => {
                is_our_lease = *pid == holder && file.ends_with(&inode);
            }
            _ => is_our_lease = false,
        }
    }
    waiters
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn waiters_are_those_listed_under_our_lease() {
        let locks = "1: LEASE  BREAKING  READ 1 00:2f:5 0 EOF\n\
                     1: -> LEASE  BREAKER   READ 6 <none>:0 0 EOF\n\
                     2: LEASE  BREAKING  UNLCK 1 00:2f:15 0 EOF\n\
                     2: -> LEASE  BREAKER   READ 7 <none>:0 0 EOF\n\
                     2:  -> LEASE  BREAKER   WRITE 9 <none>:0 0 EOF\n\
                     3: POSIX  ADVISORY  WRITE 1 00:2f:15 0 EOF\n\
                     3: -> POSIX  ADVISORY  WRITE 11 00:2f:15 0 EOF\n";
        assert_eq!(parse_waiters(locks, 1, 15), [7, 9]);
        assert_eq!(parse_waiters(locks, 1, 5), [6]);
        assert_eq!(parse_waiters(locks, 2, 5), [0; 0]);
    }
}
