//! The SWE benchmarks: writes rows in Uni-Agent's format, and a config next to them.

use super::source::{RowSource, SourceOptions};
use crate::base::merge::drop_nulls;
use crate::base::typed::Mapping;
use crate::task::swe::{self, Instance};
use anyhow::{Context, Result, ensure};
use clap::{Args, Subcommand};
use serde_json::{Value, json};
use std::collections::HashMap;

/// The keys that rows of swebench 5.x have and rows of 4.x lack.
const SCRIPT_KEYS: [&str; 4] = ["eval_script", "log_parser", "eval_type", "image"];

#[derive(Subcommand)]
pub enum SweCommand {
    /// SWE-bench, full, Verified or Lite, as `swe_bench`
    #[command(
        after_help = "Example:\n  unirun prepare swe-bench SWE-bench/SWE-bench_Verified --out data/swe-bench.jsonl"
    )]
    SweBench(SweOptions),
    /// SWE-bench Multilingual, as `swe_bench_multilingual`
    #[command(
        after_help = "Example:\n  unirun prepare swe-bench-multilingual SWE-bench/SWE-bench_Multilingual --out data/swe-bench-multilingual.jsonl"
    )]
    SweBenchMultilingual(SweOptions),
    /// SWE-rebench, as `swe_rebench`
    #[command(
        after_help = "Example:\n  unirun prepare swe-rebench nebius/SWE-rebench --out data/swe-rebench.jsonl"
    )]
    SweRebench(SweOptions),
}

impl SweCommand {
    pub async fn prepare(self) -> Result<String> {
        match self {
            Self::SweBench(options) => BENCH.prepare(options).await,
            Self::SweBenchMultilingual(options) => MULTILINGUAL.prepare(options).await,
            Self::SweRebench(options) => REBENCH.prepare(options).await,
        }
    }
}

struct SweBenchmark {
    family: &'static str,
    /// The config's template, whose last key is `run.dataset`.
    config: &'static str,
}

const BENCH: SweBenchmark =
    SweBenchmark { family: swe::BENCH, config: include_str!("../../configs/swe-bench.yaml") };
const MULTILINGUAL: SweBenchmark = SweBenchmark {
    family: swe::MULTILINGUAL,
    config: include_str!("../../configs/swe-bench-multilingual.yaml"),
};
const REBENCH: SweBenchmark =
    SweBenchmark { family: swe::REBENCH, config: include_str!("../../configs/swe-rebench.yaml") };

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
    async fn prepare(&self, SweOptions { rows, scripts_from }: SweOptions) -> Result<String> {
        let source = RowSource::open(&rows.source, &rows, "test").await?;
        let scripts = match &scripts_from {
            Some(other) => read_scripts(&RowSource::open(other, &rows, "test").await?)?,
            None => HashMap::new(),
        };
        source.convert(&rows, self.config, |record| self.row(record, &source, &scripts))
    }

    fn row(
        &self,
        mut metadata: Mapping,
        source: &RowSource,
        scripts: &HashMap<Option<Value>, Mapping>,
    ) -> Result<Value> {
        for (key, value) in scripts.get(&metadata.get("instance_id").cloned()).into_iter().flatten()
        {
            metadata.entry(key).or_insert_with(|| value.clone());
        }
        let Instance { image, problem_statement, .. } = Instance::read(self.family, &metadata)?;
        ensure!(!problem_statement.trim().is_empty(), "`problem_statement` is missing or blank");
        let task = json!({"name": self.family, "sandbox": {"image": image}, "metadata": metadata});
        let mut row = json!({
            "data_source": source.name,
            "extra_info": {"revision": source.revision, "tools_kwargs": {"task": task}},
        });
        drop_nulls(&mut row);
        Ok(row)
    }
}
