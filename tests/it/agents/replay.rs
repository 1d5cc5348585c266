//! The `replay` agent.

use super::wire::{Said, run_and_finish};
use super::*;

fn replay(project: &Project, agent: Value, more: &[&str]) -> RunOutput {
    let set = format!("agent={}", with(json!({"name": "replay", "from": "out"}), agent));
    let out = uuid::Uuid::new_v4().to_string();
    let arguments = [&["run", "--config=config.yaml", "--out", &out, "--set", &set], more].concat();
    RunOutput { out: project.path(&out), ..project.unirun(&arguments) }
}

/// Runs two samples on the Messages API, which get different rewards.
fn stored_run() -> (RunOutput, Project) {
    let model = Model::new(|request| match request.number {
        0 => Reply::status(500, ""),
        number => run_and_finish(
            request,
            if number < 3 { "echo 42 > answer" } else { "echo 41 > answer" },
        ),
    });
    let config =
        json!({"agent": {"tools": ["stateful_shell"]}, "run": {"samples": 2, "concurrency": 1}});
    let project = Project::new(Provider::Local, config, &[task("t", json!([]))]);
    let first = project.run_with(&model, &["--set=agent.model.api=messages"]).exits(0);
    assert!(first.rewards().contains(&Some(1.0)) && first.rewards().contains(&Some(0.5)));

    (first, project)
}

#[test]
fn each_sample_is_replayed_from_its_own_replies_on_their_api() {
    let (first, project) = stored_run();
    let again = replay(&project, json!({}), &[]).exits(0);
    assert_eq!(
        (again.rewards(), &again.summary()["usage"]),
        (first.rewards(), &first.summary()["usage"])
    );
    let requests = |ran: &RunOutput| {
        let trace = unirun::internals::read_trace(&ran.episode("t").join("trace.jsonl")).unwrap();
        trace.last().unwrap().unwrap().request
    };
    assert_eq!(requests(&again), requests(&first));
}

#[test]
fn one_episode_can_be_replayed_for_every_sample() {
    let (first, project) = stored_run();
    let one = replay(&project, json!({"from": "out/episodes/t/1"}), &[]).exits(0);
    assert_eq!(one.rewards(), [first.rewards()[1]; 2]);
}

#[test]
fn a_sample_that_was_not_stored_is_an_error() {
    let (_, project) = stored_run();
    assert_eq!(replay(&project, json!({}), &["--samples=3"]).exits(3).rewards()[2], None);
}

#[test]
fn a_directory_that_is_not_a_run_is_rejected() {
    let (_, project) = stored_run();
    assert_has!(
        replay(&project, json!({"from": "attempts"}), &[]).exits(2).stderr,
        "neither a run"
    );
}

const ONE_CALL: &str = "assert 'hello' in post(ask(stream=True))[1]; solve()";

fn agent_block(code: &str) -> Value {
    json!({"agent": program("t", code)["agent"]})
}

fn stored_program_run() -> Project {
    let project = Project::new(Provider::Local, agent_block(ONE_CALL), &[task("t", json!([]))]);
    project.run_with(&Model::new(|request| Said("hello", None).to(request)), &[]).exits(0);
    project
}

#[test]
fn a_program_is_not_taken_from_the_stored_run() {
    let ran = replay(&stored_program_run(), json!({}), &[]).exits(2);
    assert_has!(ran.stderr, "give the `command` block");
}

#[test]
fn a_configured_program_is_replayed() {
    let project = stored_program_run();
    assert_solved(&replay(&project, agent_block(ONE_CALL), &[]).exits(0), "t");
}

#[test]
fn a_call_beyond_the_stored_replies_is_an_error() {
    let project = stored_program_run();
    let ran = replay(&project, agent_block("post(ask()); post(ask())"), &[]).exits(3);
    assert_has!(ran.result("t")["error"], "no further reply");
}
