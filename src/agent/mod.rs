//! Agents: whatever works on a task. Any agent runs any task.

mod contract;
mod predictions;
mod react;
mod scripted;

pub use contract::{Agent, AgentContext, AgentEntry, Solution};

use crate::base::registry::Registry;

pub fn built_in() -> Registry<AgentEntry> {
    Registry::new("agent")
        .with("react", AgentEntry::of::<react::React>())
        .with("oracle", AgentEntry::of::<scripted::Oracle>().knows_the_answer())
        .with("predictions", predictions::entry())
        .with("noop", AgentEntry::of::<scripted::Noop>())
}
