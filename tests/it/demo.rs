//! The bundled configs and tasks.

use crate::support::*;

fn run(config: &str, arguments: &[&str]) -> Vec<Option<f64>> {
    let project = Project::empty();
    project
        .unirun(&[&["run", "--out", "out", "--config", &bundled(config)], arguments].concat())
        .exits(0)
        .rewards()
}

#[test]
fn the_readmes_demo_scores_one_and_untouched_work_zero() {
    assert_eq!(run("configs/demo.yaml", &[]), [Some(1.0); 12]);
    assert_eq!(run("configs/demo.yaml", &["--agent", "noop"]), [Some(0.0); 12]);
}

#[test]
fn every_bundled_grader_is_sound() {
    for dataset in ["datasets/demo", "datasets/rows.jsonl"].map(bundled) {
        let config = bundled("configs/demo.yaml");
        Project::empty()
            .unirun(&[
                "verify-grader",
                "--all",
                "--repeat",
                "1",
                "--config",
                &config,
                "--dataset",
                &dataset,
            ])
            .exits(0);
    }
    for config in ["configs/answers.yaml", "configs/hotpotqa.yaml"] {
        Project::empty().unirun(&["verify-grader", "--all", "--config", &bundled(config)]).exits(0);
        assert!(run(config, &[]).iter().all(|reward| *reward == Some(1.0)));
    }
}

#[test]
fn the_example_rows_run() {
    assert_eq!(
        run("configs/demo.yaml", &["--dataset", &bundled("datasets/rows.jsonl")]),
        [Some(1.0); 3]
    );
}

#[test]
fn the_model_config_puts_a_model_to_work() {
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
