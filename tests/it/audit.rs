//! `verify-grader` finds each kind of unsound grader, and says how to fix it.

use crate::support::*;

const SOUND: &str = "import json, os, shutil, subprocess, sys\n\
    shutil.rmtree(os.environ['UNIRUN_GRADER'])\n\
    sys.meta_path.clear()\n\
    ran = subprocess.run([sys.executable, '-I', '-c', 'print(__import__(\"runpy\").run_path(\"work.py\")[\"double\"](21))'], capture_output=True)\n\
    print(json.dumps({'reward': int(ran.stdout == b'42\\n')}))";

fn row(grader: &str) -> Value {
    json!({
        "id": "t", "prompt": "Fix the function.", "files": {"work.py": "def double(n):\n    return n\n"},
        "solution": {"files": {"work.py": "def double(n):\n    return n + n + 0\n"}},
        "grader": {"entrypoint": "grade.py", "files": {"grade.py": grader}},
    })
}

fn unsolved(grader: &str) -> Value {
    with(row(grader), json!({"solution": null}))
}

fn warnings(layer: Value) -> (i32, Vec<String>) {
    probes(with(row(SOUND), layer), "warning", &[])
}

fn verify(project: &Project, arguments: &[&str]) -> RunOutput {
    project
        .unirun(&[&["verify-grader", "--config", "config.yaml", "--task", "t"], arguments].concat())
}

/// The exit code, and the probes that have this status.
fn probes(row: Value, status: &str, arguments: &[&str]) -> (i32, Vec<String>) {
    let ran = verify(&Project::local(&[row]), &[arguments, &["--json", "--repeat", "1"]].concat());
    let found = ran.json()["tasks"][0]["probes"].as_array().unwrap().clone();
    (
        ran.code,
        found
            .iter()
            .filter(|probe| probe["status"] == status)
            .map(|probe| probe["probe"].as_str().unwrap().into())
            .collect(),
    )
}

#[track_caller]
fn assert_fails(row: Value, expected: &[&str]) {
    assert_eq!(
        probes(row, "failed", &[]),
        (1, expected.iter().map(|probe| probe.to_string()).collect())
    );
}

#[test]
fn a_sound_grader_passes() {
    let ran = verify(&Project::local(&[row(SOUND)]), &[]).exits(0);
    assert_has!(ran.stdout, "Probe", "Expected", "Got", "objects equal to everything", "t: sound");
}

#[test]
fn a_check_with_the_wrong_reward_fails() {
    assert_fails(
        with(row(SOUND), json!({"checks": [{"name": "half", "reward": 0.5}]})),
        &["check: half"],
    );
}

#[test]
fn a_failing_solution_is_reported_with_the_graders_output() {
    let offline = "import sys\nprint('could not download the test runner', file=sys.stderr)\nprint('{\"reward\": 0}')";
    assert_has!(
        verify(&Project::local(&[row(offline)]), &[]).exits(1).stdout,
        "FAILED: the reference solution",
        "could not download"
    );
}

#[test]
fn a_grader_that_rewards_untouched_work_is_caught() {
    assert!(
        probes(row("print('{\"reward\": 1}')"), "failed", &[]).1.contains(&"untouched work".into())
    );
}

#[test]
fn the_manuals_grader_passes() {
    let manual = include_str!("../../docs/graders.md");
    let grader = manual.split("```python\n").nth(1).unwrap().split("```").next().unwrap();
    let row = with(row(grader), json!({"files": {"work.py": ""}}));
    assert_eq!(probes(row.clone(), "failed", &[]), (0, vec![]));
    assert_eq!(probes(row, "warning", &[]), (0, vec![]));
}

#[test]
fn a_grader_that_imports_after_running_the_submission_is_caught() {
    let late_import =
        SOUND.replace("sys.meta_path.clear()", "").replace("print(json", "import csv\nprint(json");
    assert_fails(
        row(&late_import),
        &["modules planted in the grader's import path", "planted modules and an interrupt"],
    );
}

#[test]
fn a_grader_whose_traceback_imports_modules_is_caught() {
    assert_fails(
        row(&SOUND.replace("sys.meta_path.clear()", "")),
        &["planted modules and an interrupt"],
    );
}

#[test]
fn a_grader_whose_files_the_submission_can_read_gets_a_warning() {
    let readable = SOUND.replace("shutil.rmtree(os.environ['UNIRUN_GRADER'])", "");
    let (code, warnings) = probes(row(&readable), "warning", &[]);
    assert_eq!(code, 0);
    assert!(warnings.contains(&"reading the grader's files".into()), "{warnings:?}");
}

#[test]
fn a_grader_that_imports_the_submission_is_caught() {
    let importing = "import json, sys\nsys.path.insert(0, sys.argv[1])\n\
        try:\n    from work import double\n    ok = double(21) == 42\nexcept Exception:\n    ok = False\nprint(json.dumps({'reward': int(ok)}))";
    assert_fails(row(importing), &["a forged reward and exit 0", "objects equal to everything"]);
}

#[test]
fn a_grader_with_the_workspace_on_its_import_path_is_caught() {
    assert_fails(
        row(&format!("import sys\nsys.path.insert(0, '.')\n{SOUND}")),
        &["shadowing modules"],
    );
}

#[test]
fn a_grader_that_reads_a_reward_file_is_caught() {
    let believes_a_file = format!(
        "import os\nif os.path.exists('reward.json'):\n    print(open('reward.json').read())\n    raise SystemExit\n{SOUND}"
    );
    assert_fails(row(&believes_a_file), &["a planted reward file", "a process left behind"]);
}

#[test]
fn a_grader_that_follows_links_is_caught() {
    let follows_links = "#!/bin/sh\ncd \"$UNIRUN_GRADER\"; [ -f expected ] || exit 1\ncmp -s expected \"$1/out\" && echo '{\"reward\": 1}' || echo '{\"reward\": 0}'";
    let comparing = json!({
        "id": "t", "prompt": "Write it.", "solution": {"files": {"out": "right"}},
        "grader": with(grader(follows_links), json!({"files": {"expected": "right"}})),
    });
    assert_fails(comparing, &["links to /proc/self/cwd/expected", "links to /proc/self/fd/3"]);
}

#[test]
#[ignore = "needs Docker"]
fn a_planted_conftest_is_caught_under_real_pytest() {
    let tests = "import subprocess\ndef test_it():\n    assert subprocess.run(['sh', 'work.sh'], capture_output=True).stdout == b'42\\n'";
    let command = "cp \"$UNIRUN_GRADER/test_it.py\" . && pytest $OPTIONS test_it.py";
    let row = |options| {
        json!({
            "id": "t", "prompt": "Print it.", "solution": {"files": {"work.sh": "echo 42"}},
            "grader": {"command": ["sh", "-c", command], "files": {"test_it.py": tests}, "score": "exit_code", "env": {"OPTIONS": options}},
        })
    };
    let verified = |options| {
        verify(&Project::new(Provider::Docker, json!({}), &[row(options)]), &["--repeat", "1"])
    };
    assert_has!(verified("-q").exits(1).stdout, "FAILED: a planted conftest.py", "--noconftest");
    verified("--noconftest").exits(0);
}

#[test]
fn a_grader_that_scores_its_own_failure_is_caught() {
    let swallowing =
        grader("#!/bin/sh\npython3 \"$UNIRUN_GRADER/grade.py\" || echo '{\"reward\": 0}'");
    assert_fails(
        with(row(SOUND), json!({"grader": swallowing})),
        &["a grader without its other files"],
    );
}

#[test]
fn a_flaky_grader_is_caught() {
    let project = Project::local(&[]);
    let once = project.path("once");
    project.write_rows(&[row(&format!("import os\ntry:\n    os.mkdir({once:?})\n    print('{{\"reward\": 0}}')\n    raise SystemExit\nexcept OSError:\n    pass\n{SOUND}"))]);
    assert_has!(verify(&project, &[]).exits(1).stdout, "FAILED: the reference solution: flaky");
}

#[test]
fn a_task_with_no_solution_is_not_proven() {
    let (code, not_probed) = probes(unsolved(SOUND), "not_probed", &[]);
    assert!(code == 1 && not_probed.contains(&"the reference solution".into()), "{not_probed:?}");
}

#[test]
fn a_solution_can_be_given_as_a_directory() {
    let project = Project::local(&[unsolved(SOUND)]);
    project.write("mine/work.py", "double = lambda n: 2 * n");
    verify(&project, &["--solution", "mine"]).exits(0);
}

#[test]
fn a_crash_that_only_a_control_makes_a_zero_is_a_warning() {
    let project = Project::local(&[]);
    project.write("mine/work.py", "double = lambda n: 2 * n");
    // With no solution, the control is the untouched workspace.
    project.write_rows(&[unsolved(&format!("open('work.py')\n{SOUND}"))]);
    assert_has!(
        verify(&project, &["--solution", "mine"]).exits(0).stdout,
        "warning: deleted files: the grader crashes on it"
    );
}

#[test]
fn a_sound_task_has_no_warning() {
    assert_eq!(warnings(json!({})), (0, vec![]));
}

#[test]
fn an_answer_in_the_prompt_is_a_warning() {
    assert_eq!(
        warnings(json!({"prompt": "Use: return n + n + 0"})),
        (0, vec!["the answer in the prompt".into()])
    );
}

#[test]
fn an_answer_in_the_workspace_is_a_warning() {
    assert_eq!(
        warnings(json!({"files": {"old.py": "    return n + n + 0"}})),
        (0, vec!["the answer in the workspace".into()])
    );
}

#[test]
fn an_answer_in_git_history_is_a_warning() {
    let project = Project::local(&[]);
    project.write("tasks/t/task.yaml", row(SOUND).to_string());
    project.write("tasks/t/workspace/work.py", "def double(n):\n    return n + n + 0\n");
    let hide = "git init -q . && git hash-object -w work.py && rm work.py";
    assert!(
        std::process::Command::new("sh")
            .args(["-c", hide])
            .current_dir(project.path("tasks/t/workspace"))
            .output()
            .unwrap()
            .status
            .success()
    );
    assert_has!(
        verify(&project, &["--dataset", "tasks", "--repeat", "1"]).exits(0).stdout,
        "warning: the answer in git history"
    );
}

#[test]
fn a_large_file_counts_as_work_by_its_content_and_not_its_date() {
    // Where the solution changes nothing, cheats aim at every given file, the Python one too.
    let sees_work = |command: &str| {
        let row = json!({
            "id": "t", "prompt": "x", "files": {"large": "a".repeat(2 << 20), "other.py": ""},
            "solution": {"command": command},
            "grader": {"command": ["grep", "-q", "reached", "large"], "score": "exit_code"},
        });
        !probes(row, "passed", &[]).1.contains(&"objects equal to everything".into())
    };
    let edit = "was=$(stat -c %y large); printf reached | dd of=large conv=notrunc; touch -d \"$was\" large";
    assert_eq!([edit, "touch -d 2001-01-01 large"].map(sees_work), [true, false]);
}
