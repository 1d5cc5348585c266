//! Finds the task directories of a dataset, at any depth.

use super::gitignore::children;
use crate::base::{text, typed};
use anyhow::{Result, ensure};
use std::path::{Path, PathBuf};

pub const SHARED_GRADER: &str = "grader";
/// A directory with one of these files is a task.
const MANIFESTS: [&str; 3] = ["task.yaml", "prompt.md", "task.toml"];
/// A directory with one of these and no manifest is an incomplete task, which must not be skipped.
const PARTS: [&str; 3] = ["workspace", "solution", "instruction.md"];
const MAX_DEPTH: usize = 8;

pub fn name_of(path: &Path) -> String {
    path.file_name().unwrap_or_default().to_string_lossy().into()
}

pub fn is_task(dir: &Path) -> bool {
    MANIFESTS.iter().any(|name| dir.join(name).is_file())
}

/// Lists the task directories, sorted by path. Incomplete tasks are included, so that reading them
/// reports an error.
pub fn find_tasks(dataset: &Path) -> Result<Vec<PathBuf>> {
    let mut tasks = Vec::new();
    let mut skipped = Vec::new();
    for dir in subdirs(dataset, dataset)? {
        let found = search(dataset, &dir, 1)?;
        if found.is_empty() {
            skipped.push(name_of(&dir));
        }
        tasks.extend(found);
    }
    ensure!(
        !tasks.is_empty(),
        "the directory contains no tasks; to read the files in it, give a glob such as '{}/*.jsonl'",
        dataset.display()
    );
    if !skipped.is_empty() {
        let names = text::one_line(&text::excerpt(&skipped.join(", "), 200));
        tracing::warn!("{}: skipping directories that hold no task: {names}", dataset.display());
    }
    Ok(tasks)
}

fn subdirs(dataset: &Path, dir: &Path) -> Result<Vec<PathBuf>> {
    let paths = children(dataset, dir)?.into_iter().map(|(path, _)| path);
    let is_listed = |path: &PathBuf| {
        path.is_dir() && name_of(path) != SHARED_GRADER && !name_of(path).starts_with('.')
    };
    Ok(paths.filter(is_listed).collect())
}

fn search(dataset: &Path, dir: &Path, depth: usize) -> Result<Vec<PathBuf>> {
    if is_task(dir) || is_incomplete_task(dataset, dir)? {
        return Ok(vec![dir.into()]);
    }
    // A symlink to an ancestor would list the same tasks repeatedly.
    let is_cycle = dir.is_symlink()
        && dir.parent().unwrap_or(dir).canonicalize()?.starts_with(dir.canonicalize()?);
    if is_cycle || depth == MAX_DEPTH {
        return Ok(Vec::new());
    }
    let mut tasks = Vec::new();
    for subdir in subdirs(dataset, dir)? {
        tasks.extend(search(dataset, &subdir, depth + 1)?);
    }
    if tasks.is_empty() && (dir.join(SHARED_GRADER).is_dir() || dir.join("tests/test.sh").is_file())
    {
        tasks.push(dir.into());
    }
    Ok(tasks)
}

fn is_incomplete_task(dataset: &Path, dir: &Path) -> Result<bool> {
    Ok(children(dataset, dir)?.iter().any(|(path, _)| {
        let name = name_of(path);
        let is_part = PARTS.contains(&name.as_str()) && !is_task(path);
        is_part || MANIFESTS.iter().any(|manifest| typed::distance(&name, manifest) <= 1)
    }))
}
