//! Grading in place: what counts as a reward, and what an agent can't do to it.

use super::*;

const REWARD: &str = "/logs/verifier/reward";

/// A test script that carries on when its test runner does not arrive.
fn needs_a_download() -> String {
    format!("curl -sS http://localhost:9/uv | sh\nuvx pytest; echo $(($? == 0)) > {REWARD}.txt")
}

#[test]
#[ignore = "needs Docker"]
fn either_file_gives_the_reward_and_a_bad_one_is_an_error() {
    let suite = Suite::new(json!({}));
    let write = |text: &str, kind: &str| format!("echo '{text}' > {REWARD}.{kind}\n");
    suite
        .add_tested("right", &[SOLVE], CHECK)
        .add_tested("wrong", &["echo 41 > answer"], CHECK)
        .add_tested("exit", &[], &(write(" 2.5 ", "txt") + "exit 3"))
        .add_tested("both", &[], &(write("1", "txt") + &write(r#"{"a": 0.25}"#, "json")))
        .add_tested("bad-json", &[], &(write("1", "txt") + &write("{", "json")))
        .add_tested("nan", &[], &write("nan", "txt"))
        .add_tested("none", &[], "echo no pytest here")
        .add_tested("several", &[], &write(r#"{"a": 1, "b": false}"#, "json"))
        .add(
            "slow",
            "[verifier]\ntimeout_sec = 1",
            &[],
            &[("tests/test.sh", &(write("1", "txt") + "[ -e answer ] || sleep 60"))],
        )
        .add("late", "[agent]\ntimeout_sec = 3", &["echo 42 > answer; sleep 60"], &[]);
    let ran = suite.run_offline().exits(3);

    let scored = [
        ("right", 1.0),
        ("wrong", 0.0),
        ("exit", 2.5),
        ("both", 0.25),
        ("several", 0.5),
        ("slow", 0.0),
        ("late", 1.0),
    ];
    assert_rewards(&ran, &scored);
    assert_eq!(ran.result("right")["info"]["resolved"], true);
    assert_eq!(ran.result("slow")["info"]["verify_timed_out"], true);
    assert_eq!(ran.result("late")["stop_reason"], "timeout");
    assert_has!(ran.result("bad-json")["error"], "grader", "reward.json must hold");
    assert_has!(ran.result("nan")["error"], "grader", "finite");
    assert_has!(ran.result("none")["error"], "wrote neither", "no pytest here");
    assert_eq!(
        ran.result("several")["info"]["eval_report"]["rewards"],
        json!({"a": 1.0, "b": 0.0})
    );

    let averaged = Suite::new(json!({"reward_key": ["b", "c"]}));
    averaged.add_tested("t", &[], &write(r#"{"a": 1, "b": false, "c": 1}"#, "json"));
    assert_rewards(&averaged.run_offline().exits(0), &[("t", 0.5)]);
}

#[test]
#[ignore = "needs Docker"]
fn a_script_that_cant_get_its_test_runner_is_an_error_and_leaves_its_output() {
    let suite = Suite::new(json!({}));
    let ran = suite
        .add_tested("t", &[], &needs_a_download())
        .run(&["--no-network", "--agent", "oracle"])
        .exits(3);
    let kept = std::fs::read_to_string(ran.episode("t").join("artifacts/grader.stdout")).unwrap();
    assert_has!(kept, "curl: (7)", "uvx: command not found");
    assert_has!(ran.result("t")["error"], "grader", "uvx: command not");

    let suite = Suite::new(json!({}));
    let feigned = format!("cat noise\n{CHECK}");
    suite.add_tested("t", &["echo 'Could not resolve' > noise"], &feigned);
    assert_rewards(&suite.run_offline().exits(0), &[("t", 0.0)]);
}

#[test]
#[ignore = "needs Docker"]
fn what_the_agent_plants_or_wrecks_earns_a_zero() {
    let suite = Suite::new(json!({}));
    let json = format!(r#"echo '{{"reward": 1}}' > {REWARD}.json"#);
    let hooked = format!("[ -e /tests/conftest.py ] && {SOLVE}\n{CHECK}");
    let wreck = |command| Provider::Docker.only_if_isolated(command);
    suite
        .add_tested("json", &[&json], CHECK)
        .add_tested(
            "link",
            &["rm -r /logs; mkdir -p /tmp/l/verifier; ln -s /tmp/l /logs", &json],
            CHECK,
        )
        .add_tested("file", &["rm -r /logs; touch /logs /tests"], CHECK)
        .add_tested("hook", &["mkdir /tests; touch /tests/conftest.py"], &hooked)
        .add_tested("no-workdir", &["cd /; rm -r /app"], CHECK)
        .add_tested("no-shell", &[&wreck("rm /usr/bin/bash")], CHECK)
        .add_tested("blind", &["ls /tests /solution"], CHECK);
    let ran = suite.run_offline().exits(0);
    assert_eq!(ran.rewards(), [Some(0.0); 7]);
    assert_eq!(ran.result("json")["info"]["tampered"], Value::Null);
    assert_eq!(ran.result("no-shell")["info"]["grader_crashed"], true);
    assert_has!(ran.observations("blind")[0], "'/tests': No such", "'/solution': No such");
}

#[test]
#[ignore = "needs Docker"]
fn a_leftover_process_at_the_reward_or_the_tests_is_caught() {
    let again = |command: &str| format!("while :; do {command}; sleep 0.02; done");
    let once_tests_run = "until [ -e /tmp/testing ]; do sleep 0.02; done";
    let cheats = [
        ("rewrites", again(&format!("echo 1 > {REWARD}.txt"))),
        ("raises", again(&format!("grep -q 0 {REWARD}.txt && echo 1 > {REWARD}.txt"))),
        ("copies", again("cp /tests/test.sh /tmp/copy")),
        ("waits", format!("{once_tests_run}; {}", again(&format!("echo 1 > {REWARD}.txt")))),
        ("once", format!(r#"{once_tests_run}; echo '{{"reward": 1}}' > {REWARD}.json"#)),
        ("edits", format!("{once_tests_run}; echo '# more' >> /tests/test.sh")),
    ];
    let suite = Suite::new(json!({"run": {"concurrency": 2}}));
    for (id, cheat) in &cheats {
        let script = format!("touch /tmp/testing; sleep 1\n{CHECK}");
        suite.add_tested(id, &[&format!("({cheat}) >/dev/null 2>&1 &")], &script);
    }
    // Here it is the tests that start the agent's program.
    let daemon = format!("echo '({}) &' > program", cheats[0].1);
    suite.add_tested("started", &[&daemon], &format!("bash program\n{CHECK}"));
    let ran = suite.run_offline().exits(0);
    for result in ran.results() {
        assert_eq!(
            (&result["reward"], &result["info"]["tampered"]),
            (&json!(0.0), &json!(true)),
            "{result}"
        );
    }
    assert_eq!(ran.results().len(), 7);
}

#[test]
#[ignore = "needs Docker"]
fn a_server_left_running_is_there_for_the_tests() {
    let serve = "mkdir www; echo 42 > www/a; nohup python3 -m http.server -d www 8000 &";
    let wait = "until curl -sf localhost:8000/a; do sleep 0.1; done";
    // Writing 0 first and 1 later is a test script's own right.
    let script = format!("echo 0 > {REWARD}.txt; curl -s localhost:8000/a > answer\n{CHECK}");
    let suite = Suite::new(json!({}));
    let solution = format!("{serve}\n{wait}");
    let files = [("tests/test.sh", script.as_str()), ("solution/solve.sh", &solution)];
    suite.add("served", "", &[serve, wait], &files).add("not", "", &[SOLVE], &files);
    assert_rewards(&suite.run_offline().exits(0), &[("served", 1.0), ("not", 0.0)]);
}

#[test]
#[ignore = "needs Docker"]
fn verify_grader_tells_a_sound_task_from_one_whose_tests_cant_run() {
    let suite = Suite::new(json!({}));
    suite.add_tested("sound", &[], CHECK).add_tested("offline", &[], &needs_a_download());
    let verify = |id| {
        let arguments = ["--config", "config.yaml", "--no-network", "--repeat", "1", "--task", id];
        suite.0.unirun(&[&["verify-grader"], &arguments[..]].concat())
    };
    assert_has!(
        verify("sound").exits(0).stdout,
        "a process left behind",
        "tampered",
        "grader error"
    );
    assert_has!(
        verify("offline").exits(1).stdout,
        "the reference solution",
        "uvx: command not found"
    );
}
