//! The `terminus_2` agent.

use super::trajectory::assert_valid;
use super::wire::Said;
use super::*;
use crate::support::model::Request;
use crate::support::project::read_json;

on_providers!([local, native, docker, kubernetes] {
    a_task_is_solved_and_confirmed,
});

fn reply(commands: &[&str], is_complete: bool) -> String {
    let commands = commands.iter().map(|it| json!({"keystrokes": it, "duration": 0.2}));
    json!({"analysis": "seen", "plan": "next", "commands": Value::from_iter(commands), "task_complete": is_complete})
        .to_string()
}

fn last_message(request: &Request) -> &str {
    request.messages().last().unwrap()["content"].as_str().unwrap()
}

/// Writes the answer, waits until that has happened, and then claims completion.
fn solve(request: &Request) -> String {
    if request.text.contains("<solved>") {
        return reply(&[], true);
    }
    let has_typed = request.text.contains("42 > answer");
    reply(&[if has_typed { "" } else { "echo 42 > answer; printf '<%s>\\n' solved\n" }], false)
}

fn run_on(provider: Provider, agent: Value, model: &Model) -> (RunOutput, Project) {
    let config = json!({"agent": with(json!({"name": "terminus_2"}), agent), "max_turns": 200});
    let row = with(task("t", json!([])), json!({"prompt": "Write the answer."}));
    let project = Project::new(provider, config, &[row]);
    (project.run_with(model, &[]), project)
}

fn run(model: &Model) -> (RunOutput, Project) {
    run_on(Provider::Local, json!({}), model)
}

/// Gives these replies, and then solves the task.
fn solving_after(replies: Vec<String>) -> Model {
    Model::new(move |it| Reply::text(&replies.get(it.number).cloned().unwrap_or_else(|| solve(it))))
}

fn a_task_is_solved_and_confirmed(provider: Provider) {
    let model = solving_after(Vec::new());
    assert_solved(&run_on(provider, json!({}), &model).0, "t");
    let requests = model.requests();
    assert_eq!((requests[0].messages().len(), requests[0].body.get("tools")), (1, None));
    assert_has!(
        requests[0].prompt(),
        "\"keystrokes\"",
        "Write the answer.",
        "The terminal's screen:"
    );
    assert_has!(last_message(requests.last().unwrap()), "To confirm");
}

cases!(it_works_on_each_api { responses: ("responses"), messages: ("messages") });

fn it_works_on_each_api(api: &str) {
    let model = Model::new(|request| Said(&solve(request), None).to(request));
    assert_solved(&run_on(Provider::Local, json!({"model": {"api": api}}), &model).0, "t");
}

#[test]
fn completion_must_be_claimed_twice_in_a_row() {
    let claims = [true, false, true, true].map(|is_complete| reply(&[], is_complete));
    let model = solving_after(claims.into());
    assert_ends(&run(&model).0, "t", json!(0.0), json!("finished"));
    assert_eq!(model.requests().len(), 4);
}

#[test]
fn an_unreadable_reply_runs_nothing_and_a_sloppy_one_is_warned() {
    let unreadable = r#"{"commands": [{"keystrokes": "exit\n"}]}"#;
    let model = solving_after(vec![unreadable.into(), format!("Sure! {}", reply(&[], false))]);
    let (ran, _project) = run(&model);
    assert_solved(&ran, "t");
    assert_has!(last_message(&model.requests()[1]), "nothing ran", "`analysis` is missing");
    assert_has!(last_message(&model.requests()[2]), "text before the JSON object");
    assert_eq!(ran.result("t")["agent_info"]["errors"], 1);
}

#[test]
fn a_reply_that_is_cut_off_runs_nothing() {
    let model = Model::new(|request| match request.number {
        0 => Reply::message(json!({"content": reply(&["exit\n"], false)}), "length"),
        _ => Reply::text(&solve(request)),
    });
    assert_solved(&run(&model).0, "t");
    assert_has!(last_message(&model.requests()[1]), "cut off");
}

#[test]
fn long_output_is_limited_to_ten_thousand_bytes() {
    let model = solving_after(vec![reply(&["seq 9000\n"], false)]);
    assert_solved(&run(&model).0, "t");
    let requests = model.requests();
    assert!(requests[1..].iter().all(|request| last_message(request).len() < 10_300));
    assert_has!(requests.last().unwrap().text, "\\n1\\n2\\n", "\\n9000\\n", "bytes dropped");
}

#[test]
fn the_episode_ends_with_its_shell() {
    let model = Model::new(|_| Reply::text(&reply(&["echo 42 > answer; exit 3\n"], false)));
    let (ran, _project) = run(&model);
    assert_solved(&ran, "t");
    assert_eq!(ran.result("t")["agent_info"]["shell_exit_code"], 3);
}

#[test]
fn a_wait_ends_at_the_timeout() {
    let model = Model::new(|_| Reply::text(&reply(&["", ""], true).replace("0.2", "60")));
    let config = json!({"agent": "terminus_2", "timeout": 2});
    let project = Project::new(Provider::Local, config, &[task("t", json!([]))]);
    assert_ends(&project.run_with(&model, &[]), "t", json!(0.0), json!("timeout"));
}

fn with_usage(text: &str, tokens: u64) -> Reply {
    let choice = json!({"message": {"content": text}, "finish_reason": "stop"});
    let usage = json!({"prompt_tokens": tokens, "completion_tokens": 10});
    Reply::status(200, json!({"choices": [choice], "usage": usage}))
}

fn context_error() -> Reply {
    let error = json!({"code": "context_length_exceeded", "message": "maximum context length"});
    Reply::status(400, json!({"error": error}))
}

/// Answers the three calls of a summary.
fn summarize(request: &Request) -> Option<Reply> {
    let answers =
        [("Write those notes", "NOTES"), ("five or more", "QUESTIONS"), ("each fully", "ANSWERS")];
    let found = answers.iter().find(|(asked, _)| last_message(request).contains(asked));
    found.map(|(_, answer)| Reply::text(answer))
}

/// The server lists a context of 8,192 tokens, and the second reply nearly fills it.
fn filling_model() -> Model {
    Model::new(|request| match request.number {
        0 => Reply::text(&reply(&["# first\n"], false)),
        1 => with_usage(&reply(&["# second\n"], false), 7000),
        _ => summarize(request).unwrap_or_else(|| Reply::text(&solve(request))),
    })
}

#[test]
fn a_nearly_full_context_is_summarized_in_three_calls() {
    let model = filling_model();
    let (ran, _project) = run(&model);
    assert_solved(&ran, "t");
    let [_, _, summary, questions, answers, next, ..] = &model.requests()[..] else { panic!() };
    assert_eq!([summary, questions, answers, next].map(|it| it.messages().len()), [3, 1, 5, 3]);
    assert_has!(questions.prompt(), "Write the answer.", "NOTES");
    assert_has!(last_message(answers), "QUESTIONS");
    assert_has!(next.prompt(), "\"keystrokes\"", "NOTES");
    assert_has!(last_message(next), "ANSWERS");
    assert_eq!(ran.result("t")["agent_info"]["summaries"], 1);
}

#[test]
fn max_total_tokens_is_the_context_size() {
    let agent = json!({"model": {"max_total_tokens": 7005}});
    assert_solved(&run_on(Provider::Local, agent, &filling_model()).0, "t");
}

fn overflowing_once() -> Model {
    Model::new(|request| match request.number {
        0 => Reply::text(&reply(&[], false)),
        1 => context_error(),
        _ => summarize(request).unwrap_or_else(|| Reply::text(&solve(request))),
    })
}

#[test]
fn a_context_error_is_followed_by_a_summary() {
    let (ran, _project) = run(&overflowing_once());
    assert_solved(&ran, "t");
    assert_eq!(ran.result("t")["agent_info"]["summaries"], 1);
}

#[test]
fn without_summaries_a_context_error_ends_the_episode() {
    let (ran, _project) =
        run_on(Provider::Local, json!({"enable_summarize": false}), &overflowing_once());
    assert_ends(&ran, "t", json!(0.0), json!("token_limit"));
}

#[test]
fn a_summary_that_the_server_rejects_is_done_without() {
    let model = Model::new(|request| match request.number {
        0 => with_usage(&reply(&[], false), 7000),
        _ if request.text.contains("NOTES") => Reply::status(400, "filtered"),
        _ => summarize(request).unwrap_or_else(|| Reply::text(&solve(request))),
    });
    assert_solved(&run(&model).0, "t");
    assert_has!(model.requests().last().unwrap().text, "were dropped");
}

#[test]
fn a_context_that_stays_full_is_scored() {
    let model = Model::new(|request| match request.number {
        0 => Reply::text(&reply(&[], false)),
        _ => context_error(),
    });
    assert_ends(&run(&model).0, "t", json!(0.0), json!("token_limit"));
}

#[test]
fn the_trajectory_has_commands_as_calls_and_one_result_for_each_batch() {
    let replies = vec!["prose".into(), reply(&["a\n", "b\n"], false), reply(&[], true)];
    let (ran, _project) = run(&solving_after([replies, vec![reply(&["c\n"], true)]].concat()));
    let trajectory = read_json(&ran.episode("t").join("trajectory.json"));
    let steps = trajectory["steps"].as_array().unwrap();
    let outline = steps.iter().map(|step| {
        let calls = step["tool_calls"].as_array().into_iter().flatten();
        let results = step["observation"]["results"].as_array().map(Vec::len);
        json!([
            step["source"],
            Value::from_iter(calls.map(|it| it["function_name"].clone())),
            results
        ])
    });
    let expected = json!([
        ["user", [], null],
        ["agent", [], 1],
        ["agent", ["bash_command", "bash_command"], 1],
        ["agent", ["mark_task_complete"], 1],
        ["agent", ["bash_command", "mark_task_complete"], 1],
    ]);
    assert_eq!(Value::from_iter(outline), expected);
    assert_eq!(steps[2]["message"], "Analysis: seen\nPlan: next");
    assert_eq!(
        steps[2]["tool_calls"][1]["arguments"],
        json!({"keystrokes": "b\n", "duration": 0.2})
    );
}

#[test]
#[ignore = "needs Harbor"]
fn harbor_accepts_a_trajectory_with_a_summary() {
    assert_valid(&run(&filling_model()).0);
}
