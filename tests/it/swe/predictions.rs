use super::toy::{FIX, GOLD, project, row};
use crate::support::project::read_json;
use crate::support::{Provider, json, with};

const AGENT: [&str; 2] = ["--set", "agent={name: predictions, file: theirs.jsonl}"];

#[test]
fn a_run_writes_the_official_file_for_each_sample() {
    let rows = [row("a", &[FIX]), row("b", &[])];
    let project = project(Provider::Local, json!({}), &rows);
    let ran = project.run(&["--samples", "2"]).exits(0);
    for name in ["preds.json", "preds.1.json"] {
        let written = read_json(&ran.out.join(name));
        assert_has!(written["a"]["model_patch"], "+add() { echo $(($1 + $2)); }");
        let empty = json!({"instance_id": "b", "model_name_or_path": "m", "model_patch": ""});
        assert_eq!(written["b"], empty);
    }
}

#[test]
fn a_file_is_graded_with_no_model() {
    let notes = |context| {
        format!(
            "{GOLD}--- a/old/notes\n+++ b/old/notes\n@@ -2,3 +2,3 @@\n {context}\n three\n-four\n+4\n"
        )
    };
    let patches = [
        ("exact", json!(GOLD), "applied", 1.0),
        (
            "fuzzy",
            json!(notes("too").replace("-2,3 +2,3", "-2,5 +2,5") + " five\n six\n"),
            "applied",
            1.0,
        ),
        ("in-part", json!(notes("two").replace("-four", "-for")), "rejected", 0.0),
        ("prose", json!("I fixed it."), "rejected", 0.0),
        ("null", json!(null), "empty", 0.0),
    ];
    let ids = patches.iter().map(|(id, ..)| *id).chain(["absent"]);
    let project =
        project(Provider::Local, json!({}), &ids.map(|id| row(id, &[])).collect::<Vec<_>>());
    let lines = patches
        .iter()
        .map(|(id, patch, ..)| format!("{}\n", json!({"instance_id": id, "model_patch": patch})));
    project.write("theirs.jsonl", lines.collect::<String>());
    let ran = project.ran(project.run_command(None, &AGENT).output().unwrap()).exits(0);
    for (id, _, state, reward) in
        patches.into_iter().chain([("absent", json!(null), "missing", 0.0)])
    {
        let result = ran.result(id);
        assert_eq!(
            (&result["agent_info"]["prediction"], &result["reward"]),
            (&json!(state), &json!(reward)),
            "{id}"
        );
    }
    assert_has!(ran.stderr, "rows.jsonl:6", "no prediction for the task");
    assert_eq!(ran.result("in-part")["info"]["eval_status"], "empty_patch");
}

#[test]
fn a_missing_file_is_refused_before_the_run() {
    let project = project(Provider::Local, json!({}), &[row("a", &[])]);
    let ran = project.run(&AGENT).exits(2);
    assert_has!(ran.stderr, "agent.file", "theirs.jsonl");
}

#[test]
fn a_file_that_matches_no_task_is_refused_before_the_run() {
    let project = project(Provider::Local, json!({}), &[row("a", &[])]);
    project.write("theirs.jsonl", json!({"instance_id": "other", "model_patch": GOLD}).to_string());
    let ran = project.run(&AGENT).exits(2);
    assert_has!(ran.stderr, "theirs.jsonl", "`other`", "no prediction matches");
    assert!(!ran.out.join("results.jsonl").exists());
}

#[test]
fn a_runs_file_scores_as_the_run_did_with_latin_1_text_and_its_own_task_id() {
    let work = r"printf 'caf\351\n' >menu; echo '* diff' >.gitattributes";
    let script = format!("[ \"$(cat menu)\" = $'caf\\351' ] || exit\n{}", super::toy::script());
    let row = with(row("a", &[FIX, work]), json!({"id": "mine", "eval_script": script}));
    let project = project(Provider::Local, json!({}), &[row]);
    assert_eq!(project.run(&[]).exits(0).rewards(), [Some(1.0)]);
    let patch = &read_json(&project.path("out/preds.json"))["a"]["model_patch"];
    assert_has!(patch, "GIT binary patch", "+add() {");
    std::fs::rename(project.path("out/preds.json"), project.path("theirs.jsonl")).unwrap();
    std::fs::remove_dir_all(project.path("out")).unwrap();
    assert_eq!(project.run(&AGENT).exits(0).rewards(), [Some(1.0)]);
}
