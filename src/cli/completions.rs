//! `unirun completions`.

use super::{Exit, terminal};
use anyhow::Result;
use clap::Args;
use clap_complete::Shell;

/// Print a shell completion script
#[derive(Args)]
#[command(after_help = "Example:\n  unirun completions bash > unirun.bash")]
pub struct CompletionsArgs {
    /// The shell to generate the script for
    shell: Shell,
}

pub fn completions(args: CompletionsArgs) -> Result<Exit> {
    let all = super::command();
    // The generators do not skip hidden commands.
    let mut visible = clap::Command::new("unirun")
        .version(env!("CARGO_PKG_VERSION"))
        .args(all.get_arguments())
        .subcommands(all.get_subcommands().filter(|command| !command.is_hide_set()));
    let mut script = Vec::new();
    clap_complete::generate(args.shell, &mut visible, "unirun", &mut script);
    terminal::write(&String::from_utf8(script)?);
    Ok(Exit::Success)
}
