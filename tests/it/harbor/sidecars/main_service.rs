//! Compose files that only override `main`.

use super::*;

on_providers!([native_image] {
    main_gets_its_overrides,
    mains_command_runs_beside_the_agent,
    a_read_only_mount_is_restored_before_grading,
    a_file_in_the_older_style_builds_main,
});

fn run_main(
    provider: Provider,
    toml: &str,
    main: Value,
    command: &str,
    files: &[(&str, &str)],
) -> (String, Value) {
    let files = [&[("tests/test.sh", CHECK), ("solution/solve.sh", SOLVE)], files].concat();
    let (_suite, ran) =
        run_composed(provider, toml, &json!({"services": {"main": main}}), &[command], &files);
    let ran = ran.exits(0);
    (ran.observations("t").remove(0), ran.result("t")["reward"].clone())
}

fn main_gets_its_overrides(provider: Provider) {
    let main = json!({
        "image": "unirun-test:user", "entrypoint": [""], "user": "nobody", "working_dir": "/srv/job",
        "environment": {"A": "compose", "B": "compose ${CPUS} ${MEMORY}"},
    });
    let toml = "[environment]\ncpus = 1\nmemory_mb = 512\nenv.A = 'toml'";
    let command = format!("{SOLVE}; echo $(whoami) $PWD $FROM_IMAGE $A $B $(ls)");
    let tests = format!("{CHECK}\n[ $(whoami) = nobody ] || echo 0 > /logs/verifier/reward.txt");
    let seen = run_main(provider, toml, main, &command, &[("tests/test.sh", &tests)]);
    assert_eq!(
        seen,
        (project::printed("nobody /srv/job yes toml compose 1 512M answer"), json!(1.0))
    );
}

fn mains_command_runs_beside_the_agent(provider: Provider) {
    let main = server(json!({"working_dir": "/app"}));
    let seen = run_main(provider, "", main, "bash /ask localhost 80 'echo 42 | tee answer'", &[]);
    assert_eq!(seen, (project::printed("42"), json!(1.0)));
}

fn a_read_only_mount_is_restored_before_grading(provider: Provider) {
    let main = json!({"volumes": ["./data:/data:ro"], "working_dir": "/app"});
    let tests =
        "#!/bin/bash\ncmp answer /data/expected; echo $(($? == 0)) > /logs/verifier/reward.txt";
    let files = [("environment/data/expected", "42\n"), ("tests/test.sh", tests)];
    assert_eq!(run_main(provider, "", main, "echo 7 | tee answer /data/expected", &files).1, 0.0);
}

fn a_file_in_the_older_style_builds_main(provider: Provider) {
    let main = json!({
        "build": {"context": "${CONTEXT_DIR}"},
        "image": "${MAIN_IMAGE_NAME}",
        "command": ["sh", "-c", "sleep infinity"],
        "network_mode": "${NETWORK_MODE:-bridge}",
        "volumes": ["${HOST_VERIFIER_LOGS_PATH}:${ENV_VERIFIER_LOGS_PATH}", "${HOST_AGENT_LOGS_PATH}:/agent-logs"],
        "deploy": {"resources": {"limits": {"cpus": "${CPUS}", "memory": "${MEMORY}"}}},
    });
    let dockerfile = format!("FROM {IMAGE}\nWORKDIR /built");
    let command = format!("{SOLVE}; pwd; touch /agent-logs/note; ls /logs/agent");
    let toml = "[environment]\ncpus = 1\nmemory_mb = 512";
    let seen = run_main(provider, toml, main, &command, &[("environment/Dockerfile", &dockerfile)]);
    assert_eq!(seen, (project::printed("/built\nnote"), json!(1.0)));
}
