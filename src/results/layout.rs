//! The names of an episode's directory and of the files in it.

use super::files::entries_of;
use super::record::EpisodeResult;
use crate::task::info::is_grading_artifact;
use anyhow::{Context, Result};
use std::collections::BTreeMap;
use std::fs;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

pub const RESULT: &str = "result.json";
pub const ATTEMPTS: &str = "attempts";
pub const ARTIFACTS: &str = "artifacts";
const MAX_DIR_NAME_CHARS: usize = 100;

/// Turns a task id into a directory name. An id with unsafe characters gets a digest as a suffix,
/// which keeps the name unique.
fn dir_name(task_id: &str) -> String {
    let mut name = String::new();
    for (index, c) in task_id.chars().enumerate().take(MAX_DIR_NAME_CHARS) {
        let is_safe = c.is_ascii_alphanumeric() || c == '_' || (index > 0 && ".-".contains(c));
        name.push(if is_safe { c } else { '_' });
    }
    if name == task_id { name } else { format!("{name}~{}", crate::base::digest(task_id)) }
}

pub fn episode_dir(run: &Path, task_id: &str, sample: usize) -> PathBuf {
    run.join(format!("episodes/{}/{sample}", dir_name(task_id)))
}

/// The directory in an episode's artifacts that has the files of a step. `index` counts from 0.
pub fn step_dir(index: usize) -> String {
    format!("step-{}", index + 1)
}

/// Returns `None` if the episode's result is missing or damaged.
pub fn read_result(episode: &Path) -> Result<Option<EpisodeResult>> {
    let path = episode.join(RESULT);
    let text = match fs::read(&path) {
        Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => {
            return Ok(None);
        }
        text => text.with_context(|| format!("can't read {}", path.display()))?,
    };
    match serde_json::from_slice(&text) {
        Ok(result) => Ok(Some(result)),
        Err(error) => {
            tracing::warn!("{} is damaged, and is ignored: {error}", path.display());
            Ok(None)
        }
    }
}

pub(super) fn is_grading_output(path: &Path) -> bool {
    let is_artifact = path.parent().is_some_and(|dir| dir.ends_with(ARTIFACTS));
    is_artifact && path.file_name().is_some_and(|name| is_grading_artifact(&name.to_string_lossy()))
}

/// The sizes of the files that make up the episode's submission, by name.
pub fn submission_files(episode: &Path) -> io::Result<BTreeMap<String, u64>> {
    let mut sizes = BTreeMap::new();
    for path in entries_of(&episode.join(ARTIFACTS))? {
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        let is_part = name.ends_with(".tar") || name.starts_with("submission.");
        if is_part && !name.ends_with(".diff") && !is_grading_output(&path) {
            sizes.insert(name.into(), path.metadata()?.len());
        }
    }
    Ok(sizes)
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;
    use std::path::Component;

    proptest! {
        #![proptest_config(crate::testing::seeded())]

        #[test]
        fn each_id_maps_to_one_unique_directory(a in "[a./_~é\\x00-]{1,4}|a{99,300}", b in "[a./_~é\\x00-]{1,4}|a{99,300}") {
            let name = dir_name(&a);
            prop_assert_eq!(Path::new(&name).components().collect::<Vec<_>>(), [Component::Normal(name.as_ref())]);
            prop_assert!(name.len() < 255 && !name.starts_with(['.', '-']));
            prop_assert_eq!(name == dir_name(&b), a == b);
        }
    }
}
