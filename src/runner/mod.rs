//! A whole run: check every row, open the run directory, and fan the episodes out.

mod attempt;
mod circuit_breaker;
mod dispatch;
mod fan_out;
mod fingerprint;
mod open_venue;
mod plan;
mod queue;
mod regrade;
mod resume;
mod retry;
mod run;
mod selection;
mod session;
mod setup_warnings;
mod spending;
mod venue;

pub use attempt::Attempts;
pub use circuit_breaker::{CircuitBreaker, WINDOW};
pub use fan_out::fan_out;

pub use open_venue::OpenVenue;
pub use plan::{Needs, Plan, PlannedTask};
pub use regrade::{RewardChange, regrade};
pub use retry::RetryPolicy;
pub use run::run;
pub use selection::Selection;
pub use session::{EarlyStop, Held, RunOutcome};
pub use setup_warnings::ToolCallMonitor;
pub use venue::Venue;
