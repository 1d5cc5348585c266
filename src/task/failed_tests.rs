//! Finds the names of failed tests in a grader's output. They explain a reward, and never change it.

use crate::base::outcome::TaskResult;
use crate::base::text;
use std::collections::HashSet;

pub const NAMES_KEY: &str = "failed_tests";
/// Present only if there are too many to name.
pub const COUNT_KEY: &str = "failed_test_count";
const MAX_NAMES: usize = 100;
const MAX_NAME_CHARS: usize = 200;

/// Reads a line of pytest, unittest, `go test`, `cargo test` or TAP.
fn name_in(line: &str) -> Option<&str> {
    let after = |prefixes: [&str; 2]| prefixes.iter().find_map(|prefix| line.strip_prefix(prefix));
    if let Some(rest) = after(["FAILED ", "ERROR "]) {
        let name = rest.split(" - ").next()?;
        let file = name.split("::").next()?;
        return (file.ends_with(".py") && !file.contains(' ')).then_some(name);
    }
    if let Some(rest) = after(["FAIL: ", "ERROR: "]) {
        let (name, _) = rest.split_once(" (")?;
        return (name.starts_with("test") && !name.contains(' ')).then_some(name);
    }
    if let Some(rest) = line.strip_prefix("--- FAIL: ") {
        return rest.split(' ').next();
    }
    if let Some(rest) = line.strip_prefix("not ok ") {
        let is_expected = ["# TODO", "# SKIP"].iter().any(|directive| rest.contains(directive));
        let (_number, name) = rest.split_once(' ').filter(|_| !is_expected)?;
        return Some(name.trim_start_matches("- "));
    }
    line.strip_prefix("test ")?.strip_suffix(" ... FAILED")
}

/// The distinct names, in order.
pub fn in_logs(logs: &[&str]) -> Vec<String> {
    let mut seen = HashSet::new();
    let mut names = Vec::new();
    for log in logs {
        let log = text::without_colours(log);
        for name in log.lines().filter_map(|line| name_in(line.trim())) {
            let name = text::excerpt(name, MAX_NAME_CHARS);
            if !name.is_empty() && seen.insert(name.clone()) {
                names.push(name);
            }
        }
    }
    names
}

/// Adds the names to the `info` of a result that is not a pass.
pub fn record(result: &mut TaskResult, logs: &[&str]) {
    if result.reward >= 1.0 {
        return;
    }
    let mut names = in_logs(logs);
    if names.len() > MAX_NAMES {
        result.info.insert(COUNT_KEY.into(), names.len().into());
        names.truncate(MAX_NAMES);
    }
    if !names.is_empty() {
        result.info.insert(NAMES_KEY.into(), names.into());
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    #[test]
    fn each_runners_failures_are_named() {
        for (log, name) in [
            (
                "FAILED ../tests/test_a.py::test_b[x y] - assert 1 == 2",
                "../tests/test_a.py::test_b[x y]",
            ),
            ("\x1b[31mFAILED\x1b[0m a.py::\x1b[1mtest_b\x1b[0m\r\n", "a.py::test_b"),
            ("ERROR tests/test_a.py - ImportError: no", "tests/test_a.py"),
            ("FAIL: test_sum (a.Sums.test_sum)\nFAILED (failures=1)", "test_sum"),
            ("    --- FAIL: TestSum/zero (0.00s)", "TestSum/zero"),
            ("test sums::zero ... FAILED\ntest result: FAILED. 0 passed", "sums::zero"),
            ("ok 1 - one\nnot ok 2 - adds two\nnot ok 3 - later # TODO", "adds two"),
        ] {
            assert_eq!(in_logs(&[log]), [name]);
        }
    }

    #[test]
    fn other_errors_are_not_tests() {
        let log = "ERROR: Could not find a version (from versions: none)\nERROR while reading a.py";
        assert_eq!(in_logs(&[log]), [""; 0]);
    }

    #[test]
    fn a_long_list_is_truncated_and_counted() {
        let log: String = (0..150).map(|number| format!("FAILED a.py::t{number}\n")).collect();
        let mut result = TaskResult::new(0.0);
        record(&mut result, &[&log, &log]);
        assert_eq!(result.info[NAMES_KEY].as_array().unwrap().len(), MAX_NAMES);
        assert_eq!(result.info[COUNT_KEY], 150);
    }

    proptest! {
        #![proptest_config(crate::testing::seeded())]

        #[test]
        fn a_failure_is_found_among_any_other_lines(
            noise in "(FAILED |ERROR: |not ok |--- FAIL: |test |::|\\.py| - | \\(|é|\n| ){0,30}",
            name in "[a-z]{1,8}\\.py::[a-zé_]{1,8}",
        ) {
            let names = in_logs(&[&format!("{noise}\nFAILED {name} - why\n{noise}")]);
            prop_assert_eq!(names.iter().filter(|it| **it == name).count(), 1);
            prop_assert!(names.iter().all(|it| !it.is_empty() && !it.contains('\n')));
        }
    }
}
