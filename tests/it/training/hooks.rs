//! `examples/trainer_hooks.py`, against a real service.

use super::{column, tool};
use crate::support::Service;
use crate::support::*;

/// Runs a script of this directory in the project, and returns the JSON that it prints.
fn drive(project: &Project, service: &Service, script: &str, arguments: &[&str]) -> Value {
    let mut python = std::process::Command::new(tool("python/bin/python"));
    python.args(["-B", &bundled(&format!("tests/it/training/{script}"))]);
    python.arg(bundled("examples/trainer_hooks.py")).args(arguments).current_dir(project.path(""));
    python.env("UNIRUN", env!("CARGO_BIN_EXE_unirun")).env("UNIRUN_TAG", "step-1");
    python.env("PYTHONPATH", bundled("python"));
    python.env("UNIRUN_URL", service.url()).env("UNIRUN_TOKEN", &service.token);
    project.ran(python.output().unwrap()).exits(0).json()
}

#[test]
#[ignore = "needs AReno"]
fn areno_trains_on_the_sampled_tokens_with_the_reward_of_each_sample() {
    let broken = with(task("broken", json!([])), json!({"grader": grader("#!/bin/sh\nexit 1")}));
    let rows = [with(task("sum", json!([])), json!({"prompt": "Write 6 * 7."})), broken];
    let project = Project::local(&rows);
    let service = Service::start(&project, &["--set=run.dataset=null"]);
    let batch = drive(&project, &service, "drive_areno.py", &[]);
    let rewarded = batch["rewarded"].as_array().unwrap();
    assert_eq!(rewarded.len(), 3);
    for (sample, (reward, said)) in rewarded.iter().zip([(0.0, "0"), (0.5, "41"), (1.0, "42")]) {
        assert_eq!(sample[0], reward);
        assert_has!(sample[1], format!("echo {said} "));
    }
    let sampled = batch["sampled"].as_array().unwrap();
    assert_eq!((&batch["trained_on"], sampled.len()), (&batch["sampled"], 6));

    let exported = project.unirun(&["export", "out/step-1"]).exits(0);
    let first = &super::json_lines(&exported.stdout)[0];
    assert!(sampled.contains(&json!([first["prompt_ids"], first["response_ids"]])));
    assert_eq!(first["response_logprobs"][0], -0.25);
}

#[test]
#[ignore = "needs NumPy"]
fn the_task_runner_posts_its_reward_and_raises_on_an_error() {
    let nested = |id, steps: Value, layer| {
        let task = with(with(task(id, steps), json!({"name": "file_tasks"})), layer);
        json!({"prompt": [{"role": "user", "content": task["prompt"]}], "tools_kwargs": {"task": task}})
    };
    let rows = [
        nested("half", json!(["echo 41 > answer"]), json!({})),
        nested("slow", json!(["true", "true"]), json!({"max_turns": 1})),
        nested("broken", json!([]), json!({"grader": grader("#!/bin/sh\nexit 1")})),
        nested("unheard", json!([]), json!({})),
    ];
    let (project, model) = (Project::local(&rows), Model::obedient());
    // All four are sent at once, which exceeds the capacity and forces retries.
    let service = Service::start(&project, &["--set=run.dataset=null", "--capacity", "2"]);
    let sessions = drive(&project, &service, "drive_uni_agent.py", &[&model.url]);
    let sessions = sessions.as_array().unwrap();
    let posted = json!([
        {"reward_info": {"reward": 0.5, "acc": 0.5, "finished": true}},
        {"reward_info": {"reward": 0.0, "acc": 0.0, "finished": false}},
        null,
        null,
    ]);
    assert_eq!(column(sessions, "posted"), posted);
    assert_eq!(
        sessions[0]["outcome"],
        "TaskResult(reward=0.5, accuracy=0.5, finished=True, extra_info={})"
    );
    assert_has!(sessions[2]["outcome"], "UnirunError", "grader error");
    assert_has!(sessions[3]["outcome"], "HTTPError", "404");
    assert!(project.path("out/step-1/episodes/half.session-half/0/episode.log").exists());
}
