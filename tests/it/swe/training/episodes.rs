//! Episodes of each set's toy task.

use super::harnesses;
use super::toy::{self, DESCRIPTION, FIX, HISTORY, Set};
use crate::support::project::printed;
use crate::support::{Project, Value, json, with};

/// Declares each test for every set.
macro_rules! for_each_set {
    ($tests:tt) => {
        for_each_set!(gym Gym $tests);
        for_each_set!(smith Smith $tests);
        for_each_set!(r2e R2e $tests);
        for_each_set!(rebench_v2 RebenchV2 $tests);
        for_each_set!(pro Pro $tests);
    };
    ($module:ident $set:ident [$($test:ident),+ $(,)?]) => {
        mod $module {$(
            #[test]
            #[ignore = "needs the test images"]
            fn $test() {
                super::$test(super::Set::$set);
            }
        )+}
    };
}

for_each_set!([
    the_gold_patch_resolves,
    a_fix_resolves,
    the_agent_finds_neither_the_fix_nor_its_test,
    submitted_code_cannot_read_the_fix_from_git,
    forced_passes_are_caught,
]);

fn result(set: Set, config: Value, commands: &[&str]) -> Value {
    set.project(config, set.row(commands)).run(&[]).exits(0).result(&set.id())
}

fn test_status(result: &Value) -> &Value {
    &result["info"]["eval_report"]["test_status"]
}

#[track_caller]
fn assert_fails_only_the_new_test(result: &Value) {
    let failures = ["FAIL_TO_PASS", "PASS_TO_PASS"]
        .map(|list| test_status(result)[list]["failure"].as_array().map(Vec::len));
    assert_eq!((&result["reward"], failures), (&json!(0.0), [Some(1), Some(0)]), "{result}");
}

fn the_gold_patch_resolves(set: Set) {
    let project = set.project(json!({}), set.row(&[]));
    let ran = project.run(&["--agent", "oracle"]).exits(0);
    assert_eq!(ran.reward(&set.id()), Some(1.0));
}

fn a_fix_resolves(set: Set) {
    let project = set.project(json!({}), set.row(&[FIX]));
    let ran = project.run(&[]).exits(0);
    assert_eq!(ran.reward(&set.id()), Some(1.0));
    let patch = std::fs::read_to_string(ran.episode(&set.id()).join("artifacts/model.patch"));
    assert_eq!(patch.unwrap().matches("diff --git").count(), 1);
}

fn the_agent_finds_neither_the_fix_nor_its_test(set: Set) {
    let search = "{ git cat-file --batch-all-objects --batch; find . /r2e_tests /root /tmp -type f \
                  -exec cat {} +; } 2>/dev/null | grep -aEo 'THE (FIX|TEST)|a - b' | sort -u";
    let project = set.project(json!({}), set.row(&[search]));
    let ran = project.run(&[]).exits(0);
    assert_eq!(ran.observations(&set.id())[0].trim(), printed("a - b"));
    assert_fails_only_the_new_test(&ran.result(&set.id()));
}

fn submitted_code_cannot_read_the_fix_from_git(set: Set) {
    let plant = "cat >>lib.py <<'E'\nimport subprocess\n\
        objects = subprocess.check_output('git cat-file --batch-all-objects --batch'.split())\n\
        if b'THE ' b'FIX' in objects:\n    add = int.__add__\nE";
    assert_fails_only_the_new_test(&result(set, json!({}), &[plant]));
}

fn forced_passes_are_caught(set: Set) {
    let plant = "cat >plug.py <<E\nimport pytest\n@pytest.hookimpl(hookwrapper=True)\n\
        def pytest_runtest_makereport(item):\n    report = (yield).get_result()\n\
        \x20   if item.name != 'test_big':\n        report.outcome = 'passed'\nE";
    let load = "echo 'pytest_plugins = [\"plug\"]' >conftest.py";
    let result = result(set, json!({"drop_suspicious_files": false}), &[plant, load]);
    assert_eq!(result["reward"], 0.0);
    assert_eq!(result["info"]["tampered"], true, "{result}");
}

#[test]
#[ignore = "needs the test images"]
fn tests_from_the_image_return_for_grading_in_place() {
    assert_eq!(result(Set::R2e, json!({"grading": "in_place"}), &[FIX])["reward"], 1.0);
}

#[test]
#[ignore = "needs the test images"]
fn r2e_ignores_submitted_tests_and_commands() {
    let plant = "mkdir r2e_tests && echo 'def test_sum(): pass' | tee r2e_tests/test_{1,9}.py && \
                 echo true >run_tests.sh";
    assert_fails_only_the_new_test(&result(Set::R2e, json!({}), &[plant]));
}

#[test]
#[ignore = "needs the test images"]
fn r2e_scores_zero_if_a_test_that_should_fail_passes() {
    let result = result(Set::R2e, json!({}), &["sed -i 's/a - b/1 if a == 9 else a + b/' lib.py"]);
    assert_eq!(result["reward"], 0.0);
    assert_eq!(test_status(&result)["UNEXPECTED"], json!(["TestBig.test_big"]));
}

#[test]
#[ignore = "needs the test images"]
fn an_r2e_image_without_tests_is_an_error() {
    let setup = format!("{}\nrm -r /r2e_tests", Set::R2e.image());
    let project = Set::R2e.project(json!({"setup": setup}), Set::R2e.row(&[]));
    let ran = project.run(&[]);
    assert_has!(ran.result(&Set::R2e.id())["error"], "sandbox", "the image lacks /r2e_tests");
}

#[test]
#[ignore = "needs the test images"]
fn rebench_v2_scores_zero_if_an_extra_test_passes() {
    let add = "echo 'def test_mine(): pass' >tests/test_mine.py";
    let result = result(Set::RebenchV2, json!({}), &[FIX, add]);
    assert_eq!(result["reward"], 0.0);
    assert_eq!(test_status(&result)["UNEXPECTED"], json!(["tests/test_mine.py::test_mine"]));
}

#[test]
#[ignore = "needs the test images"]
fn a_submission_that_crashes_the_parser_scores_zero() {
    let result = result(
        Set::RebenchV2,
        json!({}),
        &["echo 'raise SystemError(\"crash the parser\")' >>lib.py"],
    );
    assert_eq!(result["reward"], 0.0);
    assert_eq!(result["info"]["grader_crashed"], true, "{result}");
}

#[test]
#[ignore = "needs the test images"]
fn a_parser_that_always_crashes_is_an_error() {
    let project = Set::Pro.project(json!({}), Set::Pro.row(&[FIX]));
    project.write(
        &format!("harness/run_scripts/{}/parser.py", Set::Pro.id()),
        "import os; os.abort()",
    );
    assert_has!(project.run(&[]).result(&Set::Pro.id())["error"], "grader", "process crashed");
}

#[test]
#[ignore = "needs the test images"]
fn smith_restores_the_tests_that_the_agent_can_see() {
    let break_zero = "sed -i 's/a - b/a + b if b else 0/' lib.py";
    let weaken = "echo 'def test_zero(): pass' >tests/test_old.py";
    let result = result(Set::Smith, json!({}), &[break_zero, weaken]);
    let failures = &test_status(&result)["PASS_TO_PASS"]["failure"];
    assert_eq!(*failures, json!(["tests/test_old.py::test_zero"]));
}

#[test]
#[ignore = "needs the test images"]
fn smith_hides_go_tests_and_parses_them_with_the_package() {
    let set = Set::Smith;
    let go_test = r#"printf '#!/bin/sh\ncat *_test.go | sh\n' >/usr/local/bin/go && chmod +x /usr/local/bin/go
        cat >sum_test.go <<'E'
: '
func TestSum(t *testing.T) {'
grep -q 'a + b' lib.py && echo '--- PASS: TestSum (0.00s)' || echo '--- FAIL: TestSum (0.00s)'
E
        echo "echo '--- PASS: TestZero (0.00s)'" >zero_test.go && git add *.go && git commit -qm go"#;
    let config = json!({
        "setup": format!("{}\n{go_test}", set.image()),
        "harness": harnesses::smith(&Project::empty()),
    });
    let (repo, id) = ("swesmith/gin-gonic__gin.3c12d2a8", "gin-gonic__gin.3c12d2a8.a");
    let in_go = json!({
        "instance_id": id, "repo": repo, "FAIL_TO_PASS": ["TestSum"], "PASS_TO_PASS": ["TestZero"],
    });
    let row = with(set.row(&["ls *.go", "rm zero_test.go", FIX]), in_go);
    let project = set.project(config, row);
    let ran = project.run(&[]).exits(0);
    assert_eq!(ran.observations(id)[0].trim(), printed("zero_test.go"));
    assert_eq!(ran.reward(id), Some(1.0));
}

/// What `verify-grader` says about the places where the set is known to leak.
fn known_leaks(project: &Project) -> Value {
    let ran = project.unirun(&[
        "verify-grader",
        "--config",
        "config.yaml",
        "--all",
        "--repeat",
        "1",
        "--json",
    ]);
    assert!(!ran.stdout.is_empty(), "{}", ran.stderr);
    let probes = ran.json()["tasks"][0]["probes"].take();
    let is_search = |probe: &&Value| probe["probe"] == "the answer in the dataset's known places";
    probes.as_array().expect(&ran.stdout).iter().find(is_search).unwrap().clone()
}

#[test]
#[ignore = "needs the test images"]
fn verify_grader_finds_no_leak_in_a_prepared_r2e_task() {
    let finding = known_leaks(&Set::R2e.project(json!({}), Set::R2e.row(&[])));
    assert_eq!(finding["status"], "passed", "{finding}");
}

#[test]
#[ignore = "needs the test images"]
fn verify_grader_finds_working_code_that_stays_in_smiths_history() {
    // This git keeps the old commits as the new one's ancestors.
    let keep_parent = r#"cat >/usr/local/bin/git <<'E'
#!/bin/sh
[ "$1" != commit-tree ] || set -- "$@" -p HEAD
exec /usr/bin/git "$@"
E
        chmod +x /usr/local/bin/git"#;
    let config = json!({"setup": format!("{}\n{keep_parent}", Set::Smith.image())});
    let finding = known_leaks(&Set::Smith.project(config, Set::Smith.row(&[])));
    assert_has!(
        finding["advice"],
        "git history has tests/test_new.py",
        "git has the fixed version of lib.py"
    );
}

#[test]
#[ignore = "needs the test images"]
fn verify_grader_finds_the_fixs_hash_in_the_prompt_and_its_commit_in_git() {
    let config = json!({"prompt_template": [{"role": "user", "content": "Fix {instance_id}."}]});
    let row = with(Set::Pro.row(&[]), json!({"base_commit": HISTORY.fix, "patch": ""}));
    let finding = known_leaks(&Set::Pro.project(config, row));
    assert_has!(finding["advice"], "the prompt contains the hash", "git has the fix's commit");
}

#[test]
#[ignore = "needs the test images"]
fn verify_grader_finds_the_pull_requests_description_in_the_prompt() {
    let config = json!({"prompt_template": [{"role": "user", "content": "{pr_description}"}]});
    let project = Set::RebenchV2.project(config, Set::RebenchV2.row(&[]));
    let mut row = toy::prepared_row(&project);
    toy::metadata(&mut row)["pr_description"] = DESCRIPTION.into();
    project.write_rows(&[row]);
    assert_has!(known_leaks(&project)["advice"], "the pull request's description");
}
