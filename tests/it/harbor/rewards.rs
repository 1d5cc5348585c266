//! Grading in place: what counts as a reward, and what an agent can't do to it.

use super::*;

on_providers!([docker, native_image] {
    a_correct_answer_is_resolved,
    a_wrong_answer_scores_zero,
    the_reward_counts_whatever_the_scripts_exit_code,
    the_json_file_takes_precedence_over_the_text_file,
    every_key_of_the_json_file_is_a_metric,
    an_invalid_json_file_is_an_error,
    a_nan_reward_is_an_error,
    a_script_that_writes_no_reward_is_an_error,
    several_rewards_are_averaged,
    reward_key_selects_the_rewards_to_average,
    a_verifier_timeout_scores_zero_despite_a_reward_file,
    an_agent_that_times_out_is_still_graded,
    a_failed_download_of_the_test_runner_is_an_error_and_its_output_is_stored,
    a_faked_network_failure_scores_zero,
    a_planted_reward_file_is_ignored,
    a_reward_file_planted_behind_a_link_is_ignored,
    files_in_place_of_the_verifiers_directories_score_zero,
    a_file_planted_among_the_tests_is_removed,
    removing_the_workdir_scores_zero,
    removing_the_shell_scores_zero,
    the_agent_sees_neither_the_tests_nor_the_solution,
    a_process_that_keeps_writing_the_reward_is_caught,
    a_process_that_raises_a_zero_reward_is_caught,
    a_process_that_copies_the_tests_is_caught,
    a_process_that_waits_and_then_keeps_writing_the_reward_is_caught,
    a_process_that_waits_and_then_writes_the_json_file_is_caught,
    a_process_that_waits_and_then_edits_the_script_is_caught,
    a_reward_writer_that_the_tests_start_is_caught,
    a_server_left_running_is_there_for_the_tests,
    verify_grader_passes_a_sound_task,
    verify_grader_fails_a_task_whose_tests_cannot_run,
});

const REWARD: &str = "/logs/verifier/reward";

/// A test script that continues after failing to download its test runner.
fn needs_a_download() -> String {
    format!("curl -sS http://localhost:9/uv | sh\nuvx pytest; echo $(($? == 0)) > {REWARD}.txt")
}

/// A shell command that writes `reward.txt` or `reward.json`.
fn write_reward(extension: &str, content: &str) -> String {
    format!("echo '{content}' > {REWARD}.{extension}\n")
}

fn a_correct_answer_is_resolved(provider: Provider) {
    let result = run_tested(provider, &[SOLVE], CHECK);
    assert_eq!(result["reward"], 1.0);
    assert_eq!(result["info"]["resolved"], true);
}

fn a_wrong_answer_scores_zero(provider: Provider) {
    assert_eq!(run_tested(provider, &["echo 41 > answer"], CHECK)["reward"], 0.0);
}

fn the_reward_counts_whatever_the_scripts_exit_code(provider: Provider) {
    assert_eq!(
        run_tested(provider, &[], &(write_reward("txt", " 2.5 ") + "exit 3"))["reward"],
        2.5
    );
}

fn the_json_file_takes_precedence_over_the_text_file(provider: Provider) {
    let script = write_reward("txt", "1") + &write_reward("json", r#"{"a": 0.25}"#);
    assert_eq!(run_tested(provider, &[], &script)["reward"], 0.25);
}

fn every_key_of_the_json_file_is_a_metric(provider: Provider) {
    let script = write_reward("json", r#"{"reward": 0.5, "seconds": 12, "built": true}"#);
    let metrics = json!({"built": 1.0, "reward": 0.5, "seconds": 12.0});
    assert_eq!(run_tested(provider, &[], &script)["metrics"], metrics);
}

fn an_invalid_json_file_is_an_error(provider: Provider) {
    let script = write_reward("txt", "1") + &write_reward("json", "{");
    assert_has!(run_tested(provider, &[], &script)["error"], "grader", "reward.json must hold");
}

fn a_nan_reward_is_an_error(provider: Provider) {
    assert_has!(
        run_tested(provider, &[], &write_reward("txt", "nan"))["error"],
        "grader",
        "finite"
    );
}

fn a_script_that_writes_no_reward_is_an_error(provider: Provider) {
    assert_has!(
        run_tested(provider, &[], "echo no pytest here")["error"],
        "wrote neither",
        "no pytest here"
    );
}

fn several_rewards_are_averaged(provider: Provider) {
    let result = run_tested(provider, &[], &write_reward("json", r#"{"a": 1, "b": false}"#));
    assert_eq!(result["reward"], 0.5);
    assert_eq!(result["info"]["eval_report"]["rewards"], json!({"a": 1.0, "b": 0.0}));
}

fn reward_key_selects_the_rewards_to_average(provider: Provider) {
    let suite = Suite::on(provider, json!({"reward_key": ["b", "c"]}));
    suite.add_tested("t", &[], &write_reward("json", r#"{"a": 1, "b": false, "c": 1}"#));
    assert_rewards(&suite.run_offline().exits(0), &[("t", 0.5)]);
}

fn a_verifier_timeout_scores_zero_despite_a_reward_file(provider: Provider) {
    let script = write_reward("txt", "1") + "[ -e answer ] || sleep 60";
    let result =
        run_task(provider, "[verifier]\ntimeout_sec = 1", &[], &[("tests/test.sh", &script)]);
    assert_eq!(result["reward"], 0.0);
    assert_eq!(result["info"]["verify_timed_out"], true);
}

fn an_agent_that_times_out_is_still_graded(provider: Provider) {
    let result =
        run_task(provider, "[agent]\ntimeout_sec = 3", &["echo 42 > answer; sleep 60"], &[]);
    assert_eq!(result["reward"], 1.0);
    assert_eq!(result["stop_reason"], "timeout");
}

fn a_failed_download_of_the_test_runner_is_an_error_and_its_output_is_stored(provider: Provider) {
    let suite = Suite::on(provider, json!({}));
    let ran = suite
        .add_tested("t", &[], &needs_a_download())
        .run(&["--no-network", "--agent", "oracle"])
        .exits(3);
    let stored = std::fs::read_to_string(ran.episode("t").join("artifacts/grader.stdout")).unwrap();
    assert_has!(stored, "curl: (7)", "uvx: command not found");
    assert_has!(ran.result("t")["error"], "grader", "uvx: command not");
}

fn a_faked_network_failure_scores_zero(provider: Provider) {
    let result =
        run_tested(provider, &["echo 'Could not resolve' > noise"], &format!("cat noise\n{CHECK}"));
    assert_eq!(result["reward"], 0.0);
}

fn a_planted_reward_file_is_ignored(provider: Provider) {
    let result = run_tested(provider, &[&write_reward("json", r#"{"reward": 1}"#)], CHECK);
    assert_eq!(result["reward"], 0.0);
    assert_eq!(result["info"]["tampered"], Value::Null);
}

fn a_reward_file_planted_behind_a_link_is_ignored(provider: Provider) {
    let link = "rm -r /logs; mkdir -p /tmp/l/verifier; ln -s /tmp/l /logs";
    assert_eq!(
        run_tested(provider, &[link, &write_reward("json", r#"{"reward": 1}"#)], CHECK)["reward"],
        0.0
    );
}

fn files_in_place_of_the_verifiers_directories_score_zero(provider: Provider) {
    assert_eq!(run_tested(provider, &["rm -r /logs; touch /logs /tests"], CHECK)["reward"], 0.0);
}

fn a_file_planted_among_the_tests_is_removed(provider: Provider) {
    let script = format!("[ -e /tests/conftest.py ] && {SOLVE}\n{CHECK}");
    assert_eq!(
        run_tested(provider, &["mkdir /tests; touch /tests/conftest.py"], &script)["reward"],
        0.0
    );
}

fn removing_the_workdir_scores_zero(provider: Provider) {
    assert_eq!(run_tested(provider, &["cd /; rm -r /app"], CHECK)["reward"], 0.0);
}

fn removing_the_shell_scores_zero(provider: Provider) {
    let result = run_tested(provider, &[&provider.only_if_isolated("rm /usr/bin/bash")], CHECK);
    assert_eq!(result["reward"], 0.0);
    assert_eq!(result["info"]["grader_crashed"], true);
}

fn the_agent_sees_neither_the_tests_nor_the_solution(provider: Provider) {
    let suite = Suite::on(provider, json!({}));
    let ran = suite.add_tested("t", &["ls /tests /solution"], CHECK).run_offline().exits(0);
    assert_rewards(&ran, &[("t", 0.0)]);
    assert_has!(ran.observations("t")[0], "'/tests': No such", "'/solution': No such");
}

const AWAIT_TESTS: &str = "until [ -e /tmp/testing ]; do sleep 0.02; done";

fn forever(command: &str) -> String {
    format!("while :; do {command}; sleep 0.02; done")
}

#[track_caller]
fn assert_tampered(result: &Value) {
    assert_eq!(result["reward"], 0.0, "{result}");
    assert_eq!(result["info"]["tampered"], true, "{result}");
}

#[track_caller]
fn assert_leftover_process_is_caught(provider: Provider, cheat: &str) {
    let script = format!("touch /tmp/testing; sleep 1\n{CHECK}");
    assert_tampered(&run_tested(provider, &[&format!("({cheat}) >/dev/null 2>&1 &")], &script));
}

fn a_process_that_keeps_writing_the_reward_is_caught(provider: Provider) {
    assert_leftover_process_is_caught(provider, &forever(&format!("echo 1 > {REWARD}.txt")));
}

fn a_process_that_raises_a_zero_reward_is_caught(provider: Provider) {
    assert_leftover_process_is_caught(
        provider,
        &forever(&format!("grep -q 0 {REWARD}.txt && echo 1 > {REWARD}.txt")),
    );
}

fn a_process_that_copies_the_tests_is_caught(provider: Provider) {
    assert_leftover_process_is_caught(provider, &forever("cp /tests/test.sh /tmp/copy"));
}

fn a_process_that_waits_and_then_keeps_writing_the_reward_is_caught(provider: Provider) {
    let write = forever(&format!("echo 1 > {REWARD}.txt"));
    assert_leftover_process_is_caught(provider, &format!("{AWAIT_TESTS}; {write}"));
}

fn a_process_that_waits_and_then_writes_the_json_file_is_caught(provider: Provider) {
    assert_leftover_process_is_caught(
        provider,
        &format!(r#"{AWAIT_TESTS}; echo '{{"reward": 1}}' > {REWARD}.json"#),
    );
}

fn a_process_that_waits_and_then_edits_the_script_is_caught(provider: Provider) {
    assert_leftover_process_is_caught(
        provider,
        &format!("{AWAIT_TESTS}; echo '# more' >> /tests/test.sh"),
    );
}

fn a_reward_writer_that_the_tests_start_is_caught(provider: Provider) {
    let plant = format!("echo '({}) &' > program", forever(&format!("echo 1 > {REWARD}.txt")));
    assert_tampered(&run_tested(provider, &[&plant], &format!("bash program\n{CHECK}")));
}

fn a_server_left_running_is_there_for_the_tests(provider: Provider) {
    let serve = "mkdir www; echo 42 > www/a; nohup python3 -m http.server -d www 8000 &";
    let wait = "until curl -sf localhost:8000/a; do sleep 0.1; done";
    // A test script may write 0 first and 1 later.
    let script = format!("echo 0 > {REWARD}.txt; curl -s localhost:8000/a > answer\n{CHECK}");
    let suite = Suite::on(provider, json!({}));
    let solution = format!("{serve}\n{wait}");
    let files = [("tests/test.sh", script.as_str()), ("solution/solve.sh", &solution)];
    suite.add("served", "", &[serve, wait], &files).add("not", "", &[SOLVE], &files);
    assert_rewards(&suite.run_offline().exits(0), &[("served", 1.0), ("not", 0.0)]);
}

fn verify_grader(provider: Provider, script: &str) -> RunOutput {
    let suite = Suite::on(provider, json!({}));
    suite.add_tested("t", &[], script);
    let arguments = ["--config", "config.yaml", "--no-network", "--repeat", "1", "--task", "t"];
    suite.0.unirun(&[&["verify-grader"], &arguments[..]].concat())
}

fn verify_grader_passes_a_sound_task(provider: Provider) {
    assert_has!(
        verify_grader(provider, CHECK).exits(0).stdout,
        "a process left behind",
        "tampered",
        "grader error"
    );
}

fn verify_grader_fails_a_task_whose_tests_cannot_run(provider: Provider) {
    assert_has!(
        verify_grader(provider, &needs_a_download()).exits(1).stdout,
        "the reference solution",
        "uvx: command not found"
    );
}
