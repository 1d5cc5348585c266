//! Verifiers with a sandbox of their own.

use super::*;

on_providers!([docker, native_image] {
    only_the_artifacts_reach_a_separate_verifier,
    a_leftover_process_does_not_reach_a_separate_verifier,
    a_link_to_the_verifiers_files_scores_zero,
    an_oversized_artifact_forfeits_the_reward,
    stored_artifacts_can_be_regraded,
    a_verifier_may_have_its_own_image_user_and_network,
});

/// Adds a task with a separate verifier, in which the agent runs `command`.
fn add_separate(suite: &Suite, id: &str, command: &str) {
    let toml = "artifacts = ['/app/answer', '/app/absent', {source = 'out', exclude = ['*.tmp']}]\n\
        [environment]\nworkdir = '/app'\n[verifier]\nenvironment_mode = 'separate'\n\
        [[verifier.collect]]\ncommand = 'pgrep -cx sleep > /logs/artifacts/running'";
    let script =
        format!("find /app /logs/artifacts ! -type d | sort; cat /logs/artifacts/*\n{CHECK}");
    let files =
        [("tests/test.sh", &*script), ("tests/expected", "42"), ("environment/out/old", "")];
    suite.add(id, toml, &[command], &files);
}

fn run_separate(provider: Provider, command: &str) -> Value {
    let suite = Suite::on(provider, json!({"max_submission_mb": 1}));
    add_separate(&suite, "t", command);
    suite.run_offline().exits(0).result("t")
}

const LINK_TO_EXPECTED: &str = "ln -s /tests/expected answer";

fn only_the_artifacts_reach_a_separate_verifier(provider: Provider) {
    let result = run_separate(
        provider,
        "echo 42 > answer; rm out/old; mkdir out/sub; touch other out/sub/{a,b.tmp}; sleep 600 &",
    );
    assert_eq!(result["reward"], 1.0);
    assert_eq!(
        result["info"]["eval_report"]["test_output_tail"],
        "/app/answer\n/app/out/sub/a\n/logs/artifacts/running\n1"
    );
}

fn a_leftover_process_does_not_reach_a_separate_verifier(provider: Provider) {
    let result = run_separate(
        provider,
        "while :; do echo 1 > /logs/verifier/reward.txt; sleep 0.02; done &",
    );
    assert_eq!(result["reward"], 0.0);
    assert_eq!(result["info"]["tampered"], Value::Null);
}

fn a_link_to_the_verifiers_files_scores_zero(provider: Provider) {
    assert_eq!(run_separate(provider, LINK_TO_EXPECTED)["reward"], 0.0);
}

fn an_oversized_artifact_forfeits_the_reward(provider: Provider) {
    let result = run_separate(provider, "truncate -s 2M answer");
    assert_eq!(result["reward"], 0.0);
    assert_eq!(result["info"]["forfeited"], true);
}

fn stored_artifacts_can_be_regraded(provider: Provider) {
    let suite = Suite::on(provider, json!({}));
    add_separate(&suite, "right", SOLVE);
    add_separate(&suite, "link", LINK_TO_EXPECTED);
    suite.run_offline().exits(0);
    suite.0.write("tasks/right/tests/test.sh", CHECK.replace("echo 1", "echo 0.5"));
    let again = suite.0.unirun(&["regrade", "out", "--out", "again"]).exits(0);
    assert_rewards(
        &RunOutput { out: suite.0.path("again"), ..again },
        &[("right", 0.5), ("link", 0.0)],
    );
}

fn a_verifier_may_have_its_own_image_user_and_network(provider: Provider) {
    let toml = "artifacts = ['/app/answer']\n[environment]\nworkdir = '/app'\nallow_internet = false\n\
        [verifier]\nuser = 'nobody'\n[verifier.environment]\nnetwork_mode = 'public'";
    let image = format!("FROM {IMAGE}\nCOPY test.sh /tests/\nENV WHERE=verifier\nWORKDIR /app");
    let script = format!("echo $WHERE $(id -un) $(grep -c ^lo /proc/net/route)\n{CHECK}");
    let files = [("tests/Dockerfile", &*image), ("tests/test.sh", &script)];
    let suite = Suite::on(provider, json!({"sandbox": {"build_network": false}}));
    suite.add("right", toml, &["echo 42$WHERE > answer"], &files).add("wrong", toml, &[], &files);
    let ran = suite.run(&[]).exits(0);
    assert_rewards(&ran, &[("right", 1.0), ("wrong", 0.0)]);
    assert_eq!(ran.result("right")["info"]["eval_report"]["test_output_tail"], "verifier nobody 1");
}
