//! The fields of a result that only reports use: timestamps, task labels and unofficial settings.

use crate::base::text;
use crate::base::typed::{self, Mapping};
use crate::task::TaskSettings;
use crate::task::info::FamilyInfo;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use std::collections::BTreeMap;

/// The `metadata` keys that categorize tasks. Other keys may hold an answer, so they are not
/// stored.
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

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, schemars::JsonSchema)]
#[serde(default)]
pub struct EpisodeMetadata {
    /// In Unix seconds. Unlike the phase times, the span up to `ended_at` includes waiting.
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

/// Formats a `metadata` value as a label.
pub fn label(value: &Value) -> Option<String> {
    let full = value.as_str().map_or_else(|| value.to_string(), String::from);
    (!value.is_null()).then(|| text::excerpt(&full, MAX_LABEL_CHARS))
}

/// Looks up a label, also under a CSV header's spelling, such as `Data Source` for `data_source`.
fn find_label<'a>(metadata: &'a Mapping, key: &str) -> Option<&'a Value> {
    let is_same_key = |name: &str| name.len() == key.len() && typed::distance(name, key) == 0;
    metadata.get(key).or_else(|| Some(metadata.iter().find(|(name, _)| is_same_key(name))?.1))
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
            unofficial: benchmark
                .map(|benchmark| benchmark.unofficial_settings(settings))
                .unwrap_or_default(),
        }
    }

    pub fn end(self) -> Self {
        Self { ended_at: now(), ..self }
    }
}
