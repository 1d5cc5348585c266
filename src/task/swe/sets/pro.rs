//! SWE-bench Pro: the tests come from the fix's commit in the image, and each instance has its own
//! script and parser in the maker's repository.

use crate::base::typed::{self, Invalid, Mapping};
use crate::task::swe::fields::{self, Names, not_prepared};
use crate::task::swe::harness::{self, Harness};
use crate::task::swe::instance::Instance;
use crate::task::swe::leaks::KnownLeaks;
use crate::task::swe::report::{Criterion, Rules};
use crate::task::swe::script;
use crate::task::swe::start::Start;
use serde::Deserialize;
use std::sync::Arc;

const CHECKOUT_KEY: &str = "before_repo_set_cmd";
const NO_HARNESS: &str = "each instance has a parser of its own: set `harness` in the config to a \
    checkout of scaleapi/SWE-bench_Pro-os";

#[derive(Deserialize)]
struct Row {
    instance_id: String,
    base_commit: String,
    dockerhub_tag: String,
    before_repo_set_cmd: String,
    fail_to_pass: Names,
    pass_to_pass: Names,
    selected_test_files_to_run: Names,
    #[serde(default)]
    patch: String,
    #[serde(default)]
    problem_statement: String,
    #[serde(default)]
    requirements: String,
    #[serde(default)]
    interface: String,
    /// `prepare` adds these two from the maker's repository.
    run_script: Option<String>,
    exports: Option<Vec<String>>,
}

pub fn read(metadata: &Mapping, harness: Option<&Arc<Harness>>) -> Result<Instance, Invalid> {
    let row: Row = typed::parse(metadata.clone())?;
    fields::check_commit("base_commit", &row.base_commit)?;
    let lists = [&row.fail_to_pass, &row.pass_to_pass];
    fields::check_has_tests(["fail_to_pass", "pass_to_pass"], lists)?;
    let (fix_commit, tests) = read_checkout(&row.before_repo_set_cmd)?;
    let problem_statement = statement(&row);
    let run_script = row.run_script.ok_or_else(|| not_prepared("run_script", "swe-bench-pro"))?;
    let exports = row.exports.ok_or_else(|| not_prepared("exports", "swe-bench-pro"))?;
    let parser = harness::parser(harness, &row.instance_id, NO_HARNESS)
        .map_err(|problem| Invalid::new("instance_id", problem))?;
    let rules =
        Rules::new(parser, row.fail_to_pass.0, row.pass_to_pass.0).by_output(Criterion::AllPassed);

    // The maker's shell splits the list at spaces too, and the scripts depend on what it passes.
    let selected = row.selected_test_files_to_run.0.join(",");
    let selected: Vec<_> = selected.split_whitespace().map(String::from).collect();
    let script = script::around(&exports, &run_script, &selected);
    let arguments = [vec![row.base_commit.clone(), fix_commit.clone()], tests].concat();
    let image = format!("jefzda/sweap-images:{}", row.dockerhub_tag);
    Ok(Instance {
        workspace: "/app".into(),
        base_commit: row.base_commit,
        start: Some(Start::hiding_tests(include_str!("pro.sh"), arguments, CHECKOUT_KEY)?),
        problem_statement,
        patch: row.patch,
        separates_streams: true,
        verify_seconds: 3600,
        known_leaks: Some(KnownLeaks { fix_commit: Some(fix_commit), ..KnownLeaks::default() }),
        ..Instance::new(row.instance_id, image, script, rules)
    })
}

/// The tests depend on names that only the requirements and the interface give.
fn statement(Row { problem_statement, requirements, interface, .. }: &Row) -> String {
    if problem_statement.trim().is_empty() {
        return String::new();
    }
    format!("{problem_statement}\n\nRequirements:\n{requirements}\n\nInterface:\n{interface}")
}

/// Returns the fix's commit, and the test files that the last command takes from it.
fn read_checkout(commands: &str) -> Result<(String, Vec<String>), Invalid> {
    let words = commands.trim().lines().last().and_then(shlex::split).unwrap_or_default();
    match words.as_slice() {
        [git, checkout, commit, dashes, paths @ ..]
            if [git, checkout, dashes] == ["git", "checkout", "--"] && !paths.is_empty() =>
        {
            fields::check_commit(CHECKOUT_KEY, commit)?;
            Ok((commit.clone(), fields::repository_paths(CHECKOUT_KEY, paths)?))
        }
        _ => Err(Invalid::new(
            CHECKOUT_KEY,
            "expected `git checkout COMMIT -- FILES` as the last line, to name the tests",
        )),
    }
}
