//! Which zeros of a verifier are checked on the reference solution.

use super::*;

const ALWAYS_ZERO: &str = "echo 'the judge said: busy'; echo 0 > /logs/verifier/reward.txt";

fn result_with(files: &[(&str, &str)]) -> Value {
    let suite = Suite::new(json!({}));
    suite.add("t", "", &[SOLVE], files).run_offline().result("t")
}

#[test]
#[ignore = "needs Docker"]
fn a_zero_that_the_reference_gets_too_is_an_error() {
    let result = result_with(&[("tests/test.sh", ALWAYS_ZERO)]);
    assert_eq!(result["error"]["kind"], "grader");
    assert_has!(result["error"]["message"], "the reference solution fails too", "judge said: busy");
}

#[test]
#[ignore = "needs Docker"]
fn a_placeholder_solution_is_no_control() {
    let files = [("tests/test.sh", ALWAYS_ZERO), ("solution/solve.sh", "#!/bin/bash\n# TODO\n")];
    assert_eq!(result_with(&files)["reward"], 0.0);
}

#[test]
#[ignore = "needs Docker"]
fn the_solution_is_no_control_for_a_task_that_is_graded_on_its_trajectory() {
    let script = "grep -q 'ls -l' /logs/agent/trajectory.json; echo $(($? == 0)) > /logs/verifier/reward.txt";
    assert_eq!(result_with(&[("tests/test.sh", script)])["reward"], 0.0);
}

#[test]
#[ignore = "needs Docker"]
fn a_missing_test_runner_is_an_error_even_with_no_solution() {
    let script = "uvx pytest; echo $(($? == 0)) > /logs/verifier/reward.txt";
    let result = result_with(&[("tests/test.sh", script), ("solution/solve.sh", "")]);
    assert_has!(result["error"]["message"], "untouched work fails too", "uvx: command not found");
}
