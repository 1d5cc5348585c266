//! Runs agents on tasks in sandboxes, and grades what they leave.
//!
//! The `unirun` binary is [`cli::main`] with the built-in [`Registries`]. A program that adds its
//! own task family, agent or sandbox provider to those gets the same command line.

pub mod agent;
pub mod audit;
pub mod base;
pub mod cli;
pub mod config;
pub mod dataset;
pub mod episode;
pub mod export;
pub mod files;
#[cfg(target_os = "linux")]
pub mod guest;
/// Only the runner's side of it builds on another system.
#[cfg(not(target_os = "linux"))]
pub mod guest {
    pub mod protocol;
    pub mod wire;
}
pub mod image;
pub mod inspection;
pub mod judge;
pub mod model;
pub mod prepare;
pub mod report;
pub mod results;
pub mod runner;
pub mod runtime;
pub mod sandbox;
pub mod serve;
pub mod setup;
pub mod task;
pub mod tools;

pub use async_trait::async_trait;
pub use config::Registries;

#[cfg(test)]
mod testing {
    use proptest::test_runner::{Config, RngSeed};

    /// The same cases on every run.
    pub fn seeded() -> Config {
        Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }
    }
}
