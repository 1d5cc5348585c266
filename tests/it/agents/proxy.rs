//! The proxy: what it forwards, and how it classifies the end of an agent.

use super::wire::{Said, event};
use super::*;
use crate::support::project::KEY;
use futures_util::FutureExt;
use std::time::Duration;

fn greeting_model() -> Model {
    Model::new(|request| Said("hello", None).to(request))
}

fn run(code: &str, config: Value, model: &Model) -> (RunOutput, Project) {
    let project = Project::new(Provider::Local, config, &[program("t", code)]);
    (project.run_with(model, &[]), project)
}

fn first_chunk() -> String {
    event(json!({"choices": [{"delta": {"content": "hel"}}]}))
}

fn cut_stream() -> Reply {
    let cut =
        tokio::time::sleep(Duration::from_millis(100)).map(|()| Err(std::io::Error::other("cut")));
    Reply { rest: Some(cut.boxed()), ..Reply::status(200, first_chunk()) }
}

#[test]
fn all_three_apis_pass_streamed_or_not_and_share_one_budget() {
    let code = r#"
for path, key in ("chat/completions", "messages"), ("responses", "input"), ("messages?beta=true", "messages"):
    for stream in False, True:
        body = {"model": "own", "unknown": 1e400, key: ask()["messages"], "stream": stream}
        data = json.dumps(body).replace("Infinity", "1.50").encode()
        status, text = post(data, path, {"anthropic-beta": "b", "Cookie": "c"})
        assert status == 200 and "hello" in text and ("data: " in text) == stream, text
        assert not stream or path != "chat/completions" or "prompt_tokens" not in text
assert json.loads(post(ask(), "messages/count_tokens")[1]) == {"input_tokens": 100}
solve()"#;
    let model = greeting_model();
    let (ran, _project) = run(code, json!({"max_turns": 6}), &model);
    assert_solved(&ran, "t");
    let result = ran.result("t");
    assert_eq!((&result["turns"], &result["usage"]["input_tokens"]), (&json!(6), &json!(600)));
    let requests = model.requests();
    for request in &requests[..6] {
        assert_has!(request.text, r#"{"model":"m","unknown":1.50,"#);
        assert_eq!(request.headers["authorization"], format!("Bearer {KEY}"));
        assert!(
            request.headers["anthropic-beta"] == "b" && !request.headers.contains_key("cookie")
        );
    }
    assert_eq!((requests.len(), &*requests[5].path), (7, "messages?beta=true"));
    let trace = unirun::internals::read_trace(&ran.episode("t").join("trace.jsonl")).unwrap();
    assert!(trace.map(|it| it.unwrap().request).eq(requests.into_iter().map(|it| it.text)));
}

cases!(the_proxy_does_not_forward {
    a_wrong_key: (r#"post(ask(), headers={"Authorization": "Bearer wrong"})[0] == 401"#),
    another_path: (r#"post(ask(), "../files")[0] == 404"#),
});

fn the_proxy_does_not_forward(check: &str) {
    let model = greeting_model();
    let (ran, _project) = run(&format!("post(ask())\nassert {check}\nsolve()"), json!({}), &model);
    assert_solved(&ran, "t");
    assert_eq!(model.requests().len(), 1);
}

#[test]
fn requests_get_the_operators_settings_and_lose_online_tools() {
    let code = r#"
tools = [{"type": "web_search"}, {"type": "function", "function": {"name": "f"}}]
status, text = post(ask(temperature=1, max_tokens=900, tools=tools, models=["big"], stream=True))
post(ask(thinking={"type": "enabled", "budget_tokens": 9}, output_config={"format": 1}), "messages")
assert "hello" in text and text.endswith("data: [DONE]\n\n"), text
solve()"#;
    let model = greeting_model();
    let settings = json!({"temperature": 0.5, "max_tokens_per_turn": 70, "token_ids": true, "reasoning_effort": "low"});
    assert_solved(&run(code, json!({"agent": {"model": settings}}), &model).0, "t");
    let expected = json!({
        "model": "m", "messages": [{"role": "user", "content": "hi"}], "temperature": 0.5,
        "tools": [{"type": "function", "function": {"name": "f"}}],
        "reasoning_effort": "low", "logprobs": true, "return_token_ids": true, "max_completion_tokens": 70,
    });
    assert_eq!(model.requests()[0].body, expected);
    assert_has!(
        model.requests()[1].text,
        r#""thinking":{"type":"adaptive"},"output_config":{"format":1,"effort":"low"}"#
    );
}

#[test]
fn a_stream_arrives_before_it_has_ended() {
    let (seen, wait) = tokio::sync::watch::channel(false);
    let model = Model::new(move |request| {
        if seen.send_replace(request.number > 0) || request.number > 0 {
            return Said("", None).to(request);
        }
        let mut wait = wait.clone();
        let end = event(json!({"choices": [{"delta": {}, "finish_reason": "stop"}]}));
        let rest = async move { Ok(wait.wait_for(|seen| *seen).await.map(|_| end).unwrap()) };
        Reply { rest: Some(rest.boxed()), ..Reply::status(200, first_chunk()) }
    });
    let code = "stream = send(ask(stream=True))\nassert b'hel' in stream.readline()\npost(ask('seen'))\nassert b'stop' in stream.read()\nsolve()";
    assert_solved(&run(code, json!({}), &model).0, "t");
}

const ENDLESS: &str = "solve()\nwhile True: post(ask(str(time.time())))";
const CONCURRENT: &str = "import threading\nsolve()\nfor _ in range(20): threading.Thread(target=post, args=[ask()]).start()\ntime.sleep(600)";

cases!(a_limit_stops_the_agent_and_its_work_is_graded {
    turns: (ENDLESS, json!({"max_turns": 3}), "max_turns", 3),
    concurrent_turns: (CONCURRENT, json!({"max_turns": 3}), "max_turns", 3),
    tokens: (ENDLESS, json!({"agent": {"model": {"max_total_tokens": 105}}}), "token_limit", 1),
    time: ("solve()\npost(ask())\ntime.sleep(600)", json!({"timeout": 8}), "timeout", 1),
});

fn a_limit_stops_the_agent_and_its_work_is_graded(
    code: &str,
    limit: Value,
    reason: &str,
    requests: usize,
) {
    let model = greeting_model();
    let (ran, _project) = run(code, limit, &model);
    assert_ends(&ran, "t", json!(0.0), json!(reason));
    assert_eq!(ran.result("t")["info"]["grader_reward"], 1.0);
    assert_eq!(model.requests().len(), requests);
}

const IGNORE: &str =
    "solve()\npost(ask('first'))\ntry: post(ask(stream=True))\nexcept Exception: pass\n";

fn error_event() -> Reply {
    Reply::status(200, first_chunk() + &event(json!({"error": {"message": "gone"}})))
}

cases!(an_outage_is_an_error_even_if_the_agent_ignores_it {
    budget_exceeded: (IGNORE, || Reply::status(422, "Budget has been exceeded!")),
    content_policy: (IGNORE, || Reply::status(400, json!({"error": {"code": "invalid_prompt"}}))),
    over_the_rate_limit: (IGNORE, || Reply::status(
        413,
        json!({"error": {"code": "rate_limit_exceeded"}})
    )),
    unavailable: (IGNORE, || Reply::status(503, "down")),
    client_timeout: (
        &format!("import socket\nsocket.setdefaulttimeout(1)\n{IGNORE}"),
        Reply::never
    ),
    no_credit: (IGNORE, || Reply::status(400, "Your credit balance is too low")),
    forbidden: (IGNORE, || Reply::status(403, "blocked")),
    model_removed: (IGNORE, || Reply::status(404, "the deployment is gone")),
    broken_stream: (IGNORE, cut_stream),
    error_in_the_stream: (IGNORE, error_event),
    another_conversation_succeeds: (&format!("{IGNORE}post(ask('first'))"), cut_stream),
    endless_retries: (&format!("while True:\n {}", IGNORE.replace('\n', "\n ")), cut_stream),
});

fn an_outage_is_an_error_even_if_the_agent_ignores_it(code: &str, outage: fn() -> Reply) {
    let model = Model::new(move |request| {
        if request.text.contains("first") { Said("", None).to(request) } else { outage() }
    });
    let settings = json!({"agent": {"model": {"max_retries": 1, "request_timeout": 3}}});
    let (ran, _project) = run(code, settings, &model);
    assert_ends(&ran.exits(3), "t", json!("model"), Value::Null);
}

#[test]
fn a_transient_outage_costs_no_turn_and_no_time() {
    let model = Model::new(|request| match request.number {
        0 => Reply { headers: vec![("retry-after", "9")], ..Reply::status(429, "") },
        1 => Reply::status(200, event(json!({"error": {"message": "overloaded"}}))),
        2 => cut_stream(),
        _ => Said("hello", None).to(request),
    });
    let code =
        "try: post(ask(stream=True))\nexcept Exception: assert 'hello' in post(ask())[1]; solve()";
    let (ran, _project) = run(code, json!({"max_turns": 1, "timeout": 8}), &model);
    assert_solved(&ran, "t");
    assert_eq!(model.requests().len(), 4);
}

/// Runs `code` and then solves the task. A request's field `odd` sets the status of its response.
fn assert_turns_and_requests(code: &str, turns: u32, requests: usize) {
    let model = Model::new(|request| match request.body["odd"].as_u64() {
        Some(status) => Reply::status(status as u16, "no such thing"),
        None => Said("", None).to(request),
    });
    let (ran, _project) = run(&format!("{code}\nsolve()"), json!({}), &model);
    assert_solved(&ran, "t");
    assert_eq!((&ran.result("t")["turns"], model.requests().len()), (&json!(turns), requests));
}

#[test]
fn malformed_requests_are_rejected_without_reaching_the_model() {
    let code = r#"
for body in b"{", b"[]", b'{"messages": 3}', b'{"messages": [{}]}', b'{"messages": ["\xff"]}', ask(n=2):
    assert post(body)[0] == 400
post(ask())"#;
    assert_turns_and_requests(code, 1, 1);
}

#[test]
fn a_400_from_the_server_is_forwarded_and_costs_no_turn() {
    assert_turns_and_requests(
        "assert post(ask(odd=400)) == (400, 'no such thing')\npost(ask())",
        1,
        2,
    );
}

#[test]
fn a_404_for_another_api_is_forwarded_and_costs_no_turn() {
    let code = "post(ask())\nassert post(ask(odd=404), 'messages')[0] == 404\npost(ask())";
    assert_turns_and_requests(code, 2, 3);
}

#[test]
fn only_requests_under_the_size_limit_are_forwarded() {
    let code = r#"
try: assert post(ask("x" * (33 << 20)))[0] == 413
except OSError: pass
assert post(ask("x" * (8 << 20)))[0] == 200"#;
    assert_turns_and_requests(code, 1, 1);
}

cases!(after_a_context_overflow {
    a_shorter_request_continues: ("post(ask())", 1.0, "finished"),
    an_exit_is_a_token_limit: ("sys.exit(1)", 0.0, "token_limit"),
    the_same_request_is_a_token_limit: ("while True: post(ask('long'))", 0.0, "token_limit"),
});

fn after_a_context_overflow(code: &str, reward: f64, stop_reason: &str) {
    let model = Model::new(|request| {
        if request.text.contains("long") {
            Reply::status(400, "prompt is too long")
        } else {
            Said("", None).to(request)
        }
    });
    let overflow =
        "post(ask())\nsolve()\nassert post(ask('long')) == (400, 'prompt is too long')\n";
    let (ran, _project) = run(&format!("{overflow}{code}"), json!({}), &model);
    assert_ends(&ran, "t", json!(reward), json!(stop_reason));
}

#[test]
fn a_rejected_key_stops_the_run_and_never_reaches_the_agent() {
    let model = Model::new(|_| Reply::status(401, format!("bad key {KEY}")));
    let (ran, _project) = run("print(post(ask()), flush=True)", json!({}), &model);
    let ran = ran.exits(2);
    assert_has!(ran.stderr, "check the key");
    assert!(
        !std::fs::read_to_string(ran.episode("t").join("artifacts/agent/stdout.txt"))
            .unwrap()
            .contains(KEY)
    );
}

cases!(a_rejected_first_request_is_a_model_error {
    unsupported_setting: ("temperature is not supported"),
    long_prompt: ("prompt is too long"),
});

fn a_rejected_first_request_is_a_model_error(message: &'static str) {
    let model = Model::new(move |_| Reply::status(400, message));
    let (ran, _project) = run("post(ask())", json!({}), &model);
    assert_ends(&ran.exits(3), "t", json!("model"), Value::Null);
}

/// Solves a task with one Messages call, and returns the output cap of each attempt.
fn caps_sent_to(model: &Model) -> Vec<Value> {
    let code = "assert 'whole' in post(ask(max_tokens=4000), 'messages')[1]\nsolve()";
    assert_solved(&run(code, json!({}), model).0, "t");
    model.requests().iter().map(|request| request.body["max_tokens"].clone()).collect()
}

#[test]
fn on_messages_a_cap_is_halved_until_it_fits() {
    let model = Model::new(|request| match request.body["max_tokens"].as_u64().unwrap() {
        1001.. => Reply::status(400, "input length and `max_tokens` exceed context limit"),
        _ => Said("whole", None).to(request),
    });
    assert_eq!(caps_sent_to(&model), [4000, 2000, 1000]);
}

#[test]
fn on_messages_an_aborted_reply_is_retried_with_the_lowered_cap() {
    let model = Model::new(|request| match request.number {
        0 => Reply::status(400, "input length and `max_tokens` exceed context limit"),
        1 => Reply::status(200, json!({"content": [], "stop_reason": null})),
        _ => Said("whole", None).to(request),
    });
    assert_eq!(caps_sent_to(&model), [4000, 2000, 2000]);
}
