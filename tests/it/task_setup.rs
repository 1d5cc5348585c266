//! The `setup` key, which runs first in each new sandbox.

use crate::support::project::printed;
use crate::support::*;

on_providers!([local, native, native_image, docker] {
    setup_runs_first_in_every_new_or_reset_sandbox,
    a_service_lasts_through_grading,
});

fn setup_runs_first_in_every_new_or_reset_sandbox(provider: Provider) {
    let setup = "found=$(ls -A | wc -l); echo \"found $found files\" >>~/note";
    let script = "#!/bin/sh\necho \"{\\\"reward\\\": 1, \\\"note\\\": \\\"$(cat ~/note)\\\"}\"";
    let own = json!({"setup": setup, "files": {"given": ""}, "grader": grader(script)});
    let rows = ["a", "b"].map(|id| with(task(id, json!(["cat ~/note; ls"])), own.clone()));
    let project = Project::new(provider, json!({"setup": "false"}), &rows);
    let ran = project.run(&["--concurrency", "1"]).exits(0);
    for id in ["a", "b"] {
        assert_eq!(ran.observations(id), [printed("found 0 files\ngiven")]);
        assert_eq!(ran.result(id)["info"]["note"], "found 0 files");
    }
}

/// Answers each request in `~/request`, which names a file, with that file's content.
const SERVICE: &str = r#"mkfifo ~/request ~/reply
while read -r path <~/request; do cat "$path" >~/reply; done &"#;

fn a_service_lasts_through_grading(provider: Provider) {
    // The service opens one of the grader's files, which a process of the agent may not do.
    let script = r#"#!/bin/sh
        echo "$UNIRUN_GRADER/expected" >~/request
        [ "$(cat ~/reply)" = "$(cat answer)" ] && echo '{"reward": 1}'"#;
    let grader = with(grader(script), json!({"files": {"expected": "42"}}));
    let ask = "echo 42 >~/number; echo ~/number >~/request; cat ~/reply >answer";
    let row = |id: &str, grading, command| {
        with(task(id, json!([ask, command])), json!({"grading": grading, "grader": grader}))
    };
    let spy = "while :; do cat \"${TMPDIR:-/tmp}\"/*/expected; sleep 0.02; done >/dev/null 2>&1 &";
    let rows = [
        row("clean", "clean", "true"),
        row("in-place", "in_place", "true"),
        row("beside-a-leftover", "in_place", "sleep 600 &"),
        row("beside-a-spy", "in_place", spy),
    ];
    let project = Project::new(provider, json!({"setup": SERVICE}), &rows);
    let ran = project.run(&[]).exits(0);
    assert_eq!(ran.rewards(), [1.0, 1.0, 1.0, 0.0].map(Some));
    assert_eq!(ran.result("beside-a-spy")["info"]["tampered"], true);
}

#[test]
fn a_failed_setup_is_a_sandbox_error() {
    let row = with(task("a", json!([])), json!({"setup": "echo no database >&2; exit 3"}));
    let result = Project::local(&[row]).run(&[]).exits(3).result("a");
    assert_eq!((result.get("reward"), &result["error"]["kind"]), (None, &json!("sandbox")));
    assert_has!(result["error"]["message"], "can't run `setup`: exit code 3: no database");
}

#[test]
fn a_setup_that_fails_only_in_the_graders_sandbox_is_a_sandbox_error() {
    let project = Project::local(&[task("a", json!(["echo 42 > answer"]))]);
    let setup = format!("setup=mkdir {}", project.path("once").display());
    let result = project.run(&["--set", &setup]).exits(3).result("a");
    assert_eq!((result.get("reward"), &result["error"]["kind"]), (None, &json!("sandbox")));
}

#[test]
fn an_oversized_setup_is_rejected_before_the_run() {
    let row = with(task("a", json!([])), json!({"setup": "#".repeat(200_000)}));
    assert_has!(Project::local(&[row]).run(&[]).exits(2).stderr, "setup", "at most 120000 bytes");
}

#[test]
#[ignore = "needs Docker"]
fn setup_runs_in_an_image_without_bash() {
    let config = json!({"sandbox": {"image": "unirun-test:busybox"}, "setup": "echo 42 >/n"});
    let rows = [task("a", json!(["cp /n answer"]))];
    let project = Project::new(Provider::DockerWritable, config, &rows);
    assert_eq!(project.run(&[]).exits(0).rewards(), [Some(1.0)]);
}
