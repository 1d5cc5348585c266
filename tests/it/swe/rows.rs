//! How rows of each form resolve.

use super::{dir, toy};
use crate::support::{Project, Value, json, with};
use std::path::Path;
use std::time::Duration;
use unirun::internals::swe::Instance;
use unirun::internals::{Config, Flags, Resolved, resolve_row};

fn load(config: &Path) -> Config {
    Config::load(&Flags { config: config.into(), ..Flags::default() }, Default::default()).unwrap()
}

fn resolve(family: &str, row: Value) -> Result<Resolved, String> {
    let project = Project::empty();
    project.write("config.yaml", format!("name: {family}"));
    resolve_row(&load(&project.path("config.yaml")), row, "0").map_err(|error| error.to_string())
}

#[test]
fn a_row_gets_the_benchmarks_defaults() {
    let row = toy::row("Acme__Toy-1", &[]);
    for (family, change, image) in [
        ("swe_bench", json!({}), "swebench/sweb.eval.x86_64.acme_1776_toy-1:latest"),
        ("swe_rebench", json!({}), "swerebench/sweb.eval.x86_64.acme_1776_toy-1:latest"),
        ("swe_bench_multilingual", json!({"image": "own:1"}), "own:1"),
    ] {
        let task = resolve(family, with(row.clone(), change)).unwrap().task;
        let [agent, grader] = task.specs().unwrap();
        assert_eq!(
            (&*agent.image, agent.network.is_enabled(), grader.network.is_enabled()),
            (image, false, true)
        );
        assert_eq!(task.settings.verify_timeout(), Duration::from_secs(1800));
    }
}

/// Declares a test for each change to the toy row that is rejected, with a part of its error.
macro_rules! rejected_rows {
    ($($name:ident: $family:literal, $change:tt => $message:literal,)+) => {$(
        #[test]
        fn $name() {
            let row = with(toy::row("a", &[]), json!($change));
            assert_has!(resolve($family, row).err().unwrap(), $message);
        }
    )+};
}

rejected_rows! {
    a_base_commit_must_be_hexadecimal:
        "swe_bench", {"base_commit": "HEAD; reboot"} => "`metadata.base_commit`",
    test_names_must_be_a_list:
        "swe_bench", {"FAIL_TO_PASS": "sum"} => "`metadata.FAIL_TO_PASS`: expected a list",
    a_row_needs_at_least_one_test:
        "swe_bench", {"FAIL_TO_PASS": [], "PASS_TO_PASS": []} => "both empty",
    a_misspelled_parser_gets_a_suggestion:
        "swe_bench", {"log_parser": "parse_log_pytset"} => "did you mean `parse_log_pytest`",
    a_script_must_print_the_markers:
        "swe_bench", {"eval_script": "pytest"} => "`metadata.eval_script`: the script must print",
    an_unsupported_eval_type_is_rejected:
        "swe_bench", {"eval_type": "fail_only"} => "`metadata.eval_type`",
    a_test_patch_must_stay_in_the_repository:
        "swe_bench", {"test_patch": "diff --git a/../x b/../x"} => "`metadata.test_patch`",
    an_invalid_image_is_rejected: "swe_bench", {"image": "a b"} => "`metadata.image`",
    a_row_cannot_choose_the_predictions_agent:
        "swe_bench", {"agent": {"name": "predictions"}} => "a row can't choose",
    a_row_with_no_script_needs_a_known_repository:
        "swe_bench", {"eval_script": "", "log_parser": ""} => "`metadata.repo`",
    a_row_with_no_script_needs_a_version:
        "swe_bench", {"eval_script": "", "log_parser": "", "repo": "django/django"}
        => "`metadata.version`",
    a_multilingual_row_needs_a_script:
        "swe_bench_multilingual", {"eval_script": "", "log_parser": ""} => "--scripts-from",
    a_rebench_row_with_no_script_needs_a_test_command:
        "swe_rebench", {"eval_script": "", "log_parser": ""} => "`metadata.test_cmd`",
}

#[test]
fn rebench_commands_may_be_nested_or_flat() {
    let commands =
        json!({"install": "make", "test_cmd": "pytest -rA", "log_parser": "parse_log_pytest"});
    for form in [json!({"install_config": commands}), commands] {
        let row = with(super::as_release_4(toy::row("a", &[])), form);
        let instance = Instance::read("swe_rebench", row.as_object().unwrap()).unwrap();
        assert_has!(
            instance.script,
            "\nmake\ngit checkout ",
            "\npytest -rA tests/cases tests/more\n"
        );
    }
}

#[test]
#[ignore = "needs Uni-Agent's sample rows"]
fn uni_agents_rows_resolve_as_they_are() {
    let samples = dir("UNIRUN_SHARED").join("inputs/uni-agent");
    let config = load(&samples.join("tasks.yaml"));
    let resolve_all = |name: &str| -> Vec<_> {
        let rows = unirun::internals::open_dataset(&samples.join(name)).unwrap();
        rows.map(|row| resolve_row(&config, row.unwrap().body.parse().unwrap(), "")).collect()
    };
    let (lines, table) = (resolve_all("rows.jsonl"), resolve_all("mixed.parquet"));
    // The row's number, its turns, temperature and `top_p`, and how many warnings it gets.
    let expected = [(1, 60, 0.7, None, 0), (2, 12, 0.7, Some(0.9), 0), (3, 60, 0.1, None, 3)];
    for (resolved, (number, turns, temperature, top_p, warned)) in
        lines.iter().zip(expected).chain(table[..2].iter().zip(expected))
    {
        let Resolved { task, warnings, .. } = resolved.as_ref().unwrap();
        let (settings, model) = (&task.settings, &task.agent.model);
        let image = format!("mirror/rebench/sweb.eval.x86_64.acme_1776_tally-{number}:v3");
        assert_eq!(task.specs().unwrap()[0].image, image);
        assert_eq!((settings.max_turns(), settings.verify_timeout().as_secs()), (turns, 900));
        assert_eq!((model.temperature, model.top_p), (Some(temperature), top_p));
        assert_eq!((settings.metadata.len(), warnings.len()), (13, warned));
        assert_eq!(settings.sandbox.runtime_timeout.unwrap().0.as_secs(), 5400);
        let prompt = json!([
            {"role": "system", "content": "You repair code under /testbed. Call submit with {} when done."},
            {"role": "user", "content": "Repository: acme/tally\n\nmean([]) raises ZeroDivisionError; it should return 0.0."},
        ]);
        assert_eq!(json!(settings.prompt.0), prompt);
    }
    let refusals = ["sandbox.provider", "agent.max_step", "available: swe_rebench, terminal_bench"];
    for (index, message) in refusals.into_iter().enumerate() {
        assert_has!(lines[3 + index].as_ref().err().unwrap(), message);
    }
}
