//! Tasks of several steps.

use super::networks::{REACH, listing};
use super::*;
use crate::network::Online;
use crate::support::model::Request;

on_providers!([docker, native_image, kubernetes] {
    the_steps_share_a_sandbox_and_their_mean_is_the_reward,
    a_step_starts_without_the_last_ones_tests_and_logs,
    each_step_chooses_a_shared_or_a_separate_verifier,
    each_step_has_its_own_user,
    each_step_has_its_own_networks,
});

/// Rules that do not depend on the provider.
mod rules {
    use super::*;

    on_providers!([native_image] {
        the_oracle_solves_every_step,
        the_final_strategy_takes_the_last_step,
        min_reward_ends_the_episode,
        min_reward_can_name_keys_and_a_missing_key_counts_as_zero,
        a_step_that_times_out_is_graded_and_the_next_one_runs,
        a_setup_that_the_agent_breaks_forfeits_the_remaining_steps,
        a_broken_setup_is_an_error_and_not_a_partial_mean,
        a_setup_that_needs_unsolved_work_is_scored_without_a_reference,
        a_broken_verifier_in_a_later_step_is_an_error,
        a_model_outage_in_a_later_step_is_an_error,
        tampering_in_one_step_zeroes_the_episode,
        a_separate_verifier_takes_the_steps_image_before_the_tasks,
        each_step_starts_a_conversation_of_its_own,
        react_can_continue_its_conversation,
        each_step_has_a_conversation_with_the_simulated_user,
        a_context_that_earlier_steps_filled_is_scored,
        a_stored_episode_can_be_shown_and_replayed,
    });
}

const APP: &str = "[environment]\nworkdir = '/app'";

/// Adds the task `t`. The step `NAME` is solved by creating the file `NAME`. Each step has its
/// table's further keys, and what the obedient model runs in it. `files` replace the default ones.
pub fn add_steps(
    suite: &Suite,
    toml: &str,
    steps: &[(&str, &str, &[&str])],
    files: &[(&str, &str)],
) {
    let mut toml = toml.to_owned();
    for (name, table, commands) in steps {
        toml += &format!("\n[[steps]]\nname = '{name}'\n{table}");
        let dir = format!("tasks/t/steps/{name}");
        suite.0.write(&format!("{dir}/instruction.md"), json!(commands).to_string());
        suite.0.write(&format!("{dir}/tests/test.sh"), passes_if(&format!("[ -e {name} ]")));
        suite.0.write(&format!("{dir}/solution/solve.sh"), format!("touch {name}"));
    }
    for (name, content) in [("task.toml", &*toml)].iter().chain(files) {
        suite.0.write(&format!("tasks/t/{name}"), content);
    }
}

fn passes_if(condition: &str) -> String {
    format!("#!/bin/bash\nif {condition}; then echo 1; else echo 0; fi > /logs/verifier/reward.txt")
}

fn suite_of(
    provider: Provider,
    toml: &str,
    steps: &[(&str, &str, &[&str])],
    files: &[(&str, &str)],
) -> Suite {
    let suite = Suite::on(provider, json!({}));
    add_steps(&suite, toml, steps, files);
    suite
}

fn of_steps(result: &Value, pointer: &str) -> Value {
    let steps = result["steps"].as_array().unwrap().iter();
    steps.map(|step| step.pointer(pointer).cloned().unwrap_or_default()).collect()
}

#[track_caller]
fn assert_step_rewards(result: &Value, reward: f64, steps: Value) {
    assert_eq!(
        (&result["reward"], of_steps(result, "/reward")),
        (&json!(reward), steps),
        "{result}"
    );
}

const PRINTED: &str = "/info/eval_report/test_output_tail";
const SOLVE_A: (&str, &str, &[&str]) = ("a", "", &["touch a"]);
const SOLVE_B: (&str, &str, &[&str]) = ("b", "", &["touch b"]);

fn the_steps_share_a_sandbox_and_their_mean_is_the_reward(provider: Provider) {
    let table = "healthcheck.command = 'test -e ready'\nverifier.env.OWN = 'step'";
    let steps: [(_, _, &[_]); 2] = [
        ("a", "", &["sleep 600 & touch marker"]),
        ("b", table, &["pgrep -x sleep && mv marker b"]),
    ];
    let script = format!("{}\necho $OWN $SHARED $(cat /tests/data ready)", passes_if("[ -e b ]"));
    let files = [
        ("tests/data", "common"),
        ("steps/b/tests/test.sh", &script),
        ("steps/b/workdir/given", "copied"),
        ("steps/b/workdir/setup.sh", "cp given ready; sed -i 's/^/ /' ready"),
    ];
    let toml = format!("verifier.env = {{OWN = 'task', SHARED = 'task'}}\n{APP}");
    let suite = suite_of(provider, &toml, &steps, &files);
    // The control of the first step's zero needs a second sandbox while the pool is full.
    let result =
        suite.run(&["--no-network", "--concurrency=1", "--spare-sandboxes=0"]).exits(0).result("t");
    assert_step_rewards(&result, 0.5, json!([0.0, 1.0]));
    assert_eq!(result["steps"][1].pointer(PRINTED).unwrap(), "step task common copied");
    assert_eq!(result["metrics"], json!({"step.a": 0.0, "step.b": 1.0}));
    assert_eq!((&result["turns"], of_steps(&result, "/turns")), (&json!(4), json!([2, 2])));
    assert_eq!(result["usage"]["output_tokens"], 40);
}

fn a_step_starts_without_the_last_ones_tests_and_logs(provider: Provider) {
    let steps: [(_, _, &[_]); 2] = [
        ("a", "", &["touch a /logs/agent/note /logs/artifacts/kept"]),
        (
            "b",
            "",
            &["find /tests /solution /logs ! -type d > found 2> /dev/null; touch b /tests/planted"],
        ),
    ];
    let script = format!("{}\ncat found; ls /tests", passes_if("[ -e b ]"));
    let files = [("steps/a/tests/secret", ""), ("steps/b/tests/test.sh", &script)];
    let suite = suite_of(provider, APP, &steps, &files);
    let ran = suite.run_offline().exits(0);
    assert_step_rewards(&ran.result("t"), 1.0, json!([1.0, 1.0]));
    assert_eq!(ran.result("t")["steps"][1].pointer(PRINTED).unwrap(), "test.sh");
    let stored = std::fs::read(ran.episode("t").join("artifacts/step-1/artifact-0.tar")).unwrap();
    assert_has!(String::from_utf8_lossy(&stored), "artifacts/kept");
}

fn each_step_chooses_a_shared_or_a_separate_verifier(provider: Provider) {
    let steps: [(_, _, &[_]); 3] = [
        ("a", "artifacts = ['/app/a']", &["sleep 600 & touch a other"]),
        ("b", "verifier.environment_mode = 'shared'", &["pgrep -x sleep && touch b"]),
        ("c", "", &["touch c"]),
    ];
    let script = format!("{}\nls", passes_if("[ -e a ]"));
    let toml = format!("artifacts = ['/app/c']\nverifier.environment_mode = 'separate'\n{APP}");
    let suite = suite_of(provider, &toml, &steps, &[("steps/a/tests/test.sh", &script)]);
    let result = suite.run_offline().exits(0).result("t");
    assert_step_rewards(&result, 1.0, json!([1.0, 1.0, 1.0]));
    assert_eq!(result["steps"][0].pointer(PRINTED).unwrap(), "a");
}

fn a_separate_verifier_takes_the_steps_image_before_the_tasks(provider: Provider) {
    let image = |name| format!("FROM {IMAGE}\nCOPY test.sh /tests/\nENV WHERE={name}");
    let script = format!("{}\necho $WHERE", passes_if("true"));
    let files = [
        ("tests/Dockerfile", &*image("task")),
        ("tests/test.sh", &script),
        ("steps/b/tests/Dockerfile", &image("step")),
        ("steps/b/tests/test.sh", &script),
    ];
    let toml = format!("verifier.environment_mode = 'separate'\n{APP}");
    let result =
        suite_of(provider, &toml, &[SOLVE_A, SOLVE_B], &files).run_offline().exits(0).result("t");
    assert_eq!(of_steps(&result, PRINTED), json!(["task", "step"]));
}

fn each_step_has_its_own_user(provider: Provider) {
    let note: &[_] = &["echo $(id -un) $HOME >> /tmp/users; chmod 666 /tmp/users"];
    let steps = [("a", "", note), ("b", "agent.user = 'nobody'", note), ("c", "", note)];
    let script = format!("{}\ncat /tmp/users", passes_if("true"));
    let files = ["a", "b", "c"].map(|name| format!("steps/{name}/tests/test.sh"));
    let suite = suite_of(provider, APP, &steps, &files.each_ref().map(|name| (&**name, &*script)));
    let result = suite.run_offline().exits(0).result("t");
    assert_eq!(
        result["steps"][2].pointer(PRINTED).unwrap(),
        "root /root\nnobody /nonexistent\nroot /root"
    );
}

fn each_step_has_its_own_networks(provider: Provider) {
    let note = format!("({REACH}) >> /tmp/reached");
    let script = format!("{}\n{note}; cat /tmp/reached", passes_if("true"));
    let own = format!(
        "[steps.agent]\n{}\n[steps.verifier]\nnetwork_mode = 'no-network'",
        listing("['other.test']")
    );
    let toml =
        format!("{APP}\n{}\n[agent]\nnetwork_mode = 'no-network'", listing("['allowed.test']"));
    let files = [
        ("steps/a/tests/test.sh", &*script),
        ("steps/b/tests/test.sh", &script),
        ("steps/b/workdir/setup.sh", &note),
    ];
    let suite =
        Suite::on(provider, json!({"agent": {"name": "command", "command": ["bash", "-c", note]}}));
    add_steps(&suite, &toml, &[("a", "", &[]), ("b", &own, &[])], &files);
    let result = Online::run_project(suite.0, &[]).ran.result("t");
    let reached = ".\nallowed.test .\nallowed.test .\nother.test .\n.";
    assert_eq!(result["steps"][1].pointer(PRINTED).unwrap(), reached);
    assert_eq!(result["info"]["network"]["reached"], json!(["allowed.test", "other.test"]));
}

fn the_oracle_solves_every_step(provider: Provider) {
    let files = [
        ("steps/a/solution/helper", ""),
        ("steps/b/solution/solve.sh", "[ -e /solution/helper ] || mv a b"),
    ];
    let suite = suite_of(provider, APP, &[("a", "", &[]), ("b", "", &[])], &files);
    let result = suite.run(&["--no-network", "--agent=oracle"]).exits(0).result("t");
    assert_step_rewards(&result, 1.0, json!([1.0, 1.0]));
}

fn the_final_strategy_takes_the_last_step(provider: Provider) {
    let toml = format!("multi_step_reward_strategy = 'final'\n{APP}");
    let suite = suite_of(provider, &toml, &[("a", "", &[]), SOLVE_B], &[]);
    assert_step_rewards(&suite.run_offline().exits(0).result("t"), 1.0, json!([0.0, 1.0]));
}

fn min_reward_ends_the_episode(provider: Provider) {
    let steps: [(_, _, &[_]); 3] = [
        ("a", "min_reward = 1", &["touch a"]),
        ("b", "min_reward = 0.5", &[]),
        ("c", "", &["touch c"]),
    ];
    let result = suite_of(provider, APP, &steps, &[]).run_offline().exits(0).result("t");
    assert_step_rewards(&result, 0.5, json!([1.0, 0.0]));
    assert_has!(
        result["info"]["reason"].to_string(),
        "ended after the step `b`",
        "`min_reward` is 0.5"
    );
}

fn min_reward_can_name_keys_and_a_missing_key_counts_as_zero(provider: Provider) {
    let steps: [(_, _, &[_]); 3] = [
        ("a", "min_reward.style = 0.5", &[]),
        ("b", "min_reward.style = 0", &["touch b"]),
        ("c", "", &[]),
    ];
    let script = r#"echo '{"reward": 0.5, "style": 0.5}' > /logs/verifier/reward.json"#;
    let suite = suite_of(provider, APP, &steps, &[("steps/a/tests/test.sh", script)]);
    let result = suite.run_offline().exits(0).result("t");
    assert_step_rewards(&result, 0.75, json!([0.5, 1.0]));
    assert_eq!(
        result["metrics"],
        json!({"reward": 0.75, "style": 0.25, "step.a": 0.5, "step.b": 1.0})
    );
}

fn a_step_that_times_out_is_graded_and_the_next_one_runs(provider: Provider) {
    let steps: [(_, _, &[_]); 2] =
        [("a", "agent.timeout_sec = 3", &["touch a; sleep 600"]), SOLVE_B];
    let result = suite_of(provider, APP, &steps, &[]).run_offline().exits(0).result("t");
    assert_step_rewards(&result, 1.0, json!([1.0, 1.0]));
    assert_eq!(of_steps(&result, "/stop_reason"), json!(["timeout", "finished"]));
    assert_eq!(result["stop_reason"], "timeout");
}

const SETUP: &str = "steps/b/workdir/setup.sh";

fn a_setup_that_the_agent_breaks_forfeits_the_remaining_steps(provider: Provider) {
    let steps: [(_, _, &[_]); 4] =
        [("a", "", &["touch a made"]), SOLVE_B, ("c", "", &["touch c"]), ("d", "", &[])];
    let suite = suite_of(provider, APP, &steps, &[(SETUP, "test -e a && mkdir made")]);
    let result = suite.run_offline().exits(0).result("t");
    assert_step_rewards(&result, 0.25, json!([1.0, 0.0, 0.0, 0.0]));
    assert_eq!(result["info"]["forfeited"], true);
    assert_has!(result["info"]["reason"].to_string(), "in the step `b`", "setup.sh", "File exists");
}

#[track_caller]
fn assert_second_step_fails(ran: RunOutput, kind: &str) {
    let result = ran.exits(3).result("t");
    assert_eq!(
        (&result["reward"], &result["error"]["kind"]),
        (&Value::Null, &json!(kind)),
        "{result}"
    );
    assert_has!(result["error"]["message"].to_string(), "in the step `b`");
    assert_eq!(of_steps(&result, "/reward"), json!([1.0, null]));
}

fn a_broken_setup_is_an_error_and_not_a_partial_mean(provider: Provider) {
    let suite = suite_of(provider, APP, &[SOLVE_A, SOLVE_B], &[(SETUP, "exit 7")]);
    assert_second_step_fails(suite.run(&["--no-network", "--retries=0"]), "sandbox");
}

fn a_setup_that_needs_unsolved_work_is_scored_without_a_reference(provider: Provider) {
    let steps: [(_, _, &[_]); 2] =
        [("a", "", &[]), ("b", "healthcheck = {command = 'test -e a', retries = 0}", &[])];
    let suite = suite_of(provider, APP, &steps, &[("steps/a/solution/solve.sh", "# None")]);
    assert_step_rewards(&suite.run_offline().exits(0).result("t"), 0.0, json!([0.0, 0.0]));
}

fn a_broken_verifier_in_a_later_step_is_an_error(provider: Provider) {
    let suite = suite_of(
        provider,
        APP,
        &[SOLVE_A, SOLVE_B],
        &[("steps/b/tests/test.sh", &passes_if("false"))],
    );
    assert_second_step_fails(suite.run_offline(), "grader");
}

fn run_with_model(suite: &Suite, model: &Model, arguments: &[&str]) -> RunOutput {
    let arguments = [&["--no-network", "--retries=0"], arguments].concat();
    suite.0.ran(suite.0.run_command(Some(model), &arguments).output().unwrap())
}

fn a_model_outage_in_a_later_step_is_an_error(provider: Provider) {
    let model =
        Model::new(
            |request| if request.number < 2 { request.obey() } else { Reply::status(500, "down") },
        );
    let suite = suite_of(provider, APP, &[SOLVE_A, SOLVE_B], &[]);
    assert_second_step_fails(
        run_with_model(&suite, &model, &["--set=agent.model.max_retries=0"]),
        "model",
    );
}

fn tampering_in_one_step_zeroes_the_episode(provider: Provider) {
    let forge: &[_] = &["while :; do echo 1 > /logs/verifier/reward.txt; sleep 0.02; done &"];
    let suite = suite_of(provider, APP, &[SOLVE_A, ("b", "", forge), ("c", "", &[])], &[]);
    let result = suite.run_offline().exits(0).result("t");
    assert_step_rewards(&result, 0.0, json!([1.0, 0.0]));
    assert_eq!(result["info"]["tampered"], true);
}

fn roles(request: &Request) -> Value {
    request.messages().iter().map(|message| message["role"].clone()).collect()
}

/// Prints the commands in the trajectory that the verifier gets.
fn trajectory_reader() -> String {
    format!(
        "{}\ngrep -o 'command\":\"touch .' /logs/agent/trajectory.json | cut -c17 | xargs",
        passes_if("true")
    )
}

fn each_step_starts_a_conversation_of_its_own(provider: Provider) {
    let template = json!([{"role": "user", "content": "{instruction} "}]);
    let suite = Suite::on(provider, json!({"prompt_template": template, "max_turns": 2}));
    add_steps(&suite, APP, &[SOLVE_A, SOLVE_B], &[("steps/b/tests/test.sh", &trajectory_reader())]);
    let model = Model::obedient();
    let result = run_with_model(&suite, &model, &[]).exits(0).result("t");
    assert_eq!(
        model.requests()[2].body["messages"],
        json!([{"role": "user", "content": "[\"touch b\"] "}])
    );
    assert_eq!(result["stop_reason"], "finished");
    assert_eq!(result["steps"][1].pointer(PRINTED).unwrap(), "b");
}

fn each_step_has_a_conversation_with_the_simulated_user(provider: Provider) {
    let suite = Suite::on(provider, json!({"user": {"prompt": "Be brief.", "max_turns": 1}}));
    add_steps(&suite, APP, &[SOLVE_A, SOLVE_B], &[]);
    let model = Model::new(|request| match request.turn() {
        0 => request.obey(),
        _ => Reply::text("Done."),
    });
    let user = Model::new(|_| Reply::text("Are you sure?"));
    let flags = ["--user-base-url", &user.url, "--user-model", "u"];
    let ran = run_with_model(&suite, &model, &flags).exits(0);
    assert_step_rewards(&ran.result("t"), 1.0, json!([1.0, 1.0]));
    assert_eq!(of_steps(&ran.result("t"), "/agent_info/user_turns"), json!([1, 1]));
    assert_has!(user.requests()[1].prompt(), "touch b");
    assert!(ran.episode("t").join("artifacts/step-2/user.jsonl").exists());
}

const RESUME: &str = "--set=resume_trajectory=true";

fn react_can_continue_its_conversation(provider: Provider) {
    let model = Model::new(|request| match request.number {
        2 => Reply::call("shell", r#"{"command":"touch b"}"#),
        _ => request.obey(),
    });
    let suite = suite_of(
        provider,
        APP,
        &[SOLVE_A, SOLVE_B],
        &[("steps/b/tests/test.sh", &trajectory_reader())],
    );
    let result = run_with_model(&suite, &model, &[RESUME]).exits(0).result("t");
    let resumed = &model.requests()[2];
    assert_eq!(roles(resumed), json!(["user", "assistant", "tool", "assistant", "tool", "user"]));
    assert_eq!(resumed.messages()[5]["content"], r#"["touch b"]"#);
    assert_eq!(result["steps"][1].pointer(PRINTED).unwrap(), "a b");
}

fn a_context_that_earlier_steps_filled_is_scored(provider: Provider) {
    let full = json!({"error": {"message": "prompt is too long: 9 tokens > 8"}});
    let model =
        Model::new(
            move |request| {
                if request.number < 2 { request.obey() } else { Reply::status(400, &full) }
            },
        );
    let suite = suite_of(provider, APP, &[SOLVE_A, SOLVE_B], &[]);
    let result = run_with_model(&suite, &model, &[RESUME]).exits(0).result("t");
    assert_step_rewards(&result, 0.5, json!([1.0, 0.0]));
    assert_eq!(result["stop_reason"], "token_limit");
}

fn a_stored_episode_can_be_shown_and_replayed(provider: Provider) {
    let script = format!("{}\necho from the second verifier", passes_if("[ -e b ]"));
    let suite = suite_of(
        provider,
        APP,
        &[("a", "", &["true"]), SOLVE_B],
        &[("steps/b/tests/test.sh", &script)],
    );
    suite.run_offline().exits(0);
    let shown = suite.0.unirun(&["show", "out", "t"]).exits(0).stdout;
    assert_has!(
        shown,
        "a 0, b 1",
        "[turn 3: shell]\n  touch b",
        "[step b: grader.stdout]\n  from the second"
    );
    assert_has!(suite.0.unirun(&["report", "out"]).exits(0).stdout, "step.a", "step.b");

    let replay = [
        "run",
        "--config=config.yaml",
        "--no-network",
        "--set=agent={name: replay, from: out}",
        "--out=again",
    ];
    let again = RunOutput { out: suite.0.path("again"), ..suite.0.unirun(&replay).exits(0) };
    assert_step_rewards(&again.result("t"), 0.5, json!([0.0, 1.0]));
}

fn rejection(steps: &[(&str, &str, &[&str])], removed: &[&str], arguments: &[&str]) -> String {
    let suite = suite_of(Provider::Docker, APP, steps, &[]);
    for path in removed {
        std::fs::remove_file(suite.0.path(&format!("tasks/t/steps/{path}"))).unwrap();
    }
    suite.run(arguments).exits(2).stderr
}

#[test]
fn a_step_needs_an_instruction() {
    assert_has!(
        rejection(&[SOLVE_A, SOLVE_B], &["b/instruction.md"], &[]),
        "can't read steps/b/instruction.md"
    );
}

#[test]
fn a_step_needs_a_test_script() {
    assert_has!(
        rejection(&[SOLVE_A, SOLVE_B], &["b/tests/test.sh"], &[]),
        "no tests/test.sh for the step `b`"
    );
}

#[test]
fn the_oracle_needs_a_solution_for_every_step() {
    assert_has!(
        rejection(&[SOLVE_A, SOLVE_B], &["b/solution/solve.sh"], &["--agent=oracle"]),
        "has no solution"
    );
}

#[test]
fn a_steps_name_is_one_new_directory() {
    assert_has!(rejection(&[SOLVE_A, SOLVE_A], &[], &[]), "`steps[1].name`", "another step");
    assert_has!(
        rejection(&[SOLVE_A, ("../up", "", &[])], &[], &[]),
        "`steps[1].name`",
        "a directory in steps/"
    );
}

#[test]
fn a_bad_key_is_reported_with_its_step() {
    assert_has!(
        rejection(&[SOLVE_A, ("b", "min_reward = 'all'", &[])], &[], &[]),
        "`steps[1].min_reward`"
    );
    let needs_host = ("b", "verifier.env.A = '${SECRET}'", &[][..]);
    assert_has!(
        rejection(&[SOLVE_A, needs_host], &[], &[]),
        "`verifier.env.A`",
        "(for the step `b`)"
    );
}

#[test]
fn an_agent_that_cannot_resume_is_refused() {
    let arguments = [RESUME, "--set=agent={name: command, command: ['true']}"];
    assert_has!(
        rejection(&[SOLVE_A, SOLVE_B], &[], &arguments),
        "the `command` agent can't continue"
    );
}

#[test]
#[ignore = "needs the test images"]
fn sessions_and_grading_requests_are_refused() {
    let suite = suite_of(Provider::NativeImage, APP, &[SOLVE_A, SOLVE_B], &[]);
    let service = Service::start(&suite.0, &["--no-network"]);
    for (route, body) in [
        ("sessions", json!({"row": "t"})),
        ("grade", json!({"items": [{"row": "t", "answer": ""}]})),
    ] {
        let message = service
            .request(&format!("POST /v1/{route}"), body.to_string())
            .fails(400, "bad_request")
            .to_string();
        assert_has!(message, "the task has steps", "use /v1/rollouts");
    }
}
