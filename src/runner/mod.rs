//! A whole run: validates every row, opens the run directory, and runs the episodes.

mod active_run;
mod attempt;
mod cost;
mod dispatch;
mod fan_out;
mod fingerprint;
mod plan;
mod queue;
mod regrade;
mod resources;
mod resume;
mod run;
mod selection;
mod tool_call_monitor;

pub use active_run::{EarlyStop, HeldEpisode, RunOutcome};
pub use attempt::{Attempt, Attempter, RetryScope};
pub use fan_out::fan_out;
pub use plan::{Plan, PlannedTask};
pub use regrade::regrade;
pub use resources::PlanResources;
pub use run::run;
pub use selection::Selection;
pub use tool_call_monitor::ToolCallMonitor;
