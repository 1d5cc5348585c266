//! The rights that a runner and its pods need.

use super::*;

#[test]
#[ignore = "needs the test cluster"]
fn the_shipped_role_is_enough() {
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
    eventually("its deadline has moved", || {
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

#[test]
#[ignore = "needs the test cluster"]
fn pods_meet_the_baseline_standard_and_with_a_user_the_restricted_one() {
    let namespace = Namespace::new();
    let enforce = |level| {
        let label = format!("pod-security.kubernetes.io/enforce={level}");
        kubectl(&["label", "--overwrite", "namespace", &namespace.0, &label]);
    };
    let run = |sandbox, options| {
        let project = namespace.project(sandbox, options, &[solving("t")]);
        project.run(&[]).result("t")
    };
    enforce("baseline");
    assert_eq!(run(json!({"image": "unirun-test:user"}), json!({}))["reward"], 1.0);
    enforce("restricted");
    assert_has!(run(json!({}), json!({}))["error"]["message"], "violates PodSecurity");
    assert_eq!(run(json!({"network": true}), json!({"run_as_user": 4321}))["reward"], 1.0);
}
