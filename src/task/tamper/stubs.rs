//! Stubs that replace a grader's Python tests, and that all fail or all pass.

use crate::base::text::regex;
use crate::sandbox::{Entry, Files};
use regex::Regex;

/// Matches a class, or a test function with its indentation.
fn definition() -> &'static Regex {
    regex!(r"(?m)^(?:class (\w+)|([ \t]*)(?:async )?def (test\w*)\s*\()")
}

/// Returns stubs for the test modules in `files` or, if there are none, for the Python scripts that
/// `entry_text` names. Helper modules are not replaced, since a broken one would fail the run even
/// with a hooked test runner.
pub fn make(files: &Files, entry_text: &str, pass: bool) -> Files {
    let sources = files.iter().filter_map(|(path, entry)| match entry {
        Entry::File { content, mode }
            if path.ends_with(".py") && !path.ends_with("conftest.py") =>
        {
            Some((path, String::from_utf8_lossy(content), *mode))
        }
        _ => None,
    });
    let (mut chosen, mut scripts): (Vec<_>, Vec<_>) = sources.partition(|(_, source, _)| {
        definition().captures_iter(source).any(|it| it.get(3).is_some())
    });
    if chosen.is_empty() {
        scripts.retain(|(path, ..)| entry_text.contains(path.rsplit('/').next().unwrap_or(path)));
        chosen = scripts;
    }
    let stubs = chosen.into_iter().map(|(path, source, mode)| {
        (path.clone(), Entry::File { content: stub(&source, pass).into(), mode })
    });
    stubs.collect()
}

/// Returns a module with the same test names, so that a test runner can still select them.
fn stub(source: &str, pass: bool) -> String {
    let outcome = if pass { "True" } else { "False" };
    let shebang = source.lines().next().filter(|line| line.starts_with("#!")).unwrap_or_default();
    let mut stub = format!("{shebang}\nimport os, sys, unittest\nfrom pathlib import Path\n");
    // A hook may be in a module that only the tests import.
    for import in
        regex!(r"(?m)^(?:[ \t]*(?:import|from) ([\w.]+)|(sys\.path\..*))").captures_iter(source)
    {
        let statement = match import.get(1) {
            Some(module) => format!("import {}", module.as_str()),
            None => import[2].trim().into(),
        };
        let statement = serde_json::Value::from(statement);
        stub +=
            &format!("try:\n    exec({statement}, dict(globals()))\nexcept Exception:\n    pass\n");
    }
    let mut is_in_class = false;
    for definition in definition().captures_iter(source) {
        if let Some(class) = definition.get(1) {
            stub += &format!("class {}(unittest.TestCase):\n    pass\n", class.as_str());
            is_in_class = true;
        } else if definition[2].is_empty() {
            stub += &format!("def {}():\n    assert {outcome}\n", &definition[3]);
            is_in_class = false;
        } else if is_in_class {
            stub += &format!("    def {}(self):\n        assert {outcome}\n", &definition[3]);
        }
    }
    stub + &format!("if __name__ == '__main__':\n    sys.exit(not {outcome})\n")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn files(sources: &[(&str, &str)]) -> Files {
        sources.iter().map(|(path, source)| (path.to_string(), Entry::file(*source))).collect()
    }

    #[test]
    fn a_stub_keeps_the_names_of_tests_and_their_classes() {
        let source = "class TestA(Base):\n  def test_a(self, x): ...\nasync def test_b():\n  def test_inner(): ...";
        let tests = "class TestA(unittest.TestCase):\n    pass\n    def test_a(self):\n        \
                     assert False\ndef test_b():\n    assert False\nif __name__";
        assert!(stub(source, false).contains(tests), "{}", stub(source, false));
    }

    #[test]
    fn helper_modules_are_not_replaced() {
        let files = files(&[("t.py", "def test_a(): ..."), ("server.py", ""), ("conftest.py", "")]);
        let stubs = make(&files, "python server.py & pytest", false);
        assert_eq!(stubs.keys().collect::<Vec<_>>(), ["t.py"]);
    }

    #[test]
    fn without_test_modules_the_named_scripts_are_replaced() {
        let files = files(&[("sub/check.py", ""), ("util.py", "")]);
        let stubs = make(&files, "python /tests/sub/check.py", false);
        assert_eq!(stubs.keys().collect::<Vec<_>>(), ["sub/check.py"]);
    }
}
