//! What the runner lets through.

use super::*;

const PRIVATE_HOSTS: [&str; 8] = [
    "mirror.test",
    "metadata.test",
    "loopback.test",
    "own.test",
    "mapped.test",
    "10.9.0.1",
    "169.254.169.254",
    "198.51.100.7",
];

fn run(sandbox: Value, script: &str) -> Online {
    Online::run(Provider::Native, sandbox, script)
}

fn true_reaches_public_hosts_and_nothing_private(provider: Provider) {
    let script = fetch(&[&["other.test", "203.0.113.10"][..], &PRIVATE_HOSTS].concat());
    let online = Online::run(provider, json!({"network": true}), &script);
    assert_eq!(online.output(), format!("hello\nhello{}", "\nfailed".repeat(PRIVATE_HOSTS.len())));
    assert_eq!(online.seen["addresses"], json!(["203.0.113.10", "203.0.113.10"]));
    assert_eq!(online.network_info()["refused"].as_array().unwrap().len(), PRIVATE_HOSTS.len());
    assert_eq!(online.ran.stderr.matches("`sandbox.allow_private`").count(), 1);
    assert_has!(online.ran.stderr, "mirror.test, because 10.9.0.1");
}

#[test]
#[ignore = "needs root"]
fn true_on_native_reaches_nothing_private() {
    true_reaches_public_hosts_and_nothing_private(Provider::Native);
}

#[test]
#[ignore = "needs Docker"]
fn true_on_docker_reaches_nothing_private() {
    true_reaches_public_hosts_and_nothing_private(Provider::Docker);
}

#[test]
#[ignore = "needs root"]
fn listing_a_private_host_does_not_open_it() {
    let online = run(allow(&PRIVATE_HOSTS), &fetch(&PRIVATE_HOSTS));
    assert_eq!(online.output(), ["failed"; PRIVATE_HOSTS.len()].join("\n"));
    assert_eq!(online.seen["addresses"], json!([]));
}

#[test]
#[ignore = "needs root"]
fn allow_private_opens_only_its_ranges_and_only_for_listed_hosts() {
    let sandbox = allow(&["mirror.test", "metadata.test"]);
    let sandbox = with(sandbox, json!({"allow_private": ["10.9.0.0/16"]}));
    let online = run(sandbox, &fetch(&["mirror.test", "metadata.test", "10.9.0.1"]));
    assert_eq!(online.output(), "hello\nfailed\nfailed");
}

#[test]
#[ignore = "needs root"]
fn a_listed_range_is_reached_by_address() {
    let online = run(allow(&["203.0.113.8/29"]), &fetch(&["https://203.0.113.10", "203.0.113.16"]));
    assert_eq!(online.output(), "hello\nfailed");
}

#[test]
#[ignore = "needs root"]
fn a_name_that_is_not_listed_is_never_looked_up() {
    let script = fetch(&["secret.other.test", "secret.allowed.test", "cdn.test", "allowed.test"]);
    let online = run(allow(&["allowed.test", "*.cdn.test"]), &script);
    assert_eq!(online.output(), "failed\nfailed\nfailed\nhello");
    let names = online.seen["names"].as_array().unwrap();
    assert!(!names.is_empty() && names.iter().all(|name| name == "allowed.test"), "{names:?}");
}

#[test]
#[ignore = "needs root"]
fn tls_cannot_ask_a_listed_host_for_another() {
    let script = "curl -fsk --connect-to ::allowed.test: https://other.test/hello || echo failed";
    let online = run(allow(&["allowed.test"]), script);
    assert_eq!(online.output(), "failed");
    assert_eq!(online.network_info()["refused"], json!(["other.test"]));
}

#[test]
#[ignore = "needs root"]
fn a_missing_host_and_a_closed_port_are_unreachable() {
    let online = run(json!({"network": true}), &fetch(&["missing.test", "other.test:81"]));
    let expected =
        json!({"reached": [], "refused": [], "unreachable": ["missing.test", "other.test"]});
    assert_eq!(online.network_info(), expected);
}

#[test]
#[ignore = "needs root"]
fn the_runners_proxy_gets_only_what_passed_the_checks() {
    let hosts =
        ["https://proxy-only.test", "allowed.test", "mirror.test", "db.internal", "10.9.0.1"];
    let project = project_running(Provider::Native, json!({"network": true}), &fetch(&hosts));
    let env = [("HTTPS_PROXY", "http://me:pw@127.0.0.1:3128"), ("NO_PROXY", "allowed.test")];
    let online = Online::run_project(project, &env);
    assert_eq!(online.output(), "hello\nhello\nfailed\nfailed\nfailed");
    let request = [
        "CONNECT proxy-only.test:443 HTTP/1.1",
        "Host: proxy-only.test:443",
        "Proxy-Authorization: Basic bWU6cHc=",
    ];
    assert_eq!(online.seen["proxied"], json!([request]));
}

#[test]
#[ignore = "needs root"]
fn the_grader_has_its_own_list_and_its_own_log() {
    let script = fetch(&["allowed.test", "other.test"]);
    let row = json!({
        "id": "t", "prompt": "p", "grading": "clean", "grading_network": {"allow": ["other.test"]},
        "grader": grader(&format!("#!/bin/sh\n{script} >&2\necho '{{\"reward\": 1}}'")),
    });
    let project = project_running(Provider::Native, json!({}), &script);
    project.write_rows(&[with(row, json!({"sandbox": allow(&["allowed.test"])}))]);
    let expected = json!({
        "reached": ["allowed.test"], "refused": ["other.test"],
        "grader": {"reached": ["other.test"], "refused": ["allowed.test"]},
    });
    assert_eq!(Online::run_project(project, &[]).network_info(), expected);
}
