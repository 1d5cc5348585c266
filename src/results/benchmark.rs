//! The public benchmarks, and where a run departs from how they are officially run.

use super::manifest::Manifest;
use super::record::EpisodeResult;
use crate::base::typed::Mapping;
use crate::sandbox::ReadOnly;
use crate::task::{TaskSettings, swe};
use serde::Serialize;
use serde_json::{Value, json};
use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::path::Path;

const MAX_VALUES_NAMED: usize = 5;

pub struct Benchmark {
    name: &'static str,
    /// Keys of the config, each with its official value.
    settings: &'static [(&'static str, &'static str)],
    /// What no setting changes: the matter, how it is here, and how it is officially.
    always: &'static [[&'static str; 3]],
    /// How many tasks each of its published sets has, if that is fixed.
    sizes: &'static [usize],
}

const AS_AN_AGENT: &str = "written by an agent, which can run code";

const TESTS_APART: [&str; 3] = ["tests", "in a process of their own", "in the solution's process"];
const HUMANEVAL: Benchmark = Benchmark {
    name: "HumanEval",
    settings: &[("verify_timeout", "3"), ("require_agent_success", "false")],
    always: &[["solution", AS_AN_AGENT, "one completion of the prompt"], TESTS_APART],
    sizes: &[164],
};

const MBPP: Benchmark = Benchmark {
    name: "MBPP",
    settings: &[("split", "test"), ("require_agent_success", "false")],
    always: &[
        ["solution", AS_AN_AGENT, "one completion of the prompt"],
        ["prompt", "the first assertion", "three solved examples, and every assertion"],
        TESTS_APART,
    ],
    sizes: &[500, 257],
};

const SWE_BENCH: Benchmark = Benchmark {
    name: "SWE-bench",
    settings: &[
        ("grading", "clean"),
        ("grading_network", "true"),
        ("verify_timeout", "1800"),
        ("require_agent_success", "false"),
        ("setup", "none"),
        ("sandbox.cpus", "no limit"),
        ("sandbox.memory_mb", "no limit"),
        ("sandbox.pids", "no limit"),
    ],
    always: &[[
        "suspicious files",
        "left out, unless `drop_suspicious_files` is false",
        "graded with the patch",
    ]],
    sizes: &[2294, 500, 300],
};

const MULTILINGUAL: Benchmark =
    Benchmark { name: "SWE-bench Multilingual", sizes: &[300], ..SWE_BENCH };

const REBENCH: Benchmark = Benchmark {
    name: "SWE-rebench",
    always: &[
        SWE_BENCH.always[0],
        ["verdict", "by the rules of swebench 5.0", "by its own fork of that harness"],
    ],
    sizes: &[],
    ..SWE_BENCH
};

const HARBOR: Benchmark = Benchmark {
    name: "Harbor",
    settings: &[
        ("max_turns", "no limit"),
        ("require_agent_success", "false"),
        ("timeout_includes_model", "true"),
        ("timeout_multiplier", "1"),
        ("override_cpus", "the task's own"),
        ("override_memory_mb", "the task's own"),
        ("force_build", "false"),
        ("skip_entrypoint", "false"),
        ("no_network", "false"),
    ],
    always: &[],
    sizes: &[],
};

const TERMINAL_BENCH: Benchmark = Benchmark { name: "Terminal-Bench", ..HARBOR };

/// As the official values are written.
fn spelling(value: &Value) -> Option<String> {
    match value {
        Value::Null => None,
        Value::String(text) => Some(crate::base::text::excerpt(text, 80)),
        _ => Some(value.as_f64().map_or_else(|| value.to_string(), |number| number.to_string())),
    }
}

impl Benchmark {
    pub fn of(family: &str, task_id: &str) -> Option<&'static Self> {
        match (family, task_id.split_once('/')) {
            (swe::BENCH, _) => Some(&SWE_BENCH),
            (swe::MULTILINGUAL, _) => Some(&MULTILINGUAL),
            (swe::REBENCH, _) => Some(&REBENCH),
            ("terminal_bench", _) => Some(&TERMINAL_BENCH),
            ("harbor", _) => Some(&HARBOR),
            (_, Some(("HumanEval", _))) => Some(&HUMANEVAL),
            (_, Some(("Mbpp", _))) => Some(&MBPP),
            _ => None,
        }
    }

    /// Those of `values`, which are shaped like a config, that are set and not official.
    fn departures(&self, values: &Value) -> Mapping {
        let departure = |&(key, official): &(&str, &str)| {
            let value = key.split('.').fold(values, |value, part| &value[part]);
            (spelling(value)? != official).then(|| (key.into(), value.clone()))
        };
        self.settings.iter().filter_map(departure).collect()
    }

    /// Of the settings that a row or its family may choose, as they came out.
    pub fn unofficial(&self, settings: &TaskSettings) -> Mapping {
        let limits = settings.sandbox.spec(Path::new("/"), ReadOnly::No, false).limits;
        self.departures(&json!({
            "split": settings.metadata.get("split"),
            "grading": settings.grading(),
            "grading_network": settings.grading_network,
            "verify_timeout": settings.verify_timeout().as_secs_f64(),
            "timeout_includes_model": settings.timeout_includes_model(),
            "require_agent_success": settings.require_agent_success(),
            "max_turns": settings.turn_cap(),
            "sandbox": {
                "cpus": limits.cpu_thousandths as f64 / 1e3,
                "memory_mb": limits.memory_bytes >> 20,
                "pids": limits.processes,
            },
        }))
    }
}

#[derive(Debug, Serialize)]
pub struct Difference {
    pub benchmark: &'static str,
    pub setting: String,
    pub here: String,
    pub official: String,
}

struct Seen {
    benchmark: &'static Benchmark,
    family: String,
    tasks: HashSet<usize>,
    errors: usize,
    values: BTreeMap<String, BTreeSet<String>>,
}

/// Gathers the differences of every benchmark in a run.
#[derive(Default)]
pub(super) struct Differences(BTreeMap<&'static str, Seen>);

impl Differences {
    pub fn add(&mut self, result: &EpisodeResult) {
        let Some(benchmark) = Benchmark::of(&result.id.family, &result.id.task_id) else { return };
        let seen = self.0.entry(benchmark.name).or_insert_with(|| Seen {
            benchmark,
            family: result.id.family.clone(),
            tasks: HashSet::new(),
            errors: 0,
            values: BTreeMap::new(),
        });
        seen.tasks.insert(result.id.prompt_index);
        seen.errors += usize::from(result.error.is_some());
        for (key, value) in &result.context.unofficial {
            seen.values.entry(key.clone()).or_default().extend(spelling(value));
        }
    }

    pub fn finish(self, manifest: &Manifest) -> Vec<Difference> {
        self.0.into_values().flat_map(|seen| seen.differences(manifest)).collect()
    }
}

impl Seen {
    fn differences(mut self, manifest: &Manifest) -> Vec<Difference> {
        let Benchmark { name, settings, always, sizes } = *self.benchmark;
        let mut found = Vec::new();
        let mut add = |setting: &str, here: &str, official: &str| {
            let [setting, here, official] = [setting, here, official].map(String::from);
            found.push(Difference { benchmark: name, setting, here, official });
        };
        if !sizes.is_empty() && !sizes.contains(&self.tasks.len()) {
            let sizes: Vec<_> = sizes.iter().map(usize::to_string).collect();
            add("tasks", &self.tasks.len().to_string(), &sizes.join(" or "));
        } else if sizes.is_empty() && manifest.is_of_some_tasks() {
            add("tasks", &format!("a choice of {}", self.tasks.len()), "all");
        }
        if self.errors > 0 {
            add("errors", &format!("{} left out of the mean", self.errors), "counted as failures");
        }
        always.iter().for_each(|[setting, here, official]| add(setting, here, official));

        // The operator's own keys are not a task's, so only the run's settings have them.
        for values in [&manifest.settings, &manifest.settings["tasks"][&self.family]] {
            for (key, value) in self.benchmark.departures(values) {
                self.values.entry(key).or_insert_with(|| spelling(&value).into_iter().collect());
            }
        }
        for (key, official) in settings {
            if let Some(values) = self.values.remove(*key) {
                add(
                    key,
                    &Vec::from_iter(values.into_iter().take(MAX_VALUES_NAMED)).join(", "),
                    official,
                );
            }
        }
        found
    }
}

impl Manifest {
    fn is_of_some_tasks(&self) -> bool {
        let is_given = |value: &Value| !value.is_null() && *value != json!([]);
        ["task", "exclude", "limit", "shard"].iter().any(|key| is_given(&self.selection[key]))
    }
}
