//! What is particular to the `docker` provider.

use crate::support::project::{printed, read_json};
use crate::support::providers::docker;
use crate::support::*;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::time::Duration;

fn in_image(id: &str, image: &str, steps: Value) -> Value {
    with(task(id, steps), json!({"sandbox": {"image": image}}))
}

fn solving(count: usize) -> Vec<Value> {
    (0..count).map(|index| task(&index.to_string(), json!(["echo 42 > answer"]))).collect()
}

/// Runs through a relay, and returns the requests that the daemon was sent.
fn relayed(
    project: &Project,
    arguments: &[&str],
    admit: impl Fn(&str) -> bool + Send + Sync + 'static,
) -> (RunOutput, Vec<String>) {
    let (requests, model) = (Arc::new(Mutex::new(Vec::new())), Model::obedient());
    let seen = requests.clone();
    let host = daemon::relay(&project.path("docker.sock"), move |request| {
        seen.lock().unwrap().push(request.to_string());
        admit(request)
    });
    let mut command = project.run_command(Some(&model), arguments);
    command.env("DOCKER_HOST", host);
    let ran = project.ran(command.output().unwrap());
    (ran, requests.lock().unwrap().clone())
}

fn count(requests: &[String], part: &str) -> usize {
    requests.iter().filter(|request| request.contains(part)).count()
}

#[test]
#[ignore = "needs Docker"]
fn any_linux_image_runs_as_its_own_user_with_its_own_files() {
    let is_writable = "touch /etc/x 2>/dev/null && echo writable; echo 42 > answer";
    let shipped_grader = grader(
        "#!/bin/sh\n[ -e kept ] && [ ! -e removed ] && [ ! -e /etc/x ] && echo '{\"reward\": 1}'",
    );
    let rows = [
        in_image(
            "user",
            "unirun-test:user",
            json!([
                "id -un; id -Gn; echo $FROM_IMAGE; cat ~/.note; echo hi > /dev/stderr; touch ~/new; echo 42 > answer",
                ["str_replace_editor", {"command": "view", "path": "/etc/shadow"}],
            ]),
        ),
        in_image(
            "busybox",
            "unirun-test:busybox",
            json!(["x=42; cd /tmp", "sleep 600", "echo $x $PWD; echo $x > /workspace/answer"]),
        ),
        with(
            in_image(
                "shipped",
                "unirun-test:shipped",
                json!([format!("rm removed; {is_writable}")]),
            ),
            json!({"grader": shipped_grader}),
        ),
        in_image("volume", "unirun-test:volume", json!([is_writable])),
        in_image(
            "plain",
            IMAGE,
            json!([format!("{is_writable}; ls -A ~; cp /bin/true /tmp; /tmp/true")]),
        ),
    ];
    let project = Project::new(Provider::Docker, json!({"agent": {"action_timeout": 3}}), &rows);
    let ran = project.run(&[]).exits(0);
    assert_eq!(ran.rewards(), [Some(1.0); 5]);
    assert_eq!(
        ran.observations("user")[0],
        printed("worker\nworker staff\nyes\nmine\n[stderr]\nhi")
    );
    assert_has!(ran.observations("user")[1], "Permission denied");
    assert_eq!(ran.observations("busybox")[2], printed("42 /tmp"));
    assert_eq!(
        [ran.observations("shipped"), ran.observations("volume")],
        [[printed("writable")], [printed("writable")]]
    );
    assert_eq!(ran.observations("plain"), [printed(".bashrc\n.profile")]);
    let digests = &read_json(&ran.out.join("run.json"))["image_digests"];
    assert_eq!(digests[IMAGE], docker(&["image", "inspect", "--format", "{{.Id}}", IMAGE]));
    assert!(project.containers().is_empty());
}

#[test]
#[ignore = "needs Docker"]
fn a_missing_image_costs_its_own_episodes_and_one_pull() {
    // The model's server stands in for a registry that has nothing.
    let registry = Model::obedient();
    let image = format!("{}/missing", registry.url.split('/').nth(2).unwrap());
    let rows = [solving(7), vec![in_image("missing", &image, json!([]))]].concat();
    let project = Project::new(
        Provider::Docker,
        json!({"sandbox": {"sandbox_kwargs": {"pull_policy": "missing"}}}),
        &rows,
    );
    let (ran, requests) = relayed(&project, &["--samples", "2"], |_| true);
    let ran = ran.exits(3);
    assert_eq!(ran.rewards(), [vec![Some(1.0); 14], vec![None; 2]].concat());
    assert_has!(ran.result("missing")["error"], "sandbox", image);
    assert_eq!(count(&requests, "/images/create"), 1);
}

#[test]
#[ignore = "needs Docker"]
fn sandboxes_are_reused_unless_that_is_forbidden() {
    let starts = |arguments: &[&str]| {
        let project =
            Project::new(Provider::Docker, json!({"run": {"concurrency": 1}}), &solving(6));
        let (ran, requests) = relayed(&project, arguments, |_| true);
        assert_eq!(ran.exits(0).rewards(), [Some(1.0); 6]);
        count(&requests, "/start")
    };
    // The first container of a read-only run looks the image over.
    assert_eq!(starts(&[]), 1 + 1);
    assert_eq!(starts(&["--set", "sandbox.reuse=false"]), 1 + 6);
    assert_eq!(starts(&["--set", "sandbox.read_only=false"]), 6 + 6);
}

#[test]
#[ignore = "needs Docker"]
fn a_burst_of_starts_is_capped_and_retried_and_makes_no_network_each() {
    let config = json!({"sandbox": {"network": true}, "grading": "in_place", "run": {"concurrency": 64, "start_concurrency": 3}});
    let project = Project::new(Provider::Docker, config, &solving(64));
    let [starts, at_once] = [0, 0].map(AtomicUsize::new);
    let most = Arc::new(AtomicUsize::new(0));
    let seen_most = most.clone();
    let (ran, requests) = relayed(&project, &[], move |request| {
        if !request.contains("/start") {
            return true;
        }
        seen_most.fetch_max(at_once.fetch_add(1, SeqCst) + 1, SeqCst);
        std::thread::sleep(Duration::from_millis(100));
        at_once.fetch_sub(1, SeqCst);
        !matches!(starts.fetch_add(1, SeqCst), 1 | 5)
    });
    assert_eq!(ran.exits(0).rewards(), [Some(1.0); 64]);
    assert!(
        most.load(SeqCst) <= 3
            && count(&requests, "/start") >= 66
            && count(&requests, "/networks/create") <= 1
    );
    assert!(project.containers().is_empty());
}

#[test]
#[ignore = "needs Docker"]
fn sandboxes_with_a_network_do_not_reach_each_other() {
    let address = Arc::new(Mutex::new(None));
    let probed = Arc::new(AtomicUsize::new(0));
    let shell =
        |command: &str| Reply::call("shell", &json!({"command": command}).to_string()).after(0.1);
    let connect = |address: &str| {
        format!(
            "timeout 2 bash -c 'echo > /dev/tcp/{address}/8000' 2>/dev/null && echo reached || echo blocked"
        )
    };
    let model = Model::new(move |request| {
        let said =
            request.messages().last().unwrap()["content"].as_str().unwrap().lines().last().unwrap();
        let mut address = address.lock().unwrap();
        match (request.prompt(), request.turn(), address.as_deref()) {
            ("server", 0, _) => shell(
                "python3 -m http.server 8000 >/dev/null 2>&1 & until (echo > /dev/tcp/localhost/8000) 2>/dev/null; do sleep 0.1; done; hostname -i",
            ),
            ("server", 1, _) => shell(&connect(address.insert(said.to_string()))),
            ("client", _, Some(address))
                if probed.compare_exchange(0, 1, SeqCst, SeqCst).is_ok() =>
            {
                shell(&connect(address))
            }
            ("client", _, Some(_)) => {
                probed.store(2, SeqCst);
                Reply::text("done")
            }
            _ if probed.load(SeqCst) == 2 => Reply::text("done"),
            _ => shell("true"),
        }
    });
    let rows = ["server", "client"]
        .map(|id| with(task(id, json!([])), json!({"prompt": id, "sandbox": {"network": true}})));
    let project = Project::new(Provider::Docker, json!({"max_turns": 1000}), &rows);
    let ran = project.run_with(&model, &[]).exits(0);
    assert_eq!(ran.observations("server")[1], printed("reached"));
    assert_eq!(ran.observations("client").last(), Some(&printed("blocked")));

    let offline = Project::new(
        Provider::Docker,
        json!({}),
        &[with(
            task("t", json!(["grep -c eth /proc/net/dev"])),
            json!({"sandbox": {"network": true}}),
        )],
    );
    assert_has!(offline.run(&["--no-network"]).exits(0).observations("t")[0], "[stdout]\n0");
}

#[test]
#[ignore = "needs Docker"]
fn a_sandbox_lost_to_the_agents_memory_is_scored_and_one_removed_is_an_error() {
    // The shell holds some, since a process with all of the memory would tie with the guest.
    let wreck = Provider::Docker.only_if_isolated("echo 42 > answer; echo 1000 > /proc/1/oom_score_adj; echo 0 > /proc/$$/oom_score_adj; printf -v held %8000000s; tail /dev/zero");
    let project = Project::new(
        Provider::Docker,
        json!({"sandbox": {"memory_mb": 64}}),
        &[task("t", json!([wreck, "true"]))],
    );
    let ran = project.run(&[]).exits(0);
    assert_eq!(
        (ran.rewards(), &ran.result("t")["stop_reason"]),
        (vec![Some(0.0)], &json!("failed"))
    );
    assert_has!(ran.result("t")["info"], "ran out of memory");

    let (marker, model) = (marker(), Model::obedient());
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
fn a_runner_killed_between_making_and_starting_a_container_leaves_none() {
    let (project, model) =
        (Project::new(Provider::DockerWritable, json!({}), &solving(2)), Model::obedient());
    let host = daemon::relay(&project.path("docker.sock"), |request| {
        while request.contains("/start") {
            std::thread::park();
        }
        true
    });
    let mut runner =
        project.run_command(Some(&model), &[]).env("DOCKER_HOST", host).spawn().unwrap();
    eventually("both are made", || project.containers().len() == 2);
    project.unirun(&["clean"]).exits(0);
    assert_eq!(project.containers().len(), 2);
    runner.kill().and_then(|()| runner.wait()).unwrap();
    eventually("both are gone", || project.containers().is_empty());
}

#[test]
#[ignore = "needs Docker"]
fn an_image_is_looked_into_once_for_all_runs_and_for_each_home() {
    let home =
        |id, path| with(task(id, json!(["echo ~"])), json!({"sandbox": {"env": {"HOME": path}}}));
    let project = Project::new(Provider::Docker, json!({}), &[home("a", "/a"), home("b", "/b")]);
    let made = Arc::new(AtomicUsize::new(0));
    let counter = made.clone();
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
        made.swap(0, SeqCst)
    });
    assert_eq!(starts, [4, 2]);
}

#[test]
#[ignore = "needs Docker"]
fn what_the_agent_plants_where_the_guest_reads_or_writes_is_scored() {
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
    for (result, plant) in ran.results().iter().zip(plants) {
        assert_eq!(result["reward"], 0.0, "{plant}: {result}");
    }
    assert_eq!(ran.exits(0).results().len(), plants.len());
}
