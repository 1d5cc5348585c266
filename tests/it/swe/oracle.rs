//! The parsers against those of the `swebench` package.

use super::dir;
use crate::support::{Project, Value, json};
use proptest::prelude::*;
use proptest::strategy::ValueTree;
use proptest::test_runner::TestRunner;
use std::process::Command;
use unirun::internals::swe::parsers;

/// Each case is a parser's name, an instance's id and a log. Returns the agreed statuses.
fn compare(cases: &[(String, &str, String)]) -> Vec<Value> {
    let project = Project::empty();
    project.write("cases.json", json!(cases).to_string());
    let mut python = Command::new(dir("UNIRUN_TOOLS").join("swebench/bin/python"));
    python.args(["-c", include_str!("oracle.py")]).arg(project.path("cases.json"));
    let ran = python.envs([("HF_HUB_OFFLINE", "1"), ("HF_HUB_DISABLE_TELEMETRY", "1")]).output();
    let official: Vec<Value> =
        serde_json::from_str(&project.ran(ran.unwrap()).exits(0).stdout).unwrap();
    assert_eq!(official.len(), cases.len());
    for ((name, id, log), official) in cases.iter().zip(&official) {
        let ours = json!(parsers::named(name, id, false).unwrap()(log));
        assert!(
            official.is_null() || ours == *official,
            "{name}: {ours}, not {official}, for {log:?}"
        );
    }
    official
}

#[test]
#[ignore = "needs the swebench package and the test runners"]
fn real_output_is_parsed_as_swebench_parses_it() {
    let runners = "cargo cucumber doctest googletest gotest jest jest_json jq maven minitest phpunit \
                   rspec_transformed_json ruby_unit tap";
    let run = |runner: &str| {
        let project = Project::empty();
        let mut bash = Command::new("bash");
        bash.args(["-c", include_str!("runners.sh"), "bash", runner]).current_dir(project.path(""));
        (format!("parse_log_{runner}"), "", project.ran(bash.output().unwrap()).stdout)
    };
    let cases: Vec<_> = runners.split(' ').map(run).collect();
    for ((name, _, log), statuses) in cases.iter().zip(compare(&cases)) {
        let has = |word: &str, status: &str| {
            let mut tests = statuses.as_object().unwrap().iter();
            tests.any(|(test, its)| test.to_lowercase().contains(word) && its == status)
        };
        assert!(has("good", "PASSED") && has("bad", "FAILED"), "{name}: {statuses} for\n{log}");
    }
}

/// Lines in every test runner's format; `@` stands for a name.
const LINES: &str = "PASSED @|FAILED @ - @|ERROR @|ERROR: @|XFAIL @ - @|SKIPPED [2] @|SKIPPED @|@ PASSED|\
    @ FAILED|@ PASSED @|\x1b[32mPASSED\x1b[0m @|PASSED|FAILED|@ ... ok|@ ...  OK|@ ... FAIL|@ ... ERROR|\
    @ ... skipped @|@ ... @|ok|FAIL: @|--version is equivalent to version|\
    Applying sites.0002_alter_domain_unique...test_no_migrations@ ... ok|\
    @ ... Internal Server Error: /@/\nok|@ ... System check identified no issues (0 silenced)\nok|\
    @ ... Testing against Django installed in @\n@ silenced).\nok|test_@ ok|test_@ F|test_@ E|\
    __ @.py:@ __|  [junit] [PASS] @|[junit] [ERR] @|PASS: @|test @ ... ok|test @ ... FAILED|@ ..F-|@ ...|\
    1: [  OK ] @ (1 ms)|[ FAILED ] @ (@)|--- PASS: @ (0s)|  --- SKIP: @ (@)|--- FAIL: @ (0s)|[PASSED] @|\
    [FAILED] @|pass  @|FAIL  @|skip @|@. @= 0.1 s = F|@. = @|@ - passed|@ - failed@|test: @: .@|@:\tE|@: O@|\
    ok 1 @|not ok 2 @|✓ @ (3 ms)|  ✕ @|○ @|✓ @ 3ms|× @|↓ @ [skipped]|[ok]: @ (2 ms)|[err]: @ in @|\
    [ignore]: @|@ (@)| ✔ @|    ✔ @| ✘ @|↩@|      ✖ @|Starting browser|Starting browser|SUMMARY:|  @|    @|\
    + mvn -Dtest=@|[INFO] BUILD SUCCESS|BUILD FAILURE|@ > @|> @ FAILED|@|\
    <doctest><TestCase name='@'><SubCase name='@'><Expression success='true'/><SubCase name='b'>\
    <Expression success='false'/></SubCase></SubCase><SubCase name='c'/></TestCase></doctest>";
const NAME: &str =
    r"(a|b|é|F| |\t|\.|:|\[|\]|\[/|/|\*| - | \.\.\. |\(|\)|1|MouseButton\.LEFT|FAILED){0,4}";

#[test]
#[ignore = "needs the swebench package"]
fn generated_output_is_parsed_as_swebench_parses_it() {
    let line = (prop::sample::select(LINES.split('|').collect::<Vec<_>>()), NAME, NAME);
    let line = line.prop_map(|(line, a, b)| line.replacen('@', &a, 1).replace('@', &b));
    let log = prop::collection::vec(line, 1..60).prop_map(|lines| lines.join("\n"));
    let mut random = TestRunner::deterministic();
    let mut cases = Vec::new();
    for round in 0..300 {
        let log = log.new_tree(&mut random).unwrap().current();
        for name in parsers::names() {
            let ids =
                if name.ends_with("jekyll") { ["a-9141", "a-8761"] } else { ["a-2005", "a-2006"] };
            cases.push((name, ids[round % 2], log.clone()));
        }
    }
    let official = compare(&cases);
    for name in parsers::names() {
        let has_results = |statuses: &Value| statuses.as_object().is_some_and(|it| !it.is_empty());
        let telling =
            cases.iter().zip(&official).filter(|(case, it)| case.0 == name && has_results(it));
        assert!(telling.count() >= 20, "the logs hardly exercise {name}");
    }
}
