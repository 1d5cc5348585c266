//! `regrade`.

use crate::support::*;

#[test]
fn stored_submissions_get_the_current_graders_rewards_with_no_model() {
    let rows = |script: &str| {
        let row = |(id, answer)| {
            with(
                task(id, json!([format!("echo {answer} > answer")])),
                json!({"grader": grader(script)}),
            )
        };
        [("same", 42), ("moves", 41), ("mended", 0), ("outage", 1)].map(row)
    };
    let project = Project::new(
        Provider::Local,
        json!({"sandbox": {"provider": "docker"}}),
        &rows(&format!("{GRADER}\n! grep -qx 0 answer")),
    );
    let model = Model::new(|request| {
        if request.prompt().contains("echo 1") { Reply::status(422, "no") } else { request.obey() }
    });
    let first = project.run_with(&model, &["--set", "sandbox.provider=local"]).exits(3);
    let (before, calls) = (first.results(), model.requests().len());
    assert_eq!(first.rewards(), [Some(1.0), Some(0.5), None, None]);

    project.write_rows(&rows(&GRADER.replace("0.5", "0.25")));
    let second = RunOutput {
        out: project.path("second"),
        ..project.unirun(&["regrade", "out", "--out", "second"]).exits(3)
    };
    assert_eq!(second.rewards(), [Some(1.0), Some(0.25), Some(0.0), None]);
    let table = "Task    Sample  Before  After\nmended  0       error   0\nmoves   0       0.5     0.25\n2 rewards moved";
    assert_has!(second.stdout, table);
    assert_has!(second.stderr, "1 episode had no submission");
    assert_eq!((first.results(), model.requests().len()), (before, calls));
    assert_eq!(
        (second.observations("moves"), &second.result("moves")["turns"]),
        (first.observations("moves"), &json!(2))
    );
    assert_has!(
        project.unirun(&["regrade", "out", "--out", "out"]).exits(2).stderr,
        "holds a run already"
    );
}
