//! Machines that lack room, root or Docker.

use super::numbered;
use crate::support::project::wrapped;
use crate::support::*;
use std::process::Command;

/// Runs the script as the root of namespaces of its own, where `"$@"` is the run's command.
fn in_namespaces(project: &Project, run: &Command, script: &str) -> RunOutput {
    let prefix = ["unshare", "--map-root-user", "--mount", "bash", "-c", script, "-"];
    project.ran(wrapped(&prefix, run).output().unwrap())
}

/// Runs with `dir` on a disk that has `room` kB, then with room enough, and keeps the results.
fn with_little_room(dir: &str, room: usize) -> RunOutput {
    let (project, model) = (Project::local(&numbered(12)), Model::obedient());
    let script = format!(
        "mkdir {dir} && mount -t tmpfs -o size=1m disk {dir} && mkdir -p {dir}/lost+found && \
         head -c {}k /dev/zero > {dir}/lost+found/ballast || exit 9
         \"$@\"; echo \"first: $?\"; mount -o remount,size=64m {dir}; \"$@\"; code=$?
         cp -r out kept; umount {dir}; rm -r out; mv kept out; exit $code",
        1024 - room
    );
    let ran = in_namespaces(&project, &project.run_command(Some(&model), &[]), &script).exits(0);
    assert_eq!(ran.rewards(), [Some(1.0); 12], "{room} kB: {}", ran.stderr);
    assert_has!(ran.stdout, "first: 3");
    ran
}

#[test]
fn a_full_disk_stops_the_run_at_any_point_and_a_resume_finishes_it() {
    Provider::Native.require();
    for room in (0..240).step_by(26) {
        let ran = with_little_room("out", room);
        assert_has!(ran.stderr, "No space left on device", "run the same command to resume");
    }
}

#[test]
fn a_full_disk_under_the_sandboxes_is_an_error_and_never_a_zero() {
    Provider::Native.require();
    assert_has!(with_little_room("attempts", 0).stderr, "sandbox's disk is full");
}

#[test]
fn with_no_docker_and_no_root_native_works_or_the_run_is_refused_before_any_episode() {
    let (project, model) =
        (Project::new(Provider::Native, json!({}), &numbered(2)), Model::obedient());
    let mut run = project.run_command(Some(&model), &["--set", "sandbox.provider=null"]);
    run.env("DOCKER_HOST", format!("unix://{}", project.path("no.sock").display()));
    // The one namespace that is allowed here goes to making the runner an ordinary user.
    let as_user = "unshare --map-user=1234 --map-group=1234 \"$@\"";
    let forbidding = format!("echo 1 > /proc/sys/user/max_user_namespaces && {as_user}");
    let refused = in_namespaces(&project, &run, &forbidding).exits(2);
    assert_has!(refused.stderr, "user.max_user_namespaces", "can't reach the Docker daemon");
    assert!(model.requests().is_empty() && !project.path("out").exists());

    let ran = in_namespaces(&project, &run, as_user).exits(0);
    assert_has!(ran.stderr, "sandbox provider: native");
    assert_eq!(ran.rewards(), [Some(1.0); 2]);
}

/// Runs on a "machine" of 300 MB, which is a control group of the test's own.
fn with_little_memory(provider: Provider, steps: Value) -> (Project, RunOutput) {
    let (root, file) = if std::path::Path::new("/sys/fs/cgroup/memory").is_dir() {
        ("/sys/fs/cgroup/memory", "memory.limit_in_bytes")
    } else {
        ("/sys/fs/cgroup", "memory.max")
    };
    let group = format!("{root}/unirun-test-{}", marker());
    std::fs::create_dir(&group).unwrap();
    std::fs::write(format!("{group}/{file}"), "300M").unwrap();
    let (project, model) =
        (Project::new(provider, json!({}), &[task("t", steps)]), Model::obedient());
    let run = project.run_command(Some(&model), &[]);
    let join = format!(r#"echo $$ > {group}/cgroup.procs && exec "$@""#);
    let ran = project.ran(wrapped(&["bash", "-c", &join, "-"], &run).output().unwrap());
    eventually("the group is empty", || std::fs::remove_dir(&group).is_ok());
    (project, ran)
}

#[test]
#[ignore = "needs root, for a control group of its own"]
fn a_kill_for_the_machines_memory_is_an_error_without_a_container_too() {
    let hog = "python3 -c \"import time; time.sleep(0.3); held = b'x' * (600 << 20)\"";
    for provider in [Provider::Native, Provider::NativeImage, Provider::Local] {
        for command in [hog.to_string(), format!("{hog} || true")] {
            let (_project, ran) = with_little_memory(provider, json!([command]));
            assert_has!(ran.exits(3).result("t")["error"], "sandbox", "machine ran out of memory");
        }
    }
}

#[test]
#[ignore = "needs root, for a control group of its own"]
fn a_command_that_kills_itself_is_not_taken_for_the_machines_kill() {
    let (_project, ran) = with_little_memory(Provider::Native, json!(["sh -c 'kill -9 $$'"]));
    assert_eq!(ran.exits(0).rewards(), [Some(0.0)]);
}
