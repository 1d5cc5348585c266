//! Verifiers with a sandbox of their own.

use super::*;

#[test]
#[ignore = "needs Docker"]
fn only_the_artifacts_reach_a_separate_verifier() {
    let toml = "artifacts = ['/app/answer', '/app/absent', {source = 'out', exclude = ['*.tmp']}]\n\
        [environment]\nworkdir = '/app'\n[verifier]\nenvironment_mode = 'separate'\n\
        [[verifier.collect]]\ncommand = 'pgrep -cx sleep > /logs/artifacts/running'";
    let script =
        format!("find /app /logs/artifacts ! -type d | sort; cat /logs/artifacts/*\n{CHECK}");
    let files =
        [("tests/test.sh", &*script), ("tests/expected", "42"), ("environment/out/old", "")];
    let work =
        "echo 42 > answer; rm out/old; mkdir out/sub; touch other out/sub/{a,b.tmp}; sleep 600 &";
    let suite = Suite::new(json!({"max_submission_mb": 1}));
    suite
        .add("right", toml, &[work], &files)
        .add(
            "loop",
            toml,
            &["while :; do echo 1 > /logs/verifier/reward.txt; sleep 0.02; done &"],
            &files,
        )
        .add("link", toml, &["ln -s /tests/expected answer"], &files)
        .add("large", toml, &["truncate -s 2M answer"], &files);
    let ran = suite.run_offline().exits(0);

    assert_rewards(&ran, &[("right", 1.0), ("loop", 0.0), ("link", 0.0), ("large", 0.0)]);
    assert_eq!(
        ran.result("right")["info"]["eval_report"]["test_output_tail"],
        "/app/answer\n/app/out/sub/a\n/logs/artifacts/running\n1"
    );
    assert_eq!(ran.result("loop")["info"]["tampered"], Value::Null);
    assert_eq!(ran.result("large")["info"]["forfeited"], true);

    suite.0.write("tasks/right/tests/test.sh", CHECK.replace("echo 1", "echo 0.5"));
    let again = suite.0.unirun(&["regrade", "out", "--out", "again"]).exits(0);
    assert_rewards(
        &RunOutput { out: suite.0.path("again"), ..again },
        &[("right", 0.5), ("link", 0.0)],
    );
}

#[test]
#[ignore = "needs Docker"]
fn a_verifier_may_have_its_own_image_user_and_network() {
    let toml = "artifacts = ['/app/answer']\n[environment]\nworkdir = '/app'\nallow_internet = false\n\
        [verifier]\nuser = 'nobody'\n[verifier.environment]\nnetwork_mode = 'public'";
    let image = format!("FROM {IMAGE}\nCOPY test.sh /tests/\nENV WHERE=verifier\nWORKDIR /app");
    let script = format!("echo $WHERE $(id -un) $(grep -c eth /proc/net/dev)\n{CHECK}");
    let files = [("tests/Dockerfile", &*image), ("tests/test.sh", &script)];
    let suite = Suite::new(json!({"sandbox": {"build_network": false}}));
    suite.add("right", toml, &["echo 42$WHERE > answer"], &files).add("wrong", toml, &[], &files);
    let ran = suite.run(&[]).exits(0);
    assert_rewards(&ran, &[("right", 1.0), ("wrong", 0.0)]);
    assert_eq!(ran.result("right")["info"]["eval_report"]["test_output_tail"], "verifier nobody 1");
}
