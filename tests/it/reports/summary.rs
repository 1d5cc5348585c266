use super::*;

#[test]
fn errors_count_in_no_statistic_and_partial_credit_is_no_pass() {
    let project = Project::empty();
    store_run(
        &project,
        "out",
        json!({"a": [1, 0, null], "b": [0.5, 0.5, 0.5], "c": [1, 1, 1], "d": [null]}),
    );
    let ran = project.unirun(&["report", "out"]).exits(0);
    let summary = ran.summary();
    let fields = ["mean_reward", "mean_reward_all", "passed", "groups", "zero_variance_groups"];
    assert_eq!(json!(fields.map(|key| &summary[key])), json!([0.6875, 0.55, 4, 3, 2]));
    let rates = json!([
        {"k": 1, "tasks": 3, "pass_at_k": 0.5, "pass_hat_k": 0.5},
        {"k": 2, "tasks": 3, "pass_at_k": 2.0 / 3.0, "pass_hat_k": 1.0 / 3.0},
        {"k": 3, "tasks": 2, "pass_at_k": 0.5, "pass_hat_k": 0.5},
    ]);
    assert_eq!(summary["pass_rates"], rates);
    assert_eq!(summary["mean_group_variance"], 0.25 / 3.0);
    assert_has!(ran.stdout, "pass^3 0.500, over 2 tasks", "in 1 of 3 groups", "1 always pass");
}

#[test]
fn it_says_when_no_group_teaches_anything() {
    let project = Project::local(&[answering("right", 42), answering("wrong", 0)]);
    let ran = project.run(&["--samples", "2"]).exits(0);
    let words = "none: rewards are equal within every group (1 always pass, 1 never do)";
    assert_has!(ran.stdout, words);
    assert_has!(text_of(&project, "out/summary.md"), words);
}

#[test]
fn report_rebuilds_what_the_run_wrote() {
    let project = Project::local(&[answering("right", 42), answering("close", 41)]);
    project.run(&["--samples", "2"]).exits(0);
    let names =
        ["results.jsonl", "summary.json", "summary.md", "summary.csv", "junit.xml", "report.html"];
    let read = || names.map(|name| text_of(&project, &format!("out/{name}")));
    let written = read();
    names.iter().for_each(|name| fs::remove_file(project.path("out").join(name)).unwrap());
    project.unirun(&["report", "out", "--min-reward", "0.75"]).exits(0);
    assert_eq!(read(), written);
    project.unirun(&["report", "out", "--min-reward", "0.76"]).exits(1);

    project.write("out/episodes/close/1/result.json", "{");
    fs::remove_file(project.path("out/results.jsonl")).unwrap();
    let ran = project.unirun(&["report", "out", "--min-reward", "0"]).exits(1);
    assert_has!(ran.stderr, "damaged", "1 episode did not run");
    assert_has!(text_of(&project, "out/junit.xml"), r#"<error type="incomplete""#);
}

#[test]
fn a_copy_without_episode_dirs_loses_no_result() {
    let project = with_old_run();
    let before = text_of(&project, "old/results.jsonl");
    fs::remove_dir_all(project.path("old/episodes/right")).unwrap();
    assert_eq!(project.unirun(&["report", "old", "--json"]).exits(0).json()["episodes"], 6);
    assert_eq!(text_of(&project, "old/results.jsonl"), before);
    assert_has!(project.unirun(&["show", "old", "right"]).exits(0).stdout, "folder is gone");
}

#[test]
fn a_run_that_is_under_way_gets_only_its_page() {
    let project = with_old_run();
    let _held = unirun::results::RunDir::open(&project.path("old")).unwrap();
    let before = text_of(&project, "old/results.jsonl") + r#"{"task_id": "to"#;
    project.write("old/results.jsonl", &before);
    assert_has!(project.unirun(&["report", "old"]).exits(0).stdout, "4 of 6");
    assert_eq!(text_of(&project, "old/results.jsonl"), before);
    assert!(project.path("old/report.html").exists() && !project.path("old/junit.xml").exists());
}

#[test]
fn a_run_of_the_first_release_keeps_its_figures() {
    let project = with_old_run();
    let before = project::read_json(&project.path("old/summary.json"));
    let table = text_of(&project, "old/summary.csv");
    let now = project.unirun(&["report", "old", "--json"]).exits(0).json();
    before
        .as_object()
        .unwrap()
        .iter()
        .for_each(|(key, value)| assert_eq!(now[key], *value, "{key}"));
    assert_eq!(text_of(&project, "old/summary.csv"), table);
}

#[test]
fn any_metadata_breaks_results_down_and_only_labels_are_stored() {
    let row = |id, answer, category, size| {
        let metadata = json!({"category": category, "expected": "s3cret", "shape": {"size": size}});
        with(answering(id, answer), json!({"metadata": metadata}))
    };
    let project =
        Project::local(&[row("a", 42, "x", 1), row("b", 41, "x", 2), row("c", 0, "y", 2)]);
    let by = project.run(&[]).exits(0).summary()["by"].clone();
    assert_eq!(
        json!([by["category"]["x"]["mean_reward"], by["category"]["y"]["tasks"]]),
        json!([0.75, 1])
    );

    let ran = project.unirun(&["report", "out", "--by", "shape.size", "--by", "family"]).exits(0);
    let by = &ran.summary()["by"];
    assert_eq!(
        json!([by["shape.size"]["2"]["mean_reward"], by["family"]["file_tasks"]["tasks"]]),
        json!([0.25, 3])
    );
    for name in ["results.jsonl", "summary.json", "report.html"] {
        assert!(!text_of(&project, &format!("out/{name}")).contains("s3cret"));
    }
    let ran = project.unirun(&["report", "out", "--by", "colour"]).exits(2);
    assert_has!(ran.stderr, "`colour`", "family, category, expected, shape");

    fs::rename(project.path("rows.jsonl"), project.path("moved.jsonl")).unwrap();
    project.unirun(&["report", "out", "--by", "category"]).exits(0);
    assert_has!(project.unirun(&["report", "out", "--by", "shape"]).exits(2).stderr, "--dataset");
    project.unirun(&["report", "out", "--by", "shape", "--dataset", "moved.jsonl"]).exits(0);
}

#[test]
fn report_runs_no_loader_that_only_the_results_name() {
    let project = Project::local(&[with(answering("a", 42), json!({"kind": "k"}))]);
    project.write("load.sh", "touch loaded; cat rows.jsonl");
    project.run(&["--loader", "sh load.sh"]).exits(0);
    fs::remove_file(project.path("loaded")).unwrap();
    assert_has!(project.unirun(&["report", "out", "--by", "kind"]).exits(2).stderr, "loader");
    assert!(!project.path("loaded").exists());
    let ran = project.unirun(&["report", "out", "--by", "kind", "--loader", "sh load.sh"]).exits(0);
    assert_eq!(ran.summary()["by"]["kind"]["k"]["passed"], 1);
}

fn differences(summary: &Value) -> Vec<String> {
    let line = |it: &Value| {
        ["setting", "here", "official"].map(|key| it[key].as_str().unwrap()).join(" | ")
    };
    summary["differences_from_official"].as_array().unwrap().iter().map(line).collect()
}

#[test]
fn a_public_benchmark_lists_what_is_not_official() {
    let rows =
        [with(answering("HumanEval/0", 42), json!({"verify_timeout": 20})), answering("own", 42)];
    let project = Project::new(Provider::Local, json!({"require_agent_success": false}), &rows);
    let ran = project.run(&[]).exits(0);
    let found = differences(&ran.summary());
    assert_eq!([&found[0], &found[3]], ["tasks | 1 | 164", "verify_timeout | 20 | 3"]);
    assert_eq!(found.len(), 4);
    assert_has!(ran.stdout, "Differences from the official settings", "one completion");

    store_run(&project, "bench", json!({"a": [1], "b": [null]}));
    for path in ["a", "b"].map(|id| format!("bench/episodes/{id}/0/result.json")) {
        project.write(&path, text_of(&project, &path).replace("file_tasks", "terminal_bench"));
    }
    let own = json!({"timeout_multiplier": 2.0, "force_build": false});
    let manifest = json!({"format_version": 1, "settings": {"no_network": true, "tasks": {"terminal_bench": own}}});
    project.write("bench/run.json", manifest.to_string());
    assert_eq!(
        differences(&project.unirun(&["report", "bench", "--json"]).exits(0).json()),
        [
            "errors | 1 left out of the mean | counted as failures",
            "timeout_multiplier | 2 | 1",
            "no_network | true | false"
        ]
    );
}

#[test]
fn junit_tells_wrong_answers_from_broken_infrastructure() {
    let project = Project::empty();
    store_run(&project, "out", json!({"right": [1], HOSTILE: [0.5], "down": [null]}));
    project.unirun(&["report", "out", "--min-reward", "0"]).exits(3);
    let text = text_of(&project, "out/junit.xml");
    let xml = roxmltree::Document::parse(&text).unwrap();
    let counts =
        ["tests", "failures", "errors"].map(|name| xml.root_element().attribute(name).unwrap());
    assert_eq!(counts, ["3", "1", "1"]);
    let cases: Vec<_> = xml.descendants().filter(|node| node.has_tag_name("testcase")).collect();
    let problems: Vec<_> = cases
        .iter()
        .map(|case| case.first_element_child().map(|it| it.tag_name().name()))
        .collect();
    assert_eq!(problems, [None, Some("failure"), Some("error")]);
    assert!(cases[1].attribute("name").unwrap().starts_with(&HOSTILE[..60]));
}

#[test]
#[ignore = "needs scipy, statsmodels and readers of JUnit and Markdown"]
fn other_programs_agree_with_the_figures_and_read_the_files() {
    let project = Project::empty();
    let reward = |seed: usize, scale: f64| match seed * seed % 23 {
        0 => Value::Null,
        draw => json!([0.0, 1.0, 0.25, 1.0, 0.0][draw % 5] * scale),
    };
    for (tasks, scale) in [(2, 3.0), (7, 1.0), (60, -2.0), (400, 1.0)] {
        for (name, shift) in [("a", 1), ("b", 5)] {
            let samples = |task: usize| {
                (0..3 + task % 4).map(move |it| reward(task * shift + it / 2 + shift, scale))
            };
            let ids = [HOSTILE, "@someone #1 www.example.com *a* _b_ :x: \\"]
                .map(String::from)
                .into_iter();
            let ids = ids.chain((2..tasks).map(|task| task.to_string()));
            let rewards = ids.enumerate().map(|(task, id)| (id, Value::from_iter(samples(task))));
            store_run(&project, &format!("{tasks}/{name}"), Value::from_iter(rewards));
            project.unirun(&["report", &format!("{tasks}/{name}"), "--by", "level"]).exits(0);
        }
        let ran =
            project.unirun(&["compare", &format!("{tasks}/a"), &format!("{tasks}/b"), "--json"]);
        project.write(&format!("{tasks}/comparison.json"), ran.exits(0).stdout);
    }
    check_with("check_figures.py", &project, &["2", "7", "60", "400"]);
}
