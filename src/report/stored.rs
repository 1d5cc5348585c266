//! A run directory that is opened read-only.

use super::summary::RunInfo;
use super::summary_files::SUMMARY;
use crate::base::text;
use crate::results::{self, EpisodeResult, Manifest};
use anyhow::{Context, Result, bail};
use serde_json::Value;
use std::fs;
use std::path::{Path, PathBuf};

/// The key of `selection` under which a merged run names the shards that it lacks.
pub(super) const MISSING_SHARDS: &str = "missing_shards";

pub struct StoredRun {
    pub path: PathBuf,
    pub manifest: Manifest,
}

fn not_a_run_message(path: &Path) -> String {
    let inside = fs::read_dir(path).into_iter().flatten().flatten().map(|entry| entry.path());
    let run = inside.filter(|path| Manifest::read(path).is_ok_and(|it| it.is_some())).max();
    let name = path.display();
    match run {
        Some(run) => format!("{name} holds run directories; name one, such as {}", run.display()),
        None if path.exists() => format!("{name} is not a run directory, which has a run.json"),
        None => format!("there is no {name}"),
    }
}

impl StoredRun {
    pub fn open(path: &Path) -> Result<Self> {
        let manifest = if path.is_dir() { Manifest::read_or_default(path)? } else { None };
        let manifest = manifest.with_context(|| not_a_run_message(path))?;
        Ok(Self { path: path.into(), manifest })
    }

    pub fn dir_of(&self, result: &EpisodeResult) -> PathBuf {
        result.id.dir(&self.path)
    }

    /// Visits every result, in no particular order.
    pub fn visit(&self, visit: impl FnMut(EpisodeResult) -> Result<()>) -> Result<()> {
        results::stored_results(&self.path, visit)
    }

    /// Reads the planned number of episodes from the previous summary.
    pub fn run_info(&self) -> RunInfo {
        let summary = fs::read(self.path.join(SUMMARY)).unwrap_or_default();
        let summary: Value = serde_json::from_slice(&summary).unwrap_or_default();
        let counts = ["episodes", "pending"].iter().filter_map(|key| summary[key].as_u64());
        let planned = counts.fold(0, u64::saturating_add) as usize;
        RunInfo { planned, incomplete: incomplete_reason(&self.manifest), ..RunInfo::default() }
    }

    /// Finds the results of a task or a stored id, sorted by sample, or the single result of a session.
    pub fn find(&self, id: &str) -> Result<Vec<EpisodeResult>> {
        let first = results::episode_dir(&self.path, id, 0);
        let episodes = first.parent().and_then(|task| fs::read_dir(task).ok());
        let read = |sample: fs::DirEntry| results::read_result(&sample.path()).ok().flatten();
        let mut found: Vec<EpisodeResult> =
            episodes.into_iter().flatten().flatten().filter_map(read).collect();
        // Some samples may exist only in results.jsonl.
        if self.manifest.selection["samples"].as_u64().is_some_and(|all| all > found.len() as u64) {
            found.clear();
        }
        let mut nearest = (0.0, String::new());
        if found.is_empty() {
            self.visit(|result| {
                let similarity = strsim::normalized_levenshtein(id, &result.id.task_id);
                if similarity > nearest.0 {
                    nearest = (similarity, result.id.task_id.clone());
                }
                if [&result.id.task_id, result.id.dir_id(), &result.id.session_id].contains(&id) {
                    found.push(result);
                }
                Ok(())
            })?;
        }
        if found.is_empty() {
            let hint = match nearest {
                _ if first.exists() => format!("; so far it has written {}", first.display()),
                (0.5.., meant) => format!("; did you mean `{meant}`?"),
                _ => "; summary.csv lists the tasks".into(),
            };
            let problem = format!("no result of a task or session `{id}`{hint}");
            bail!("{} has {}", self.path.display(), text::one_line(&problem));
        }
        found.sort_by_cached_key(|it| (it.id.stored_id.clone(), it.id.sample_index));
        Ok(found)
    }
}

pub(super) fn incomplete_reason(manifest: &Manifest) -> Option<String> {
    match manifest.selection[MISSING_SHARDS].as_str() {
        Some(shards) => Some(format!("shards are missing: {shards}")),
        None => (!manifest.complete).then(|| "the run has not finished".into()),
    }
}
