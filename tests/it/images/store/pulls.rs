//! Pulls into the store, from a real registry.

use super::fixture::{INDEX, Image, Layer, MANIFEST, descriptor, random_bytes, sha256, zstd};
use super::{empty_project, listing, project_with, small_image, store_paths, stored_names};
use crate::images::HOST_ARCHITECTURE;
use crate::images::registry::Registry;
use crate::support::project::printed;
use crate::support::*;
use std::io::{BufRead, BufReader};
use std::os::unix::fs::PermissionsExt;
use std::process::Command;
use std::sync::atomic::Ordering::SeqCst;

/// Uploads an image as `repository:1`, and returns its reference.
fn push(registry: &Registry, repository: &str, image: &Image) -> String {
    for (digest, blob) in image.blobs() {
        registry.put_blob(repository, &digest, blob);
    }
    registry.put_manifest(repository, &image.manifest())
}

fn command(project: &Project, registry: &Registry, arguments: &[&str]) -> Command {
    let mut command = project.command(&[&["images", "pull"], arguments].concat());
    command.env("DOCKER_CONFIG", registry.docker_config());
    command
}

fn pull(project: &Project, registry: &Registry, arguments: &[&str]) -> RunOutput {
    project.ran(command(project, registry, arguments).output().unwrap())
}

fn run(project: &Project, registry: &Registry, arguments: &[&str]) -> RunOutput {
    let model = Model::obedient();
    let mut command = project.run_command(Some(&model), arguments);
    project.ran(command.env("DOCKER_CONFIG", registry.docker_config()).output().unwrap())
}

fn random_layer() -> Layer {
    Layer::default().file("random", random_bytes(2 << 20))
}

fn downloads(registry: &Registry, image: &Image, layer: usize) -> usize {
    let requests = registry.faults.requests.lock().unwrap();
    let is_download =
        |line: &&String| line.starts_with("GET") && line.contains(&image.layers[layer].0);
    requests.iter().filter(is_download).count()
}

#[test]
#[ignore = "needs the test registry"]
fn a_run_pulls_its_image_from_a_mirror_and_evicts_it_for_the_budget() {
    let registry = Registry::start();
    let layers = [Layer::busybox(), Layer::default().file("file", "pulled")];
    let name = push(&registry, "mirror/app", &Image::compressed(&layers, zstd));
    let users = push(&registry, "users", &small_image(""));
    let project = project_with("app:1", &["cat /file"]);
    pull(&project, &registry, &[&users]).exits(0);

    let map = format!("sandbox.image_map={{from: '**', to: '{}/mirror/**'}}", registry.address);
    let budget = "sandbox.sandbox_kwargs.image_budget_mb=0";
    let ran = run(&project, &registry, &["--set", &map, "--set", budget]).exits(0);
    assert_eq!(ran.observations("t"), [printed("pulled")]);
    assert_has!(ran.stderr, format!("pulled {name}"), format!("removed {name}"));
    assert_eq!(stored_names(&project), [users]);
}

#[test]
#[ignore = "needs the test registry"]
fn a_pull_without_credentials_or_of_a_missing_image_says_so() {
    let (registry, project) = (Registry::start(), empty_project());
    let name = push(&registry, "a", &small_image(""));
    let mut anonymous = command(&project, &registry, &[&name]);
    let ran = project.ran(anonymous.env("DOCKER_CONFIG", project.path("none")).output().unwrap());
    assert_has!(ran.exits(3).stderr, "refused access", "`docker login`");

    let ran = pull(&project, &registry, &[&name.replace("/a:1", "/a:2"), &name]).exits(3);
    assert_has!(ran.stderr, "/a:2: the registry has no such image");
    assert_eq!(stored_names(&project), [name]);
}

#[test]
#[ignore = "needs the test registry"]
fn a_credential_helpers_login_is_exchanged_for_a_token() {
    let (registry, project) = (Registry::start(), empty_project());
    let name = push(&registry, "a", &small_image(""));
    registry.faults.uses_tokens.store(true, SeqCst);
    project.write("client/config.json", json!({"credsStore": "test"}).to_string());
    let pull_with = |password: &str| {
        let login = json!({"Username": "tester", "Secret": password});
        project
            .write("docker-credential-test", format!("#!/bin/sh\ncat >/dev/null; echo '{login}'"));
        let executable = std::fs::Permissions::from_mode(0o755);
        std::fs::set_permissions(project.path("docker-credential-test"), executable).unwrap();
        let mut command = command(&project, &registry, &[&name]);
        command.env("PATH", format!("{}:/usr/bin:/bin", project.path("").display()));
        project.ran(command.env("DOCKER_CONFIG", project.path("client")).output().unwrap())
    };
    assert_has!(pull_with("wrong").exits(3).stderr, "refused the login", "`docker login`");
    pull_with("open-sesame").exits(0);
}

#[test]
#[ignore = "needs the test registry"]
fn an_index_gives_the_image_for_the_platform() {
    let (registry, project) = (Registry::start(), empty_project());
    let platforms = [
        "unknown/unknown/",
        "linux/arm/v6",
        "linux/arm/v7",
        &format!("linux/{HOST_ARCHITECTURE}/"),
    ];
    let entries = platforms.map(|platform| {
        let [os, architecture, variant] = platform.split('/').collect::<Vec<_>>()[..] else {
            panic!()
        };
        push(&registry, "a", &small_image(platform));
        let fields =
            json!({"platform": {"os": os, "architecture": architecture, "variant": variant}});
        with(descriptor(MANIFEST, &small_image(platform).manifest()), fields)
    });
    let index = json!({"schemaVersion": 2, "mediaType": INDEX, "manifests": entries});
    let name = registry.put_manifest("a", &index);
    let pulled_id = |arguments: &[&str]| {
        pull(&project, &registry, arguments).exits(0);
        listing(&project)["images"][0]["id"].take()
    };
    assert_eq!(pulled_id(&[&name, "--platform=linux/arm/v6"]), small_image(platforms[1]).id());
    assert_eq!(pulled_id(&[&name, "--platform=linux/arm"]), small_image(platforms[2]).id());
    let by_digest = format!("{name}@{}", sha256(index.to_string().as_bytes()));
    assert_eq!(pulled_id(&[&by_digest]), small_image(platforms[3]).id());
    let ran = pull(&project, &registry, &[&name, "--platform=linux/s390x"]).exits(3);
    assert_has!(
        ran.stderr,
        "not available for linux/s390x, only for [linux/arm/v6, linux/arm/v7, "
    );
}

#[test]
#[ignore = "needs the test registry"]
fn a_rate_limit_pauses_the_pull() {
    let (registry, project) = (Registry::start(), empty_project());
    let name = push(&registry, "a", &small_image(""));
    registry.faults.is_limited.store(true, SeqCst);
    let mut puller = command(&project, &registry, &[&name]).spawn().unwrap();
    let mut log = BufReader::new(puller.stderr.take().unwrap()).lines();
    assert!(log.any(|line| line.unwrap().contains("rate limit")));
    registry.faults.is_limited.store(false, SeqCst);
    assert!(puller.wait().unwrap().success());
}

#[test]
#[ignore = "needs the test registry"]
fn an_interrupted_download_gets_three_attempts() {
    let (registry, project) = (Registry::start(), empty_project());
    let image = Image::new(&[random_layer()]);
    let name = push(&registry, "a", &image);
    registry.faults.interruptions.store(5, SeqCst);
    assert_has!(pull(&project, &registry, &[&name]).exits(3).stderr, "the download failed");
    assert_eq!(downloads(&registry, &image, 0), 3);
    pull(&project, &registry, &[&name]).exits(0);
}

#[test]
#[ignore = "needs the test registry"]
fn a_bad_layer_is_not_retried_whatever_its_files_are_called() {
    let (registry, project) = (Registry::start(), empty_project());
    let image = Image::new(&[Layer::default().file("../rate limit", "")]);
    let name = push(&registry, "a", &image);
    assert_has!(pull(&project, &registry, &[&name]).exits(3).stderr, "leaves the root");
    assert_eq!(downloads(&registry, &image, 0), 1);
}

#[test]
#[ignore = "needs the test registry"]
fn a_pull_that_is_killed_leaves_nothing_after_the_next_one() {
    let (registry, project) = (Registry::start(), empty_project());
    let name = push(
        &registry,
        "a",
        &Image::new(&[
            Layer::default().file("first", "x"),
            Layer::default().file("large", random_bytes(5 << 20)),
        ]),
    );
    registry.faults.is_stalled.store(true, SeqCst);
    let mut puller = command(&project, &registry, &[&name]).spawn().unwrap();
    eventually("one layer is stored and one is half written", || {
        store_paths(&project, "layers/*").len() == 1
            && !store_paths(&project, "tmp/*/*/objects/0").is_empty()
    });
    puller.kill().unwrap();
    puller.wait().unwrap();
    registry.faults.is_stalled.store(false, SeqCst);

    pull(&project, &registry, &[&name]).exits(0);
    assert!(store_paths(&project, "tmp/*").is_empty());
    let sizes = store_paths(&project, "layers/*/fs/large")
        .into_iter()
        .map(|it| it.metadata().unwrap().len());
    assert_eq!(sizes.collect::<Vec<_>>(), [5 << 20]);
}

#[test]
#[ignore = "needs the test registry"]
fn two_runners_download_a_shared_layer_once() {
    let (registry, project) = (Registry::start(), empty_project());
    let shared = random_layer();
    let images =
        ["a", "b"].map(|own| Image::new(&[shared.clone(), Layer::default().file(own, own)]));
    let names = [push(&registry, "a", &images[0]), push(&registry, "b", &images[1])];
    registry.faults.is_stalled.store(true, SeqCst);
    let pullers =
        names.each_ref().map(|name| command(&project, &registry, &[name]).spawn().unwrap());
    eventually("both have their config", || {
        let requests = registry.faults.requests.lock().unwrap();
        let has_config = |image: &Image| {
            requests.iter().any(|it| it.starts_with("GET") && it.contains(&image.id()))
        };
        images.iter().all(has_config)
    });
    eventually("one downloads the layer", || downloads(&registry, &images[0], 0) > 0);
    registry.faults.is_stalled.store(false, SeqCst);
    for puller in pullers {
        project.ran(puller.wait_with_output().unwrap()).exits(0);
    }
    assert_eq!(downloads(&registry, &images[0], 0), 1);
    assert_eq!(stored_names(&project), names);
}

#[test]
#[ignore = "needs the test registry"]
fn a_shard_runs_from_a_directory_of_blobs_without_the_registry() {
    let registry = Registry::start();
    let images =
        ["a", "b"].map(|own| Image::new(&[Layer::busybox(), Layer::default().file("answer", own)]));
    let names = [push(&registry, "a", &images[0]), push(&registry, "b", &images[1])];
    let dockerfile = json!({"dockerfile": {"text": format!("FROM {}", names[1])}});
    let rows = [
        with(task("named", json!(["cat /answer"])), json!({"sandbox": {"image": names[0]}})),
        with(task("built", json!([])), json!({"sandbox": dockerfile})),
    ];
    let project = Project::new(Provider::Native, json!({}), &rows);
    let to_directory = ["--config=config.yaml", "--output=blobs"];
    pull(&project, &registry, &[&names[0], "--output=blobs"]).exits(0);
    assert_eq!(pull(&project, &registry, &to_directory).exits(0).stdout, names.join("\n") + "\n");
    assert_eq!(downloads(&registry, &images[0], 0), 1);
    assert!(!project.image_store.exists());
    drop(registry);

    project.unirun(&["images", "import", "blobs", "--config=config.yaml", "--task=named"]).exits(0);
    assert_eq!(stored_names(&project), names[..1]);
    assert_eq!(project.run(&["--task=named"]).exits(0).observations("named"), [printed("a")]);
}

#[test]
fn a_pull_goes_through_the_https_proxy() {
    let project = empty_project();
    let proxy = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let mut command = project.command(&["images", "pull", "registry.invalid/a"]);
    command.env("HTTPS_PROXY", format!("http://{}", proxy.local_addr().unwrap()));
    let puller = command.env("DOCKER_CONFIG", project.path("none")).spawn().unwrap();
    let server =
        std::thread::spawn(move || BufReader::new(proxy.accept().unwrap().0).lines().next());
    let ran = project.ran(puller.wait_with_output().unwrap()).exits(3);
    assert_has!(ran.stderr, "can't reach the registry registry.invalid", "tunnel");
    assert_eq!(server.join().unwrap().unwrap().unwrap(), "CONNECT registry.invalid:443 HTTP/1.1");
}
