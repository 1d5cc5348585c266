//! Run directories that earlier releases wrote.

use crate::support::project::read_json;
use crate::support::*;

const RULES_WARNING: &str = "reward rules; these rules changed";
/// Of `scored`, `retried`, `error`, `question` and `last`.
const STORED: [Option<f64>; 5] = [Some(1.0), Some(0.0), None, Some(1.0), Some(1.0)];
const RESUMED: [Option<f64>; 5] = [Some(1.0), Some(0.0), Some(1.0), Some(1.0), Some(1.0)];

fn copy_of(fixture: &str) -> Project {
    let project = Project::empty();
    let mut copy = std::process::Command::new("cp");
    copy.arg("-rT").arg(bundled(&format!("tests/fixtures/{fixture}"))).arg(project.path(""));
    assert!(copy.status().unwrap().success());
    project
}

/// With this run of be79ab9 as `out`.
fn released(run: &str) -> Project {
    let project = copy_of("be79ab9");
    std::fs::rename(project.path(run), project.path("out")).unwrap();
    project
}

fn solver() -> Model {
    Model::new(|it| if it.prompt().contains("6 times") { Reply::text("42") } else { it.obey() })
}

fn run_into(project: &Project, out: &str, arguments: &[&str]) -> RunOutput {
    let model = solver();
    let own =
        ["run", "--config", "config.yaml", "--out", out, "--base-url", &model.url, "--model", "m"];
    project.unirun(&[&own, arguments].concat()).exits(0)
}

fn rule_versions(project: &Project, run: &str) -> Value {
    read_json(&project.path(run).join("run.json"))["reward_rules"].clone()
}

#[test]
fn report_and_show_open_each_released_run() {
    for (run, task, scored, errors) in [
        ("finished", "retried", 4, 1),
        ("unfinished", "error", 3, 1),
        ("harbor", "touch", 1, 0),
        ("served/step-1", "scored.first", 1, 0),
    ] {
        let project = released(run);
        let ran = project.unirun(&["report", "out", "--json"]).exits(0);
        let counts = json!([ran.json()["scored"], ran.json()["errors"]]);
        assert_eq!((counts, &*ran.stderr), (json!([scored, errors]), ""), "{run}");
        assert_has!(project.unirun(&["show", "out", task]).exits(0).stdout, task);
    }
}

#[test]
fn export_reads_each_released_run() {
    for (run, lines) in [("finished", 4), ("unfinished", 3), ("harbor", 1), ("served", 1)] {
        let ran = copy_of("be79ab9").unirun(&["export", run, "--format", "chat"]).exits(0);
        assert_eq!(ran.stdout.lines().count(), lines, "{run}");
    }
}

#[test]
fn two_released_runs_compare_without_a_warning() {
    let ran = copy_of("be79ab9").unirun(&["compare", "finished", "unfinished", "--json"]).exits(0);
    assert_eq!(json!([ran.json()["paired_tasks"], ran.json()["difference"]]), json!([3, 0.0]));
    assert_eq!(ran.stderr, "");
}

#[test]
fn comparing_a_released_run_with_a_new_one_names_the_changed_rules() {
    let project = released("finished");
    assert!(!run_into(&project, "new", &[]).stderr.contains(RULES_WARNING));
    let ran = project.unirun(&["compare", "out", "new", "--json"]).exits(0);
    assert_has!(ran.stderr, RULES_WARNING, "`numeric`");
    assert_has!(ran.json()["changed_rules"], "`numeric`");
}

#[test]
fn merging_parts_scored_under_different_rules_warns_and_records_both() {
    let project = released("unfinished");
    run_into(&project, "rest", &["--task", "last"]);
    let ran = project.unirun(&["report", "out", "rest", "--out", "whole"]).exits(0);
    assert_has!(ran.stderr, RULES_WARNING);
    assert_eq!(rule_versions(&project, "whole"), json!([1, 2]));
}

#[test]
fn a_released_run_is_graded_again_to_the_same_rewards() {
    let project = released("finished");
    let ran = project.unirun(&["regrade", "out", "--config", "config.yaml", "--out", "again"]);
    let ran = RunOutput { out: project.path("again"), ..ran.exits(3) };
    assert_eq!(ran.rewards(), STORED);
    assert_has!(ran.stderr, "1 episode had no submission");
    assert_eq!(rule_versions(&project, "again"), json!([1, 2]));
}

#[test]
fn a_released_run_resumes_with_one_warning_that_names_the_rules_that_apply() {
    for (run, episodes_left) in [("finished", 1), ("unfinished", 2)] {
        let (project, model) = (released(run), solver());
        let kept = read_json(&project.path("out/episodes/retried/0/result.json"));
        let ran = project.run_with(&model, &[]).exits(0);
        assert_eq!((ran.rewards(), &ran.results()[1]), (RESUMED.into(), &kept));
        assert_eq!(model.requests().len(), 2 * episodes_left);
        assert_eq!(ran.stderr.matches("warning: ").count(), 1, "{}", ran.stderr);
        assert_has!(ran.stderr, RULES_WARNING, "`timeout`", "`numeric`", "control", "new --out");
        for other in ["Harbor", "SWE", "judge", "agent program", "in-place"] {
            assert!(!ran.stderr.contains(other), "{other}: {}", ran.stderr);
        }
        assert_eq!(rule_versions(&project, "out"), json!([1, 2]));
    }
}

#[test]
fn a_released_run_with_only_errors_resumes_without_a_warning() {
    let project = released("finished");
    std::fs::remove_file(project.path("out/results.jsonl")).unwrap();
    for task in ["scored", "retried", "question", "last"] {
        std::fs::remove_dir_all(project.path("out/episodes").join(task)).unwrap();
    }
    assert!(!project.run_with(&solver(), &[]).exits(0).stderr.contains(RULES_WARNING));
    assert_eq!(rule_versions(&project, "out"), json!([2]));
}

#[test]
#[ignore = "needs Docker"]
fn a_released_harbor_run_resumes() {
    let (project, model) = (released("harbor"), Model::obedient());
    std::fs::rename(project.path("harbor.yaml"), project.path("config.yaml")).unwrap();
    // The test image is built anew on each machine.
    let mut manifest = read_json(&project.path("out/run.json"));
    manifest["image_digests"] = json!({});
    project.write("out/run.json", manifest.to_string());
    let ran = project.run_with(&model, &["--samples", "2"]).exits(0);
    assert_eq!((ran.rewards(), model.requests().len()), (vec![Some(1.0); 2], 2));
    assert_has!(ran.stderr, RULES_WARNING, "Harbor", "in-place");
    assert!(!ran.stderr.contains("`timeout`") && !ran.stderr.contains("`numeric`"));
}

#[test]
fn a_run_of_the_first_release_is_resumed_and_graded_again() {
    let (project, model) = (copy_of("run-v1"), Model::obedient());
    let kept = read_json(&project.path("out/episodes/right/0/result.json"));

    let ran = project.run_with(&model, &[]).exits(0);
    let rewards = [1.0, 1.0, 0.5, 0.5, 0.0, 0.0].map(Some);
    assert_eq!(ran.rewards(), rewards);
    assert_eq!((&ran.results()[0], model.requests().len()), (&kept, 2 * 2));
    assert_eq!(ran.observations("right")[1], project::printed("42"));

    let again = project.unirun(&["regrade", "out", "--config", "config.yaml", "--out", "again"]);
    assert_eq!(RunOutput { out: project.path("again"), ..again.exits(0) }.rewards(), rewards);
}
