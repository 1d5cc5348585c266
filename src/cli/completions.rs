//! `unirun completions`.

use super::Exit;
use anyhow::{Result, bail};
use clap::Args;

#[derive(Args)]
pub struct CompletionsArgs {}

pub fn completions(_: CompletionsArgs) -> Result<Exit> {
    bail!("not built yet")
}
