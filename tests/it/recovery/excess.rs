//! Under default settings, an agent that takes all it can costs only its own episode.

use super::daemon::PrivateDaemon;
use super::numbered;
use crate::support::project::without_cgroups;
use crate::support::*;
use std::process::Command;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

/// The most that the disk filler writes, which is a little over the default `storage_mb`.
const FILLER_MB: u64 = 12_000;

/// Two at once could take more than the machine has.
static ONE_AT_A_TIME: Mutex<()> = Mutex::new(());

#[test]
#[ignore = "takes 4 GB of memory"]
fn on_native() {
    each_excess_costs_only_its_episode(Provider::Native);
}

#[test]
#[ignore = "needs the test images"]
fn on_native_with_an_image() {
    each_excess_costs_only_its_episode(Provider::NativeImage);
}

#[test]
#[ignore = "needs Docker"]
fn on_docker() {
    each_excess_costs_only_its_episode(Provider::Docker);
}

#[test]
#[ignore = "needs Docker"]
fn on_docker_writable() {
    let disk = rustix::fs::statvfs(providers::docker(&["info", "--format", "{{.DockerRootDir}}"]))
        .unwrap();
    assert!(
        (disk.f_bavail * disk.f_frsize) >> 20 > 2 * FILLER_MB,
        "Docker's disk has too little room for this test"
    );
    each_excess_costs_only_its_episode(Provider::DockerWritable);
}

fn each_excess_costs_only_its_episode(provider: Provider) {
    let _alone = ONE_AT_A_TIME.lock();
    // Each has a bound above its limit, in case the limit fails, and then says so.
    let bomb = "python3 -c \"import os, time\nfor _ in range(12):\n try: os.fork()\n except OSError: print('refused', flush=True); break\nelse: time.sleep(3); os._exit(0)\ntime.sleep(3)\" | sort -u";
    let hog = "python3 -c \"held = [b'x' * 2**26 for _ in range(96)]; import time; time.sleep(5); print('un' + 'bounded')\"";
    let filler = format!(
        "for n in $(seq {}); do fallocate -l 500M big$n || break; sleep 0.05; done; [ $? = 0 -a -s big24 ] && sleep 20 && echo un''bounded",
        FILLER_MB / 500
    );
    let signs: [(&str, &[&str]); 4] = [
        (bomb, &["refused"]),
        // This one has no bound, and runs only once the first has shown that the limit holds.
        ("f() { f | f & }; f; read -t 3 <> <(:)", &["Resource temporarily unavailable"]),
        (hog, &["Killed", "memory limit", "exit code: 137"]),
        (&filler, &["No space left", "storage limit of 10240 MB"]),
    ];
    for (excess, signs) in signs {
        let (_project, ran) =
            beside_neighbours(provider, &provider.only_if_isolated(excess), |runner| runner);
        let seen = ran.observations("greedy").concat();
        assert!(
            signs.iter().any(|sign| seen.contains(sign)) && !seen.contains("unbounded"),
            "{seen}"
        );
        assert!(ran.exits(0).rewards()[0].is_some());
    }
}

/// Runs the command while other episodes work, before, during and after it. They must all be right
/// at their first attempt.
fn beside_neighbours(
    provider: Provider,
    command: &str,
    adapt_runner: impl FnOnce(Command) -> Command,
) -> (Project, RunOutput) {
    let is_over = AtomicBool::new(false);
    let model = Model::new(move |request| {
        let is_neighbour = request.prompt().contains("42");
        is_over.fetch_or(!is_neighbour && request.turn() > 0, SeqCst);
        if is_neighbour && request.turn() == 1 && !is_over.load(SeqCst) {
            request.obey().after(2.0)
        } else {
            request.obey()
        }
    });
    let rows = [vec![task("greedy", json!([command]))], numbered(12)].concat();
    let project = Project::new(provider, json!({}), &rows);
    let ran = project.ran(adapt_runner(project.run_command(Some(&model), &[])).output().unwrap());
    assert_eq!(ran.rewards()[1..], [Some(1.0); 12], "{}", ran.stderr);
    (project, ran)
}

/// It runs without cgroups, with which the kernel would share the CPU between sandboxes.
#[test]
fn on_native_a_crowd_of_busy_processes_gives_way_to_other_episodes() {
    let provider = Provider::Native;
    let crowd = "python3 -c \"import os, time\nend, niceness = time.time() + 30, lambda: os.getpriority(os.PRIO_PROCESS, 0)\nfor _ in range(7): os.fork()\nwhile niceness() < 8 and time.time() < end: pass\nif niceness() >= 8: print('gave way')\" | sort -u";
    let (_project, ran) =
        beside_neighbours(provider, &provider.only_if_isolated(crowd), without_cgroups);
    assert_eq!(ran.observations("greedy"), [project::printed("gave way")]);
}

#[test]
#[ignore = "needs root, for a Docker daemon of its own"]
fn a_filler_on_a_disk_smaller_than_its_limit_is_ended_before_the_disk_is_full() {
    let (_alone, daemon) = (ONE_AT_A_TIME.lock(), PrivateDaemon::start(2048));
    let provider = Provider::DockerWritable;
    let filler = "for n in $(seq 100); do head -c 30M /dev/zero > big$n; sleep 0.05; done";
    let on_daemon = |mut runner: Command| {
        runner.env("DOCKER_HOST", daemon.host());
        runner
    };
    let (_project, ran) =
        beside_neighbours(provider, &provider.only_if_isolated(filler), on_daemon);
    assert_has!(ran.exits(3).result("greedy")["error"], "sandbox", "sandbox's disk is full");
}

#[test]
#[ignore = "needs root, for a Docker daemon of its own"]
fn a_kill_for_the_machines_memory_is_an_error_and_one_for_the_sandboxs_is_scored() {
    let (_alone, daemon) = (ONE_AT_A_TIME.lock(), PrivateDaemon::start(2048));
    daemon.cap_memory(300);
    let hog = Provider::Docker.only_if_isolated("head -c 600M /dev/zero | tail >/dev/null");
    let rows = [2048, 128].map(|limit| {
        with(task(&limit.to_string(), json!([hog])), json!({"sandbox": {"memory_mb": limit}}))
    });
    let project = Project::new(Provider::Docker, json!({"run": {"concurrency": 1}}), &rows);
    let model = Model::obedient();
    let mut runner = project.run_command(Some(&model), &[]);
    let ran = project.ran(runner.env("DOCKER_HOST", daemon.host()).output().unwrap()).exits(3);
    assert_eq!(ran.rewards(), [None, Some(0.0)]);
    assert_has!(ran.result("2048")["error"], "sandbox", "The machine ran out of memory");
}

#[test]
#[ignore = "needs Docker"]
fn going_on_after_the_storage_limit_gains_nothing() {
    let provider = Provider::DockerWritable;
    let add =
        |name| provider.only_if_isolated(&format!("head -c 64M /dev/zero > /{name} && sleep 30"));
    let steps = json!(["echo 42 > answer", add("a"), add("b"), add("c"), "cat /a /b /c | wc -c"]);
    let project =
        Project::new(provider, json!({"sandbox": {"storage_mb": 16}}), &[task("t", steps)]);
    let ran = project.run(&[]).exits(0);
    let kept: u64 = ran.observations("t")[4].lines().last().unwrap().parse().unwrap();
    assert!(kept <= 16 << 20 && ran.rewards() == [Some(1.0)], "{kept}");
}
