//! `unirun compare`.

use super::Exit;
use anyhow::{Result, bail};
use clap::Args;

#[derive(Args)]
pub struct CompareArgs {}

pub fn compare(_: CompareArgs) -> Result<Exit> {
    bail!("not built yet")
}
