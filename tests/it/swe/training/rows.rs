//! What `prepare` writes for each set, and which rows are refused.

use super::harnesses;
use super::toy::{self, HISTORY, Set};
use crate::support::{Project, RunOutput, Value, json, with};
use std::process::Command;
use unirun::internals::swe::Instance;
use unirun::internals::{Config, Flags, resolve_row};

fn prepared(set: Set, change: Value) -> Project {
    let project = Project::empty();
    set.prepare(&project, &[with(set.row(&["the issue"]), change)]).exits(0);
    project
}

/// Checks the prepared row's task under the config that `prepare` wrote, and returns its prompt.
/// `defaults` are the grader's time limit and whether it has a network.
#[track_caller]
fn assert_task(set: Set, image: &str, workspace: &str, defaults: (u64, bool)) -> String {
    let project = prepared(set, json!({}));
    let flags = Flags { config: project.path("rows.yaml"), ..Flags::default() };
    let config = Config::load(&flags, Default::default()).unwrap();
    let task = resolve_row(&config, toy::prepared_row(&project), "0").unwrap().task;
    let [agent, grader] = task.specs().unwrap();
    assert_eq!((task.id.clone(), &*agent.image), (set.id(), image));
    assert_eq!(task.task.workspace().unwrap().path.to_str(), Some(workspace));
    assert_eq!((task.settings.verify_timeout().as_secs(), grader.network.is_enabled()), defaults);
    let prompt = task.settings.prompt.0[0]["content"].as_str().unwrap();
    assert_has!(prompt, "<issue>\n[\"the issue\"]\n</issue>");
    for secret in [&HISTORY.fix[..7], "THE FIX", toy::DESCRIPTION, toy::SMITH_REPO] {
        assert!(!prompt.contains(secret), "{prompt}");
    }
    prompt.into()
}

#[test]
fn gym_gets_its_image_and_defaults() {
    let image = "xingyaoww/sweb.eval.x86_64.acme_s_toy-1:latest";
    assert_task(Set::Gym, image, "/testbed", (1800, true));
}

#[test]
#[ignore = "needs swesmith"]
fn smith_gets_its_image_and_defaults() {
    let image = "swebench/swesmith.x86_64.mewwts_1776_addict.75284f95";
    assert_task(Set::Smith, image, "/testbed", (600, false));
}

#[test]
fn r2e_gets_its_image_and_defaults() {
    let image = format!("namanjain12/toy_final:{}", HISTORY.fix);
    assert_task(Set::R2e, &image, "/testbed", (300, false));
}

#[test]
fn rebench_v2_gets_its_image_and_defaults() {
    assert_task(Set::RebenchV2, "docker.io/swerebenchv2/acme-toy:1", "/toy", (1800, true));
}

#[test]
fn pro_gets_its_image_and_defaults() {
    let prompt = assert_task(Set::Pro, "jefzda/sweap-images:toy", "/app", (3600, true));
    assert_has!(prompt, "<requirements>\nIt must\nadd.\n</requirements>");
}

#[test]
fn columns_that_describe_the_fix_are_dropped() {
    for set in [Set::R2e, Set::RebenchV2] {
        let mut row = toy::prepared_row(&prepared(set, json!({})));
        for column in
            ["prompt", "parsed_commit_content", "execution_result_content", "pr_description"]
        {
            assert_eq!(toy::metadata(&mut row).get(column), None, "{set:?}");
        }
    }
}

#[test]
fn each_row_records_the_commit_of_the_harness() {
    let project = Project::empty();
    harnesses::gym(&project);
    let commit = "git init -q && git -c user.name=a -c user.email=a@b commit -qm a --allow-empty \
                  && git rev-parse HEAD";
    let output =
        Command::new("sh").args(["-c", commit]).current_dir(project.path("harness")).output();
    let commit = String::from_utf8(output.unwrap().stdout).unwrap();
    Set::Gym.prepare(&project, &[Set::Gym.row(&[])]).exits(0);
    assert_eq!(toy::prepared_row(&project)["extra_info"]["harness"]["version"], commit.trim());
}

#[test]
fn the_digest_follows_the_parsers() {
    let project = prepared(Set::RebenchV2, json!({}));
    let digest = || {
        let arguments = "prepare swe-rebench-v2 published.jsonl --out rows.jsonl --harness harness";
        project.unirun(&arguments.split(' ').collect::<Vec<_>>()).exits(0);
        toy::prepared_row(&project)["extra_info"]["harness"]["digest"].take()
    };
    let first = digest();
    assert_eq!(digest(), first);
    project.write("harness/lib/agent/helper.py", "");
    assert_ne!(digest(), first);
}

#[test]
fn mypys_cases_are_one_argument() {
    let test_patch = "diff --git a/a.test b/a.test\n+[case testA]\n [case test$(B)]\n";
    let project = prepared(Set::Gym, json!({"repo": "python/mypy", "test_patch": test_patch}));
    let mut row = toy::prepared_row(&project);
    let instance = Instance::read("swe_gym", toy::metadata(&mut row).as_object().unwrap()).unwrap();
    assert_has!(instance.script, "\npytest -rA -k 'testA or test$(B)'\n");
}

/// Declares a test for each change to a published row that `prepare` refuses.
macro_rules! refused_by_prepare {
    ($($(#[$attribute:meta])? $name:ident: $set:ident, $change:tt => $message:literal,)+) => {$(
        #[test]
        $(#[$attribute])?
        fn $name() {
            let row = with(Set::$set.row(&[]), json!($change));
            let ran = Set::$set.prepare(&Project::empty(), &[row]).exits(2);
            assert_has!(ran.stderr, "published.jsonl:1", $message);
        }
    )+};
}

refused_by_prepare! {
    gym_needs_a_known_version:
        Gym, {"version": "9"} => "no commands for `repo` acme/toy at `version` 9",
    r2e_needs_a_test_that_passes:
        R2e, {"expected_output_json": "{}"} => "no test is expected to pass",
    r2e_needs_a_readable_commit: R2e, {"parsed_commit_content": "{"} => "`parsed_commit_content`",
    rebench_v2_needs_a_known_parser:
        RebenchV2, {"install_config": {"log_parser": "re"}} => "has no parser for `re`",
    rebench_v2_needs_a_test_command:
        RebenchV2, {"install_config": {"test_cmd": [" "]}} => "no test command",
    rebench_v2_needs_a_plain_directory: RebenchV2, {"repo": "acme/.."} => "expected OWNER/NAME",
    pro_needs_an_instance_of_the_harness:
        Pro, {"instance_id": "../run_scripts"} => "has no scripts",
    pro_needs_a_checkout_of_tests: Pro, {"before_repo_set_cmd": "make"} => "`git checkout COMMIT",
    pros_tests_must_be_in_the_repository:
        Pro, {"before_repo_set_cmd": "git checkout abcdef0 -- ../a"} => "`before_repo_set_cmd`",
    pros_lists_are_not_evaluated: Pro, {"fail_to_pass": "[str(1)]"} => "`fail_to_pass`",
    #[ignore = "needs swesmith"]
    smith_needs_a_known_repository: Smith, {"repo": "a/b"} => "no profile for `repo` a/b",
    #[ignore = "needs swesmith"]
    smith_refuses_a_bug_in_a_test_file:
        Smith, {"FAIL_TO_PASS": ["lib.py::lib.add"]} => "the bug is in the test file lib.py",
}

/// Returns what `inspect-dataset` prints about a row that it refuses.
fn refusal(config: Value, row: Value) -> String {
    let project = Project::empty();
    project
        .write("config.yaml", with(config, json!({"run": {"dataset": "rows.jsonl"}})).to_string());
    project.write_rows(&[row]);
    let RunOutput { code, stdout, stderr, .. } =
        project.unirun(&["inspect-dataset", "--config", "config.yaml"]);
    assert_ne!(code, 0, "{stdout}");
    stdout + &stderr
}

#[test]
fn a_published_row_is_refused_with_the_command_that_prepares_it() {
    for set in [Set::Gym, Set::Smith, Set::R2e, Set::RebenchV2, Set::Pro] {
        let printed = refusal(json!({"name": set.family()}), set.row(&[]));
        assert_has!(printed, format!("unirun prepare {}`", set.kind()));
    }
}

#[test]
fn a_row_cannot_name_the_harness() {
    let row = with(Set::RebenchV2.row(&[]), json!({"harness": "/tmp"}));
    assert_has!(refusal(json!({"name": "swe_rebench"}), row), "`harness`: ", "a row can't");
}

#[test]
fn a_directory_that_is_not_the_harness_is_refused() {
    let printed = refusal(json!({"name": "swe_rebench", "harness": "."}), Set::RebenchV2.row(&[]));
    assert_has!(printed, "`harness`", "it has no lib/agent/log_parsers.py");
}
