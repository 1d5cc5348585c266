//! Every way an episode can end, and what it scores.

use crate::support::*;

const SOLVE: &str = "echo 42 > answer";
const SOLVE_AND_HANG: &str = "echo 42 > answer; sleep 600";

fn graded_by(id: &str, script: &str) -> Value {
    with(
        task(id, json!(["echo bad > answer"])),
        json!({"grader": grader(&format!("#!/bin/sh\n{script}"))}),
    )
}

fn result_of(steps: Value, settings: Value) -> Value {
    Project::local(&[with(task("t", steps), settings)]).run(&[]).exits(0).result("t")
}

/// Asserts that correct work got 0 because the agent did not finish.
#[track_caller]
fn assert_unfinished(result: &Value, stop_reason: &str, turns: u32) {
    assert_eq!((&result["stop_reason"], &result["turns"]), (&json!(stop_reason), &json!(turns)));
    assert_eq!((&result["reward"], &result["accuracy"]), (&json!(0.0), &json!(0.0)));
    assert_eq!(result["info"]["grader_reward"], 1.0);
}

#[test]
fn an_agent_that_runs_out_of_turns_gets_zero() {
    let result = result_of(json!([SOLVE, "true", "true"]), json!({"max_turns": 2}));
    assert_unfinished(&result, "max_turns", 2);
}

#[test]
fn an_agent_that_runs_out_of_time_gets_zero() {
    assert_unfinished(&result_of(json!([SOLVE_AND_HANG]), json!({"timeout": 3})), "timeout", 1);
}

#[test]
fn the_sandboxs_runtime_timeout_also_limits_the_agent() {
    let settings = json!({"sandbox": {"runtime_timeout": 3}});
    assert_unfinished(&result_of(json!([SOLVE_AND_HANG]), settings), "timeout", 1);
}

#[test]
fn too_many_command_timeouts_end_the_episode() {
    let settings = json!({"agent": {"action_timeout": 1, "timeout_budget": 1}});
    let result = result_of(json!([SOLVE_AND_HANG, "sleep 600", "true"]), settings);
    assert_unfinished(&result, "timeout", 2);
}

#[test]
fn without_require_agent_success_an_unfinished_agent_keeps_its_reward() {
    let settings = json!({"agent": {"max_steps": 1}, "require_agent_success": false});
    let result = result_of(json!([SOLVE, "true"]), settings);
    assert_eq!((&result["stop_reason"], &result["turns"]), (&json!("max_turns"), &json!(1)));
    assert_eq!(result["reward"], 1.0);
}

fn endless_grader() -> Value {
    let script = "trap '' TERM INT; [ -e answer ] && sleep 600; echo '{\"reward\": 0}'";
    with(graded_by("endless", script), json!({"verify_timeout": 4}))
}

#[test]
fn a_grader_that_times_out_scores_zero() {
    let project = Project::local(&[endless_grader()]);
    let run = project.run(&[]).exits(0);
    assert_eq!(run.result("endless")["reward"], 0.0);
    assert_eq!(run.result("endless")["info"], json!({"verify_timed_out": true}));
    assert_eq!(run.summary()["verify_timed_out"], 1);
}

#[test]
fn waiting_for_a_grading_slot_does_not_count_against_verify_timeout() {
    let rows = [endless_grader(), graded_by("waiting", "echo '{\"reward\": 1}'")];
    let project = Project::new(Provider::Local, json!({"verify_timeout": 3}), &rows);
    let model =
        Model::new(|request| request.obey().after(if request.number == 0 { 0.0 } else { 0.2 }));
    let run = project.run_with(&model, &["--grading-concurrency", "1"]).exits(0);
    assert_eq!(run.result("waiting")["reward"], 1.0);
}

#[test]
fn a_last_line_that_is_no_finite_reward_is_a_grader_error() {
    let lines = [
        ("nan", "{\"reward\": NaN}"),
        ("infinite", "{\"reward\": 1e999}"),
        ("boolean", "{\"reward\": true}"),
        ("string", "{\"reward\": \"1\"}"),
        ("other-key", "{\"score\": 1}"),
        ("bare-number", "1"),
        ("empty", ""),
        ("not-last", "{\"reward\": 1}\nbye"),
    ];
    let project = Project::local(&lines.map(|(id, line)| graded_by(id, &format!("echo '{line}'"))));
    let run = project.run(&[]).exits(3);
    for (id, _) in lines {
        assert_eq!(run.result(id)["error"]["kind"], "grader", "{id}");
    }
    assert_eq!(run.summary()["errors_by_kind"], json!({"grader": lines.len()}));
}

#[test]
fn a_reward_from_a_grader_that_then_fails_is_a_grader_error() {
    let project = Project::local(&[graded_by("t", "echo '{\"reward\": 1}'; exit 1")]);
    assert_eq!(project.run(&[]).exits(3).result("t")["error"]["kind"], "grader");
}

#[test]
fn a_grading_command_that_does_not_exist_is_a_grader_error() {
    let grader = json!({"grader": {"command": ["no-such-program"], "score": "exit_code"}});
    let project = Project::local(&[with(graded_by("t", ""), grader)]);
    assert_eq!(project.run(&[]).exits(3).result("t")["error"]["kind"], "grader");
}

#[test]
fn the_reward_is_the_last_line_of_stdout_however_much_comes_before() {
    let script = "head -c 9000000 /dev/zero; printf '\\n{\"reward\": -2.5}\\r\\n\\n'; echo '{\"reward\": 9}' >&2";
    assert_eq!(Project::local(&[graded_by("t", script)]).run(&[]).exits(0).rewards(), [Some(-2.5)]);
}

#[test]
fn a_grader_cannot_set_the_runners_own_flags() {
    let script = "echo '{\"reward\": 1, \"tampered\": true, \"status\": 1}'";
    let result = Project::local(&[graded_by("t", script)]).run(&[]).exits(0).result("t");
    assert_eq!(result["info"], json!({"status": 1, "grader.tampered": true}));
}

fn reward_by_exit_code(step: &str) -> Value {
    let grader = json!({
        "command": ["sh", "check.sh"], "files": {"check.sh": "grep -q \"$WANTED\" answer"},
        "env": {"WANTED": 42}, "score": "exit_code",
    });
    result_of(json!([step]), json!({"grader": grader}))["reward"].take()
}

#[test]
fn a_grading_command_scores_by_its_exit_code() {
    assert_eq!(reward_by_exit_code(SOLVE), 1.0);
}

#[test]
fn a_grading_command_runs_the_graders_file_and_not_the_agents() {
    assert_eq!(reward_by_exit_code("echo 'exit 0' > check.sh"), 0.0);
}

#[test]
fn a_sandbox_that_is_lost_with_no_evidence_is_an_error() {
    let kill_guest = "grep -q unirun-guest /proc/$PPID/cmdline && kill -9 $PPID";
    let project = Project::local(&[task("t", json!([kill_guest, "true"]))]);
    let run = project.run(&[]).exits(3);
    assert_eq!((run.rewards(), &run.result("t")["error"]["kind"]), (vec![None], &json!("sandbox")));
    assert_eq!(run.summary()["mean_reward"], Value::Null);
}

fn half_right_and_one_error() -> Project {
    Project::local(&[task("half", json!(["echo 41 > answer"])), graded_by("broken", "exit 1")])
}

#[test]
fn errors_decide_the_exit_code_before_the_minimum_reward() {
    half_right_and_one_error().run(&["--min-reward", "0.9"]).exits(3);
}

#[test]
fn a_mean_below_the_minimum_reward_exits_with_1() {
    half_right_and_one_error().run(&["--max-errors", "1", "--min-reward", "0.9"]).exits(1);
}

#[test]
fn a_run_within_both_limits_exits_with_0() {
    half_right_and_one_error().run(&["--max-errors", "1", "--min-reward", "0.5"]).exits(0);
}
