//! `init` and `completions`.

use crate::support::*;
use std::fs;
use std::process::Command;

#[test]
fn the_starter_project_is_solved_by_its_solution_and_passes_verify_grader() {
    let project = Project::empty();
    let output = project.unirun(&["init", "my tasks"]).exits(0).stdout;
    assert_has!(output, "unirun run --config 'my tasks/unirun.yaml' --agent oracle");
    let config = ["--config", "my tasks/unirun.yaml", "--set", "sandbox.provider=[native, local]"];
    let unirun = |arguments: &[&str]| project.unirun(&[arguments, &config].concat()).exits(0);
    assert_eq!(unirun(&["run", "--agent", "oracle", "--out", "out"]).rewards(), [Some(1.0)]);
    assert_has!(unirun(&["verify-grader", "--all", "--repeat", "1"]).stdout, "top-word: sound");
}

#[test]
fn init_writes_nothing_if_a_top_level_name_exists() {
    for taken in ["unirun.yaml", "tasks/mine/prompt.md"] {
        let project = Project::empty();
        project.write(taken, "mine");
        assert_has!(project.unirun(&["init"]).exits(2).stderr, "exists, so nothing was written");
        assert_eq!(fs::read_to_string(project.path(taken)).unwrap(), "mine");
        assert_eq!(fs::read_dir(project.path("")).unwrap().count(), 1);
        assert!(!project.path("tasks/grader").exists());
    }
}

#[test]
fn bash_completes_commands_and_flags() {
    let script = Project::empty().unirun(&["completions", "bash"]).exits(0).stdout;
    let complete = |words: &str| {
        let ask = format!(
            r#"COMP_WORDS=({words}); COMP_CWORD=$((${{#COMP_WORDS[@]}} - 1))
            _unirun unirun "${{COMP_WORDS[-1]}}" "${{COMP_WORDS[-2]}}"; echo "${{COMPREPLY[@]}}""#
        );
        let project = Project::empty();
        project.write("ask", format!("{script}\n{ask}"));
        String::from_utf8(Command::new("bash").arg(project.path("ask")).output().unwrap().stdout)
    };
    assert_eq!(complete("unirun r").unwrap(), "run regrade report\n");
    assert_eq!(complete("unirun run --min-r").unwrap(), "--min-reward\n");
}

#[test]
fn other_shells_have_completions() {
    for shell in ["zsh", "fish", "elvish", "powershell"] {
        assert_has!(Project::empty().unirun(&["completions", shell]).exits(0).stdout, "min-reward");
    }
}
