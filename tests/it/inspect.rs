//! `inspect-dataset`.

use crate::support::*;
use proptest::prelude::*;
use proptest::sample::subsequence;
use proptest::test_runner::{RngSeed, TestRunner};
use unirun::internals::{Config, Flags, normalise_row};

fn inspect(project: &Project, arguments: &[&str]) -> RunOutput {
    project.unirun(&[&["inspect-dataset", "--config", "config.yaml"], arguments].concat())
}

/// Two valid rows, a duplicate id, and 30 rows with a misspelled key.
fn project_with_bad_rows() -> Project {
    let good = |id, more| with(task(id, json!([])), more);
    let mut rows = vec![
        good("a", json!({"max_turns": 4, "sandbox": {"image": "x"}})),
        good("b", json!({"prompt": "héllo", "timeout": 60, "agent": "noop"})),
        good("a", json!({})),
    ];
    rows.extend(std::iter::repeat_n(json!({"promt": "\u{1b}[2J"}), 30));
    Project::new(Provider::Local, json!({"max_turns": 9}), &rows)
}

#[test]
fn every_bad_row_is_listed() {
    let project = project_with_bad_rows();
    let found = inspect(&project, &["--json"]).exits(2).json();
    let bad_rows = found["bad_rows"].as_array().unwrap();
    let at_line = |line: u64| bad_rows.iter().find(|row| row["line"] == line).unwrap();
    assert_eq!(bad_rows.len(), 31);
    assert!(bad_rows.is_sorted_by_key(|row| row["line"].as_u64()));
    assert_has!(at_line(3)["problem"], "the id `a` is also at rows.jsonl:1");
    assert_eq!(at_line(33)["key"], "promt");
}

#[test]
fn the_valid_rows_are_described() {
    let project = project_with_bad_rows();
    let found = inspect(&project, &["--json"]).exits(2).json();
    let expected = json!({
        "rows": 33, "valid": 2, "invalid": 31, "repeated_ids": 1, "families": {"file_tasks": 2}, "images": {"x": 1},
        "agents": {"noop": 1, "react": 1}, "max_turns": {"min": 4.0, "max": 9.0}, "timeout": {"min": 60.0, "max": 1800.0},
        "prompt_chars": {"min": 2.0, "max": 5.0}, "overrides": {"max_turns": 1},
    });
    for (key, value) in expected.as_object().unwrap() {
        assert_eq!(found[key], *value, "{key}");
    }
}

#[test]
fn skip_invalid_prints_the_description_and_succeeds() {
    let project = project_with_bad_rows();
    assert_has!(
        inspect(&project, &["--skip-invalid"]).exits(0).stdout,
        "rows.jsonl:33: `promt`",
        "33: 2 valid, 31 bad",
        "4 to 9"
    );
}

#[test]
fn inspecting_creates_no_run_or_sandbox_directory() {
    let project = project_with_bad_rows();
    inspect(&project, &["--skip-invalid"]).exits(0);
    assert!(!project.path("runs").exists() && !project.path("attempts").exists());
}

/// Shows a task whose settings come from every layer.
fn show_layered_task() -> RunOutput {
    let config = json!({
        "max_turns": 9, "timeout": 9, "sandbox": {"image_map": {"from": "x", "to": "mirror/x"}},
        "agent": {"action_timeout": 9, "model": {"api_key": "sk-secret", "base_url": "http://me:sk-secret@localhost:1/v1", "model_name": "m"}},
    });
    let project = Project::new(
        Provider::Local,
        config,
        &[with(
            task("t", json!([])),
            json!({"agent": {"max_steps": 4}, "sandbox": {"image": "x:1"}}),
        )],
    );
    inspect(&project, &["--show", "t", "--json", "--set", "agent.run_timeout=5", "--agent", "noop"])
        .exits(0)
}

#[test]
fn show_names_the_layer_of_each_value() {
    let shown = show_layered_task().json();
    for (key, value, from) in [
        ("max_turns", json!(4), "row"),
        ("timeout", json!(5), "--set"),
        ("sandbox.provider", json!("local"), "config"),
        ("sandbox.image", json!("mirror/x:1"), "image_map"),
        ("verify_timeout", json!(120.0), "default"),
        ("agent.name", json!("noop"), "--agent"),
        ("agent.model.base_url", json!("http://localhost:1/v1"), "endpoint"),
    ] {
        assert_eq!(shown[key], json!({"value": value, "from": from}), "{key}");
    }
}

#[test]
fn show_omits_the_keys_of_a_replaced_agent() {
    assert_eq!(show_layered_task().json().get("agent.action_timeout"), None);
}

#[test]
fn show_prints_no_secret() {
    assert!(!show_layered_task().stdout.contains("sk-secret"));
}

#[test]
fn show_rejects_an_unknown_id() {
    let project = Project::local(&[task("t", json!([]))]);
    assert_has!(
        inspect(&project, &["--show", "other"]).exits(2).stderr,
        "no valid task has the id `other`"
    );
}

#[test]
fn normalising_a_row_is_idempotent() {
    let project = Project::local(&[]);
    let config = Config::load(
        &Flags { config: project.path("config.yaml"), ..Flags::default() },
        Default::default(),
    )
    .unwrap();
    let layers = vec![
        json!({"prompt": "p"}),
        json!({"topic": "t", "level": null}),
        json!({"name": "a column"}),
        json!({"metadata": {"topic": "own", "deep": {"gone": null}}}),
        json!({"agent": "noop"}),
        json!({"agent": {"max_steps": 3, "sampling_params_override": {"top_k": 1}, "model": {"base_url": "u"}}}),
        json!({"eval_timeout": 5, "run_gold_patch": false}),
        json!({"extra_info": {"index": 1}}),
        json!({"extra_info": {"tools_kwargs": {"task": {"prompt": "q", "agent": {"run_timeout": 2}}}}}),
    ];
    let settings = ProptestConfig {
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..Default::default()
    };
    let property = |chosen: Vec<Value>| {
        let row = Value::Object(
            chosen.iter().flat_map(|layer| layer.as_object().unwrap().clone()).collect(),
        );
        let once = normalise_row(&config, row).unwrap();
        prop_assert_eq!(normalise_row(&config, once.clone().into()).unwrap(), once);
        Ok(())
    };
    TestRunner::new(settings).run(&subsequence(layers, 0..=9), property).unwrap();
}
