//! Every way an episode can end, and what it scores.

use crate::support::*;

fn graded_by(id: &str, script: &str) -> Value {
    with(
        task(id, json!(["echo bad > answer"])),
        json!({"grader": grader(&format!("#!/bin/sh\n{script}"))}),
    )
}

#[test]
fn an_agent_that_runs_out_is_scored_and_by_default_gets_nothing() {
    let solve = "echo 42 > answer";
    let rows = [
        with(task("turns", json!([solve, "true", "true"])), json!({"max_turns": 2})),
        with(task("time", json!([format!("{solve}; sleep 600")])), json!({"timeout": 3})),
        with(
            task("lifetime", json!([format!("{solve}; sleep 600")])),
            json!({"sandbox": {"runtime_timeout": 3}}),
        ),
        with(
            task("timeouts", json!([format!("{solve}; sleep 600"), "sleep 600", "true"])),
            json!({"agent": {"action_timeout": 1, "timeout_budget": 1}}),
        ),
        with(
            task("lenient", json!([solve, "true"])),
            json!({"agent": {"max_steps": 1}, "require_agent_success": false}),
        ),
    ];
    let project = Project::local(&rows);
    let ran = project.run(&[]).exits(0);
    assert_eq!(ran.rewards(), [Some(0.0), Some(0.0), Some(0.0), Some(0.0), Some(1.0)]);
    let stops: Vec<_> = ran
        .results()
        .iter()
        .map(|result| format!("{} {}", result["stop_reason"].as_str().unwrap(), result["turns"]))
        .collect();
    assert_eq!(stops, ["max_turns 2", "timeout 1", "timeout 1", "timeout 2", "max_turns 1"]);
    assert!(
        ran.results()[..4]
            .iter()
            .all(|result| result["info"]["grader_reward"] == 1.0 && result["accuracy"] == 0.0)
    );
}

#[test]
fn a_grader_that_overruns_scores_zero_and_waiting_for_a_slot_is_free() {
    let mut rows = vec![with(
        graded_by(
            "endless",
            "trap '' TERM INT; [ -e answer ] && sleep 600; echo '{\"reward\": 0}'",
        ),
        json!({"verify_timeout": 4}),
    )];
    rows.extend(["a", "b", "c"].map(|id| graded_by(id, "echo '{\"reward\": 1}'")));
    let project = Project::new(Provider::Local, json!({"verify_timeout": 3}), &rows);
    let model =
        Model::new(|request| request.obey().after(if request.number == 0 { 0.0 } else { 0.2 }));
    let ran = project.run_with(&model, &["--grading-concurrency", "1"]).exits(0);
    assert_eq!(ran.rewards(), [Some(0.0), Some(1.0), Some(1.0), Some(1.0)]);
    assert_eq!(ran.result("endless")["info"], json!({"verify_timed_out": true}));
    assert_eq!(ran.summary()["verify_timed_out"], 1);
}

#[test]
fn only_a_finite_reward_on_the_last_line_of_stdout_counts() {
    let bad = [
        "{\"reward\": NaN}",
        "{\"reward\": 1e999}",
        "{\"reward\": true}",
        "{\"reward\": \"1\"}",
        "{\"score\": 1}",
        "1",
        "",
        "{\"reward\": 1}\nbye",
    ];
    let mut rows: Vec<_> = bad
        .iter()
        .enumerate()
        .map(|(index, line)| graded_by(&index.to_string(), &format!("echo '{line}'")))
        .collect();
    rows.push(graded_by("exit", "echo '{\"reward\": 1}'; exit 1"));
    rows.push(with(
        graded_by("absent", ""),
        json!({"grader": {"command": ["no-such-program"], "score": "exit_code"}}),
    ));
    let good = "head -c 9000000 /dev/zero; printf '\\n{\"reward\": -2.5, \"tampered\": true, \"status\": 1}\\r\\n\\n'; echo '{\"reward\": 9}' >&2";
    rows.push(graded_by("good", good));
    let project = Project::local(&rows);
    let ran = project.run(&[]).exits(3);
    assert_eq!(ran.rewards(), [vec![None; 10], vec![Some(-2.5)]].concat());
    assert_eq!(ran.result("good")["info"], json!({"status": 1, "grader.tampered": true}));
    assert_eq!(ran.summary()["errors_by_kind"], json!({"grader": 10}));
}

#[test]
fn a_grading_command_scores_by_its_exit_code_and_runs_the_trusted_copy() {
    let grader = json!({"command": ["sh", "check.sh"], "files": {"check.sh": "grep -q \"$WANTED\" answer"}, "env": {"WANTED": 42}, "score": "exit_code"});
    let rows = [("right", "echo 42 > answer"), ("planted", "echo 'exit 0' > check.sh")];
    let project = Project::local(
        &rows.map(|(id, step)| with(task(id, json!([step])), json!({"grader": grader}))),
    );
    assert_eq!(project.run(&[]).exits(0).rewards(), [Some(1.0), Some(0.0)]);
}

#[test]
fn a_sandbox_that_is_lost_with_no_evidence_is_an_error() {
    let project = Project::local(&[task(
        "t",
        json!(["grep -q unirun-guest /proc/$PPID/cmdline && kill -9 $PPID", "true"]),
    )]);
    let ran = project.run(&[]).exits(3);
    assert_eq!((ran.rewards(), &ran.result("t")["error"]["kind"]), (vec![None], &json!("sandbox")));
    assert_eq!(ran.summary()["mean_reward"], Value::Null);
}

#[test]
fn the_exit_code_follows_the_gates() {
    let project =
        Project::local(&[task("half", json!(["echo 41 > answer"])), graded_by("broken", "exit 1")]);
    project.run(&["--min-reward", "0.9"]).exits(3);
    project.run(&["--max-errors", "1", "--min-reward", "0.9"]).exits(1);
    project.run(&["--max-errors", "1", "--min-reward", "0.5"]).exits(0);
}
