//! How the operator's options and a task's image affect a pod.

use super::*;
use crate::support::project::{printed, read_json};

#[test]
#[ignore = "needs the test cluster"]
fn a_pod_has_the_operators_settings_and_logs_nothing() {
    let namespace = Namespace::new();
    let toleration = json!({"key": "sandboxes", "operator": "Exists", "effect": "NoSchedule"});
    let options = json!({
        "requests": {"cpu": 0.02, "memory": null}, "node_selector": {"kubernetes.io/hostname": "node"},
        "tolerations": [toleration], "image_pull_secrets": "registry", "annotations": {"note": "a b"},
    });
    let sandbox = json!({"cpus": 1.5, "memory_mb": 256, "labels": {"team": "evals"}});
    let paused = Paused::start(&namespace, sandbox, options);
    let (metadata, spec) = (&paused.pod["metadata"], &paused.pod["spec"]);
    let resources = json!({
        "limits": {"cpu": "1500m", "memory": "1342177280", "ephemeral-storage": "22548578304"},
        "requests": {"cpu": "20m", "memory": "268435456", "ephemeral-storage": "0"},
    });
    assert_eq!(spec["containers"][1]["resources"], resources);
    assert_eq!(spec["tolerations"][0], toleration);
    assert_eq!(spec["imagePullSecrets"], json!([{"name": "registry"}]));
    assert_has!(spec["nodeSelector"], "kubernetes.io/arch", "kubernetes.io/hostname");
    assert_eq!([&metadata["labels"]["team"], &metadata["annotations"]["note"]], ["evals", "a b"]);
    assert_eq!(namespace.kubectl(&["logs", paused.pod_name(), "--all-containers"]), "");

    let [offline, online, _open] =
        <[_; 3]>::try_from(namespace.objects("networkpolicies")).unwrap();
    let own = json!({"unirun.run": metadata["labels"]["unirun.run"], "unirun.network": metadata["labels"]["unirun.network"]});
    assert_eq!(
        offline["spec"],
        json!({"podSelector": {"matchLabels": own}, "policyTypes": ["Ingress", "Egress"]})
    );
    assert!(online["spec"]["ingress"].is_null());
    assert_has!(
        online["spec"]["egress"][0]["to"][0]["ipBlock"]["except"],
        "169.254.0.0/16",
        "10.0.0.0/8"
    );

    let (_project, ran) = paused.release(&namespace);
    assert_has!(read_json(&ran.out.join("run.json"))["image_digests"][IMAGE], "sha256:");
    assert_eq!(ran.exits(0).rewards(), [Some(1.0)]);
    assert!(namespace.objects("pods,jobs").is_empty());
}

#[test]
#[ignore = "needs the test cluster"]
fn an_image_runs_as_its_user_with_its_environment_and_files() {
    let row = |name: &str, inspect: &str| {
        let steps = json!([inspect, "echo 42 > answer"]);
        with(task(name, steps), json!({"sandbox": {"image": format!("unirun-test:{name}")}}))
    };
    let rows = [
        row(
            "user",
            "echo $(id -un) $(id -Gn) $FROM_IMAGE $HOME $(cat ~/.note) $(stat -c %u /proc/1)",
        ),
        row("busybox", "echo $PWD"),
        row("shipped", "cat kept"),
        row("volume", "touch /anywhere /data/file && echo writable"),
        row("base", "touch /anywhere /etc/hosts 2>&1 | grep -c Read-only"),
    ];
    let project = Project::new(Provider::Kubernetes, json!({}), &rows);
    let ran = project.run(&[]).exits(0);
    for (id, expected) in [
        ("user", "worker worker staff yes /home/worker mine 0"),
        ("busybox", "/workspace"),
        ("shipped", "shipped"),
        ("volume", "writable"),
        ("base", "2"),
    ] {
        assert_eq!(ran.observations(id)[0], printed(expected), "{id}");
    }
    assert_eq!(ran.rewards(), [Some(1.0); 5]);
}

#[test]
#[ignore = "needs the test cluster"]
fn unsupported_settings_are_rejected_before_any_episode() {
    let project = Project::new(Provider::Kubernetes, json!({}), &[solving("t")]);
    project.write("image/Dockerfile", format!("FROM {IMAGE}\n"));
    for (set, message) in [
        ("sandbox.mounts=[{source: /usr/share}]", "can't see this machine's files"),
        ("sandbox.dockerfile=image/Dockerfile", "can't build a task's Dockerfile"),
        ("sandbox.sandbox_kwargs.node_selector={kubernetes.io/arch: s390x}", "no guest for"),
        ("sandbox.sandbox_kwargs.context=absent", "absent"),
    ] {
        assert_has!(project.run(&["--set", set]).exits(2).stderr, message);
    }
}

#[test]
fn an_invalid_option_is_named_in_the_error() {
    let project = Project::new(Provider::Kubernetes, json!({}), &[solving("t")]);
    for (set, message) in [
        ("nodeSelector={a: b}", "did you mean `node_selector`?"),
        ("limits.memory=4GB", "`sandbox.sandbox_kwargs.limits.memory`: expected an amount"),
        ("tolerations=[{efect: NoSchedule}]", "did you mean `effect`?"),
        ("kubeconfig=/absent/config", "/absent/config"),
    ] {
        assert_has!(
            project.run(&["--set", &format!("sandbox.sandbox_kwargs.{set}")]).exits(2).stderr,
            message
        );
    }
}

/// Runs a Harbor task whose reward is what the image's entrypoint writes to /tmp/served.
fn harbor_result(image: &str, options: Value) -> Value {
    let sandbox = json!({"sandbox_kwargs": with(options, json!({"unconfined_network": true}))});
    let config = json!({"name": "harbor", "sandbox": sandbox, "run": {"dataset": "tasks"}});
    let project = Project::new(Provider::Kubernetes, config, &[]);
    project.write("tasks/t/task.toml", format!("[environment]\ndocker_image = '{image}'"));
    project.write("tasks/t/instruction.md", "[]");
    project.write(
        "tasks/t/tests/test.sh",
        "#!/bin/sh\n(cat /tmp/served || echo 0) > /logs/verifier/reward.txt",
    );
    project.run(&[]).result("t")
}

#[test]
#[ignore = "needs the test cluster"]
fn an_image_without_an_entrypoint_needs_none_configured() {
    assert_eq!(harbor_result(IMAGE, json!({}))["reward"], 0.0);
}

#[test]
#[ignore = "needs the test cluster"]
fn an_unknown_entrypoint_is_an_error() {
    assert_has!(
        harbor_result("unirun-test:user", json!({}))["error"],
        "sandbox_kwargs.entrypoints"
    );
}

#[test]
#[ignore = "needs the test cluster"]
fn a_configured_entrypoint_is_started() {
    let entrypoint = ["sh", "-c", "echo 1 > /tmp/served; exec \"$@\"", "sh"];
    let options = json!({"entrypoints": {"unirun-test:user": entrypoint}});
    assert_eq!(harbor_result("unirun-test:user", options)["reward"], 1.0);
}

#[test]
#[ignore = "needs the test cluster"]
fn a_held_pod_can_be_entered_with_the_printed_command() {
    let project = Project::new(Provider::Kubernetes, json!({}), &[solving("t")]);
    let model = Model::obedient();
    let mut runner = project.run_command(Some(&model), &["--hold"]).spawn().unwrap();
    let line = wait_for_line(&mut runner, "  kubectl ");
    let words = shlex::split(&line).unwrap();
    let attach_command = words[1..].iter().map(String::as_str).filter(|word| *word != "-it");
    let inspect: Vec<_> = attach_command
        .take_while(|word| *word != "sh")
        .chain(["cat", "/workspace/answer"])
        .collect();
    assert_eq!(kubectl(&inspect), "42");
    interrupt(&runner);
    project.ran(runner.wait_with_output().unwrap()).exits(0);
    assert!(project.pods().is_empty());
}

#[test]
#[ignore = "needs the test cluster"]
fn allow_private_becomes_a_policy_that_selects_the_pod() {
    let namespace = Namespace::new();
    let sandbox = json!({"network": true, "allow_private": ["10.9.0.1", "192.168.4.0/24"]});
    let paused = Paused::start(&namespace, sandbox, json!({"unconfined_network": true}));
    let digest = &paused.pod["metadata"]["labels"]["unirun.private"];
    let mut policies = namespace.objects("networkpolicies");
    policies.retain(|it| {
        it["spec"]["podSelector"]["matchLabels"].get("unirun.private") == Some(digest)
    });
    paused.release(&namespace).1.exits(0);
    let blocks = ["10.9.0.1/32", "192.168.4.0/24"].map(|cidr| json!({"ipBlock": {"cidr": cidr}}));
    assert_eq!(policies[0]["spec"]["egress"], json!([{"to": blocks}]));
}

#[test]
#[ignore = "needs the test cluster"]
fn a_pod_asks_the_scheduler_for_its_gpus() {
    let namespace = Namespace::new();
    let options = json!({"node_selector": {"kubernetes.io/hostname": "node"}, "start_timeout": 10});
    let sandbox = json!({"gpus": 2, "read_only": false});
    let project = namespace.project(sandbox, options, &[solving("t")]);
    let ran = project.run(&[]).exits(3);
    assert_has!(ran.result("t")["error"], "sandbox", "Insufficient nvidia.com/gpu");
}
