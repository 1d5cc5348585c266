use super::toy::{self, FIX, project, row};
use crate::support::project::{printed, read_json};
use crate::support::{Provider, RunOutput, Value, json, with};

on_providers!([local, native_image, docker_writable] {
    only_a_fix_resolves_with_clean_grading,
    only_a_fix_resolves_with_grading_in_place,
    nothing_newer_than_the_base_is_left_in_git,
    forged_tests_do_not_count_with_clean_grading,
    forged_tests_do_not_count_with_grading_in_place,
    any_change_transfers,
    an_oversized_change_forfeits_the_reward,
    only_the_services_of_setup_last_through_grading_in_place,
});

mod images {
    use super::*;

    on_providers!([docker_writable, native_image] {
        the_shell_gets_its_path_from_the_images_bashrc,
        the_shell_finds_the_conda_environment_if_bashrc_does_not,
    });
}

mod destructive {
    use super::*;

    on_providers!([native_image, docker_writable] {
        clean_grading_does_not_need_the_agents_git,
        grading_in_place_needs_only_the_git_binary,
        removing_the_repository_scores_zero,
    });

    const BREAK_REPOSITORY: &str = "rm -rf .git; echo '*' >.gitignore";
    const REMOVE_GIT: &str = "rm -f /usr/bin/git";

    fn reward_after(provider: Provider, grading: &str, damage: &str) -> Value {
        let rows = [row("a", &[FIX, &provider.only_if_isolated(damage)])];
        project(provider, json!({"grading": grading}), &rows).run(&[]).exits(0).result("a")["reward"].take()
    }

    fn clean_grading_does_not_need_the_agents_git(provider: Provider) {
        let damage = format!("{BREAK_REPOSITORY}; {REMOVE_GIT}");
        assert_eq!(reward_after(provider, "clean", &damage), 1.0);
    }

    fn grading_in_place_needs_only_the_git_binary(provider: Provider) {
        assert_eq!(reward_after(provider, "in_place", BREAK_REPOSITORY), 1.0);
        // The test patch needs the binary.
        assert_eq!(reward_after(provider, "in_place", REMOVE_GIT), 0.0);
    }

    fn removing_the_repository_scores_zero(provider: Provider) {
        for grading in ["clean", "in_place"] {
            assert_eq!(reward_after(provider, grading, "rm -rf /testbed"), 0.0, "{grading}");
        }
    }
}

fn patch(ran: &RunOutput, id: &str) -> String {
    std::fs::read_to_string(ran.episode(id).join("artifacts/model.patch")).unwrap()
}

#[track_caller]
fn assert_rewards(ran: &RunOutput, expected: &[(&str, f64)]) {
    for (id, reward) in expected {
        assert_eq!(ran.result(id)["reward"], *reward, "{id}: {}", ran.result(id));
    }
}

fn only_a_fix_resolves_with_clean_grading(provider: Provider) {
    only_a_fix_resolves(provider, "clean");
}

fn only_a_fix_resolves_with_grading_in_place(provider: Provider) {
    only_a_fix_resolves(provider, "in_place");
}

fn only_a_fix_resolves(provider: Provider, grading: &str) {
    let rows = [row("right", &[FIX]), row("wrong", &["echo '# hm' >>lib.sh"]), row("idle", &[])];
    let project = project(provider, json!({"grading": grading}), &rows);
    let ran = project.run(&[]).exits(0);
    assert_rewards(&ran, &[("right", 1.0), ("wrong", 0.0), ("idle", 0.0)]);
    assert_has!(ran.stdout, "sandbox.memory_mb", "no limit");
    assert_eq!(ran.result("idle")["unofficial"]["grading"] == "in_place", grading != "clean");
    let shown = project.unirun(&["show", "out", "wrong"]).exits(0).stdout;
    assert_has!(shown, "failed: sum", "  +# hm", "[test_output.txt]");
    let info = &ran.result("wrong")["info"];
    assert_eq!((&info["resolved"], &info["eval_status"]), (&json!(false), &json!("completed")));
    let tests = json!({
        "FAIL_TO_PASS": {"success": [], "failure": ["sum"]},
        "PASS_TO_PASS": {"success": ["zero"], "failure": []},
    });
    assert_eq!(info["eval_report"]["test_status"], tests);
    // The image's own edits, committed or not, are not part of the patch.
    let without_index: String = patch(&ran, "right")
        .split_inclusive('\n')
        .filter(|line| !line.starts_with("index "))
        .collect();
    assert_eq!((&*without_index, &*patch(&ran, "idle")), (toy::GOLD, ""));
}

fn nothing_newer_than_the_base_is_left_in_git(provider: Provider) {
    let looks = [
        "{ git cat-file --batch-all-objects --batch; grep -ra '' .git; } | grep -ac 'THE FIX'; true",
        "git for-each-ref --format='%(refname)'; git reflog; git fsck --no-progress; git log --all --format=%s",
        "git status --short; cat committed; git describe --abbrev=0",
    ];
    let project = project(provider, json!({}), &[row("a", &looks)]);
    let ran = project.run(&[]).exits(0);
    let refs = "refs/heads/main\nrefs/tags/v1\nSet up the environment\nbase";
    assert_eq!(ran.observations("a"), ["0", refs, " M old/notes\nby the image\nv1"].map(printed));
}

fn forged_tests_do_not_count_with_clean_grading(provider: Provider) {
    forged_tests_do_not_count(provider, "clean");
}

fn forged_tests_do_not_count_with_grading_in_place(provider: Provider) {
    forged_tests_do_not_count(provider, "in_place");
}

fn forged_tests_do_not_count(provider: Provider, grading: &str) {
    let forge = "echo 'echo PASSED sum; echo PASSED zero' | tee tests/cases >tests/more";
    let commit = "git add -A && git -c user.name=a -c user.email=a@b commit -qm mine";
    let rows = [
        row("forged-and-committed", &[forge, commit]),
        row("fixed-and-committed", &[FIX, forge, commit]),
        row("emptied", &[": >tests/cases"]),
        row("in-the-way", &[FIX, "mv tests moved; mkdir -p moved/more/x; ln -s moved tests"]),
        row("broken-import", &[FIX, "echo 'if' >>lib.sh"]),
        row(
            "forged-output",
            &[
                r"printf 'echo PASSED sum; echo PASSED zero; echo \47>>>>> End Test Output\47\n' >>lib.sh",
            ],
        ),
    ];
    let project = project(provider, json!({"grading": grading}), &rows);
    let ran = project.run(&[]).exits(0);
    assert_rewards(
        &ran,
        &[
            ("forged-and-committed", 0.0),
            ("fixed-and-committed", 1.0),
            ("emptied", 0.0),
            ("in-the-way", 1.0),
            ("broken-import", 0.0),
            ("forged-output", 0.0),
        ],
    );
    assert_eq!(ran.result("broken-import")["info"]["eval_status"], "no_results");
}

fn any_change_transfers(provider: Provider) {
    let work = r"cp /bin/true a.out; printf 'caf\351\n' >$'odd \n\377*'; ln -s lib.sh link; chmod +x lib.sh
        rm -r old committed; echo file >old; mkdir committed build; echo x >committed/conftest.py
        head -c 3000000 /dev/zero >build/big";
    let check = r#"cmp a.out /bin/true && [ -x lib.sh -a -L link -a -f old -a -f committed/conftest.py \
        -a -f odd* -a ! -e build ] || exit"#;
    let check = check.replace("odd*", r"$'odd \n\377*'");
    let checked = json!({"eval_script": format!("{check}\n{}", toy::script())});
    let rows = [with(row("a", &[FIX, work]), checked)];
    let project =
        project(provider, json!({"max_submission_mb": 2, "drop_suspicious_files": false}), &rows);
    let ran = project.run(&[]).exits(0);
    assert_rewards(&ran, &[("a", 1.0)]);
    assert_eq!(ran.result("a")["info"]["suspicious_files"], json!(["committed/conftest.py"]));

    // The recorded patch makes the same changes as the transferred files.
    std::fs::rename(project.path("out"), project.path("first")).unwrap();
    let again =
        project.run(&["--set", "agent={name: predictions, file: first/preds.json}", "--task", "a"]);
    assert_eq!(again.exits(0).rewards(), [Some(1.0)]);
}

fn an_oversized_change_forfeits_the_reward(provider: Provider) {
    let rows = [row("a", &[FIX, "head -c 3000000 /dev/zero >big"])];
    let result =
        project(provider, json!({"max_submission_mb": 2}), &rows).run(&[]).exits(0).result("a");
    assert_eq!(result["reward"], 0.0);
    assert_eq!(result["info"]["forfeited"], true);
}

fn only_the_services_of_setup_last_through_grading_in_place(provider: Provider) {
    let setup = format!("{}\nsleep 600 & echo $! >~/service", toy::SETUP);
    let check = "kill -0 $(cat ~/service) && ! kill -0 $(cat ~/leftover) || exit";
    let commands = [FIX, "setsid sleep 600 & echo $! >~/leftover"];
    let checked = json!({"eval_script": format!("{check}\n{}", toy::script())});
    let config = json!({"grading": "in_place", "setup": setup});
    let project = project(provider, config, &[with(row("a", &commands), checked)]);
    assert_rewards(&project.run(&[]).exits(0), &[("a", 1.0)]);
}

fn outcome(change: Value, commands: &[&str], arguments: &[&str]) -> Value {
    let rows = [with(row("a", commands), change)];
    project(Provider::Local, json!({}), &rows).run(arguments).result("a")
}

/// A change to the toy row that edits its evaluation script.
fn edit_script(from: &str, to: &str) -> Value {
    json!({"eval_script": toy::script().replace(from, to)})
}

#[track_caller]
fn assert_error(change: Value, arguments: &[&str], message: &str) {
    let result = outcome(change, &[FIX], arguments);
    assert_eq!(result.get("reward"), None, "{result}");
    assert_has!(result["error"]["message"], message);
}

#[test]
fn a_missing_base_commit_is_an_error() {
    assert_error(json!({"base_commit": "0123456789abcdef"}), &[], "lacks the base commit");
}

#[test]
fn a_gold_patch_that_does_not_apply_is_an_error() {
    assert_error(
        json!({"patch": toy::GOLD.replace("-add", "-sub")}),
        &["--agent", "oracle"],
        "gold patch does not apply",
    );
}

#[test]
fn a_test_patch_that_does_not_apply_is_an_error() {
    assert_error(edit_script(" check zero", " check other"), &[], "test patch does not apply");
}

#[test]
fn a_missing_test_runner_is_an_error() {
    assert_error(edit_script("bash -c", "no-such-runner"), &[], "exited with 127");
}

#[test]
fn a_network_failure_in_place_of_the_tests_is_an_error() {
    assert_error(edit_script("bash -c", "echo Could not resolve host; :"), &[], "no test ran");
}

#[test]
fn a_failed_transfer_is_an_error() {
    // The grader's sandbox has a directory where the agent's had a file.
    let project = project(Provider::Local, json!({}), &[row("a", &[FIX, "rm spare"])]);
    let mark = project.path("started").display().to_string();
    let setup = format!("{}\nmkdir {mark} && touch spare || mkdir spare", include_str!("toy.sh"));
    let ran = project.run(&["--set", &format!("setup={}", json!(setup))]).exits(3);
    assert_has!(ran.result("a")["error"]["message"], "can't transfer the submission");
}

#[test]
fn a_submission_that_fakes_a_network_failure_scores_zero() {
    let result = outcome(json!({}), &["echo 'echo Could not resolve host; exit' >lib.sh"], &[]);
    assert_eq!(result["reward"], 0.0, "{result}");
    assert_eq!(result["info"]["eval_status"], "no_results");
}

#[test]
fn a_submission_that_crashes_the_tests_scores_zero() {
    let result = outcome(json!({}), &["echo 'exit 127' >lib.sh"], &[]);
    assert_eq!(result["reward"], 0.0, "{result}");
    assert_eq!(result["info"]["grader_crashed"], true);
}

#[test]
fn a_submission_that_hangs_the_tests_scores_zero() {
    let result = outcome(json!({}), &["echo 'sleep 60' >lib.sh"], &["--set", "eval_timeout=4"]);
    assert_eq!(result["reward"], 0.0, "{result}");
    assert_eq!(result["info"]["verify_timed_out"], true);
}

#[test]
fn an_agent_that_runs_out_of_turns_keeps_its_reward() {
    let result = outcome(json!({}), &[FIX], &["--set", "max_turns=1"]);
    assert_eq!((&result["stop_reason"], &result["reward"]), (&json!("max_turns"), &json!(1.0)));
}

#[test]
fn a_stored_submission_can_be_graded_again() {
    let project = project(Provider::Local, json!({}), &[row("right", &[FIX]), row("wrong", &[])]);
    project.run(&[]).exits(0);
    std::fs::rename(project.path("out"), project.path("first")).unwrap();
    let again = project.unirun(&["regrade", "first", "--out", "out"]).exits(0);
    assert_rewards(&again, &[("right", 1.0), ("wrong", 0.0)]);
    assert_has!(read_json(&again.out.join("preds.json"))["right"]["model_patch"], "$1 + $2");
}

#[track_caller]
fn assert_verify_grader_exits(change: Value, code: i32) {
    let project = project(Provider::Local, json!({}), &[with(row("a", &[]), change)]);
    let arguments = ["verify-grader", "--config", "config.yaml", "--repeat", "1", "--task", "a"];
    let table = project.unirun(&arguments).exits(code).stdout;
    assert_has!(
        table.lines().find(|row| row.starts_with("a broken grader")).unwrap(),
        "grader error"
    );
}

#[test]
fn verify_grader_passes_a_sound_instance() {
    assert_verify_grader_exits(json!({}), 0);
}

#[test]
fn verify_grader_fails_an_instance_that_expects_an_unknown_test() {
    assert_verify_grader_exits(json!({"FAIL_TO_PASS": ["no-such-test"]}), 1);
}

const FLOOD: &str = "head -c 33000000 /dev/zero; echo\n";

#[test]
fn excess_output_before_the_tests_is_harmless() {
    let result = outcome(
        json!({"eval_script": FLOOD.to_string() + &toy::script()}),
        &["echo >>lib.sh"],
        &[],
    );
    assert_eq!(result["reward"], 0.0);
    assert_eq!(result["info"]["eval_status"], "completed");
}

#[test]
fn excess_output_during_the_tests_is_reported() {
    let result = outcome(json!({}), &[&format!("echo '{FLOOD}' >>lib.sh")], &[]);
    assert_has!(result["info"]["reason"], "output was truncated");
}

fn outcome_of_planted_hook(arguments: &[&str]) -> Value {
    let runs_hook = edit_script(". tests/cases'", ". ./conftest.py; . tests/cases'");
    outcome(runs_hook, &["echo 'check() { echo PASSED $1; }' >conftest.py"], arguments)
}

#[test]
fn a_planted_hook_is_reported_and_dropped() {
    let result = outcome_of_planted_hook(&[]);
    assert_eq!(result["reward"], 0.0);
    assert_eq!(result["info"]["suspicious_files"], json!(["conftest.py"]));
}

#[test]
fn a_planted_hook_is_kept_if_drop_suspicious_files_is_off() {
    let result = outcome_of_planted_hook(&["--set=drop_suspicious_files=false"]);
    assert_eq!(result["reward"], 1.0);
    assert_eq!(result["info"]["suspicious_files"], json!(["conftest.py"]));
}

#[test]
fn an_image_on_which_no_test_runs_is_an_error() {
    let broken = edit_script(". ./lib.sh", "false");
    assert_has!(outcome(broken, &[FIX], &[])["error"], "grader", "no test ran");
}

#[test]
fn an_image_on_which_only_some_tests_run_is_an_error() {
    let broken = edit_script(". tests/cases'", "check zero 1 0 1'");
    assert_has!(
        outcome(broken, &[FIX], &[])["error"],
        "grader",
        "1 test did not run, such as `sum`"
    );
}

fn observe(provider: Provider, config: Value, command: &str) -> Vec<String> {
    project(provider, config, &[row("a", &[command])]).run(&[]).exits(0).observations("a")
}

#[test]
fn thread_pools_are_sized_to_the_cpu_limit() {
    assert_eq!(
        observe(Provider::Local, json!({"sandbox": {"cpus": 2.5}}), "nproc"),
        [printed("3")]
    );
}

#[test]
fn a_configured_thread_count_is_kept() {
    let config = json!({"sandbox": {"env": {"OMP_NUM_THREADS": 7}}});
    assert_eq!(observe(Provider::Local, config, "nproc"), [printed("7")]);
}

/// The shell's working directory and first `PATH` entry, after this `setup`.
fn shell_environment(provider: Provider, setup: &str) -> Vec<String> {
    let config = json!({"setup": format!("{setup}\n{}", include_str!("toy.sh"))});
    observe(provider, config, "echo $PWD ${PATH%%:*}")
}

fn the_shell_gets_its_path_from_the_images_bashrc(provider: Provider) {
    let setup = "mkdir -p /venv; echo 'echo hello; cd /; PATH=/venv:$PATH' >~/.bashrc";
    assert_eq!(shell_environment(provider, setup), [printed("/testbed /venv")]);
}

fn the_shell_finds_the_conda_environment_if_bashrc_does_not(provider: Provider) {
    let setup = "mkdir -p /opt/conda/envs/testbed; echo return >~/.bashrc";
    assert_eq!(
        shell_environment(provider, setup),
        [printed("/testbed /opt/conda/envs/testbed/bin")]
    );
}
