use super::*;

#[test]
fn an_episode_is_printed_with_its_commands_changes_and_grading() {
    let steps =
        json!(["echo new >> notes; rm gone; echo 41 > answer; printf '\\0' > blob", "seq 3000"]);
    let files = json!({"files": {"notes": "old\n", "gone": "bye\n", "same": "kept\n"}});
    let project = Project::local(&[with(task("edit", steps), files)]);
    let ran = project.run(&["--samples", "2"]).exits(0);
    let diff = "--- /dev/null\n+++ b/answer\n@@ -0,0 +1 @@\n+41\nFiles /dev/null and b/blob differ\n\
        --- a/gone\n+++ /dev/null\n@@ -1 +0,0 @@\n-bye\n--- a/notes\n+++ b/notes\n@@ -1 +1,2 @@\n old\n+new\n";
    assert_eq!(text_of(&project, "out/episodes/edit/0/artifacts/submission.diff"), diff);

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
    assert_has!(project.unirun(&["show", "out", "edit", "--full"]).stdout, "\n  1500\n");
    let session = ran.results()[1]["session_id"].as_str().unwrap().to_string();
    assert_has!(project.unirun(&["show", "out", &session]).exits(0).stdout, "sample 1");

    assert_has!(project.unirun(&["show", "out", "edot"]).exits(2).stderr, "did you mean `edit`?");
    assert_has!(
        project.unirun(&["show", "out", "edit", "--sample", "2"]).exits(2).stderr,
        "no sample 2"
    );
    assert_has!(
        project.unirun(&["show", "nowhere", "edit"]).exits(2).stderr,
        "there is no nowhere"
    );
}

#[test]
fn the_trace_is_exact_and_nothing_acts_on_the_terminal() {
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
    let [shown, trace] = ["--full", "--trace"]
        .map(|flag| project.unirun(&["show", "out", HOSTILE, flag]).exits(0).stdout);
    for printed in [&shown, &trace] {
        assert!(!printed.contains(|c: char| c.is_control() && c != '\n'), "{printed:?}");
    }
    assert_eq!(shown.matches("\n== Grading").count(), 1);
    let requests =
        trace.lines().map(|line| serde_json::from_str::<Value>(line).unwrap()["request"].clone());
    assert_eq!(
        Value::from_iter(requests),
        Value::from_iter(model.requests().into_iter().map(|it| it.text))
    );
}

#[test]
fn a_program_that_failed_has_its_output_shown() {
    let agent =
        json!({"name": "command", "command": ["sh", "-c", "echo no$((1+1))luck >&2; exit 7"]});
    let project = Project::new(Provider::Local, json!({"agent": agent}), &[task("a", json!([]))]);
    project.run(&[]);
    assert_has!(
        project.unirun(&["show", "out", "a"]).exits(0).stdout,
        "[agent/stderr.txt]\n  no2luck"
    );
    assert_has!(project.unirun(&["show", ".", "a"]).exits(2).stderr, "such as ./out");
}

#[test]
fn episodes_of_the_first_release_are_shown() {
    let project = with_old_run();
    assert_has!(
        project.unirun(&["show", "old", "close"]).exits(0).stdout,
        "[turn 1: shell]",
        " 3 answer"
    );
    assert_has!(project.unirun(&["show", "old", "outage"]).exits(0).stdout, "[model error]");
    assert_has!(
        project.unirun(&["show", "old", "outage", "--trace"]).exits(0).stdout,
        "\"status\":"
    );
}
