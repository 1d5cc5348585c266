//! Pulling, building and evicting images, against a real registry.

mod registry;

use crate::support::project::printed;
use crate::support::providers::docker;
use crate::support::*;
use registry::{IMAGE_MB, Registry};
use std::process::Command;
use std::sync::atomic::Ordering::SeqCst;

const HERE: &str = if cfg!(target_arch = "aarch64") { "arm64" } else { "amd64" };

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

/// The project has a ledger of its own, and the registry's login if one is given.
fn run_with(
    project: &Project,
    model: &Model,
    login: Option<&Registry>,
    arguments: &[&str],
) -> RunOutput {
    let _ = std::fs::remove_dir_all(project.path("out"));
    let mut command = project.run_command(Some(model), arguments);
    command.env("DOCKER_CONFIG", login.map_or(project.path("none"), Registry::logins));
    project.ran(command.output().unwrap())
}

fn run(project: &Project, login: Option<&Registry>, arguments: &[&str]) -> RunOutput {
    run_with(project, &Model::obedient(), login, arguments)
}

fn is_here(image: &str) -> bool {
    Command::new("docker").args(["image", "inspect", image]).output().unwrap().status.success()
}

#[test]
#[ignore = "needs Docker"]
fn each_image_is_pulled_once_with_the_users_login_and_ahead_of_need() {
    let registry = Registry::start();
    let [a, b] = ["a", "b"].map(|name| registry.push(name, HERE));
    let project = in_images(&[&a, &b, &a], json!({}));
    assert_has!(
        run(&project, None, &[]).exits(3).result("0")["error"],
        "sandbox",
        "`docker login`"
    );

    // The only episode that can run waits until the next image has arrived.
    let next = b.clone();
    let model = Model::new(move |request| {
        if request.number == 0 {
            eventually("the next image is here", || is_here(&next));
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
fn a_rate_limit_and_a_slow_pull_are_reported_and_cost_no_episode() {
    let registry = Registry::start();
    let project = in_images(&[&registry.push("a", HERE)], json!({}));
    registry.faults.is_limited.store(true, SeqCst);
    let model = Model::obedient();
    let mut command = project.run_command(Some(&model), &["--set", "timeout=10"]);
    command.env("DOCKER_CONFIG", registry.logins());
    let runner =
        command.stderr(std::fs::File::create(project.path("log")).unwrap()).spawn().unwrap();
    let log = || std::fs::read_to_string(project.path("log")).unwrap();
    eventually("it has paused twice", || log().matches("the run pauses").count() >= 2);
    registry.faults.is_slow.store(true, SeqCst);
    registry.faults.is_limited.store(false, SeqCst);
    assert_eq!(project.ran(runner.wait_with_output().unwrap()).exits(0).rewards(), [Some(1.0)]);
    assert_has!(log(), "rate limit", "`sandbox.image_map`", " MB\n");
}

#[test]
#[ignore = "needs Docker"]
fn an_image_for_another_processor_is_refused_before_the_run() {
    let registry = Registry::start();
    let (foreign, native) = (registry.push("foreign", "s390x"), registry.push("native", HERE));
    let assert_refused = |images: &[&String]| {
        let project = in_images(images, json!({}));
        let ran = run(&project, Some(&registry), &[]).exits(2);
        assert_has!(ran.stderr, foreign, "it is for s390x", "`sandbox.image_map`");
        assert!(!ran.out.join("episodes").read_dir().is_ok_and(|mut all| all.next().is_some()));
    };
    assert_refused(&[&foreign, &native]);
    assert!(!is_here(&foreign));

    // One that the registry was not asked about is its own tasks' error, and never their zero.
    let project = in_images(&[&native, &foreign], json!({}));
    let ran = run(&project, Some(&registry), &[]).exits(3);
    assert_eq!(ran.rewards(), [Some(1.0), None]);
    assert_has!(ran.result("1")["error"], "s390x");
    assert_refused(&[&native, &foreign]);
}

#[test]
#[ignore = "needs Docker"]
fn the_disk_budget_evicts_only_what_unirun_brought() {
    let registry = Registry::start();
    let [users, a, b, c, d] = ["users", "a", "b", "c", "d"].map(|name| registry.push(name, HERE));
    registry.client(&["pull", &users]);
    let project =
        in_images(&[&users, &a, &b, &c, &d], json!({"image_budget_mb": IMAGE_MB * 5 / 2}));
    let ran = run(&project, Some(&registry), &[]).exits(0);
    assert_eq!(ran.rewards(), [Some(1.0); 5]);
    assert_eq!(
        [&users, &a, &b, &c, &d].map(|image| is_here(image)),
        [true, false, false, true, true]
    );
    assert_eq!(ran.stderr.matches("pulled ").count(), 4, "{}", ran.stderr);
    let position = |text: String| ran.stderr.find(&text).unwrap();
    assert!(position(format!("removed {a}")) < position(format!("pulling {d}")));

    // A later run evicts an earlier one's, but not a name that the user has since taken over.
    docker(&["rmi", &c]);
    docker(&["tag", &users, &c]);
    let arguments = ["--task", "1", "--set", "sandbox.sandbox_kwargs.image_budget_mb=0"];
    run(&project, Some(&registry), &arguments).exits(0);
    assert_eq!([&users, &a, &c, &d].map(|image| is_here(image)), [true, false, true, false]);
}

#[test]
#[ignore = "needs Docker"]
fn a_dockerfile_serves_any_family_and_is_built_once_per_digest() {
    let registry = Registry::start();
    let base = registry.push("base", HERE);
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
    assert!(!is_here(&base));
}

#[test]
#[ignore = "needs Docker"]
fn a_dockerfile_may_use_buildkits_flags_and_a_build_keeps_to_its_limits() {
    let built = |id, lines: &str| {
        let text = format!("# syntax=docker/dockerfile:1\nFROM unirun-test:busybox\n{lines}");
        with(
            task(id, json!(["cp /made answer"])),
            json!({"sandbox": {"dockerfile": {"text": text}}}),
        )
    };
    let rows = [
        built("mount", "RUN --mount=type=tmpfs,target=/t echo 42 > /t/a && cp /t/a /made"),
        built("offline", "RUN grep -q eth /proc/net/dev || echo 42 > /made"),
        built("fails", "RUN --mount=type=tmpfs,target=/t false"),
        built("url", "ADD http://127.0.0.1:9/made /"),
        with(built("slow", "RUN sleep 60"), json!({"sandbox": {"build_timeout": 1}})),
    ];
    let sandbox = json!({"read_only": false, "sandbox_kwargs": {"image_budget_mb": 0}});
    let project = Project::new(Provider::Docker, json!({"sandbox": sandbox}), &rows);
    let ran = run(&project, None, &["--no-network"]).exits(3);
    assert_eq!(ran.rewards(), [Some(1.0), Some(1.0), None, None, None], "{}", ran.stderr);
    assert_has!(ran.result("fails")["error"], "the build failed");
    assert_has!(ran.result("url")["error"], "`sandbox.build_network`");
    assert_has!(ran.result("slow")["error"], "`sandbox.build_timeout`");
    assert_eq!(ran.stderr.matches("removed unirun-build").count(), 2, "{}", ran.stderr);
}

#[test]
#[ignore = "needs Docker"]
fn a_build_gives_the_image_that_docker_build_would() {
    let probe = "touch /made/mine && ! ls /copy/Dockerfile /copy/*/*.key 2>/dev/null | grep . && echo 42 > answer";
    for (lines, ignored) in [
        ("FROM unirun-test:user\nWORKDIR /made", ""),
        ("FROM unirun-test:base\nUSER 1234\nWORKDIR /made", ""),
        ("FROM unirun-test:base\nWORKDIR /made\nCOPY . /copy", "*\n!deep\n**.key"),
    ] {
        let sandbox = json!({"image": null, "dockerfile": "image/Dockerfile", "read_only": false, "sandbox_kwargs": {"image_budget_mb": 0}});
        let project = Project::new(
            Provider::Docker,
            json!({"sandbox": sandbox}),
            &[task("t", json!([probe]))],
        );
        project.write("image/Dockerfile", lines);
        project.write("image/.dockerignore", ignored);
        project.write("image/deep/id.key", "secret");
        assert_eq!(
            run(&project, None, &["--no-network"]).exits(0).rewards(),
            [Some(1.0)],
            "{lines}"
        );
    }
}
