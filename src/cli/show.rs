//! `unirun show`.

use super::Exit;
use anyhow::{Result, bail};
use clap::Args;

#[derive(Args)]
pub struct ShowArgs {}

pub fn show(_: ShowArgs) -> Result<Exit> {
    bail!("not built yet")
}
