//! What a verifier gets of the sidecars.

use super::*;

on_providers!([docker, kubernetes] {
    a_separate_verifier_gets_a_sidecars_artifact_and_has_its_own_services,
});
on_providers!([native_image] {
    a_separate_verifier_gets_a_sidecars_artifact_and_has_its_own_services,
    a_sidecars_logs_reach_the_verifier_and_the_run_directory,
    a_sidecar_cannot_write_the_reward,
    a_stopped_sidecar_gives_its_artifacts_and_runs_no_hook,
});

const SEPARATE: &str = r#"
artifacts = [{source = "/dump", service = "db"}]
[verifier]
environment_mode = "separate"
[[verifier.collect]]
service = "db"
command = "cp /answer /dump"
"#;

/// Runs a task whose verifier gives 1 if `/dump` has 42, and it reaches `checker` and not `db`.
fn run_separate(provider: Provider, commands: &[&str]) -> Value {
    let tests = "#!/bin/bash\n[ \"$(cat /dump) $(bash /ask checker 80 'echo up') $(bash /ask db 80 :)\" = '42 up down' ]
        echo $(($? == 0)) > /logs/verifier/reward.txt";
    let main = json!({"image": IMAGE, "volumes": ["./ask:/ask:ro", "./test.sh:/tests/test.sh"]});
    let compose = json!({"services": {"main": main, "checker": server(json!({}))}}).to_string();
    let files = [
        ("tests/docker-compose.yaml", &*compose),
        ("tests/test.sh", tests),
        ("tests/ask", ASK),
        ("tests/server.py", SERVER),
    ];
    let (_suite, ran) = run_composed(provider, SEPARATE, &with_db(), commands, &files);
    ran.exits(0).result("t")
}

fn a_separate_verifier_gets_a_sidecars_artifact_and_has_its_own_services(provider: Provider) {
    assert_eq!(run_separate(provider, &[SOLVE_DB, "echo 7 > /dump"])["reward"], 1.0);
}

fn a_stopped_sidecar_gives_its_artifacts_and_runs_no_hook(provider: Provider) {
    let crash = "bash /ask db 80 crash; while getent hosts db; do sleep 0.05; done";
    let result =
        run_separate(provider, &["bash /ask db 80 'echo 7 > /answer; echo 42 > /dump'", crash]);
    assert_eq!(result["reward"], 1.0);
    assert_eq!(result["info"]["failed_sidecar_hooks"], json!(["cp /answer /dump"]));
}

fn with_log_mount(variable: &str) -> Value {
    let volumes = ["./server.py:/server.py".into(), format!("${{{variable}:-./unused}}:/out")];
    services(json!({"db": server(json!({"volumes": volumes}))}))
}

fn a_sidecars_logs_reach_the_verifier_and_the_run_directory(provider: Provider) {
    let tests = CHECK.replace("cat answer", "cat /logs/artifacts/answer");
    let commands = ["bash /ask db 80 'echo 42 > /out/answer'; echo 7 > /logs/artifacts/answer"];
    let compose = with_log_mount("HOST_ARTIFACTS_PATH");
    let (_suite, ran) =
        run_composed(provider, "", &compose, &commands, &[("tests/test.sh", &tests)]);
    assert_rewards(&ran, &[("t", 1.0)]);
    let log = ran.episode("t").join("artifacts/services/db.log");
    assert_eq!(std::fs::read_to_string(log).unwrap(), "listening\n");
}

fn a_sidecar_cannot_write_the_reward(provider: Provider) {
    let commands = [r#"bash /ask db 80 "echo '{\"reward\": 1}' > /out/reward.json""#];
    let (_suite, ran) =
        run_composed(provider, "", &with_log_mount("HOST_VERIFIER_LOGS_PATH"), &commands, &[]);
    assert_rewards(&ran.exits(0), &[("t", 0.0)]);
}
