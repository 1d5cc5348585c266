//! Parses a test runner's output into a status for each test, as the `swebench` package does. The
//! datasets' expected test names came from those parsers, so their quirks are kept.

mod lines;
mod python;
mod stateful;
pub mod training;

use crate::base::typed::{self, Invalid, Mapping};

pub const PASSED: &str = "PASSED";
pub const FAILED: &str = "FAILED";
pub const SKIPPED: &str = "SKIPPED";
pub const ERROR: &str = "ERROR";
pub const XFAIL: &str = "XFAIL";

/// Each test's last status, as the log spells it, in order of first appearance.
#[derive(Debug, Default, PartialEq, serde::Serialize)]
pub struct Statuses(Mapping);

impl Statuses {
    fn set(&mut self, test: &str, status: &str) {
        self.0.insert(test.into(), status.into());
    }

    pub fn get(&self, test: &str) -> Option<&str> {
        self.0.get(test)?.as_str()
    }

    pub fn iter(&self) -> impl Iterator<Item = (&str, &str)> {
        self.0.iter().filter_map(|(test, status)| Some((test.as_str(), status.as_str()?)))
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

impl<T: AsRef<str>, S: AsRef<str>> FromIterator<(T, S)> for Statuses {
    fn from_iter<I: IntoIterator<Item = (T, S)>>(results: I) -> Self {
        let mut statuses = Self::default();
        for (test, status) in results {
            statuses.set(test.as_ref(), status.as_ref());
        }
        statuses
    }
}

/// Parses a log whose lines end in LF only.
pub type Parser = fn(&str) -> Statuses;

const PREFIX: &str = "parse_log_";
/// Each parser, with its space-separated names.
const PARSERS: [(&str, Parser); 27] = [
    ("pytest astroid flask marshmallow pvlib pyvista sqlfluff xarray", python::pytest),
    ("pytest_options pydicom pylint requests", python::pytest_options),
    ("pytest_v2 astropy scikit sphinx", python::pytest_v2),
    ("django", python::django),
    ("matplotlib", python::matplotlib),
    ("seaborn", python::seaborn),
    ("sympy", python::sympy),
    ("ant", lines::ant),
    ("cargo", lines::cargo),
    ("cucumber", lines::cucumber),
    ("googletest", lines::googletest),
    ("gotest", lines::gotest),
    ("jest immutable_js", lines::jest),
    ("jest_json", lines::jest_json),
    ("jq", lines::automake),
    ("micropython_test", lines::micropython),
    ("minitest jekyll", lines::minitest),
    ("redis", lines::redis),
    ("rspec_transformed_json", lines::rspec),
    ("ruby_unit", lines::ruby_unit),
    ("tap", lines::tap),
    ("vitest", lines::vitest),
    ("doctest", stateful::doctest),
    ("gradle_custom", stateful::gradle),
    ("karma", stateful::karma),
    ("maven", stateful::maven),
    ("phpunit", stateful::phpunit),
];

fn all() -> impl Iterator<Item = (&'static str, Parser)> {
    PARSERS.into_iter().flat_map(|(names, parser)| names.split(' ').map(move |name| (name, parser)))
}

pub fn names() -> Vec<String> {
    all().map(|(name, _)| format!("{PREFIX}{name}")).collect()
}

/// Looks up a parser. SWE-rebench's test names came from a fork of swebench 4, which truncates a
/// name at its first space.
pub fn named(name: &str, instance_id: &str, is_rebench: bool) -> Result<Parser, Invalid> {
    let short = name.strip_prefix(PREFIX).unwrap_or_default();
    match (short, instance_id.rsplit('-').next()) {
        ("pytest", _) if is_rebench => Ok(|log| python::pytest(&python::without_colours(log))),
        ("pytest_v2", _) if is_rebench => Ok(python::pytest_v2_of_release_4),
        ("jekyll", Some("8761" | "8771")) => Ok(lines::cucumber),
        ("immutable_js", Some("2005")) => Ok(lines::jest_json),
        _ => all().find(|(known, _)| *known == short).map(|(_, parser)| parser).ok_or_else(|| {
            let advice = typed::suggest(name, names().iter().map(String::as_str));
            Invalid::new("log_parser", format!("unknown value; {advice}"))
        }),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    /// For each parser: a pass of the test `NAME`, a failure, and the name that it should parse.
    const REPORTS: [(&str, &str, &str, &str); 27] = [
        ("pytest", "PASSED NAME", "FAILED NAME - assert 0", "NAME"),
        ("pytest_options", "PASSED NAME[/a/b]", "FAILED NAME[/c/b] - no", "NAME[/b]"),
        ("pytest_v2", "\x1b[32mPASSED\x1b[0m NAME[a b]", "NAME[a b] FAILED", "NAME[a b]"),
        ("django", "NAME (a.B) ... noise\nok", "NAME (a.B) ... FAIL", "NAME (a.B)"),
        ("matplotlib", "PASSED NAME[MouseButton.LEFT]", "FAILED NAME[1]", "NAME[1]"),
        ("seaborn", "NAME PASSED [ 5%]", "FAILED NAME - no", "NAME"),
        ("sympy", "test_NAME ok", "test_NAME F", "test_NAME"),
        ("ant", "  [junit] [PASS] NAME", "  [junit] [ERR] NAME", "NAME"),
        ("cargo", "test NAME ... ok", "test NAME ... FAILED", "NAME"),
        ("cucumber", "NAME ....", "NAME ..F--", "NAME"),
        ("googletest", "1: [       OK ] NAME (0 ms)", "1: [  FAILED  ] NAME (3 ms)", "NAME"),
        ("gotest", "  --- PASS: NAME (0.00s)", "--- FAIL: NAME (0.01s)", "NAME"),
        ("jest", "  ✓ NAME (2 ms)", "  ✕ NAME", "NAME"),
        ("jest_json", "[PASSED] NAME", "[FAILED] NAME", "NAME"),
        ("jq", "PASS: NAME", "FAIL: NAME", "NAME"),
        ("micropython_test", "pass  NAME", "FAIL  NAME", "NAME"),
        ("minitest", "NAME.  = 0.01 s = .", "NAME.  = 0.01 s = F", "NAME"),
        ("redis", "[ok]: NAME (4 ms)", "[err]: NAME in tests/a.tcl", "NAME"),
        ("rspec_transformed_json", "NAME - passed", "NAME - failed", "NAME"),
        ("ruby_unit", "  test: NAME:\t.: (0.1)", "  NAME:\tF", "NAME"),
        ("tap", "ok 1 NAME", "not ok 2 NAME", "NAME"),
        ("vitest", " ✓ NAME 12ms", " × NAME", "NAME"),
        (
            "doctest",
            r#"<doctest><TestCase name="a"><SubCase name="NAME"/></TestCase></doctest>"#,
            r#"<doctest><TestCase name="a"><SubCase name="NAME"><Expression/></SubCase></TestCase></doctest>"#,
            "a > NAME",
        ),
        ("gradle_custom", "a > NAME PASSED", "a > NAME\nnoise\nFAILED", "a > NAME"),
        (
            "karma",
            "Starting browser\n  a\n    ✔ NAME",
            "Starting browser\n  a\n    ✖ NAME",
            "a > NAME",
        ),
        ("maven", "+ mvn -Dtest=NAME\nBUILD SUCCESS", "BUILD FAILURE\n+ mvn -Dtest=NAME", "NAME"),
        ("phpunit", "Suite (A)\n ✔ NAME", "Suite (A)\n ✘ NAME", "Suite > NAME"),
    ];

    proptest! {
        #![proptest_config(crate::testing::seeded())]

        #[test]
        fn finds_a_result_amid_noise(name in "t[a-zé]{1,12}", noise in "([#%é~]{0,9}\n){0,4}") {
            for (parser, passed, failed, read) in REPORTS {
                let parse = named(&format!("{PREFIX}{parser}"), "", false).unwrap();
                for (report, status) in [(passed, PASSED), (failed, FAILED)] {
                    let log = format!("{noise}{}\n{noise}", report.replace("NAME", &name));
                    let expected = Statuses::from_iter([(read.replace("NAME", &name), status)]);
                    prop_assert_eq!(parse(&log), expected, "{}", parser);
                }
            }
        }
    }

    #[test]
    fn rebench_names_end_at_a_space() {
        let parse = named("parse_log_pytest_v2", "", true).unwrap();
        let expected = Statuses::from_iter([("a", XFAIL), ("b", PASSED)]);
        assert_eq!(parse("\x1b[33mXFAIL\x1b[0m a - why\nb PASSED"), expected);
    }
}
