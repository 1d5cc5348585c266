//! Checks that reading a fetched dataset stays inside its checkout, and finds real files there.

use super::address::check_relative;
use crate::base::text;
use crate::dataset::discovery::is_task;
use anyhow::{Context, Result, ensure};
use std::collections::HashSet;
use std::fs;
use std::path::{Path, PathBuf};

const LFS_POINTER: &[u8] = b"version https://git-lfs.github.com/spec/";
const MAX_LFS_POINTER_BYTES: u64 = 1024;

fn name_in(root: &Path, path: &Path) -> String {
    text::one_line(&path.strip_prefix(root).unwrap_or(path).to_string_lossy())
}

fn resolve_inside(root: &Path, path: &Path) -> Result<PathBuf> {
    let name = || name_in(root, path);
    let real = path.canonicalize().with_context(|| format!("can't read `{}`", name()))?;
    ensure!(real.starts_with(root), "`{}` is a link that leads out of the repository", name());
    Ok(real)
}

/// Rejects a Git LFS pointer at or below `path`. Downloading its file would run a filter.
fn reject_lfs_pointers(root: &Path, path: &Path) -> Result<()> {
    for entry in ignore::WalkBuilder::new(path).standard_filters(false).build() {
        let entry = entry?;
        let metadata = entry.metadata()?;
        let is_small_file = metadata.is_file() && metadata.len() <= MAX_LFS_POINTER_BYTES;
        ensure!(
            !(is_small_file && fs::read(entry.path())?.starts_with(LFS_POINTER)),
            "`{}` is stored in Git LFS; clone the repository yourself, and give that directory",
            name_in(root, entry.path())
        );
    }
    Ok(())
}

/// Returns the real path of a dataset in `root`, which must be a real path itself.
pub fn locate(root: &Path, path: &str) -> Result<PathBuf> {
    check_relative(path)?;
    let dataset = resolve_inside(root, &root.join(path))?;
    if !dataset.is_dir() {
        reject_lfs_pointers(root, &dataset)?;
        return Ok(dataset);
    }
    let mut seen = HashSet::from([dataset.clone()]);
    let mut pending = vec![dataset.clone()];
    while let Some(dir) = pending.pop() {
        let dir_is_task = is_task(&dir);
        for entry in fs::read_dir(&dir)? {
            let path = entry?.path();
            // A link to nothing can't be followed.
            if !path.exists() {
                continue;
            }
            let real = resolve_inside(root, &path)?;
            // Deeper links in a task are meant for its sandbox, and its reader confines them.
            if real.is_dir() && !dir_is_task && seen.insert(real.clone()) {
                pending.push(real);
            }
        }
        if dir_is_task {
            reject_lfs_pointers(root, &dir)?;
        }
    }
    Ok(dataset)
}
