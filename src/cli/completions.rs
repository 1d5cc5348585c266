//! `unirun completions`.

use super::{Exit, terminal};
use anyhow::Result;
use clap::Args;
use clap_complete::Shell;

/// Print a script that completes commands and flags in your shell
#[derive(Args)]
#[command(after_help = "Example:\n  unirun completions bash > unirun.bash")]
pub struct CompletionsArgs {
    shell: Shell,
}

pub fn completions(args: CompletionsArgs) -> Result<Exit> {
    let whole = super::command();
    // The generators would offer hidden commands too.
    let mut shown = clap::Command::new("unirun")
        .version(env!("CARGO_PKG_VERSION"))
        .args(whole.get_arguments())
        .subcommands(whole.get_subcommands().filter(|command| !command.is_hide_set()));
    let mut script = Vec::new();
    clap_complete::generate(args.shell, &mut shown, "unirun", &mut script);
    terminal::write(&String::from_utf8(script)?);
    Ok(Exit::Success)
}
