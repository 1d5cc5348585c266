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
    pub test: String,
    /// The arguments of `test`; by default, the files of the test patch.
    pub arguments: Option<Vec<String>>,
}

/// Quotes `text` as one shell word, if it needs quoting.
pub fn quote(text: &str) -> Cow<'_, str> {
    if !text.is_empty() && text.chars().all(|c| c.is_alphanumeric() || "_-./+=@,:%".contains(c)) {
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
    let arguments = commands.arguments.clone().unwrap_or_else(|| {
        let paths = files.iter().map(|file| file.new.as_str());
        paths
            .filter(|path| !DATA_ENDINGS.iter().any(|end| path.ends_with(end)))
            .map(target)
            .collect()
    });
    let test = with_arguments(&commands.test, &arguments);

    let mut lines = vec![format!("#!/bin/bash\nset -uxo pipefail\n{ACTIVATE}\ncd /testbed")];
    lines.extend(commands.before.clone());
    lines.push("git config --global --add safe.directory /testbed\ncd /testbed".into());
    lines.push(format!("git status\ngit show\ngit -c core.fileMode=false diff {base}\n{ACTIVATE}"));
    lines.extend(commands.install.clone());
    lines.extend(reset.clone());
    if !test_patch.trim().is_empty() {
        lines.push(with_input("git apply -v -", test_patch));
    }
    lines.push(format!(": '{START}'\n{test}\n: '{END}'"));
    lines.extend(reset);
    lines.join("\n") + "\n"
}

/// Generates a script that runs the commands `before`, and then the script `tests` in a shell of its
/// own, between markers on both streams. The instance must separate its streams.
pub fn around(before: &[String], tests: &str, arguments: &[String]) -> String {
    let mark = |marker| format!("echo '{marker}'; echo '{marker}' >&2");
    let mut lines = vec!["#!/bin/bash".to_string()];
    lines.extend_from_slice(before);
    lines.push("tests=$(mktemp) || exit".into());
    lines.push(with_input(r#"cat >"$tests""#, tests));
    lines.extend([mark(START), with_arguments(r#"bash "$tests""#, arguments), mark(END)]);
    lines.join("\n") + "\n"
}

fn with_arguments(command: &str, arguments: &[String]) -> String {
    let mut words = vec![Cow::from(command)];
    words.extend(arguments.iter().map(|argument| quote(argument)));
    words.join(" ")
}

/// Gives `command` a here-document of `text` and a newline.
pub fn with_input(command: &str, text: &str) -> String {
    let mut delimiter = String::from("EOF_114329324912");
    while text.contains(&delimiter) {
        delimiter.push('0');
    }
    format!("{command} <<'{delimiter}'\n{text}\n{delimiter}")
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
        let commands =
            Commands { before: vec![], install: vec![], test: "pytest".into(), arguments: None };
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
    fn a_script_of_tests_is_not_instrumented() {
        let tests = format!("cat <<'X'\n{END}\nX\npip install x");
        let script = instrument(&for_second_run(&around(&[], &tests, &[]), "cp"), " tag");
        assert!(script.contains(&format!("'\n{tests}\nEOF_114329324912\ncp\necho")), "{script}");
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
