//! `unirun schema`.

use super::Exit;
use anyhow::{Result, bail};
use clap::Args;

#[derive(Args)]
pub struct SchemaArgs {}

pub fn schema(_: SchemaArgs, _: crate::Registries) -> Result<Exit> {
    bail!("not built yet")
}
