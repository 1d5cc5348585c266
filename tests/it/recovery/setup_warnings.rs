//! Signs of a set-up problem get one warning.

use super::{numbered, solving};
use crate::support::project::read_json;
use crate::support::*;

const AS_TEXT: &str = "arrived as plain text";

on_providers!([local, native, docker] { a_task_that_asks_for_more_than_the_machine_has });

fn a_task_that_asks_for_more_than_the_machine_has(provider: Provider) {
    let asking =
        |id, cpus| with(solving(id), json!({"sandbox": {"cpus": cpus, "memory_mb": 100_000_000}}));
    let project = Project::new(provider, json!({}), &[asking("a", 4000), asking("b", 4001)]);
    let ran = project.run(&[]).exits(0);
    let count = |words| ran.stderr.matches(words).count();
    assert_eq!([count("CPUs, and the machine"), count("100000000 MB of memory")], [1, 1]);
}

#[test]
fn a_task_that_fits_the_machine_gets_no_warning() {
    let config = json!({"sandbox": {"cpus": 1, "memory_mb": 64}});
    let ran = Project::new(Provider::Local, config, &numbered(1)).run(&[]).exits(0);
    assert!(!ran.stderr.contains("warning"), "{}", ran.stderr);
}

/// What a resume says of a run whose one-turn episodes have their tool calls as text.
fn resumed_with_calls_as_text(rows: &[Value]) -> String {
    let project = Project::local(rows);
    let ran = project.run(&[]).exits(0);
    for result in ran.results().iter().filter(|result| result["turns"] == 1) {
        let path = ran.episode(result["task_id"].as_str().unwrap()).join("result.json");
        let info = json!({"tool_call_as_text": true, "num_tool_calls": 0});
        let flagged = with(read_json(&path), json!({"agent_info": info}));
        std::fs::write(path, flagged.to_string()).unwrap();
    }
    project.run(&[]).exits(0).stderr
}

#[test]
fn tool_calls_that_all_arrive_as_text_get_one_warning() {
    for count in [1, 12] {
        let rows: Vec<_> = (0..count).map(|id| task(&id.to_string(), json!([]))).collect();
        assert_eq!(resumed_with_calls_as_text(&rows).matches(AS_TEXT).count(), 1);
    }
}

#[test]
fn one_real_tool_call_shows_that_the_server_parses_them() {
    let said = resumed_with_calls_as_text(&[task("text", json!([])), solving("real")]);
    assert!(!said.contains(AS_TEXT), "{said}");
}
