//! The sandbox that a task asks for.

use super::*;
use crate::support::project::{KEY, printed};

/// Sets up for a while, and leaves a server that is busy for some more before it is ready.
const START: &str = r#"sleep 1.5
(SECONDS=0; while ((SECONDS < 3)); do :; done; echo 42 > /run/ready) &
exec "$@""#;

fn dockerfile(lines: &str) -> String {
    format!("FROM {IMAGE}\n{lines}")
}

#[test]
#[ignore = "needs Docker"]
fn a_built_image_brings_its_dir_its_entrypoint_and_its_share_of_the_tests() {
    let image = dockerfile(
        "COPY . /shipped/\nRUN mkdir /tests && echo 42 > /tests/expected\nWORKDIR /srv/job\n\
         ENTRYPOINT [\"bash\", \"/shipped/start.sh\"]",
    );
    let script = "cmp answer /tests/expected && cmp /tests/linked /shipped/start.sh && \
        [ ! -e /tests/notes.md ]; echo $(($? == 0)) > /logs/verifier/reward.txt";
    let files = [
        ("environment/Dockerfile", &*image),
        ("environment/start.sh", START),
        ("environment/.dockerignore", "secret"),
        ("environment/secret", ""),
        ("tests/test.sh", script),
        ("tests/.harborignore", "*.md"),
        ("tests/notes.md", ""),
    ];
    let suite = Suite::new(json!({}));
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

#[test]
#[ignore = "needs Docker"]
fn an_environment_that_does_not_come_up_is_an_error() {
    let health = |command: &str| {
        format!("[environment.healthcheck]\ncommand = '{command}'\ninterval_sec = 1\nretries = 5")
    };
    let slow =
        "ENTRYPOINT [\"sh\", \"-c\", \"(sleep 3; echo 42 > /ready) & exec \\\"$@\\\"\", \"-\"]";
    let [slow, of_image, broken] = [
        slow,
        &format!("{slow}\nHEALTHCHECK CMD test -s /ready"),
        "RUN echo no such package; false",
    ]
    .map(dockerfile);
    let suite = Suite::new(json!({}));
    let built = |text| [("environment/Dockerfile", text)];
    suite
        .add("healthy", &health("test -s /ready"), &["cp /ready answer"], &built(&*slow))
        .add("by-image", "", &["cp /ready answer"], &built(&of_image))
        .add("sick", &health("echo still down; false"), &[SOLVE], &[])
        .add("unbuilt", "", &[SOLVE], &built(&broken))
        .add("entrypoint", "[environment]\ndocker_image = 'unirun-test:user'", &[SOLVE], &[]);
    let ran = suite.run_offline().exits(3);
    assert_rewards(&ran, &[("healthy", 1.0), ("by-image", 1.0)]);
    assert_has!(ran.result("sick")["error"], "sandbox", "health check", "still down");
    assert_has!(ran.result("unbuilt")["error"], "sandbox", "the build failed", "no such package");
    assert_has!(ran.result("entrypoint")["error"], "sandbox", "entrypoint exited with 1");
}

#[test]
#[ignore = "needs Docker"]
fn the_agent_and_the_verifier_each_run_as_their_own_user() {
    let image = "[environment]\ndocker_image = 'unirun-test:user'\nworkdir = '/app'\n";
    let who = "echo $(id -un) $HOME $(id -Gn)";
    let script = format!("{who} $(stat -c %U /tests/test.sh)\n{CHECK}");
    let files = [("tests/test.sh", &*script), ("environment/given", "42")];
    let suite = Suite::new(json!({"skip_entrypoint": true}));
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

#[test]
#[ignore = "needs Docker"]
fn a_task_gets_its_limits_its_network_and_only_the_listed_variables() {
    let toml = "[environment]\nmemory_mb = 64\nnetwork_mode = 'no-network'\n\
        env = {A = '${LISTED}', B = '${OPENAI_API_KEY:-none}', C = 'a${LISTED}'}\n\
        [verifier.env]\nONLY_TESTS = '${LISTED}'";
    let look = [
        "echo $A $B $C $ONLY_TESTS",
        "grep -c eth /proc/net/dev",
        "python3 -c 'b\"x\" * (200 << 20)'",
    ];
    let script = format!("echo $A $ONLY_TESTS\n{CHECK}");
    let suite = Suite::new(json!({"host_env": ["LISTED"]}));
    suite.add("closed", toml, &look, &[("tests/test.sh", &script)]).add(
        "open",
        "",
        &look[1..2],
        &[],
    );
    let ran = suite.run(&[]).exits(0);

    let seen = ran.observations("closed");
    assert_eq!(seen[0], printed("given none a${LISTED}"));
    assert!(!seen[0].contains(KEY));
    assert_has!(seen[1], "[stdout]\n0");
    assert_has!(seen[2], "[exit code: 137]");
    assert_has!(ran.result("closed")["info"]["eval_report"]["test_output_tail"], "given given");
    assert_eq!(ran.observations("open"), [printed("1")]);
}
