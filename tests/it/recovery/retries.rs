//! Errors are tried again, and an outage pauses the run.

use super::{numbered, refusal, solving};
use crate::support::project::read_json;
use crate::support::*;
use std::fs;
use std::sync::OnceLock;
use std::time::{Duration, Instant};

/// With the default number of retries.
fn project(mut config: Value, rows: &[Value]) -> Project {
    config["run"]["retries"] = Value::Null;
    Project::new(Provider::Local, config, rows)
}

/// A grader that fails for its first `times` runs.
fn failing_at_first(project: &Project, times: usize) -> Value {
    let count = project.path("count").display().to_string();
    grader(&format!(
        "#!/bin/sh\necho >> {count}\n[ $(wc -l < {count}) -gt {times} ] || {{ echo unwell >&2; exit 1; }}\n{GRADER}"
    ))
}

#[test]
fn a_zero_is_not_retried() {
    let project = project(json!({}), &[task("t", json!(["echo 7 > answer"]))]);
    let model = Model::obedient();
    let result = project.run_with(&model, &[]).exits(0).result("t");
    assert_eq!((&result["reward"], result.get("earlier")), (&json!(0.0), None));
    assert_eq!(model.requests().len(), 2);
}

#[test]
fn an_error_is_retried_and_the_failed_attempt_is_kept() {
    let has_failed = OnceLock::new();
    let model = Model::new(move |request| {
        if request.turn() == 1 && has_failed.set(()).is_ok() { refusal() } else { request.obey() }
    });
    let project = project(json!({}), &[solving("t")]);
    let run = project.run_with(&model, &[]).exits(0);
    assert_eq!(
        (run.rewards(), &run.result("t")["earlier"]["attempts"]),
        (vec![Some(1.0)], &json!(1))
    );
    let first = run.episode("t").join("attempts/0");
    assert_has!(read_json(&first.join("result.json"))["error"], "model", "out of order");
    assert_eq!(unirun::internals::read_trace(&first.join("trace.jsonl")).unwrap().count(), 2);
    // Two turns for each attempt, and two requests that show that the agent did not cause the error.
    assert_eq!(model.requests().len(), 6);
    assert_has!(run.stderr, "t (sample 0) will be tried again");
}

#[test]
fn an_error_is_final_after_two_retries() {
    let (project, model) = (project(json!({}), &[solving("t")]), Model::new(|_| refusal()));
    let run = project.run_with(&model, &[]).exits(3);
    assert_eq!((run.rewards(), &run.result("t")["earlier"]["attempts"]), (vec![None], &json!(2)));
    assert_eq!(model.requests().len(), 3);
}

#[test]
fn after_a_grader_error_only_the_grading_is_retried() {
    let (project, model) = (project(json!({}), &[]), Model::obedient());
    // It fails on the submission, and then on the control.
    project.write_rows(&[with(solving("t"), json!({"grader": failing_at_first(&project, 2)}))]);
    let run = project.run_with(&model, &[]).exits(0);
    assert_eq!((run.rewards(), model.requests().len()), (vec![Some(1.0)], 2));
    let first_output = run.episode("t").join("attempts/0/artifacts/grader.stderr");
    assert_eq!(fs::read_to_string(first_output).unwrap(), "unwell\n");
    assert!(!run.episode("t").join("artifacts/grader.stderr").exists());
    assert!(run.result("t")["seconds"]["agent"].as_f64().unwrap() > 0.0);
}

#[test]
fn a_grader_error_in_place_is_not_retried() {
    let (project, model) = (project(json!({"grading": "in_place"}), &[]), Model::obedient());
    // It fails twice on the submission, and then on the control.
    project.write_rows(&[with(solving("t"), json!({"grader": failing_at_first(&project, 3)}))]);
    let run = project.run_with(&model, &[]).exits(3);
    assert_eq!((run.rewards(), model.requests().len()), (vec![None], 2));
}

#[test]
fn grading_again_leaves_no_output_of_any_earlier_grading() {
    let project = Project::local(&[solving("t")]);
    project.run(&[]).exits(0);
    let stale = ["eval.sh", "test_output.txt", "verifier.tar", "judge.jsonl", "gate/grader.stdout"];
    for name in stale.iter().chain(&["agent/gate"]) {
        project.write(&format!("out/episodes/t/0/artifacts/{name}"), "");
    }
    project.unirun(&["regrade", "out", "--out", "again"]).exits(0);
    let is_there = |name: &&str| project.path("again/episodes/t/0/artifacts").join(name).exists();
    assert!(!stale.iter().any(is_there) && is_there(&"agent/gate"));
}

#[test]
fn an_outage_pauses_the_run_and_costs_no_episode() {
    let began = OnceLock::new();
    let model = Model::new(move |request| {
        let is_down = request.number >= 20
            && began.get_or_init(Instant::now).elapsed() < Duration::from_secs(8);
        if is_down { refusal() } else { request.obey() }
    });
    let project = project(json!({}), &numbered(200));
    let ran = project.run_with(&model, &[]).exits(0);
    assert_eq!(ran.rewards(), [Some(1.0); 200]);
    assert_has!(
        ran.stderr,
        "the same kind of error: model error",
        "out of order",
        "the pause has ended"
    );
    let failed = ran.results().iter().filter(|result| result.get("earlier").is_some()).count();
    assert!(failed < 60, "{failed}");
}

#[test]
fn a_lasting_outage_stops_the_run_and_the_same_command_finishes_it() {
    let project = project(json!({}), &numbered(200));
    let down = Model::new(|request| if request.number < 20 { request.obey() } else { refusal() });
    let ran = project.run_with(&down, &["--max-pause", "2"]).exits(3);
    assert_has!(
        ran.stderr,
        "error: the run stopped: most episodes are failing",
        "run the same command to resume"
    );
    let count = |name: &str| ran.summary()[name].as_u64().unwrap();
    assert!(count("pending") > 140 && count("errors") >= 8);
    assert_eq!(count("pending") + count("errors") + count("scored"), 200);
    assert_eq!(read_json(&ran.out.join("run.json"))["complete"], false);
    assert_eq!(project.run(&[]).exits(0).rewards(), [Some(1.0); 200]);
}

#[test]
fn regrade_stops_early_when_the_grader_fails_on_everything() {
    let project = project(json!({}), &numbered(60));
    project.run(&[]).exits(0);
    let broken = |row| with(row, json!({"grader": grader("#!/bin/sh\nexit 1")}));
    project.write_rows(&numbered(60).into_iter().map(broken).collect::<Vec<_>>());
    let ran = project.unirun(&["regrade", "out", "--out", "again", "--set", "run.max_pause=1"]);
    assert_has!(ran.exits(3).stderr, "most episodes are failing", "regrade into a new --out");
    assert!(read_json(&project.path("again/summary.json"))["pending"].as_u64().unwrap() > 30);
}
