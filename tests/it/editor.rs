//! The editor and the shell of `react`.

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

#[test]
fn edits_keep_every_other_byte_and_can_be_undone() {
    let undo = |path| edit("undo_edit", path, json!({}));
    let seen = observe(json!([
        edit("str_replace", "f", json!({"old_str": "two", "new_str": "2"})),
        edit("insert", "f", json!({"insert_line": 0, "new_str": "top"})),
        edit("insert", "f", json!({"insert_line": "4", "new_str": "end"})),
        edit("str_replace", "f", json!({"old_str": "one"})),
        "cat -A f",
        undo("f"),
        undo("f"),
        undo("f"),
        undo("f"),
        "cat -A f",
        edit("create", "new", json!({"file_text": "x"})),
        undo("new"),
        undo("new"),
        "ls",
    ]));
    assert_has!(seen[0], "     2\t\u{fffd}2");
    assert_eq!(seen[4], printed("top^M$\na^I^M$\nM-^?2^M$\nthree^M$\nend"));
    assert_eq!(seen[9], printed("a^Ione^M$\nM-^?two^M$\nthree"));
    assert_has!(seen[12], "No edit");
    assert_eq!(seen[13], printed("d\nf\nlong"));
}

#[test]
fn views_are_numbered_and_bounded() {
    let seen = observe(json!([
        edit("view", "long", json!({"view_range": "[4999, -1]"})),
        edit("view", "long", json!({})),
        edit("view", "", json!({})),
    ]));
    assert!(seen[0].ends_with(":\n  4999\tline\n  5000\tline"));
    assert!(seen[1].contains("<response clipped>") && seen[1].len() < 16_300);
    assert!(
        seen[2].contains("/d/e\n") && !seen[2].contains("/deep") && !seen[2].contains(".hidden")
    );
}

#[test]
fn refusals_say_why() {
    let cases = [
        (edit("create", "f", json!({"file_text": ""})), "already exists"),
        (edit("create", "no/f", json!({"file_text": ""})), "parent directory"),
        (edit("create", "g", json!({})), "needs the parameter `file_text`"),
        (edit("str_replace", "f", json!({"old_str": "\r\n", "new_str": ""})), "in lines [1, 2]"),
        (edit("str_replace", "f", json!({"old_str": "four"})), "does not appear"),
        (edit("str_replace", "f", json!({"old_str": "one", "new_str": "one"})), "the same"),
        (edit("insert", "f", json!({"insert_line": 4, "new_str": ""})), "from 0 to 3"),
        (edit("view", "f", json!({"view_range": [2, 9]})), "from 1 to 3"),
        (edit("view", "nothing", json!({})), "does not exist"),
        (json!(["str_replace_editor", {"command": "view", "path": "f"}]), "not absolute"),
    ];
    let seen = observe(cases.iter().map(|(step, _)| step.clone()).collect());
    assert_eq!(seen.len(), cases.len());
    seen.iter().zip(cases).for_each(|(said, (_, why))| assert_has!(said, why));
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
