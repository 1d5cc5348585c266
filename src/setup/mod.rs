//! Looks after a user's set-up: a project to start from, and a check of the machine.

mod doctor;
mod endpoint;
mod finding;
mod limits;
mod providers;
mod starter;

pub use doctor::examine;
pub use finding::{Finding, Status};
pub use starter::{CONFIG_NAME, write_starter};
