//! Agents that are programs in the sandbox, and reach their model through the proxy.

mod claude_code;
mod codex;
mod command;
mod files;
pub mod install;
mod mini_swe_agent;
mod pi;
mod preset;
mod run;

use super::contract::AgentEntry;
use crate::base::registry::Registry;

pub fn register(agents: Registry<AgentEntry>) -> Registry<AgentEntry> {
    agents
        .with("command", command::entry())
        .with("mini_swe_agent", preset::entry::<mini_swe_agent::MiniSweAgent>())
        .with("claude_code", preset::entry::<claude_code::ClaudeCode>())
        .with("codex", preset::entry::<codex::Codex>())
        .with("pi", preset::entry::<pi::Pi>())
}
