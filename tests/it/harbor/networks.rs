//! Allow-lists, and networks that change between phases. Every server is the test's own.

use super::*;
use crate::network::Online;

on_providers!([docker, native_image, kubernetes] {
    each_phase_has_its_own_network,
    an_offline_environment_can_have_an_online_verifier,
    a_narrower_network_ends_connections_and_forgets_names,
});

/// Rules that do not depend on the provider.
mod rules {
    use super::*;

    on_providers!([native_image] {
        a_separate_verifier_starts_with_its_environments_network,
        the_control_has_the_same_networks,
        a_task_stays_within_the_operators_list,
        no_network_covers_every_phase,
        a_task_cannot_list_a_private_address,
    });
}

/// Prints the hosts that answer, and then a full stop.
pub const REACH: &str = "for host in allowed.test other.test files.cdn.test mirror.test; do \
    curl -fs http://$host/hello > /dev/null && printf '%s ' $host; done; echo .";

pub fn listing(hosts: &str) -> String {
    format!("network_mode = 'allowlist'\nallowed_hosts = {hosts}")
}

/// Runs a task whose agent is a bash script, and returns its result.
fn run_online(
    provider: Provider,
    config: Value,
    toml: &str,
    agent: &str,
    files: &[(&str, &str)],
) -> Value {
    let agent = json!({"name": "command", "command": ["bash", "-c", agent]});
    let suite = Suite::on(provider, with(json!({"agent": agent}), config));
    suite.add("t", toml, &[], files);
    Online::run_project(suite.0, &[]).ran.result("t")
}

/// What the health check, the agent, the collect hook and the tests reach, in that order.
fn reached(
    provider: Provider,
    config: Value,
    [environment, agent, verifier]: [&str; 3],
) -> (String, Value) {
    let note = format!("({REACH}) >> /logs/artifacts/reached");
    let toml = format!(
        "[environment]\n{environment}\nhealthcheck.command = '''{note}'''\n[agent]\n{agent}\n\
         [verifier]\ncollect = [{{command = '''{note}'''}}]\n{verifier}"
    );
    let script = format!("{note}; cat /logs/artifacts/reached; echo 1 > /logs/verifier/reward.txt");
    let mut result = run_online(provider, config, &toml, &note, &[("tests/test.sh", &script)]);
    let printed = result["info"]["eval_report"]["test_output_tail"].as_str().unwrap();
    (printed.replace('\n', " "), result["info"]["network"].take())
}

const OFFLINE: &str = "network_mode = 'no-network'";
const PUBLIC: &str = "network_mode = 'public'";

fn each_phase_has_its_own_network(provider: Provider) {
    let tables =
        [&*listing("['Allowed.test.', '2001:db8::/32']"), OFFLINE, &listing("['*.cdn.test']")];
    let (reached, log) = reached(provider, json!({}), tables);
    assert_eq!(reached, "allowed.test . . allowed.test . files.cdn.test .");
    assert_eq!(log["grader"]["reached"], json!(["files.cdn.test"]));
}

fn an_offline_environment_can_have_an_online_verifier(provider: Provider) {
    let (reached, _) = reached(provider, json!({}), [OFFLINE, "", PUBLIC]);
    assert_eq!(reached, ". . . allowed.test other.test files.cdn.test .");
}

fn a_separate_verifier_starts_with_its_environments_network(provider: Provider) {
    let verifier = format!("environment_mode = 'separate'\n{}", listing("['other.test']"));
    let start = format!("({REACH}) > /tmp/at-start");
    let toml = format!(
        "[environment]\n{}\nhealthcheck.command = '''{start}'''\n[verifier]\n{verifier}",
        listing("['allowed.test']")
    );
    let script = format!("cat /tmp/at-start; {REACH}; echo 1 > /logs/verifier/reward.txt");
    let result = run_online(provider, json!({}), &toml, "true", &[("tests/test.sh", &script)]);
    assert_eq!(result["info"]["eval_report"]["test_output_tail"], "allowed.test .\nother.test .");
}

fn a_task_stays_within_the_operators_list(provider: Provider) {
    let config =
        json!({"sandbox": {"network": {"allow": ["allowed.test"]}}, "grading_network": true});
    let (reached, _) = reached(provider, config, [OFFLINE, &listing("['other.test']"), PUBLIC]);
    assert_eq!(reached, ". . . allowed.test .");
}

fn no_network_covers_every_phase(provider: Provider) {
    let suite = Suite::on(provider, json!({}));
    let toml = format!("[environment]\n{OFFLINE}\n[agent]\n{PUBLIC}\n[verifier]\n{PUBLIC}");
    // A sandbox that the runner relays for has a route.
    let script = "echo $((1 - $(grep -c ^lo /proc/net/route))) > /logs/verifier/reward.txt";
    let ran = suite.add("t", &toml, &[], &[("tests/test.sh", script)]).run_offline().exits(0);
    assert_rewards(&ran, &[("t", 1.0)]);
    assert_has!(ran.stderr, "gets none under --no-network");
}

fn a_task_cannot_list_a_private_address(provider: Provider) {
    let agent = listing("['mirror.test', '10.0.0.0/8']");
    let (reached, log) = reached(provider, json!({}), [OFFLINE, &agent, ""]);
    assert_eq!(reached, ". . . .");
    assert_eq!(log["reached"], json!([]));
}

/// Holds a connection to the echo server from before the agent starts.
const HOLD: &str = r#"
import pathlib, socket
address = socket.gethostbyname("other.test")
held = socket.create_connection((address, 7))
assert held.recv(6) == b"ready\n"
pathlib.Path("/tmp/address").write_text(address)
try:
    held.recv(1)
except ConnectionResetError:
    pathlib.Path("/tmp/ended").write_text("reset")
"#;

fn a_narrower_network_ends_connections_and_forgets_names(provider: Provider) {
    let toml = format!(
        "[environment]\nworkdir = '/app'\nhealthcheck.command = '''python3 hold.py &> /dev/null &\n\
         until [ -s /tmp/address ]; do sleep 0.05; done'''\n[agent]\ntimeout_sec = 60\n{}",
        listing("['allowed.test']")
    );
    let agent = "until [ -s /tmp/ended ]; do sleep 0.05; done; cat /tmp/ended; echo
        curl -fs http://$(cat /tmp/address)/hello || echo refused; echo 42 > answer";
    let result = run_online(provider, json!({}), &toml, agent, &[("environment/hold.py", HOLD)]);
    assert_eq!(result["agent_output"], "reset\nrefused");
}

fn the_control_has_the_same_networks(provider: Provider) {
    let toml = format!(
        "[environment]\n{OFFLINE}\n[agent]\n{}\n[verifier]\n{}",
        listing("['allowed.test']"),
        listing("['other.test']")
    );
    let script = format!("curl -fs http://other.test/hello || rm answer\n{CHECK}");
    let solution = format!("curl -fs http://allowed.test/hello && {SOLVE}");
    let files = [("tests/test.sh", &*script), ("solution/solve.sh", &solution)];
    assert_eq!(run_online(provider, json!({}), &toml, "true", &files)["reward"], 0.0);
}
