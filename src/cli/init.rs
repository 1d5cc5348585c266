//! `unirun init`.

use super::{Exit, terminal};
use crate::config::Registries;
use crate::setup;
use anyhow::Result;
use clap::Args;
use std::path::PathBuf;

/// Create a starter config and an example task
#[derive(Args)]
#[command(after_help = "Example:\n  unirun init my-tasks")]
pub struct InitArgs {
    /// The directory to write to; existing files are never overwritten [default: the current
    /// directory]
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
        "\nRun the task's reference solution, verify its grader, and then run a model:\n\n  \
         unirun run --config {config} --agent oracle\n  \
         unirun verify-grader --config {config} --all\n  \
         unirun run --config {config} --base-url URL --model NAME"
    ));
    Ok(Exit::Success)
}
