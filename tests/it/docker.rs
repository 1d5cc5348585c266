//! Behaviour that is specific to the `docker` provider.

use crate::support::project::{printed, read_json};
use crate::support::providers::docker;
use crate::support::*;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::time::Duration;

fn in_image(id: &str, image: &str, steps: Value) -> Value {
    with(task(id, steps), json!({"sandbox": {"image": image}}))
}

fn solving_tasks(count: usize) -> Vec<Value> {
    (0..count).map(|index| task(&index.to_string(), json!(["echo 42 > answer"]))).collect()
}

/// Runs through a relay, and also returns the requests that were sent to the daemon.
fn relayed(
    project: &Project,
    arguments: &[&str],
    allow: impl Fn(&str) -> bool + Send + Sync + 'static,
) -> (RunOutput, Vec<String>) {
    let (requests, model) = (Arc::new(Mutex::new(Vec::new())), Model::obedient());
    let seen = requests.clone();
    let host = daemon::relay(&project.path("docker.sock"), move |request| {
        seen.lock().unwrap().push(request.to_string());
        allow(request)
    });
    let mut command = project.run_command(Some(&model), arguments);
    command.env("DOCKER_HOST", host);
    let ran = project.ran(command.output().unwrap());
    (ran, requests.lock().unwrap().clone())
}

fn count(requests: &[String], part: &str) -> usize {
    requests.iter().filter(|request| request.contains(part)).count()
}

/// Runs one task, `t`, which must be solved and leave no container behind.
fn solve(row: Value) -> (Project, RunOutput) {
    let project = Project::new(Provider::Docker, json!({"agent": {"action_timeout": 3}}), &[row]);
    let ran = project.run(&[]).exits(0);
    assert_eq!(ran.reward("t"), Some(1.0));
    assert!(project.containers().is_empty());
    (project, ran)
}

const REPORT_IF_WRITABLE: &str = "touch /etc/x 2>/dev/null && echo writable; echo 42 > answer";

#[test]
#[ignore = "needs Docker"]
fn commands_and_the_editor_run_as_the_images_user() {
    let steps = json!([
        "id -un; id -Gn; echo $FROM_IMAGE; cat ~/.note; echo hi > /dev/stderr; touch ~/new; echo 42 > answer",
        ["str_replace_editor", {"command": "view", "path": "/etc/shadow"}],
    ]);
    let (_project, ran) = solve(in_image("t", "unirun-test:user", steps));
    assert_eq!(ran.observations("t")[0], printed("worker\nworker staff\nyes\nmine\n[stderr]\nhi"));
    assert_has!(ran.observations("t")[1], "Permission denied");
}

#[test]
#[ignore = "needs Docker"]
fn a_busybox_shell_keeps_its_state_after_a_timeout() {
    let steps = json!(["x=42; cd /tmp", "sleep 600", "echo $x $PWD; echo $x > /workspace/answer"]);
    let (_project, ran) = solve(in_image("t", "unirun-test:busybox", steps));
    assert_eq!(ran.observations("t")[2], printed("42 /tmp"));
}

#[test]
#[ignore = "needs Docker"]
fn an_image_with_workspace_files_runs_writable_and_only_its_workspace_is_graded() {
    let grader = grader(
        "#!/bin/sh\n[ -e kept ] && [ ! -e removed ] && [ ! -e /etc/x ] && echo '{\"reward\": 1}'",
    );
    let steps = json!([format!("rm removed; {REPORT_IF_WRITABLE}")]);
    let row = with(in_image("t", "unirun-test:shipped", steps), json!({"grader": grader}));
    let (_project, ran) = solve(row);
    assert_eq!(ran.observations("t"), [printed("writable")]);
}

#[test]
#[ignore = "needs Docker"]
fn an_image_with_volumes_runs_writable() {
    let (_project, ran) = solve(in_image("t", "unirun-test:volume", json!([REPORT_IF_WRITABLE])));
    assert_eq!(ran.observations("t"), [printed("writable")]);
}

#[test]
#[ignore = "needs Docker"]
fn a_plain_image_runs_read_only_with_its_dotfiles_and_an_executable_tmp() {
    let steps = json!([format!("{REPORT_IF_WRITABLE}; ls -A ~; cp /bin/true /tmp; /tmp/true")]);
    let (_project, ran) = solve(in_image("t", IMAGE, steps));
    assert_eq!(ran.observations("t"), [printed(".bashrc\n.profile")]);
}

#[test]
#[ignore = "needs Docker"]
fn the_run_records_the_digest_of_its_image() {
    let (_project, ran) = solve(task("t", json!(["echo 42 > answer"])));
    let digests = &read_json(&ran.out.join("run.json"))["image_digests"];
    assert_eq!(digests[IMAGE], docker(&["image", "inspect", "--format", "{{.Id}}", IMAGE]));
}

#[test]
#[ignore = "needs Docker"]
fn a_missing_image_is_pulled_once_and_fails_only_its_own_episodes() {
    // The model's server acts as an empty registry.
    let registry = Model::obedient();
    let image = format!("{}/missing", registry.url.split('/').nth(2).unwrap());
    let rows = [solving_tasks(7), vec![in_image("missing", &image, json!([]))]].concat();
    let project = Project::new(
        Provider::Docker,
        json!({"sandbox": {"sandbox_kwargs": {"pull_policy": "missing"}}}),
        &rows,
    );
    let (ran, requests) = relayed(&project, &["--samples", "2"], |_| true);
    let ran = ran.exits(3);
    assert_eq!(ran.results().len(), 16);
    for result in ran.results() {
        let expected = (result["task_id"] != "missing").then_some(1.0);
        assert_eq!(result["reward"].as_f64(), expected, "{result}");
    }
    assert_has!(ran.result("missing")["error"], "sandbox", image);
    assert_eq!(count(&requests, "/images/create"), 1);
}

/// How many containers are started for six episodes that run one at a time.
fn starts_for_six_episodes(arguments: &[&str]) -> usize {
    let project =
        Project::new(Provider::Docker, json!({"run": {"concurrency": 1}}), &solving_tasks(6));
    let (ran, requests) = relayed(&project, arguments, |_| true);
    assert_eq!(ran.exits(0).rewards(), [Some(1.0); 6]);
    count(&requests, "/start")
}

/// The container that probes the image of a read-only run.
const PROBE: usize = 1;

#[test]
#[ignore = "needs Docker"]
fn a_read_only_sandbox_is_reused() {
    assert_eq!(starts_for_six_episodes(&[]), PROBE + 1);
}

#[test]
#[ignore = "needs Docker"]
fn each_episode_gets_a_new_sandbox_if_reuse_is_off() {
    assert_eq!(starts_for_six_episodes(&["--set", "sandbox.reuse=false"]), PROBE + 6);
}

#[test]
#[ignore = "needs Docker"]
fn writable_sandboxes_are_new_for_each_agent_and_each_grader() {
    assert_eq!(starts_for_six_episodes(&["--set", "sandbox.read_only=false"]), 6 + 6);
}

#[test]
#[ignore = "needs Docker"]
fn concurrent_starts_are_limited_and_retried_and_need_no_docker_network() {
    let config = json!({"sandbox": {"network": true}, "grading": "in_place", "run": {"concurrency": 64, "start_concurrency": 3}});
    let project = Project::new(Provider::Docker, config, &solving_tasks(64));
    let [starts, at_once] = [0, 0].map(AtomicUsize::new);
    let max_concurrent = Arc::new(AtomicUsize::new(0));
    let max_seen = max_concurrent.clone();
    let (ran, requests) = relayed(&project, &[], move |request| {
        if !request.contains("/start") {
            return true;
        }
        max_seen.fetch_max(at_once.fetch_add(1, SeqCst) + 1, SeqCst);
        std::thread::sleep(Duration::from_millis(100));
        at_once.fetch_sub(1, SeqCst);
        !matches!(starts.fetch_add(1, SeqCst), 1 | 5)
    });
    assert_eq!(ran.exits(0).rewards(), [Some(1.0); 64]);
    assert!(max_concurrent.load(SeqCst) <= 3);
    assert!(count(&requests, "/start") >= 66);
    assert_eq!(count(&requests, "/networks"), 0);
    assert!(project.containers().is_empty());
}

#[test]
#[ignore = "needs Docker"]
fn the_no_network_flag_overrides_a_task_that_asks_for_a_network() {
    let row = with(
        task("t", json!(["grep -c ^lo /proc/net/route"])),
        json!({"sandbox": {"network": true}}),
    );
    let project = Project::new(Provider::Docker, json!({}), &[row]);
    assert_has!(project.run(&["--no-network"]).exits(0).observations("t")[0], "[stdout]\n0");
}

#[test]
#[ignore = "needs Docker"]
fn a_sandbox_that_the_agent_runs_out_of_memory_scores_zero() {
    // The shell holds some memory: a process with all of it would tie with the guest's OOM score.
    let exhaust_memory = Provider::Docker.only_if_isolated("echo 42 > answer; echo 1000 > /proc/1/oom_score_adj; echo 0 > /proc/$$/oom_score_adj; printf -v held %8000000s; tail /dev/zero");
    let project = Project::new(
        Provider::Docker,
        json!({"sandbox": {"memory_mb": 64}}),
        &[task("t", json!([exhaust_memory, "true"]))],
    );
    let ran = project.run(&[]).exits(0);
    assert_eq!(ran.reward("t"), Some(0.0));
    assert_eq!(ran.result("t")["stop_reason"], "failed");
    assert_has!(ran.result("t")["info"], "ran out of memory");
}

#[test]
#[ignore = "needs Docker"]
fn a_container_that_is_killed_from_outside_is_a_sandbox_error() {
    let marker = marker();
    let model = Model::obedient();
    let project = Project::new(
        Provider::DockerWritable,
        json!({}),
        &[task("t", json!([format!("sleep {marker}")]))],
    );
    let runner = project.run_command(Some(&model), &[]).spawn().unwrap();
    eventually("the command runs", || sleepers(&marker) == 1);
    docker(&["kill", &project.containers()[0]]);
    assert_eq!(
        project.ran(runner.wait_with_output().unwrap()).exits(3).result("t")["error"]["kind"],
        "sandbox"
    );
}

#[test]
#[ignore = "needs Docker"]
fn a_runner_killed_between_creating_and_starting_a_container_leaves_none() {
    let project = Project::new(Provider::DockerWritable, json!({}), &solving_tasks(2));
    let model = Model::obedient();
    let host = daemon::relay(&project.path("docker.sock"), |request| {
        while request.contains("/start") {
            std::thread::park();
        }
        true
    });
    let mut runner =
        project.run_command(Some(&model), &[]).env("DOCKER_HOST", host).spawn().unwrap();
    eventually("both containers exist", || project.containers().len() == 2);
    project.unirun(&["clean"]).exits(0);
    assert_eq!(project.containers().len(), 2);
    runner.kill().and_then(|()| runner.wait()).unwrap();
    eventually("both containers are gone", || project.containers().is_empty());
}

#[test]
#[ignore = "needs Docker"]
fn an_image_is_probed_once_per_home_directory_across_runs() {
    let home =
        |id, path| with(task(id, json!(["echo ~"])), json!({"sandbox": {"env": {"HOME": path}}}));
    let project = Project::new(Provider::Docker, json!({}), &[home("a", "/a"), home("b", "/b")]);
    let starts_seen = Arc::new(AtomicUsize::new(0));
    let counter = starts_seen.clone();
    let host = daemon::relay(&project.path("socket"), move |request| {
        counter.fetch_add(usize::from(request.contains("/start")), SeqCst);
        true
    });
    let model = Model::obedient();
    let starts = [(); 2].map(|()| {
        let _ = std::fs::remove_dir_all(project.path("out"));
        let mut command = project.run_command(Some(&model), &[]);
        command.env("DOCKER_HOST", &host);
        let ran = project.ran(command.output().unwrap()).exits(0);
        assert_eq!(["a", "b"].map(|id| ran.observations(id).remove(0)), ["/a", "/b"].map(printed));
        starts_seen.swap(0, SeqCst)
    });
    assert_eq!(starts, [4, 2]);
}

#[test]
#[ignore = "needs Docker"]
fn special_files_at_the_paths_that_the_guest_uses_score_zero() {
    let deep = "python3 -c \"import os\nos.makedirs('/tests', exist_ok=True); os.chdir('/tests')\nfor _ in range(5000): os.mkdir('a'); os.chdir('a')\"";
    let plants = [
        "rm /etc/passwd; mkfifo /etc/passwd",
        "rm /etc/group; mkfifo /etc/group",
        "ln -sf /dev/zero /etc/group",
        "ln -sf /etc/passwd /etc/loop; ln -sf /etc/loop /etc/passwd",
        "truncate -s 8G /etc/group",
        "rm /etc/passwd /etc/group",
        "echo root:x:4294967295:0::/:/bin/sh > /etc/passwd",
        "seq 70000 | sed 's/.*/g&:x:&:root/' >> /etc/group",
        "rm -rf /logs; mkfifo /logs",
        "rm -rf /logs; ln -s /logs /logs",
        "rm -rf /tests; ln -s /tests /tests",
        "mkfifo /logs/verifier/reward.txt",
        deep,
    ];
    let config = json!({"name": "harbor", "run": {"dataset": "tasks", "concurrency": 2}});
    let project = Project::new(Provider::Docker, config, &[]);
    for (index, plant) in plants.iter().enumerate() {
        let write = |name, text: &str| project.write(&format!("tasks/{index:02}/{name}"), text);
        write("task.toml", "[verifier]\ntimeout_sec = 5\nuser = 'root'");
        write("instruction.md", &json!([Provider::Docker.only_if_isolated(plant)]).to_string());
        write("solution/solve.sh", "touch /done");
        write("tests/test.sh", "#!/bin/sh\nls /done | wc -l > /logs/verifier/reward.txt");
    }
    let ran = project.run(&["--no-network"]);
    for (index, plant) in plants.iter().enumerate() {
        let result = ran.result(&format!("{index:02}"));
        assert_eq!(result["reward"], 0.0, "{plant}: {result}");
    }
    assert_eq!(ran.exits(0).results().len(), plants.len());
}

#[test]
#[ignore = "needs Docker"]
fn builds_work_after_two_runners_have_each_created_the_network() {
    let daemon = crate::recovery::daemon::PrivateDaemon::start(2048);
    // Docker's client would refuse the second one.
    let network =
        json!({"Name": "unirun", "Options": {"com.docker.network.bridge.enable_icc": "false"}});
    for _ in 0..2 {
        let mut curl = std::process::Command::new("curl");
        curl.args(["--unix-socket", daemon.host().trim_start_matches("unix://")]);
        curl.args(["--json", &network.to_string(), "http://localhost/networks/create"]);
        assert!(curl.output().unwrap().status.success());
    }
    let config = json!({"sandbox": {"dockerfile": "Dockerfile", "build_network": true}});
    let project = Project::new(Provider::DockerWritable, config, &[task("t", json!([]))]);
    project.write("Dockerfile", format!("FROM {IMAGE}\nRUN true"));
    let mut runner = project.run_command(None, &["--agent", "noop"]);
    project.ran(runner.env("DOCKER_HOST", daemon.host()).output().unwrap()).exits(0);
    let networks = daemon.client(&["network", "ls", "--quiet", "--filter", "name=unirun"]);
    assert_eq!(networks.unwrap().lines().count(), 1);
}
