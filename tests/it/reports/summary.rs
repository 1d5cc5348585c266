use super::*;

#[test]
fn statistics_exclude_errors_and_partial_credit_is_not_a_pass() {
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
fn the_summary_says_when_there_is_no_learning_signal() {
    let project = Project::local(&[answering("right", 42), answering("wrong", 0)]);
    let ran = project.run(&["--samples", "2"]).exits(0);
    let words = "none: rewards are equal within every group (1 always pass, 1 never do)";
    assert_has!(ran.stdout, words);
    assert_has!(text_of(&project, "out/summary.md"), words);
}

fn with_mean_of_three_quarters() -> Project {
    let project = Project::local(&[answering("right", 42), answering("close", 41)]);
    project.run(&["--samples", "2"]).exits(0);
    project
}

#[test]
fn report_rebuilds_what_the_run_wrote() {
    let project = with_mean_of_three_quarters();
    let names =
        ["results.jsonl", "summary.json", "summary.md", "summary.csv", "junit.xml", "report.html"];
    let read = || names.map(|name| text_of(&project, &format!("out/{name}")));
    let written = read();
    for name in names {
        fs::remove_file(project.path("out").join(name)).unwrap();
    }
    project.unirun(&["report", "out"]).exits(0);
    assert_eq!(read(), written);
}

#[test]
fn min_reward_fails_only_above_the_mean() {
    let project = with_mean_of_three_quarters();
    project.unirun(&["report", "out", "--min-reward", "0.75"]).exits(0);
    project.unirun(&["report", "out", "--min-reward", "0.76"]).exits(1);
}

#[test]
fn a_damaged_result_makes_the_run_incomplete() {
    let project = with_mean_of_three_quarters();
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
    assert_has!(project.unirun(&["show", "old", "right"]).exits(0).stdout, "directory is missing");
}

#[test]
fn a_run_in_progress_gets_only_its_page() {
    let project = with_old_run();
    let _held = unirun::internals::RunDir::open(&project.path("old")).unwrap();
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
    for (key, value) in before.as_object().unwrap() {
        assert_eq!(now[key], *value, "{key}");
    }
    assert_eq!(text_of(&project, "old/summary.csv"), table);
}

fn with_metadata_run() -> Project {
    let row = |id, answer, category, size| {
        let metadata = json!({"category": category, "expected": "s3cret", "shape": {"size": size}});
        with(answering(id, answer), json!({"metadata": metadata}))
    };
    let project =
        Project::local(&[row("a", 42, "x", 1), row("b", 41, "x", 2), row("c", 0, "y", 2)]);
    project.run(&[]).exits(0);
    project
}

#[test]
fn the_summary_is_broken_down_by_label() {
    let project = with_metadata_run();
    let by = &project::read_json(&project.path("out/summary.json"))["by"];
    assert_eq!(
        json!([by["category"]["x"]["mean_reward"], by["category"]["y"]["tasks"]]),
        json!([0.75, 1])
    );
}

#[test]
fn by_accepts_any_metadata_key_and_the_family() {
    let project = with_metadata_run();
    let ran = project.unirun(&["report", "out", "--by", "shape.size", "--by", "family"]).exits(0);
    let by = &ran.summary()["by"];
    assert_eq!(
        json!([by["shape.size"]["2"]["mean_reward"], by["family"]["file_tasks"]["tasks"]]),
        json!([0.25, 3])
    );
}

#[test]
fn metadata_other_than_labels_is_not_stored() {
    let project = with_metadata_run();
    project.unirun(&["report", "out", "--by", "shape.size"]).exits(0);
    for name in ["results.jsonl", "summary.json", "report.html"] {
        assert!(!text_of(&project, &format!("out/{name}")).contains("s3cret"));
    }
}

#[test]
fn by_rejects_an_unknown_key_and_lists_the_known_ones() {
    let project = with_metadata_run();
    let ran = project.unirun(&["report", "out", "--by", "colour"]).exits(2);
    assert_has!(ran.stderr, "`colour`", "family, category, expected, shape");
}

#[test]
fn by_does_not_need_the_dataset_for_a_stored_label() {
    let project = with_metadata_run();
    fs::rename(project.path("rows.jsonl"), project.path("moved.jsonl")).unwrap();
    project.unirun(&["report", "out", "--by", "category"]).exits(0);
}

#[test]
fn by_needs_a_moved_dataset_to_be_named() {
    let project = with_metadata_run();
    fs::rename(project.path("rows.jsonl"), project.path("moved.jsonl")).unwrap();
    assert_has!(project.unirun(&["report", "out", "--by", "shape"]).exits(2).stderr, "--dataset");
    project.unirun(&["report", "out", "--by", "shape", "--dataset", "moved.jsonl"]).exits(0);
}

#[test]
fn report_runs_a_loader_only_if_the_user_names_it() {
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
fn humaneval_ids_get_differences_from_the_official_settings() {
    let rows =
        [with(answering("HumanEval/0", 42), json!({"verify_timeout": 20})), answering("own", 42)];
    let project = Project::new(Provider::Local, json!({"require_agent_success": false}), &rows);
    let ran = project.run(&[]).exits(0);
    let found = differences(&ran.summary());
    assert!(found.contains(&"tasks | 1 | 164".into()), "{found:?}");
    assert!(found.contains(&"verify_timeout | 20 | 3".into()), "{found:?}");
    assert_eq!(found.len(), 4);
    assert_has!(ran.stdout, "Differences from the official settings", "one completion");
}

#[test]
fn a_stored_run_gets_differences_from_its_familys_official_settings() {
    let project = Project::empty();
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
fn junit_separates_wrong_answers_from_infrastructure_errors() {
    let project = Project::empty();
    store_run(&project, "out", json!({"right": [1], HOSTILE: [0.5], "down": [null]}));
    project.unirun(&["report", "out", "--min-reward", "0"]).exits(3);
    let text = text_of(&project, "out/junit.xml");
    let xml = roxmltree::Document::parse(&text).unwrap();
    let counts =
        ["tests", "failures", "errors"].map(|name| xml.root_element().attribute(name).unwrap());
    assert_eq!(counts, ["3", "1", "1"]);
    let problem_of = |name: &str| {
        let mut cases = xml.descendants().filter(|node| node.has_tag_name("testcase"));
        let case = cases.find(|case| case.attribute("name").unwrap().starts_with(name)).unwrap();
        case.first_element_child().map(|problem| problem.tag_name().name())
    };
    assert_eq!(xml.descendants().filter(|node| node.has_tag_name("testcase")).count(), 3);
    assert_eq!(problem_of("right"), None);
    assert_eq!(problem_of(&HOSTILE[..60]), Some("failure"));
    assert_eq!(problem_of("down"), Some("error"));
}

#[test]
#[ignore = "needs scipy, statsmodels and readers of JUnit and Markdown"]
fn independent_libraries_confirm_the_statistics_and_parse_the_files() {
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
