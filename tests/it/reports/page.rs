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

    project.unirun(&["compare", "out", "out/results.jsonl", "--out", "a #1.html"]).exits(0);
    assert!(fs::metadata(project.path("a #1.html")).unwrap().len() < 11 << 20);
    check_with("check_page.py", &project, &["large_comparison", "a #1.html"]);
}

#[test]
#[ignore = "needs Chromium"]
fn a_run_of_the_first_release_has_a_page() {
    let project = with_old_run();
    project.unirun(&["report", "old"]).exits(0);
    check_with("check_page.py", &project, &["old", "old/report.html"]);
    project.unirun(&["compare", "old"]).exits(0);
    check_with("check_page.py", &project, &["one_old_run", "compare.html"]);
}

/// One pixel.
const PNG: &str = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mNk+M9QDwADhgGAWjR9awAAAABJRU5ErkJggg==";

#[test]
#[ignore = "needs Chromium"]
fn the_page_shows_markdown_images_files_and_the_simulated_user() {
    let markdown = format!(
        "## Plan\n\n1. Edit `a.py`\n2. **Test** it\n\n| a | b |\n|---|---|\n| 1 | 2 |\n\n\
         [link](javascript:window.hacked=1) ![far](http://127.0.0.1:9/a.png) {HOSTILE}"
    );
    let model = Model::new(move |request| match request.turn() {
        0 => Reply::text(&markdown),
        1 => {
            let command = format!(
                "echo {PNG} | base64 -d > dot.png; mkdir d; cp hostile 'd/<b>.html'; tar czf d.tgz d"
            );
            Reply::call("shell", &json!({"command": command}).to_string())
        }
        2 => Reply::call(
            "str_replace_editor",
            r#"{"command": "view", "path": "/workspace/dot.png"}"#,
        ),
        _ => Reply::text("Done."),
    });
    let user = Model::new(|request| Reply::text(["Go ahead.", "Thanks! [END]"][request.turn()]));
    let row = json!({"prompt": "Draw a dot.", "files": {"hostile": HOSTILE}, "user": {"prompt": "You like dots."}});
    let project = Project::new(Provider::Native, json!({}), &[with(task("t", json!([])), row)]);
    project.run_with(&model, &["--user-base-url", &user.url, "--user-model", "u"]).exits(0);
    fs::rename(project.path("out/report.html"), project.path("mailed.html")).unwrap();
    check_with("check_page.py", &project, &["rich_episode", "mailed.html"]);
}

#[test]
#[ignore = "needs Chromium"]
fn the_comparison_page_ranks_runs_and_shows_two_transcripts() {
    let script = GRADER.replace("$r}", r#"$r, \"metrics\": {\"lines\": 7}}"#);
    let project = Project::local(&[]);
    for (name, answers) in [("base", [42, 0, 42]), ("worse", [0, 0, 41]), ("<b>best", [42, 42, 42])]
    {
        let rows = ["sum", "product", HOSTILE].into_iter().zip(answers);
        let rows = rows
            .map(|(id, answer)| with(answering(id, answer), json!({"grader": grader(&script)})));
        project.write_rows(&rows.collect::<Vec<_>>());
        project
            .run(&["--samples", "2", "--set", "agent.model.price={input: 1000, output: 1000}"])
            .exits(0);
        fs::rename(project.path("out"), project.path(name)).unwrap();
    }
    project.write("trimmed.jsonl", r#"{"task_id": "sum", "reward": 0.25}"#);
    let runs = ["base", "worse", "<b>best", "trimmed.jsonl"];
    project.unirun(&[&["compare", "--out", "elsewhere/models.html"], &runs[..]].concat()).exits(0);
    check_with("check_page.py", &project, &["comparison", "elsewhere/models.html"]);
}
