//! `/logs/agent`, as the verifier and the run directory get it.

use super::*;

/// Gives 1 if the trajectory's first tool call is the command that the agent really ran.
const CHECK_TRAJECTORY: &str = r#"python3 -c "
import json
steps = json.load(open('/logs/agent/trajectory.json'))['steps']
print(int('marker' in steps[1]['tool_calls'][0]['arguments']['command']))" > /logs/verifier/reward.txt"#;

#[test]
#[ignore = "needs Docker"]
fn the_verifier_reads_the_trajectory_and_not_the_agents_file() {
    let suite = Suite::new(json!({}));
    let forge = "mkdir /logs/agent/trajectory.json # marker";
    let ran = suite.add_tested("t", &[forge], CHECK_TRAJECTORY).run_offline().exits(0);
    assert_rewards(&ran, &[("t", 1.0)]);
}

#[test]
#[ignore = "needs Docker"]
fn a_separate_verifier_gets_the_trajectory_if_the_artifacts_name_it() {
    let suite = Suite::new(json!({}));
    let toml =
        "artifacts = ['/logs/agent/trajectory.json']\n[verifier]\nenvironment_mode = 'separate'";
    suite.add("t", toml, &["echo marker"], &[("tests/test.sh", CHECK_TRAJECTORY)]);
    assert_rewards(&suite.run_offline().exits(0), &[("t", 1.0)]);
}

#[test]
#[ignore = "needs Docker"]
fn what_the_agent_logs_is_stored() {
    let suite = Suite::new(json!({}));
    let ran = suite.add_tested("t", &[SOLVE, "echo noted > /logs/agent/note"], CHECK).run_offline();
    let archive = std::fs::read(ran.episode("t").join("artifacts/agent-logs.tar")).unwrap();
    let files = unirun::internals::from_tar(&archive).unwrap();
    assert_eq!(files["note"], unirun::sandbox::Entry::file("noted\n"));
}
