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

#[test]
fn tasks_are_paired_and_errors_left_out() {
    let project = with_runs(
        json!({"worse": [1, 1], "better": [0, null], "same": [1, 0], "down": [1, 1], "gone": [0]}),
        json!({"worse": [0, 0], "better": [1, 0], "same": [0, 1], "down": [null, null], "added": [1]}),
    );
    let found = project.unirun(&["compare", "old", "new", "--json"]).exits(0).json();
    assert_eq!(json!([found["paired_tasks"], found["difference"]]), json!([3, -0.5 / 3.0]));
    let changed = json!([{"task_id": "worse", "before": 1.0, "after": 0.0}, {"task_id": "better", "before": 0.0, "after": 0.5}]);
    assert_eq!(found["changed"], changed);
    let unpaired = [
        &found["baseline"]["own_tasks"],
        &found["candidate"]["own_tasks"],
        &found["unscored_tasks"],
    ];
    assert_eq!(json!(unpaired), json!([["gone"], ["added"], ["down"]]));
    let ran = project.unirun(&["compare", "old", "new"]).exits(0);
    assert_has!(
        ran.stdout,
        "-0.167 (95% interval -2.064 to +1.731): within the noise",
        "worse   1.000"
    );
}

#[test]
fn the_gate_allows_exactly_the_drop_that_it_is_given() {
    gate(&with_runs(json!({"a": [0.8]}), json!({"a": [0.7]})), "old", &[]).exits(0);
    let ran =
        gate(&with_runs(json!({"a": [0.8]}), json!({"a": [0.69]})), "old", &["--json"]).exits(1);
    assert_eq!(
        ran.json()["objections"],
        json!(["the mean reward fell by 0.1100, which is over 0.1"])
    );
}

#[test]
fn the_gate_stays_shut_when_episodes_errored_or_are_missing() {
    let old = json!({"a": [1, 1], "b": [1, 1]});
    for (new, code, cause) in [
        (json!({"a": [1, 1], "b": [1, null]}), 3, "1 error"),
        (json!({"a": [1, 1]}), 1, "lacks 1 task (b)"),
        (json!({"a": [1, 1], "b": [1]}), 1, "lacks samples of 1 task (b)"),
        (json!({"c": [1, 1]}), 1, "no task is scored on both sides"),
    ] {
        assert_has!(gate(&with_runs(old.clone(), new), "old", &[]).exits(code).stderr, cause);
    }
    let project = with_runs(old.clone(), json!({"a": [1], "b": [null]}));
    gate(&project, "old", &["--max-errors", "1"]).exits(0);
    let project = with_runs(old, json!({"a": [1], "b": [1]}));
    gate(&project, "old", &[]).exits(0);
    project.write("new/run.json", r#"{"format_version": 1, "complete": false}"#);
    assert_has!(gate(&project, "old", &[]).exits(1).stderr, "has not finished");
}

#[test]
fn a_committed_file_is_a_baseline() {
    let project = with_old_run();
    store_run(&project, "new", json!({"right": [1, 1], "close": [0, 0], "outage": [1, 1]}));
    let whole = gate(&project, "old", &["--json"]).exits(1).json();
    assert_eq!(whole["difference"], -0.25);
    let saved = text_of(&project, "old/results.jsonl").replace('\n', "\r\n\r\n");
    project.write("windows.jsonl", format!("\u{feff}{saved}"));
    project.write(
        "trimmed.jsonl",
        "{\"task_id\": \"right\", \"reward\": 1}\n{\"task_id\": \"close\", \"reward\": 0.5}",
    );
    for file in ["old/results.jsonl", "windows.jsonl", "trimmed.jsonl"] {
        assert_eq!(gate(&project, file, &["--json"]).exits(1).json()["changed"], whole["changed"]);
    }
    for (content, complaint) in [
        ("", "has no results"),
        ("{\"task_id\": \"a\", \"reward\": 1}\n<<<<<<< HEAD", "bad.jsonl:2: not JSON"),
        ("{\"task_id\": \"a\"}", "bad.jsonl:1: it has no `reward`"),
        ("{\"task_id\": \"a\", \"reward\": \"1\"}", "must be a number"),
        (&*saved.repeat(2), "is also at bad.jsonl:1"),
    ] {
        project.write("bad.jsonl", content);
        assert_has!(gate(&project, "bad.jsonl", &[]).exits(2).stderr, complaint);
    }
}
