//! The SWE families: fix an issue in the repository at `/testbed`, and pass the tests of its fix.

mod canary;
mod evaluation;
mod family;
mod git;
mod ignored;
pub(super) mod info;
mod instance;
pub mod parsers;
mod patch;
mod predictions;
pub mod report;
mod repos;
mod script;
mod submission;
mod task;

pub use family::{Bench, Multilingual, Rebench, SweConfig};
pub use git::apply_patch;
pub use instance::{BENCH, Instance, MULTILINGUAL, REBENCH};
pub use predictions::PredictionFiles;
