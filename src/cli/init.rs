//! `unirun init`.

use super::Exit;
use anyhow::{Result, bail};
use clap::Args;

#[derive(Args)]
pub struct InitArgs {}

pub fn init(_: InitArgs) -> Result<Exit> {
    bail!("not built yet")
}
