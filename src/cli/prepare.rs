//! `unirun prepare`.

use super::{Exit, terminal};
use crate::prepare::Benchmark;
use anyhow::Result;
use clap::Args;

/// Convert a public benchmark into a dataset
#[derive(Args)]
#[command(
    after_help = "Example:\n  unirun prepare humaneval HumanEval.jsonl.gz --out humaneval.jsonl"
)]
pub struct PrepareArgs {
    #[command(subcommand)]
    benchmark: Benchmark,
}

pub async fn prepare(args: PrepareArgs) -> Result<Exit> {
    terminal::print(&crate::prepare::prepare(args.benchmark).await?);
    Ok(Exit::Success)
}
