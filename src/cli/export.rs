//! `unirun export`.

use super::Exit;
use anyhow::{Result, bail};
use clap::Args;

#[derive(Args)]
pub struct ExportArgs {}

pub fn export(_: ExportArgs) -> Result<Exit> {
    bail!("not built yet")
}
