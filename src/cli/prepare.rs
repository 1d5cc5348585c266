//! `unirun prepare`.

use super::{Exit, terminal};
use crate::prepare::Kind;
use anyhow::Result;
use clap::Args;

/// Turn a public benchmark's files into rows
#[derive(Args)]
#[command(
    after_help = "Example:\n  unirun prepare humaneval HumanEval.jsonl.gz --out humaneval.jsonl"
)]
pub struct PrepareArgs {
    #[command(subcommand)]
    kind: Kind,
}

pub async fn prepare(args: PrepareArgs) -> Result<Exit> {
    terminal::print(&crate::prepare::prepare(args.kind).await?);
    Ok(Exit::Success)
}
