//! `prepare humaneval` and `prepare mbpp`.

use crate::support::*;

fn prepared(provider: Provider, kind: &str, source: &str) -> Project {
    let project = Project::new(provider, json!({}), &[]);
    project.unirun(&["prepare", kind, source, "--out", "rows.jsonl"]).exits(0);
    project
}

fn rewards(project: &Project, agent: &str) -> Vec<Option<f64>> {
    let _ = std::fs::remove_dir_all(project.path("out"));
    project.run(&["--agent", agent]).exits(0).rewards()
}

fn verify(project: &Project) -> RunOutput {
    project.unirun(&["verify-grader", "--config", "config.yaml", "--all", "--repeat", "1"]).exits(0)
}

fn humaneval_record() -> Value {
    json!({
        "task_id": "Made/0", "entry_point": "halve", "prompt": "def double(n):\n    return 2 * n\n\ndef halve(n):\n    \"\"\"Undo double.\"\"\"\n",
        "canonical_solution": "    return n // 2\n", "test": "def check(candidate):\n    assert candidate(double(7)) == 7\n",
    })
}

fn mbpp_record() -> Value {
    json!({
        "task_id": 1, "text": "Count the letters of a box's word.", "test_setup_code": "box = Box('aab')",
        "code": "from collections import Counter\r\nclass Box:\r\n  def __init__(self, word): self.word = word\r\ndef letters(box):\r\n  return Counter(box.word)",
        "test_list": ["assert letters(box) == {'a': 2, 'b': 1}"],
    })
}

#[track_caller]
fn assert_becomes_a_sound_task(kind: &str, record: Value) {
    let source = Project::empty();
    source.write("records.json", json!([record]).to_string());
    let project = prepared(Provider::Local, kind, source.path("records.json").to_str().unwrap());
    assert_eq!(rewards(&project, "oracle"), [Some(1.0)]);
    assert_eq!(rewards(&project, "noop"), [Some(0.0)]);
    verify(&project);
}

#[test]
fn a_humaneval_record_becomes_a_sound_task() {
    assert_becomes_a_sound_task("humaneval", humaneval_record());
}

#[test]
fn an_mbpp_record_becomes_a_sound_task() {
    assert_becomes_a_sound_task("mbpp", mbpp_record());
}

#[test]
fn a_record_of_the_other_benchmark_is_rejected() {
    let project = Project::empty();
    project.write("records.json", json!([mbpp_record()]).to_string());
    let ran =
        project.unirun(&["prepare", "humaneval", "records.json", "--out", "rows.jsonl"]).exits(2);
    assert_has!(ran.stderr, "records.json:1");
    assert!(!project.path("rows.jsonl").exists());
}

/// An MBPP record whose function `f` returns `value`.
fn returning(id: u32, value: &str, test: &str) -> Value {
    let code = format!("from fractions import Fraction\ndef f():\n  return {value}");
    json!({"task_id": id, "text": "Return it.", "code": code, "test_list": [format!("assert {test}")]})
}

fn run_oracle_on_test_split(records: &[Value]) -> (Project, RunOutput) {
    let project = Project::local(&[]);
    project.write("records.json", json!(records).to_string());
    project
        .unirun(&["prepare", "mbpp", "records.json", "--split=test", "--out=rows.jsonl"])
        .exits(0);
    let ran = project.run(&["--agent", "oracle"]);
    (project, ran)
}

#[test]
fn a_returned_iterator_does_not_equal_a_list() {
    let (_project, ran) =
        run_oracle_on_test_split(&[returning(11, "filter(None, [0, 1])", "f() == [1]")]);
    // A reference solution that fails is an error.
    assert_eq!(ran.exits(3).rewards(), [None]);
}

#[test]
fn a_nested_iterator_reaches_the_tests() {
    let (_project, ran) = run_oracle_on_test_split(&[returning(
        12,
        "{'a': (iter([1]),)}",
        "list(f()['a'][0]) == [1]",
    )]);
    assert_eq!(ran.exits(0).rewards(), [Some(1.0)]);
}

#[test]
fn a_returned_fraction_equals_a_float() {
    let (_project, ran) =
        run_oracle_on_test_split(&[returning(13, "Fraction(3, 2)", "f() == 1.5")]);
    assert_eq!(ran.exits(0).rewards(), [Some(1.0)]);
}

#[test]
fn split_selects_records_by_id() {
    let (_project, ran) =
        run_oracle_on_test_split(&[10, 11, 510, 511].map(|id| returning(id, "1", "f() == 1")));
    let ids: Vec<_> =
        ran.exits(0).results().iter().map(|result| result["task_id"].clone()).collect();
    assert_eq!(ids, ["Mbpp/11", "Mbpp/510"]);
}

#[track_caller]
fn assert_tasks_are_sound(kind: &str, file: &str, total: usize) {
    let project = prepared(Provider::Native, kind, &shared(file));
    assert_eq!(rewards(&project, "oracle"), vec![Some(1.0); total]);
    assert_eq!(rewards(&project, "noop"), vec![Some(0.0); total]);

    // An audit runs over a dozen episodes for each task.
    let rows = std::fs::read_to_string(project.path("rows.jsonl")).unwrap();
    let step = if wants_all_instances() { 1 } else { 10 };
    let rows: Vec<_> = rows.lines().step_by(step).collect();
    project.write("rows.jsonl", rows.join("\n"));
    let count = rows.len();
    assert_has!(verify(&project).stdout, format!("{count} of {count} graders are sound"));
}

#[test]
#[ignore = "needs public data"]
fn humaneval_tasks_are_sound() {
    assert_tasks_are_sound("humaneval", "data/humaneval.jsonl.gz", 164);
}

#[test]
#[ignore = "needs public data"]
fn sanitized_mbpp_tasks_are_sound() {
    assert_tasks_are_sound("mbpp", "data/mbpp-sanitized.jsonl.gz", 427);
}
