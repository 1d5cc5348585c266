//! A whole run: check every row, open the run directory, and fan the episodes out.

mod fan_out;
mod plan;
mod resume;
mod run;
mod selection;
mod venue;

pub use fan_out::fan_out;
pub use plan::{Plan, PlannedTask};
pub use run::{Finished, run};
pub use venue::Venue;
