//! The bundled configs and tasks.

use crate::support::*;

fn run(config: &str, arguments: &[&str]) -> Vec<Option<f64>> {
    let project = Project::empty();
    project
        .unirun(&[&["run", "--out", "out", "--config", &bundled(config)], arguments].concat())
        .exits(0)
        .rewards()
}

fn verify_graders(config: &str, arguments: &[&str]) {
    Project::empty()
        .unirun(&[&["verify-grader", "--all", "--config", &bundled(config)], arguments].concat())
        .exits(0);
}

#[track_caller]
fn assert_all_solved(config: &str) {
    let rewards = run(config, &[]);
    assert!(!rewards.is_empty());
    assert_eq!(rewards, vec![Some(1.0); rewards.len()]);
}

#[test]
fn the_demo_scores_one() {
    assert_eq!(run("configs/demo.yaml", &[]), [Some(1.0); 12]);
}

#[test]
fn the_demo_scores_zero_with_no_work() {
    assert_eq!(run("configs/demo.yaml", &["--agent", "noop"]), [Some(0.0); 12]);
}

#[test]
fn the_demo_graders_are_sound() {
    verify_graders("configs/demo.yaml", &["--repeat", "1", "--dataset", &bundled("datasets/demo")]);
}

#[test]
fn the_graders_of_the_example_rows_are_sound() {
    verify_graders(
        "configs/demo.yaml",
        &["--repeat", "1", "--dataset", &bundled("datasets/rows.jsonl")],
    );
}

#[test]
fn the_answers_config_scores_one_with_sound_graders() {
    verify_graders("configs/answers.yaml", &[]);
    assert_all_solved("configs/answers.yaml");
}

#[test]
fn the_hotpotqa_config_scores_one_with_sound_graders() {
    verify_graders("configs/hotpotqa.yaml", &[]);
    assert_all_solved("configs/hotpotqa.yaml");
}

#[test]
fn the_example_rows_run() {
    assert_eq!(
        run("configs/demo.yaml", &["--dataset", &bundled("datasets/rows.jsonl")]),
        [Some(1.0); 3]
    );
}

#[test]
fn the_model_config_runs_a_model() {
    let model = Model::new(|request| match request.turn() {
        0 => Reply::call("shell", r#"{"command": "echo $((6 * 7)) > result.txt"}"#),
        _ => Reply::call("submit", ""),
    });
    let dataset = bundled("datasets/rows.jsonl");
    let arguments = [
        "--base-url",
        &model.url,
        "--model",
        "m",
        "--dataset",
        &dataset,
        "--task",
        "sum",
        "--set",
        "sandbox.provider=[native, local]",
    ];
    assert_eq!(run("configs/model.yaml", &arguments), [Some(1.0)]);
}

#[test]
#[ignore = "needs Docker"]
fn the_docker_config_scores_one() {
    let mirror = format!("sandbox.image_map={}", json!({"from": "python", "to": IMAGE}));
    assert_eq!(run("configs/docker.yaml", &["--set", &mirror]), [Some(1.0); 12]);
}
