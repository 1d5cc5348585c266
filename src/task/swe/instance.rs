//! One instance: everything that differs between the sets, as data for the one implementation.

use super::harness::Harness;
use super::leaks::KnownLeaks;
use super::report::Rules;
use super::sets;
use super::start::Start;
use crate::base::typed::{Invalid, Mapping};
use std::sync::Arc;

pub const TESTBED: &str = "/testbed";

pub struct Instance {
    pub id: String,
    pub image: String,
    /// Whether the row names the image, which is otherwise derived from the id.
    pub names_image: bool,
    /// The repository's path in the image.
    pub workspace: String,
    /// The newest commit that the agent may see.
    pub base_commit: String,
    /// What turns the image into the task, before the history is cleaned.
    pub start: Option<Start>,
    pub problem_statement: String,
    /// The gold patch, which may be empty.
    pub patch: String,
    /// Whether the solution is the reverse of `patch`.
    pub patch_adds_bug: bool,
    pub test_patch: String,
    /// The paths that are put back into their initial state before grading.
    pub test_files: Vec<String>,
    pub script: String,
    /// Whether the log is all of stdout and then all of stderr, each with its own markers.
    pub separates_streams: bool,
    pub rules: Arc<Rules>,
    /// The default of `verify_timeout`.
    pub verify_seconds: u32,
    /// The default of `grading_network`.
    pub needs_network: bool,
    pub known_leaks: Option<KnownLeaks>,
}

impl Instance {
    /// Reads a row's metadata, for a config that names no harness.
    pub fn read(family: &str, metadata: &Mapping) -> Result<Self, Invalid> {
        Self::read_with(family, metadata, None)
    }

    pub fn read_with(
        family: &str,
        metadata: &Mapping,
        harness: Option<&Arc<Harness>>,
    ) -> Result<Self, Invalid> {
        sets::read(family, metadata, harness)
    }

    /// An instance with the values that most sets share.
    pub(super) fn new(id: String, image: String, script: String, rules: Rules) -> Self {
        Self {
            id,
            image,
            names_image: true,
            workspace: TESTBED.into(),
            base_commit: "HEAD".into(),
            start: None,
            problem_statement: String::new(),
            patch: String::new(),
            patch_adds_bug: false,
            test_patch: String::new(),
            test_files: Vec::new(),
            script,
            separates_streams: false,
            rules: Arc::new(rules),
            verify_seconds: 1800,
            needs_network: true,
            known_leaks: None,
        }
    }
}
