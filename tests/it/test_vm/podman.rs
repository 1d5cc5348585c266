//! What is particular to Podman. `DOCKER_HOST` names its socket.

use crate::reuse::{assert_nothing_survived, project_leaving};
use crate::support::project::printed;
use crate::support::*;
use std::process::Command;

fn project(config: Value, rows: &[Value]) -> Project {
    super::require_test_vm();
    assert_has!(std::env::var("DOCKER_HOST").unwrap(), "podman");
    Project::new(Provider::Docker, config, rows)
}

#[test]
#[ignore = "needs the test machine"]
fn the_default_sandbox_is_read_only_and_reused_and_removed() {
    let steps = json!([
        "touch /x /run/x /var/tmp/x 2>&1 | grep -c Read-only; echo 42 > answer",
        "cut -d' ' -f22 /proc/1/stat"
    ]);
    let config = json!({"run": {"concurrency": 1, "spare_sandboxes": 0}});
    let project = project(config, &[task("first", steps.clone()), task("next", steps)]);
    let ran = project.run(&[]).exits(0);
    assert_eq!(ran.observations("first")[0], printed("3"));
    // Both saw a guest with the same start time.
    assert_eq!(ran.observations("next"), ran.observations("first"));
    assert_eq!(ran.rewards(), [Some(1.0); 2]);
    assert!(project.containers().is_empty());
}

#[test]
#[ignore = "needs the test machine"]
fn a_sandbox_with_an_unexpected_writable_mount_is_not_reused() {
    super::require_test_vm();
    let project = project_leaving(Provider::Docker, "touch /extra/left", "ls /extra/left");
    project.write("containers.conf", "[containers]\nmounts = ['type=tmpfs,destination=/extra']");
    let host = format!("unix://{}", project.path("podman.sock").display());
    let mut service = Command::new("podman");
    service.args(["system", "service", "--time=0", &host]);
    let mut service =
        service.env("CONTAINERS_CONF_OVERRIDE", project.path("containers.conf")).spawn().unwrap();
    eventually("Podman listens", || project.path("podman.sock").exists());
    let model = Model::obedient();
    let output = project.run_command(Some(&model), &[]).env("DOCKER_HOST", host).output();
    service.kill().and_then(|()| service.wait()).unwrap();
    assert_nothing_survived(project.ran(output.unwrap()));
}

#[test]
#[ignore = "needs the test machine"]
fn a_sandbox_with_a_network_reaches_an_allowed_server() {
    let server = Model::obedient();
    let port = server.url.split([':', '/']).nth(4).unwrap();
    let request = format!(
        "exec 5<>/dev/tcp/test-vm/{port} && printf 'GET / HTTP/1.0\\r\\n\\r\\n' >&5 && head -c 5 <&5"
    );
    let sandbox = json!({"network": true, "allow_private": ["127.0.0.1"]});
    let config = json!({"sandbox": sandbox, "grading": "in_place"});
    let project = project(config, &[task("t", json!([request]))]);
    assert_eq!(project.run(&[]).exits(0).observations("t"), [printed("HTTP/")]);
}

/// Builds an image, and returns whether its `RUN` had an interface other than loopback.
fn build_has_network(build_network: bool) -> bool {
    let sandbox = json!({"dockerfile": "image/Dockerfile", "build_network": build_network, "read_only": false});
    let config = json!({"sandbox": sandbox, "grading": "in_place"});
    let project = project(config, &[task("t", json!(["cat /namespace", "grep -vc lo: /devices"]))]);
    let record = "readlink /proc/self/ns/net > /namespace; tail -n +3 /proc/net/dev > /devices";
    project.write("image/Dockerfile", format!("FROM {IMAGE}\nRUN {record} # {build_network}"));
    let seen = project.run(&[]).exits(0).observations("t");
    let hosts = std::fs::read_link("/proc/self/ns/net").unwrap().display().to_string();
    assert!(seen[0].contains("net:[") && !seen[0].contains(&hosts), "{seen:?}");
    !seen[1].ends_with("\n0")
}

#[test]
#[ignore = "needs the test machine"]
fn a_build_has_a_network_namespace_of_its_own() {
    assert!(build_has_network(true));
}

#[test]
#[ignore = "needs the test machine"]
fn a_build_without_a_network_has_only_loopback() {
    assert!(!build_has_network(false));
}
