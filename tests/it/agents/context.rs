//! A full context that the server reports in unknown words, or not at all, and ignored output caps.

use super::*;
use crate::support::model::Request;

fn run(steps: Value, settings: Value, model: &Model) -> (RunOutput, Project) {
    let config = json!({"require_agent_success": false, "agent": {"model": settings}});
    let project = Project::new(Provider::Local, config, &[task("t", steps)]);
    (project.run_with(model, &[]), project)
}

fn with_usage(reply: Reply, prompt_tokens: usize, completion_tokens: u64) -> Reply {
    let usage = json!({"prompt_tokens": prompt_tokens, "completion_tokens": completion_tokens});
    Reply::status(200, with(serde_json::from_str(&reply.body).unwrap(), json!({"usage": usage})))
}

/// A probe for truncation has another first message.
fn obey_or_answer(request: &Request) -> Reply {
    if request.prompt().starts_with('[') { request.obey() } else { Reply::text("OK") }
}

#[test]
fn a_rejection_that_depends_only_on_size_is_an_overflow() {
    let model = Model::new(|request| match request.text.len() {
        ..12_000 => request.obey(),
        _ => Reply::status(400, "输入过长"),
    });
    let (ran, _project) = run(json!(["echo 42 > answer; seq 4000"]), json!({}), &model);
    assert_ends(&ran, "t", json!(1.0), json!("token_limit"));
}

/// Rejects the second request with `message`, after a first prompt of `prompt_tokens`.
fn rejecting_after(prompt_tokens: usize, message: &'static str) -> Model {
    Model::new(move |request| match request.turn() {
        0 => with_usage(request.obey(), prompt_tokens, 10),
        _ => Reply::status(400, message),
    })
}

cases!(a_rejection_near_a_known_context_size_is_an_overflow {
    size_in_the_error: (rejecting_after(4000, "máximo 4,096"), json!({})),
    size_in_the_config: (rejecting_after(4000, "Bad request"), json!({"max_total_tokens": 4096})),
    size_in_the_model_list: (rejecting_after(8100, "Bad request"), json!({})),
});

fn a_rejection_near_a_known_context_size_is_an_overflow(model: Model, settings: Value) {
    let (ran, _project) = run(json!(["echo 42 > answer"]), settings, &model);
    assert_ends(&ran, "t", json!(1.0), json!("token_limit"));
}

#[test]
fn a_rejection_far_below_the_context_size_is_an_error() {
    let model = rejecting_after(1000, "máximo 4,096");
    let (ran, _project) = run(json!(["echo 42 > answer"]), json!({}), &model);
    assert_ends(&ran, "t", json!("model"), Value::Null);
}

/// Drops the oldest messages that don't fit 4096 tokens, as Ollama does, and says nothing.
fn truncating() -> Model {
    Model::new(|request| {
        let sizes = request.messages().iter().rev().map(|it| it.to_string().len() / 3);
        let totals = sizes.scan(0, |total, size| {
            *total += size;
            Some(*total)
        });
        let kept = totals.take_while(|total| *total <= 4096).last().unwrap_or(4096);
        with_usage(obey_or_answer(request), kept, 10)
    })
}

#[test]
fn a_silently_truncated_history_ends_the_episode_with_a_warning() {
    let steps = json!(["echo 42 > answer; seq 1800", "seq 1000", "echo 0 > answer"]);
    let (ran, _project) = run(steps, json!({}), &truncating());
    assert_ends(&ran, "t", json!(1.0), json!("token_limit"));
    assert_eq!(ran.result("t")["agent_info"]["history_truncated"], true);
    assert_has!(ran.stderr, "OLLAMA_CONTEXT_LENGTH");
}

#[test]
fn a_silently_truncated_first_prompt_is_an_error() {
    let (ran, _project) =
        run(json!([format!("# {}", "x".repeat(20_000))]), json!({}), &truncating());
    assert_ends(&ran, "t", json!("model"), Value::Null);
    assert_has!(ran.result("t")["error"], "OLLAMA_CONTEXT_LENGTH");
}

#[test]
fn a_count_that_falls_for_another_reason_is_not_truncation() {
    let model = Model::new(|request| {
        let dropped_reasoning = if request.turn() == 1 { 2000 } else { 0 };
        with_usage(obey_or_answer(request), request.text.len() / 3 + dropped_reasoning, 10)
    });
    assert_solved(&run(json!(["true", "echo 42 > answer"]), json!({}), &model).0, "t");
}

#[test]
fn a_server_that_ignores_max_completion_tokens_gets_max_tokens() {
    let model = Model::new(|request| match request.body["max_tokens"].as_u64() {
        Some(cap) => with_usage(Reply::message(json!({"content": "Let me"}), "length"), 100, cap),
        None => with_usage(request.obey(), 100, 900),
    });
    let (ran, _project) =
        run(json!(["echo 42 > answer"]), json!({"max_tokens_per_turn": 50}), &model);
    assert_ends(&ran, "t", json!(0.0), json!("token_limit"));
    assert_eq!(ran.result("t")["usage"], json!({"input_tokens": 200, "output_tokens": 950}));
    let turns = unirun::internals::read_transcript(&ran.episode("t").join("trace.jsonl")).unwrap();
    assert_eq!(turns.iter().map(|turn| &*turn.reply.text).collect::<Vec<_>>(), ["Let me"]);
}

#[test]
fn a_cap_outside_the_models_range_is_dropped() {
    let model = Model::new(|request| match request.body.get("max_tokens") {
        Some(_) => Reply::status(400, "Invalid value, the valid range of max_tokens is [1, 8192]"),
        None => request.obey(),
    });
    let settings = json!({"max_tokens_field": "max_tokens", "max_total_tokens": 60_000});
    assert_solved(&run(json!(["echo 42 > answer"]), settings, &model).0, "t");
}
