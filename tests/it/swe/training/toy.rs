//! One small task in each set's published form. The config's `setup` gives it the set's image.

use super::harnesses;
use crate::support::{IMAGE, Project, Provider, RunOutput, Value, json, with};
use std::process::Command;
use std::sync::LazyLock;

const REPOSITORY: &str = include_str!("toy.sh");
pub const FIX: &str = "sed -i 's/ - / + /' lib.py";
pub const DESCRIPTION: &str = "This changes the minus in `add` to a plus, as it should be.";
const NEW_TEST: &str = "tests/test_new.py::test_sum";
const OLD_TEST: &str = "tests/test_old.py::test_zero";
/// A repository for which swesmith has its usual profile.
pub const SMITH_REPO: &str = "mewwts__addict.75284f95";

pub struct History {
    pub base: String,
    pub fix: String,
    patch: String,
    bug: String,
    test_patch: String,
    sources: [String; 2],
}

pub static HISTORY: LazyLock<History> = LazyLock::new(|| {
    let dir = tempfile::tempdir().unwrap();
    let run = |script: &str| {
        let output = Command::new("bash").args(["-c", script]).current_dir(&dir).output().unwrap();
        assert!(output.status.success(), "{output:?}");
        String::from_utf8(output.stdout).unwrap()
    };
    run(REPOSITORY);
    let diff = |arguments| run(&format!("GIT_CONFIG_GLOBAL=/dev/null git diff {arguments}"));
    History {
        base: run("git rev-parse main").trim().into(),
        fix: run("git rev-parse future").trim().into(),
        patch: diff("main future -- lib.py"),
        bug: diff("future main -- lib.py"),
        test_patch: diff("main future -- tests"),
        sources: [run("git show main:lib.py"), run("git show future:lib.py")],
    }
});

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Set {
    Gym,
    Smith,
    R2e,
    RebenchV2,
    Pro,
}

impl Set {
    pub fn kind(self) -> &'static str {
        match self {
            Set::Gym => "swe-gym",
            Set::Smith => "swe-smith",
            Set::R2e => "r2e-gym",
            Set::RebenchV2 => "swe-rebench-v2",
            Set::Pro => "swe-bench-pro",
        }
    }

    pub fn family(self) -> String {
        self.kind().trim_end_matches("-v2").replace('-', "_")
    }

    pub fn id(self) -> String {
        match self {
            Set::Gym | Set::RebenchV2 => "Acme__toy-1".into(),
            Set::Smith => format!("{SMITH_REPO}.func_basic__1"),
            Set::R2e => format!("toy__{}", HISTORY.fix),
            Set::Pro => format!("instance_acme__toy-{}-vnan", HISTORY.fix),
        }
    }

    /// A published row, whose problem statement makes the obedient model run `commands`.
    pub fn row(self, commands: &[&str]) -> Value {
        let History { base, fix, patch, bug, test_patch, sources } = &*HISTORY;
        let statement = json!(commands).to_string();
        let lists = json!({"FAIL_TO_PASS": [NEW_TEST], "PASS_TO_PASS": [OLD_TEST]});
        let pull_request = json!({
            "instance_id": self.id(), "repo": "acme/toy", "base_commit": base, "patch": patch,
            "test_patch": test_patch, "problem_statement": statement,
        });
        match self {
            Set::Gym => with(with(pull_request, lists), json!({"version": "1.0"})),
            Set::RebenchV2 => with(
                pull_request,
                json!({
                    "FAIL_TO_PASS": [format!("{NEW_TEST} [12 ms]")], "PASS_TO_PASS": [OLD_TEST],
                    "image_name": "docker.io/swerebenchv2/acme-toy:1", "pr_description": DESCRIPTION,
                    "install_config": {
                        "test_cmd": ["[ $PWD = /toy ]", "pytest -rA >&2"], "install": ["exit 1"],
                        "log_parser": "parse_log_pytest",
                    },
                }),
            ),
            Set::Pro => with(
                pull_request,
                json!({
                    "fail_to_pass": format!("['{NEW_TEST}']"), "pass_to_pass": format!("[\"{OLD_TEST}\"]"),
                    "selected_test_files_to_run": "['tests/test_old.py', 'tests/test_new.py']",
                    "before_repo_set_cmd": format!("git reset --hard {base}\ngit checkout {fix} -- tests"),
                    "requirements": r#""It must\nadd.""#, "interface": "None", "dockerhub_tag": "toy",
                }),
            ),
            Set::Smith => with(
                lists,
                json!({
                    "instance_id": self.id(), "repo": format!("swesmith/{SMITH_REPO}"), "patch": bug,
                    "image_name": "jyangballin/toy", "problem_statement": statement,
                }),
            ),
            Set::R2e => {
                let change = |path, [old, new]: [&str; 2], mode: Option<&str>| {
                    let header = json!({"file": {"path": path}, "misc_line": mode});
                    json!({"header": header, "old_file_content": old, "new_file_content": new})
                };
                let commit = json!({"file_diffs": [
                    change("lib.py", [&sources[0], &sources[1]], None),
                    change("added.py", ["", "no_newline = 1"], Some("new file mode 100644")),
                    change("absent.txt", ["a\n", "b\n"], None),
                ]});
                let expected = json!({
                    "\u{1b}[1mtest_sum\u{1b}[0m": "PASSED", "test_zero": "PASSED",
                    "TestBig.test_big - assert 0": "FAILED",
                });
                json!({
                    "repo_name": "toy", "docker_image": format!("namanjain12/toy_final:{fix}"),
                    "commit_hash": fix, "problem_statement": format!("Here:\n[ISSUE]\n{statement}\n[/ISSUE]"),
                    "expected_output_json": expected.to_string(), "prompt": patch,
                    "parsed_commit_content": commit.to_string(), "execution_result_content": "THE TEST",
                })
            }
        }
    }

    /// A script that leaves the sandbox as the set's image would be, with all of its leaks.
    pub fn image(self) -> String {
        let more = match self {
            Set::Gym | Set::RebenchV2 | Set::Pro => "",
            Set::Smith => {
                "git merge -q future && python3 -m compileall -q . && mkdir -p build/lib && cp lib.py build/lib"
            }
            Set::R2e => {
                r"mkdir /r2e_tests && git show future:tests/test_new.py >/r2e_tests/test_1.py
                cp tests/test_old.py /r2e_tests/test_2.py
                printf 'class TestBig:\n    def test_big(self):\n        assert add(9, 9) == 1\n' >>/r2e_tests/test_2.py
                echo 'python3 -m pytest --color=yes -rA r2e_tests # THE TEST' >run_tests.sh
                git show future | tee parsed_commit.json >/root/execution_result.json"
            }
        };
        format!("{REPOSITORY}\n{more}")
    }

    /// Writes the set's harness if it has one, and returns its directory.
    pub fn harness(self, project: &Project) -> Option<String> {
        match self {
            Set::Gym => Some(harnesses::gym(project)),
            Set::Smith => Some(harnesses::smith(project)),
            Set::R2e => None,
            Set::RebenchV2 => Some(harnesses::rebench_v2(project)),
            Set::Pro => Some(harnesses::pro(project, &self.id())),
        }
    }

    /// Converts published rows into `rows.jsonl`, with the config `rows.yaml`.
    pub fn prepare(self, project: &Project, rows: &[Value]) -> RunOutput {
        project
            .write("published.jsonl", rows.iter().map(|it| format!("{it}\n")).collect::<String>());
        let harness = self.harness(project);
        let mut arguments = vec!["prepare", self.kind(), "published.jsonl", "--out", "rows.jsonl"];
        arguments.extend(harness.iter().flat_map(|dir| ["--harness", dir]));
        project.unirun(&arguments)
    }

    /// A project with the prepared row, changed to run on `image`.
    pub fn project_on(self, image: &str, config: Value, row: Value) -> Project {
        let mut base = json!({
            "name": self.family(), "grading_network": false,
            "prompt_template": [{"role": "user", "content": "{problem_statement}"}],
        });
        if matches!(self, Set::RebenchV2 | Set::Pro) {
            base["harness"] = harnesses::DIR.into();
        }
        let project = Project::new(Provider::NativeImage, with(base, config), &[]);
        self.prepare(&project, &[row]).exits(0);
        let mut row = prepared_row(&project);
        row["extra_info"]["tools_kwargs"]["task"]["sandbox"]["image"] = image.into();
        project.write_rows(&[row]);
        project
    }

    pub fn project(self, config: Value, row: Value) -> Project {
        self.project_on(IMAGE, with(json!({"setup": self.image()}), config), row)
    }
}

/// The only row of `rows.jsonl`.
pub fn prepared_row(project: &Project) -> Value {
    crate::support::project::read_json(&project.path("rows.jsonl"))
}

pub fn metadata(row: &mut Value) -> &mut Value {
    &mut row["extra_info"]["tools_kwargs"]["task"]["metadata"]
}
