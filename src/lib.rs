//! Runs agents on tasks in sandboxes, and grades their work.
//!
//! The `unirun` binary is [`cli::main`] with the built-in [`Registries`]. A program that registers
//! its own task family, agent or sandbox provider gets the same command line:
//!
//! | To add | Implement | Example |
//! |---|---|---|
//! | A task family | [`task::Family`] and [`task::Task`] | `examples/own_verification.rs` |
//! | An agent | [`agent::Agent`] | `examples/custom_agent.rs` |
//! | A provider | [`sandbox::ProviderConfig`] and [`sandbox::Provider`] | `examples/custom_provider.rs` |

#![warn(missing_docs)]

pub mod agent;
pub mod base;
pub mod cli;
pub mod files;
pub mod model;
pub mod sandbox;
pub mod task;
pub mod tools;

// Modules that allow `missing_docs` are private, and only `internals` exports parts of them.
mod audit;
#[allow(missing_docs)]
mod config;
mod curation;
mod dataset;
mod episode;
mod export;
#[cfg(target_os = "linux")]
// The guest program, which build.rs compiles separately, uses the rest of it.
#[allow(dead_code, missing_docs)]
mod guest;
/// Only the runner's side of the protocol builds on other systems.
#[cfg(not(target_os = "linux"))]
#[allow(dead_code, missing_docs)]
mod guest {
    pub mod capture;
    pub mod protocol;
    pub mod wire;
}
mod image;
mod inspection;
mod judge;
mod prepare;
mod report;
#[allow(missing_docs)]
mod results;
mod runner;
mod runtime;
mod serve;
mod setup;
mod user;

#[doc(hidden)]
pub mod internals;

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
