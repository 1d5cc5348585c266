//! How pods queue, fail and get cleaned up.

use super::*;

const UNMATCHED_LABEL: &str = "no-such-node";

#[test]
#[ignore = "needs the test cluster"]
fn the_cluster_removes_a_killed_runners_running_and_pending_pods() {
    let namespace = Namespace::new();
    let mut running = Paused::start(&namespace, json!({}), json!({"orphan_timeout": 10}));
    let options = json!({"orphan_timeout": 10, "node_selector": {UNMATCHED_LABEL: "1"}});
    let waiting = namespace.project(json!({}), options, &[solving("t")]);
    let mut waiter = waiting.run_command(None, &["--agent", "noop"]).spawn().unwrap();
    eventually("a pod waits", || waiting.pods().len() == 1);
    let deadlines = || {
        namespace
            .objects("jobs")
            .into_iter()
            .map(|job| job["spec"]["activeDeadlineSeconds"].as_u64())
    };
    eventually("both Jobs outlive their first deadlines", || {
        deadlines().filter(|it| *it > Some(22)).count() == 2
    });
    assert_eq!(namespace.objects("pods").len(), 2);

    for runner in [&mut running.runner, &mut waiter] {
        runner.kill().and_then(|()| runner.wait()).unwrap();
    }
    eventually("nothing is left", || sleepers(&running.marker) == 0 && namespace.is_empty());
}

#[test]
#[ignore = "needs the test cluster"]
fn the_next_run_removes_only_the_pods_of_dead_runners_on_this_machine() {
    let namespace = Namespace::new();
    let start = || Paused::start(&namespace, json!({}), json!({"orphan_timeout": 600}));
    let (living, mut dead, mut elsewhere) = (start(), start(), start());
    let owner_job = elsewhere.pod["metadata"]["labels"]["unirun.run"].as_str().unwrap();
    namespace.kubectl(&["annotate", "--overwrite", "job", owner_job, "unirun.machine=another"]);
    namespace.kubectl(&["create", "job", "foreign", "--image", IMAGE, "--", "true"]);
    for paused in [&mut dead, &mut elsewhere] {
        paused.runner.kill().and_then(|()| paused.runner.wait()).unwrap();
        eventually("the pod exits", || paused.project.pods()[0]["status"]["phase"] == "Succeeded");
    }

    let next = namespace.project(json!({}), json!({}), &[solving("t")]);
    assert_has!(next.run(&[]).exits(0).stderr, "removed 1 ");
    assert_eq!([&living, &dead, &elsewhere].map(|it| it.project.pods().len()), [1, 0, 1]);
    assert_eq!(namespace.objects("jobs").len(), 3);
    assert_eq!(living.release(&namespace).1.exits(0).rewards(), [Some(1.0)]);
}

#[test]
#[ignore = "needs the test cluster"]
fn an_eviction_is_a_sandbox_error() {
    let namespace = Namespace::new();
    let paused = Paused::start(&namespace, json!({}), json!({}));
    let eviction = json!({"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": paused.pod_name()}});
    paused.project.write("eviction.json", eviction.to_string());
    let url = format!("/api/v1/namespaces/{}/pods/{}/eviction", namespace.0, paused.pod_name());
    kubectl(&[
        "create",
        "--raw",
        &url,
        "-f",
        paused.project.path("eviction.json").to_str().unwrap(),
    ]);
    let (_project, ran) = paused.end();
    let error = &ran.exits(3).result("t")["error"];
    assert_eq!(error["kind"], "sandbox");
    assert_has!(error["message"], "EvictionByEvictionAPI");
    eventually("nothing is left", || namespace.is_empty());
}

#[test]
#[ignore = "needs the test cluster"]
fn a_failed_pull_is_a_sandbox_error() {
    let namespace = Namespace::new();
    // The node's own loopback, where nothing listens.
    let sandbox = json!({"image": "127.0.0.1:1/absent:1"});
    let project = namespace.project(sandbox, json!({"pull_policy": "missing"}), &[solving("t")]);
    let error = &project.run(&[]).exits(3).result("t")["error"];
    assert_eq!(error["kind"], "sandbox");
    assert_has!(error["message"], "ImagePull", "127.0.0.1:1/absent");
    eventually("nothing is left", || namespace.is_empty());
}

#[test]
#[ignore = "needs the test cluster"]
fn waiting_for_quota_does_not_count_against_the_timeout_and_idle_pods_are_stopped() {
    let namespace = Namespace::new();
    namespace.kubectl(&["create", "quota", "room", "--hard", "pods=0"]);
    let other = with(solving("other"), json!({"sandbox": {"memory_mb": 512}}));
    let project = namespace.project(json!({}), json!({}), &[solving("a"), solving("b"), other]);
    let model = Model::obedient();
    let mut runner = project.run_command(Some(&model), &["--set", "timeout=9"]).spawn().unwrap();
    assert_has!(wait_for_line(&mut runner, "a pod is waiting"), "exceeded quota");
    namespace.kubectl(&["patch", "quota", "room", "-p", r#"{"spec": {"hard": {"pods": "1"}}}"#]);

    let ran = project.ran(runner.wait_with_output().unwrap()).exits(0);
    assert_eq!(ran.rewards(), [Some(1.0); 3]);
    assert!(ran.result("a")["seconds"]["sandbox"].as_f64() > Some(9.0));
}

#[test]
#[ignore = "needs the test cluster"]
fn spare_sandboxes_do_not_take_the_quota_that_grading_needs() {
    let namespace = Namespace::new();
    namespace.kubectl(&["create", "quota", "room", "--hard", "pods=2"]);
    let rows = ["a", "b", "c", "d"].map(solving);
    let project =
        namespace.project(json!({"read_only": false}), json!({"start_timeout": 120}), &rows);
    assert_eq!(project.run(&["--concurrency", "1"]).exits(0).rewards(), [Some(1.0); 4]);
}

#[test]
#[ignore = "needs the test cluster"]
fn an_interrupt_removes_an_unschedulable_pod() {
    let namespace = Namespace::new();
    let project = namespace.project(
        json!({}),
        json!({"node_selector": {UNMATCHED_LABEL: "1"}}),
        &[solving("t")],
    );
    let runner = project.run_command(None, &["--agent", "noop"]).spawn().unwrap();
    eventually("a pod waits", || project.pods().len() == 1);
    interrupt(&runner);
    let ran = project.ran(runner.wait_with_output().unwrap()).exits(130);
    assert!(!ran.stderr.contains("in time") && namespace.objects("pods,jobs").is_empty());
}

#[test]
#[ignore = "needs the test cluster"]
fn an_unschedulable_pod_times_out_with_the_schedulers_reason() {
    let namespace = Namespace::new();
    let options = json!({"node_selector": {UNMATCHED_LABEL: "1"}, "start_timeout": 2});
    let project = namespace.project(json!({}), options, &[solving("t")]);
    let error = &project.run(&[]).exits(3).result("t")["error"];
    assert_has!(error["message"], "start_timeout", "didn't match Pod's node affinity/selector");
}

#[test]
#[ignore = "needs the test cluster"]
fn a_read_only_pod_is_reused() {
    let inspect = json!(["readlink /proc/self/ns/net; cut -d' ' -f22 /proc/1/stat; ls /.unirun"]);
    let rows = ["first", "next"].map(|id| task(id, inspect.clone()));
    let project = Project::new(Provider::Kubernetes, json!({"run": {"concurrency": 1}}), &rows);
    let ran = project.run(&[]).exits(0);
    assert_eq!(ran.observations("first"), ran.observations("next"));
    let observation = &ran.observations("next")[0];
    assert!(observation.ends_with("\nguest") && !observation.contains("ready"));
}
