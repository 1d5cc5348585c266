use super::*;

#[test]
#[ignore = "needs Chromium"]
fn the_page_works_by_mouse_and_keyboard_and_escapes_hostile_text() {
    let printing = format!("#!/bin/sh\ncat hostile >&2\n{GRADER}");
    let hostile = json!({
        "files": {"hostile": HOSTILE, "<b>.txt": "x\n"}, "grader": grader(&printing), "metadata": {"category": HOSTILE},
    });
    let rows = [
        with(answering("right", 42), json!({"metadata": {"category": "sums"}})),
        with(
            task("close", json!(["echo 41 > answer; echo hay$((6*7))stack"])),
            json!({"metadata": {"category": "sums"}}),
        ),
        with(task(HOSTILE, json!(["cat hostile | tee '<b>.txt'", [HOSTILE, HOSTILE]])), hostile),
        with(answering("broken", 42), json!({"grader": grader("#!/bin/sh\nexit 1")})),
    ];
    let project = Project::local(&rows);
    project.run(&["--samples", "2", "--retries", "0"]).exits(3);
    // The page must work without the run directory.
    fs::rename(project.path("out/report.html"), project.path("mailed.html")).unwrap();
    check_with("check_page.py", &project, &["small", "mailed.html"]);
}

#[test]
#[ignore = "needs Chromium"]
fn a_large_run_keeps_transcripts_beside_the_page() {
    let project = Project::empty();
    store_run(
        &project,
        "out",
        Value::from_iter((0..1500).map(|task| (format!("t{task}"), json!([1])))),
    );
    for task in 0..1500 {
        let noise: String = (0..450).map(|_| uuid::Uuid::new_v4().simple().to_string()).collect();
        project.write(
            &format!("out/episodes/t{task}/0/episode.log"),
            format!("<log of {task}> {noise}"),
        );
    }
    project.write("out/report-episodes/stale.js", "");
    project.unirun(&["report", "out"]).exits(0);
    assert!(!project.path("out/report-episodes/stale.js").exists());
    assert!(fs::metadata(project.path("out/report.html")).unwrap().len() < 11 << 20);
    fs::copy(project.path("out/report.html"), project.path("mailed.html")).unwrap();
    check_with("check_page.py", &project, &["large", "out/report.html"]);
    check_with("check_page.py", &project, &["without_side_files", "mailed.html"]);
}

#[test]
#[ignore = "needs Chromium"]
fn a_run_of_the_first_release_has_a_page() {
    let project = with_old_run();
    project.unirun(&["report", "old"]).exits(0);
    check_with("check_page.py", &project, &["old", "old/report.html"]);
}
