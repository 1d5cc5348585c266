//! One side of a comparison: the results of a run directory or of a results file.

use super::stored::StoredRun;
use super::summary::{Group, RunInfo, Summary, Tally};
use crate::base::episode_outcome::{AgentPhase, EpisodeOutcome, PhaseTimes, Usage};
use crate::base::outcome::{EpisodeError, ErrorKind, TaskResult, metrics_in};
use crate::base::text;
use crate::dataset;
use crate::results::{EpisodeId, EpisodeResult, Manifest, RESULTS};
use anyhow::{Context, Result, anyhow, bail, ensure};
use serde::Deserialize;
use serde_json::Value;
use std::collections::{BTreeMap, HashMap};
use std::path::{Path, PathBuf};

pub struct Scores {
    pub path: PathBuf,
    /// Its groups are in `tasks`.
    pub summary: Summary,
    pub tasks: BTreeMap<String, Group>,
    /// Why episodes are missing, if the run knows that some are.
    pub missing_episodes: Option<String>,
    /// Absent for a results file.
    pub manifest: Option<Manifest>,
    /// Whether some lines have little more than a reward.
    pub is_trimmed: bool,
}

/// Reads a line's task id and reward. No other field is required, so a baseline can be trimmed.
fn read_line(line: &Value) -> Result<(String, Option<f64>)> {
    let task_id = match &line["task_id"] {
        Value::String(id) => id.clone(),
        Value::Number(id) => id.to_string(),
        _ => bail!("the line has no `task_id`; give a run directory, or the results.jsonl of one"),
    };
    match &line["reward"] {
        _ if line["status"] == "error" || line["error"].is_object() => Ok((task_id, None)),
        Value::Number(reward) => Ok((task_id, reward.as_f64())),
        Value::Null => bail!("the line has no `reward`, and its `status` is not \"error\""),
        other => {
            bail!("`reward` must be a number, not {}", text::excerpt(&other.to_string(), 40))
        }
    }
}

/// A result with only what a trimmed line says. It has no session id.
fn trimmed_result(
    line: &Value,
    task_id: String,
    reward: Option<f64>,
    sample: usize,
) -> EpisodeResult {
    let id = EpisodeId {
        task_id,
        prompt_index: 0,
        sample_index: line["sample_index"].as_u64().map_or(sample, |index| index as usize),
        session_id: String::new(),
        family: String::new(),
        task_digest: String::new(),
        stored_id: line["stored_id"].as_str().map(String::from),
        group: None,
    };
    let metrics = line["metrics"].as_object().map(metrics_in).unwrap_or_default();
    let error = || {
        let message = "the results file does not give the cause".into();
        let unknown = EpisodeError { kind: ErrorKind::Grader, message };
        EpisodeError::deserialize(&line["error"]).unwrap_or(unknown)
    };
    let outcome = reward.map(|it| TaskResult { metrics, ..TaskResult::new(it) }).ok_or_else(error);
    let usage = Usage { input_tokens: None, output_tokens: None, ..Usage::default() };
    let work = AgentPhase { usage, ..AgentPhase::default() };
    EpisodeResult::new(id, EpisodeOutcome { outcome, work, seconds: PhaseTimes::default() })
}

fn visit_file(path: &Path, mut visit: impl FnMut(EpisodeResult) -> Result<()>) -> Result<()> {
    let mut locations = HashMap::new();
    let mut counts = HashMap::<String, usize>::new();
    for row in dataset::open(path)? {
        let row = row?;
        let read = || {
            let line = row.body.parse().map_err(|problem| anyhow!(problem))?;
            let (task_id, reward) = read_line(&line)?;
            let dir_id = line["stored_id"].as_str().unwrap_or(&task_id);
            if let Some(sample) = line["sample_index"].as_u64()
                && let Some(first) =
                    locations.insert((dir_id.to_string(), sample), row.place.clone())
            {
                let task_id = text::one_line(&task_id);
                bail!("sample {sample} of `{task_id}` is also at {first}; keep one of them");
            }
            let count = counts.entry(task_id.clone()).or_default();
            *count += 1;
            let whole = EpisodeResult::deserialize(&line).ok();
            let whole =
                whole.filter(|it| it.reward == reward && it.error.is_some() == reward.is_none());
            Ok(whole.unwrap_or_else(|| trimmed_result(&line, task_id, reward, *count - 1)))
        };
        visit(read().with_context(|| row.place.to_string())?)?;
    }
    Ok(())
}

fn visit_path(path: &Path, visit: impl FnMut(EpisodeResult) -> Result<()>) -> Result<()> {
    if path.is_dir() { StoredRun::open(path)?.visit(visit) } else { visit_file(path, visit) }
}

impl Scores {
    pub fn read(path: &Path) -> Result<Self> {
        let run = path.is_dir().then(|| StoredRun::open(path)).transpose()?;
        let run_info = run.as_ref().map_or_else(RunInfo::default, StoredRun::run_info);
        let manifest = run.map(|run| run.manifest);
        let mut tally = Tally::new(manifest.clone().unwrap_or_default(), run_info);
        let mut is_trimmed = false;
        visit_path(path, |result| {
            is_trimmed |= result.id.session_id.is_empty();
            tally.add(&result);
            Ok(())
        })?;
        let mut summary = tally.finish();
        ensure!(summary.episodes > 0, "{} has no results", path.display());

        let groups = std::mem::take(&mut summary.by_task).into_iter();
        let tasks = groups.map(|group| (group.task_id.clone(), group)).collect();
        let pending = text::pluralize(summary.pending, "episode");
        let missing = (summary.pending > 0).then(|| format!("no result for {pending}"));
        let missing_episodes = summary.incomplete.clone().or(missing);
        Ok(Self { path: path.into(), summary, tasks, missing_episodes, manifest, is_trimmed })
    }

    /// Reads the results again, since keeping them all would take too much memory.
    pub fn visit(&self, mut visit: impl FnMut(EpisodeResult) -> Result<()>) -> Result<()> {
        if self.path.is_dir() || self.path.is_file() {
            return visit_path(&self.path, visit);
        }
        // A pipe can be read only once, which leaves the rewards.
        for (task_id, group) in &self.tasks {
            let rewards = group.rewards.iter().copied().map(Some);
            for (sample, reward) in rewards.chain(vec![None; group.errors]).enumerate() {
                visit(trimmed_result(&Value::Null, task_id.clone(), reward, sample))?;
            }
        }
        Ok(())
    }

    /// The directory with the episodes' files, if there is one.
    pub fn run_dir(&self) -> Option<&Path> {
        if self.manifest.is_some() {
            return Some(&self.path);
        }
        let is_own = |dir: &&Path| self.path.ends_with(RESULTS) && dir.join("episodes").is_dir();
        self.path.parent().filter(is_own).filter(|_| !self.is_trimmed)
    }
}
