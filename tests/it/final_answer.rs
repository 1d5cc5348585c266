//! A `file_tasks` grader that reads the agent's final answer.

use crate::support::*;

const READS_ANSWER: &str = r#"#!/bin/sh
case $(cat "$UNIRUN_ANSWER") in 42) r=1;; 41) r=0.5;; *) r=0;; esac
echo "{\"reward\": $r}""#;

on_providers!([local, native, docker] { the_grader_reads_the_reply_without_its_thinking });

/// A task whose agent runs `command`, and then replies with `reply`.
fn row(command: &str, reply: &str) -> Value {
    let steps = json!([command, reply]);
    with(task("t", steps), json!({"grader": grader(READS_ANSWER), "solution": {"answer": "42"}}))
}

fn run(project: &Project) -> RunOutput {
    let model = Model::new(|request| match request.turn() {
        0 => request.obey(),
        _ => Reply::text(&serde_json::from_str::<Vec<String>>(request.prompt()).unwrap()[1]),
    });
    project.run_with(&model, &[])
}

fn the_grader_reads_the_reply_without_its_thinking(provider: Provider) {
    for grading in ["clean", "in_place"] {
        let rows = [row("true", "<think>41?</think>\n42")];
        let project = Project::new(provider, json!({"grading": grading}), &rows);
        assert_eq!(run(&project).exits(0).rewards(), [Some(1.0)], "{grading}");
    }
}

#[test]
fn a_wrong_answer_scores_zero_whatever_the_workspace_holds() {
    let project = Project::local(&[row("echo 42 > .unirun-answer", "40")]);
    assert_eq!(run(&project).exits(0).rewards(), [Some(0.0)]);
}

#[test]
fn the_control_is_graded_on_the_solutions_answer() {
    let project = Project::local(&[with(row("true", "40"), json!({"solution": {"answer": "0"}}))]);
    assert_has!(run(&project).exits(3).result("t")["error"], "the reference solution fails too");
}

#[test]
fn regrade_gives_the_grader_the_stored_answer() {
    let project = Project::local(&[row("true", "41")]);
    assert_eq!(run(&project).exits(0).rewards(), [Some(0.5)]);
    let changed = json!({"grader": grader(&READS_ANSWER.replace("0.5", "0.25"))});
    project.write_rows(&[with(row("true", "41"), changed)]);
    assert_has!(project.unirun(&["regrade", "out", "--out", "second"]).exits(0).stdout, "0.25");
}
