//! A served directory is summarized by task, and its advantages are taken by request.

use super::{column, json_lines};
use crate::support::*;
use std::fs;

/// Two requests for the task `t`, which score [1, 0] and [1, 1], and two sessions, 1 and 0.
fn served() -> Project {
    let config = json!({"name": "answer", "run": {"concurrency": 1}});
    let row = json!({"id": "t", "prompt": "6 times 7?", "answer": "42"});
    let project = Project::new(Provider::Local, config, &[row]);
    let model = Model::new(|request| Reply::text(if request.number == 1 { "0" } else { "42" }));
    let service = Service::start(&project, &["--base-url", &model.url, "--model", "m"]);
    for id in ["first", "second"] {
        service.post(json!({"rows": ["t"], "samples": 2, "session_id": id})).results();
    }
    for (id, answer) in [("x", "42"), ("y", "0")] {
        let post = |path: &str, body: Value| {
            service.request(&format!("POST /v1/sessions{path}"), body.to_string()).json()
        };
        post("", json!({"row": "t", "session_id": id}));
        post(&format!("/{id}/grade"), json!({"answer": answer}));
    }
    project
}

#[test]
fn the_summary_has_one_task_and_the_groups_of_its_requests() {
    let project = served();
    for arguments in [&[][..], &["--out", "copy"]] {
        let report = [&["report", "out/default", "--json"], arguments].concat();
        let summary = project.unirun(&report).exits(0).json();
        let counts = ["tasks", "scored", "groups", "zero_variance_groups"].map(|key| &summary[key]);
        assert_eq!(json!(counts), json!([1, 6, 3, 1]));
        let rate = &summary["pass_rates"][1];
        assert!(rate["k"] == 2 && (rate["pass_at_k"].as_f64().unwrap() - 14.0 / 15.0).abs() < 1e-9);
    }
    assert!(project.path("copy/episodes/t.second/1/trace.jsonl").exists());
}

#[test]
fn results_that_only_the_lines_have_are_all_kept() {
    let project = served();
    fs::remove_dir_all(project.path("out/default/episodes")).unwrap();
    let ran = project.unirun(&["report", "out/default", "--json"]).exits(0);
    assert_eq!((&ran.json()["scored"], &*ran.stderr), (&json!(6), ""));
}

#[test]
fn the_page_numbers_a_tasks_samples_across_requests() {
    let project = served();
    project.unirun(&["report", "out/default"]).exits(0);
    let page = fs::read_to_string(project.path("out/default/report.html")).unwrap();
    let chunk = page.split_once(r#"class="chunk">"#).unwrap().1.split_once('<').unwrap().0;
    let chunk: Value = serde_json::from_str(chunk).unwrap();
    let rows = chunk["rows"].as_array().unwrap().iter().map(|row| json!([row[0], row[1]]));
    assert_eq!(rows.collect::<Value>(), json!([[0, 0], [0, 1], [0, 2], [0, 3], [0, 4], [0, 5]]));
}

#[test]
fn compare_pairs_a_served_task_with_that_of_a_run() {
    let project = served();
    project.write("baseline.jsonl", json!({"task_id": "t", "reward": 1}).to_string());
    for candidate in ["out/default", "out/default/results.jsonl"] {
        let found = project.unirun(&["compare", "baseline.jsonl", candidate, "--json"]).exits(0);
        assert_eq!(
            found.json()["changed"],
            json!([{"task_id": "t", "before": 1.0, "after": 4.0 / 6.0}])
        );
    }
}

#[test]
fn advantages_are_by_request_and_a_tasks_sessions_are_one_group() {
    let project = served();
    let export = ["export", "out", "--format", "chat", "--advantage", "centered"];
    let mut lines = json_lines(&project.unirun(&export).exits(0).stdout);
    lines.sort_by_key(|line| (line["stored_id"].to_string(), line["reward"] == 0.0));
    assert_eq!(column(&lines, "task_id"), json!(["t", "t", "t", "t", "t", "t"]));
    assert_eq!(column(&lines, "advantage"), json!([0.5, -0.5, 0.0, 0.0, 0.5, -0.5]));
}

#[test]
fn show_finds_a_task_a_stored_id_and_a_session() {
    let project = served();
    let show = |id| project.unirun(&["show", "out/default", id]).exits(0).stdout;
    assert_has!(show("t"), "sample t.first/0", "t.second/1: 1, t.x/0: 1, t.y/0: 0");
    assert_has!(show("t.second"), "sample t.second/0");
    assert_has!(show("second-0-1"), "sample t.second/1");
}

#[test]
fn a_served_directory_is_neither_resumed_nor_regraded() {
    let project = served();
    let run = ["run", "--config", "config.yaml", "--out", "out/default", "--agent", "oracle"];
    assert_has!(project.unirun(&run).exits(2).stderr, "`serve` made this directory");
    let regrade = project.unirun(&["regrade", "out/default", "--out", "again"]).exits(2);
    assert_has!(regrade.stderr, "can't be regraded");
}
