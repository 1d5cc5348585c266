//! `unirun schema`.

use super::{Exit, terminal};
use crate::config::Registries;
use anyhow::Result;
use clap::Args;

/// Print the config's JSON Schema
#[derive(Args)]
#[command(after_help = "Example:\n  unirun schema > unirun.schema.json")]
pub struct SchemaArgs {}

pub fn schema(_: SchemaArgs, registries: Registries) -> Result<Exit> {
    terminal::print(&format!("{:#}", registries.schema().as_value()));
    Ok(Exit::Success)
}
