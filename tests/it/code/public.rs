//! Real problems, judged by unirun and by LiveCodeBench's own checker.

use super::*;
use std::process::Command;

#[test]
#[ignore = "needs the public data"]
fn real_replies_get_their_published_reward() {
    let records = public_records("nemo-code-gen");
    let project = project(Provider::Native, json!({}), &records);
    let replies = records.iter().map(|it| (it.clone(), it["reply"].as_str().unwrap().into()));
    assert_eq!(column(&grade(&project, replies), "reward"), column(&records, "published_reward"));
}

#[test]
#[ignore = "needs LiveCodeBench's checker and the public data"]
fn verdicts_on_real_cases_are_livecodebenchs() {
    let python = format!("{}/scorers/bin/python", std::env::var("UNIRUN_TOOLS").unwrap());
    let problems = shared("data/code-contests.jsonl.gz");
    let output =
        Command::new(python).args(["-B", &bundled("tests/it/code/oracle.py"), &problems]).output();
    let expected = json_lines(&Project::empty().ran(output.unwrap()).exits(0).stdout);
    assert!(expected.len() >= 100);

    let project = project(Provider::Native, json!({}), &public_records("code-contests"));
    let replies =
        expected.iter().map(|it| (it["id"].clone(), fenced(it["program"].as_str().unwrap())));
    let results = grade(&project, replies);
    assert_eq!(column(&results, "reward"), column(&expected, "reward"));
}
