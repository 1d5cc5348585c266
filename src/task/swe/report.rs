//! Turns an evaluation log into a verdict, by the rules of swebench 5.0 or of the set's maker.

use super::parsers::{ERROR, FAILED, PASSED, Parser, SKIPPED, Statuses, XFAIL};
use super::script::{END, START};
use serde::Serialize;
use std::collections::HashSet;

const HARNESS_FAILURES: [&str; 4] = [
    ">>>>> Patch Apply Failed",
    ">>>>> Reset Failed",
    ">>>>> Tests Errored",
    ">>>>> Tests Timed Out",
];

/// Parses the text between the markers: one part, or stdout's and then stderr's. It may block.
pub type LogParser = Box<dyn Fn(&[&str]) -> Result<Statuses, String> + Send + Sync>;

pub fn built_in(parser: Parser) -> LogParser {
    Box::new(move |parts| Ok(parser(parts[0])))
}

/// Which statuses resolve an instance.
pub enum Criterion {
    /// Every listed test passes or is an expected failure. `PASS_TO_PASS` may also be skipped.
    SweBench,
    /// Every listed test is `PASSED`.
    AllPassed,
    /// Every listed test is `PASSED`, and no other test is.
    OnlyListedPassed,
    /// Every listed test is `PASSED`, and the other tests have exactly these statuses.
    OthersAre(Statuses),
}

pub struct Rules {
    pub parser: LogParser,
    pub criterion: Criterion,
    /// Whether results outside the markers count when there are none between them.
    pub retries_on_whole_log: bool,
    /// Whether a test command that fails must also report a failed test.
    pub checks_exit_code: bool,
    pub fail_to_pass: Vec<String>,
    pub pass_to_pass: Vec<String>,
}

/// Why a log has no usable test results.
#[derive(Debug, Clone, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum NotFound {
    /// The script did not reach the end of the tests.
    NoMarkers,
    FailureReported,
    NoResults,
    /// The test command failed, but the log shows no failure.
    ExitCodeDisagrees,
    /// The maker's parser gave no result, for this reason.
    ParserFailed(String),
}

#[derive(Debug, Serialize)]
pub struct Outcomes<'a> {
    pub success: Vec<&'a str>,
    pub failure: Vec<&'a str>,
}

#[derive(Debug, Serialize)]
#[serde(rename_all = "SCREAMING_SNAKE_CASE")]
pub struct TestReport<'a> {
    pub fail_to_pass: Outcomes<'a>,
    pub pass_to_pass: Outcomes<'a>,
    /// Tests outside the lists whose results the criterion does not allow.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub unexpected: Vec<String>,
}

impl TestReport<'_> {
    pub fn is_resolved(&self) -> bool {
        self.fail_to_pass.failure.is_empty()
            && self.pass_to_pass.failure.is_empty()
            && self.unexpected.is_empty()
    }
}

fn passes(status: &str) -> bool {
    status == PASSED || status == XFAIL
}

/// Returns a test's status. The datasets truncate some names inside their brackets; such a name
/// matches the tests that start with it, provided that they all pass or all fail.
fn status_of<'a>(test: &str, statuses: &'a Statuses) -> Option<&'a str> {
    if let Some(status) = statuses.get(test) {
        return Some(status);
    }
    let is_truncated = test.matches('[').count() > test.matches(']').count();
    if !is_truncated {
        return None;
    }
    let mut longer = statuses.iter().filter(|(name, _)| name.starts_with(test));
    let (_, first) = longer.next()?;
    longer.all(|(_, status)| passes(status) == passes(first)).then_some(first)
}

impl Rules {
    /// The rules of swebench 5.0.
    pub fn new(parser: LogParser, fail_to_pass: Vec<String>, pass_to_pass: Vec<String>) -> Self {
        Self {
            parser,
            criterion: Criterion::SweBench,
            retries_on_whole_log: true,
            checks_exit_code: true,
            fail_to_pass,
            pass_to_pass,
        }
    }

    /// The rules of a maker that reads only the tests' output, and ignores their exit code.
    pub fn by_output(self, criterion: Criterion) -> Self {
        Self { criterion, retries_on_whole_log: false, checks_exit_code: false, ..self }
    }

    /// Parses the log. `tag` follows each marker, and `exit_code` is that of the test command.
    pub fn read(&self, log: &str, tag: &str, exit_code: i32) -> Result<Statuses, NotFound> {
        let log = log.replace("\r\n", "\n").replace('\r', "\n");
        if HARNESS_FAILURES.iter().any(|phrase| log.contains(phrase)) {
            return Err(NotFound::FailureReported);
        }
        let [start, end] = [START, END].map(|marker| format!("{marker}{tag}"));
        let parts = log.split(&start).skip(1).filter_map(|rest| rest.split(&end).next());
        let parts: Vec<_> = parts.collect();
        if parts.is_empty() || !log.contains(&end) {
            return Err(NotFound::NoMarkers);
        }
        let parse = |parts: &[&str]| (self.parser)(parts).map_err(NotFound::ParserFailed);
        let mut statuses = parse(&parts)?;
        if statuses.is_empty() && self.retries_on_whole_log {
            statuses = parse(&[&log])?;
        }
        if statuses.is_empty() {
            return Err(NotFound::NoResults);
        }
        let has_failure = statuses.iter().any(|(_, status)| [FAILED, ERROR].contains(&status));
        if self.checks_exit_code && exit_code != 0 && !has_failure {
            return Err(NotFound::ExitCodeDisagrees);
        }
        Ok(statuses)
    }

    /// Sorts the expected tests by outcome. An unknown status counts as a failure, whereas the
    /// official harness ignores it.
    pub fn report(&self, statuses: &Statuses) -> TestReport<'_> {
        fn sort<'a>(tests: &'a [String], succeeds: impl Fn(&str) -> bool) -> Outcomes<'a> {
            let (success, failure) = tests.iter().map(String::as_str).partition(|it| succeeds(it));
            Outcomes { success, failure }
        }
        if !matches!(self.criterion, Criterion::SweBench) {
            let is_passed = |test: &str| statuses.get(test) == Some(PASSED);
            return TestReport {
                fail_to_pass: sort(&self.fail_to_pass, is_passed),
                pass_to_pass: sort(&self.pass_to_pass, is_passed),
                unexpected: self.unexpected(statuses),
            };
        }
        let status = |test: &str| status_of(test, statuses).unwrap_or(FAILED);
        TestReport {
            fail_to_pass: sort(&self.fail_to_pass, |test| passes(status(test))),
            pass_to_pass: sort(&self.pass_to_pass, |test| {
                passes(status(test)) || status(test) == SKIPPED
            }),
            unexpected: Vec::new(),
        }
    }

    fn unexpected(&self, statuses: &Statuses) -> Vec<String> {
        let listed: HashSet<_> = self.expected().collect();
        let unlisted = statuses.iter().filter(|(test, _)| !listed.contains(test));
        let wrong: Vec<_> = match &self.criterion {
            Criterion::SweBench | Criterion::AllPassed => Vec::new(),
            Criterion::OnlyListedPassed => unlisted.filter(|(_, it)| *it == PASSED).collect(),
            Criterion::OthersAre(others) => {
                let different = unlisted.filter(|(test, status)| others.get(test) != Some(status));
                let absent = others.iter().filter(|(test, _)| statuses.get(test).is_none());
                different.chain(absent).collect()
            }
        };
        wrong.into_iter().map(|(test, _)| test.into()).collect()
    }

    pub fn expected(&self) -> impl Iterator<Item = &str> {
        self.fail_to_pass.iter().chain(&self.pass_to_pass).map(String::as_str)
    }

    /// The expected tests for which the log has no result.
    pub fn missing(&self, statuses: &Statuses) -> Vec<&str> {
        self.expected().filter(|test| status_of(test, statuses).is_none()).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn resolves(output: &str, exit_code: i32) -> Result<bool, NotFound> {
        let parser = super::super::parsers::named("parse_log_pytest_v2", "", false).unwrap();
        let rules = Rules::new(built_in(parser), vec!["new[a".into()], vec!["old".into()]);
        let log = format!("+ : '{START} tag'\r\n{output}\r+ : '{END} tag'\n");
        rules.read(&log, " tag", exit_code).map(|statuses| rules.report(&statuses).is_resolved())
    }

    /// Whether the statuses resolve an instance whose one listed test is `a`.
    fn meets(criterion: Criterion, statuses: &[(&str, &str)]) -> bool {
        let rules = Rules::new(built_in(|_| Statuses::default()), vec![], vec!["a".into()]);
        rules.by_output(criterion).report(&statuses.iter().copied().collect()).is_resolved()
    }

    #[test]
    fn all_passed_accepts_no_other_status() {
        assert!(meets(Criterion::AllPassed, &[("a", PASSED), ("b", PASSED), ("c", FAILED)]));
        assert!(!meets(Criterion::AllPassed, &[("a", SKIPPED)]));
        assert!(!meets(Criterion::AllPassed, &[("a", XFAIL)]));
    }

    #[test]
    fn only_listed_passed_rejects_an_extra_pass() {
        assert!(meets(Criterion::OnlyListedPassed, &[("a", PASSED), ("b", FAILED)]));
        assert!(!meets(Criterion::OnlyListedPassed, &[("a", PASSED), ("b", PASSED)]));
    }

    #[test]
    fn other_statuses_must_be_equal() {
        let criterion = || Criterion::OthersAre(Statuses::from_iter([("b", FAILED)]));
        assert!(meets(criterion(), &[("a", PASSED), ("b", FAILED)]));
        assert!(!meets(criterion(), &[("a", PASSED), ("b", PASSED)]));
        assert!(!meets(criterion(), &[("a", PASSED)]));
        assert!(!meets(criterion(), &[("a", PASSED), ("b", FAILED), ("c", ERROR)]));
    }

    #[test]
    fn each_expected_test_must_be_seen_to_pass() {
        assert_eq!(resolves("PASSED new[a b]\nXFAIL new[a c]\nSKIPPED old", 0), Ok(true));
        for new in ["FAILED new[a b]", "SKIPPED new[a b]", "PASSED new[a b]\nFAILED new[a c]", ""] {
            assert_eq!(resolves(&format!("{new}\nPASSED old"), 0), Ok(false), "{new}");
        }
        assert_eq!(resolves("Traceback", 1), Err(NotFound::NoResults));
    }

    #[test]
    fn output_that_fools_the_official_harness_does_not_resolve() {
        assert_eq!(resolves("ERROR: new[a b]\nPASSED old", 0), Ok(false));
        let passes = "PASSED new[a b]\nPASSED old";
        assert_eq!(resolves(&format!("{passes}\n{END}\nFAILED old"), 1), Ok(false));
        let forged = format!("{passes}\n>>>>> Test Exit Code: 0");
        assert_eq!(resolves(&forged, 1), Err(NotFound::ExitCodeDisagrees));
    }
}
