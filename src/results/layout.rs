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

/// A task's id as the name of one folder: itself if it is plain, else made plain and unique.
fn dir_name(task_id: &str) -> String {
    let is_plain = |(index, c): (usize, char)| {
        c.is_ascii_alphanumeric() || c == '_' || (index > 0 && ".-".contains(c))
    };
    let plain: String = task_id
        .chars()
        .enumerate()
        .take(MAX_DIR_NAME_CHARS)
        .map(|at| if is_plain(at) { at.1 } else { '_' })
        .collect();
    if plain == task_id { plain } else { format!("{plain}~{}", crate::base::digest(task_id)) }
}

pub fn episode_dir(run: &Path, task_id: &str, sample: usize) -> PathBuf {
    run.join(format!("episodes/{}/{sample}", dir_name(task_id)))
}

/// `None` if the episode has no whole result.
pub fn read_result(episode: &Path) -> Result<Option<EpisodeResult>> {
    let path = episode.join(RESULT);
    let text = match fs::read(&path) {
        Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => {
            return Ok(None);
        }
        text => text.with_context(|| format!("can't read {}", path.display()))?,
    };
    let warn = |error: &_| tracing::warn!("{} is damaged, and is ignored: {error}", path.display());
    Ok(serde_json::from_slice(&text).inspect_err(warn).ok())
}

pub(super) fn is_grading_output(path: &Path) -> bool {
    let is_artifact = path.parent().is_some_and(|dir| dir.ends_with(ARTIFACTS));
    is_artifact && path.file_name().is_some_and(|name| is_grading_artifact(&name.to_string_lossy()))
}

/// The size of each file that holds a part of the episode's submission, by name.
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
        fn each_id_gets_one_dir_of_its_own(a in "[a./_~é\\x00-]{1,4}|a{99,300}", b in "[a./_~é\\x00-]{1,4}|a{99,300}") {
            let name = dir_name(&a);
            prop_assert_eq!(Path::new(&name).components().collect::<Vec<_>>(), [Component::Normal(name.as_ref())]);
            prop_assert!(name.len() < 255 && !name.starts_with(['.', '-']));
            prop_assert_eq!(name == dir_name(&b), a == b);
        }
    }
}
