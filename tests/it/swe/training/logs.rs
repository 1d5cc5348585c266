//! Commands, statuses and verdicts against what the makers' code gave for public data.

use super::toy::{self, Set};
use crate::support::{Project, Value, json, public_records, with};
use crate::swe::text;
use unirun::internals::swe::{Harness, Instance};

/// Returns the metadata of each prepared row.
fn prepare(set: Set, rows: &[Value]) -> Vec<Value> {
    let project = Project::empty();
    set.prepare(&project, rows).exits(0);
    let written = std::fs::read_to_string(project.path("rows.jsonl")).unwrap();
    let metadata = |line| toy::metadata(&mut serde_json::from_str(line).unwrap()).take();
    written.lines().map(metadata).collect()
}

#[test]
#[ignore = "needs the public logs and swesmith"]
fn every_smith_log_gets_its_command_statuses_and_verdict() {
    let records = public_records("swe-smith");
    assert_eq!(records.len(), 4);
    let row = |record: &Value| {
        if record["row"].is_object() {
            return record["row"].clone();
        }
        let mut row = Set::Smith.row(&[]);
        for key in ["instance_id", "repo", "FAIL_TO_PASS", "PASS_TO_PASS"] {
            row[key] = record[key].clone();
        }
        row
    };
    let rows: Vec<_> = records.iter().map(row).collect();
    for (record, metadata) in records.iter().zip(prepare(Set::Smith, &rows)) {
        let instance = Instance::read("swe_smith", metadata.as_object().unwrap()).unwrap();
        let expected = &record["expected"];
        assert_eq!(instance.image, text(&expected["image_name"]));
        assert_has!(instance.script, format!("\n{}\n", text(&expected["test_command"])));
        let statuses = instance.rules.read(text(&record["log"]), "", 0).unwrap();
        assert_eq!(json!(statuses), expected["statuses"], "{}", instance.id);
        let is_resolved = instance.rules.report(&statuses).is_resolved();
        assert_eq!(json!(is_resolved), record["published_resolved"], "{}", instance.id);
    }
}

/// The maker's parsers are not in a package, so the harness here replays the statuses they gave.
#[test]
#[ignore = "needs the public logs"]
fn every_rebench_v2_row_is_read_and_its_statuses_get_the_makers_verdict() {
    let records = public_records("swe-rebench-v2");
    let project = Project::empty();
    let names: Vec<_> =
        records.iter().map(|it| &it["row"]["install_config"]["log_parser"]).collect();
    let replay =
        format!("import json\nNAME_TO_PARSER = dict.fromkeys({}, json.loads)", json!(names));
    project.write("harness/lib/agent/log_parsers.py", replay);
    let harness = Harness::open("swe_rebench", &project.path("harness")).unwrap();
    let mut verdicts = 0;
    for record in &records {
        let row = record["row"].as_object().unwrap();
        let instance = Instance::read_with("swe_rebench", row, Some(&harness)).unwrap();
        let (_, name) = text(&row["repo"]).split_once('/').unwrap();
        assert_eq!(instance.workspace, format!("/{name}"));
        let Some(expected) = record.get("expected").filter(|it| it.is_object()) else { continue };
        let resolves = |statuses: &Value| {
            let log = format!(">>>>> Start Test Output\n{statuses}\n>>>>> End Test Output");
            instance.rules.report(&instance.rules.read(&log, "", 1).unwrap()).is_resolved()
        };
        assert_eq!(json!(resolves(&expected["statuses"])), expected["resolved"], "{}", instance.id);
        let failing = json!({text(&row["FAIL_TO_PASS"][0]): "FAILED"});
        assert!(!resolves(&with(expected["statuses"].clone(), failing)), "{}", instance.id);
        verdicts += 1;
    }
    assert_eq!((records.len(), verdicts), (6, 4));
}
