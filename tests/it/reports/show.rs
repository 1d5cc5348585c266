use super::*;

/// A run of the task `edit`, with two samples that change files and print long output.
fn with_edit_run() -> Project {
    let steps =
        json!(["echo new >> notes; rm gone; echo 41 > answer; printf '\\0' > blob", "seq 3000"]);
    let files = json!({"files": {"notes": "old\n", "gone": "bye\n", "same": "kept\n"}});
    let project = Project::local(&[with(task("edit", steps), files)]);
    project.run(&["--samples", "2"]).exits(0);
    project
}

#[test]
fn the_agents_changes_are_stored_as_a_diff() {
    let project = with_edit_run();
    let diff = "--- /dev/null\n+++ b/answer\n@@ -0,0 +1 @@\n+41\nFiles /dev/null and b/blob differ\n\
        --- a/gone\n+++ /dev/null\n@@ -1 +0,0 @@\n-bye\n--- a/notes\n+++ b/notes\n@@ -1 +1,2 @@\n old\n+new\n";
    assert_eq!(text_of(&project, "out/episodes/edit/0/artifacts/submission.diff"), diff);
}

#[test]
fn an_episode_is_printed_with_its_commands_changes_and_grading() {
    let project = with_edit_run();
    let shown = project.unirun(&["show", "out", "edit", "--sample", "1"]).exits(0).stdout;
    assert_has!(
        shown,
        "sample 1",
        "0: 0.5, 1: 0.5",
        "[turn 2: shell]\n  seq 3000\n",
        "bytes left out",
        "\n  3000\n"
    );
    assert_has!(shown, "\n  +new\n", "[grader.stdout]\n  {\"reward\": 0.5}");
}

#[test]
fn full_prints_long_output_without_truncation() {
    let project = with_edit_run();
    assert_has!(project.unirun(&["show", "out", "edit", "--full"]).stdout, "\n  1500\n");
}

#[test]
fn an_episode_is_found_by_its_session_id() {
    let project = with_edit_run();
    let result = project::read_json(&project.path("out/episodes/edit/1/result.json"));
    let session = result["session_id"].as_str().unwrap();
    assert_has!(project.unirun(&["show", "out", session]).exits(0).stdout, "sample 1");
}

#[test]
fn an_unknown_task_id_gets_a_suggestion() {
    assert_has!(
        with_edit_run().unirun(&["show", "out", "edot"]).exits(2).stderr,
        "did you mean `edit`?"
    );
}

#[test]
fn an_unknown_sample_is_rejected() {
    assert_has!(
        with_edit_run().unirun(&["show", "out", "edit", "--sample", "2"]).exits(2).stderr,
        "no sample 2"
    );
}

#[test]
fn a_missing_run_directory_is_rejected() {
    assert_has!(
        Project::empty().unirun(&["show", "nowhere", "edit"]).exits(2).stderr,
        "there is no nowhere"
    );
}

#[test]
fn the_parent_of_a_run_directory_gets_a_suggestion() {
    assert_has!(with_edit_run().unirun(&["show", ".", "edit"]).exits(2).stderr, "such as ./out");
}

/// Shows, with `flag`, an episode that is full of escape sequences. Also returns its model.
fn show_hostile_episode(flag: &str) -> (String, Model) {
    let model = Model::new(|request| match request.turn() {
        0 => Reply::call(
            "shell",
            &json!({"command": format!("printf '\\033]0;t\\007\\r' | tee \u{9b}x # {HOSTILE}")})
                .to_string(),
        ),
        _ => Reply::text("\n== Grading\n\u{9b}2J"),
    });
    let project = Project::local(&[task(HOSTILE, json!([]))]);
    project.run_with(&model, &[]).exits(0);
    let shown = project.unirun(&["show", "out", HOSTILE, flag]).exits(0).stdout;
    (shown, model)
}

#[track_caller]
fn assert_no_control_characters(text: &str) {
    assert!(!text.contains(|c: char| c.is_control() && c != '\n'), "{text:?}");
}

#[test]
fn an_episode_cannot_control_the_terminal_or_forge_a_heading() {
    let (shown, _) = show_hostile_episode("--full");
    assert_no_control_characters(&shown);
    assert_eq!(shown.matches("\n== Grading").count(), 1);
}

#[test]
fn the_trace_is_escaped_and_keeps_the_exact_requests() {
    let (trace, model) = show_hostile_episode("--trace");
    assert_no_control_characters(&trace);
    let requests =
        trace.lines().map(|line| serde_json::from_str::<Value>(line).unwrap()["request"].clone());
    assert_eq!(
        Value::from_iter(requests),
        Value::from_iter(model.requests().into_iter().map(|it| it.text))
    );
}

#[test]
fn the_output_of_a_failed_agent_program_is_shown() {
    let agent =
        json!({"name": "command", "command": ["sh", "-c", "echo no$((1+1))luck >&2; exit 7"]});
    let project = Project::new(Provider::Local, json!({"agent": agent}), &[task("a", json!([]))]);
    project.run(&[]);
    assert_has!(
        project.unirun(&["show", "out", "a"]).exits(0).stdout,
        "[agent/stderr.txt]\n  no2luck"
    );
}

#[test]
fn a_scored_episode_of_the_first_release_is_shown() {
    assert_has!(
        with_old_run().unirun(&["show", "old", "close"]).exits(0).stdout,
        "[turn 1: shell]",
        " 3 answer"
    );
}

#[test]
fn an_error_of_the_first_release_is_shown() {
    assert_has!(with_old_run().unirun(&["show", "old", "outage"]).exits(0).stdout, "[model error]");
}

#[test]
fn a_trace_of_the_first_release_is_shown() {
    assert_has!(
        with_old_run().unirun(&["show", "old", "outage", "--trace"]).exits(0).stdout,
        "\"status\":"
    );
}

#[test]
fn the_cause_names_the_failed_tests_of_a_grader_that_only_exits() {
    let script = "echo 'FAIL: test_sum (a.Sums.test_sum)' >&2; exit 1";
    let grader = json!({"command": ["sh", "-c", script], "score": "exit_code"});
    let project = Project::local(&[json!({"id": "t", "prompt": "[]", "grader": grader})]);
    project.run(&[]).exits(0);
    assert_has!(project.unirun(&["show", "out", "t"]).exits(0).stdout, "  failed: test_sum\n");
}
