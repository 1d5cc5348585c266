//! What a result keeps for reports alone: when its episode ran, and what sort of task it had.

use crate::base::text;
use crate::base::typed::{self, Mapping};
use crate::task::TaskSettings;
use crate::task::info::FamilyInfo;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use std::collections::BTreeMap;

/// The keys of `metadata` that sort tasks. Any other may hold an answer, so it is not stored.
const LABELS: [&str; 9] = [
    "benchmark",
    "category",
    "data_source",
    "difficulty",
    "language",
    "level",
    "repo",
    "split",
    "subject",
];
const MAX_LABEL_CHARS: usize = 80;

pub type Labels = BTreeMap<String, String>;

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct EpisodeMetadata {
    /// In Unix seconds. The span includes waits, which the phases' times leave out.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub started_at: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ended_at: Option<f64>,
    #[serde(skip_serializing_if = "Labels::is_empty")]
    pub labels: Labels,
    /// For a public benchmark, the task's settings that are not the official ones.
    #[serde(skip_serializing_if = "Mapping::is_empty")]
    pub unofficial: Mapping,
}

/// A value of `metadata` as the name of a group of tasks.
pub fn label(value: &Value) -> Option<String> {
    let whole = value.as_str().map_or_else(|| value.to_string(), String::from);
    (!value.is_null()).then(|| text::excerpt(&whole, MAX_LABEL_CHARS))
}

/// A table's header may spell `data_source` as `Data Source`.
fn find_label<'a>(metadata: &'a Mapping, key: &str) -> Option<&'a Value> {
    let is_spelling = |name: &str| name.len() == key.len() && typed::distance(name, key) == 0;
    metadata.get(key).or_else(|| Some(metadata.iter().find(|(name, _)| is_spelling(name))?.1))
}

fn now() -> Option<f64> {
    Some(jiff::Timestamp::now().as_millisecond() as f64 / 1e3)
}

impl EpisodeMetadata {
    pub fn begin(family: &str, task_id: &str, settings: &TaskSettings) -> Self {
        let stored = |key: &&str| {
            let value = find_label(&settings.metadata, key).filter(|value| !value.is_object())?;
            Some((key.to_string(), label(value)?))
        };
        let benchmark = FamilyInfo::of(family).benchmark(task_id);
        Self {
            started_at: now(),
            ended_at: None,
            labels: LABELS.iter().filter_map(stored).collect(),
            unofficial: benchmark.map(|it| it.unofficial_settings(settings)).unwrap_or_default(),
        }
    }

    pub fn end(self) -> Self {
        Self { ended_at: now(), ..self }
    }
}
