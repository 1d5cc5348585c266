use super::{column, joined_sequence, json_lines, obey_with_ids, with_ids};
use crate::support::*;

fn exported(project: &Project, arguments: &[&str]) -> Vec<Value> {
    json_lines(&project.unirun(&[&["export", "out"], arguments].concat()).exits(0).stdout)
}

fn sequence_of(line: &Value) -> Value {
    let keys = ["prompt_ids", "response_ids", "response_mask", "response_logprobs"];
    keys.into_iter().map(|key| (key, line[key].clone())).collect()
}

fn project_of(steps: Value) -> Project {
    let config = json!({"agent": {"model": {"token_ids": true}}});
    Project::new(Provider::Local, config, &[task("a", steps)])
}

#[test]
fn a_prompt_that_does_not_extend_the_last_turn_starts_a_new_sequence() {
    let project = project_of(json!(["true", "echo 42 > answer"]));
    // The text that was sampled as 3 and 4 comes back in the next prompt as 34.
    let model = Model::new(|request| match request.turn() {
        0 => with_ids(request.obey(), &[1, 2], &[3, 4]),
        1 => with_ids(request.obey(), &[1, 2, 34, 5], &[6]),
        _ => with_ids(request.obey(), &[1, 2, 34, 5, 6, 7], &[8]),
    });
    project.run_with(&model, &[]).exits(0);
    assert_eq!(model.requests()[0].body["return_token_ids"], true);
    let lines = exported(&project, &[]);
    assert_eq!(column(&lines, "prompt_ids"), json!([[1, 2], [1, 2, 34, 5]]));
    assert_eq!(column(&lines, "response_ids"), json!([[3, 4], [6, 7, 8]]));
    assert_eq!(column(&lines, "response_mask"), json!([[1, 1], [1, 0, 1]]));
    assert_eq!(column(&lines, "response_logprobs"), json!([[-3.0, -4.0], [-6.0, 0.0, -8.0]]));
    assert_eq!(column(&lines, "sequence_index"), json!([0, 1]));
    assert_eq!(column(&lines, "reward"), json!([1.0, 1.0]));
}

#[test]
fn tokens_of_an_attempt_that_the_server_aborted_are_left_out() {
    let project = project_of(json!(["true"]));
    let model = Model::new(|request| match request.number {
        0 => with_ids(Reply::message(json!({"content": "par"}), "abort"), &[1, 2], &[9]),
        _ => obey_with_ids(request),
    });
    project.run_with(&model, &[]).exits(0);
    let lines = exported(&project, &[]);
    assert_eq!(lines.iter().map(sequence_of).collect::<Vec<_>>(), [joined_sequence()]);
}

/// Task `a` gets 1, 0, an error and 0.5, and task `b` four times 1.
fn run_two_groups() -> Project {
    let project = Project::local(&[task("a", json!([])), task("b", json!([]))]);
    let episodes = std::sync::atomic::AtomicUsize::new(0);
    let model = Model::new(move |request| {
        if request.turn() > 0 {
            return with_ids(Reply::text("done"), &[1, 2, 3], &[4]);
        }
        let episode = episodes.fetch_add(1, std::sync::atomic::Ordering::Relaxed);
        let answer = match episode {
            1 => 0,
            2 => return Reply::status(422, "no"),
            3 => 41,
            _ => 42,
        };
        let call = json!({"command": format!("echo {answer} > answer")}).to_string();
        with_ids(Reply::call("shell", &call), &[1], &[2])
    });
    let in_order = ["--samples", "4", "--concurrency", "1", "--spare-sandboxes", "0"];
    project.run_with(&model, &in_order).exits(3);
    project
}

#[test]
fn advantages_are_relative_to_the_scored_samples_of_a_task() {
    let project = run_two_groups();
    let lines = exported(&project, &[]);
    assert_eq!(column(&lines, "sample_index"), json!([0, 1, 3, 0, 1, 2, 3]));
    assert_eq!(column(&lines, "group_size"), json!([3, 3, 3, 4, 4, 4, 4]));
    let unit = 1.5f64.sqrt();
    for (line, expected) in lines.iter().zip([unit, -unit, 0.0, 0.0, 0.0, 0.0, 0.0]) {
        assert!((line["advantage"].as_f64().unwrap() - expected).abs() < 1e-12, "{line}");
    }
}

#[test]
fn a_run_that_is_named_twice_is_exported_once() {
    let project = run_two_groups();
    assert_eq!(exported(&project, &["."]), exported(&project, &[]));
}

#[test]
fn filtered_episodes_still_count_in_centered_advantages() {
    let project = run_two_groups();

    let chosen = ["--advantage", "centered", "--skip-zero-variance", "--min-reward", "0.5"];
    assert_eq!(column(&exported(&project, &chosen), "advantage"), json!([0.5, 0.0]));
}

#[test]
fn out_writes_the_lines_to_a_file_and_reports_the_counts() {
    let project = run_two_groups();
    let lines = exported(&project, &[]);
    let ran = project.unirun(&["export", "out", "--out", "all.jsonl"]).exits(0);
    assert_has!(ran.stderr, "7 lines of 7 episodes", "1 episode that ended in an error");
    assert_eq!(json_lines(&std::fs::read_to_string(project.path("all.jsonl")).unwrap()), lines);
}

#[test]
fn chat_transcripts_are_filtered_by_reward() {
    let project = run_two_groups();
    let lines = exported(&project, &["--format", "chat", "--min-reward", "1"]);
    assert_eq!(column(&lines, "task_id"), json!(["a", "b", "b", "b", "b"]));
    let messages = lines[0]["messages"].as_array().unwrap();
    assert_eq!(column(messages, "role"), json!(["user", "assistant", "tool", "assistant"]));
    assert_has!(messages[1]["tool_calls"][0]["function"]["arguments"], "echo 42");
    assert_eq!(messages[3]["content"], "done");
    assert_has!(lines[0]["tools"], "shell");
}

#[test]
fn an_empty_export_fails() {
    let project = run_two_groups();
    let none = project.unirun(&["export", "out", "--format", "chat", "--min-reward", "2"]).exits(1);
    assert_has!(none.stderr, "nothing was exported");
}

#[test]
fn a_rewritten_history_is_another_transcript_on_any_api() {
    let project = project_of(json!([]));
    let trace = project.run(&[]).exits(0).episode("a").join("trace.jsonl");
    let ask = |text: &str| json!({"role": "user", "content": text});
    let call = json!({"type": "tool_use", "id": "c", "name": "ls", "input": {}});
    let result =
        json!([{"type": "tool_result", "tool_use_id": "c", "content": "x", "cache_control": {}}]);
    let (called, answered) = (
        json!({"role": "assistant", "content": [call]}),
        json!({"role": "user", "content": result}),
    );
    let done = json!({"type": "text", "text": "done"});
    let exchanges = [
        (json!([ask("first")]), &call),
        (json!([ask("aside")]), &done),
        (json!([ask("first"), called, answered]), &done),
    ]
    .map(|(messages, block)| {
        let tools = json!([{"name": "ls", "description": "Lists", "input_schema": {"type": "object"}}]);
        let request = json!({"system": "Be brief.", "tools": tools, "messages": messages});
        let response = json!({"role": "assistant", "content": [block], "stop_reason": "end_turn"});
        let exchange = json!({
            "turn": 1, "path": "messages", "seconds": 0, "status": 200, "response": response.to_string(),
            "request": {"prefix": 0, "text": request.to_string(), "suffix": 0},
        });
        format!("{exchange}\n")
    });
    std::fs::write(trace, exchanges.concat()).unwrap();

    let lines = exported(&project, &["--format", "chat"]);
    let system = json!({"role": "system", "content": "Be brief."});
    let call =
        json!({"id": "c", "type": "function", "function": {"name": "ls", "arguments": "{}"}});
    let done = json!({"role": "assistant", "content": "done"});
    let first = json!([
        system,
        ask("first"),
        {"role": "assistant", "content": "", "tool_calls": [call]},
        {"role": "tool", "content": "x", "tool_call_id": "c"},
        done,
    ]);
    assert_eq!(column(&lines, "messages"), json!([first, [system, ask("aside"), done]]));
    assert_eq!(lines[0]["tools"][0]["function"]["parameters"], json!({"type": "object"}));
}

/// Only the task `whole` has token ids for every reply.
fn run_with_unusable_episodes() -> Project {
    let rows = ["whole", "partial", "lost"].map(|id| task(id, json!([format!("echo {id}")])));
    let project = Project::local(&rows);
    let model = Model::new(|request| {
        let lacks_ids = request.prompt().contains("partial") && request.turn() == 1;
        if lacks_ids { request.obey() } else { obey_with_ids(request) }
    });
    let run = project.run_with(&model, &[]).exits(0);
    std::fs::remove_file(run.episode("lost").join("trace.jsonl")).unwrap();
    project
}

#[test]
fn episodes_without_usable_ids_fail_the_export() {
    let project = run_with_unusable_episodes();
    let ran = project.unirun(&["export", "out"]).exits(1);
    assert_eq!(column(&json_lines(&ran.stdout), "task_id"), json!(["whole"]));
    assert_has!(
        ran.stderr,
        "2 scored episodes",
        "partial/0/trace.jsonl: reply 2: the response has no prompt ids"
    );
}

#[test]
fn skip_unusable_only_warns_about_episodes_without_ids() {
    let project = run_with_unusable_episodes();
    let accepted = project.unirun(&["export", "out", "--skip-unusable"]).exits(0);
    assert_has!(accepted.stderr, "2 scored episodes", "every advantage is 0");
}

#[test]
fn a_directory_with_no_run_is_rejected_before_the_output_is_opened() {
    let project = Project::local(&[]);
    project.write("kept.jsonl", "kept");
    let ran = project.unirun(&["export", ".", "--out", "kept.jsonl"]).exits(2);
    assert_has!(ran.stderr, "is not a run directory");
    assert_eq!(std::fs::read(project.path("kept.jsonl")).unwrap(), b"kept");
}

#[test]
fn a_missing_directory_is_rejected() {
    let ran = Project::empty().unirun(&["export", "missing"]).exits(2);
    assert_has!(ran.stderr, "can't read missing");
}
