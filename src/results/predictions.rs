//! `preds.json`: the patches of a run's SWE episodes, as the official harness reads them.

use super::directory::episode_dir;
use super::files::{pretty, write_atomic};
use super::manifest::Manifest;
use super::record::EpisodeResult;
use crate::base::typed::Mapping;
use crate::task::swe::PATCH_FILE;
use serde_json::json;
use std::collections::BTreeMap;
use std::fs;
use std::io::{self, ErrorKind};
use std::path::Path;

struct Entry {
    instance_id: String,
    task_id: String,
    family: String,
}

/// By sample, as a file has room for one patch for each instance.
#[derive(Default)]
pub struct Predictions(BTreeMap<usize, Vec<Entry>>);

impl Predictions {
    pub fn add(&mut self, result: &EpisodeResult) {
        let notes = result.submission.as_ref();
        if let Some(instance_id) = notes.and_then(|notes| notes.get("instance_id")?.as_str()) {
            self.0.entry(result.id.sample_index).or_default().push(Entry {
                instance_id: instance_id.into(),
                task_id: result.id.task_id.clone(),
                family: result.id.family.clone(),
            });
        }
    }

    pub fn write(self, run: &Path) -> io::Result<()> {
        for (sample, entries) in self.0 {
            let settings =
                Manifest::read(run).map_err(io::Error::other)?.unwrap_or_default().settings;
            let name =
                if sample == 0 { "preds.json".into() } else { format!("preds.{sample}.json") };
            // In a trimmed run directory, this is the only copy of the patches.
            let earlier = fs::read(run.join(&name)).unwrap_or_default();
            let earlier: serde_json::Value = serde_json::from_slice(&earlier).unwrap_or_default();
            let mut predictions = Mapping::new();
            for Entry { instance_id, task_id, family } in entries {
                let path = episode_dir(run, &task_id, sample).join("artifacts").join(PATCH_FILE);
                let patch = match fs::read_to_string(path) {
                    Err(error) if error.kind() == ErrorKind::NotFound => {
                        let kept = earlier[&instance_id]["model_patch"].as_str();
                        if kept.is_none() {
                            tracing::warn!("{instance_id} has no patch for the predictions file");
                        }
                        kept.map(String::from)
                    }
                    patch => Some(patch?),
                };
                let task = &settings["tasks"][family];
                let names = [&task["model"], &settings["agent"], &task["agent"]["name"]];
                let name = names.into_iter().find_map(|name| name.as_str()).unwrap_or("unirun");
                let mut prediction = json!({"instance_id": instance_id, "model_name_or_path": name, "model_patch": patch});
                if task_id != instance_id {
                    prediction["unirun_task_id"] = task_id.into();
                }
                predictions.insert(instance_id, prediction);
            }
            write_atomic(&run.join(name), &pretty(&predictions)?)?;
        }
        Ok(())
    }
}
