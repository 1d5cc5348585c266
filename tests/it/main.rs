//! Tests of the binary as users run it. Only the model is scripted.
//!
//! Tests that need Docker or public data are ignored by default; `.ci/run` prepares and runs them.

#[macro_use]
mod support;

mod answers;
mod audit;
mod config;
mod conformance;
mod datasets;
mod demo;
mod docker;
mod editor;
mod functions;
mod inspect;
mod isolation;
mod judge;
mod model;
mod outcomes;
mod protocol;
mod regrade;
mod run_directory;
mod signals;
mod swe;
