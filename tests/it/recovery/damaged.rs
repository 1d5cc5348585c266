//! A trimmed, partly copied or damaged run directory loses no result.

use super::{numbered, solving};
use crate::support::*;
use std::fs;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::Duration;

/// A finished run of three tasks, and its results.
fn finished() -> (Project, Vec<Value>) {
    let project = Project::local(&numbered(3));
    let results = project.run(&[]).exits(0).results();
    (project, results)
}

fn remove(project: &Project, name: &str) {
    let path = project.path("out").join(name);
    fs::remove_file(&path).or_else(|_| fs::remove_dir_all(&path)).unwrap();
}

fn edit(project: &Project, name: &str, change: impl Fn(String) -> String) {
    let name = format!("out/{name}");
    project.write(&name, change(fs::read_to_string(project.path(&name)).unwrap()));
}

fn regrade(project: &Project, code: i32) -> RunOutput {
    let ran = project.unirun(&["regrade", "out", "--config", "config.yaml", "--out", "again"]);
    RunOutput { out: project.path("again"), ..ran.exits(code) }
}

/// Checks `report`, `regrade` and `run`, each on a run of its own.
fn loses_nothing(damage: impl Fn(&Project)) {
    let damaged = || {
        let (project, results) = finished();
        damage(&project);
        (project, results)
    };
    let (project, results) = damaged();
    assert_eq!(project.unirun(&["report", "out"]).exits(0).results(), results);

    assert_eq!(regrade(&damaged().0, 0).rewards(), [Some(1.0); 3]);

    let ((project, results), model) = (damaged(), Model::obedient());
    assert_eq!(project.run_with(&model, &["--limit", "1"]).exits(0).results(), results);
    assert_eq!(project.run_with(&model, &[]).exits(0).results(), results);
    assert_eq!(model.requests().len(), 0);
}

#[test]
fn without_the_episodes_directory() {
    loses_nothing(|project| remove(project, "episodes"));
}

#[test]
fn without_results_jsonl() {
    loses_nothing(|project| remove(project, "results.jsonl"));
}

#[test]
fn without_run_json() {
    loses_nothing(|project| remove(project, "run.json"));
}

#[test]
fn with_only_results_jsonl() {
    loses_nothing(|project| ["run.json", "episodes"].iter().for_each(|it| remove(project, it)));
}

#[test]
fn with_one_result_json_missing_and_one_cut_short() {
    loses_nothing(|project| {
        remove(project, "episodes/1/0/result.json");
        edit(project, "episodes/2/0/result.json", |text| text[..50].into());
    });
}

#[test]
fn with_each_result_left_in_only_one_place() {
    loses_nothing(|project| {
        remove(project, "episodes/0");
        edit(project, "results.jsonl", |text| text[..text.find('\n').unwrap() + 30].into());
    });
}

#[test]
fn with_results_jsonl_saved_by_a_windows_editor() {
    loses_nothing(|project| {
        remove(project, "episodes");
        edit(project, "results.jsonl", |text| {
            format!("\u{feff}{}", text.replace('\n', "\r\n\r\n"))
        });
    });
}

#[test]
fn with_one_submission_missing_and_one_cut_short() {
    loses_nothing(|project| {
        remove(project, "episodes/1/0/artifacts/submission.tar");
        project.write("out/episodes/2/0/artifacts/submission.tar", [0; 1024]);
    });
}

#[test]
fn a_damaged_line_is_backed_up_and_the_lines_after_it_are_kept() {
    let (project, results) = finished();
    remove(&project, "episodes");
    edit(&project, "results.jsonl", |text| text.replacen("\"status\"", "status", 1));
    let before = fs::read(project.path("out/results.jsonl")).unwrap();
    let ran = project.run(&[]).exits(0);
    assert_has!(ran.stderr, "line 1 is damaged", "results.jsonl.backup-1");
    assert_eq!((ran.rewards(), &ran.results()[1..]), (vec![Some(1.0); 3], &results[1..]));
    assert_eq!(fs::read(project.path("out/results.jsonl.backup-1")).unwrap(), before);
}

#[test]
fn a_line_that_disagrees_with_its_result_json_is_backed_up() {
    let (project, results) = finished();
    edit(&project, "results.jsonl", |text| text.replacen("\"reward\":1.0", "\"reward\":0.25", 1));
    assert_eq!(project.unirun(&["report", "out"]).exits(0).results(), results);
    assert_has!(fs::read_to_string(project.path("out/results.jsonl.backup-1")).unwrap(), "0.25");
}

#[test]
fn a_changed_task_of_a_trimmed_run_is_refused_or_put_aside_with_its_result() {
    let (project, results) = finished();
    remove(&project, "episodes");
    project.write_rows(&[task("0", json!(["echo 41 > answer"])), solving("1"), solving("2")]);
    assert_eq!(project.run(&[]).exits(2).results(), results);
    let ran = project.run(&["--rerun-changed"]).exits(0);
    assert_eq!(ran.rewards(), [Some(0.5), Some(1.0), Some(1.0)]);
    assert_eq!(project::read_json(&ran.episode("0").join("attempts/0/result.json")), results[0]);
}

#[test]
fn a_run_with_an_empty_run_json_is_not_taken_for_a_new_directory() {
    let ((project, _), (other, results)) = (finished(), finished());
    other.write("out/run.json", "");
    let out = other.path("out").display().to_string();
    for command in ["regrade", "report"] {
        let ran = project.unirun(&[command, "out", "--out", &out]).exits(2);
        assert_has!(ran.stderr, "holds a run already");
        assert_eq!(RunOutput { out: other.path("out"), ..ran }.results(), results);
    }
}

#[test]
fn a_run_directory_that_another_machine_keeps_writing_is_refused() {
    let ((project, results), is_over) = (finished(), AtomicBool::new(false));
    let lock = fs::File::options().write(true).open(project.path("out/run.lock")).unwrap();
    let beat = |count: u64| {
        std::os::unix::fs::FileExt::write_all_at(&lock, format!("other {count}").as_bytes(), 0)
    };
    beat(0).unwrap();
    let ran = std::thread::scope(|scope| {
        scope.spawn(|| {
            for count in (1..).take_while(|_| !is_over.load(SeqCst)) {
                beat(count).unwrap();
                std::thread::sleep(Duration::from_millis(100));
            }
        });
        let ran = project.run(&[]);
        is_over.store(true, SeqCst);
        ran
    });
    assert_has!(ran.stderr, "another unirun is using out, from another machine");
    assert_eq!(ran.exits(2).results(), results);
}

#[test]
fn the_lock_of_a_dead_runner_on_another_machine_is_taken_over() {
    let (project, results) = finished();
    project.write("out/run.lock", "other 7");
    assert_eq!(project.run(&[]).exits(0).results(), results);
    assert_eq!(fs::read(project.path("out/run.lock")).unwrap(), b"");
}
