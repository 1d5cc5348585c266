//! The `react` agent and its client, against servers that misbehave.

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

#[test]
fn a_model_that_never_recovers_is_an_error_even_after_the_work_is_done() {
    let aborted = || Reply::message(json!({"content": "half"}), "abort");
    let renamed = json!({"message": {}, "finish_reason": "stop", "provider_specific_fields": {"native_finish_reason": "abort"}});
    let outages: [Box<dyn Fn() -> Reply + Send + Sync>; 7] = [
        Box::new(|| Reply::message(json!({"content": "half"}), "content_filter")),
        Box::new(move || Reply::status(200, json!({"choices": [renamed]}))),
        Box::new(|| busy("0")),
        Box::new(|| Reply::status(502, "<html>")),
        Box::new(|| Reply::status(200, "{\"error\": {\"message\": \"overloaded\"}}")),
        Box::new(aborted),
        Box::new(Reply::never),
    ];
    for outage in outages {
        let model =
            Model::new(move |request| if request.turn() == 0 { request.obey() } else { outage() });
        let project = Project::new(
            Provider::Local,
            json!({"agent": {"model": {"max_retries": 1, "request_timeout": 1}}}),
            &[solving("t")],
        );
        let ran = project.run_with(&model, &[]).exits(3);
        assert_eq!(
            (ran.rewards(), &ran.result("t")["error"]["kind"]),
            (vec![None], &json!("model"))
        );
        assert!(model.requests().len() >= 3);
    }
}

#[test]
fn on_wall_clock_time_a_dead_endpoint_is_an_error_and_a_slow_one_a_timeout() {
    let model = Model::new(|request| match (request.prompt().contains("dead"), request.turn()) {
        (true, 0) if request.prompt().contains("at once") => Reply::never(),
        (_, 0) => request.obey(),
        (true, _) => Reply::never(),
        (false, _) => request.obey().after(3.0),
    });
    let rows = [
        task("silent", json!(["# dead at once"])),
        task("dies", json!(["# dead later"])),
        solving("slow"),
    ];
    let config = json!({"timeout": 2, "timeout_includes_model": true, "agent": {"model": {"request_timeout": 6}}});
    let project = Project::new(Provider::Local, config, &rows);
    let ran = project.run_with(&model, &[]).exits(3);
    assert_eq!(ran.rewards(), [None, None, Some(0.0)]);
    assert_eq!(ran.summary()["errors_by_kind"], json!({"model": 2}));
    assert_eq!(ran.result("slow")["stop_reason"], "timeout");
}

#[test]
fn a_wrong_key_or_model_stops_the_run_and_the_mended_command_runs_it() {
    let rows: Vec<_> = (0..40).map(|index| solving(&index.to_string())).collect();
    for (status, body, advice) in [
        (401, json!({"error": {"message": format!("Incorrect API key: {KEY}")}}), "check the key"),
        (
            404,
            json!({"object": "error", "message": "The model `m` does not exist."}),
            "check --model",
        ),
        (
            400,
            json!({"error": {"message": "Invalid model name passed in model=m"}}),
            "check --model",
        ),
    ] {
        let model = Model::new(move |_| Reply::status(status, &body));
        let project = Project::local(&rows);
        let ran = project.run_with(&model, &["--concurrency", "2"]).exits(2);
        assert_has!(ran.stderr, advice);
        assert!(
            model.requests().len() <= 4 && ran.results().is_empty() && !ran.stderr.contains(KEY)
        );

        let mended = Model::obedient();
        let mut command = project
            .run_command(None, &["--base-url", &mended.url, "--model", "other", "--limit", "2"]);
        assert_eq!(project.ran(command.output().unwrap()).exits(0).rewards(), [Some(1.0); 2]);
    }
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
    for (seen, cause) in ran.observations("t").iter().zip(causes) {
        assert_has!(seen, "Invalid action: ", cause);
    }
    let first = unirun::model::trace::read(&ran.episode("t").join("trace.jsonl"))
        .unwrap()
        .next()
        .unwrap()
        .unwrap();
    assert_has!(first.result.response.unwrap(), r#"{\"command\": \"ech""#);
}

#[test]
fn each_servers_context_overflow_ends_the_episode_and_is_graded() {
    let overflows = [
        json!({"error": {"message": "Too long.", "code": "context_length_exceeded"}}),
        json!({"error": {"message": "This model's Maximum Context Length is 4096 tokens.", "code": 400}}),
        json!({"object": "error", "message": "Input length (9000 tokens) exceeds the maximum allowed length (4096 tokens)."}),
        json!({"error": {"type": "exceed_context_size_error", "message": "request exceeds the available context size"}}),
        json!({"type": "error", "error": {"message": "prompt is too long: 250000 tokens > 200000 maximum"}}),
    ];
    for (overflow, status) in overflows.into_iter().zip([400, 400, 200, 500, 400]) {
        let model = Model::new(move |request| {
            if request.turn() == 0 { request.obey() } else { Reply::status(status, &overflow) }
        });
        let project =
            Project::new(Provider::Local, json!({"require_agent_success": false}), &[solving("t")]);
        let ran = project.run_with(&model, &[]).exits(0);
        assert_eq!(
            (ran.rewards(), &ran.result("t")["stop_reason"]),
            (vec![Some(1.0)], &json!("token_limit"))
        );
        assert_eq!(model.requests().len(), 2);
    }
}

#[test]
fn requests_carry_the_settings_and_the_models_own_words() {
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
    assert_eq!((&result["reward"], &result["agent_output"]), (&json!(1.0), &json!("done")));
    assert_eq!(result["usage"], json!({"input_tokens": 200, "output_tokens": 20}));

    let [first, second] = &model.requests()[..] else { panic!("expected two requests") };
    assert_eq!(first.headers["authorization"], format!("Bearer {KEY}"));
    assert_has!(
        first.text,
        r#"{"model":"m","temperature":0.7,"top_k":40,"tools":[{"type":"function","function":{"name":"shell""#
    );
    assert_eq!(
        [&first.body["max_completion_tokens"], &second.body["max_completion_tokens"]],
        [150, 90]
    );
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
fn a_reply_with_no_call_finishes_and_one_cut_short_is_not_run() {
    let call = json!({"id": "c", "function": {"name": "shell", "arguments": "{\"command\": \"echo 42 > answer\"}"}});
    let model = Model::new(move |request| match request.prompt() {
        "talk" => Reply::text("I give up."),
        _ => Reply::message(json!({"tool_calls": [call]}), "length"),
    });
    let project =
        Project::local(&["talk", "cut"].map(|id| with(solving(id), json!({"prompt": id}))));
    let ran = project.run_with(&model, &[]).exits(0);
    assert_eq!(ran.result("talk")["stop_reason"], "finished");
    assert_eq!(
        (&ran.result("cut")["stop_reason"], &ran.result("cut")["info"]["grader_reward"]),
        (&json!("token_limit"), &json!(0.0))
    );
}

#[test]
fn an_output_cap_that_does_not_fit_costs_no_episode_and_a_prompt_that_does_not_is_an_error() {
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
    let rows = [solving("t"), with(solving("long"), json!({"prompt": "long"}))];
    let project = Project::new(Provider::Local, config, &rows);
    let ran = project.run_with(&model, &[]).exits(3);
    assert_eq!((ran.rewards(), &ran.result("t")["turns"]), (vec![Some(1.0), None], &json!(2)));
    assert_has!(ran.result("long")["error"], "does not fit the model's context");

    let from = format!("agent={{name: replay, from: {}}}", ran.episode("t").display());
    let replay = Project::local(&rows[..1]);
    assert_eq!(replay.run(&["--set", &from]).exits(0).rewards(), [Some(1.0)]);
}

#[test]
fn a_reply_that_the_server_cannot_parse_is_the_models_own_and_is_not_drawn_again() {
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

#[test]
fn a_stream_asks_for_its_usage_and_gives_way_to_token_ids() {
    for (token_ids, options) in [(false, json!({"include_usage": true})), (true, Value::Null)] {
        let settings = json!({"extra_body": {"stream": true}, "token_ids": token_ids});
        let model = Model::obedient();
        Project::new(Provider::Local, json!({"agent": {"model": settings}}), &[solving("t")])
            .run_with(&model, &[])
            .exits(0);
        let body = &model.requests()[0].body;
        assert_eq!((body["stream"] == true, &body["stream_options"]), (!token_ids, &options));
    }
}
