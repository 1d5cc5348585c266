//! `doctor`.

use crate::support::*;
use std::io::{Read, Write};
use std::os::unix::net::UnixListener;

/// Its Docker daemon is whatever listens at the project's `docker.sock`.
fn doctor(project: &Project, arguments: &[&str]) -> RunOutput {
    let mut command = project.command(&["doctor", "--json", "--config", "config.yaml"]);
    let host = format!("unix://{}", project.path("docker.sock").display());
    project.ran(command.args(arguments).env("DOCKER_HOST", host).output().unwrap())
}

#[track_caller]
fn finding(ran: &RunOutput, check: &str, status: &str) -> Value {
    let checks = ran.json()["checks"].as_array().unwrap().clone();
    let found = checks.into_iter().find(|it| it["check"] == check).unwrap();
    assert_eq!(found["status"], status, "{found}");
    assert_eq!(found["advice"].is_string(), matches!(status, "warning" | "failed"));
    found
}

#[test]
fn a_broken_provider_fails_only_a_config_that_has_no_other() {
    let project = Project::local(&[]);
    let ran = doctor(&project, &["--set", "sandbox.provider=[docker, local]"]).exits(0);
    finding(&ran, "docker", "warning");
    finding(&ran, "endpoint", "skipped");
    finding(&ran, "kubernetes", "skipped");
    assert_has!(finding(&ran, "local", "ok"), "Python 3");
    assert_eq!(std::fs::read_dir(project.path("attempts")).unwrap().count(), 0);
    let ran = doctor(&project, &["--set", "sandbox.provider=docker"]).exits(1);
    assert_has!(finding(&ran, "docker", "failed"), "docker.sock", "Start Docker");
}

#[test]
fn a_daemon_whose_processor_has_no_guest_is_refused_by_name() {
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

#[test]
#[ignore = "needs Docker"]
fn the_configs_image_is_started_and_removed() {
    let project = Project::new(Provider::Docker, json!({}), &[]);
    let with_image = |image: &str| {
        let set = format!("sandbox.image={image}");
        project.unirun(&["doctor", "--json", "--config", "config.yaml", "--set", &set])
    };
    assert_has!(finding(&with_image(IMAGE).exits(0), "docker", "ok"), IMAGE, "Python 3");
    let bare = with_image("unirun-test:busybox").exits(0);
    assert_has!(finding(&bare, "docker", "warning"), "no python3");
    finding(&with_image("unirun-test:absent").exits(1), "docker", "failed");
    assert!(project.containers().is_empty());
}

#[test]
fn limits_are_held_against_the_run() {
    let project = Project::local(&[]);
    let ran =
        doctor(&project, &["--concurrency", "1000000000", "--set", "log_dir=rows.jsonl/runs"]);
    let ran = ran.exits(1);
    assert_has!(finding(&ran, "open files", "failed"), "ulimit -Hn");
    assert_has!(finding(&ran, "results", "failed"), "rows.jsonl/runs", "--out");
    finding(&doctor(&project, &[]).exits(0), "open files", "ok");
    assert!(!project.path("runs").exists());
}

#[test]
fn the_endpoint_gets_one_request_and_each_fault_its_advice() {
    let cases: [(fn() -> Reply, _, _); 5] = [
        (|| Reply::call("submit", "{}"), "ok", "calls tools"),
        (|| Reply::text("submit()"), "warning", "--tool-call-parser"),
        (|| Reply::status(401, format!("bad key {}", project::KEY)), "failed", "OPENAI_API_KEY"),
        (|| Reply::status(404, "model not found"), "failed", "check --model"),
        (|| Reply::status(503, "loading\n\x1b[2J"), "failed", "the server is up"),
    ];
    for (reply, status, words) in cases {
        let (project, model) = (Project::local(&[]), Model::new(move |_| reply()));
        let ran = doctor(&project, &["--base-url", &model.url, "--model", "m"]);
        assert_has!(finding(&ran, "endpoint", status), words, model.url);
        assert!(!ran.stdout.contains(project::KEY));
        assert_eq!((ran.code, model.requests().len()), ((status == "failed").into(), 1));
    }
}

#[test]
fn a_judge_that_is_named_must_score() {
    for (reply, status) in [(r#"{"correct": 100}"#, "ok"), ("Looks good!", "failed")] {
        let judge = Model::new(move |_| Reply::text(reply));
        let run = json!({"run": {"judge_base_url": judge.url, "judge_model": "j"}});
        finding(&doctor(&Project::new(Provider::Local, run, &[]), &[]), "judge", status);
    }
}
