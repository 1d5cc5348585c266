//! Tests of the binary as users run it. Only the model is scripted.
//!
//! Tests that need Docker or public data are ignored by default; `.ci/run` prepares and runs them.

#[macro_use]
mod support;

mod agents;
mod answers;
mod audit;
mod cli;
mod code;
mod config;
mod conformance;
mod controls;
mod curation;
mod datasets;
mod demo;
mod docker;
mod dockerfiles;
mod editor;
mod final_answer;
mod functions;
mod fuzzed;
mod git_datasets;
mod gpus;
mod harbor;
mod images;
mod inspect;
mod isolation;
mod judge;
mod kubernetes;
mod math;
mod model;
mod native;
mod network;
mod outcomes;
mod protocol;
mod recovery;
mod regrade;
mod reports;
mod reuse;
mod run_directory;
mod sessions;
mod setup;
mod signals;
mod swe;
mod task_setup;
mod terminal;
mod test_vm;
mod training;
