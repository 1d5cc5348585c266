//! `doctor`.

use crate::support::*;
use std::io::{Read, Write};
use std::os::unix::net::UnixListener;

/// Runs `doctor`, with the project's `docker.sock` as the Docker daemon.
fn doctor(project: &Project, arguments: &[&str]) -> RunOutput {
    let mut command = project.command(&["doctor", "--json", "--config", "config.yaml"]);
    let host = format!("unix://{}", project.path("docker.sock").display());
    project.ran(command.args(arguments).env("DOCKER_HOST", host).output().unwrap())
}

#[track_caller]
pub fn finding(ran: &RunOutput, check: &str, status: &str) -> Value {
    let checks = ran.json()["checks"].as_array().unwrap().clone();
    let found = checks.into_iter().find(|it| it["check"] == check).unwrap();
    assert_eq!(found["status"], status, "{found}");
    assert_eq!(found["advice"].is_string(), matches!(status, "warning" | "failed"));
    found
}

#[test]
fn a_broken_provider_is_a_warning_if_another_works() {
    let project = Project::local(&[]);
    let ran = doctor(&project, &["--set", "sandbox.provider=[docker, local]"]).exits(0);
    finding(&ran, "docker", "warning");
    assert_has!(finding(&ran, "local", "ok"), "Python 3", "with no isolation");
    assert_eq!(std::fs::read_dir(project.path("attempts")).unwrap().count(), 0);
}

#[test]
fn a_broken_provider_is_a_failure_if_it_is_the_only_one() {
    let ran = doctor(&Project::local(&[]), &["--set", "sandbox.provider=docker"]).exits(1);
    assert_has!(finding(&ran, "docker", "failed"), "docker.sock", "Start Docker");
}

#[test]
fn remote_services_that_are_not_configured_are_skipped() {
    let ran = doctor(&Project::local(&[]), &[]).exits(0);
    finding(&ran, "endpoint", "skipped");
    finding(&ran, "kubernetes", "skipped");
}

#[test]
fn a_daemon_with_an_unsupported_architecture_is_reported() {
    let project = Project::local(&[]);
    let daemon = UnixListener::bind(project.path("docker.sock")).unwrap();
    std::thread::spawn(move || {
        for mut client in daemon.incoming().flatten() {
            let _ = client.read(&mut [0; 4096]);
            let body = json!({"ApiVersion": "1.41", "Arch": "s390x"});
            let _ = write!(client, "HTTP/1.1 200 OK\r\nConnection: close\r\n\r\n{body}");
        }
    });
    assert_has!(finding(&doctor(&project, &[]), "docker", "warning"), "s390x", "UNIRUN_GUESTS");
}

/// Runs `doctor` on an image, and checks that it leaves no container.
fn doctor_with_image(image: &str) -> RunOutput {
    let project = Project::new(Provider::Docker, json!({"sandbox": {"image": image}}), &[]);
    let ran = project.unirun(&["doctor", "--json", "--config", "config.yaml"]);
    assert!(project.containers().is_empty());
    ran
}

#[test]
#[ignore = "needs Docker"]
fn the_configured_image_is_started() {
    assert_has!(finding(&doctor_with_image(IMAGE).exits(0), "docker", "ok"), IMAGE, "Python 3");
}

#[test]
#[ignore = "needs Docker"]
fn an_image_without_python_is_a_warning() {
    let ran = doctor_with_image("unirun-test:busybox").exits(0);
    assert_has!(finding(&ran, "docker", "warning"), "no python3");
}

#[test]
#[ignore = "needs Docker"]
fn a_missing_image_is_a_failure() {
    finding(&doctor_with_image("unirun-test:absent").exits(1), "docker", "failed");
}

#[test]
fn too_few_open_files_for_the_concurrency_is_a_failure() {
    let ran = doctor(&Project::local(&[]), &["--concurrency", "1000000000"]).exits(1);
    assert_has!(finding(&ran, "open files", "failed"), "ulimit -Hn");
}

#[test]
fn an_unwritable_results_directory_is_a_failure() {
    let ran = doctor(&Project::local(&[]), &["--set", "log_dir=rows.jsonl/runs"]).exits(1);
    assert_has!(finding(&ran, "results", "failed"), "rows.jsonl/runs", "--out");
}

#[test]
fn the_default_limits_pass_without_creating_the_results_directory() {
    let project = Project::local(&[]);
    finding(&doctor(&project, &[]).exits(0), "open files", "ok");
    assert!(!project.path("runs").exists());
}

/// Checks the finding for an endpoint that gives this reply, and that it got exactly one request.
#[track_caller]
fn assert_endpoint_finding(reply: fn() -> Reply, status: &str, text: &str) {
    let model = Model::new(move |_| reply());
    let ran = doctor(&Project::local(&[]), &["--base-url", &model.url, "--model", "m"]);
    assert_has!(finding(&ran, "endpoint", status), text, model.url);
    assert!(!ran.stdout.contains(project::KEY));
    assert_eq!(ran.code, i32::from(status == "failed"));
    assert_eq!(model.requests().len(), 1);
}

#[test]
fn an_endpoint_that_calls_tools_passes() {
    assert_endpoint_finding(|| Reply::call("submit", "{}"), "ok", "calls tools");
}

#[test]
fn an_endpoint_that_does_not_call_tools_is_a_warning() {
    assert_endpoint_finding(|| Reply::text("submit()"), "warning", "--tool-call-parser");
}

#[test]
fn a_rejected_api_key_is_a_failure() {
    let reply = || Reply::status(401, format!("bad key {}", project::KEY));
    assert_endpoint_finding(reply, "failed", "OPENAI_API_KEY");
}

#[test]
fn an_unknown_model_is_a_failure() {
    assert_endpoint_finding(|| Reply::status(404, "model not found"), "failed", "check --model");
}

#[test]
fn an_unavailable_endpoint_is_a_failure() {
    assert_endpoint_finding(
        || Reply::status(503, "loading\n\x1b[2J"),
        "failed",
        "the server is up",
    );
}

fn doctor_with_judge(reply: &'static str) -> RunOutput {
    let judge = Model::new(move |_| Reply::text(reply));
    let config = json!({"run": {"judge_base_url": judge.url, "judge_model": "j"}});
    doctor(&Project::new(Provider::Local, config, &[]), &[])
}

#[test]
fn a_judge_that_returns_scores_passes() {
    finding(&doctor_with_judge(r#"{"correct": 100}"#), "judge", "ok");
}

#[test]
fn a_judge_that_returns_no_scores_is_a_failure() {
    finding(&doctor_with_judge("Looks good!"), "judge", "failed");
}
