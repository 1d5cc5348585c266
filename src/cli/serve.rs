//! `unirun serve`.

use super::Exit;
use anyhow::{Result, bail};
use clap::Args;

#[derive(Args)]
pub struct ServeArgs {}

pub async fn serve(_: ServeArgs, _: crate::Registries) -> Result<Exit> {
    bail!("not built yet")
}
