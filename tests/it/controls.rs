//! A zero, a timeout or a crash of the grader is checked on the reference solution or, without
//! one, on untouched work.

use crate::support::*;

const SOLVE: &str = "echo 42 > answer";
const WRONG: &str = "echo bad > answer";

fn by_script(step: &str, script: &str) -> Value {
    with(task("t", json!([step])), json!({"grader": grader(&format!("#!/bin/sh\n{script}"))}))
}

fn by_exit_code(step: &str, command: &[&str]) -> Value {
    let grader = json!({"command": command, "score": "exit_code"});
    json!({"id": "t", "prompt": json!([step]).to_string(), "grader": grader})
}

fn solved(row: Value) -> Value {
    with(row, json!({"solution": {"command": SOLVE}}))
}

fn result_of(row: Value) -> Value {
    Project::local(&[row]).run(&[]).result("t")
}

#[track_caller]
fn assert_zero(row: Value, flag: Option<&str>) {
    let result = result_of(row);
    assert_eq!(result["reward"], 0.0, "{result}");
    let flags = ["grader_crashed", "verify_timed_out"];
    assert_eq!(flags.into_iter().find(|flag| result["info"][flag] == true), flag, "{result}");
}

#[track_caller]
fn assert_grader_error(row: Value, message: &str) {
    let result = result_of(row);
    assert_eq!(result["error"]["kind"], "grader", "{result}");
    assert_has!(result["error"]["message"], message);
}

const CRASHES_ON_WRONG_WORK: &str = "grep -q 42 answer && echo '{\"reward\": 1}'";
const CRASHES_ON_ANY_WORK: &str = "[ ! -e answer ] && echo '{\"reward\": 0}'";

#[test]
fn a_crash_is_a_zero_if_the_reference_passes() {
    assert_zero(solved(by_script(WRONG, CRASHES_ON_WRONG_WORK)), Some("grader_crashed"));
}

#[test]
fn a_crash_in_place_is_a_zero_if_the_reference_passes() {
    let row = with(by_script(WRONG, CRASHES_ON_WRONG_WORK), json!({"grading": "in_place"}));
    assert_zero(solved(row), Some("grader_crashed"));
}

#[test]
fn a_crash_is_an_error_if_the_reference_crashes_too() {
    assert_grader_error(
        solved(by_script(WRONG, CRASHES_ON_ANY_WORK)),
        "reference solution fails too",
    );
}

#[test]
fn with_no_solution_a_crash_is_a_zero_if_untouched_work_gets_a_reward() {
    assert_zero(by_script(WRONG, CRASHES_ON_ANY_WORK), Some("grader_crashed"));
}

#[test]
fn with_no_solution_a_crash_is_an_error_if_untouched_work_crashes_too() {
    assert_grader_error(by_script(WRONG, "exit 1"), "untouched work fails too");
}

#[test]
fn a_grader_that_fails_once_is_run_again() {
    let project = Project::local(&[]);
    let once = project.path("once");
    let flaky = format!("mkdir {} && exit 1; echo '{{\"reward\": 0.5}}'", once.display());
    project.write_rows(&[by_script(WRONG, &flaky)]);
    assert_eq!(project.run(&[]).exits(0).rewards(), [Some(0.5)]);
}

#[test]
fn a_timeout_is_a_zero_if_the_reference_passes() {
    let script = "grep -q 42 answer || sleep 60; echo '{\"reward\": 1}'";
    let row = with(by_script(WRONG, script), json!({"verify_timeout": 3}));
    assert_zero(solved(row), Some("verify_timed_out"));
}

#[test]
fn a_grader_that_always_hangs_is_an_error() {
    let row = with(by_exit_code(SOLVE, &["sleep", "60"]), json!({"verify_timeout": 1}));
    assert_grader_error(row, "the grader timed out");
}

#[test]
fn a_plain_zero_stands_if_the_reference_passes_and_leaves_no_trace_of_it() {
    let project = Project::local(&[solved(task("t", json!([WRONG])))]);
    let ran = project.run(&[]).exits(0);
    assert_eq!(ran.result("t")["info"], json!({}));
    assert_eq!(ran.rewards(), [Some(0.0)]);
    assert!(!ran.episode("t").join("artifacts/reference").exists());
}

#[test]
fn a_plain_zero_is_an_error_if_the_reference_gets_one_too() {
    let script = "echo 'the judge is down' >&2; echo '{\"reward\": 0}'";
    assert_grader_error(solved(by_script(SOLVE, script)), "the judge is down");
}

#[test]
fn a_zero_from_a_broken_gate_is_an_error() {
    let gate = json!({"gate": {"command": ["false"], "score": "exit_code"}});
    assert_grader_error(with(solved(task("t", json!([SOLVE]))), gate), "fails too");
}

#[test]
fn a_best_reward_of_zero_is_no_sign_of_a_broken_grader() {
    let script = "grep -q 42 answer && echo '{\"reward\": 0}' || echo '{\"reward\": -1}'";
    assert_eq!(result_of(solved(by_script(WRONG, script)))["reward"], -1.0);
}

#[test]
fn a_missing_test_runner_is_an_error_even_with_no_solution() {
    assert_grader_error(by_exit_code(SOLVE, &["sh", "-c", "no-such-runner"]), "no-such-runner");
}

#[test]
fn a_missing_python_module_is_an_error_if_the_reference_needs_it_too() {
    let row = by_exit_code(SOLVE, &["python3", "-m", "no_such_runner"]);
    assert_grader_error(solved(row), "No module named no_such_runner");
}

#[test]
fn a_program_that_the_agent_did_not_write_is_a_plain_zero() {
    assert_zero(by_exit_code(WRONG, &["sh", "-c", "./run"]), None);
}

#[test]
fn a_missing_submission_that_the_grader_starts_directly_is_a_plain_zero() {
    assert_zero(by_exit_code(WRONG, &["./run"]), None);
}

/// A grader that notes each run on the reference solution, and gives 0 while `down` exists.
fn counting_row(project: &Project) -> Value {
    let (count, down) = (project.path("count"), project.path("down"));
    let script = format!(
        "grep -q 42 answer && echo >> {} && [ ! -e {} ] && r=1; echo \"{{\\\"reward\\\": ${{r:-0}}}}\"",
        count.display(),
        down.display()
    );
    solved(by_script(WRONG, &script))
}

#[test]
fn the_zeros_of_a_task_share_a_control() {
    let project = Project::local(&[]);
    project.write_rows(&[counting_row(&project)]);
    let ran = project.run(&["--samples", "16", "--concurrency", "16"]).exits(0);
    assert_eq!(ran.rewards(), [Some(0.0); 16]);
    let controls = std::fs::read_to_string(project.path("count")).unwrap().len();
    assert!(controls <= 4, "{controls} controls for 16 zeros");
}

#[test]
fn an_outage_after_a_passed_control_is_seen() {
    let project = Project::local(&[]);
    project.write_rows(&[counting_row(&project)]);
    let down = project.path("down");
    // The first request of the second sample outlasts the remembered control.
    let model = Model::new(move |request| {
        if request.number != 2 {
            return request.obey();
        }
        std::fs::write(&down, "").unwrap();
        request.obey().after(12.0)
    });
    let ran = project
        .run_with(&model, &["--samples", "2", "--concurrency", "1", "--spare-sandboxes", "0"])
        .exits(3);
    assert_eq!(ran.rewards(), [Some(0.0), None]);
}
