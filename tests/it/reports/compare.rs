use super::*;

fn gate(project: &Project, baseline: &str, more: &[&str]) -> RunOutput {
    project.unirun(&[&["compare", baseline, "new", "--max-drop", "0.1"], more].concat())
}

fn with_runs(old: Value, new: Value) -> Project {
    let project = Project::empty();
    store_run(&project, "old", old);
    store_run(&project, "new", new);
    project
}

fn partly_overlapping_runs() -> Project {
    with_runs(
        json!({"worse": [1, 1], "better": [0, null], "same": [1, 0], "down": [1, 1], "gone": [0]}),
        json!({"worse": [0, 0], "better": [1, 0], "same": [0, 1], "down": [null, null], "added": [1]}),
    )
}

#[test]
fn tasks_are_paired_and_errors_are_excluded() {
    let project = partly_overlapping_runs();
    let found = project.unirun(&["compare", "old", "new", "--json"]).exits(0).json();
    assert_eq!(json!([found["paired_tasks"], found["difference"]]), json!([3, -0.5 / 3.0]));
    let changed = json!([{"task_id": "worse", "before": 1.0, "after": 0.0}, {"task_id": "better", "before": 0.0, "after": 0.5}]);
    assert_eq!(found["changed"], changed);
}

#[test]
fn unpaired_tasks_are_listed() {
    let project = partly_overlapping_runs();
    let found = project.unirun(&["compare", "old", "new", "--json"]).exits(0).json();
    let unpaired = [
        &found["baseline"]["own_tasks"],
        &found["candidate"]["own_tasks"],
        &found["unscored_tasks"],
    ];
    assert_eq!(json!(unpaired), json!([["gone"], ["added"], ["down"]]));
}

#[test]
fn the_difference_is_printed_with_its_interval() {
    let project = partly_overlapping_runs();
    let ran = project.unirun(&["compare", "old", "new"]).exits(0);
    assert_has!(
        ran.stdout,
        "-0.167 (95% interval -2.064 to +1.731): within the noise",
        "worse   1.000"
    );
}

#[test]
fn a_drop_equal_to_max_drop_passes() {
    gate(&with_runs(json!({"a": [0.8]}), json!({"a": [0.7]})), "old", &[]).exits(0);
}

#[test]
fn a_drop_over_max_drop_fails() {
    let ran =
        gate(&with_runs(json!({"a": [0.8]}), json!({"a": [0.69]})), "old", &["--json"]).exits(1);
    assert_eq!(
        ran.json()["objections"],
        json!(["the mean reward fell by 0.1100, which is over 0.1"])
    );
}

fn with_perfect_baseline(new: Value) -> Project {
    with_runs(json!({"a": [1, 1], "b": [1, 1]}), new)
}

#[track_caller]
fn assert_gate_fails(new: Value, code: i32, cause: &str) {
    assert_has!(gate(&with_perfect_baseline(new), "old", &[]).exits(code).stderr, cause);
}

#[test]
fn an_error_fails_the_gate() {
    assert_gate_fails(json!({"a": [1, 1], "b": [1, null]}), 3, "1 error");
}

#[test]
fn a_missing_task_fails_the_gate() {
    assert_gate_fails(json!({"a": [1, 1]}), 1, "lacks 1 task (b)");
}

#[test]
fn a_missing_sample_fails_the_gate() {
    assert_gate_fails(json!({"a": [1, 1], "b": [1]}), 1, "lacks samples of 1 task (b)");
}

#[test]
fn runs_with_no_common_task_fail_the_gate() {
    assert_gate_fails(json!({"c": [1, 1]}), 1, "no task is scored on both sides");
}

#[test]
fn max_errors_lets_an_error_pass_the_gate() {
    let project = with_perfect_baseline(json!({"a": [1], "b": [null]}));
    gate(&project, "old", &["--max-errors", "1"]).exits(0);
}

#[test]
fn fewer_samples_of_every_task_pass_the_gate() {
    gate(&with_perfect_baseline(json!({"a": [1], "b": [1]})), "old", &[]).exits(0);
}

#[test]
fn an_unfinished_run_fails_the_gate() {
    let project = with_perfect_baseline(json!({"a": [1], "b": [1]}));
    project.write("new/run.json", r#"{"format_version": 1, "complete": false}"#);
    assert_has!(gate(&project, "old", &[]).exits(1).stderr, "has not finished");
}

fn with_old_and_new_run() -> Project {
    let project = with_old_run();
    store_run(&project, "new", json!({"right": [1, 1], "close": [0, 0], "outage": [1, 1]}));
    project
}

fn old_results() -> String {
    text_of(&with_old_run(), "old/results.jsonl")
}

/// Checks that a file with `content` gives the same comparison as the old run's directory.
#[track_caller]
fn assert_valid_baseline(content: &str) {
    let project = with_old_and_new_run();
    let expected = gate(&project, "old", &["--json"]).exits(1).json();
    assert_eq!(expected["difference"], -0.25);
    project.write("baseline.jsonl", content);
    let found = gate(&project, "baseline.jsonl", &["--json"]).exits(1).json();
    assert_eq!(found["changed"], expected["changed"]);
}

#[test]
fn a_results_file_is_a_baseline() {
    assert_valid_baseline(&old_results());
}

#[test]
fn a_baseline_may_have_a_bom_and_crlf() {
    assert_valid_baseline(&format!("\u{feff}{}", old_results().replace('\n', "\r\n\r\n")));
}

#[test]
fn a_baseline_needs_only_task_ids_and_rewards() {
    assert_valid_baseline(
        "{\"task_id\": \"right\", \"reward\": 1}\n{\"task_id\": \"close\", \"reward\": 0.5}",
    );
}

#[track_caller]
fn assert_baseline_rejected(content: &str, problem: &str) {
    let project = with_old_and_new_run();
    project.write("bad.jsonl", content);
    assert_has!(gate(&project, "bad.jsonl", &[]).exits(2).stderr, problem);
}

#[test]
fn an_empty_baseline_is_rejected() {
    assert_baseline_rejected("", "has no results");
}

#[test]
fn a_baseline_with_a_conflict_marker_is_rejected() {
    assert_baseline_rejected(
        "{\"task_id\": \"a\", \"reward\": 1}\n<<<<<<< HEAD",
        "bad.jsonl:2: not JSON",
    );
}

#[test]
fn a_baseline_without_a_reward_is_rejected() {
    assert_baseline_rejected("{\"task_id\": \"a\"}", "bad.jsonl:1: the line has no `reward`");
}

#[test]
fn a_baseline_with_a_string_reward_is_rejected() {
    assert_baseline_rejected("{\"task_id\": \"a\", \"reward\": \"1\"}", "must be a number");
}

#[test]
fn a_baseline_with_a_duplicate_sample_is_rejected() {
    assert_baseline_rejected(&old_results().repeat(2), "is also at bad.jsonl:1");
}
