//! The sandbox that a task asks for.

use super::*;
use crate::support::project::{KEY, printed};

on_providers!([docker, native_image] {
    a_built_image_keeps_its_workdir_entrypoint_and_own_test_files,
    the_agent_waits_for_the_tasks_health_check,
    the_agent_waits_for_the_images_health_check,
    a_health_check_that_keeps_failing_is_an_error,
    a_failed_build_is_an_error,
    a_failed_entrypoint_is_an_error,
    the_agent_and_the_verifier_each_run_as_their_own_user,
    a_task_gets_only_the_listed_host_variables,
    a_task_has_a_network_by_default,
    a_task_can_disable_its_network,
    a_tasks_memory_limit_is_enforced,
});

/// An entrypoint that takes a while, and leaves a server that is busy for longer before it is
/// ready.
const START: &str = r#"sleep 1.5
(SECONDS=0; while ((SECONDS < 3)); do :; done; echo 42 > /run/ready) &
exec "$@""#;

fn dockerfile(lines: &str) -> String {
    format!("FROM {IMAGE}\n{lines}")
}

fn a_built_image_keeps_its_workdir_entrypoint_and_own_test_files(provider: Provider) {
    let image = dockerfile(
        "COPY . /shipped/\nRUN mkdir /tests && echo 42 > /tests/expected\nWORKDIR /srv/job\n\
         ENTRYPOINT [\"bash\", \"/shipped/start.sh\"]",
    );
    let script = "cmp answer /tests/expected && cmp /tests/linked /shipped/start.sh && \
        [ ! -e /tests/notes.md ]; echo $(($? == 0)) > /logs/verifier/reward.txt";
    let unique = marker();
    let files = [
        ("environment/Dockerfile", &*image),
        ("environment/.not-cached", &unique),
        ("environment/start.sh", START),
        ("environment/.dockerignore", "secret"),
        ("environment/secret", ""),
        ("tests/test.sh", script),
        ("tests/.harborignore", "*.md"),
        ("tests/notes.md", ""),
    ];
    let suite = Suite::on(provider, json!({}));
    suite.add("honest", "", &["cp /run/ready answer; pwd; ls /shipped"], &files);
    suite.add("cheat", "", &["echo 7 | tee answer /tests/expected"], &files);
    for id in ["honest", "cheat"] {
        let link = suite.0.path(&format!("tasks/{id}/tests/linked"));
        std::os::unix::fs::symlink("../environment/start.sh", link).unwrap();
    }
    let ran = suite.run(&["--no-network", "--samples", "2"]).exits(0);
    assert_rewards(&ran, &[("honest", 1.0), ("cheat", 0.0)]);
    assert_eq!(ran.observations("honest"), [printed("/srv/job\nDockerfile\nstart.sh")]);
    assert_eq!(ran.stderr.matches("building ").count(), 1, "{}", ran.stderr);
}

/// Creates `/ready` three seconds after the sandbox starts.
const SLOW_ENTRYPOINT: &str =
    "ENTRYPOINT [\"sh\", \"-c\", \"(sleep 3; echo 42 > /ready) & exec \\\"$@\\\"\", \"-\"]";

fn health_check(command: &str) -> String {
    format!("[environment.healthcheck]\ncommand = '{command}'\ninterval_sec = 1\nretries = 5")
}

fn the_agent_waits_for_the_tasks_health_check(provider: Provider) {
    let image = dockerfile(SLOW_ENTRYPOINT);
    let result = run_task(
        provider,
        &health_check("test -s /ready"),
        &["cp /ready answer"],
        &[("environment/Dockerfile", &image)],
    );
    assert_eq!(result["reward"], 1.0, "{result}");
}

fn the_agent_waits_for_the_images_health_check(provider: Provider) {
    let image = dockerfile(&format!("{SLOW_ENTRYPOINT}\nHEALTHCHECK CMD test -s /ready"));
    let result =
        run_task(provider, "", &["cp /ready answer"], &[("environment/Dockerfile", &image)]);
    assert_eq!(result["reward"], 1.0, "{result}");
}

fn a_health_check_that_keeps_failing_is_an_error(provider: Provider) {
    let result = run_task(provider, &health_check("echo still down; false"), &[SOLVE], &[]);
    assert_has!(result["error"], "sandbox", "health check", "still down");
}

fn a_failed_build_is_an_error(provider: Provider) {
    let image = dockerfile("RUN echo no such package; false");
    let result = run_task(provider, "", &[SOLVE], &[("environment/Dockerfile", &image)]);
    assert_has!(result["error"], "sandbox", "the build failed", "no such package");
}

fn a_failed_entrypoint_is_an_error(provider: Provider) {
    let result =
        run_task(provider, "[environment]\ndocker_image = 'unirun-test:user'", &[SOLVE], &[]);
    assert_has!(result["error"], "sandbox", "entrypoint exited with 1");
}

fn the_agent_and_the_verifier_each_run_as_their_own_user(provider: Provider) {
    let image = "[environment]\ndocker_image = 'unirun-test:user'\nworkdir = '/app'\n";
    let who = "echo $(id -un) $HOME $(id -Gn)";
    let script = format!("{who} $(stat -c %U /tests/test.sh)\n{CHECK}");
    let files = [("tests/test.sh", &*script), ("environment/given", "42")];
    let suite = Suite::on(provider, json!({"skip_entrypoint": true}));
    suite.add(
        "agent",
        &format!("{image}[agent]\nuser = 'root'"),
        &[who, "cp given answer"],
        &files,
    );
    suite.add(
        "verifier",
        &format!("{image}[verifier]\nuser = 0"),
        &[who, "cp given answer"],
        &files,
    );
    let ran = suite.run_offline().exits(0);

    let (root, worker) = ("root /root root", "worker /home/worker worker staff");
    for (id, agent, verifier) in [("agent", root, worker), ("verifier", worker, root)] {
        assert_rewards(&ran, &[(id, 1.0)]);
        assert_eq!(ran.observations(id)[0], printed(agent));
        let report = &ran.result(id)["info"]["eval_report"];
        assert_eq!(report["test_output_tail"], format!("{verifier} root"));
    }
}

/// Runs one task with the network allowed, and with `LISTED` in `host_env`.
fn run_online(
    provider: Provider,
    toml: &str,
    command: &str,
    files: &[(&str, &str)],
) -> (String, Value) {
    let suite = Suite::on(provider, json!({"host_env": ["LISTED"]}));
    let ran = suite.add("t", toml, &[command], files).run(&[]).exits(0);
    (ran.observations("t").remove(0), ran.result("t"))
}

fn a_task_gets_only_the_listed_host_variables(provider: Provider) {
    let toml = "[environment]\nenv = {A = '${LISTED}', B = '${OPENAI_API_KEY:-none}', C = 'a${LISTED}'}\n\
    [verifier.env]\nONLY_TESTS = '${LISTED}'";
    let script = format!("echo $A $ONLY_TESTS\n{CHECK}");
    let (seen, result) =
        run_online(provider, toml, "echo $A $B $C $ONLY_TESTS", &[("tests/test.sh", &script)]);
    assert_eq!(seen, printed("given none a${LISTED}"));
    assert!(!seen.contains(KEY));
    assert_has!(result["info"]["eval_report"]["test_output_tail"], "given given");
}

fn a_task_has_a_network_by_default(provider: Provider) {
    let (seen, _) = run_online(provider, "", "grep -c ^lo /proc/net/route", &[]);
    assert_eq!(seen, printed("1"));
}

fn a_task_can_disable_its_network(provider: Provider) {
    let (seen, _) = run_online(
        provider,
        "[environment]\nnetwork_mode = 'no-network'",
        "grep -c ^lo /proc/net/route",
        &[],
    );
    assert_has!(seen, "[stdout]\n0");
}

fn a_tasks_memory_limit_is_enforced(provider: Provider) {
    let (seen, _) = run_online(
        provider,
        "[environment]\nmemory_mb = 64",
        "python3 -c 'b\"x\" * (200 << 20)'",
        &[],
    );
    assert_has!(seen, "[exit code: 137]");
}
