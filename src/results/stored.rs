//! Reads all the results of a run directory, which may be trimmed, partly copied or damaged.
//!
//! Each result is stored twice: in its episode's `result.json`, and as a line of `results.jsonl`.
//! The file wins, and the line is used where the file is missing or damaged.

use super::files::entries_of;
use super::layout::{ATTEMPTS, read_result};
use super::lines::{Line, RESULTS, lines, read_lines};
use super::record::EpisodeResult;
use crate::base::text;
use anyhow::{Context, Result};
use std::collections::HashMap;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::Path;

/// A hash that distinguishes different results of the same episode.
fn fingerprint(result: &EpisodeResult) -> u64 {
    let numbers = [result.context.ended_at, result.reward].map(|it| it.map(f64::to_bits));
    let mut hasher = DefaultHasher::new();
    (&result.id.session_id, numbers).hash(&mut hasher);
    hasher.finish()
}

/// Visits each valid `result.json`. After `restore_results`, that is every result.
pub fn result_files(run: &Path, mut visit: impl FnMut(EpisodeResult) -> Result<()>) -> Result<()> {
    for task in entries_of(&run.join("episodes"))? {
        for episode in entries_of(&task)? {
            if let Some(result) = read_result(&episode)? {
                visit(result)?;
            }
        }
    }
    Ok(())
}

/// Whether the result was moved under `attempts/`, and so is superseded.
fn is_superseded(run: &Path, result: &EpisodeResult) -> Result<bool> {
    let episode = result.id.dir(run);
    for attempt in entries_of(&episode.join(ATTEMPTS))? {
        if read_result(&attempt)?
            .is_some_and(|earlier| fingerprint(&earlier) == fingerprint(result))
        {
            return Ok(true);
        }
    }
    Ok(false)
}

#[derive(PartialEq)]
pub(super) enum StoredIn {
    File,
    Line,
}

/// Visits one result per episode. Returns a description of the first skipped line of
/// `results.jsonl` that has no copy elsewhere.
pub(super) fn scan(
    run: &Path,
    mut visit: impl FnMut(EpisodeResult, StoredIn) -> Result<()>,
) -> Result<Option<String>> {
    let key = |result: &EpisodeResult| (result.id.dir_id().to_string(), result.id.sample_index);
    let mut visited = HashMap::new();
    result_files(run, |result| {
        visited.insert(key(&result), fingerprint(&result));
        visit(result, StoredIn::File)
    })?;
    let mut problem = None;
    let unreadable = || format!("can't read {}", run.join(RESULTS).display());
    for line in lines(run).with_context(unreadable)? {
        let result = match line.with_context(unreadable)? {
            Line::Result(result) => *result,
            Line::Damaged(number) => {
                problem.get_or_insert_with(|| format!("line {number} is damaged"));
                continue;
            }
        };
        let known = visited.get(&key(&result)).copied();
        if known == Some(fingerprint(&result)) || is_superseded(run, &result)? {
            continue;
        }
        if known.is_some() {
            let (task, sample) = (text::one_line(result.id.dir_id()), result.id.sample_index);
            problem.get_or_insert(format!("sample {sample} of `{task}` has a second result"));
        } else {
            visited.insert(key(&result), fingerprint(&result));
            visit(result, StoredIn::Line)?;
        }
    }
    Ok(problem)
}

/// Visits the result of every episode that has one, in no particular order.
pub fn stored_results(
    run: &Path,
    mut visit: impl FnMut(EpisodeResult) -> Result<()>,
) -> Result<()> {
    if let Some(problem) = scan(run, |result, _| visit(result))? {
        tracing::warn!("{}: {problem}, and that line is ignored", run.join(RESULTS).display());
    }
    Ok(())
}

/// Whether a directory holds any result of a run.
pub fn has_results(run: &Path) -> bool {
    let has_line = read_lines(run).is_ok_and(|mut all| all.next().is_some_and(|it| it.is_ok()));
    let entries = |dir: &Path| entries_of(dir).unwrap_or_default();
    let mut episodes = entries(&run.join("episodes")).into_iter().flat_map(|task| entries(&task));
    has_line || episodes.any(|episode| read_result(&episode).is_ok_and(|it| it.is_some()))
}
