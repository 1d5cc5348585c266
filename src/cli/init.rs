//! `unirun init`.

use super::{Exit, terminal};
use crate::config::Registries;
use crate::setup;
use anyhow::Result;
use clap::Args;
use std::path::PathBuf;

/// Write a config and a working task to start from
#[derive(Args)]
#[command(after_help = "Example:\n  unirun init my-tasks")]
pub struct InitArgs {
    /// Where they go; nothing in it is overwritten [default: the working folder]
    #[arg(value_name = "DIR")]
    dir: Option<PathBuf>,
}

pub fn init(args: InitArgs, registries: Registries) -> Result<Exit> {
    let dir = args.dir.unwrap_or_default();
    for path in setup::write_starter(&dir, &registries)? {
        terminal::print(&format!("Wrote {}", path.display()));
    }
    let config = dir.join(setup::CONFIG_NAME).display().to_string();
    let config = shlex::try_quote(&config)?;
    terminal::print(&format!(
        "\nRun the task's own solution, test its grader, and then put a model to work:\n\n  \
         unirun run --config {config} --agent oracle\n  \
         unirun verify-grader --config {config} --all\n  \
         unirun run --config {config} --base-url URL --model NAME"
    ));
    Ok(Exit::Success)
}
