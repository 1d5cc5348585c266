//! Stored episodes, repeated with no model.

use super::wire::{Said, run_and_finish};
use super::*;

fn replay(project: &Project, agent: Value, more: &[&str]) -> RunOutput {
    let set = format!("agent={}", with(json!({"name": "replay", "from": "out"}), agent));
    let out = uuid::Uuid::new_v4().to_string();
    let arguments = [&["run", "--config=config.yaml", "--out", &out, "--set", &set], more].concat();
    RunOutput { out: project.path(&out), ..project.unirun(&arguments) }
}

#[test]
fn each_sample_gets_its_own_replies_on_the_api_that_they_came_by() {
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

    let again = replay(&project, json!({}), &[]).exits(0);
    assert_eq!(
        (again.rewards(), &again.summary()["usage"]),
        (first.rewards(), &first.summary()["usage"])
    );
    let requests = |ran: &RunOutput| {
        let trace = unirun::model::trace::read(&ran.episode("t").join("trace.jsonl")).unwrap();
        trace.last().unwrap().unwrap().request
    };
    assert_eq!(requests(&again), requests(&first));
    let one = replay(&project, json!({"from": "out/episodes/t/1"}), &[]).exits(0);
    assert_eq!(one.rewards(), [first.rewards()[1]; 2]);
    assert_eq!(replay(&project, json!({}), &["--samples=3"]).exits(3).rewards()[2], None);
    assert_has!(
        replay(&project, json!({"from": "attempts"}), &[]).exits(2).stderr,
        "neither a run"
    );
}

#[test]
fn a_program_is_replayed_if_it_is_named_and_may_not_ask_for_more() {
    let agent = |code| program("t", code)["agent"].clone();
    let once = agent("assert 'hello' in post(ask(stream=True))[1]; solve()");
    let project = Project::new(Provider::Local, json!({"agent": once}), &[task("t", json!([]))]);
    project.run_with(&Model::new(|request| Said("hello", None).to(request)), &[]).exits(0);

    assert_has!(replay(&project, json!({}), &[]).exits(2).stderr, "give the `command` block");
    assert_solved(&replay(&project, json!({"agent": once}), &[]).exits(0), "t");
    let greedy =
        replay(&project, json!({"agent": agent("post(ask()); post(ask())")}), &[]).exits(3);
    assert_has!(greedy.result("t")["error"], "no further reply");
}
