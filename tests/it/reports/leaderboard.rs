//! `compare` with any number of runs, and where it writes its page.

use super::*;

fn with_three_runs() -> Project {
    let project = Project::empty();
    store_run(&project, "base", json!({"a": [1, 0], "b": [1, 0]}));
    store_run(&project, "worse", json!({"a": [0, 0], "b": [0, 1]}));
    store_run(&project, "better", json!({"a": [1, 1], "b": [1, 0]}));
    project
}

const ALL: [&str; 4] = ["compare", "base", "worse", "better"];

#[test]
fn runs_are_printed_best_first() {
    let printed = with_three_runs().unirun(&ALL).exits(0).stdout;
    let rows = printed
        .lines()
        .skip(3)
        .map(|line| line.split_whitespace().take(3).collect::<Vec<_>>().join(" "));
    assert_eq!(rows.collect::<Vec<_>>(), ["1 better 0.750", "2 base 0.500", "3 worse 0.250"]);
    assert_has!(printed, "+0.250 (-2.927 to +3.427: within the noise)");
}

#[test]
fn a_runs_figures_are_those_of_its_summary() {
    let project = with_three_runs();
    let found = project.unirun(&[&ALL[..], &["--json"]].concat()).exits(0).json();
    let summary = project.unirun(&["report", "better", "--json"]).exits(0).json();
    for key in ["mean_reward", "mean_reward_interval", "passed", "episodes", "usage", "metrics"] {
        assert_eq!(found["runs"][2][key], summary[key], "{key}");
    }
}

#[test]
fn each_candidate_is_compared_with_the_first_run() {
    let found = with_three_runs().unirun(&[&ALL[..], &["--json"]].concat()).exits(0).json();
    assert_eq!(
        column(found["comparisons"].as_array().unwrap(), "difference"),
        json!([-0.25, 0.25])
    );
}

#[test]
fn the_gate_names_the_candidate_that_fails_it() {
    let ran = with_three_runs().unirun(&[&ALL[..], &["--max-drop", "0.1"]].concat()).exits(1);
    assert_eq!(ran.stderr, "error: worse: the mean reward fell by 0.2500, which is over 0.1\n");
}

#[test]
fn the_gate_needs_a_candidate() {
    let ran = with_three_runs().unirun(&["compare", "base", "--max-drop", "0"]).exits(2);
    assert_has!(ran.stderr, "at least one candidate");
}

#[test]
fn runs_with_different_tasks_get_a_caveat() {
    let project = with_three_runs();
    store_run(&project, "better", json!({"c": [1]}));
    assert_has!(project.unirun(&ALL).exits(0).stdout, "The runs have different tasks");
}

#[test]
fn the_page_is_written_unless_a_script_asks_for_json_or_a_gate() {
    for (flags, is_written) in
        [(&[][..], true), (&["--json"], false), (&["--max-drop", "1"], false)]
    {
        let project = with_three_runs();
        project.unirun(&[&ALL, flags].concat()).exits(0);
        assert_eq!(project.path("compare.html").exists(), is_written, "{flags:?}");
    }
}

#[test]
fn a_failed_gate_still_writes_the_page_that_out_names() {
    let project = with_three_runs();
    project.unirun(&[&ALL[..], &["--max-drop", "0", "--out", "new/page.html"]].concat()).exits(1);
    assert!(project.path("new/page.html").exists());
}

#[test]
fn out_does_not_overwrite_another_kind_of_file() {
    let ran = with_three_runs().unirun(&["compare", "--out", "base/run.json", "better"]).exits(2);
    assert_has!(ran.stderr, "ends in .html");
}

#[test]
fn a_default_page_that_can_not_be_written_is_only_a_warning() {
    let project = with_three_runs();
    project.write("compare.html/in-the-way", "");
    assert_has!(project.unirun(&ALL).exits(0).stderr, "warning: can't write compare.html");
}
