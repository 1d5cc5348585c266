//! Generates the evaluation script for rows that have none, and instruments any script to report
//! what the tests' own output can't be trusted for.

use super::patch;
use crate::base::text::regex;
use std::borrow::Cow;

pub const START: &str = ">>>>> Start Test Output";
pub const END: &str = ">>>>> End Test Output";
pub const TEST_PATCH_FAILED: &str = ">>>>> Test Patch Failed";
const ACTIVATE: &str = "source /opt/miniconda3/bin/activate\nconda activate testbed";
/// The official scripts' line, and where SWE-rebench's images keep conda instead.
const SOURCE_CONDA: [&str; 2] =
    ["source /opt/miniconda3/bin/activate", "source /opt/conda/bin/activate"];
/// `csv` has no dot in the official list either.
const DATA_ENDINGS: [&str; 11] =
    [".json", ".png", "csv", ".txt", ".md", ".jpg", ".jpeg", ".pkl", ".yml", ".yaml", ".toml"];

/// The shell commands of an evaluation script.
pub struct Commands {
    pub before: Vec<String>,
    pub install: Vec<String>,
    /// The tests' names are appended to it.
    pub test: String,
}

/// Quotes `text` as one shell word, if it needs quoting.
pub fn quote(text: &str) -> Cow<'_, str> {
    if text.chars().all(|c| c.is_alphanumeric() || "_-./+=@,:%".contains(c)) {
        text.into()
    } else {
        format!("'{}'", text.replace('\'', r"'\''")).into()
    }
}

/// Generates the script that swebench 4.1 writes for a Python repository, but omits the reset if no
/// file needs one: with no paths, `git checkout` would undo the image's own commits.
pub fn compose(commands: &Commands, repo: Option<&str>, base: &str, test_patch: &str) -> String {
    let files = patch::touched(test_patch);
    let old: Vec<_> = files.iter().filter_map(|file| file.old.as_deref()).map(quote).collect();
    let reset = (!old.is_empty()).then(|| format!("git checkout {base} {}", old.join(" ")));
    let target = |path: &str| match repo {
        Some("django/django") => {
            let module = path.strip_suffix(".py").unwrap_or(path);
            module.strip_prefix("tests/").unwrap_or(module).replace('/', ".")
        }
        _ => path.into(),
    };
    let mut test = commands.test.clone();
    for file in files.iter().filter(|file| !DATA_ENDINGS.iter().any(|end| file.new.ends_with(end)))
    {
        test = format!("{test} {}", quote(&target(&file.new)));
    }
    let mut delimiter = String::from("EOF_114329324912");
    while test_patch.contains(&delimiter) {
        delimiter.push('0');
    }

    let mut lines = vec![format!("#!/bin/bash\nset -uxo pipefail\n{ACTIVATE}\ncd /testbed")];
    lines.extend(commands.before.clone());
    lines.push("git config --global --add safe.directory /testbed\ncd /testbed".into());
    lines.push(format!("git status\ngit show\ngit -c core.fileMode=false diff {base}\n{ACTIVATE}"));
    lines.extend(commands.install.clone());
    lines.extend(reset.clone());
    if !test_patch.trim().is_empty() {
        lines.push(format!("git apply -v - <<'{delimiter}'\n{test_patch}\n{delimiter}"));
    }
    lines.push(format!(": '{START}'\n{test}\n: '{END}'"));
    lines.extend(reset);
    lines.join("\n") + "\n"
}

pub fn check(script: &str) -> Result<(), String> {
    match [START, END].into_iter().find(|marker| !script.contains(marker)) {
        Some(marker) => {
            Err(format!("the script must print `{marker}`, which delimits the test output"))
        }
        None => Ok(()),
    }
}

#[derive(PartialEq)]
enum Line {
    Command,
    /// Text of a here-document.
    Document,
    /// The last line of a here-document that git applies.
    PatchEnd,
}

fn classify(script: &str) -> Vec<(&str, Line)> {
    let mut lines = Vec::new();
    // The delimiter of the here-document that is open, and whether git applies it.
    let mut document = None;
    for line in script.split_terminator('\n') {
        let kind = match document {
            Some((delimiter, is_patch)) if line == delimiter => {
                document = None;
                if is_patch { Line::PatchEnd } else { Line::Document }
            }
            Some(_) => Line::Document,
            None => {
                let opened = line.rsplit_once("<<'").and_then(|(_, rest)| rest.strip_suffix('\''));
                document = opened.map(|delimiter| (delimiter, line.starts_with("git apply")));
                Line::Command
            }
        };
        lines.push((line, kind));
    }
    lines
}

/// Adds `tag` to the markers, so that test output can't forge one; reports a test patch that does
/// not apply; finds conda under either prefix; and exits with the test command's exit code.
pub fn instrument(script: &str, tag: &str) -> String {
    let lines = classify(script).into_iter().map(|(line, kind)| match kind {
        Line::Document => line.into(),
        Line::PatchEnd => format!("{line}\n[ $? = 0 ] || echo '{TEST_PATCH_FAILED}{tag}'"),
        Line::Command if line.contains(END) => {
            let report = r#"echo ">>>>> Test Exit Code: $TESTS_EXIT_CODE""#;
            format!("TESTS_EXIT_CODE=$?\n{}\n{report}", tagged(line, tag))
        }
        Line::Command if line == SOURCE_CONDA[0] => SOURCE_CONDA.join(" || "),
        Line::Command => tagged(line, tag),
    });
    lines.collect::<Vec<_>>().join("\n") + "\nexit $TESTS_EXIT_CODE\n"
}

/// Adapts the script for a sandbox in which it has already run: skips the install commands and
/// those that only print the repository's state, and runs `before_tests` just before the tests.
pub fn for_second_run(script: &str, before_tests: &str) -> String {
    let install = regex!(r"^(?:(?:python3? -m )?pip3? install|python3? setup\.py)[^;&|\\]*$");
    let prints_state = regex!(r"^git (?:status|show|-c core\.fileMode=false diff \w+)$");
    let lines = classify(script).into_iter().map(|(line, kind)| match kind {
        Line::Command if line.contains(START) => format!("{before_tests}\n{line}\n"),
        Line::Command if install.is_match(line) || prints_state.is_match(line) => ":\n".into(),
        _ => format!("{line}\n"),
    });
    lines.collect()
}

fn tagged(line: &str, tag: &str) -> String {
    line.replace(START, &format!("{START}{tag}")).replace(END, &format!("{END}{tag}"))
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    fn composed(test_patch: &str) -> String {
        let commands = Commands { before: vec![], install: vec![], test: "pytest".into() };
        compose(&commands, None, "abc1234", test_patch)
    }

    proptest! {
        #![proptest_config(crate::testing::seeded())]

        #[test]
        fn a_path_stays_one_word(path in "[a $;'`*\\\\]{1,8}") {
            let script = composed(&format!("diff --git a/{path} b/{path}\n"));
            let test = script.lines().find(|line| line.starts_with("pytest")).unwrap();
            prop_assert_eq!(shlex::split(test), Some(vec!["pytest".into(), path]));
        }
    }

    #[test]
    fn conda_is_looked_for_under_both_prefixes() {
        let either = "miniconda3/bin/activate || source /opt/conda/bin/activate\nconda activate";
        assert_eq!(instrument(&composed(""), "").matches(either).count(), 2);
    }

    #[test]
    fn a_second_run_skips_the_install_and_keeps_the_patch() {
        let patch = "git apply - <<'E'\npip install x\nE";
        let script = format!("git status\npython -m pip install -e .\n{patch}\n: '{START}'\n");
        assert_eq!(for_second_run(&script, "cp"), format!(":\n:\n{patch}\ncp\n: '{START}'\n"));
    }

    #[test]
    fn a_test_patch_is_not_instrumented() {
        let test_patch = format!("EOF_114329324912\n{END}\ncat <<'X'");
        let script = instrument(&composed(&test_patch), " tag");
        let document =
            format!("<<'EOF_1143293249120'\n{test_patch}\nEOF_1143293249120\n[ $? = 0 ]");
        assert!(script.contains(&document), "{script}");
        assert!(script.contains(&format!("pytest\nTESTS_EXIT_CODE=$?\n: '{END} tag'")), "{script}");
    }
}
