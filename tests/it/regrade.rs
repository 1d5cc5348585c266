//! `regrade`.

use crate::support::*;

fn row(answer: u32, script: &str) -> Value {
    let steps = json!([format!("echo {answer} > answer")]);
    with(task("t", steps), json!({"grader": grader(script)}))
}

fn regrade(project: &Project) -> RunOutput {
    RunOutput {
        out: project.path("second"),
        ..project.unirun(&["regrade", "out", "--out", "second"])
    }
}

#[test]
fn a_stored_submission_gets_the_current_graders_reward() {
    let project = Project::local(&[row(41, GRADER)]);
    assert_eq!(project.run(&[]).exits(0).rewards(), [Some(0.5)]);
    project.write_rows(&[row(41, &GRADER.replace("0.5", "0.25"))]);
    let second = regrade(&project).exits(0);
    assert_eq!(second.rewards(), [Some(0.25)]);
    assert_has!(second.stdout, "Task  Sample  Before  After\nt     0       0.5     0.25\n1 reward");
}

#[test]
fn a_grader_error_is_scored_once_the_grader_is_fixed() {
    let project = Project::local(&[row(42, "#!/bin/sh\nexit 1")]);
    project.run(&[]).exits(3);
    project.write_rows(&[row(42, GRADER)]);
    let second = regrade(&project).exits(0);
    assert_eq!(second.rewards(), [Some(1.0)]);
    assert_has!(second.stdout, "t     0       error   1");
}

#[test]
fn an_episode_with_no_submission_is_copied() {
    let project = Project::local(&[row(42, GRADER)]);
    project.run_with(&Model::new(|_| Reply::status(422, "no")), &[]).exits(3);
    let second = regrade(&project).exits(3);
    assert_eq!(second.rewards(), [None]);
    assert_has!(second.stderr, "1 episode had no submission");
}

#[test]
fn regrading_calls_no_model_and_keeps_the_agents_record() {
    let (project, model) = (Project::local(&[row(42, GRADER)]), Model::obedient());
    let first = project.run_with(&model, &[]).exits(0);
    let before = first.results();
    let second = regrade(&project).exits(0);
    assert_eq!((first.results(), model.requests().len()), (before, 2));
    assert_eq!(second.observations("t"), first.observations("t"));
    assert_eq!(second.result("t")["turns"], 2);
    assert!(!second.stdout.contains("Before"), "{}", second.stdout);
}

#[test]
fn regrading_uses_the_runs_own_set_flags() {
    let config = json!({"sandbox": {"provider": "docker", "image": "no-such-image"}});
    let project = Project::new(Provider::Local, config, &[row(42, GRADER)]);
    project.run(&["--set", "sandbox.provider=local"]).exits(0);
    assert_eq!(regrade(&project).exits(0).rewards(), [Some(1.0)]);
}

#[test]
fn regrading_into_an_existing_run_is_refused() {
    let project = Project::local(&[row(42, GRADER)]);
    project.run(&[]).exits(0);
    let refused = project.unirun(&["regrade", "out", "--out", "out"]).exits(2);
    assert_has!(refused.stderr, "holds a run already");
}
