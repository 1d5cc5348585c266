//! SWE-smith: the image has working code, and the row's patch adds a bug to it.

use crate::base::text::regex;
use crate::base::typed::{self, Invalid, Mapping};
use crate::task::swe::fields::{self, LIST_KEYS, Names, not_prepared};
use crate::task::swe::harness::{self, Harness};
use crate::task::swe::instance::Instance;
use crate::task::swe::leaks::KnownLeaks;
use crate::task::swe::parsers::training;
use crate::task::swe::report::{Criterion, Rules, built_in};
use crate::task::swe::script::{END, START};
use crate::task::swe::start::{self, Start};
use serde::Deserialize;
use std::sync::Arc;

/// The name that `prepare` gives the parser of the maker's base profile for Python.
const BUILT_IN_PARSER: &str = "pytest_verbose";
const NO_HARNESS: &str = "this repository has a parser of its own: set `harness` in the config to \
    a Python environment that has swesmith";
/// Where tests usually are, for the languages in which the maker names no test files.
const USUAL_TESTS: [&str; 9] = [
    "**/test/**",
    "**/tests/**",
    "**/__tests__/**",
    "**/spec/**",
    "**/testdata/**",
    "**/*_test.*",
    "**/*.test.*",
    "**/*.spec.*",
    "**/*.Tests/**",
];

#[derive(Deserialize)]
struct Row {
    instance_id: String,
    patch: String,
    #[serde(rename = "FAIL_TO_PASS")]
    fail_to_pass: Names,
    #[serde(rename = "PASS_TO_PASS")]
    pass_to_pass: Names,
    #[serde(default)]
    problem_statement: String,
    profile: Option<Profile>,
}

/// What `prepare` took from the maker's profile of the repository.
#[derive(Deserialize)]
struct Profile {
    image: String,
    language: String,
    test_cmd: String,
    log_parser: String,
    fail_to_pass_files: Vec<String>,
    pass_to_pass_files: Vec<String>,
}

pub fn read(metadata: &Mapping, harness: Option<&Arc<Harness>>) -> Result<Instance, Invalid> {
    let mut row: Row = typed::parse(metadata.clone())?;
    let profile = row.profile.take().ok_or_else(|| not_prepared("profile", "swe-smith"))?;
    if row.fail_to_pass.0.is_empty() {
        return Err(Invalid::new(LIST_KEYS[0], "the list is empty, so no test detects the bug"));
    }
    let parser = match profile.log_parser.as_str() {
        BUILT_IN_PARSER => built_in(training::pytest_verbose),
        name => harness::parser(harness, name, NO_HARNESS)
            .map_err(|problem| Invalid::new("profile.log_parser", problem))?,
    };
    let hidden_paths =
        fields::repository_paths("profile.fail_to_pass_files", &profile.fail_to_pass_files)?;
    let start = start(&row, &profile, &hidden_paths)?;
    let rules =
        Rules::new(parser, row.fail_to_pass.0, row.pass_to_pass.0).by_output(Criterion::SweBench);
    let script =
        format!("#!/bin/bash\nset -uxo pipefail\n: '{START}'\n{}\n: '{END}'\n", profile.test_cmd);
    Ok(Instance {
        start: Some(start),
        problem_statement: row.problem_statement,
        patch: row.patch,
        patch_adds_bug: true,
        verify_seconds: 600,
        // The working code is a download away. Other languages' test commands fetch dependencies.
        needs_network: profile.language != "python",
        known_leaks: Some(KnownLeaks { hidden_paths, ..KnownLeaks::default() }),
        ..Instance::new(row.instance_id, profile.image, script, rules)
    })
}

/// Gives `smith.sh` its arguments.
fn start(row: &Row, profile: &Profile, hidden: &[String]) -> Result<Start, Invalid> {
    let buggy = fields::patched_paths("patch", &row.patch)?;
    if buggy.is_empty() {
        return Err(Invalid::new("patch", "expected a git diff that adds the bug"));
    }
    let kept = fields::repository_paths("profile.pass_to_pass_files", &profile.pass_to_pass_files)?;
    if let Some(path) = hidden.iter().chain(&kept).find(|path| buggy.contains(path)) {
        let problem = format!("the bug is in the test file {path}, which grading restores");
        return Err(Invalid::new("patch", format!("{problem}, so no submission can fix it")));
    }

    let mut arguments = Vec::new();
    arguments.extend(start::split_argument(&row.patch).iter().map(|part| format!("patch={part}")));
    arguments.extend(hidden.iter().map(|path| format!("hide=:(literal){path}")));
    arguments.extend(kept.iter().map(|path| format!("keep=:(literal){path}")));
    if hidden.is_empty() {
        arguments.extend(USUAL_TESTS.map(|pattern| format!("keep=:(glob){pattern}")));
        arguments.extend(buggy.iter().map(|path| format!("keep=:(exclude,literal){path}")));
    }
    if profile.language == "golang" {
        let functions = row.fail_to_pass.0.iter().filter(|test| regex!(r"^\w+$").is_match(test));
        arguments.extend(functions.map(|name| format!("go_test={name}")));
    }
    Start::hiding_tests(include_str!("smith.sh"), arguments, "patch")
}
