//! `unirun doctor`.

use super::Exit;
use anyhow::{Result, bail};
use clap::Args;

#[derive(Args)]
pub struct DoctorArgs {}

pub async fn doctor(_: DoctorArgs, _: crate::Registries) -> Result<Exit> {
    bail!("not built yet")
}
