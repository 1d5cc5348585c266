//! Scripts, statuses and verdicts against what the `swebench` package gave for public data.

use super::{as_release_4, text};
use crate::support::public_records;
use serde_json::json;
use sha2::{Digest, Sha256};
use std::collections::HashMap;
use unirun::internals::swe::{Instance, parsers};
use unirun::internals::swe::{Rules, built_in};

const RELEASE: &str = "5.0.2";

#[test]
#[ignore = "needs the public logs"]
fn every_log_gets_its_statuses_and_verdict() {
    let records =
        [public_records("eval-logs-official"), public_records("eval-logs-sdist")].concat();
    assert_eq!(records.len(), 48);
    for record in records {
        let (id, log) = (text(&record["instance_id"]), text(&record["log"]));
        let names = |list: &str| serde_json::from_value(record[list].clone()).unwrap();
        let parser = parsers::named(text(&record["log_parser"]), id, false).unwrap();
        let rules = Rules::new(built_in(parser), names("FAIL_TO_PASS"), names("PASS_TO_PASS"));
        let exit_code = log.lines().find_map(|line| line.strip_prefix(">>>>> Test Exit Code: "));
        let read = rules.read(log, "", exit_code.map_or(0, |code| code.parse().unwrap()));
        let expected = &record["expected"][RELEASE];
        assert_eq!(json!(read.is_ok()), expected["found"], "{id}");
        let statuses = read.unwrap_or_default();
        assert_eq!(json!(statuses), expected["statuses"], "{id}");
        let (report, official) = (rules.report(&statuses), &expected["report"]);
        let official = official.get(id).unwrap_or(official);
        assert_eq!(json!(report.is_resolved()), official["resolved"], "{id}");
        for list in ["FAIL_TO_PASS", "PASS_TO_PASS"].into_iter().filter(|_| !statuses.is_empty()) {
            assert_eq!(json!(report)[list], official["tests_status"][list], "{id}");
        }
    }
}

#[test]
#[ignore = "needs the public logs"]
fn every_runners_output_gets_its_statuses() {
    let records = public_records("runner-output");
    assert_eq!(records.len(), 15);
    for record in records {
        let log = text(&record["log"]).replace("\r\n", "\n").replace('\r', "\n");
        for (name, expected) in record["expected"][RELEASE].as_object().unwrap() {
            let statuses = parsers::named(name, "", false).unwrap()(&log);
            assert_eq!(json!(statuses), *expected, "{name} on {}", record["source"]);
        }
    }
}

#[test]
#[ignore = "needs the public rows"]
fn a_row_with_no_script_gets_that_of_release_4() {
    let hashes = public_records("eval-script-hashes-4.1.0");
    let hashes: HashMap<_, _> =
        hashes.iter().map(|it| (text(&it["instance_id"]), &it["sha256"])).collect();
    let rows = [public_records("swe-bench-verified"), public_records("swe-bench-lite")].concat();
    assert_eq!(rows.len(), 800);
    for row in rows.into_iter().map(as_release_4) {
        let Instance { id, mut script, base_commit, .. } =
            Instance::read("swe_bench", row.as_object().unwrap()).unwrap();
        // The one intended difference: a reset with no paths is omitted.
        let reset = format!("git checkout {base_commit} ");
        if !script.contains(&reset) {
            script = script.replacen("git apply -v", &format!("{reset}\ngit apply -v"), 1)
                + &reset
                + "\n";
        }
        assert_eq!(hex::encode(Sha256::digest(&script)), text(hashes[&*id]), "{id}:\n{script}");
    }
}
