//! Agents: whatever works on a task. Any agent runs any task.

pub(crate) mod metering;
mod predictions;
mod program;
mod react;
mod replay;
mod scripted;
mod traits;

pub use traits::{Agent, AgentContext, AgentEntry, Solution};

pub use program::install;

use crate::base::registry::Registry;

pub fn built_in() -> Registry<AgentEntry> {
    let agents = Registry::new("agent")
        .with("react", AgentEntry::described::<react::React>())
        .with("oracle", AgentEntry::described::<scripted::Oracle>().operator_only())
        .with("predictions", predictions::entry())
        .with("noop", AgentEntry::described::<scripted::Noop>())
        .with("replay", replay::entry());
    program::register(agents)
}
