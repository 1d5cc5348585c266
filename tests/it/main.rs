//! Tests of the binary as users run it. Only the model is scripted.
//!
//! Tests that need Docker or public data are ignored by default; `.ci/run` prepares and runs them.

#[macro_use]
mod support;

mod config;
mod conformance;
mod demo;
mod docker;
mod editor;
mod isolation;
mod model;
mod outcomes;
mod protocol;
mod run_directory;
mod signals;
