//! The evaluation script: composes it for rows that have none, and makes any script report what
//! the tests' own output can't be trusted to.

use super::patch;
use std::borrow::Cow;

pub const START: &str = ">>>>> Start Test Output";
pub const END: &str = ">>>>> End Test Output";
pub const TEST_PATCH_FAILED: &str = ">>>>> Test Patch Failed";
const ACTIVATE: &str = "source /opt/miniconda3/bin/activate\nconda activate testbed";
/// `csv` has no dot in the official list either.
const DATA_ENDINGS: [&str; 11] =
    [".json", ".png", "csv", ".txt", ".md", ".jpg", ".jpeg", ".pkl", ".yml", ".yaml", ".toml"];

/// Shell text.
pub struct Commands {
    pub before: Vec<String>,
    pub install: Vec<String>,
    /// The tests' names are appended to it.
    pub test: String,
}

fn word(text: &str) -> Cow<'_, str> {
    match text.chars().all(|it| it.is_alphanumeric() || "_-./+=@,:%".contains(it)) {
        true => text.into(),
        false => format!("'{}'", text.replace('\'', r"'\''")).into(),
    }
}

/// What swebench 4.1 writes for a Python repository, but with no reset where no file needs one:
/// with no paths, `git checkout` would undo what the image has committed.
pub fn compose(commands: &Commands, repo: Option<&str>, base: &str, test_patch: &str) -> String {
    let files = patch::touched(test_patch);
    let old: Vec<_> = files.iter().filter_map(|file| file.old.as_deref()).map(word).collect();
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
        test = format!("{test} {}", word(&target(&file.new)));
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
            Err(format!("it must print `{marker}`, as the tests' output is found by it"))
        }
        None => Ok(()),
    }
}

/// Adds `tag` to the markers, so that no output can pass for one; reports a test patch that does
/// not apply; and makes the tests' exit code the script's own.
pub fn instrument(script: &str, tag: &str) -> String {
    let mut lines = vec![];
    // The delimiter of the here-document that is open, and whether git applies it.
    let mut document = None;
    for line in script.split_terminator('\n') {
        match document {
            Some((delimiter, is_patch)) => {
                lines.push(line.into());
                if line == delimiter && is_patch {
                    lines.push(format!("[ $? = 0 ] || echo '{TEST_PATCH_FAILED}{tag}'"));
                }
                document = document.filter(|_| line != delimiter);
            }
            None if line.contains(END) => {
                let line = tagged(line, tag);
                let report = r#"echo ">>>>> Test Exit Code: $TESTS_EXIT_CODE""#;
                lines.push(format!("TESTS_EXIT_CODE=$?\n{line}\n{report}"));
            }
            None => {
                let opened = line.rsplit_once("<<'").and_then(|(_, rest)| rest.strip_suffix('\''));
                document = opened.map(|delimiter| (delimiter, line.starts_with("git apply")));
                lines.push(tagged(line, tag));
            }
        }
    }
    lines.join("\n") + "\nexit $TESTS_EXIT_CODE\n"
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
    fn a_test_patch_stays_text() {
        let test_patch = format!("EOF_114329324912\n{END}\ncat <<'X'");
        let script = instrument(&composed(&test_patch), " tag");
        let document =
            format!("<<'EOF_1143293249120'\n{test_patch}\nEOF_1143293249120\n[ $? = 0 ]");
        assert!(script.contains(&document), "{script}");
        assert!(script.contains(&format!("pytest\nTESTS_EXIT_CODE=$?\n: '{END} tag'")), "{script}");
    }
}
