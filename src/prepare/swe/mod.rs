//! The SWE benchmarks and training sets: writes rows in Uni-Agent's format, and a config next to
//! them.

mod bench;
mod r2e;
mod training;

use super::source::{RowSource, SourceOptions};
use crate::base::merge::drop_nulls;
use crate::base::typed::Mapping;
use crate::task::swe::Instance;
use crate::task::swe::harness::Harness;
use anyhow::{Result, ensure};
use bench::SweOptions;
use clap::Subcommand;
use serde_json::{Value, json};
use std::sync::Arc;
use training::HarnessOptions;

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
    /// SWE-bench Pro, as `swe_bench_pro`
    #[command(
        after_help = "Example:\n  git clone https://github.com/scaleapi/SWE-bench_Pro-os data/SWE-bench_Pro-os\n  unirun prepare swe-bench-pro ScaleAI/SWE-bench_Pro --harness data/SWE-bench_Pro-os --out data/swe-bench-pro.jsonl"
    )]
    SweBenchPro(HarnessOptions),
    /// SWE-rebench, as `swe_rebench`
    #[command(
        after_help = "Example:\n  unirun prepare swe-rebench nebius/SWE-rebench --out data/swe-rebench.jsonl"
    )]
    SweRebench(SweOptions),
    /// SWE-rebench V2, as `swe_rebench`
    #[command(
        after_help = "Example:\n  git clone https://github.com/SWE-rebench/SWE-rebench-V2 data/SWE-rebench-V2\n  unirun prepare swe-rebench-v2 nebius/SWE-rebench-V2 --harness data/SWE-rebench-V2 --out data/swe-rebench-v2.jsonl"
    )]
    SweRebenchV2(HarnessOptions),
    /// SWE-Gym, as `swe_gym`
    #[command(
        after_help = "Example:\n  git clone https://github.com/SWE-Gym/SWE-Bench-Fork data/SWE-Bench-Fork\n  unirun prepare swe-gym SWE-Gym/SWE-Gym --harness data/SWE-Bench-Fork --out data/swe-gym.jsonl"
    )]
    SweGym(HarnessOptions),
    /// SWE-smith, as `swe_smith`
    #[command(
        after_help = "Example:\n  python3 -m venv data/swesmith && data/swesmith/bin/pip install swesmith==0.0.9 swebench==4.1.0\n  unirun prepare swe-smith SWE-bench/SWE-smith --harness data/swesmith --skip-invalid --out data/swe-smith.jsonl"
    )]
    SweSmith(HarnessOptions),
    /// R2E-Gym, as `r2e_gym`
    #[command(
        after_help = "Example:\n  unirun prepare r2e-gym R2E-Gym/R2E-Gym-Subset --out data/r2e-gym.jsonl"
    )]
    R2eGym(SourceOptions),
}

impl SweCommand {
    pub async fn prepare(self) -> Result<String> {
        match self {
            Self::SweBench(options) => bench::BENCH.prepare(options).await,
            Self::SweBenchMultilingual(options) => bench::MULTILINGUAL.prepare(options).await,
            Self::SweBenchPro(options) => training::PRO.prepare(options).await,
            Self::SweRebench(options) => bench::REBENCH.prepare(options).await,
            Self::SweRebenchV2(options) => training::REBENCH_V2.prepare(options).await,
            Self::SweGym(options) => training::GYM.prepare(options).await,
            Self::SweSmith(options) => training::SMITH.prepare(options).await,
            Self::R2eGym(options) => r2e::prepare(options).await,
        }
    }
}

/// Checks that the instance can run, and returns its row.
fn to_row(
    family: &str,
    metadata: Mapping,
    source: &RowSource,
    harness: Option<&Arc<Harness>>,
) -> Result<Value> {
    let Instance { image, problem_statement, .. } =
        Instance::read_with(family, &metadata, harness)?;
    ensure!(!problem_statement.trim().is_empty(), "`problem_statement` is missing or blank");
    let task = json!({"name": family, "sandbox": {"image": image}, "metadata": metadata});
    let harness = harness.map(|it| json!({"version": it.version(), "digest": it.digest()}));
    let mut row = json!({
        "data_source": source.name,
        "extra_info": {"revision": source.revision, "harness": harness, "tools_kwargs": {"task": task}},
    });
    drop_nulls(&mut row);
    Ok(row)
}
