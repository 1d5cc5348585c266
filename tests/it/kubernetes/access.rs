//! The permissions that a runner and its pods need.

use super::*;

#[test]
#[ignore = "needs the test cluster"]
fn the_example_role_has_enough_permissions() {
    let namespace = Namespace::new();
    let project = Project::new(Provider::Kubernetes, json!({}), &[solving("t")]);
    let mut config: Value =
        serde_json::from_str(&kubectl(&["config", "view", "--raw", "-ojson"])).unwrap();
    config["contexts"][0]["context"]["namespace"] = namespace.0.as_str().into();
    let mut act_as = |account| {
        config["users"][0]["user"] =
            json!({"token": namespace.kubectl(&["create", "token", account])});
        project.write("kubeconfig", config.to_string());
    };
    let run = |model: &Model| {
        let mut command = project
            .run_command(Some(model), &["--set", "sandbox.sandbox_kwargs.orphan_timeout=10"]);
        command.env("KUBECONFIG", project.path("kubeconfig")).spawn().unwrap()
    };
    act_as("default");
    let refused = project.ran(run(&Model::obedient()).wait_with_output().unwrap());
    assert_has!(refused.exits(2).stderr, "cannot list resource");

    namespace.kubectl(&["apply", "-f", &bundled("examples/kubernetes/rbac.yaml")]);
    act_as("unirun");
    let silent = Model::new(|_| Reply::never());
    let mut killed = run(&silent);
    eventually("the episode runs", || !silent.requests().is_empty());
    eventually("the deadline is extended", || {
        namespace.objects("jobs")[0]["spec"]["activeDeadlineSeconds"] != 10
    });
    killed.kill().and_then(|()| killed.wait()).unwrap();
    let cleaned =
        project.command(&["clean"]).env("KUBECONFIG", project.path("kubeconfig")).output();
    project.ran(cleaned.unwrap()).exits(0);
    assert!(namespace.objects("pods,jobs").is_empty());

    let ran = project.ran(run(&Model::obedient()).wait_with_output().unwrap()).exits(0);
    assert_eq!(ran.rewards(), [Some(1.0)]);
    eventually("nothing is left", || namespace.is_empty());
}

/// Runs a task in a namespace that enforces a Pod Security Standard, and returns its result.
fn result_under_standard(level: &str, sandbox: Value, options: Value) -> Value {
    let namespace = Namespace::new();
    let label = format!("pod-security.kubernetes.io/enforce={level}");
    kubectl(&["label", "--overwrite", "namespace", &namespace.0, &label]);
    let project = namespace.project(sandbox, options, &[solving("t")]);
    project.run(&[]).result("t")
}

#[test]
#[ignore = "needs the test cluster"]
fn pods_meet_the_baseline_standard() {
    let result = result_under_standard("baseline", json!({"image": "unirun-test:user"}), json!({}));
    assert_eq!(result["reward"], 1.0);
}

#[test]
#[ignore = "needs the test cluster"]
fn default_pods_violate_the_restricted_standard() {
    let result = result_under_standard("restricted", json!({}), json!({}));
    assert_has!(result["error"]["message"], "violates PodSecurity");
}

#[test]
#[ignore = "needs the test cluster"]
fn pods_with_run_as_user_meet_the_restricted_standard() {
    let options = json!({"run_as_user": 4321, "unconfined_network": true});
    let result = result_under_standard("restricted", json!({"network": true}), options);
    assert_eq!(result["reward"], 1.0);
}

#[test]
#[ignore = "needs the test cluster"]
fn the_example_job_runs_each_episode_once_from_inside_the_cluster() {
    let namespace = Namespace::new();
    let solution = json!({"solution": {"files": {"answer": "42"}}});
    let ids = ["a", "b", "c", "d", "e", "f"];
    let rows = ids.map(|id| with(solving(id), solution.clone()));
    let project = Project::new(Provider::Kubernetes, json!({}), &rows);
    std::fs::copy(env!("CARGO_BIN_EXE_unirun"), project.path("unirun")).unwrap();
    namespace.kubectl(&["apply", "-f", &bundled("examples/kubernetes/rbac.yaml")]);
    namespace.kubectl(&["create", "secret", "generic", "unirun"]);

    let shipped = bundled("examples/kubernetes/job.yaml");
    let job = namespace.kubectl(&["create", "--dry-run=client", "-ojson", "-f", &shipped]);
    let mut job: Value = serde_json::from_str(&job).unwrap();
    let pod = &mut job["spec"]["template"]["spec"];
    pod["volumes"] = json!([{"name": "data", "hostPath": {"path": project.path("")}}]);
    let runner = &mut pod["containers"][0];
    runner["image"] = IMAGE.into();
    runner["resources"] = json!({});
    runner["args"].as_array_mut().unwrap().push("--agent=oracle".into());
    // This cluster has no proxy for the API server's service address.
    let node = kubectl(&["get", "node/node", "-ojsonpath={.status.addresses[0].address}"]);
    runner["env"] = json!([
        {"name": "KUBERNETES_SERVICE_HOST", "value": node},
        {"name": "KUBERNETES_SERVICE_PORT", "value": "6443"},
    ]);
    project.write("job.json", job.to_string());
    namespace.kubectl(&["create", "-f", project.path("job.json").to_str().unwrap()]);
    namespace.kubectl(&["wait", "--for=condition=Complete", "job/unirun", "--timeout=240s"]);

    let shards = std::fs::read_dir(project.path("runs")).unwrap().map(|shard| {
        let out = shard.unwrap().path();
        RunOutput { code: 0, stdout: String::new(), stderr: String::new(), out }.results()
    });
    let mut ended: Vec<_> =
        shards.flatten().map(|it| format!("{} {}", it["task_id"], it["reward"])).collect();
    ended.sort();
    assert_eq!(ended, ids.map(|id| format!("{id:?} 1.0")));
    assert!(project.pods().is_empty());
}
