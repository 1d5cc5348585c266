//! What particular providers and gateways send, and need to be sent.

use super::wire::{Said, run_and_finish, solver};
use super::*;

fn project(settings: Value) -> Project {
    Project::new(Provider::Local, json!({"agent": {"model": settings}}), &[task("t", json!([]))])
}

#[test]
fn a_filtered_reply_is_retried_and_then_a_model_error() {
    let model =
        Model::new(|_| Reply::status(200, json!({"content": [], "stop_reason": "refusal"})));
    let project = project(json!({"api": "messages", "max_retries": 1}));
    assert_ends(&project.run_with(&model, &[]), "t", json!("model"), Value::Null);
    assert_eq!(model.requests().len(), 2);
}

cases!(a_reply_that_stops_in_its_reasoning_is_retried_once {
    messages_recovers: ("messages", 1, 1.0, 2),
    messages_stops_again: ("messages", 2, 0.0, 1),
    responses_recovers: ("responses", 1, 1.0, 2),
    responses_stops_again: ("responses", 2, 0.0, 1),
});

fn a_reply_that_stops_in_its_reasoning_is_retried_once(
    api: &str,
    empty_replies: usize,
    reward: f64,
    turns: u32,
) {
    let model = Model::new(move |request| {
        if request.number < empty_replies {
            return Said("", None).to(request);
        }
        run_and_finish(request, "echo 42 > answer")
    });
    let project = project(json!({"api": api}));
    let ran = project.run_with(&model, &[]);
    assert_ends(&ran, "t", json!(reward), json!("finished"));
    assert_eq!(ran.result("t")["turns"], turns);
}

#[test]
fn a_malformed_call_in_the_finish_reason_is_the_models_failure() {
    let reason = "function_call_filter: MALFORMED_FUNCTION_CALL";
    let model = Model::new(move |_| Reply::message(json!({"content": null}), reason));
    assert_ends(&project(json!({})).run_with(&model, &[]), "t", json!(0.0), json!("failed"));
    assert_eq!(model.requests().len(), 1);
}

#[test]
fn a_model_that_needs_the_responses_api_stops_the_run_with_advice() {
    let model = Model::new(|_| Reply::status(400, "To use function tools, use /v1/responses."));
    let project = project(json!({}));
    let ran = project.run_with(&model, &[]).exits(2);
    assert_has!(ran.stderr, "--set agent.model.api=responses");
    assert_eq!((ran.results().len(), model.requests().len()), (0, 1));
}

cases!(cache_markers_over_chat {
    are_set_for_claude: ("anthropic/Claude-x", Value::Null, &[0, 3]),
    can_be_turned_off: ("anthropic/Claude-x", json!(false), &[]),
    are_not_set_for_other_models: ("other", Value::Null, &[]),
});

fn cache_markers_over_chat(name: &str, caching: Value, marked: &[usize]) {
    let prompt =
        json!([{"role": "system", "content": "Be brief."}, {"role": "user", "content": "Go."}]);
    let model = solver();
    let project = project(json!({"prompt_caching": caching}));
    project.write_rows(&[with(task("t", json!([])), json!({"prompt": prompt}))]);
    let mut command = project.run_command(None, &["--base-url", &model.url, "--model", name]);
    assert_solved(&project.ran(command.output().unwrap()), "t");
    let last = &model.requests()[1];
    let is_marked =
        |at: &usize| last.messages()[*at]["content"][0]["cache_control"]["type"] == "ephemeral";
    assert_eq!((0..4).filter(is_marked).collect::<Vec<_>>(), marked);
}

#[test]
fn secrets_in_the_base_url_are_sent_but_never_stored() {
    let model = Model::new(|request| {
        let quoted =
            format!("{} {:?} qu/ery-secret", request.path, request.headers["authorization"]);
        match request.number {
            0 => Reply::status(200, json!({"error": {"message": quoted}})),
            1 => run_and_finish(request, "true"),
            _ => Reply::status(500, quoted),
        }
    });
    let url = model.url.replace("//", "//me:pass%40word@") + "?key=qu%2Fery-secret&k=zqx";
    let project = project(json!({"max_retries": 1}));
    let mut command = project.run_command(None, &["--base-url", &url, "--model", "m"]);
    let ran = project.ran(command.output().unwrap()).exits(3);
    assert_has!(ran.result("t")["error"], "chat/completions?key=[key]&[key]");
    let (request, login) = (&model.requests()[0], "bWU6cGFzc0B3b3Jk");
    assert_eq!(request.path, "chat/completions?key=qu%2Fery-secret&k=zqx");
    assert_eq!(request.headers["authorization"], format!("Basic {login}"));
    for secret in ["ery-secret", "k=zqx", "pass%40word", "pass@word", login] {
        let found = std::process::Command::new("grep").args(["-rl", secret]).arg(&ran.out).output();
        assert_eq!(String::from_utf8_lossy(&found.unwrap().stdout), "");
        assert!(!ran.stdout.contains(secret) && !ran.stderr.contains(secret));
    }
}

fn tool_call_as_text_flag(text: &'static str) -> Value {
    let model = Model::new(move |_| Reply::text(text));
    project(json!({})).run_with(&model, &[]).result("t")["agent_info"]["tool_call_as_text"].clone()
}

#[test]
fn a_tool_call_left_in_the_text_is_flagged() {
    assert_eq!(tool_call_as_text_flag("<tool_call>{}</tool_call>"), true);
}

#[test]
fn plain_text_is_not_flagged_as_a_tool_call() {
    assert_eq!(tool_call_as_text_flag("Done."), Value::Null);
}
