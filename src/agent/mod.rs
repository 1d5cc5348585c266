//! Agents, which work on tasks. Any agent can run any task.
//!
//! To add one, implement [`Agent`] and register an [`AgentEntry`] for it. See
//! `examples/custom_agent.rs`.

mod memory;
pub(crate) mod metering;
mod predictions;
mod program;
mod react;
mod replay;
mod scripted;
mod submission;
mod terminus;
mod tool_loop;
mod traits;

pub use traits::{Agent, AgentContext, AgentEntry};

pub(crate) use memory::Memory;
pub(crate) use program::{Platform, install};
pub(crate) use react::React;
pub(crate) use submission::Submission;
pub(crate) use tool_loop::{CallCounts, ToolLoop};
pub(crate) use traits::Solution;

use crate::base::registry::Registry;

pub(crate) fn built_in() -> Registry<AgentEntry> {
    let agents = Registry::new("agent")
        .with("react", AgentEntry::described::<react::React>())
        .with("terminus_2", AgentEntry::described::<terminus::Terminus>())
        .with("oracle", AgentEntry::described::<scripted::Oracle>().operator_only())
        .with("predictions", predictions::entry())
        .with("noop", AgentEntry::described::<scripted::Noop>())
        .with("replay", replay::entry());
    program::register(agents)
}
