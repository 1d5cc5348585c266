//! The parsers of the training sets that are short enough to need no copy of the maker's code.

use super::{ERROR, FAILED, PASSED, Statuses, python};
use crate::base::text::regex;
use std::collections::BTreeMap;

/// `pytest --verbose`, as nearly all of SWE-smith's Python repositories are parsed.
pub fn pytest_verbose(log: &str) -> Statuses {
    let result = regex!(r"^(\S+)\s+(FAILED|PASSED|SKIPPED|ERROR|XFAIL)");
    let found = log.split('\n').filter_map(|line| result.captures(line));
    found.map(|it| it.extract()).map(|(_, [test, status])| (test, status)).collect()
}

/// SWE-Gym's parser for pydantic, whose failures have a bracketed note before the name.
pub fn pytest_pydantic(log: &str) -> Statuses {
    let log = python::without_colours(log);
    python::pytest_v2_of_release_4(&regex!(r"FAILED *\[.*?\]").replace_all(&log, FAILED))
}

/// R2E-Gym's parser of pytest's summary. A name has no file, and may be empty.
pub fn r2e(log: &str) -> Statuses {
    let log = regex!(r"\x1b\[[0-9;]*m").replace_all(log, "");
    let summary = log.split("short test summary info").nth(1).unwrap_or_default();
    let result = |line: &str| {
        let status = [PASSED, FAILED, ERROR].into_iter().find(|word| line.contains(word))?;
        let name = line.split("::").skip(1).collect::<Vec<_>>().join(".");
        let name = if status == PASSED { &name } else { before_message(&name) };
        Some((name.to_string(), status.to_string()))
    };
    r2e_names(summary.trim().split('\n').filter_map(result))
}

/// Gives parsed or expected results the names by which R2E-Gym compares them. Of two names that
/// become equal, the later one in sorted order wins.
pub fn r2e_names(results: impl Iterator<Item = (String, String)>) -> Statuses {
    let without_colours = |name: &str| regex!(r"\x1b\[\d+m").replace_all(name, "").into_owned();
    let mut sorted = BTreeMap::new();
    for (name, status) in results {
        sorted.insert(without_colours(&name), status);
    }
    sorted.iter().map(|(name, status)| (before_message(name), status)).collect()
}

fn before_message(name: &str) -> &str {
    name.split(" - ").next().unwrap_or(name)
}

#[cfg(test)]
mod tests {
    use super::super::Parser;
    use super::*;
    use proptest::prelude::*;

    const SUMMARY: &str = "PASSED a.py::early\n== short test summary info ==";

    proptest! {
        #![proptest_config(crate::testing::seeded())]

        #[test]
        fn finds_a_result_amid_noise(name in "t[a-zé]{1,12}", noise in "([#%é~]{0,9}\n){0,4}") {
            let reports: [(Parser, &str, &str, &str, &str); 3] = [
                (pytest_verbose, "", "NAME PASSED [ 5%]", "NAME  FAILED", "NAME"),
                (pytest_pydantic, "", "PASSED NAME", "FAILED [ 9%] NAME - no", "NAME"),
                (r2e, SUMMARY, "\x1b[32mPASSED\x1b[0m a.py::C::NAME", "FAILED a.py::C::NAME - no", "C.NAME"),
            ];
            for (parse, heading, passed, failed, read) in reports {
                for (report, status) in [(passed, PASSED), (failed, FAILED)] {
                    let log = format!("{heading}\n{noise}{}\n{noise}", report.replace("NAME", &name));
                    let expected = Statuses::from_iter([(read.replace("NAME", &name), status)]);
                    prop_assert_eq!(parse(&log), expected);
                }
            }
        }
    }

    #[test]
    fn an_r2e_file_that_fails_to_load_has_the_empty_name() {
        let statuses = r2e(&format!("{SUMMARY}\nERROR a.py - ImportError"));
        assert_eq!(statuses, Statuses::from_iter([("", ERROR)]));
    }
}
