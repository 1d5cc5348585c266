//! The digest of a file or directory on the host.

use crate::base::{Digester, digest, state_dir};
use anyhow::{Context, Result};
use rayon::prelude::*;
use std::collections::BTreeMap;
use std::fs::{self, File, Metadata};
use std::io::{self, BufReader};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

/// Directories that tools write to just by using a project.
const IGNORED_DIRS: [&str; 5] =
    [".git", "__pycache__", ".mypy_cache", ".pytest_cache", ".ruff_cache"];
/// Below both limits a tree is quick to read, so its digest is not cached.
const MANY_FILES: usize = 500;
const MANY_BYTES: u64 = 8 << 20;

/// A mount over this size would delay the start of a run too long if it were read.
const MAX_MOUNT_BYTES_READ: u64 = 2 << 30;

type Entries = BTreeMap<PathBuf, Metadata>;

/// The digest of the names and contents below `root`. That of a large tree is cached until one of
/// its files changes.
pub fn fingerprint(root: &Path) -> Result<String> {
    let entries = list(root).with_context(|| format!("can't read {}", root.display()))?;
    Ok(cached_contents(root, &entries))
}

/// As `fingerprint`, but for a very large mount it covers only the files' names, sizes and modification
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
    let (cache_file, cache_key) =
        (dir.join(digest(root.as_os_str().as_bytes())), cache_key(entries));
    let cached = fs::read_to_string(&cache_file).unwrap_or_default();
    if let Some(known) = cached.strip_suffix(&cache_key) {
        return known.into();
    }
    let found = contents(root, entries);
    // If the cache can't be written, the next run is only slower.
    let _ =
        fs::create_dir_all(dir).and_then(|()| fs::write(cache_file, format!("{found}{cache_key}")));
    found
}

/// The files and links at or below `root`, as far as they can be reached.
fn list(root: &Path) -> io::Result<Entries> {
    let (mut found, mut to_visit) = (Entries::new(), vec![(root.to_owned(), root.metadata()?)]);
    while let Some((path, metadata)) = to_visit.pop() {
        if metadata.is_file() || metadata.is_symlink() {
            found.insert(path, metadata);
        } else if metadata.is_dir() && !IGNORED_DIRS.iter().any(|name| path.ends_with(name)) {
            let inside = fs::read_dir(path).into_iter().flatten().flatten();
            to_visit
                .extend(inside.filter_map(|entry| Some((entry.path(), entry.metadata().ok()?))));
        }
    }
    Ok(found)
}

/// The cache key. It uses the change time, which a process can't set back.
fn cache_key(entries: &Entries) -> String {
    let line = |(path, it): (&PathBuf, &Metadata)| {
        format!("{path:?} {} {} {}.{}\n", it.ino(), it.size(), it.ctime(), it.ctime_nsec())
    };
    digest(entries.iter().map(line).collect::<String>())
}

fn contents(root: &Path, entries: &Entries) -> String {
    let line = |(path, metadata): (&PathBuf, &Metadata)| {
        let (name, is_executable) =
            (path.strip_prefix(root).unwrap_or(path), metadata.mode() & 0o100 != 0);
        let content = if metadata.is_symlink() {
            fs::read_link(path).map(|target| format!("{target:?}"))
        } else {
            read(path)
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
