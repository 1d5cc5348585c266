//! The official settings of public benchmarks, which reports compare a run with.

use super::preparation::Setup;
use super::settings::TaskSettings;
use crate::base::text;
use crate::base::typed::Mapping;
use crate::sandbox::ReadOnly;
use serde_json::{Value, json};
use std::path::Path;

pub struct Benchmark {
    pub name: &'static str,
    /// Config keys and their official values, as `format_value` writes them.
    pub settings: &'static [(&'static str, &'static str)],
    pub fixed_differences: &'static [FixedDifference],
    /// The number of tasks in each published set. Empty if that is not fixed.
    pub sizes: &'static [usize],
}

/// A difference from the official harness that is not tied to a setting's value.
#[derive(Clone, Copy)]
pub struct FixedDifference {
    pub subject: &'static str,
    pub here: &'static str,
    pub official: &'static str,
}

const AGENT_SOLUTION: FixedDifference = FixedDifference {
    subject: "solution",
    here: "written by an agent, which can run code",
    official: "one completion of the prompt",
};

const SEPARATE_TESTS: FixedDifference = FixedDifference {
    subject: "tests",
    here: "in a process of their own",
    official: "in the solution's process",
};

const HUMANEVAL: Benchmark = Benchmark {
    name: "HumanEval",
    settings: &[("verify_timeout", "3"), ("require_agent_success", "false")],
    fixed_differences: &[AGENT_SOLUTION, SEPARATE_TESTS],
    sizes: &[164],
};

const MBPP: Benchmark = Benchmark {
    name: "MBPP",
    settings: &[("split", "test"), ("require_agent_success", "false")],
    fixed_differences: &[
        AGENT_SOLUTION,
        FixedDifference {
            subject: "prompt",
            here: "the first assertion",
            official: "three solved examples, and every assertion",
        },
        SEPARATE_TESTS,
    ],
    sizes: &[500, 257],
};

/// Recognizes the benchmarks that have no family of their own by the ids that `prepare` writes.
pub(super) fn by_task_id(task_id: &str) -> Option<&'static Benchmark> {
    match task_id.split_once('/')? {
        ("HumanEval", _) => Some(&HUMANEVAL),
        ("Mbpp", _) => Some(&MBPP),
        _ => None,
    }
}

/// Formats a setting like the official values. Returns `None` if it is unset.
pub fn format_value(value: &Value) -> Option<String> {
    match value {
        Value::Null => None,
        Value::String(text) => Some(text::excerpt(text, 80)),
        _ => Some(value.as_f64().map_or_else(|| value.to_string(), |number| number.to_string())),
    }
}

impl Benchmark {
    /// The settings in `config` that are set and differ from the official values.
    pub fn unofficial_values(&self, config: &Value) -> Mapping {
        let mut unofficial = Mapping::new();
        for &(key, official) in self.settings {
            let value = key.split('.').fold(config, |value, part| &value[part]);
            if format_value(value).is_some_and(|formatted| formatted != official) {
                unofficial.insert(key.into(), value.clone());
            }
        }
        unofficial
    }

    /// Like `unofficial_values`, for the resolved settings that a row or its family can choose.
    pub fn unofficial_settings(&self, settings: &TaskSettings) -> Mapping {
        let limits = settings.sandbox.spec(Path::new("/"), ReadOnly::No, false).limits;
        self.unofficial_values(&json!({
            "split": settings.metadata.get("split"),
            "grading": settings.grading(),
            "grading_network": settings.grading_network,
            "verify_timeout": settings.verify_timeout().as_secs_f64(),
            "timeout_includes_model": settings.timeout_includes_model(),
            "require_agent_success": settings.require_agent_success(),
            "max_turns": settings.turn_cap(),
            "setup": settings.setup.as_ref().map(Setup::text),
            "sandbox": {
                "cpus": limits.cpu_thousandths as f64 / 1e3,
                "memory_mb": limits.memory_bytes >> 20,
                "pids": limits.processes,
            },
        }))
    }
}
