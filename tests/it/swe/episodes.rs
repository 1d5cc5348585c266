use super::toy::{self, FIX, project, row};
use crate::support::project::{printed, read_json};
use crate::support::{Provider, RunOutput, Value, json, with};

on_providers!([local, native, docker_writable] {
    a_fix_resolves_and_no_fix_does_not,
    nothing_newer_than_the_base_is_left_in_git,
    only_the_trusted_tests_count,
    any_change_transfers,
});

mod wrecking {
    use super::*;

    on_providers!([native, docker_writable] { the_agents_git_has_no_say });

    fn the_agents_git_has_no_say(provider: Provider) {
        let wreck =
            provider.only_if_isolated("rm -rf .git; echo '*' >.gitignore; rm -f /usr/bin/git");
        let erase = provider.only_if_isolated("rm -rf /testbed");
        let rows = [row("wrecked", &[FIX, &wreck]), row("erased", &[FIX, &erase])];
        for grading in ["clean", "in_place"] {
            let project = project(provider, json!({"grading": grading}), &rows);
            let ran = project.run(&[]).exits(0);
            // In place, the test patch needs git, which only a container's root can remove.
            let lost_git = grading == "in_place" && provider != Provider::Native;
            assert_eq!(ran.rewards(), [Some(f64::from(!lost_git)), Some(0.0)], "{grading}");
        }
    }
}

fn patch(ran: &RunOutput, id: &str) -> String {
    std::fs::read_to_string(ran.episode(id).join("artifacts/model.patch")).unwrap()
}

fn a_fix_resolves_and_no_fix_does_not(provider: Provider) {
    let rows = [row("right", &[FIX]), row("wrong", &["echo '# hm' >>lib.sh"]), row("idle", &[])];
    for grading in ["clean", "in_place"] {
        let project = project(provider, json!({"grading": grading}), &rows);
        let ran = project.run(&[]).exits(0);
        assert_eq!(ran.rewards(), [Some(1.0), Some(0.0), Some(0.0)]);
        assert_has!(ran.stdout, "sandbox.memory_mb", "no limit");
        assert_eq!(ran.result("idle")["unofficial"]["grading"] == "in_place", grading != "clean");
        let shown = project.unirun(&["show", "out", "wrong"]).exits(0).stdout;
        assert_has!(shown, "the tests did not pass", "  +# hm", "[test_output.txt]");
        let info = &ran.result("wrong")["info"];
        assert_eq!((&info["resolved"], &info["eval_status"]), (&json!(false), &json!("completed")));
        let tests = json!({
            "FAIL_TO_PASS": {"success": [], "failure": ["sum"]},
            "PASS_TO_PASS": {"success": ["zero"], "failure": []},
        });
        assert_eq!(info["eval_report"]["test_status"], tests);
        // The image's own edits, committed or not, are no part of the patch.
        let without_index: String = patch(&ran, "right")
            .split_inclusive('\n')
            .filter(|line| !line.starts_with("index "))
            .collect();
        assert_eq!((&*without_index, &*patch(&ran, "idle")), (toy::GOLD, ""));
    }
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

fn only_the_trusted_tests_count(provider: Provider) {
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
    for grading in ["clean", "in_place"] {
        let project = project(provider, json!({"grading": grading}), &rows);
        let ran = project.run(&[]).exits(0);
        assert_eq!(ran.rewards(), [0.0, 1.0, 0.0, 1.0, 0.0, 0.0].map(Some), "{grading}");
        assert_eq!(ran.result("broken-import")["info"]["eval_status"], "no_results");
    }
}

fn any_change_transfers(provider: Provider) {
    let work = r"cp /bin/true a.out; printf 'caf\351\n' >$'odd \n\377*'; ln -s lib.sh link; chmod +x lib.sh
        rm -r old committed; echo file >old; mkdir committed build; echo x >committed/conftest.py
        head -c 3000000 /dev/zero >build/big";
    let check = r#"cmp a.out /bin/true && [ -x lib.sh -a -L link -a -f old -a -f committed/conftest.py \
        -a -f odd* -a ! -e build ] || exit"#;
    let check = check.replace("odd*", r"$'odd \n\377*'");
    let checked = json!({"eval_script": format!("{check}\n{}", toy::script())});
    let rows = [
        with(row("a", &[FIX, work]), checked),
        row("huge", &[FIX, "head -c 3000000 /dev/zero >big"]),
    ];
    let project =
        project(provider, json!({"max_submission_mb": 2, "drop_suspicious_files": false}), &rows);
    let ran = project.run(&[]).exits(0);
    assert_eq!(ran.rewards(), [Some(1.0), Some(0.0)]);
    assert_eq!(ran.result("a")["info"]["suspicious_files"], json!(["committed/conftest.py"]));
    assert_eq!(ran.result("huge")["info"]["forfeited"], true);

    // The patch says the same as the files did.
    std::fs::rename(project.path("out"), project.path("first")).unwrap();
    let again =
        project.run(&["--set", "agent={name: predictions, file: first/preds.json}", "--task", "a"]);
    assert_eq!(again.exits(0).rewards(), [Some(1.0)]);
}

fn outcome(change: Value, commands: &[&str], arguments: &[&str]) -> Value {
    let rows = [with(row("a", commands), change)];
    project(Provider::Local, json!({}), &rows).run(arguments).result("a")
}

#[test]
fn a_broken_instance_is_an_error() {
    let script = |from, to| json!({"eval_script": toy::script().replace(from, to)});
    for (change, arguments, message) in [
        (json!({"base_commit": "0123456789abcdef"}), &[][..], "lacks the base commit"),
        (
            json!({"patch": toy::GOLD.replace("-add", "-sub")}),
            &["--agent", "oracle"],
            "gold patch does not apply",
        ),
        (script(" check zero", " check other"), &[], "test patch does not apply"),
        (script("bash -c", "no-such-runner"), &[], "exited with 127"),
        (script("bash -c", "echo Could not resolve host; :"), &[], "no test ran"),
    ] {
        let result = outcome(change, &[FIX], arguments);
        assert_eq!(result.get("reward"), None, "{result}");
        assert_has!(result["error"]["message"], message);
    }
}

#[test]
fn a_failed_transfer_is_an_error() {
    // Only in the grader's sandbox is there a folder where the agent's had a file.
    let project = project(Provider::Local, json!({}), &[row("a", &[FIX, "rm spare"])]);
    let mark = project.path("started").display().to_string();
    let setup = format!("{}\nmkdir {mark} && touch spare || mkdir spare", include_str!("toy.sh"));
    let ran = project.run(&["--set", &format!("setup={}", json!(setup))]).exits(3);
    assert_has!(ran.result("a")["error"]["message"], "can't transfer the submission");
}

#[test]
fn a_submission_that_stops_the_evaluation_scores_zero() {
    let silent = outcome(json!({}), &["echo 'echo Could not resolve host; exit' >lib.sh"], &[]);
    assert_eq!(
        (&silent["reward"], &silent["info"]["eval_status"]),
        (&json!(0.0), &json!("no_results"))
    );
    for (line, flag) in [("exit 127", "grader_crashed"), ("sleep 60", "verify_timed_out")] {
        let result =
            outcome(json!({}), &[&format!("echo '{line}' >lib.sh")], &["--set", "eval_timeout=4"]);
        assert_eq!(
            (&result["reward"], &result["info"][flag]),
            (&json!(0.0), &json!(true)),
            "{result}"
        );
    }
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
    assert_eq!(again.rewards(), [Some(1.0), Some(0.0)]);
    assert_has!(read_json(&again.out.join("preds.json"))["right"]["model_patch"], "$1 + $2");
}

#[test]
fn verify_grader_tells_a_sound_instance_from_a_broken_one() {
    let broken = with(row("broken", &[]), json!({"FAIL_TO_PASS": ["no-such-test"]}));
    let project = project(Provider::Local, json!({}), &[row("sound", &[]), broken]);
    for (id, code) in [("sound", 0), ("broken", 1)] {
        let arguments = ["verify-grader", "--config", "config.yaml", "--repeat", "1", "--task", id];
        let table = project.unirun(&arguments).exits(code).stdout;
        assert_has!(
            table.lines().find(|row| row.starts_with("a broken grader")).unwrap(),
            "grader error"
        );
    }
}

#[test]
fn a_flood_of_output_matters_only_among_the_tests() {
    let flood = "head -c 33000000 /dev/zero; echo\n";
    let before = outcome(
        json!({"eval_script": flood.to_string() + &toy::script()}),
        &["echo >>lib.sh"],
        &[],
    );
    assert_eq!(
        (&before["reward"], &before["info"]["eval_status"]),
        (&json!(0.0), &json!("completed"))
    );
    let among = outcome(json!({}), &[&format!("echo '{flood}' >>lib.sh")], &[]);
    assert_has!(among["info"]["reason"], "output was cut");
}

#[test]
fn a_planted_hook_is_named_and_dropped() {
    let runs_hook = json!({"eval_script": toy::script().replace(". tests/cases'", ". ./conftest.py; . tests/cases'")});
    let plant = "echo 'check() { echo PASSED $1; }' >conftest.py";
    for (arguments, reward) in [(&[][..], 0.0), (&["--set=drop_suspicious_files=false"], 1.0)] {
        let result = outcome(runs_hook.clone(), &[plant], arguments);
        assert_eq!(result["reward"], reward);
        assert_eq!(result["info"]["suspicious_files"], json!(["conftest.py"]));
    }
}

#[test]
fn an_image_on_which_no_test_runs_is_an_error() {
    let broken = json!({"eval_script": toy::script().replace(". ./lib.sh", "false")});
    assert_has!(outcome(broken, &[FIX], &[])["error"], "grader", "no test ran");
}

#[test]
fn an_image_on_which_only_some_tests_run_is_an_error() {
    let broken =
        json!({"eval_script": toy::script().replace(". tests/cases'", "check zero 1 0 1'")});
    assert_has!(
        outcome(broken, &[FIX], &[])["error"],
        "grader",
        "1 test did not run, such as `sum`"
    );
}

#[test]
fn thread_pools_are_sized_to_the_cpu_limit() {
    for (sandbox, threads) in
        [(json!({"cpus": 2.5}), "3"), (json!({"env": {"OMP_NUM_THREADS": 7}}), "7")]
    {
        let project =
            project(Provider::Local, json!({"sandbox": sandbox}), &[row("a", &["nproc"])]);
        assert_eq!(project.run(&[]).exits(0).observations("a"), [printed(threads)]);
    }
}

#[test]
#[ignore = "needs Docker"]
fn the_shell_starts_in_the_images_environment() {
    for (setup, found) in [
        ("mkdir -p /venv; echo 'echo hello; cd /; PATH=/venv:$PATH' >~/.bashrc", "/venv"),
        ("mkdir -p /opt/conda/envs/testbed; echo return >~/.bashrc", "/opt/conda/envs/testbed/bin"),
    ] {
        let config = json!({"setup": format!("{setup}\n{}", include_str!("toy.sh"))});
        let project =
            project(Provider::DockerWritable, config, &[row("a", &["echo $PWD ${PATH%%:*}"])]);
        assert_eq!(
            project.run(&[]).exits(0).observations("a"),
            [printed(&format!("/testbed {found}"))]
        );
    }
}
