//! Harbor's task format: the `harbor` family reads its directories, and `terminal_bench` reads
//! Uni-Agent's rows of the same tasks.

mod agent_logs;
mod artifacts;
mod assemble;
mod compose;
mod config;
mod environment;
mod extensions;
mod families;
pub(super) mod info;
mod manifest;
mod network;
mod outcome;
mod refusals;
mod reward;
mod step_setup;
mod steps;
mod task;
mod variables;
mod verifier;

pub use config::{HarborConfig, TerminalBenchConfig};
