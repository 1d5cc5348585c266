//! Pulling, building and evicting images, against a real registry.

mod registry;
#[cfg(target_os = "linux")]
mod store;

use crate::support::project::printed;
use crate::support::providers::docker;
use crate::support::*;
use registry::{IMAGE_MB, Registry};
use std::process::Command;
use std::sync::atomic::Ordering::SeqCst;

const HOST_ARCHITECTURE: &str = if cfg!(target_arch = "aarch64") { "arm64" } else { "amd64" };

fn in_images(images: &[&String], options: Value) -> Project {
    let row = |(index, image): (usize, _)| {
        with(
            task(&index.to_string(), json!(["echo 42 > answer"])),
            json!({"sandbox": {"image": image}}),
        )
    };
    let options = with(json!({"pull_policy": "missing"}), options);
    let config = json!({
        "sandbox": {"read_only": false, "sandbox_kwargs": options},
        "run": {"concurrency": 1, "spare_sandboxes": 0},
    });
    Project::new(Provider::Docker, config, &images.iter().enumerate().map(row).collect::<Vec<_>>())
}

/// Runs with the project's own record of owned images, and the credentials of `login`, if given.
fn run_with(
    project: &Project,
    model: &Model,
    login: Option<&Registry>,
    arguments: &[&str],
) -> RunOutput {
    let _ = std::fs::remove_dir_all(project.path("out"));
    let mut command = project.run_command(Some(model), arguments);
    command.env("DOCKER_CONFIG", login.map_or(project.path("none"), Registry::docker_config));
    project.ran(command.output().unwrap())
}

fn run(project: &Project, login: Option<&Registry>, arguments: &[&str]) -> RunOutput {
    run_with(project, &Model::obedient(), login, arguments)
}

fn is_present(image: &str) -> bool {
    Command::new("docker").args(["image", "inspect", image]).output().unwrap().status.success()
}

#[test]
#[ignore = "needs Docker"]
fn a_pull_without_credentials_fails_with_a_hint() {
    let registry = Registry::start();
    let project = in_images(&[&registry.push("a", HOST_ARCHITECTURE)], json!({}));
    assert_has!(
        run(&project, None, &[]).exits(3).result("0")["error"],
        "sandbox",
        "`docker login`"
    );
}

#[test]
#[ignore = "needs Docker"]
fn each_image_is_pulled_once_before_it_is_needed() {
    let registry = Registry::start();
    let [a, b] = ["a", "b"].map(|name| registry.push(name, HOST_ARCHITECTURE));
    let project = in_images(&[&a, &b, &a], json!({}));

    let next = b.clone();
    // The first episode holds the only slot, so only a prefetch can pull that image.
    let model = Model::new(move |request| {
        if request.number == 0 {
            eventually("the next image is here", || is_present(&next));
        }
        request.obey()
    });
    let ran = run_with(&project, &model, Some(&registry), &["--samples", "2"]).exits(0);
    assert_eq!(ran.rewards(), [Some(1.0); 6]);
    for image in [&a, &b] {
        assert_eq!(ran.stderr.matches(&format!("pulled {image}")).count(), 1, "{}", ran.stderr);
    }
    let ended = |id| ran.episode(id).join("result.json").metadata().unwrap().modified().unwrap();
    assert!(ended("2") < ended("1"), "the episodes of one image run together");
}

#[test]
#[ignore = "needs Docker"]
fn a_rate_limit_and_a_slow_pull_are_logged_and_fail_no_episode() {
    let registry = Registry::start();
    let project = in_images(&[&registry.push("a", HOST_ARCHITECTURE)], json!({}));
    registry.faults.is_limited.store(true, SeqCst);
    let model = Model::obedient();
    let mut command = project.run_command(Some(&model), &["--set", "timeout=10"]);
    command.env("DOCKER_CONFIG", registry.docker_config());
    let runner =
        command.stderr(std::fs::File::create(project.path("log")).unwrap()).spawn().unwrap();
    let log = || std::fs::read_to_string(project.path("log")).unwrap();
    eventually("the run has paused twice", || log().matches("the run pauses").count() >= 2);
    registry.faults.is_slow.store(true, SeqCst);
    registry.faults.is_limited.store(false, SeqCst);
    assert_eq!(project.ran(runner.wait_with_output().unwrap()).exits(0).rewards(), [Some(1.0)]);
    assert_has!(log(), "rate limit", "`sandbox.image_map`", " MB\n");
}

#[track_caller]
fn assert_rejected_before_the_run(registry: &Registry, images: &[&String], foreign: &str) {
    let project = in_images(images, json!({}));
    let ran = run(&project, Some(registry), &[]).exits(2);
    assert_has!(ran.stderr, foreign, "the image is for s390x", "`sandbox.image_map`");
    assert!(!ran.out.join("episodes").read_dir().is_ok_and(|mut all| all.next().is_some()));
}

#[test]
#[ignore = "needs Docker"]
fn a_registrys_first_image_is_rejected_without_a_pull_if_it_is_for_another_architecture() {
    let registry = Registry::start();
    let foreign = registry.push("foreign", "s390x");
    let usable = registry.push("usable", HOST_ARCHITECTURE);
    assert_rejected_before_the_run(&registry, &[&foreign, &usable], &foreign);
    assert!(!is_present(&foreign));
}

#[test]
#[ignore = "needs Docker"]
fn a_later_image_for_another_architecture_fails_its_tasks_and_is_rejected_once_pulled() {
    let registry = Registry::start();
    let foreign = registry.push("foreign", "s390x");
    let usable = registry.push("usable", HOST_ARCHITECTURE);
    let project = in_images(&[&usable, &foreign], json!({}));
    let ran = run(&project, Some(&registry), &[]).exits(3);
    assert_eq!(ran.reward("0"), Some(1.0));
    assert_eq!(ran.reward("1"), None);
    assert_has!(ran.result("1")["error"], "s390x");
    assert_rejected_before_the_run(&registry, &[&usable, &foreign], &foreign);
}

#[test]
#[ignore = "needs Docker"]
fn the_disk_budget_evicts_only_images_that_unirun_pulled() {
    let registry = Registry::start();
    let [users, a, b, c, d] =
        ["users", "a", "b", "c", "d"].map(|name| registry.push(name, HOST_ARCHITECTURE));
    registry.client(&["pull", &users]);
    let project =
        in_images(&[&users, &a, &b, &c, &d], json!({"image_budget_mb": IMAGE_MB * 5 / 2}));
    let ran = run(&project, Some(&registry), &[]).exits(0);
    assert_eq!(ran.rewards(), [Some(1.0); 5]);
    assert_eq!(
        [&users, &a, &b, &c, &d].map(|image| is_present(image)),
        [true, false, false, true, true]
    );
    assert_eq!(ran.stderr.matches("pulled ").count(), 4, "{}", ran.stderr);
    let position = |text: String| ran.stderr.find(&text).unwrap();
    assert!(position(format!("removed {a}")) < position(format!("pulling {d}")));

    // A later run evicts an earlier run's images, except a tag that the user has since reused.
    docker(&["rmi", &c]);
    docker(&["tag", &users, &c]);
    let arguments = ["--task", "1", "--set", "sandbox.sandbox_kwargs.image_budget_mb=0"];
    run(&project, Some(&registry), &arguments).exits(0);
    assert_eq!([&users, &a, &c, &d].map(|image| is_present(image)), [true, false, true, false]);
}

#[test]
#[ignore = "needs Docker"]
fn a_dockerfile_is_built_once_per_digest() {
    let registry = Registry::start();
    let base = registry.push("base", HOST_ARCHITECTURE);
    let steps = json!(["cat /given; cat /given > answer"]);
    let inline = json!({"sandbox": {"dockerfile": {"text": "FROM base:1\nRUN echo 41 > /given"}}});
    let sandbox = json!({
        "image": null, "dockerfile": "image/Dockerfile", "read_only": false,
        "image_map": {"from": "base", "to": base}, "sandbox_kwargs": {"pull_policy": "missing"},
    });
    let rows =
        [task("a", steps.clone()), task("b", steps.clone()), with(task("own", steps), inline)];
    let project = Project::new(Provider::Docker, json!({"sandbox": sandbox}), &rows);
    project.write("image/Dockerfile", "ARG TAG=1\nFROM base:$TAG\nCOPY given /");
    let builds = |given: &str, options: &[&str]| {
        project.write("image/given", given);
        let ran = run(&project, Some(&registry), &[&["--no-network"], options].concat()).exits(0);
        assert_eq!(ran.observations("b"), [printed(given)]);
        assert_eq!(ran.result("own")["reward"], 0.5);
        ran.stderr.matches("building ").count()
    };
    assert_eq!(builds("42", &[]), 2);
    assert_eq!(builds("42", &[]), 0);
    assert_eq!(builds("43", &["--set", "sandbox.sandbox_kwargs.image_budget_mb=0"]), 1);
    assert!(!is_present(&base));
}

/// Runs task `t` in an image that is built from BusyBox and `lines`, with no network and no disk
/// budget. The task is solved if the image has 42 in /made.
fn run_build(lines: &str, sandbox: Value) -> (Project, RunOutput) {
    let text = format!("# syntax=docker/dockerfile:1\nFROM unirun-test:busybox\n{lines}");
    let sandbox = with(sandbox, json!({"dockerfile": {"text": text}}));
    let row = with(task("t", json!(["cp /made answer"])), json!({"sandbox": sandbox}));
    let config = json!({"sandbox": {"read_only": false, "sandbox_kwargs": {"image_budget_mb": 0}}});
    let project = Project::new(Provider::Docker, config, &[row]);
    let ran = run(&project, None, &["--no-network"]);
    (project, ran)
}

#[track_caller]
fn assert_builds_and_is_evicted(lines: &str) {
    let (_project, ran) = run_build(lines, json!({}));
    assert_eq!(ran.stderr.matches("removed unirun-build").count(), 1, "{}", ran.stderr);
    assert_eq!(ran.exits(0).reward("t"), Some(1.0));
}

fn build_error(lines: &str, sandbox: Value) -> Value {
    let (_project, ran) = run_build(lines, sandbox);
    assert_eq!(ran.reward("t"), None);
    ran.exits(3).result("t")["error"].take()
}

#[test]
#[ignore = "needs Docker"]
fn a_dockerfile_may_use_buildkit_flags() {
    assert_builds_and_is_evicted(
        "RUN --mount=type=tmpfs,target=/t echo 42 > /t/a && cp /t/a /made",
    );
}

#[test]
#[ignore = "needs Docker"]
fn the_no_network_flag_applies_to_builds() {
    assert_builds_and_is_evicted("RUN grep -q eth /proc/net/dev || echo 42 > /made");
}

#[test]
#[ignore = "needs Docker"]
fn a_failed_build_is_an_error() {
    assert_has!(
        build_error("RUN --mount=type=tmpfs,target=/t false", json!({})),
        "the build failed"
    );
}

#[test]
#[ignore = "needs Docker"]
fn adding_a_url_is_an_error_without_a_build_network() {
    assert_has!(build_error("ADD http://127.0.0.1:9/made /", json!({})), "`sandbox.build_network`");
}

#[test]
#[ignore = "needs Docker"]
fn a_slow_build_times_out() {
    assert_has!(
        build_error("RUN sleep 60", json!({"build_timeout": 1})),
        "`sandbox.build_timeout`"
    );
}

/// Checks that, as with `docker build`, /made is writable and no ignored file is copied to /copy.
#[track_caller]
fn assert_matches_docker_build(dockerfile: &str, ignored: &str) {
    let probe = "touch /made/mine && ! ls /copy/Dockerfile /copy/*/*.key 2>/dev/null | grep . && echo 42 > answer";
    let sandbox = json!({
        "image": null, "dockerfile": "image/Dockerfile", "read_only": false,
        "sandbox_kwargs": {"image_budget_mb": 0},
    });
    let project =
        Project::new(Provider::Docker, json!({"sandbox": sandbox}), &[task("t", json!([probe]))]);
    project.write("image/Dockerfile", dockerfile);
    project.write("image/.dockerignore", ignored);
    project.write("image/deep/id.key", "secret");
    assert_eq!(run(&project, None, &["--no-network"]).exits(0).reward("t"), Some(1.0));
}

#[test]
#[ignore = "needs Docker"]
fn a_workdir_belongs_to_the_base_images_user() {
    assert_matches_docker_build("FROM unirun-test:user\nWORKDIR /made", "");
}

#[test]
#[ignore = "needs Docker"]
fn a_workdir_belongs_to_the_dockerfiles_user() {
    assert_matches_docker_build("FROM unirun-test:base\nUSER 1234\nWORKDIR /made", "");
}

#[test]
#[ignore = "needs Docker"]
fn ignored_files_are_not_copied() {
    assert_matches_docker_build(
        "FROM unirun-test:base\nWORKDIR /made\nCOPY . /copy",
        "*\n!deep\n**.key",
    );
}
