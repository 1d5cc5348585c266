use super::toy::{FIX, GOLD, project, row};
use crate::support::project::read_json;
use crate::support::{Provider, json};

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
    assert_eq!(ran.result("in-part")["info"]["eval_status"], "empty_patch");
}

#[test]
fn a_missing_file_is_refused_before_the_run() {
    let project = project(Provider::Local, json!({}), &[row("a", &[])]);
    let ran = project.run(&AGENT).exits(2);
    assert_has!(ran.stderr, "agent.file", "theirs.jsonl");
}
