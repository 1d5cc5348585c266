//! `inspect-dataset` on Harbor tasks.

use super::*;

fn inspect(suite: &Suite, arguments: &[&str]) -> RunOutput {
    suite.0.unirun(&[&["inspect-dataset", "--config", "config.yaml"], arguments].concat())
}

fn with_refused_tasks() -> Suite {
    let suite = Suite::on(Provider::Docker, json!({}));
    let many = "[agent]\nallowed_hosts = ['a']\n[environment]\nos = 'windows'\n\
        [verifier.env]\nA = '${KEY_A}'\nB = '${KEY_B}'";
    let files = [
        ("environment/docker-compose.yaml", "services: {main: {privileged: true}}"),
        ("trajectory.json", "{}"),
    ];
    suite.add("many", many, &[], &files);
    suite.add("one", "[agent]\nallowed_hosts = ['b']", &[], &[]);
    suite.add("steps", "[[steps]]\nname = 'a'", &[], &[("steps/a/instruction.md", "Do it.")]);
    std::fs::remove_dir_all(suite.0.path("tasks/steps/tests")).unwrap();
    suite.add("valid", "", &[], &[]);
    suite
}

#[test]
fn all_of_a_tasks_reasons_are_given_at_once() {
    let suite = with_refused_tasks();
    let printed = inspect(&suite, &[]).exits(2).stdout;
    let count = |task| printed.lines().filter(|line| line.starts_with(task)).count();
    assert_eq!(["tasks/many:", "tasks/one:", "tasks/steps:"].map(count), [6, 1, 1], "{printed}");
    for text in [printed, suite.run(&[]).exits(2).stderr] {
        assert_has!(text, "list of hosts", "Linux", "KEY_A", "KEY_B", "privileges", "preloaded");
    }
}

#[test]
fn refusals_are_counted_by_reason() {
    let suite = with_refused_tasks();
    let found = inspect(&suite, &["--json"]).exits(2).json();
    assert_eq!(json!([found["valid"], found["invalid"]]), json!([1, 3]));
    assert_eq!(found["bad_rows"][0]["other_reasons"].as_array().unwrap().len(), 5);
    let refusals = found["refusals"].as_object().unwrap();
    assert_eq!(refusals.len(), 7);
    for (reason, count) in refusals {
        assert_eq!(count, if reason.contains("list of hosts") { 2 } else { 1 }, "{reason}");
    }
    assert_has!(inspect(&suite, &[]).stdout, "Reason\n2     task.toml: `agent.allowed_hosts`");
}

fn with_own_limits() -> Suite {
    let sandbox = json!({"cpus": 4, "storage_mb": 100, "network": true});
    let config = json!({"timeout": 5, "timeout_multiplier": 2, "sandbox": sandbox});
    let suite = Suite::on(Provider::Docker, config);
    let toml = "[agent]\ntimeout_sec = 900\n[verifier.environment]\ncpus = 8\n\
        [environment]\ndocker_image = 'a:1'\ncpus = 0.5\nmemory = '2G'\nallow_internet = false";
    suite.add("t", toml, &[], &[]);
    suite
}

#[test]
fn show_gives_the_limits_that_apply_and_not_the_configs() {
    let shown = inspect(&with_own_limits(), &["--show", "t", "--json"]).exits(0).json();
    for (key, value, from) in [
        ("timeout", json!(1800.0), "task"),
        ("verify_timeout", json!(1200.0), "task"),
        ("max_turns", json!(null), "task"),
        ("sandbox.image", json!("a:1"), "task"),
        ("sandbox.network", json!(false), "task"),
        ("sandbox.cpus", json!(0.5), "task"),
        ("sandbox.memory_mb", json!(2048), "task"),
        ("sandbox.storage_mb", json!(100), "config"),
        ("verifier.sandbox.cpus", json!(8.0), "task"),
    ] {
        assert_eq!(shown[key], json!({"value": value, "from": from}), "{key}");
    }
}

#[test]
fn the_summary_has_the_range_of_each_limit() {
    let found = inspect(&with_own_limits(), &["--json"]).exits(0).json();
    assert_eq!(found["cpus"], json!({"min": 0.5, "max": 8.0}));
    assert_eq!(found["memory_mb"], json!({"min": 2048.0, "max": 4096.0}));
}
