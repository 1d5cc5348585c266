use super::*;

/// Runs into `out`, and renames that to `name`.
fn run_as(project: &Project, name: &str, arguments: &[&str]) {
    project.run(arguments).exits(0);
    fs::rename(project.path("out"), project.path(name)).unwrap();
}

fn sharded() -> Project {
    let rows: Vec<_> =
        (0..9).map(|number| answering(&format!("t{number}"), 40 + number % 3)).collect();
    let project = Project::local(&rows);
    for shard in ["0", "1", "2"] {
        run_as(&project, shard, &["--shard", &format!("{shard}/3")]);
    }
    project
}

#[track_caller]
fn assert_same_statistics(summary: &Value, expected: &Value) {
    for key in ["episodes", "pending", "mean_reward", "mean_reward_interval", "pass_rates", "usage"]
    {
        assert_eq!(summary[key], expected[key], "{key}");
    }
}

#[test]
fn shards_are_summarized_like_the_whole_run() {
    let project = sharded();
    let whole = project.run(&[]).exits(0).summary();
    let printed = project.unirun(&["report", "2", "0", "1", "--json"]).exits(0).json();
    assert_same_statistics(&printed, &whole);
}

#[test]
fn merged_shards_equal_the_whole_run() {
    let project = sharded();
    let whole = project.run(&[]).exits(0).summary();
    project.unirun(&["report", "2", "0", "1", "--out", "merged", "--min-reward", "0.5"]).exits(0);
    assert_same_statistics(&project::read_json(&project.path("merged/summary.json")), &whole);
    assert_eq!(text_of(&project, "merged/summary.csv"), text_of(&project, "out/summary.csv"));
    project.unirun(&["compare", "out", "merged", "--max-drop", "0"]).exits(0);
    assert_has!(project.unirun(&["show", "merged", "t2"]).exits(0).stdout, "echo 42 > answer");
}

#[test]
fn merging_into_an_existing_run_is_rejected() {
    let project = Project::empty();
    store_run(&project, "out", json!({"a": [1]}));
    store_run(&project, "merged", json!({"a": [1]}));
    assert_has!(
        project.unirun(&["report", "out", "--out", "merged"]).exits(2).stderr,
        "holds a run"
    );
}

#[track_caller]
fn assert_merge_rejected(project: &Project, runs: &[&str], problem: &str) {
    let ran = project.unirun(&[&["report", "--out", "merged"], runs].concat()).exits(2);
    assert_has!(ran.stderr, problem);
    assert!(!project.path("merged").exists());
}

#[test]
fn a_missing_shard_is_rejected() {
    assert_merge_rejected(&sharded(), &["0", "1"], "shards are missing: 2/3");
}

#[test]
fn a_single_shard_is_rejected() {
    assert_merge_rejected(&sharded(), &["1"], "shards are missing: 0/3, 2/3");
}

#[test]
fn a_duplicate_shard_is_rejected() {
    assert_merge_rejected(&sharded(), &["0", "1", "1", "2"], "both shard 1/3");
}

#[test]
fn a_file_among_the_shards_is_rejected() {
    assert_merge_rejected(&sharded(), &["0", "rows.jsonl"], "not a run directory");
}

#[test]
fn shards_with_different_counts_are_rejected() {
    let project = sharded();
    run_as(&project, "halves", &["--shard", "1/2"]);
    assert_merge_rejected(&project, &["0", "halves"], "`shard` is \"0/3\" and \"1/2\"");
}

#[test]
fn shards_with_different_settings_are_rejected() {
    let project = sharded();
    run_as(&project, "other", &["--shard", "2/3", "--set", "max_turns=5"]);
    assert_merge_rejected(&project, &["0", "1", "other"], "max_turns");
}

#[test]
fn shards_of_different_selections_are_rejected() {
    let project = sharded();
    run_as(&project, "fewer", &["--shard", "2/3", "--limit", "8"]);
    assert_merge_rejected(&project, &["0", "1", "fewer"], "`limit` is null and 8");
}

#[test]
fn runs_that_share_an_episode_are_rejected() {
    let project = Project::local(&[answering("t1", 42)]);
    run_as(&project, "one", &["--task", "t1"]);
    assert_merge_rejected(&project, &["one", "one"], "both have sample 0 of `t1`");
}

#[test]
fn a_partial_merge_is_marked_incomplete() {
    let project = sharded();
    project.unirun(&["report", "0", "1", "--partial", "--out", "out"]).exits(0);
    let ran = project.unirun(&["report", "out", "--min-reward", "0"]).exits(1);
    assert_eq!(ran.summary()["incomplete"], "shards are missing: 2/3");
}

#[test]
fn a_partial_merge_can_be_resumed() {
    let project = sharded();
    project.unirun(&["report", "0", "1", "--partial", "--out", "out"]).exits(0);
    assert_has!(project.run(&[]).exits(0).stderr, "resuming");
    assert_has!(
        project.unirun(&["report", "out", "--min-reward", "0.5"]).exits(0).stdout,
        "9 of 9"
    );
}

/// Reports on shards of which two have different digests for `image`.
fn report_with_different_digests(image: &str) -> RunOutput {
    let project = sharded();
    for shard in ["0", "1"] {
        let path = format!("{shard}/run.json");
        let manifest = project::read_json(&project.path(&path));
        project.write(&path, with(manifest, json!({"image_digests": {image: shard}})).to_string());
    }
    project.unirun(&["report", "0", "1", "2"])
}

#[test]
fn a_built_image_may_differ_between_shards() {
    report_with_different_digests("unirun-build:0a").exits(0);
}

#[test]
fn a_pulled_image_must_match_between_shards() {
    assert_has!(report_with_different_digests("python:3.12").exits(2).stderr, "python:3.12 differ");
}
