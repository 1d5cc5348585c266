//! A fork is graded as its parent would have been.

use super::*;
use crate::swe::toy;

on_providers!([docker, native_image] {
    a_swe_fork_submits_the_changes_since_the_start,
    a_swe_fork_is_graded_in_place,
    a_swe_fork_starts_above_the_preparation,
    a_harbor_fork_is_graded_with_the_images_own_tests,
    a_harbor_task_with_an_entrypoint_or_a_health_check_is_refused,
});

/// Changes, adds and removes a file, and writes one that is ignored.
const EDITS: &str = "echo 9 >> old/notes; echo new > new; rm committed; mkdir build; touch build/x";

/// The reward, the number of changed files and the patch.
fn submitted(session: &Session) -> (Value, Value, String) {
    let mut result = session.grade();
    let patch = format!("{}/artifacts/model.patch", result["folder"].as_str().unwrap());
    let patch = std::fs::read_to_string(patch).unwrap_or_else(|_| panic!("{result}"));
    (result["reward"].take(), result["info"]["changed_files"].take(), patch)
}

fn assert_forks_submit_what_an_unforked_session_does(project: &Project) {
    let service = Service::start(project, &[]);
    let unforked = Session::open(&service, "t");
    unforked.shell(&format!("{EDITS}; {}", toy::FIX));
    let expected = submitted(&unforked);
    assert_eq!((&expected.0, &expected.1), (&json!(1.0), &json!(4)));

    let parent = Session::open(&service, "t");
    parent.shell(&format!("{EDITS}; touch temporary"));
    let fork = parent.fork();
    fork.shell(&format!("{}; rm temporary", toy::FIX));
    assert_eq!(submitted(&fork.fork()), expected);
    assert_eq!(submitted(&fork), expected);
    assert_eq!(parent.grade()["reward"], 0.0);
}

fn a_swe_fork_submits_the_changes_since_the_start(provider: Provider) {
    let project = toy::project(provider, json!({}), &[toy::row("t", &[])]);
    assert_forks_submit_what_an_unforked_session_does(&project);
}

fn a_swe_fork_is_graded_in_place(provider: Provider) {
    let project = toy::project(provider, json!({"grading": "in_place"}), &[toy::row("t", &[])]);
    assert_forks_submit_what_an_unforked_session_does(&project);
}

fn a_swe_fork_starts_above_the_preparation(provider: Provider) {
    let image = "unirun-test:toy";
    let mut sandbox = json!({"image": image});
    if provider == Provider::NativeImage {
        providers::import_from_docker(&[image]);
    } else {
        // This makes the service remove its snapshot.
        sandbox = with(
            sandbox,
            json!({"env": {"UNIQUE": marker()}, "sandbox_kwargs": {"image_budget_mb": 0}}),
        );
    }
    let config = json!({"name": "swe_bench", "grading_network": false, "sandbox": sandbox});
    let project = Project::new(provider, config, &[toy::row("t", &[])]);
    assert_forks_submit_what_an_unforked_session_does(&project);
}

/// A service for the Harbor task `t`, which has these files besides its instruction.
fn serve_harbor(provider: Provider, files: &[(&str, &str)]) -> (Service, Project) {
    let mut config = json!({"name": "harbor"});
    if provider == Provider::Docker {
        // This makes the service remove the image that it builds.
        config["sandbox"] = json!({"sandbox_kwargs": {"image_budget_mb": 0}});
    }
    let project = Project::new(provider, config, &[]);
    let test = "cmp answer /tests/expected; echo $(($? == 0)) > /logs/verifier/reward.txt";
    let usual = [("instruction.md", "Write 42."), ("task.toml", ""), ("tests/test.sh", test)];
    for (name, content) in usual.iter().chain(files) {
        project.write(&format!("tasks/t/{name}"), content);
    }
    (Service::start(&project, &["--dataset", "tasks", "--no-network"]), project)
}

fn a_harbor_fork_is_graded_with_the_images_own_tests(provider: Provider) {
    let image =
        format!("FROM {IMAGE}\nRUN mkdir /tests && echo 42 > /tests/expected\nWORKDIR /app");
    let (service, _project) = serve_harbor(provider, &[("environment/Dockerfile", &image)]);
    let parent = Session::open(&service, "t");
    parent.prints("echo 7 | tee answer /tests/expected; echo 1 > /logs/verifier/reward.txt");
    let forks = parent.forks(2);
    forks[1].shell(SOLVE);
    let rewards = [&parent, &forks[0], &forks[1]].map(|session| session.grade()["reward"].take());
    assert_eq!(rewards, [0.0, 0.0, 1.0]);
}

fn a_harbor_task_with_an_entrypoint_or_a_health_check_is_refused(provider: Provider) {
    let image = format!("FROM {IMAGE}\nENTRYPOINT [\"env\"]");
    for (file, reason) in [
        (("environment/Dockerfile", &*image), "`skip_entrypoint: true`"),
        (("task.toml", "[environment.healthcheck]\ncommand = 'true'"), "health check"),
    ] {
        let (service, _project) = serve_harbor(provider, &[file]);
        assert_has!(Session::open(&service, "t").cannot_fork(), "has services", reason);
    }
}

#[test]
#[ignore = "needs the test images"]
fn a_deep_tree_in_place_of_the_tests_is_scored() {
    let (service, _project) = serve_harbor(Provider::NativeImage, &[]);
    let parent = Session::open(&service, "t");
    let nest = "import os\nfor _ in range(30): os.mkdir('d' * 200); os.chdir('d' * 200)";
    parent.prints(&format!("mkdir /tests; (cd /tests; python3 -c \"{nest}\")"));
    let result = parent.fork().grade();
    assert_eq!(result["reward"], 0.0);
    assert_has!(result["info"]["reason"], "File name too long");
}

#[test]
fn a_file_task_is_graded_in_place_with_its_diff() {
    let (service, _project) = serve(Provider::Native, json!({"grading": "in_place"}), &[]);
    let parent = Session::open(&service, with(row(), json!({"files": {"answer": "7\n"}})));
    parent.shell(SOLVE);
    let result = parent.fork().grade();
    assert_eq!(result["reward"], 1.0);
    let diff = format!("{}/artifacts/submission.diff", result["folder"].as_str().unwrap());
    assert_has!(std::fs::read_to_string(diff).unwrap(), "-7\n+42\n");
}
