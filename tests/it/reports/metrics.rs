use super::*;

/// Runs a task for each of the graders' `metrics`, into `name`.
fn run_with_metrics(project: &Project, name: &str, all: &[Value]) -> Value {
    let row = |(index, metrics): (usize, &Value)| {
        let line = json!({"reward": 1, "metrics": metrics});
        let script = format!("#!/bin/sh\ncat <<'END'\n{line}\nEND");
        with(task(&index.to_string(), json!([])), json!({"grader": grader(&script)}))
    };
    project.write_rows(&all.iter().enumerate().map(row).collect::<Vec<_>>());
    let summary = project.run(&[]).exits(0).summary();
    fs::rename(project.path("out"), project.path(name)).unwrap();
    summary
}

fn three_tasks() -> [Value; 3] {
    [json!({"lines": 10, "tidy": true}), json!({"lines": 20, "note": "long"}), json!({"lines": 30})]
}

#[test]
fn each_metric_gets_a_mean_and_an_interval() {
    let summary = run_with_metrics(&Project::local(&[]), "a", &three_tasks());
    let metrics = summary["metrics"].as_object().unwrap();
    assert_eq!(metrics.keys().collect::<Vec<_>>(), ["lines", "tidy"]);
    assert_eq!(metrics["lines"]["mean"], 20.0);
    // 4.303 is Student's t for two degrees of freedom.
    let high = metrics["lines"]["interval"][1].as_f64().unwrap();
    assert!((high - (20.0 + 4.302_653 * 10.0 / 3f64.sqrt())).abs() < 1e-4, "{high}");
    let tidy = &metrics["tidy"];
    assert_eq!(
        json!([tidy["episodes"], tidy["mean"], tidy["mean_all"]]),
        json!([1, 1.0, 1.0 / 3.0])
    );
}

#[test]
fn metrics_are_in_the_report_the_page_and_show() {
    let project = Project::local(&[]);
    run_with_metrics(&project, "a", &three_tasks());
    let printed = project.unirun(&["report", "a"]).exits(0).stdout;
    for text in [printed, text_of(&project, "a/summary.md"), text_of(&project, "a/report.html")] {
        assert_has!(text, "lines", "20.000", "-4.841 to 44.841");
    }
    assert_has!(project.unirun(&["show", "a", "0"]).exits(0).stdout, "lines 10, tidy 1");
}

#[test]
fn a_metrics_name_stays_text() {
    let project = Project::local(&[]);
    run_with_metrics(&project, "a", &[json!({HOSTILE: 1})]);
    for command in [&["report", "a"][..], &["show", "a", "0"], &["compare", "a", "a"]] {
        let printed = project.unirun(command).exits(0).stdout;
        assert!(printed.contains("onerror") && !printed.contains('\u{1b}'), "{printed}");
    }
    assert!(!text_of(&project, "a/report.html").contains("<img"));
}

#[test]
fn compare_pairs_the_tasks_that_have_a_metric_on_both_sides() {
    let project = Project::local(&[]);
    run_with_metrics(&project, "a", &three_tasks());
    run_with_metrics(
        &project,
        "b",
        &[json!({"lines": 11}), json!({"lines": 23}), json!({"new": 1})],
    );
    for baseline in ["a", "a/results.jsonl"] {
        let found = project.unirun(&["compare", baseline, "b", "--json"]).exits(0).json();
        assert_eq!(found["metrics"].as_object().unwrap().len(), 1);
        let lines = ["paired_tasks", "before", "after", "difference", "stderr"]
            .map(|key| found["metrics"]["lines"][key].as_f64().unwrap());
        assert_eq!(lines, [2.0, 15.0, 17.0, 2.0, 1.0]);
    }
    assert_has!(project.unirun(&["compare", "a", "b"]).stdout, "+2.000", "-10.706 to 14.706");
}
