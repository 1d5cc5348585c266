use super::toy::{FIX, GOLD, project, row};
use crate::support::project::read_json;
use crate::support::{Provider, Value, json, with};

const AGENT: [&str; 2] = ["--set", "agent={name: predictions, file: theirs.jsonl}"];

#[test]
fn a_run_writes_the_official_file_for_each_sample() {
    let rows = [row("a", &[FIX]), row("b", &[])];
    let project = project(Provider::Local, json!({}), &rows);
    let ran = project.run(&["--samples", "2"]).exits(0);
    for name in ["preds.json", "preds.1.json"] {
        let written = read_json(&ran.out.join(name));
        assert_has!(written["a"]["model_patch"], "+add() { echo $(($1 + $2)); }");
        let empty = json!({"instance_id": "b", "model_name_or_path": "m", "model_patch": ""});
        assert_eq!(written["b"], empty);
    }
}

/// Grades one prediction with no model, and returns its result.
fn grade_prediction(patch: Value) -> Value {
    let project = project(Provider::Local, json!({}), &[row("a", &[])]);
    project.write("theirs.jsonl", json!({"instance_id": "a", "model_patch": patch}).to_string());
    project.ran(project.run_command(None, &AGENT).output().unwrap()).exits(0).result("a")
}

#[track_caller]
fn assert_prediction(result: &Value, state: &str, reward: f64) {
    assert_eq!(result["agent_info"]["prediction"], state, "{result}");
    assert_eq!(result["reward"], reward, "{result}");
}

/// The gold patch, and a hunk for another file whose first line of context is `context`.
fn gold_with_notes(context: &str) -> String {
    format!(
        "{GOLD}--- a/old/notes\n+++ b/old/notes\n@@ -2,3 +2,3 @@\n {context}\n three\n-four\n+4\n"
    )
}

#[test]
fn an_exact_patch_is_applied() {
    assert_prediction(&grade_prediction(json!(GOLD)), "applied", 1.0);
}

#[test]
fn a_patch_with_inexact_context_is_applied() {
    let patch = gold_with_notes("too").replace("-2,3 +2,3", "-2,5 +2,5") + " five\n six\n";
    assert_prediction(&grade_prediction(json!(patch)), "applied", 1.0);
}

#[test]
fn a_patch_that_applies_only_in_part_changes_nothing() {
    let result = grade_prediction(json!(gold_with_notes("two").replace("-four", "-for")));
    assert_prediction(&result, "rejected", 0.0);
    assert_eq!(result["info"]["eval_status"], "empty_patch");
}

#[test]
fn prose_in_place_of_a_patch_is_rejected() {
    assert_prediction(&grade_prediction(json!("I fixed it.")), "rejected", 0.0);
}

#[test]
fn a_null_patch_is_empty() {
    assert_prediction(&grade_prediction(Value::Null), "empty", 0.0);
}

#[test]
fn a_task_with_no_prediction_scores_zero_with_a_warning() {
    let project = project(Provider::Local, json!({}), &[row("a", &[]), row("absent", &[])]);
    project.write("theirs.jsonl", json!({"instance_id": "a", "model_patch": GOLD}).to_string());
    let ran = project.ran(project.run_command(None, &AGENT).output().unwrap()).exits(0);
    assert_prediction(&ran.result("absent"), "missing", 0.0);
    assert_has!(ran.stderr, "rows.jsonl:2", "no prediction for the task");
}

#[test]
fn a_missing_file_is_rejected_before_the_run() {
    let project = project(Provider::Local, json!({}), &[row("a", &[])]);
    let ran = project.run(&AGENT).exits(2);
    assert_has!(ran.stderr, "agent.file", "theirs.jsonl");
}

#[test]
fn a_file_that_matches_no_task_is_rejected_before_the_run() {
    let project = project(Provider::Local, json!({}), &[row("a", &[])]);
    project.write("theirs.jsonl", json!({"instance_id": "other", "model_patch": GOLD}).to_string());
    let ran = project.run(&AGENT).exits(2);
    assert_has!(ran.stderr, "theirs.jsonl", "`other`", "no prediction matches");
    assert!(!ran.out.join("results.jsonl").exists());
}

#[test]
fn predictions_round_trip_with_latin_1_text_and_a_custom_task_id() {
    let work = r"printf 'caf\351\n' >menu; echo '* diff' >.gitattributes";
    let script = format!("[ \"$(cat menu)\" = $'caf\\351' ] || exit\n{}", super::toy::script());
    let row = with(row("a", &[FIX, work]), json!({"id": "mine", "eval_script": script}));
    let project = project(Provider::Local, json!({}), &[row]);
    assert_eq!(project.run(&[]).exits(0).rewards(), [Some(1.0)]);
    let patch = &read_json(&project.path("out/preds.json"))["a"]["model_patch"];
    assert_has!(patch, "GIT binary patch", "+add() {");
    std::fs::rename(project.path("out/preds.json"), project.path("theirs.jsonl")).unwrap();
    std::fs::remove_dir_all(project.path("out")).unwrap();
    assert_eq!(project.run(&AGENT).exits(0).rewards(), [Some(1.0)]);
}
