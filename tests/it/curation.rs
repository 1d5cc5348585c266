//! Writing part of a dataset: `verify-grader --out` and `select`.

use crate::support::*;

fn ids(project: &Project, name: &str) -> Value {
    column(&json_lines(&std::fs::read_to_string(project.path(name)).unwrap()), "id")
}

fn verify(project: &Project) -> RunOutput {
    let flags = ["--all", "--repeat=1", "--out=new/sound.jsonl"];
    project.unirun(&[&["verify-grader", "--config=config.yaml"], &flags[..]].concat())
}

fn question(answer: &str, solution: &str) -> Value {
    json!({"prompt": "p", "answer": answer, "solution": solution})
}

#[test]
fn the_sound_rows_are_written_and_only_changed_rows_are_verified_again() {
    let mut rows = [question("41", "40"), question("42", "42"), question("43", "43")];
    let project = Project::new(Provider::Local, json!({"name": "answer"}), &rows);
    assert_has!(verify(&project).exits(0).stdout, "0: not sound", "2 of 3 graders are sound");
    assert_eq!(ids(&project, "new/sound.jsonl"), json!(["1", "2"]));

    // A crash has cut the last report short.
    let reports = project.path("new/sound.jsonl.reports");
    let stored = std::fs::read_to_string(&reports).unwrap();
    std::fs::write(&reports, format!("{stored}{}", &stored[..20])).unwrap();
    rows[0] = question("41", "41");
    project.write_rows(&rows);
    assert_has!(verify(&project).exits(0).stderr, "2 of 3 tasks are verified");
    assert_has!(verify(&project).exits(0).stderr, "3 of 3 tasks are verified");
    let ran = project.run(&["--dataset=new/sound.jsonl", "--agent=oracle"]).exits(0);
    assert_eq!(ran.rewards(), [Some(1.0); 3]);
}

#[test]
fn a_row_that_an_outage_failed_is_verified_again() {
    let scratch = tempfile::tempdir().unwrap();
    let up = scratch.path().join("up");
    let row = json!({
        "id": "t", "prompt": "p", "solution": {"files": {"answer": "42"}},
        "grader": {"command": ["grep", "-qx", "42", "answer"], "score": "exit_code"},
        "setup": format!("test -e {}", up.display()),
    });
    let project = Project::new(Provider::Local, json!({}), &[row]);
    assert_has!(verify(&project).exits(3).stderr, "errors left 1 task undecided");
    std::fs::write(up, "").unwrap();
    verify(&project).exits(0);
    assert_eq!(ids(&project, "new/sound.jsonl"), json!(["t"]));
}

#[test]
fn the_dataset_itself_is_never_overwritten() {
    let project = Project::new(Provider::Local, json!({"name": "answer"}), &[question("1", "2")]);
    let arguments = ["verify-grader", "--config=config.yaml", "--all", "--out=./rows.jsonl"];
    assert_has!(project.unirun(&arguments).exits(2).stderr, "--out is the dataset itself");
}

/// Each prompt lists the replies to its four samples, where `!` is an outage.
fn finished_run() -> (Project, Vec<Value>) {
    let rows =
        ["nnnn", "ynnn", "yy!!", "yyyn", "!!!!"].map(|it| json!({"prompt": it, "answer": "y"}));
    let config = json!({"name": "answer", "agent": {"model": {"max_retries": 0}}});
    let project = Project::new(Provider::Local, config, &rows);
    let counts = std::sync::Mutex::new(std::collections::HashMap::new());
    let model = Model::new(move |request| {
        let mut counts = counts.lock().unwrap();
        let count = counts.entry(request.prompt().to_owned()).or_insert(0);
        *count += 1;
        match request.prompt().get(*count - 1..*count) {
            Some("!") | None => Reply::status(500, "down"),
            Some(reply) => Reply::text(reply),
        }
    });
    project.run_with(&model, &["--samples=4", "--concurrency=1"]).exits(3);
    (project, rows.into())
}

#[test]
fn rows_are_selected_by_their_pass_rate_without_errors() {
    let (project, _) = finished_run();
    let select =
        |flags: &[&str]| project.unirun(&[&["select", "out", "--out=new.jsonl"], flags].concat());
    let ran = select(&["--min-pass-rate=0.25", "--max-pass-rate=0.75"]).exits(0);
    assert_has!(ran.stdout, "2 of 5 rows", "1 below the range, 1 above it, 1 with too few");
    assert_eq!(ids(&project, "new.jsonl"), json!(["1", "3"]));
    select(&["--min-pass-rate=1"]).exits(0);
    assert_eq!(ids(&project, "new.jsonl"), json!(["2"]));
    select(&["--min-pass-rate=1", "--min-samples=3"]).exits(1);
    assert_has!(select(&["--max-pass-rate=75"]).exits(2).stderr, "from 0 to 1");
}

#[test]
fn a_result_does_not_count_for_another_row_with_its_id() {
    let (project, mut rows) = finished_run();
    rows.swap(0, 1);
    project.write_rows(&rows);
    let ran = project.unirun(&["select", "out", "--out=new.jsonl"]).exits(0);
    assert_has!(ran.stderr, "ignoring 8 results");
    assert_eq!(ids(&project, "new.jsonl"), json!(["2", "3"]));
}
