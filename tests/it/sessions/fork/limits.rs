//! What can't be forked, what forks may hold, and what they leave behind.

use super::*;
use rustix::process::Signal;

on_providers!([native_image, docker_writable] {
    a_fork_counts_what_its_parent_wrote,
    deleted_files_that_forks_hold_are_limited,
    a_forks_files_go_with_their_last_user,
    a_killed_service_leaves_no_files_of_forks,
});

#[test]
fn local_is_refused() {
    let (service, _project) = serve_local();
    let session = Session::open(&service, "t");
    assert_has!(session.cannot_fork(), "`local`", "use the `native` or `docker` provider");
    session.shell(SOLVE);
    assert_eq!(session.grade()["reward"], 1.0);
}

#[test]
#[ignore = "needs the test cluster"]
fn a_writable_pod_is_refused() {
    let (service, _project) = serve(Provider::KubernetesWritable, json!({}), &[]);
    assert_has!(Session::open(&service, "t").cannot_fork(), "`sandbox.read_only: true`");
}

#[test]
fn a_setup_that_leaves_a_process_is_refused() {
    let (service, _project) = serve(Provider::Native, json!({}), &[]);
    let marker = marker();
    let with_service =
        Session::open(&service, json!({"id": "t", "setup": format!("sleep {marker} &")}));
    assert_has!(with_service.cannot_fork(), "has services", "`setup`");
    eventually("the service runs", || sleepers(&marker) == 1);
    with_service.grade();

    let with_files = Session::open(&service, json!({"id": "t", "setup": "echo ran >> /tmp/setup"}));
    assert_eq!(with_files.fork().prints("cat /tmp/setup"), "ran");
}

#[test]
#[ignore = "needs the test images"]
fn only_forks_that_follow_a_write_count_towards_the_depth() {
    let (service, _project) = serve(Provider::NativeImage, json!({}), &[]);
    let session = Session::open(&service, "t");
    for depth in 0..100 {
        session.exec(&format!("echo {depth} >> /log; {SOLVE}"));
        session.fork().delete().has_status(204);
        if depth < 10 {
            session.exec("cat /log");
            session.fork().delete().has_status(204);
        }
    }
    assert_has!(session.cannot_fork(), "100 forks in a row");
    assert_eq!(session.prints("wc -l < /log"), "100");
    assert_eq!(session.grade()["reward"], 1.0);
}

fn a_fork_counts_what_its_parent_wrote(provider: Provider) {
    let (service, _project) = serve(provider, json!({"sandbox": {"storage_mb": 64}}), &[]);
    let parent = Session::open(&service, "t");
    parent.prints("head -c 50M /dev/zero > /first");
    // The guest scans when the disk has grown, which other tests' deletions may delay.
    let write = "for name in {1..40}; do head -c 10M /dev/zero > /more-$name; sleep 0.2; done";
    let fork = parent.fork();
    assert_has!(fork.shell(write)["observation"], "the storage limit of 64 MB");
    assert_eq!(
        fork.prints("du -cm /first /more-* | tail -1 | { read total _; echo $((total <= 65)); }"),
        "1"
    );
}

fn deleted_files_that_forks_hold_are_limited(provider: Provider) {
    let (service, _project) = serve(provider, json!({"sandbox": {"storage_mb": 64}}), &[]);
    let session = Session::open(&service, "t");
    let refusal = (0..20).find_map(|_| {
        session.prints(&format!("{SOLVE}; rm -f /large; head -c 40M /dev/zero > /large"));
        let forked = session.post("fork", json!({}));
        (forked.response.status() != 200).then(|| forked.fails(409, "cannot_fork"))
    });
    assert_has!(refusal.unwrap(), "over the storage limit of 64 MB", "`sandbox.storage_mb`");
    assert_eq!(session.grade()["reward"], 1.0);
}

/// Makes two generations of forks. Returns the sessions, and a function that counts their layers.
fn fork_twice<'a>(
    provider: Provider,
    service: &'a Service,
    project: &Project,
) -> ([Session<'a>; 3], impl Fn() -> usize + use<>) {
    let (parent, name) = (Session::open(service, "t"), marker());
    parent.prints(&format!("echo 1 > /{name}"));
    let child = parent.fork();
    child.prints(&format!("echo 2 > /{name}"));
    let grandchild = child.fork();
    grandchild.prints("true");

    let pattern = format!("{}/*/tmp/*/*/upper/{name}", project.image_store.display());
    let label = (provider == Provider::DockerWritable).then(|| {
        let format = r#"label=unirun.run={{index .Config.Labels "unirun.run"}}"#;
        providers::docker(&["inspect", "--format", format, &project.containers()[0]])
    });
    let count = move || match &label {
        Some(label) => providers::docker(&["images", "-aq", "--filter", label]).lines().count(),
        None => glob::glob(&pattern).unwrap().count(),
    };
    assert_eq!(count(), 2);
    ([parent, child, grandchild], count)
}

fn a_forks_files_go_with_their_last_user(provider: Provider) {
    let (service, project) = serve(provider, json!({}), &[]);
    let ([parent, child, grandchild], layers) = fork_twice(provider, &service, &project);
    child.delete().has_status(204);
    grandchild.grade();
    eventually("only the parent's layer is left", || layers() == 1);
    parent.delete().has_status(204);
    eventually("no layer is left", || layers() == 0);
}

fn a_killed_service_leaves_no_files_of_forks(provider: Provider) {
    let (service, project) = serve(provider, json!({}), &[]);
    let (_sessions, layers) = fork_twice(provider, &service, &project);
    service.signal(Signal::KILL);
    eventually("no layer is left", || layers() == 0);
}

#[test]
#[ignore = "needs Docker"]
fn a_stopped_service_leaves_no_images_of_forks() {
    let (mut service, project) = serve(Provider::DockerWritable, json!({}), &[]);
    let (_, layers) = fork_twice(Provider::DockerWritable, &service, &project);
    service.signal(Signal::INT);
    service.exit_code();
    assert_eq!(layers(), 0);
}
