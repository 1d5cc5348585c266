//! A failed call is scored if the agent caused it, and is an error if the server did.

use super::wire::{Said, event, results, run_and_finish};
use super::*;
use crate::support::model::Request;

fn run(row: Value, model: &Model) -> (RunOutput, Project) {
    let config = json!({"require_agent_success": false, "agent": {"model": {"max_retries": 1}}});
    let project = Project::new(Provider::Local, config, &[row]);
    (project.run_with(model, &[]), project)
}

/// A model that fails only for requests that contain the word `poison`.
fn failing_on_poison(failure: fn() -> Reply, otherwise: fn(&Request) -> Reply) -> Model {
    Model::new(move |it| if it.text.contains("poison") { failure() } else { otherwise(it) })
}

fn hello(request: &Request) -> Reply {
    Said("hello", None).to(request)
}

const POISON: &str = "post(ask())\ntry: post(ask('poison', stream=True))\nexcept Exception: pass";

fn filtered_stream() -> Reply {
    let start = event(json!({"choices": [{"delta": {"content": "a"}}]}));
    Reply::status(200, start + &event(json!({"choices": [{"finish_reason": "content_filter"}]})))
}

cases!(a_failure_that_a_program_causes_is_scored {
    server_error: (|| Reply::status(500, "the template crashed")),
    unauthorized: (|| Reply::status(401, "no access to that feature")),
    forbidden: (|| Reply::status(403, "blocked by the firewall")),
    policy_violation: (|| Reply::status(
        400,
        json!({"error": {"code": "content_policy_violation"}})
    )),
    error_that_mentions_the_key: (|| Reply::status(400, "unknown role `api_key`")),
    filtered_reply: (|| Reply::message(json!({"content": null}), "content_filter")),
    filtered_midway: (filtered_stream),
});

fn a_failure_that_a_program_causes_is_scored(failure: fn() -> Reply) {
    let (ran, _project) = run(program("t", POISON), &failing_on_poison(failure, hello));
    let ran = ran.exits(0);
    assert_ends(&ran, "t", json!(0.0), json!("finished"));
    assert_eq!(ran.result("t")["turns"], 1);
    assert!(ran.result("t")["agent_info"]["refused_request"].is_string());
}

#[test]
fn a_quoted_request_is_not_mistaken_for_a_rate_limit() {
    let model = failing_on_poison(|| Reply::status(400, "bad role: poison rate limit"), hello);
    let (ran, _project) = run(program("t", "post(ask()); post(ask('poison rate limit'))"), &model);
    assert_ends(&ran, "t", json!(0.0), json!("finished"));
}

cases!(a_limit_that_only_small_requests_pass_is_an_error {
    rate_limit: (|| Reply::status(429, "slow down")),
    overload: (|| Reply::status(503, "overloaded")),
    gateway_timeout: (|| Reply::status(504, "upstream timed out")),
});

fn a_limit_that_only_small_requests_pass_is_an_error(failure: fn() -> Reply) {
    let (ran, _project) = run(program("t", POISON), &failing_on_poison(failure, hello));
    assert_ends(&ran, "t", json!("model"), Value::Null);
}

#[test]
fn an_outage_that_ends_before_the_control_is_not_blamed_on_the_program() {
    let model =
        Model::new(
            |it| if matches!(it.number, 1 | 2) { Reply::status(500, "") } else { hello(it) },
        );
    assert_ends(&run(program("t", POISON), &model).0, "t", json!("model"), Value::Null);
}

#[test]
fn a_server_that_fails_intermittently_is_not_blamed_on_the_program() {
    // The request and its retry fail. Then four controls succeed, each followed by a failure.
    let model = Model::new(|it| match it.number {
        1 | 2 | 4 | 6 | 8 | 10 => Reply::status(500, ""),
        _ => hello(it),
    });
    assert_ends(&run(program("t", POISON), &model).0, "t", json!("model"), Value::Null);
}

#[test]
fn a_400_for_every_request_is_an_error_in_any_wording() {
    let model = Model::new(|request| match request.number {
        0 => hello(request),
        id => Reply::status(400, format!("This organization has been disabled. (id {id})")),
    });
    assert_ends(&run(program("t", POISON), &model).0, "t", json!("model"), Value::Null);
}

#[test]
fn a_key_that_is_revoked_midway_still_stops_the_run() {
    let model = Model::new(|it| if it.number == 0 { hello(it) } else { Reply::status(401, "") });
    assert_has!(run(program("t", POISON), &model).0.exits(2).stderr, "check the key");
}

cases!(output_that_breaks_the_server_ends_react_and_its_replay_as_failed {
    chat: ("chat", 500),
    responses: ("responses", 400),
    messages: ("messages", 403),
});

fn output_that_breaks_the_server_ends_react_and_its_replay_as_failed(api: &str, status: u16) {
    let model = Model::new(move |request| {
        if request.text.contains("poison") {
            Reply::status(status, "no")
        } else {
            run_and_finish(request, "echo 41 > answer; echo poi''son")
        }
    });
    let config =
        json!({"require_agent_success": false, "agent": {"model": {"api": api, "max_retries": 0}}});
    let project = Project::new(Provider::Local, config, &[task("t", json!([]))]);
    let ran = project.run_with(&model, &[]).exits(0);
    assert_ends(&ran, "t", json!(0.5), json!("failed"));

    let from = format!("agent={{name: replay, from: {}}}", ran.episode("t").display());
    let lenient = json!({"require_agent_success": false});
    let replay = Project::new(Provider::Local, lenient, &[task("t", json!([]))]);
    assert_ends(&replay.run(&["--set", &from]), "t", json!(0.5), json!("failed"));
}

#[test]
fn a_server_that_rejects_any_tool_result_is_an_error() {
    let model = Model::new(|request| match results(request) {
        0 => request.obey(),
        _ => Reply::status(400, "Function call is missing a thought_signature."),
    });
    let (ran, _project) = run(task("t", json!(["echo 42 > answer"])), &model);
    assert_ends(&ran, "t", json!("model"), Value::Null);
}

#[test]
fn a_program_that_crashes_before_any_model_call_is_an_error() {
    let (ran, _project) = run(program("t", "import not_installed"), &Model::new(hello));
    assert_ends(&ran, "t", json!("sandbox"), Value::Null);
    assert_has!(ran.result("t")["error"], "never called the model", "not_installed");
}

#[test]
fn a_program_that_crashes_after_a_reply_is_scored() {
    let (ran, _project) = run(program("t", "post(ask()); sys.exit(3)"), &Model::new(hello));
    assert_ends(&ran, "t", json!(0.0), json!("failed"));
    assert_eq!(ran.result("t")["agent_info"]["exit_code"], 3);
}

#[test]
fn a_program_that_fails_in_a_run_with_no_model_is_scored() {
    let project = Project::local(&[program("t", "sys.exit(3)")]);
    let ran = project.ran(project.run_command(None, &[]).output().unwrap());
    assert_ends(&ran, "t", json!(0.0), json!("failed"));
}
