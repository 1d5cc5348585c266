//! `native` for an ordinary user of systemd.

use crate::setup::doctor::finding;
use crate::support::project::{printed, wrapped};
use crate::support::*;
use std::process::Command;

/// Runs the command in a new scope with these properties.
fn in_scope(project: &Project, properties: &[&str], command: &Command) -> RunOutput {
    super::require_test_vm();
    let mut prefix = vec!["systemd-run", "--quiet", "--user", "--scope"];
    prefix.extend(properties.iter().flat_map(|property| ["--property", property]));
    project.ran(wrapped(&prefix, command).output().unwrap())
}

#[test]
#[ignore = "needs the test machine"]
fn a_login_session_gets_cgroups_and_a_range_of_uids_for_an_image() {
    super::require_test_vm();
    let read = "cd /sys/fs/cgroup; cat memory.max pids.max cpu.max; touch /new; chown 7 /new; stat -c %u /new";
    let config = json!({"sandbox": {"cpus": 0.5, "memory_mb": 256, "pids": 99}});
    let rows = [task("t", json!([read, "echo 42 > /workspace/answer"]))];
    let project = Project::new(Provider::NativeImage, config, &rows);
    let ran = project.run(&[]).exits(0);
    assert_has!(ran.stderr, "limits: cgroup v2", "identity: subuid");
    assert_eq!(ran.observations("t")[0], printed("268435456\n99\n50000 100000\n7"));
    assert_eq!(ran.rewards(), [Some(1.0)]);
}

#[test]
#[ignore = "needs the test machine"]
fn an_oom_kill_does_not_stop_a_run_in_a_scope() {
    let hog = "head -c 200M /dev/zero | tail >/dev/null";
    let rows = [task("hog", json!([hog])), task("next", json!(["echo 42 > answer"]))];
    let config = json!({"sandbox": {"memory_mb": 32}, "run": {"concurrency": 1}});
    let (project, model) = (Project::new(Provider::Native, config, &rows), Model::obedient());
    let run = project.run_command(Some(&model), &[]);
    let ran = in_scope(&project, &["OOMPolicy=stop"], &run).exits(0);
    assert_has!(ran.stderr, "limits: cgroup v2");
    assert_has!(ran.observations("hog")[0], "the memory limit of 32 MB");
    assert_eq!(ran.rewards(), [Some(0.0), Some(1.0)]);
}

fn doctor_in_scope(properties: &[&str], concurrency: &str) -> RunOutput {
    let project = Project::new(Provider::Native, json!({}), &[]);
    let arguments = ["doctor", "--json", "--config", "config.yaml", "--concurrency", concurrency];
    let mut doctor = project.command(&arguments);
    doctor.env("DOCKER_HOST", format!("unix://{}", project.path("no.sock").display()));
    in_scope(&project, properties, &doctor)
}

#[test]
#[ignore = "needs the test machine"]
fn doctor_fails_if_the_scope_allows_too_few_processes() {
    let ran = doctor_in_scope(&["TasksMax=150"], "8").exits(1);
    assert_has!(finding(&ran, "cgroup processes", "failed"), "allows 150 processes");
}

#[test]
#[ignore = "needs the test machine"]
fn doctor_warns_if_episodes_within_their_limits_can_reach_the_scopes() {
    let ran = doctor_in_scope(&["TasksMax=150", "MemoryMax=1G"], "2").exits(0);
    assert_has!(finding(&ran, "cgroup processes", "warning"), "allows 150", "may use 2048");
    assert_has!(finding(&ran, "cgroup memory", "warning"), "allows 1024 MB", "may use 8192");
}
