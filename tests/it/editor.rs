//! The editor and shell tools.

use crate::support::model::cases;
use crate::support::project::printed;
use crate::support::*;

fn edit(command: &str, path: &str, more: Value) -> Value {
    json!([
        "str_replace_editor",
        with(json!({"command": command, "path": format!("/workspace/{path}")}), more)
    ])
}

fn observe(steps: Value) -> Vec<String> {
    // "a\tone\r\n\xfftwo\r\nthree"
    let files = json!({"binary_files": {"f": "YQlvbmUNCv90d28NCnRocmVl"}, "files": {"d/e/deep": "", ".hidden": "", "long": "line\n".repeat(5000)}});
    let project = Project::local(&[with(task("t", steps), files)]);
    project.run(&[]).exits(0).observations("t")
}

/// The observation of the last step.
fn observe_last(steps: Vec<Value>) -> String {
    let count = steps.len();
    let mut seen = observe(steps.into());
    assert_eq!(seen.len(), count);
    seen.pop().unwrap()
}

fn four_edits() -> Vec<Value> {
    vec![
        edit("str_replace", "f", json!({"old_str": "two", "new_str": "2"})),
        edit("insert", "f", json!({"insert_line": 0, "new_str": "top"})),
        edit("insert", "f", json!({"insert_line": "4", "new_str": "end"})),
        edit("str_replace", "f", json!({"old_str": "one"})),
    ]
}

fn undo(path: &str) -> Value {
    edit("undo_edit", path, json!({}))
}

#[test]
fn an_edit_shows_the_changed_lines() {
    let step = edit("str_replace", "f", json!({"old_str": "two", "new_str": "2"}));
    assert_has!(observe_last(vec![step]), "     2\t\u{fffd}2");
}

#[test]
fn edits_keep_every_other_byte() {
    let seen = observe_last([four_edits(), vec![json!("cat -A f")]].concat());
    assert_eq!(seen, printed("top^M$\na^I^M$\nM-^?2^M$\nthree^M$\nend"));
}

#[test]
fn undoing_every_edit_restores_the_file() {
    let seen = observe_last([four_edits(), vec![undo("f"); 4], vec![json!("cat -A f")]].concat());
    assert_eq!(seen, printed("a^Ione^M$\nM-^?two^M$\nthree"));
}

#[test]
fn undoing_a_create_removes_the_file() {
    let create = edit("create", "new", json!({"file_text": "x"}));
    assert_eq!(observe_last(vec![create, undo("new"), json!("ls")]), printed("d\nf\nlong"));
}

#[test]
fn an_edit_can_be_undone_only_once() {
    let create = edit("create", "new", json!({"file_text": "x"}));
    assert_has!(observe_last(vec![create, undo("new"), undo("new")]), "No edit");
}

#[test]
fn a_view_of_a_range_has_line_numbers() {
    let seen = observe_last(vec![edit("view", "long", json!({"view_range": "[4999, -1]"}))]);
    assert!(seen.ends_with(":\n  4999\tline\n  5000\tline"));
}

#[test]
fn a_view_of_a_long_file_is_clipped() {
    let seen = observe_last(vec![edit("view", "long", json!({}))]);
    assert!(seen.contains("<response clipped>") && seen.len() < 16_300);
}

#[test]
fn a_view_of_a_directory_has_two_levels_and_no_hidden_files() {
    let seen = observe_last(vec![edit("view", "", json!({}))]);
    assert!(seen.contains("/d/e\n") && !seen.contains("/deep") && !seen.contains(".hidden"));
}

cases!(an_invalid_edit_is_explained {
    existing_file: (edit("create", "f", json!({"file_text": ""})), "already exists"),
    missing_parent: (edit("create", "no/f", json!({"file_text": ""})), "parent directory"),
    missing_parameter: (edit("create", "g", json!({})), "needs the parameter `file_text`"),
    several_matches: (
        edit("str_replace", "f", json!({"old_str": "\r\n", "new_str": ""})),
        "in lines [1, 2]"
    ),
    no_match: (edit("str_replace", "f", json!({"old_str": "four"})), "does not appear"),
    no_change: (edit("str_replace", "f", json!({"old_str": "one", "new_str": "one"})), "the same"),
    insert_past_the_end: (
        edit("insert", "f", json!({"insert_line": 4, "new_str": ""})),
        "from 0 to 3"
    ),
    view_past_the_end: (edit("view", "f", json!({"view_range": [2, 9]})), "from 1 to 3"),
    missing_file: (edit("view", "nothing", json!({})), "does not exist"),
    relative_path: (
        json!(["str_replace_editor", {"command": "view", "path": "f"}]),
        "not absolute"
    ),
});

fn an_invalid_edit_is_explained(step: Value, explanation: &str) {
    assert_has!(observe_last(vec![step]), explanation);
}

#[test]
fn strict_shell_options_end_with_their_command() {
    let seen = observe(json!([
        "kept=yes; set -euo pipefail; trap exit ERR",
        "false",
        "yes | head -1 >/dev/null; echo $? $kept$unset",
    ]));
    assert_eq!(seen[2], printed("0 yes"));
}
