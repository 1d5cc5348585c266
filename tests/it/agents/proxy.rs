//! What passes through the proxy, and what an agent's end means.

use super::wire::{Said, event};
use super::*;
use crate::support::project::KEY;
use futures_util::FutureExt;
use std::time::Duration;

fn talker() -> Model {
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
assert post(ask(), headers={"Authorization": "Bearer wrong"})[0] == 401
assert post(ask(), "../files")[0] == 404
solve()"#;
    let model = talker();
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
    let trace = unirun::model::trace::read(&ran.episode("t").join("trace.jsonl")).unwrap();
    assert!(trace.map(|it| it.unwrap().request).eq(requests.into_iter().map(|it| it.text)));
}

#[test]
fn the_operators_settings_win_and_the_server_does_not_go_online() {
    let code = r#"
tools = [{"type": "web_search"}, {"type": "function", "function": {"name": "f"}}]
status, text = post(ask(temperature=1, max_tokens=900, tools=tools, models=["big"], stream=True))
post(ask(thinking={"type": "enabled", "budget_tokens": 9}, output_config={"format": 1}), "messages")
assert "hello" in text and text.endswith("data: [DONE]\n\n"), text
solve()"#;
    let model = talker();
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

#[test]
fn a_spent_budget_ends_the_agent_and_its_work_is_graded() {
    let endless = "solve()\nwhile True: post(ask(str(time.time())))";
    let at_once = "import threading\nsolve()\nfor _ in range(20): threading.Thread(target=post, args=[ask()]).start()\ntime.sleep(600)";
    for (code, limit, reason) in [
        (endless, json!({"max_turns": 3}), "max_turns"),
        (at_once, json!({"max_turns": 3}), "max_turns"),
        (endless, json!({"agent": {"model": {"max_total_tokens": 105}}}), "token_limit"),
        ("solve()\npost(ask())\ntime.sleep(600)", json!({"timeout": 8}), "timeout"),
    ] {
        let model = talker();
        let (ran, _project) = run(code, limit, &model);
        assert_ends(&ran, "t", json!(0.0), json!(reason));
        assert_eq!(ran.result("t")["info"]["grader_reward"], 1.0);
        assert_eq!(model.requests().len(), if reason == "max_turns" { 3 } else { 1 });
    }
}

#[test]
fn an_outage_is_an_error_whatever_the_agent_makes_of_it() {
    let shrug =
        "solve()\npost(ask('first'))\ntry: post(ask(stream=True))\nexcept Exception: pass\n";
    let impatient = "import socket\nsocket.setdefaulttimeout(1)\n";
    let error_event =
        || Reply::status(200, first_chunk() + &event(json!({"error": {"message": "gone"}})));
    let outages: [(String, fn() -> Reply); 12] = [
        (shrug.into(), || Reply::status(422, "Budget has been exceeded!")),
        (shrug.into(), || Reply::status(400, json!({"error": {"code": "invalid_prompt"}}))),
        (shrug.into(), || Reply::status(413, json!({"error": {"code": "rate_limit_exceeded"}}))),
        (shrug.into(), || Reply::status(503, "down")),
        (format!("{impatient}{shrug}"), Reply::never),
        (shrug.into(), || Reply::status(400, "Your credit balance is too low")),
        (shrug.into(), || Reply::status(403, "blocked")),
        (shrug.into(), || Reply::status(404, "the deployment is gone")),
        (shrug.into(), cut_stream),
        (shrug.into(), error_event),
        (format!("{shrug}post(ask('first'))"), cut_stream),
        (format!("while True:\n {}", shrug.replace('\n', "\n ")), cut_stream),
    ];
    for (code, outage) in outages {
        let model = Model::new(move |request| match request.text.contains("first") {
            true => Said("", None).to(request),
            false => outage(),
        });
        let settings = json!({"agent": {"model": {"max_retries": 1, "request_timeout": 3}}});
        let (ran, _project) = run(&code, settings, &model);
        assert_ends(&ran.exits(3), "t", json!("model"), Value::Null);
    }
}

#[test]
fn an_outage_that_passes_costs_no_turn_and_no_time() {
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

#[test]
fn an_agents_bad_request_is_its_own_problem() {
    let model = Model::new(|request| match request.body["odd"].as_u64() {
        Some(status) => Reply::status(status as u16, "no such thing"),
        None => Said("", None).to(request),
    });
    let code = r#"
for body in b"{", b"[]", b'{"messages": 3}', b'{"messages": [{}]}', b'{"messages": ["\xff"]}', ask(n=2):
    assert post(body)[0] == 400
assert post(ask(odd=400)) == (400, "no such thing")
post(ask())
assert post(ask(odd=404), "messages")[0] == 404
try: assert post(ask("x" * (33 << 20)))[0] == 413
except OSError: pass
assert post(ask("x" * (8 << 20)))[0] == 200
solve()"#;
    let (ran, _project) = run(code, json!({}), &model);
    assert_solved(&ran, "t");
    assert_eq!((&ran.result("t")["turns"], model.requests().len()), (&json!(2), 4));
}

#[test]
fn a_full_context_is_told_to_the_agent_once() {
    let model = Model::new(|request| match request.text.contains("long") {
        true => Reply::status(400, "prompt is too long"),
        false => Said("", None).to(request),
    });
    let told = "post(ask())\nsolve()\nassert post(ask('long')) == (400, 'prompt is too long')\n";
    assert_solved(&run(&format!("{told}post(ask())"), json!({}), &model).0, "t");
    for ending in ["sys.exit(1)", "while True: post(ask('long'))"] {
        let (ran, _project) = run(&format!("{told}{ending}"), json!({}), &model);
        assert_ends(&ran, "t", json!(0.0), json!("token_limit"));
    }
}

#[test]
fn a_refused_key_stops_the_run_and_never_reaches_the_agent() {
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

#[test]
fn a_program_whose_first_request_is_refused_gets_no_reward() {
    for refusal in ["temperature is not supported", "prompt is too long"] {
        let model = Model::new(move |_| Reply::status(400, refusal));
        let (ran, _project) = run("post(ask())", json!({}), &model);
        assert_ends(&ran.exits(3), "t", json!("model"), Value::Null);
    }
}

#[test]
fn on_messages_a_cap_is_halved_until_it_fits_and_an_aborted_reply_is_asked_for_again() {
    let model = Model::new(|request| match request.body["max_tokens"].as_u64().unwrap() {
        1001.. => Reply::status(400, "input length and `max_tokens` exceed context limit"),
        _ if request.number == 2 => Reply::status(200, json!({"content": [], "stop_reason": null})),
        _ => Said("whole", None).to(request),
    });
    let code = "assert 'whole' in post(ask(max_tokens=4000), 'messages')[1]\nsolve()";
    assert_solved(&run(code, json!({}), &model).0, "t");
    let caps: Vec<_> = model.requests().iter().map(|it| it.body["max_tokens"].clone()).collect();
    assert_eq!(caps, [4000, 2000, 1000, 1000]);
}
