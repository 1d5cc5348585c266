//! R2E-Gym: the image has the tests and their command, and the row has every test's status.

use crate::base::typed::{self, Invalid, Mapping};
use crate::task::swe::fields::{check_commit, not_prepared};
use crate::task::swe::instance::Instance;
use crate::task::swe::leaks::KnownLeaks;
use crate::task::swe::parsers::{PASSED, Statuses, training};
use crate::task::swe::report::{Criterion, Rules, built_in};
use crate::task::swe::script;
use crate::task::swe::start::Start;
use serde::Deserialize;
use serde_json::Value;
use std::collections::BTreeMap;

const TESTS_DIR: &str = "r2e_tests";
/// Files that describe the fix or its results, which some images have.
const RECORDS: [&str; 6] = [
    "expected_test_output.json",
    "parsed_commit.json",
    "execution_result.json",
    "syn_issue.json",
    "modified_files.json",
    "modified_entities.json",
];
const RUN_TESTS: &str = r#"export PATH=$PWD/.venv/bin:/root/.local/bin:/root/.cargo/bin:$PATH
find . \( -name .git -o -name .venv \) -prune -o -name '*.pyc' -exec rm -f {} +
bash run_tests.sh 2>&1"#;

#[derive(Deserialize)]
struct Row {
    instance_id: Option<String>,
    docker_image: String,
    commit_hash: String,
    expected_output_json: String,
    #[serde(default)]
    problem_statement: String,
    #[serde(default)]
    patch: String,
}

pub fn read(metadata: &Mapping) -> Result<Instance, Invalid> {
    if metadata.get("parsed_commit_content").is_some_and(Value::is_string) {
        let problem = "the row is as published, and its `prompt` column shows the fix; convert it \
                       with `unirun prepare r2e-gym`";
        return Err(Invalid::new("parsed_commit_content", problem));
    }
    let row: Row = typed::parse(metadata.clone())?;
    let id = row.instance_id.ok_or_else(|| not_prepared("instance_id", "r2e-gym"))?;
    check_commit("commit_hash", &row.commit_hash)?;
    let rules = rules(&row.expected_output_json)
        .map_err(|problem| Invalid::new("expected_output_json", problem))?;

    let in_each_place = |name| ["/", "/root/", ""].map(|dir| format!("{dir}{name}"));
    let records: Vec<_> = RECORDS.into_iter().flat_map(in_each_place).collect();
    let mut hidden_paths = records.clone();
    hidden_paths.extend([TESTS_DIR, "run_tests.sh"].into_iter().flat_map(in_each_place));
    Ok(Instance {
        start: Some(Start::hiding_tests(include_str!("r2e.sh"), records, "docker_image")?),
        problem_statement: row.problem_statement,
        patch: row.patch,
        // Names have no file, so a submitted test in this directory could stand in for a real one.
        test_files: vec![TESTS_DIR.into()],
        separates_streams: true,
        verify_seconds: 300,
        needs_network: false,
        known_leaks: Some(KnownLeaks {
            fix_commit: Some(row.commit_hash),
            hidden_paths,
            ..KnownLeaks::default()
        }),
        ..Instance::new(id, row.docker_image, script::around(&[], RUN_TESTS, &[]), rules)
    })
}

fn rules(expected_json: &str) -> Result<Rules, String> {
    let expected: BTreeMap<String, String> = serde_json::from_str(expected_json)
        .map_err(|error| format!("expected the JSON text of each test's status: {error}"))?;
    let expected = training::r2e_names(expected.into_iter());
    let passing = expected.iter().filter(|(_, status)| *status == PASSED);
    let passing: Vec<_> = passing.map(|(test, _)| test.to_string()).collect();
    if passing.is_empty() {
        return Err("no test is expected to pass, so broken code could resolve the row".into());
    }
    let others: Statuses = expected.iter().filter(|(_, status)| *status != PASSED).collect();
    let rules = Rules::new(built_in(training::r2e), passing, Vec::new());
    Ok(rules.by_output(Criterion::OthersAre(others)))
}
