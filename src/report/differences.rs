//! Finds where a run differs from the official settings of the benchmarks in it.

use crate::results::{EpisodeResult, Manifest};
use crate::task::info::FamilyInfo;
use crate::task::official::{Benchmark, format_value};
use serde::Serialize;
use std::collections::{BTreeMap, BTreeSet, HashSet};

const MAX_VALUES_LISTED: usize = 5;

#[derive(Debug, Serialize)]
pub struct Difference {
    pub benchmark: &'static str,
    pub setting: String,
    pub here: String,
    pub official: String,
}

/// Collects the differences of a run, by benchmark name.
#[derive(Default)]
pub(super) struct Differences(BTreeMap<&'static str, BenchmarkTally>);

impl Differences {
    pub fn add(&mut self, result: &EpisodeResult) {
        let id = &result.id;
        let Some(benchmark) = FamilyInfo::of(&id.family).benchmark(&id.task_id) else { return };
        let tally = self.0.entry(benchmark.name).or_insert_with(|| BenchmarkTally {
            benchmark,
            family: id.family.clone(),
            tasks: HashSet::new(),
            errors: 0,
            values: BTreeMap::new(),
        });
        tally.tasks.insert(id.task_id.clone());
        tally.errors += usize::from(result.error.is_some());
        for (key, value) in &result.context.unofficial {
            tally.values.entry(key.clone()).or_default().extend(format_value(value));
        }
    }

    pub fn finish(self, manifest: &Manifest) -> Vec<Difference> {
        self.0.into_values().flat_map(|tally| tally.differences(manifest)).collect()
    }
}

struct BenchmarkTally {
    benchmark: &'static Benchmark,
    family: String,
    tasks: HashSet<String>,
    errors: usize,
    /// The unofficial values of each setting.
    values: BTreeMap<String, BTreeSet<String>>,
}

impl BenchmarkTally {
    fn differences(mut self, manifest: &Manifest) -> Vec<Difference> {
        let Benchmark { name, settings, fixed_differences, sizes } = *self.benchmark;
        let mut differences = Vec::new();
        let mut add = |setting: &str, here: &str, official: &str| {
            let [setting, here, official] = [setting, here, official].map(String::from);
            differences.push(Difference { benchmark: name, setting, here, official });
        };
        if !sizes.is_empty() && !sizes.contains(&self.tasks.len()) {
            let sizes: Vec<_> = sizes.iter().map(usize::to_string).collect();
            add("tasks", &self.tasks.len().to_string(), &sizes.join(" or "));
        } else if sizes.is_empty() && manifest.selects_subset() {
            add("tasks", &format!("a choice of {}", self.tasks.len()), "all");
        }
        if self.errors > 0 {
            add("errors", &format!("{} left out of the mean", self.errors), "counted as failures");
        }
        for difference in fixed_differences {
            add(difference.subject, difference.here, difference.official);
        }

        // Results do not store operator-only keys, so those come from the run's settings.
        for config in [&manifest.settings, &manifest.settings["tasks"][&self.family]] {
            for (key, value) in self.benchmark.unofficial_values(config) {
                self.values
                    .entry(key)
                    .or_insert_with(|| format_value(&value).into_iter().collect());
            }
        }
        for (key, official) in settings {
            if let Some(values) = self.values.remove(*key) {
                let values: Vec<_> = values.into_iter().take(MAX_VALUES_LISTED).collect();
                add(key, &values.join(", "), official);
            }
        }
        differences
    }
}
