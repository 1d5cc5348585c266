//! Limits with and without cgroups, and what a killed runner leaves.

use super::observe;
use crate::support::project::{printed, without_cgroups};
use crate::support::*;
use std::path::PathBuf;

#[test]
#[ignore = "needs root and the test images"]
fn programs_see_the_sandboxs_limits_in_its_cgroup() {
    let config = json!({"sandbox": {"cpus": 0.5, "memory_mb": 256, "pids": 99}});
    let read = "cd /sys/fs/cgroup; cat memory.max memory/memory.limit_in_bytes pids.max pids/pids.max \
                cpu.max cpu/cpu.cfs_quota_us 2>/dev/null | cut -d' ' -f1";
    for provider in [Provider::Native, Provider::NativeImage] {
        let seen = observe(provider, config.clone(), json!([read]));
        assert_eq!(seen, [printed("268435456\n99\n50000")]);
    }
}

#[test]
#[ignore = "needs root and the test images"]
fn a_kill_at_the_memory_limit_does_not_affect_the_next_episode() {
    let hog = Provider::NativeImage.only_if_isolated("head -c 300M /dev/zero | tail >/dev/null");
    let rows = [task("hog", json!([hog])), task("next", json!(["echo 42 > answer"]))];
    let config = json!({"sandbox": {"memory_mb": 64}, "run": {"concurrency": 1}});
    let project = Project::new(Provider::NativeImage, config, &rows);
    let ran = project.run(&[]).exits(0);
    assert_has!(ran.observations("hog")[0], "the memory limit of 64 MB");
    assert_eq!(ran.observations("next"), [printed("(empty)")]);
    assert_eq!(ran.rewards(), [Some(0.0), Some(1.0)]);
}

on_providers!([native, native_image] { without_cgroups_the_limits_are_polled });

fn without_cgroups_the_limits_are_polled(provider: Provider) {
    let hog = "python3 -c \"import time; held = b'x' * (400 << 20); time.sleep(20)\"";
    let fork = "python3 -c \"import os, time\nfor _ in range(200):\n try: os.fork() or (time.sleep(2), os._exit(0))\n \
                except OSError: print('refused'); break\"";
    let steps = json!([hog, provider.only_if_isolated(fork), "wait; sleep 3; echo 42 > answer"]);
    let config = json!({"sandbox": {"memory_mb": 256, "pids": 32}});
    let (project, model) = (Project::new(provider, config, &[task("t", steps)]), Model::obedient());
    let mut runner = without_cgroups(project.run_command(Some(&model), &[]));
    let ran = project.ran(runner.output().unwrap()).exits(0);
    assert_has!(ran.stderr, "limits: polled");
    assert_has!(ran.observations("t")[0], "the memory limit of 256 MB");
    assert_has!(ran.observations("t")[1], "refused");
}

/// The host's directory for the memory cgroup of the process that sleeps with `marker`.
fn cgroup_of_sleeper(marker: &str) -> Option<PathBuf> {
    let is_sleeper = |process: &PathBuf| {
        std::fs::read(process.join("cmdline"))
            .is_ok_and(|it| it == format!("sleep\0{marker}\0").as_bytes())
    };
    let process =
        std::fs::read_dir("/proc").ok()?.flatten().map(|it| it.path()).find(is_sleeper)?;
    let groups = std::fs::read_to_string(process.join("cgroup")).ok()?;
    let find = |controller| groups.lines().find_map(|line| Some(line.split_once(controller)?.1));
    let version_1 = find(":memory:").map(|group| format!("/sys/fs/cgroup/memory{group}"));
    Some(version_1.or(find("0::").map(|group| format!("/sys/fs/cgroup{group}")))?.into())
}

#[test]
#[ignore = "needs root and the test images"]
fn a_killed_runner_leaves_no_cgroup_or_file() {
    let marker = marker();
    let rows = [task("t", json!([format!("touch /left-{marker}; sleep {marker}")]))];
    let (project, model) =
        (Project::new(Provider::NativeImage, json!({}), &rows), Model::obedient());
    let mut runner = project.run_command(Some(&model), &[]).spawn().unwrap();
    eventually("the agent is running", || sleepers(&marker) == 1);
    let cgroup = cgroup_of_sleeper(&marker).unwrap();
    let pattern = format!("{}/*/tmp/*/*/upper/left-{marker}", project.image_store.display());
    let file = glob::glob(&pattern).unwrap().next().unwrap().unwrap();
    assert!(cgroup.exists());

    runner.kill().and_then(|()| runner.wait()).unwrap();
    eventually("the sandbox has ended", || sleepers(&marker) == 0);
    eventually("nothing is left", || !cgroup.parent().unwrap().exists() && !file.exists());
}
