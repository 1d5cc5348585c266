//! `sandbox.gpus`, on a machine and a cluster that have no GPU.

use crate::support::*;

on_providers!([local, native, docker, kubernetes] { a_request_is_refused_where_there_is_no_gpu });

fn a_request_is_refused_where_there_is_no_gpu(provider: Provider) {
    let rows =
        [task("plain", json!([])), with(task("t", json!([])), json!({"sandbox": {"gpus": 1}}))];
    let (project, model) = (Project::new(provider, json!({}), &rows), Model::obedient());
    let reason = match provider {
        Provider::Docker => "the Docker daemon has no NVIDIA GPUs",
        Provider::Kubernetes => "no node has more than 0 of `nvidia.com/gpu`",
        _ => "this provider has no GPUs",
    };
    assert_has!(project.run_with(&model, &[]).exits(2).stderr, "a task needs 1 GPU", reason);
    assert!(model.requests().is_empty());
}

#[test]
#[ignore = "needs Docker"]
fn the_docker_daemon_gets_the_request_and_its_failure_is_no_zero() {
    let daemon = crate::recovery::daemon::PrivateDaemon::start(1024);
    let config = json!({"sandbox": {"gpus": 1}});
    let project = Project::new(Provider::DockerWritable, config, &[task("t", json!([]))]);
    let mut runner = project.run_command(None, &["--agent", "noop"]);
    let ran = project.ran(runner.env("DOCKER_HOST", daemon.host()).output().unwrap()).exits(3);
    let error = ran.result("t")["error"].to_string().to_lowercase();
    assert_has!(error, "sandbox", "gpu");
}
