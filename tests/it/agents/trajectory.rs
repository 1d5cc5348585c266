//! `trajectory.json`.

use super::wire::{Said, solver};
use super::*;
use crate::support::project::read_json;
use std::path::PathBuf;

/// Asserts that Harbor's validator accepts each of the run's trajectories.
pub fn assert_valid(ran: &RunOutput) {
    let python = PathBuf::from(std::env::var("UNIRUN_TOOLS").unwrap()).join("harbor/bin/python");
    for result in ran.results() {
        let file = ran.episode(result["task_id"].as_str().unwrap()).join("trajectory.json");
        let mut validator = std::process::Command::new(&python);
        validator.env("HARBOR_TELEMETRY", "off").args(["-m", "harbor.utils.trajectory_validator"]);
        let checked = validator.arg(file).output().unwrap();
        assert!(checked.status.success(), "{}", String::from_utf8_lossy(&checked.stderr));
    }
}

fn steps(ran: &RunOutput, id: &str) -> Vec<Value> {
    read_json(&ran.episode(id).join("trajectory.json"))["steps"].as_array().unwrap().clone()
}

fn run_unusual_episodes(ids: &[&str]) -> (RunOutput, Project) {
    let threads = r#"
def say(*texts):
    roles = ["user", "assistant"] * 9
    post({"messages": [{"role": "system", "content": "s"}] + [{"role": r, "content": t} for r, t in zip(roles, texts)]})
say("a"); say("b"); say("a", "ok", "more"); say("b", "ok", "more"); say("summary", "noted", "on")"#;
    let mut rows = vec![
        task("malformed", json!([["shell", "{\"command\": "], ["no such tool", []]])),
        with(task("idle", json!([])), json!({"agent": "noop"})),
        task("error", json!(["# outage"])),
        program("threads", threads),
    ];
    rows.retain(|row| ids.iter().any(|id| row["id"] == *id));
    let model = Model::new(|request| match request.prompt() {
        "s" => Said("ok", None).to(request),
        prompt if prompt.contains("outage") => Reply::status(418, ""),
        _ => request.obey(),
    });
    let project = Project::local(&rows);
    (
        project.run_with(&model, &["--concurrency=1"]).exits(if ids.contains(&"error") {
            3
        } else {
            0
        }),
        project,
    )
}

cases!(a_call_and_its_result_are_one_step {
    chat: ("chat"),
    responses: ("responses"),
    messages: ("messages"),
});

fn a_call_and_its_result_are_one_step(api: &str) {
    let project = Project::local(&[task("t", json!([]))]);
    let ran = project.run_with(&solver(), &[&format!("--set=agent.model.api={api}")]).exits(0);
    let [asked, called, ended] = &steps(&ran, "t")[..] else { panic!("{api}") };
    assert_eq!(
        [&asked["message"], &called["reasoning_content"], &ended["message"]],
        ["[]", "hm", "Done."]
    );
    assert_has!(called["tool_calls"][0]["arguments"]["command"], "echo 42");
    assert_has!(called["observation"]["results"][0]["content"], "written");
    assert_eq!(called["metrics"]["prompt_tokens"], 100);
}

#[test]
fn malformed_arguments_are_kept_as_text() {
    let (ran, _project) = run_unusual_episodes(&["malformed"]);
    assert_eq!(
        steps(&ran, "malformed")[1]["tool_calls"][0]["extra"]["raw_arguments"],
        "{\"command\": "
    );
}

#[test]
fn an_episode_with_no_model_call_has_the_prompt() {
    let (ran, _project) = run_unusual_episodes(&["idle"]);
    assert_eq!(steps(&ran, "idle")[0]["message"], "[]");
}

#[test]
fn an_episode_that_ends_in_an_error_has_the_prompt() {
    let (ran, _project) = run_unusual_episodes(&["error"]);
    assert_has!(steps(&ran, "error")[0]["message"], "outage");
}

#[test]
fn interleaved_conversations_have_each_message_once() {
    let (ran, _project) = run_unusual_episodes(&["threads"]);
    let said: Vec<_> = steps(&ran, "threads").iter().map(|it| it["message"].clone()).collect();
    assert_eq!(
        said,
        "s a ok b ok more ok more ok summary noted on ok".split(' ').collect::<Vec<_>>()
    );
}

#[test]
#[ignore = "needs Harbor"]
fn harbor_accepts_the_trajectories_of_unusual_episodes() {
    assert_valid(&run_unusual_episodes(&["malformed", "idle", "error", "threads"]).0);
}
