//! `unirun init`, which writes a starter project, and `unirun doctor`, which checks the machine.

#[cfg(target_os = "linux")]
mod cgroup_limits;
mod doctor;
mod endpoint;
mod finding;
mod limits;
mod providers;
mod starter;

pub use doctor::run_checks;
pub use finding::{Finding, Status};
pub use starter::{CONFIG_NAME, write_starter};
