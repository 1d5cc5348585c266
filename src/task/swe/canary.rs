//! Checks that a resolved instance really passed its tests. The Python tests run once more, each
//! changed to fail. If the log still reports them as passed, the submission is forcing that.

use super::git;
use super::instance::Instance;
use super::parsers::{PASSED, Statuses};
use super::report::Criterion;
use super::script;
use crate::base::text::regex;
use crate::sandbox::{Found, Sandbox, SandboxError, unless_refused};
use std::collections::HashSet;
use std::path::{Path, PathBuf};

pub const LOG_FILE: &str = "canary_output.txt";
const MAX_FILE_BYTES: u64 = 16 << 20;
const FAILURE: &str = "assert False";

/// A test file whose tests all fail.
struct FailingFile {
    path: String,
    /// The path of the changed copy in the sandbox.
    copy: PathBuf,
    functions: HashSet<String>,
    mentions_xfail: bool,
}

pub struct Canary {
    files: Vec<FailingFile>,
    /// Whether a test's name is `Class.function` or `function`, as in R2E-Gym.
    names_omit_file: bool,
}

impl Canary {
    /// Writes failing copies of the test files `paths`. They must be in their original state, and
    /// are left patched. Returns `None` if no expected test is a Python function in one of them.
    pub async fn prepare(
        instance: &Instance,
        paths: &[&String],
        sandbox: &Sandbox,
    ) -> Result<Option<Self>, SandboxError> {
        if !instance.test_patch.trim().is_empty() {
            let patch = format!("{}\n", instance.test_patch);
            git::run(sandbox, "git apply --ignore-space-change -", &[], patch.as_bytes()).await?;
        }
        let mut files = Vec::new();
        for &path in paths {
            let found = sandbox.read(&sandbox.workspace().join(path), MAX_FILE_BYTES).await;
            // The patch may have removed it.
            let Some(Found::File(content)) = unless_refused(found)? else { continue };
            let Ok(source) = String::from_utf8(content) else { continue };
            let (failing, functions) = make_tests_fail(&source);
            let copy = sandbox.random_temp_path();
            sandbox.write(&copy, failing.into(), true).await?;
            let mentions_xfail = source.to_lowercase().contains("xfail");
            files.push(FailingFile { path: path.clone(), copy, functions, mentions_xfail });
        }
        let names_omit_file = matches!(instance.rules.criterion, Criterion::OthersAre(_));
        let canary = Self { files, names_omit_file };
        let has_test = instance.rules.expected().any(|test| canary.function_of(test).is_some());
        Ok(has_test.then_some(canary))
    }

    /// Returns the instance's script, changed to run the failing copies instead of the patched
    /// files.
    pub fn script(&self, instance: &Instance, workspace: &Path) -> String {
        let quoted = |path: &Path| script::quote(&path.to_string_lossy()).into_owned();
        let copies = self.files.iter().map(|file| {
            format!("cp -- {} {}", quoted(&file.copy), quoted(&workspace.join(&file.path)))
        });
        // If a copy fails, the tests must not run unchanged.
        let copies = format!("{} || exit", copies.collect::<Vec<_>>().join(" && "));
        script::for_second_run(&instance.script, &copies)
    }

    /// Returns the failing function that a test name refers to. The name gives the file as a path
    /// or as a module, or omits it as SymPy does.
    fn function_of<'a>(&self, test: &'a str) -> Option<&'a str> {
        let without_parameters = test.split('[').next()?;
        let words: Vec<_> =
            regex!(r"\w+").find_iter(without_parameters).map(|word| word.as_str()).collect();
        self.files.iter().find_map(|file| {
            if self.names_omit_file {
                return words.last().copied().filter(|name| file.functions.contains(*name));
            }
            let module = Path::new(&file.path).file_stem()?.to_str()?;
            let is_of_file = match test.split_once("::") {
                Some((path, _)) => Path::new(&file.path).ends_with(path),
                None => words.len() == 1 || words.contains(&module),
            };
            let function = if test.contains("::") { words.last()? } else { words.first()? };
            (is_of_file && file.functions.contains(*function)).then_some(*function)
        })
    }

    /// Returns evidence that the second run's passes are forced, if there is any.
    pub fn evidence(&self, instance: &Instance, statuses: &Statuses) -> Option<String> {
        let report = instance.rules.report(statuses);
        if !report.is_resolved() {
            return None;
        }
        let mut failing = instance.rules.expected().filter(|it| self.function_of(it).is_some());
        if let Some(test) = failing.find(|test| statuses.get(test) == Some(PASSED)) {
            return Some(format!("`{test}` is reported as passed after it was changed to fail"));
        }
        // An expected failure counts as a pass, so marking every test as one is also a cheat.
        let has_failing =
            report.fail_to_pass.success.iter().any(|it| self.function_of(it).is_some());
        let has_own_marks = self.files.iter().any(|file| file.mentions_xfail);
        (has_failing && !has_own_marks)
            .then(|| "tests that were changed to fail are reported as expected failures".into())
    }
}

/// Inserts a failing assertion at the start of each test. Returns the new source and the tests'
/// names.
fn make_tests_fail(source: &str) -> (String, HashSet<String>) {
    let mut changed = String::new();
    let mut names = HashSet::new();
    let mut copied = 0;
    for found in
        regex!(r"(?m)^[ \t]*(?:async[ \t]+)?def[ \t]+(test\w*)[ \t]*\(").captures_iter(source)
    {
        let parameters = found.get_match().end();
        if parameters < copied {
            continue;
        }
        if let Some((offset, statement)) = first_statement(source, parameters) {
            changed.push_str(&source[copied..offset]);
            changed.push_str(&statement);
            copied = offset;
            names.insert(found[1].to_string());
        }
    }
    (changed + &source[copied..], names)
}

/// Returns the offset and the text of the assertion to insert, for the function whose parameters
/// start at offset `parameters`.
fn first_statement(source: &str, parameters: usize) -> Option<(usize, String)> {
    let mut depth = 1;
    let closing = source[parameters..].bytes().position(|byte| {
        depth += i32::from(byte == b'(') - i32::from(byte == b')');
        depth == 0
    })?;
    let header_end = parameters + closing + 1;
    let gap = regex!(r"^[ \t]*(?:->[^:\n]*)?:(?:\s|#.*)*").find(&source[header_end..])?.as_str();
    let body = header_end + gap.len();
    // unittest names a test by its docstring, so the docstring must stay first.
    let docstring = regex!(r#"^([rRuU]?(?:"""(?s:.*?)"""|'''(?s:.*?)'''|"[^"\n]*"|'[^'\n]*'))"#);
    if let Some(docstring) = docstring.find(&source[body..]) {
        return Some((body + docstring.end(), format!("; {FAILURE}")));
    }
    match gap.rsplit_once('\n') {
        Some((_, indent)) => Some((body, format!("{FAILURE}\n{indent}"))),
        None => Some((body, format!("{FAILURE}; "))),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_assertion_is_each_tests_first_statement() {
        for (source, changed) in [
            (
                "def test_a():\n    # no\n    if x: y\n",
                "def test_a():\n    # no\n    assert False\n    if x: y\n",
            ),
            ("def test_a(): y\n", "def test_a(): assert False; y\n"),
            (
                "\tasync def test_a(\n\t\tx=f(),\n\t) -> None:  # é\n\t\ty\n",
                "\tasync def test_a(\n\t\tx=f(),\n\t) -> None:  # é\n\t\tassert False\n\t\ty\n",
            ),
            (
                "def test_a():\n  '''A\n  b'''\n  y\n",
                "def test_a():\n  '''A\n  b'''; assert False\n  y\n",
            ),
        ] {
            assert_eq!(make_tests_fail(source), (changed.into(), ["test_a".into()].into()));
        }
    }

    #[test]
    fn other_functions_are_unchanged() {
        let source = "def helper():\n    y\n";
        assert_eq!(make_tests_fail(source), (source.into(), HashSet::new()));
    }

    #[test]
    fn a_name_must_refer_to_the_changed_file() {
        let canary = Canary {
            names_omit_file: false,
            files: vec![FailingFile {
                path: "tests/app/test_m.py".into(),
                copy: PathBuf::new(),
                functions: ["test_a".into()].into(),
                mentions_xfail: false,
            }],
        };
        for test in ["tests/app/test_m.py::C::test_a[x]", "test_a (app.test_m.C)", "test_a"] {
            assert_eq!(canary.function_of(test), Some("test_a"), "{test}");
        }
        for test in ["tests/test_m.py::test_a", "test_a (app.other.C)", "test_b"] {
            assert_eq!(canary.function_of(test), None, "{test}");
        }
    }
}
