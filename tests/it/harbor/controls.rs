//! Which zeros of a verifier are checked on the reference solution.

use super::*;

on_providers!([docker, native_image] {
    a_zero_that_the_reference_gets_too_is_an_error,
    a_placeholder_solution_is_not_used_as_a_control,
    the_solution_is_not_used_as_a_control_if_the_trajectory_is_graded,
    a_missing_test_runner_is_an_error_even_with_no_solution,
});

const ALWAYS_ZERO: &str = "echo 'the judge said: busy'; echo 0 > /logs/verifier/reward.txt";

fn a_zero_that_the_reference_gets_too_is_an_error(provider: Provider) {
    let result = run_task(provider, "", &[SOLVE], &[("tests/test.sh", ALWAYS_ZERO)]);
    assert_eq!(result["error"]["kind"], "grader");
    assert_has!(result["error"]["message"], "the reference solution fails too", "judge said: busy");
}

fn a_placeholder_solution_is_not_used_as_a_control(provider: Provider) {
    let files = [("tests/test.sh", ALWAYS_ZERO), ("solution/solve.sh", "#!/bin/bash\n# TODO\n")];
    assert_eq!(run_task(provider, "", &[SOLVE], &files)["reward"], 0.0);
}

fn the_solution_is_not_used_as_a_control_if_the_trajectory_is_graded(provider: Provider) {
    let script = "grep -q 'ls -l' /logs/agent/trajectory.json; echo $(($? == 0)) > /logs/verifier/reward.txt";
    assert_eq!(run_task(provider, "", &[SOLVE], &[("tests/test.sh", script)])["reward"], 0.0);
}

fn a_missing_test_runner_is_an_error_even_with_no_solution(provider: Provider) {
    let script = "uvx pytest; echo $(($? == 0)) > /logs/verifier/reward.txt";
    let result =
        run_task(provider, "", &[SOLVE], &[("tests/test.sh", script), ("solution/solve.sh", "")]);
    assert_has!(result["error"]["message"], "untouched work fails too", "uvx: command not found");
}
