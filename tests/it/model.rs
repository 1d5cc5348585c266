//! The `react` agent and its client, against servers that misbehave.

use crate::support::model::{Request, cases};
use crate::support::project::KEY;
use crate::support::*;

fn solving(id: &str) -> Value {
    task(id, json!(["echo 42 > answer"]))
}

fn busy(seconds: &'static str) -> Reply {
    Reply { headers: vec![("retry-after", seconds)], ..Reply::status(429, "slow down") }
}

#[test]
fn rate_limits_are_waited_out_at_no_cost_to_the_budget() {
    let model = Model::new(|request| if request.number < 3 { busy("2") } else { request.obey() });
    let project = Project::local(&[with(solving("t"), json!({"timeout": 5}))]);
    let ran = project.run_with(&model, &[]).exits(0);
    assert_eq!((ran.rewards(), &ran.result("t")["turns"]), (vec![Some(1.0)], &json!(2)));
    let requests = model.requests();
    assert!((requests[3].at - requests[0].at).as_secs() >= 6);
}

cases!(a_lasting_outage_is_an_error_even_after_the_work_is_done {
    content_filter: (|| Reply::message(json!({"content": "half"}), "content_filter")),
    abort: (|| Reply::message(json!({"content": "half"}), "abort")),
    abort_renamed_by_a_gateway: (abort_reported_as_stop),
    rate_limit: (|| busy("0")),
    bad_gateway: (|| Reply::status(502, "<html>")),
    error_with_status_200: (|| Reply::status(200, json!({"error": {"message": "overloaded"}}))),
    no_response: (Reply::never),
});

fn abort_reported_as_stop() -> Reply {
    let native = json!({"native_finish_reason": "abort"});
    let choice =
        json!({"message": {}, "finish_reason": "stop", "provider_specific_fields": native});
    Reply::status(200, json!({"choices": [choice]}))
}

fn a_lasting_outage_is_an_error_even_after_the_work_is_done(outage: fn() -> Reply) {
    let model =
        Model::new(move |request| if request.turn() == 0 { request.obey() } else { outage() });
    let config = json!({"agent": {"model": {"max_retries": 1, "request_timeout": 1}}});
    let project = Project::new(Provider::Local, config, &[solving("t")]);
    let result = project.run_with(&model, &[]).exits(3).result("t");
    assert_eq!((result.get("reward"), &result["error"]["kind"]), (None, &json!("model")));
    assert!(model.requests().len() >= 3);
}

fn wall_clock_project() -> Project {
    let config = json!({"timeout": 2, "timeout_includes_model": true, "agent": {"model": {"request_timeout": 6}}});
    Project::new(Provider::Local, config, &[solving("t")])
}

cases!(on_wall_clock_time_a_dead_endpoint_is_an_error { from_the_start: (0), after_a_reply: (1) });

fn on_wall_clock_time_a_dead_endpoint_is_an_error(replies: usize) {
    let model = Model::new(move |it| if it.turn() < replies { it.obey() } else { Reply::never() });
    let project = wall_clock_project();
    let ran = project.run_with(&model, &[]).exits(3);
    assert_eq!(ran.result("t").get("reward"), None);
    assert_eq!(ran.summary()["errors_by_kind"], json!({"model": 1}));
}

#[test]
fn on_wall_clock_time_a_slow_endpoint_is_a_timeout() {
    let model = Model::new(|it| it.obey().after(if it.turn() == 0 { 0.0 } else { 3.0 }));
    let result = wall_clock_project().run_with(&model, &[]).exits(0).result("t");
    assert_eq!((&result["reward"], &result["stop_reason"]), (&json!(0.0), &json!("timeout")));
}

cases!(a_wrong_endpoint_setting_stops_the_run_until_it_is_fixed {
    wrong_key: (
        401,
        json!({"error": {"message": format!("Incorrect API key: {KEY}")}}),
        "check the key"
    ),
    missing_model: (
        404,
        json!({"object": "error", "message": "The model `m` does not exist."}),
        "check --model"
    ),
    invalid_model: (
        400,
        json!({"error": {"message": "Invalid model name passed in model=m"}}),
        "check --model"
    ),
});

fn a_wrong_endpoint_setting_stops_the_run_until_it_is_fixed(status: u16, body: Value, hint: &str) {
    let rows: Vec<_> = (0..40).map(|index| solving(&index.to_string())).collect();
    let model = Model::new(move |_| Reply::status(status, &body));
    let project = Project::local(&rows);
    let ran = project.run_with(&model, &["--concurrency", "2"]).exits(2);
    assert_has!(ran.stderr, hint);
    assert!(model.requests().len() <= 4);
    assert!(ran.results().is_empty());
    assert!(!ran.stderr.contains(KEY));

    let fixed = Model::obedient();
    let mut command =
        project.run_command(None, &["--base-url", &fixed.url, "--model", "other", "--limit", "2"]);
    assert_eq!(project.ran(command.output().unwrap()).exits(0).rewards(), [Some(1.0); 2]);
}

#[test]
fn malformed_calls_are_explained_and_never_sent_back() {
    let steps = json!([
        ["shell", "{\"command\": \"ech"], ["shell", "[1]"], ["no such tool", {}], ["shell", {"cmd": "ls"}], ["shell", ""],
        ["shell", {"command": 7}], "echo 42 > answer",
    ]);
    let model = Model::new(|request| {
        let calls = request
            .messages()
            .iter()
            .filter_map(|message| message["tool_calls"][0]["function"].as_object());
        let is_valid = |call: &serde_json::Map<_, Value>| {
            serde_json::from_str::<Value>(call["arguments"].as_str().unwrap())
                .is_ok_and(|it| it.is_object())
                && !call["name"].as_str().unwrap().contains(' ')
        };
        if calls.into_iter().all(is_valid) {
            request.obey()
        } else {
            Reply::status(400, "bad history")
        }
    });
    let project = Project::local(&[task("t", steps)]);
    let ran = project.run_with(&model, &[]).exits(0);
    assert_eq!(ran.rewards(), [Some(1.0)]);
    let causes = [
        "not valid JSON",
        "not a JSON object",
        "Allowed tools: str_replace_editor, shell, submit",
        "unknown parameter `cmd`",
        "is required",
        "must be a string",
    ];
    let observations = ran.observations("t");
    assert!(observations.len() > causes.len());
    for (seen, cause) in observations.iter().zip(causes) {
        assert_has!(seen, "Invalid action: ", cause);
    }
    let first = unirun::internals::read_trace(&ran.episode("t").join("trace.jsonl"))
        .unwrap()
        .next()
        .unwrap()
        .unwrap();
    assert_has!(first.result.response.unwrap(), r#"{\"command\": \"ech""#);
}

cases!(a_context_overflow_ends_the_episode_and_is_graded {
    openai: (400, json!({"error": {"message": "Too long.", "code": "context_length_exceeded"}})),
    vllm: (
        400,
        json!({"error": {"message": "This model's Maximum Context Length is 4096 tokens.", "code": 400}})
    ),
    sglang: (
        200,
        json!({"object": "error", "message": "Input length (9000 tokens) exceeds the maximum allowed length (4096 tokens)."})
    ),
    llama_cpp: (
        500,
        json!({"error": {"type": "exceed_context_size_error", "message": "request exceeds the available context size"}})
    ),
    anthropic: (
        400,
        json!({"type": "error", "error": {"message": "prompt is too long: 250000 tokens > 200000 maximum"}})
    ),
});

fn a_context_overflow_ends_the_episode_and_is_graded(status: u16, overflow: Value) {
    let model = Model::new(move |request| {
        if request.turn() == 0 { request.obey() } else { Reply::status(status, &overflow) }
    });
    let project =
        Project::new(Provider::Local, json!({"require_agent_success": false}), &[solving("t")]);
    let result = project.run_with(&model, &[]).exits(0).result("t");
    assert_eq!((&result["reward"], &result["stop_reason"]), (&json!(1.0), &json!("token_limit")));
    assert_eq!(model.requests().len(), 2);
}

/// Runs two turns, of which the second has two calls. Returns the result and both requests.
fn run_two_turns() -> (Value, [Request; 2]) {
    let model = Model::new(|request| {
        let call = |name, arguments| json!({"function": {"name": name, "arguments": arguments}});
        let calls = match request.turn() {
            0 => json!([call("shell", json!({"command": "echo $GREETING"}))]),
            _ => json!([
                call("finish", json!("{\"answer\": \"done\"}")),
                call("shell", json!("{\"command\": \"echo 42 > answer\"}"))
            ]),
        };
        Reply::message(
            json!({"content": "", "reasoning_content": "hm", "refusal": null, "tool_calls": calls}),
            "stop",
        )
    });
    let agent = json!({
        "tools": [{"name": "stateful_shell", "env_vars": {"GREETING": "hi"}}, {"name": "finish"}],
        "model": {"temperature": 0.7, "top_k": 40.0, "max_tokens_per_turn": 150, "max_total_tokens": 200},
    });
    let project = Project::new(Provider::Local, json!({"agent": agent}), &[solving("t")]);
    let result = project.run_with(&model, &[]).exits(0).result("t");
    let Ok(requests) = model.requests().try_into() else { panic!("expected two requests") };
    (result, requests)
}

#[test]
fn a_call_after_finish_in_the_same_reply_still_runs() {
    let (result, _) = run_two_turns();
    assert_eq!((&result["reward"], &result["agent_output"]), (&json!(1.0), &json!("done")));
}

#[test]
fn usage_is_summed_over_the_turns() {
    let (result, _) = run_two_turns();
    assert_eq!(result["usage"], json!({"input_tokens": 200, "output_tokens": 20}));
}

#[test]
fn requests_carry_the_key_and_the_settings() {
    let (_, [first, second]) = run_two_turns();
    assert_eq!(first.headers["authorization"], format!("Bearer {KEY}"));
    assert_has!(
        first.text,
        r#"{"model":"m","temperature":0.7,"top_k":40,"tools":[{"type":"function","function":{"name":"shell""#
    );
    assert_eq!(
        [&first.body["max_completion_tokens"], &second.body["max_completion_tokens"]],
        [150, 90]
    );
}

#[test]
fn the_history_has_the_reasoning_and_the_tool_result() {
    let (_, [_, second]) = run_two_turns();
    let [_, said, answer] = &second.messages()[..] else { panic!("expected three messages") };
    assert!(said["reasoning_content"] == "hm" && said.get("refusal").is_none());
    let id = said["tool_calls"][0]["id"].as_str().unwrap();
    let content = "Observation:\n[exit code: 0]\n[stdout]\nhi";
    assert_eq!(
        *answer,
        json!({"role": "tool", "tool_call_id": id, "name": "shell", "content": content})
    );
}

#[test]
fn a_reply_with_no_call_finishes_the_episode() {
    let model = Model::new(|_| Reply::text("I give up."));
    let result = Project::local(&[solving("t")]).run_with(&model, &[]).exits(0).result("t");
    assert_eq!(result["stop_reason"], "finished");
}

#[test]
fn a_call_in_a_truncated_reply_is_not_run() {
    let call = json!({"id": "c", "function": {"name": "shell", "arguments": "{\"command\": \"echo 42 > answer\"}"}});
    let model = Model::new(move |_| Reply::message(json!({"tool_calls": [call]}), "length"));
    let result = Project::local(&[solving("t")]).run_with(&model, &[]).exits(0).result("t");
    assert_eq!(result["stop_reason"], "token_limit");
    assert_eq!(result["info"]["grader_reward"], 0.0);
}

/// Runs against a server that rejects any output cap, and the prompt `long`.
fn run_with_a_small_context(row: Value) -> (RunOutput, Project) {
    let model = Model::new(|request| {
        match (request.prompt(), &request.body["max_completion_tokens"]) {
            (_, Value::Number(cap)) => Reply::status(
                400,
                format!(
                    "Requested token count exceeds the model's maximum context length of 4096 tokens. You requested 90 tokens from the input messages and {cap} tokens for the completion."
                ),
            ),
            ("long", _) => Reply::status(400, "prompt is too long"),
            _ => request.obey(),
        }
    });
    let config = json!({"agent": {"model": {"max_total_tokens": 4096}}});
    let project = Project::new(Provider::Local, config, &[row]);
    (project.run_with(&model, &[]), project)
}

#[test]
fn an_output_cap_that_does_not_fit_is_dropped() {
    let (ran, _project) = run_with_a_small_context(solving("t"));
    let result = ran.exits(0).result("t");
    assert_eq!((&result["reward"], &result["turns"]), (&json!(1.0), &json!(2)));
}

#[test]
fn a_first_prompt_that_does_not_fit_is_an_error() {
    let (ran, _project) = run_with_a_small_context(with(solving("t"), json!({"prompt": "long"})));
    let result = ran.exits(3).result("t");
    assert_eq!(result.get("reward"), None);
    assert_has!(result["error"], "does not fit the model's context");
}

#[test]
fn an_episode_whose_output_cap_was_dropped_can_be_replayed() {
    let (ran, _project) = run_with_a_small_context(solving("t"));
    let from = format!("agent={{name: replay, from: {}}}", ran.episode("t").display());
    let replay = Project::local(&[solving("t")]);
    assert_eq!(replay.run(&["--set", &from]).exits(0).rewards(), [Some(1.0)]);
}

#[test]
fn a_reply_that_the_server_cannot_parse_is_scored_and_not_retried() {
    let model = Model::new(|request| match request.number {
        0 => Reply::status(500, json!({"error": {"message": "error parsing tool call: raw='{'"}})),
        _ => request.obey(),
    });
    let project = Project::local(&[solving("t")]);
    let result = project.run_with(&model, &[]).exits(0).result("t");
    assert_eq!(
        [&result["reward"], &result["stop_reason"], &result["turns"]],
        [&json!(0.0), &json!("failed"), &json!(1)]
    );
}

fn first_request_with_streaming(token_ids: bool) -> Value {
    let settings = json!({"extra_body": {"stream": true}, "token_ids": token_ids});
    let model = Model::obedient();
    let project =
        Project::new(Provider::Local, json!({"agent": {"model": settings}}), &[solving("t")]);
    project.run_with(&model, &[]).exits(0);
    model.requests().remove(0).body
}

#[test]
fn a_streaming_request_asks_for_the_usage() {
    let body = first_request_with_streaming(false);
    assert_eq!(body["stream"], true);
    assert_eq!(body["stream_options"], json!({"include_usage": true}));
}

#[test]
fn token_ids_turn_streaming_off() {
    let body = first_request_with_streaming(true);
    assert_ne!(body["stream"], true);
    assert_eq!(body["stream_options"], Value::Null);
}
