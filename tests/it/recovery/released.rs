//! A run directory that the first release wrote.

use crate::support::project::read_json;
use crate::support::*;

#[test]
fn it_is_resumed_and_graded_again() {
    let (project, model) = (Project::empty(), Model::obedient());
    let mut copy = std::process::Command::new("cp");
    copy.arg("-rT").arg(bundled("tests/fixtures/run-v1")).arg(project.path(""));
    assert!(copy.status().unwrap().success());
    let kept = read_json(&project.path("out/episodes/right/0/result.json"));

    let ran = project.run_with(&model, &[]).exits(0);
    let rewards = [1.0, 1.0, 0.5, 0.5, 0.0, 0.0].map(Some);
    assert_eq!(ran.rewards(), rewards);
    assert_eq!((&ran.results()[0], model.requests().len()), (&kept, 2 * 2));
    assert_eq!(ran.observations("right")[1], project::printed("42"));

    let again = project.unirun(&["regrade", "out", "--config", "config.yaml", "--out", "again"]);
    assert_eq!(Ran { out: project.path("again"), ..again.exits(0) }.rewards(), rewards);
}
