//! The digest of a file or folder of the host.

use crate::base::{Digester, digest, state_dir};
use anyhow::{Context, Result};
use rayon::prelude::*;
use std::collections::BTreeMap;
use std::fs::{self, File, Metadata};
use std::io::{self, BufReader};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

/// What tools write in a folder by merely using it.
const LEFT_OUT: [&str; 5] = [".git", "__pycache__", ".mypy_cache", ".pytest_cache", ".ruff_cache"];
/// Anything under both is quick to read each time.
const MANY_FILES: usize = 500;
const MANY_BYTES: u64 = 8 << 20;

/// A mount over this size would delay the start of a run too long if it were read.
const MAX_MOUNT_BYTES_READ: u64 = 2 << 30;

type Entries = BTreeMap<PathBuf, Metadata>;

/// It depends on names and contents alone. What is large is read only if it has been written to
/// since this machine last read it.
pub fn fingerprint(root: &Path) -> Result<String> {
    let entries = list(root).with_context(|| format!("can't read {}", root.display()))?;
    Ok(cached_contents(root, &entries))
}

/// As `fingerprint`, but a very large mount goes by its files' names, sizes and modification
/// times. `None` if the source is not on this machine, as with a remote Docker daemon.
pub fn mount_fingerprint(root: &Path) -> Option<String> {
    let entries = list(root).ok()?;
    if total_bytes(&entries) <= MAX_MOUNT_BYTES_READ {
        return Some(cached_contents(root, &entries));
    }
    let line = |(path, file): (&PathBuf, &Metadata)| {
        format!("{:?} {} {}\n", path.strip_prefix(root).unwrap_or(path), file.len(), file.mtime())
    };
    Some(digest(entries.iter().map(line).collect::<String>()))
}

fn total_bytes(entries: &Entries) -> u64 {
    entries.values().map(Metadata::len).fold(0, u64::saturating_add)
}

fn cached_contents(root: &Path, entries: &Entries) -> String {
    let is_large = entries.len() >= MANY_FILES || total_bytes(entries) >= MANY_BYTES;
    let Some(dir) = state_dir().map(|state| state.join("digests")).filter(|_| is_large) else {
        return contents(root, entries);
    };
    let (note, stamp) = (dir.join(digest(root.as_os_str().as_bytes())), stamp(entries));
    let noted = fs::read_to_string(&note).unwrap_or_default();
    if let Some(known) = noted.strip_suffix(&stamp) {
        return known.into();
    }
    let found = contents(root, entries);
    // A note that can't be written costs only time.
    let _ = fs::create_dir_all(dir).and_then(|()| fs::write(note, format!("{found}{stamp}")));
    found
}

/// The files and links at or below `root`, as far as they can be reached.
fn list(root: &Path) -> io::Result<Entries> {
    let (mut found, mut to_visit) = (Entries::new(), vec![(root.to_owned(), root.metadata()?)]);
    while let Some((path, metadata)) = to_visit.pop() {
        if metadata.is_file() || metadata.is_symlink() {
            found.insert(path, metadata);
        } else if metadata.is_dir() && !LEFT_OUT.iter().any(|name| path.ends_with(name)) {
            let inside = fs::read_dir(path).into_iter().flatten().flatten();
            to_visit
                .extend(inside.filter_map(|entry| Some((entry.path(), entry.metadata().ok()?))));
        }
    }
    Ok(found)
}

/// The change time moves with any write, even one that puts the modification time back.
fn stamp(entries: &Entries) -> String {
    let line = |(path, it): (&PathBuf, &Metadata)| {
        format!("{path:?} {} {} {}.{}\n", it.ino(), it.size(), it.ctime(), it.ctime_nsec())
    };
    digest(entries.iter().map(line).collect::<String>())
}

fn contents(root: &Path, entries: &Entries) -> String {
    let line = |(path, metadata): (&PathBuf, &Metadata)| {
        let (name, is_executable) =
            (path.strip_prefix(root).unwrap_or(path), metadata.mode() & 0o100 != 0);
        let content = match metadata.is_symlink() {
            true => fs::read_link(path).map(|target| format!("{target:?}")),
            false => read(path),
        };
        format!("{name:?} {is_executable} {}\n", content.unwrap_or_default())
    };
    digest(entries.par_iter().map(line).collect::<String>())
}

fn read(path: &Path) -> io::Result<String> {
    let mut digester = Digester::default();
    io::copy(&mut BufReader::with_capacity(1 << 16, File::open(path)?), &mut digester)?;
    Ok(digester.finish_in_full())
}
