//! `unirun report`.

use super::Exit;
use anyhow::{Result, bail};
use clap::Args;

#[derive(Args)]
pub struct ReportArgs {}

pub fn report(_: ReportArgs) -> Result<Exit> {
    bail!("not built yet")
}
