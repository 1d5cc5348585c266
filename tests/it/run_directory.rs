//! What a run stores, and how it is resumed.

use crate::support::project::{KEY, read_json};
use crate::support::*;
use std::fs;
use std::sync::atomic::{AtomicUsize, Ordering};

fn solving(id: &str) -> Value {
    task(id, json!(["echo 42 > answer"]))
}

#[test]
fn the_trace_has_every_request_exactly_and_is_small() {
    let steps: Vec<_> = (0..40).map(|step| format!("seq 200; echo é{step} > answer")).collect();
    let project =
        Project::new(Provider::Local, json!({"max_turns": 50}), &[task("t", json!(steps))]);
    let model = Model::obedient();
    let path = project.run_with(&model, &[]).exits(0).episode("t").join("trace.jsonl");

    let trace: Vec<_> = unirun::internals::read_trace(&path).unwrap().map(Result::unwrap).collect();
    let sent = model.requests();
    assert_eq!(
        trace.iter().map(|call| &call.request).collect::<Vec<_>>(),
        sent.iter().map(|request| &request.text).collect::<Vec<_>>()
    );
    assert_eq!(trace[3].result.response, Some(sent[3].obey().body));
    assert!(fs::metadata(path).unwrap().len() < 2 * sent[40].text.len() as u64);
}

#[test]
fn the_log_has_the_commands_the_stop_reason_and_the_reward() {
    let project = Project::local(&[task("t", json!(["echo é > answer"]))]);
    let log = project.run(&[]).exits(0).episode("t").join("episode.log");
    assert_has!(
        fs::read_to_string(log).unwrap(),
        "echo é",
        "the agent stopped: finished",
        "reward 0"
    );
}

#[test]
fn the_submission_is_stored_as_a_tar_file() {
    let project = Project::local(&[task("t", json!(["echo é > answer"]))]);
    let archive = project.run(&[]).exits(0).episode("t").join("artifacts/submission.tar");
    tar::Archive::new(fs::File::open(archive).unwrap()).unpack(project.path("unpacked")).unwrap();
    assert_eq!(fs::read_to_string(project.path("unpacked/answer")).unwrap(), "é\n");
}

#[test]
fn a_run_has_format_version_1_and_a_line_for_each_result() {
    let project = Project::local(&[solving("t")]);
    let run = project.run(&[]).exits(0);
    assert_eq!(run.results(), [run.result("t")]);
    assert_eq!(read_json(&run.out.join("run.json"))["format_version"], 1);
}

#[test]
fn no_key_or_environment_value_is_stored() {
    let config = json!({
        "sandbox": {"env": {"TOKEN": "hunter2-hunter2"}},
        "agent": {"model": {"api_key": "sk-in-the-file"}},
    });
    let project = Project::new(Provider::Local, config, &[solving("t")]);
    let run = project.run(&[]).exits(0);
    let mut grep = std::process::Command::new("grep");
    grep.args(["-r", "-e", KEY, "-e", "sk-in-the-file", "-e", "hunter2"]).arg(&run.out);
    assert_eq!(grep.status().unwrap().code(), Some(1));
}

#[test]
fn samples_form_groups() {
    let varied = AtomicUsize::new(0);
    let model = Model::new(move |request| match (request.prompt(), request.turn()) {
        ("[]", 0) if varied.fetch_add(1, Ordering::Relaxed).is_multiple_of(2) => {
            Reply::call("shell", r#"{"command": "echo 42 > answer"}"#)
        }
        _ => request.obey(),
    });
    let project = Project::local(&[solving("same"), task("varied", json!([]))]);
    let ran = project.run_with(&model, &["--samples", "4"]).exits(0);
    let indices: Vec<_> = ran
        .results()
        .iter()
        .map(|result| format!("{}{}", result["prompt_index"], result["sample_index"]))
        .collect();
    assert_eq!(indices, ["00", "01", "02", "03", "10", "11", "12", "13"]);
    let summary = ran.summary();
    assert_eq!(
        json!([summary["episodes"], summary["mean_reward"], summary["zero_variance_groups"]]),
        json!([8, 0.75, 1])
    );
    let table = "task_id,scored,errors,mean_reward,reward_variance\nsame,4,0,1.0,0.0\nvaried,4,0,0.5,0.25\n";
    assert_eq!(fs::read_to_string(ran.out.join("summary.csv")).unwrap(), table);
    assert_has!(
        ran.stderr,
        "1/8 episodes, mean reward",
        "left",
        "8/8 episodes, mean reward 0.750, 0 errors"
    );
    assert_has!(ran.stdout, "0.750", "8 of 8");
}

#[test]
fn hostile_ids_and_output_stay_text() {
    let ids = ["../../escape", "=cmd()", "a\u{1b}[2Jb\nc", ".."];
    let hostile = grader("#!/bin/sh\nprintf '\\033]0;title\\007' >&2; exit 1");
    let project = Project::local(&ids.map(|id| with(solving(id), json!({"grader": hostile}))));
    let ran = project.run(&[]).exits(3);
    assert_eq!(fs::read_dir(ran.out.join("episodes")).unwrap().count(), 4);
    assert_eq!(ran.result(ids[2])["task_id"], ids[2]);
    let [table, log] = [ran.out.join("summary.csv"), ran.episode(ids[2]).join("episode.log")]
        .map(|path| fs::read_to_string(path).unwrap());
    assert!(
        [&ran.stdout, &ran.stderr, &table, &log]
            .iter()
            .all(|text| !text.contains(['\u{1b}', '\u{7}']))
    );
    assert_has!(table, "\n'=cmd(),");
}

#[test]
fn a_resume_keeps_scores_retries_errors_and_regrades_without_the_agent() {
    let project = Project::local(&[]);
    let needs_fixing =
        format!("#!/bin/sh\n[ -e {} ] || exit 1\n{GRADER}", project.path("fixed").display());
    let rows = [
        solving("scored"),
        task("outage", json!(["echo 41 > answer"])),
        with(solving("ungraded"), json!({"grader": grader(&needs_fixing)})),
        solving("unstarted"),
    ];
    project.write_rows(&rows);
    let flaky = Model::new(|request| {
        if request.prompt().contains("41") { Reply::status(422, "no") } else { request.obey() }
    });
    let first = project.run_with(&flaky, &["--limit", "3"]).exits(3);
    assert_eq!(first.rewards(), [Some(1.0), None, None]);
    let scored = first.result("scored");

    project.write("fixed", "");
    project.write("out/results.jsonl", "{\"task_id\": \"torn");
    let model = Model::obedient();
    let second = project.run_with(&model, &["--concurrency", "3"]).exits(0);
    assert_eq!(second.rewards(), [Some(1.0), Some(0.5), Some(1.0), Some(1.0)]);
    assert_eq!((second.result("scored"), model.requests().len()), (scored, 4));
    assert_eq!(
        read_json(&second.episode("outage").join("attempts/0/result.json"))["error"]["kind"],
        "model"
    );
    assert_eq!(second.result("ungraded")["turns"], 2);
}

#[test]
fn a_resume_refuses_a_changed_setting_by_name() {
    let project = Project::local(&[solving("a")]);
    project.run(&[]).exits(0);
    assert_has!(
        project.run(&["--set", "max_turns=3"]).exits(2).stderr,
        "`tasks.file_tasks.max_turns` was unset, and is now 3"
    );
}

#[test]
fn a_resume_refuses_changed_tasks_by_name_and_loses_nothing() {
    let project = Project::local(&[solving("a"), solving("b")]);
    let results = project.run(&[]).exits(0).results();
    project.write_rows(&[task("b", json!([]))]);
    let refused = project.run(&[]).exits(2);
    assert_has!(
        refused.stderr,
        "`a` is no longer in the dataset",
        "`b` has changed (rows.jsonl:1)"
    );
    assert_eq!(refused.results(), results);
}

#[test]
fn a_directory_with_other_files_is_not_used_for_a_run() {
    let project = Project::local(&[solving("a")]);
    project.write("out/thesis.tex", "");
    assert_has!(project.run(&[]).exits(2).stderr, "neither empty nor a run directory");
}

#[test]
fn a_provider_stored_under_a_key_of_the_first_release_still_binds_the_run() {
    let config = json!({"sandbox": {"provider": ["native", "local"], "read_only": false}});
    let project = Project::new(Provider::Local, config, &[solving("a"), solving("b")]);
    let path = project.run(&["--limit", "1"]).exits(0).out.join("run.json");
    let mut manifest = read_json(&path);
    assert_eq!(manifest["providers"], json!({"file_tasks+writable": "local"}));
    manifest["providers"] = json!({"file_tasks, writable": "native"});
    fs::write(&path, manifest.to_string()).unwrap();
    assert_has!(project.run(&[]).exits(2).stderr, "the run started on `native`");
}
