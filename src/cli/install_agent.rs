//! `unirun install-agent`.

use super::{Exit, terminal};
use crate::agent::Platform;
use anyhow::Result;
use clap::Args;

/// Install an agent on the host, for sandboxes to mount
#[derive(Args)]
#[command(after_help = "Example:\n  unirun install-agent mini_swe_agent")]
pub struct InstallAgentArgs {
    /// The agent: mini_swe_agent, claude_code or codex
    name: String,
    /// The version of the agent's PyPI package [default: the one that unirun is tested with]
    #[arg(long, value_name = "VERSION")]
    version: Option<String>,
    /// The platform of the sandboxes' images [default: Linux on this machine's processor]
    #[arg(long)]
    platform: Option<Platform>,
}

pub fn install_agent(args: InstallAgentArgs) -> Result<Exit> {
    let dir = crate::agent::install(&args.name, args.version.as_deref(), args.platform)?;
    terminal::print(&format!("{} is installed in {}\n", args.name, dir.display()));
    Ok(Exit::Success)
}
