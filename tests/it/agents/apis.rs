//! `react` on each API.

use super::wire::{self, history, solver};
use super::*;
use crate::support::project::KEY;

fn project(model: Value) -> Project {
    let image = json!({"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}});
    let prompt = json!([
        {"role": "system", "content": "Be brief."},
        {"role": "user", "content": [{"type": "text", "text": "Solve it."}, image]},
    ]);
    let row = with(task("t", json!([])), json!({"prompt": prompt}));
    Project::new(Provider::Local, json!({"agent": {"model": model}}), &[row])
}

/// An API's name and path, and where its requests have the effort, the cap and the image.
type Format = [&'static str; 5];

const CHAT: Format = [
    "chat",
    "chat/completions",
    "/reasoning_effort",
    "max_completion_tokens",
    "/1/content/1/image_url/url",
];
const RESPONSES: Format =
    ["responses", "responses", "/reasoning/effort", "max_output_tokens", "/1/content/1/image_url"];
const MESSAGES: Format =
    ["messages", "messages", "/output_config/effort", "max_tokens", "/0/content/1/source/data"];

cases!(react_solves_a_task_and_sends_the_reasoning_back {
    chat: (CHAT, false),
    chat_streamed: (CHAT, true),
    responses: (RESPONSES, false),
    responses_streamed: (RESPONSES, true),
    messages: (MESSAGES, false),
    messages_streamed: (MESSAGES, true),
});

fn react_solves_a_task_and_sends_the_reasoning_back(format: Format, stream: bool) {
    let [api, path, effort, cap, image] = format;
    let project = project(
        json!({"api": api, "reasoning_effort": "low", "max_tokens_per_turn": 50, "extra_body": {"stream": stream}}),
    );
    let model = solver();
    let ran = project.run_with(&model, &[]).exits(0);
    assert_solved(&ran, "t");
    let usage = json!({"input_tokens": 200, "output_tokens": 20, "cached_tokens": 120});
    assert_eq!(ran.result("t")["usage"], usage);

    let last = &model.requests()[1];
    assert_eq!(last.path, path);
    assert_eq!(last.body.pointer(effort), Some(&json!("low")));
    assert_eq!(last.body[cap], 50);
    assert_has!(Value::from(history(last)).pointer(image).unwrap(), "AAAA");
    let reasoning = if api == "chat" { "\"reasoning_content\":\"hm\"" } else { "sealed" };
    assert_has!(last.text, "Be brief.", "written", reasoning);
}

#[test]
fn messages_requests_mark_the_system_prompt_and_the_last_message_for_caching() {
    let model = solver();
    project(json!({"api": "messages"})).run_with(&model, &[]).exits(0);
    let last = &model.requests()[1];
    assert_eq!(last.text.matches("cache_control").count(), 2);
    assert_eq!(last.body["system"][0]["cache_control"]["type"], "ephemeral");
    assert_eq!(history(last)[2]["content"][0]["cache_control"]["type"], "ephemeral");
}

#[test]
fn messages_requests_have_the_required_headers_and_cap() {
    let model = solver();
    project(json!({"api": "messages"})).run_with(&model, &[]).exits(0);
    let last = &model.requests()[1];
    assert_eq!(last.headers["x-api-key"], KEY);
    assert!(last.headers.contains_key("anthropic-version"));
    assert_eq!(last.body["max_tokens"], 8192);
}

#[test]
fn prompt_caching_can_be_turned_off() {
    let model = solver();
    project(json!({"api": "messages", "prompt_caching": false})).run_with(&model, &[]).exits(0);
    assert!(!model.requests()[1].text.contains("cache_control"));
}

#[test]
fn the_operators_headers_are_sent_but_never_stored() {
    let secret = "a-gateways-secret";
    let model = Model::new(move |request| match request.number {
        0 => Reply::status(500, format!("who is {secret}?")),
        _ => wire::run_and_finish(request, "echo 42 > answer"),
    });
    let project = project(json!({"headers": {"X-One": secret}, "extra_body": {"seed": 3}}));
    let set = format!("agent.model.headers.X-Two={secret}");
    let ran = project.run_with(&model, &["--set", &set]).exits(0);
    let request = &model.requests()[0];
    assert!(request.headers["x-one"] == secret && request.headers["x-two"] == secret);
    assert_eq!(request.body["seed"], 3);
    let found = std::process::Command::new("grep").args(["-r", secret]).arg(&ran.out).output();
    assert_eq!(String::from_utf8_lossy(&found.unwrap().stdout), "");
}

cases!(a_row_cannot_set_the_model_key { extra_body: ("extra_body"), api: ("api") });

fn a_row_cannot_set_the_model_key(key: &str) {
    let project =
        Project::local(&[with(task("t", json!([])), json!({"agent": {"model": {key: "x"}}}))]);
    assert_has!(project.run(&[]).exits(2).stderr, key, "a row can't set this");
}

#[test]
fn one_rate_limit_delays_every_episode() {
    let model = Model::new(|request| match request.number {
        0 => Reply { headers: vec![("retry-after", "3")], ..Reply::status(429, "slow down") },
        _ => request.obey().after(0.5),
    });
    let rows: Vec<_> =
        (0..4).map(|id| task(&id.to_string(), json!(["echo 42 > answer"]))).collect();
    assert_eq!(Project::local(&rows).run_with(&model, &[]).exits(0).rewards(), [Some(1.0); 4]);
    let requests = model.requests();
    assert_eq!(requests.iter().filter(|request| request.turn() == 1).count(), 4);
    for second in requests.iter().filter(|request| request.turn() == 1) {
        assert!((second.at - requests[0].at).as_secs() >= 3);
    }
}
