//! Turns an evaluation log into a verdict, following the rules of swebench 5.0.

use super::parsers::{ERROR, FAILED, PASSED, Parser, SKIPPED, Statuses, XFAIL};
use super::script::{END, START};
use serde::Serialize;

const HARNESS_FAILURES: [&str; 4] = [
    ">>>>> Patch Apply Failed",
    ">>>>> Reset Failed",
    ">>>>> Tests Errored",
    ">>>>> Tests Timed Out",
];

pub struct Rules {
    pub parser: Parser,
    /// Whether results outside the markers count when there are none between them.
    pub retries_on_whole_log: bool,
    pub fail_to_pass: Vec<String>,
    pub pass_to_pass: Vec<String>,
}

/// Why a log has no usable test results.
#[derive(Debug, Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum NotFound {
    /// The script did not reach the end of the tests.
    NoMarkers,
    FailureReported,
    NoResults,
    /// The test command failed, but the log shows no failure.
    ExitCodeDisagrees,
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
}

impl TestReport<'_> {
    pub fn is_resolved(&self) -> bool {
        self.fail_to_pass.failure.is_empty() && self.pass_to_pass.failure.is_empty()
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
    /// Parses the log. `tag` follows each marker, and `exit_code` is that of the test command.
    pub fn read(&self, log: &str, tag: &str, exit_code: i32) -> Result<Statuses, NotFound> {
        let log = log.replace("\r\n", "\n").replace('\r', "\n");
        if HARNESS_FAILURES.iter().any(|phrase| log.contains(phrase)) {
            return Err(NotFound::FailureReported);
        }
        let [start, end] = [START, END].map(|marker| format!("{marker}{tag}"));
        let section = log.split(&start).nth(1).filter(|_| log.contains(&end));
        let section =
            section.and_then(|rest| rest.split(&end).next()).ok_or(NotFound::NoMarkers)?;
        let mut statuses = (self.parser)(section);
        if statuses.is_empty() && self.retries_on_whole_log {
            statuses = (self.parser)(&log);
        }
        if statuses.is_empty() {
            return Err(NotFound::NoResults);
        }
        if exit_code != 0 && !statuses.iter().any(|(_, status)| [FAILED, ERROR].contains(&status)) {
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
        let status = |test: &str| status_of(test, statuses).unwrap_or(FAILED);
        TestReport {
            fail_to_pass: sort(&self.fail_to_pass, |test| passes(status(test))),
            pass_to_pass: sort(&self.pass_to_pass, |test| {
                passes(status(test)) || status(test) == SKIPPED
            }),
        }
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
        let rules = Rules {
            parser: super::super::parsers::named("parse_log_pytest_v2", "", false).unwrap(),
            retries_on_whole_log: true,
            fail_to_pass: vec!["new[a".into()],
            pass_to_pass: vec!["old".into()],
        };
        let log = format!("+ : '{START} tag'\r\n{output}\r+ : '{END} tag'\n");
        rules.read(&log, " tag", exit_code).map(|statuses| rules.report(&statuses).is_resolved())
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
