//! `/logs/agent`, as the verifier and the run directory get it.

use super::*;

on_providers!([docker, native_image] {
    the_verifier_reads_the_trajectory_and_not_the_agents_file,
    a_separate_verifier_gets_the_trajectory_if_the_artifacts_name_it,
    what_the_agent_logs_is_stored,
});

/// Gives 1 if the trajectory's first tool call is the command that the agent really ran.
const CHECK_TRAJECTORY: &str = r#"python3 -c "
import json
steps = json.load(open('/logs/agent/trajectory.json'))['steps']
print(int('marker' in steps[1]['tool_calls'][0]['arguments']['command']))" > /logs/verifier/reward.txt"#;

fn the_verifier_reads_the_trajectory_and_not_the_agents_file(provider: Provider) {
    let suite = Suite::on(provider, json!({}));
    let forge = "mkdir /logs/agent/trajectory.json # marker";
    let ran = suite.add_tested("t", &[forge], CHECK_TRAJECTORY).run_offline().exits(0);
    assert_rewards(&ran, &[("t", 1.0)]);
}

fn a_separate_verifier_gets_the_trajectory_if_the_artifacts_name_it(provider: Provider) {
    let suite = Suite::on(provider, json!({}));
    let toml =
        "artifacts = ['/logs/agent/trajectory.json']\n[verifier]\nenvironment_mode = 'separate'";
    suite.add("t", toml, &["echo marker"], &[("tests/test.sh", CHECK_TRAJECTORY)]);
    assert_rewards(&suite.run_offline().exits(0), &[("t", 1.0)]);
}

fn what_the_agent_logs_is_stored(provider: Provider) {
    let suite = Suite::on(provider, json!({}));
    let ran = suite.add_tested("t", &[SOLVE, "echo noted > /logs/agent/note"], CHECK).run_offline();
    let archive = std::fs::read(ran.episode("t").join("artifacts/agent-logs.tar")).unwrap();
    let files = unirun::internals::from_tar(&archive).unwrap();
    assert_eq!(files["note"], unirun::sandbox::Entry::file("noted\n"));
}
