//! The benchmarks whose rows need nothing from their maker's code.

use super::to_row;
use crate::base::typed::Mapping;
use crate::prepare::source::{RowSource, SourceOptions};
use crate::task::swe;
use anyhow::{Context, Result};
use clap::Args;
use serde_json::Value;
use std::collections::HashMap;

/// The keys that rows of swebench 5.x have and rows of 4.x lack.
const SCRIPT_KEYS: [&str; 4] = ["eval_script", "log_parser", "eval_type", "image"];

pub struct SweBenchmark {
    family: &'static str,
    /// The config's template, whose last key is `run.dataset`.
    config: &'static str,
}

pub const BENCH: SweBenchmark =
    SweBenchmark { family: swe::BENCH, config: include_str!("../../../configs/swe-bench.yaml") };
pub const MULTILINGUAL: SweBenchmark = SweBenchmark {
    family: swe::MULTILINGUAL,
    config: include_str!("../../../configs/swe-bench-multilingual.yaml"),
};
pub const REBENCH: SweBenchmark = SweBenchmark {
    family: swe::REBENCH,
    config: include_str!("../../../configs/swe-rebench.yaml"),
};

#[derive(Args)]
pub struct SweOptions {
    #[command(flatten)]
    rows: SourceOptions,
    /// A source of swebench 5.x rows, whose evaluation scripts are copied to rows that have none
    #[arg(long, value_name = "SOURCE")]
    scripts_from: Option<String>,
}

/// Returns each record's `SCRIPT_KEYS`, by instance id.
fn read_scripts(source: &RowSource) -> Result<HashMap<Option<Value>, Mapping>> {
    let script = |row: Result<(String, Result<Mapping>)>| {
        let (place, record) = row?;
        let mut record = record.context(place)?;
        let id = record.shift_remove("instance_id");
        record.retain(|key, _| SCRIPT_KEYS.contains(&key.as_str()));
        Ok((id, record))
    };
    source.records()?.map(script).collect()
}

impl SweBenchmark {
    pub async fn prepare(&self, SweOptions { rows, scripts_from }: SweOptions) -> Result<String> {
        let source = RowSource::open(&rows.source, &rows, "test").await?;
        let scripts = match &scripts_from {
            Some(other) => read_scripts(&RowSource::open(other, &rows, "test").await?)?,
            None => HashMap::new(),
        };
        source.convert(&rows, self.config, |mut record| {
            let script = scripts.get(&record.get("instance_id").cloned());
            for (key, value) in script.into_iter().flatten() {
                record.entry(key).or_insert_with(|| value.clone());
            }
            to_row(self.family, record, &source, None)
        })
    }
}
