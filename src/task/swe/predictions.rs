//! `preds.json`: the patches of a run's SWE episodes, in the format of the official harness.

use super::submission::PATCH_FILE;
use crate::base::files::write_json;
use crate::base::typed::Mapping;
use serde_json::{Value, json};
use std::collections::BTreeMap;
use std::fs;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

struct Prediction {
    instance_id: String,
    task_id: String,
    family: String,
}

/// Predictions by sample index. A file holds one patch per instance, so each sample gets its own.
#[derive(Default)]
pub struct PredictionFiles(BTreeMap<usize, Vec<Prediction>>);

impl PredictionFiles {
    /// Adds an episode, if the notes on its submission name a SWE instance.
    pub fn add(&mut self, family: &str, task_id: &str, sample: usize, submission: &Mapping) {
        if let Some(instance_id) = submission.get("instance_id").and_then(Value::as_str) {
            self.0.entry(sample).or_default().push(Prediction {
                instance_id: instance_id.into(),
                task_id: task_id.into(),
                family: family.into(),
            });
        }
    }

    /// Writes the files into `run`. `settings` are those of its `run.json`, and `artifacts_dir`
    /// locates an episode's artifacts by task id and sample index.
    pub fn write(
        self,
        run: &Path,
        settings: &Value,
        artifacts_dir: impl Fn(&str, usize) -> PathBuf,
    ) -> io::Result<()> {
        for (sample, predictions) in self.0 {
            let name =
                if sample == 0 { "preds.json".into() } else { format!("preds.{sample}.json") };
            let path = run.join(name);
            // If the episode directories were deleted, this file is the only copy of the patches.
            let previous = fs::read(&path).unwrap_or_default();
            let previous: Value = serde_json::from_slice(&previous).unwrap_or_default();
            let mut entries = Mapping::new();
            for Prediction { instance_id, task_id, family } in predictions {
                let patch = read_patch(&artifacts_dir(&task_id, sample), &instance_id, &previous)?;
                let mut entry = json!({
                    "instance_id": instance_id,
                    "model_name_or_path": model_name(settings, &family),
                    "model_patch": patch,
                });
                if task_id != instance_id {
                    entry["unirun_task_id"] = task_id.into();
                }
                entries.insert(instance_id, entry);
            }
            write_json(&path, &entries)?;
        }
        Ok(())
    }
}

/// Reads an episode's patch, falling back to the one in the `previous` predictions file.
fn read_patch(artifacts: &Path, instance_id: &str, previous: &Value) -> io::Result<Option<String>> {
    match fs::read_to_string(artifacts.join(PATCH_FILE)) {
        Ok(patch) => Ok(Some(patch)),
        Err(error) if error.kind() == ErrorKind::NotFound => {
            let patch = previous[instance_id]["model_patch"].as_str();
            if patch.is_none() {
                tracing::warn!("{instance_id} has no patch for the predictions file");
            }
            Ok(patch.map(String::from))
        }
        Err(error) => Err(error),
    }
}

fn model_name<'a>(settings: &'a Value, family: &str) -> &'a str {
    let task = &settings["tasks"][family];
    let names = [&task["model"], &settings["agent"], &task["agent"]["name"]];
    names.into_iter().find_map(Value::as_str).unwrap_or("unirun")
}
