//! How pods confine an agent, on a cluster that does not enforce NetworkPolicy.

use super::*;
use crate::support::project::printed;
use std::path::PathBuf;
use std::process::Command;

const BOTH: [Provider; 2] = [Provider::Kubernetes, Provider::KubernetesWritable];

#[test]
#[ignore = "needs the test cluster"]
fn only_a_task_with_a_network_reaches_another_pod_and_loopback_always_works() {
    let namespace = Namespace::new();
    let serve = "mkdir /www; echo served > /www/index.html; httpd -f -p 80 -h /www";
    namespace.kubectl(&[
        "run",
        "server",
        "--image",
        "localhost/busybox:test",
        "--",
        "sh",
        "-c",
        serve,
    ]);
    namespace.kubectl(&["wait", "--for=condition=Ready", "pod/server", "--timeout=90s"]);
    let address = namespace.kubectl(&["get", "pod/server", "-ojsonpath={.status.podIP}"]);
    let call =
        format!("(echo > /dev/tcp/{address}/80) 2>&1 | grep -o -m1 unreachable || echo reached");
    let local = "python3 -c \"import socket as s; a = s.create_server(('', 80)); \
        s.create_connection(('localhost', 80)); s.create_connection((s.gethostname(), 80)); print('local')\"";
    let undo = Provider::Kubernetes.only_if_isolated(&format!(
        "for ns in /proc/*/ns/net; do nsenter --net=$ns true && echo entered; done 2>/dev/null; {call}"
    ));
    let row = |id, sandbox| with(task(id, json!([call, local, undo])), json!({"sandbox": sandbox}));
    let rows = [
        row("read-only", json!({})),
        row("writable", json!({"read_only": false})),
        row("online", json!({"network": true})),
        row("user", json!({"image": "unirun-test:user"})),
    ];
    let project = namespace.project(json!({}), json!({"unconfined_network": true}), &rows);
    let ran = project.run(&[]).exits(0);
    for (id, seen) in [
        ("read-only", "unreachable"),
        ("writable", "unreachable"),
        ("online", "reached"),
        ("user", "unreachable"),
    ] {
        assert_eq!(ran.observations(id), [printed(seen), printed("local"), printed(seen)], "{id}");
    }
}

#[track_caller]
fn assert_rejected_without_enforcement(sandbox: Value, options: Value, hint: &str) {
    let namespace = Namespace::new();
    let project = namespace.project(sandbox, options, &[solving("t")]);
    let model = Model::obedient();
    assert_has!(
        project.run_with(&model, &[]).exits(2).stderr,
        "does not enforce NetworkPolicy",
        hint
    );
    assert!(model.requests().is_empty() && project.pods().is_empty());
}

#[test]
#[ignore = "needs the test cluster"]
fn isolation_by_policy_is_rejected_if_policies_are_not_enforced() {
    assert_rejected_without_enforcement(json!({}), json!({"isolation": "policy"}), "isolation");
}

#[test]
#[ignore = "needs the test cluster"]
fn a_network_is_rejected_if_policies_are_not_enforced() {
    assert_rejected_without_enforcement(json!({"network": true}), json!({}), "unconfined_network");
}

/// Imitates a network plugin: drops new connections on these chains of the pod at `address`.
fn block_connections(address: &str, chains: &[&str]) -> Option<()> {
    let has_address = |process: &PathBuf| {
        let routes = std::fs::read_to_string(process.join("net/fib_trie")).unwrap_or_default();
        routes.contains(&format!(" {address}\n"))
    };
    let process =
        std::fs::read_dir("/proc").ok()?.flatten().map(|it| it.path()).find(has_address)?;
    chains.iter().try_for_each(|chain| {
        let mut command = Command::new("nsenter");
        command.arg(format!("--net={}/ns/net", process.display()));
        command.args(format!("iptables -A {chain} eth0 -p tcp --syn -j DROP").split(' '));
        command.status().ok()?.success().then_some(())
    })
}

/// Runs a task with a network, while these chains of the probed pod are blocked.
fn run_with_blocked_chains(chains: &[&str]) -> RunOutput {
    let namespace = Namespace::new();
    let project = namespace.project(json!({"network": true}), json!({}), &[solving("t")]);
    let model = Model::obedient();
    let runner = project.run_command(Some(&model), &[]).spawn().unwrap();
    let selector = ["get", "pods", "-l", "!unirun.open", "-ojsonpath={.items[*].status.podIP}"];
    eventually("the probed pod is blocked", || {
        let address = namespace.kubectl(&selector);
        !address.is_empty() && block_connections(&address, chains).is_some()
    });
    project.ran(runner.wait_with_output().unwrap())
}

#[test]
#[ignore = "needs the test cluster"]
fn a_network_is_allowed_if_both_directions_are_blocked() {
    run_with_blocked_chains(&["INPUT -i", "OUTPUT -o"]).exits(0);
}

#[test]
#[ignore = "needs the test cluster"]
fn a_network_is_rejected_if_only_ingress_is_blocked() {
    run_with_blocked_chains(&["INPUT -i"]).exits(2);
}

#[test]
#[ignore = "needs the test cluster"]
fn a_network_is_rejected_if_only_egress_is_blocked() {
    run_with_blocked_chains(&["OUTPUT -o"]).exits(2);
}

#[test]
#[ignore = "needs the test cluster"]
fn cluster_details_and_the_guest_are_inaccessible_with_or_without_a_network() {
    let namespace = Namespace::new();
    namespace.kubectl(&["create", "service", "clusterip", "database", "--tcp", "5432"]);
    let inspect = "env | grep -E 'KUBERNETES|DATABASE|UNIRUN'; ls /var/run/secrets 2>/dev/null; grep Seccomp: /proc/self/status";
    let tamper = Provider::Kubernetes.only_if_isolated(
        "{ prlimit --pid 1 --nofile=0:0 && echo limited; renice -n 19 -p 1 && echo reniced; \
         echo >> /.unirun/guest && echo wrote; unshare -U true && echo unshared; } 2>/dev/null; echo tried",
    );
    let row = |id, network| {
        with(task(id, json!([inspect, tamper])), json!({"sandbox": {"network": network}}))
    };
    for options in [json!({}), json!({"run_as_user": 4321})] {
        let options = with(options, json!({"unconfined_network": true}));
        let project = namespace.project(json!({}), options, &[row("off", false), row("on", true)]);
        let ran = project.run(&[]).exits(0);
        for id in ["off", "on"] {
            assert_eq!(ran.observations(id), [printed("Seccomp:\t2"), printed("tried")], "{id}");
        }
    }
}

#[test]
#[ignore = "needs the test cluster"]
fn exhausting_processes_memory_or_disk_affects_only_that_episode() {
    for provider in BOTH {
        let row = |id, excess| {
            task(id, json!([provider.only_if_isolated(excess), "rm -f big; echo 41 > answer"]))
        };
        let rows = [
            row("bomb", "b() { b | b & }; b 2>/dev/null; sleep 20"),
            row("hog", "tail /dev/zero"),
            row("filler", "fallocate -l 11G big && sleep 20"),
            solving("bystander"),
        ];
        let project =
            Project::new(provider, json!({"run": {"retries": 0, "concurrency": 2}}), &rows);
        let ran = project.run(&[]).exits(0);
        for (id, reward) in [("bomb", 0.5), ("hog", 0.5), ("filler", 0.5), ("bystander", 1.0)] {
            assert_eq!(ran.reward(id), Some(reward), "{id}");
        }
        assert_has!(ran.observations("bomb")[0], "limit of 1024 processes");
        assert_has!(ran.observations("hog")[0], "[exit code: 137]");
    }
}

/// Held by the tests whose outcome depends on the node's out-of-memory events.
static NODE_EVENTS: std::sync::Mutex<()> = std::sync::Mutex::new(());
const GET_THE_GUEST_KILLED: &str = "echo 42 > answer; echo 1000 > /proc/1/oom_score_adj; echo 0 > /proc/$$/oom_score_adj; for _ in {1..20}; do tail /dev/zero; done";

#[test]
#[ignore = "needs the test cluster"]
fn a_guest_killed_while_its_node_is_out_of_memory_is_an_error() {
    let _guard = NODE_EVENTS.lock();
    let steps = json!([Provider::Kubernetes.only_if_isolated(GET_THE_GUEST_KILLED)]);
    let sandbox = json!({"memory_mb": 32, "sandbox_kwargs": {"limits": {"memory": "32Mi"}}});
    let config = json!({"sandbox": sandbox, "agent": {"action_timeout": 120}});
    let project = Project::new(Provider::KubernetesWritable, config, &[task("t", steps)]);
    // The node is not really out of memory: the test creates the event that its kubelet would.
    let now = jiff::Timestamp::now();
    let event = json!({
        "apiVersion": "v1", "kind": "Event", "reason": "SystemOOM", "type": "Warning",
        "metadata": {"name": format!("test-{}", marker()), "namespace": "default"},
        "involvedObject": {"kind": "Node", "name": kubernetes_objects("nodes")[0]["metadata"]["name"]},
        "firstTimestamp": format!("{now:.0}"),
        "lastTimestamp": format!("{:.0}", now + jiff::SignedDuration::from_mins(5)),
    });
    project.write("event.json", event.to_string());
    let file = project.path("event.json").display().to_string();
    kubectl(&["create", "-f", &file]);
    let ran = project.run(&[]);
    kubectl(&["delete", "-f", &file]);
    assert_has!(ran.exits(3).result("t")["error"], "sandbox", "node ran out of memory");
}

/// Checks that a command that gets its pod killed scores 0, with this reason.
#[track_caller]
fn assert_scores_zero(command: &str, reason: &str) {
    let _guard = NODE_EVENTS.lock();
    let row = task("t", json!([Provider::Kubernetes.only_if_isolated(command)]));
    let limits = json!({"ephemeral-storage": "20Mi", "memory": "32Mi"});
    let sandbox = json!({"memory_mb": 32, "sandbox_kwargs": {"limits": limits}});
    let config = json!({"sandbox": sandbox, "agent": {"action_timeout": 120}});
    let project = Project::new(Provider::KubernetesWritable, config, &[row]);
    let ran = project.run(&[]).exits(0);
    assert_eq!(ran.reward("t"), Some(0.0));
    assert_has!(ran.result("t")["info"]["reason"], reason);
}

#[test]
#[ignore = "needs the test cluster"]
fn a_pod_killed_for_the_agents_memory_use_scores_zero() {
    assert_scores_zero(GET_THE_GUEST_KILLED, "ran out of memory");
}

#[test]
#[ignore = "needs the test cluster"]
fn a_pod_evicted_for_the_agents_storage_use_scores_zero() {
    let fill = "echo 42 > answer; head -c 40000000 /dev/zero > /big; sleep 100";
    assert_scores_zero(fill, "ran out of storage");
}

#[test]
#[ignore = "needs the test cluster"]
fn the_termination_log_counts_as_storage() {
    for provider in BOTH {
        let fill = provider
            .only_if_isolated("head -c 300000000 /dev/zero > /dev/termination-log; sleep 20");
        let rows = [task("t", json!([fill, "stat -c %s /dev/termination-log"]))];
        let project = Project::new(provider, json!({"sandbox": {"storage_mb": 8}}), &rows);
        let seen = project.run(&[]).exits(0).observations("t");
        assert_has!(seen[0], "storage limit of 8 MB");
        assert!(seen[1].lines().last().unwrap().parse::<u64>().unwrap() <= 8 << 20);
    }
}
