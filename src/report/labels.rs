//! Labels from the dataset, for the keys of `metadata` that results do not store.

use super::summary::FAMILY;
use crate::base::text;
use crate::base::typed::Mapping;
use crate::config::{self, Config};
use crate::dataset::{self, Row};
use crate::results::{self, Labels};
use anyhow::{Result, bail};
use serde_json::Value;
use std::collections::{BTreeSet, HashMap};

/// Looks up a key, which may be a dotted path.
fn look_up<'a>(metadata: &'a Mapping, key: &str) -> Option<&'a Value> {
    metadata.get(key).or_else(|| {
        let (first, rest) = key.split_once('.')?;
        look_up(metadata.get(first)?.as_object()?, rest)
    })
}

/// Reads every task's values for `keys`, by task id.
pub fn read_labels(config: &Config, keys: &[String]) -> Result<HashMap<String, Labels>> {
    let read = |index, row: Row| {
        let id = row.fallback_id(index);
        let task = config::resolve(config, row.body.parse().ok()?, &id).ok()?.task;
        let metadata = task.settings.metadata;
        let label = |key: &String| Some((key.clone(), results::label(look_up(&metadata, key)?)?));
        let labels: Labels = keys.iter().filter_map(label).collect();
        Some((task.id, labels, metadata.into_iter().map(|(key, _)| key).collect::<Vec<_>>()))
    };
    let mut by_task = HashMap::<_, Labels>::new();
    let mut known = BTreeSet::new();
    dataset::scan(config.rows()?, read, |task| {
        if let Some((id, labels, keys)) = task {
            by_task.entry(id).or_insert(labels);
            known.extend(keys);
        }
        Ok(())
    })?;
    if let Some(key) = keys.iter().find(|key| !by_task.values().any(|it| it.contains_key(*key))) {
        let known = [FAMILY.into()].into_iter().chain(known).collect::<Vec<_>>().join(", ");
        bail!(
            "no task's metadata has `{key}`; --by takes {}",
            text::one_line(&text::excerpt(&known, 500))
        );
    }
    Ok(by_task)
}
