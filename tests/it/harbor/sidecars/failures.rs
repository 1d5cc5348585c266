//! Which failures of a sidecar are scored, and which are errors.

use super::*;
use crate::support::providers::{docker, kubectl};

on_providers!([docker, kubernetes] {
    a_sidecar_that_the_agent_brings_down_is_scored,
    a_sidecar_that_the_infrastructure_loses_is_an_error,
});
on_providers!([native_image] {
    a_sidecar_that_the_agent_brings_down_is_scored,
    a_sidecar_that_the_infrastructure_loses_is_an_error,
    a_sidecar_that_exits_at_its_start_is_an_error,
    a_sidecar_that_is_never_healthy_is_an_error,
    a_failed_job_is_an_error,
    a_job_that_never_ends_is_an_error,
    a_sidecar_that_keeps_crashing_is_an_error,
    a_missing_sidecar_image_is_an_error,
    a_sidecar_is_restarted_if_its_file_says_so,
    a_control_gets_fresh_sidecars,
});

fn a_sidecar_that_the_agent_brings_down_is_scored(provider: Provider) {
    let compose = services(json!({"db": server(json!({"mem_limit": "64m"}))}));
    let suite = Suite::on(provider, json!({"skip_entrypoint": true}));
    suite.add_composed("crash", "", &compose, &[SOLVE_DB, "bash /ask db 80 crash; sleep 0.5"], &[]);
    suite.add_composed(
        "memory",
        "",
        &compose,
        &["bash /ask db 80 'head -c 900M /dev/zero | tail; echo'"],
        &[],
    );
    let ran = suite.run_offline().exits(0);
    assert_rewards(&ran, &[("crash", 0.0), ("memory", 0.0)]);
    assert_eq!(ran.result("crash")["info"]["stopped_services"], json!({"db": "it exited with 7"}));
}

/// Ends the sandbox that has a `sleep` process with this marker, as its infrastructure would.
fn remove_sandbox(provider: Provider, project: &Project, marker: &str) {
    let processes = std::fs::read_dir("/proc").unwrap().flatten().map(|entry| entry.path());
    let read = |process: &std::path::Path, name| {
        std::fs::read_to_string(process.join(name)).unwrap_or_default()
    };
    let mut sleepers = processes.filter(|it| read(it, "cmdline") == format!("sleep\0{marker}\0"));
    let sleeper = sleepers.next().unwrap();
    let cgroup = read(&sleeper, "cgroup");
    match provider {
        Provider::Docker => {
            let id = project.containers().into_iter().find(|id| cgroup.contains(id)).unwrap();
            docker(&["rm", "--force", &id]);
        }
        Provider::Kubernetes => {
            let uid = |pod: &Value| pod["metadata"]["uid"].as_str().unwrap().replace('-', "_");
            let is_its = |pod: &Value| cgroup.replace('-', "_").contains(&uid(pod));
            let pod = project.pods().into_iter().find(is_its).unwrap();
            let [namespace, name] =
                ["namespace", "name"].map(|key| pod["metadata"][key].as_str().unwrap());
            kubectl(&["delete", "pod", "--namespace", namespace, name]);
        }
        _ => {
            // The sleeper is an orphan, so its parent is the sandbox's first process.
            let stat = read(&sleeper, "stat");
            let guest = stat.split(' ').nth(3).unwrap();
            let namespace =
                |process: std::path::PathBuf| std::fs::read_link(process.join("ns/pid")).unwrap();
            assert_eq!(namespace(format!("/proc/{guest}").into()), namespace(sleeper));
            let guest = rustix::process::Pid::from_raw(guest.parse().unwrap()).unwrap();
            rustix::process::kill_process(guest, rustix::process::Signal::KILL).unwrap();
        }
    }
}

fn a_sidecar_that_the_infrastructure_loses_is_an_error(provider: Provider) {
    let (marker, model) = (marker(), Model::obedient());
    let command = format!(
        "bash /ask db 80 '(sleep {marker} &>/dev/null &)'; while getent hosts db; do sleep 0.1; done >/dev/null"
    );
    let suite = Suite::on(provider, json!({"skip_entrypoint": true}));
    suite.add_composed("t", "", &with_db(), &[SOLVE_DB, &command], &[]);
    let runner = suite.0.run_command(Some(&model), &["--no-network"]).spawn().unwrap();
    eventually("the agent has reached the sidecar", || sleepers(&marker) == 1);
    std::thread::sleep(std::time::Duration::from_millis(200));
    remove_sandbox(provider, &suite.0, &marker);
    let result = suite.0.ran(runner.wait_with_output().unwrap()).exits(3).result("t");
    assert_eq!(result["error"]["kind"], "sandbox");
    assert_has!(result["error"]["message"], "service `db`: the sandbox was lost");
}

fn failing(more: Value) -> Value {
    with(json!({"image": IMAGE, "command": "bash -c 'echo no license >&2; exit 3'"}), more)
}

fn a_sidecar_that_exits_at_its_start_is_an_error(provider: Provider) {
    let error = start_error(provider, &services(json!({"db": failing(json!({}))})));
    assert_has!(error, "service `db` did not start: it exited with 3; it printed: no license");
}

fn a_sidecar_that_is_never_healthy_is_an_error(provider: Provider) {
    let check = json!({"test": "echo not yet; false", "interval": "100ms", "retries": 2});
    let error =
        start_error(provider, &services(json!({"db": server(json!({"healthcheck": check}))})));
    assert_has!(error, "service `db` did not start: the health check never passed", "not yet");
}

fn after_job(job: Value) -> Value {
    services(
        json!({"job": job, "main": {"depends_on": {"job": {"condition": "service_completed_successfully"}}}}),
    )
}

fn a_failed_job_is_an_error(provider: Provider) {
    assert_has!(
        start_error(provider, &after_job(failing(json!({})))),
        "`job` did not start: it exited with 3"
    );
}

fn a_job_that_never_ends_is_an_error(provider: Provider) {
    let compose = after_job(json!({"image": IMAGE, "command": "sleep infinity"}));
    let (_suite, ran) =
        run_composed(provider, "environment.build_timeout_sec = 1", &compose, &[], &[]);
    assert_has!(
        ran.exits(3).result("t")["error"],
        "`job` did not start: it was not ready within 1 s"
    );
}

fn a_sidecar_that_keeps_crashing_is_an_error(provider: Provider) {
    let compose = services(json!({"db": failing(json!({"restart": "on-failure:2"}))}));
    assert_eq!(start_error(provider, &compose).matches("no license").count(), 3);
}

fn a_missing_sidecar_image_is_an_error(provider: Provider) {
    let compose = services(json!({"db": {"image": "unirun-test:missing"}}));
    assert_has!(start_error(provider, &compose), "unirun-test:missing");
}

fn a_sidecar_is_restarted_if_its_file_says_so(provider: Provider) {
    let compose = services(json!({"db": server(json!({"restart": "unless-stopped"}))}));
    let command = "bash /ask db 80 crash >/dev/null; until bash /ask db 80 'cat /answer' | grep 42; do sleep 0.05; done";
    assert_prints(provider, &compose, &[], command, "42");
}

fn a_control_gets_fresh_sidecars(provider: Provider) {
    let (_suite, ran) =
        run_composed(provider, "", &with_db(), &["bash /ask db 80 'mkdir /answer'"], &[]);
    let ran = ran.exits(0);
    assert_rewards(&ran, &[("t", 0.0)]);
    assert_has!(
        std::fs::read_to_string(ran.episode("t").join("episode.log")).unwrap(),
        "control: grading"
    );
}
