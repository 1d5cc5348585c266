//! What a run directory already holds, and whether it is of the same run.

use super::plan::Plan;
use crate::base::text;
use crate::results::{self, EpisodeResult, Manifest};
use anyhow::{Result, bail};
use serde_json::Value;
use std::collections::{BTreeSet, HashMap, HashSet};
use std::path::Path;

const MAX_NAMED: usize = 10;

/// A task's id and a sample's index.
pub type Key = (String, usize);

#[derive(Default)]
pub struct Earlier {
    pub scored: HashSet<Key>,
    pub errors: HashMap<Key, EpisodeResult>,
}

impl Earlier {
    /// Refuses if a scored episode was run under other settings or on another task. Errors bind
    /// nothing, so that what caused them can be mended.
    pub fn read(run: &Path, manifest: &Manifest, settings: &Value, plan: &Plan) -> Result<Self> {
        let mut earlier = Self::default();
        let mut changed = BTreeSet::new();
        results::stored_results(run, |result| {
            let id = &result.id;
            let key = (id.task_id.clone(), id.sample_index);
            if result.error.is_some() {
                earlier.errors.insert(key, result);
                return Ok(());
            }
            earlier.scored.insert(key);
            changed.extend(match plan.known.get(&id.task_id) {
                Some((_, digest)) if *digest == id.task_digest => None,
                Some((place, _)) => {
                    Some(format!("the task `{}` has changed ({place})", id.task_id))
                }
                None => Some(format!("the task `{}` is no longer in the dataset", id.task_id)),
            });
            Ok(())
        })?;
        if changed.is_empty() {
            return Ok(earlier);
        }
        let mut causes = manifest.changed_settings(settings);
        if causes.is_empty() {
            causes.extend(changed);
        }
        let more = causes
            .len()
            .checked_sub(MAX_NAMED)
            .filter(|&count| count > 0)
            .map(|count| format!("and {count} more"));
        let named = causes
            .iter()
            .take(MAX_NAMED)
            .chain(&more)
            .map(|cause| format!("\n  {}", text::one_line(cause)));
        bail!(
            "can't resume {}; undo the change, or give another --out:{}",
            run.display(),
            named.collect::<String>()
        )
    }
}
