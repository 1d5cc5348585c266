//! Finds what has changed in a repository's tree, without running any program in the sandbox.

use super::files;
use super::protocol::{GENERATED_DIRS, Reply, SavedBaseline, join_paths, split_paths};
use super::wire::{self, Wire};
use std::collections::{BTreeMap, HashSet};
use std::fs;
use std::io::{self, ErrorKind};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

/// Two listings of this size fit in a frame.
const MAX_LISTED_BYTES: usize = 30 << 20;
/// About 20,000 files, which take little time and little of the sandbox's memory.
const MAX_PASSIVE_BYTES: usize = 1 << 20;

/// The inode, the size and the status-change time, which a process can't set back.
type Stamp = ((u64, u64), (i64, i64));
/// Differs from the stamp of every file.
const NO_MATCH: Stamp = ((0, u64::MAX), (0, 0));

/// The state of the regular files and links below a directory, outside any `.git`.
pub struct Baseline {
    root: PathBuf,
    is_passive: bool,
    stamps: BTreeMap<PathBuf, Stamp>,
}

impl Baseline {
    pub fn new(root: PathBuf, is_passive: bool) -> io::Result<Self> {
        let metadata = fs::symlink_metadata(&root)?;
        if !metadata.is_dir() {
            return Err(io::Error::new(ErrorKind::NotFound, "no longer a directory"));
        }
        let unlock = |dir: &Path, metadata: &fs::Metadata| {
            if !is_passive {
                files::unlock(dir, metadata, 0o500);
            }
        };
        let max_bytes = if is_passive { MAX_PASSIVE_BYTES } else { MAX_LISTED_BYTES };
        let skipped: &[&str] = if is_passive { &GENERATED_DIRS } else { &[".git"] };
        unlock(&root, &metadata);
        let mut stamps = BTreeMap::new();
        let mut listed = 0;
        files::walk(&root, |absolute, metadata| {
            let path = absolute.strip_prefix(&root).unwrap_or(absolute);
            listed += path.as_os_str().len() + 1;
            if listed > max_bytes || path.as_os_str().len() > files::MAX_PATH_BYTES {
                let message = "the directory has too many files, or a path that is too long";
                return Err(io::Error::new(ErrorKind::FileTooLarge, message));
            }
            if skipped.iter().any(|name| path.ends_with(name)) {
                return Ok(false);
            }
            if metadata.is_dir() {
                unlock(absolute, metadata);
            } else if metadata.is_file() || metadata.is_symlink() {
                let stamp =
                    ((metadata.ino(), metadata.len()), (metadata.ctime(), metadata.ctime_nsec()));
                stamps.insert(path.into(), stamp);
            }
            Ok(true)
        })?;
        Ok(Self { root, is_passive, stamps })
    }

    pub fn changes(&self) -> io::Result<Reply> {
        let (replaced, written) = self.compare()?;
        Ok(Reply::Changed { replaced, written })
    }

    /// The paths that were replaced, and those that were written.
    fn compare(&self) -> io::Result<(Vec<u8>, Vec<u8>)> {
        let now = Self::new(self.root.clone(), self.is_passive)?;
        Ok((self.missing_from(&now), now.missing_from(self)))
    }

    /// Saves the baseline for a fork, whose files have the same stamps only if it `shares_files`.
    pub fn save(&self, shares_files: bool) -> io::Result<SavedBaseline> {
        let root = self.root.clone();
        if !shares_files {
            let (replaced, written) = self.compare()?;
            return Ok(SavedBaseline::Changes { root, replaced, written });
        }
        let mut stamps = Vec::new();
        for (path, stamp) in &self.stamps {
            path.put(&mut stamps);
            stamp.put(&mut stamps);
        }
        if stamps.len() > wire::MAX_FRAME - (1 << 20) {
            return Err(io::Error::new(
                ErrorKind::FileTooLarge,
                "the workspace has too many files",
            ));
        }
        Ok(SavedBaseline::Stamps { root, stamps })
    }

    pub fn restore(saved: SavedBaseline) -> io::Result<Self> {
        match saved {
            SavedBaseline::Stamps { root, stamps } => {
                let mut input = &*stamps;
                let stamps = std::iter::from_fn(|| Wire::take(&mut input)).collect();
                Ok(Self { root, is_passive: false, stamps })
            }
            SavedBaseline::Changes { root, replaced, written } => {
                let mut baseline = Self::new(root, false)?;
                for path in split_paths(&written) {
                    baseline.stamps.remove(path);
                }
                baseline.stamps.extend(split_paths(&replaced).map(|path| (path.into(), NO_MATCH)));
                Ok(baseline)
            }
        }
    }

    fn missing_from(&self, other: &Self) -> Vec<u8> {
        let differs = |(path, stamp): &(&PathBuf, &Stamp)| other.stamps.get(*path) != Some(stamp);
        join_paths(self.stamps.iter().filter(differs).map(|(path, _)| path.as_path()))
    }
}

/// The paths in a listing, and all their ancestors.
pub(super) fn with_parents(listing: &[u8]) -> HashSet<&Path> {
    let mut paths = HashSet::new();
    for path in split_paths(listing) {
        for ancestor in path.ancestors() {
            // Its own ancestors were added with it.
            if !paths.insert(ancestor) {
                break;
            }
        }
    }
    paths
}
