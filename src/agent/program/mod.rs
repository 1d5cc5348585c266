//! Agents that are programs in the sandbox, and reach their model through the proxy.

mod claude_code;
mod codex;
mod command;
mod files;
mod install;
mod mini_swe_agent;
mod pi;
mod preset;
mod run;

use super::traits::AgentEntry;
use crate::base::registry::Registry;
use crate::base::typed;
use anyhow::{Result, bail};
use std::path::PathBuf;

pub use install::Platform;

pub fn register(agents: Registry<AgentEntry>) -> Registry<AgentEntry> {
    agents
        .with("command", command::entry())
        .with("mini_swe_agent", preset::entry::<mini_swe_agent::MiniSweAgent>())
        .with("claude_code", preset::entry::<claude_code::ClaudeCode>())
        .with("codex", preset::entry::<codex::Codex>())
        .with("pi", preset::entry::<pi::Pi>())
}

/// Installs a preset's program on the host, and returns its directory.
pub fn install(name: &str, version: Option<&str>, platform: Option<Platform>) -> Result<PathBuf> {
    let packages = [&mini_swe_agent::PACKAGE, &claude_code::PACKAGE, &codex::PACKAGE];
    match packages.iter().find(|package| package.name == name) {
        Some(package) => install::install(package, version, platform),
        None => {
            bail!("can't install `{name}`; {}", typed::suggest(name, packages.map(|it| it.name)))
        }
    }
}
