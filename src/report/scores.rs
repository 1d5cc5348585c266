//! One side of a comparison: the rewards of a run directory or of a results file.

use super::stored::StoredRun;
use super::summary::Group;
use crate::base::outcome::metrics_in;
use crate::base::text;
use crate::dataset;
use crate::results::Manifest;
use anyhow::{Context, Result, anyhow, bail, ensure};
use serde_json::Value;
use std::collections::{BTreeMap, HashMap};
use std::path::{Path, PathBuf};

#[derive(Default)]
pub struct Scores {
    pub path: PathBuf,
    pub tasks: BTreeMap<String, Group>,
    /// Why episodes are missing, if the run knows that some are.
    pub missing_episodes: Option<String>,
    pub manifest: Option<Manifest>,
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

impl Scores {
    pub fn read(path: &Path) -> Result<Self> {
        let mut scores = Self { path: path.into(), ..Self::default() };
        if path.is_dir() {
            scores.read_run(StoredRun::open(path)?)?;
        } else {
            scores.read_file(path)?;
        }
        ensure!(!scores.tasks.is_empty(), "{} has no results", path.display());
        Ok(scores)
    }

    fn read_run(&mut self, run: StoredRun) -> Result<()> {
        let run_info = run.run_info();
        let mut episodes = 0;
        run.visit(|result| {
            self.tasks.entry(result.id.task_id).or_default().add(result.reward, &result.metrics);
            episodes += 1;
            Ok(())
        })?;
        let pending = run_info.planned.saturating_sub(episodes);
        let missing =
            (pending > 0).then(|| format!("no result for {}", text::pluralize(pending, "episode")));
        self.missing_episodes = run_info.incomplete.or(missing);
        self.manifest = Some(run.manifest);
        Ok(())
    }

    fn read_file(&mut self, path: &Path) -> Result<()> {
        let mut locations = HashMap::new();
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
                let metrics = line["metrics"].as_object().map(metrics_in).unwrap_or_default();
                self.tasks.entry(task_id).or_default().add(reward, &metrics);
                Ok(())
            };
            read().with_context(|| row.place.to_string())?;
        }
        Ok(())
    }
}
