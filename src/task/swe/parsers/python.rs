//! pytest, and the runners of Django and SymPy.

use super::{ERROR, FAILED, PASSED, SKIPPED, Statuses, XFAIL};
use crate::base::text::regex;
use std::borrow::Cow;

const WORDS: [&str; 5] = [FAILED, PASSED, SKIPPED, ERROR, XFAIL];

fn starts_with_status(line: &str) -> bool {
    WORDS.iter().any(|word| line.starts_with(word))
}

fn ends_with_status(line: &str) -> bool {
    WORDS.iter().any(|word| line.ends_with(word))
}

fn two_words(line: &str) -> Option<(&str, &str)> {
    let mut words = line.split_whitespace();
    words.next().zip(words.next())
}

fn before<'a>(line: &'a str, mark: &str) -> Option<&'a str> {
    line.split_once(mark).map(|(start, _)| start)
}

/// Whether `word` is a count, as in `SKIPPED [3] file:line: reason`.
fn is_count(status: &str, word: &str) -> bool {
    status == SKIPPED && regex!(r"^\[\d+\]$").is_match(word)
}

/// The test and its status in a line of pytest's summary.
fn summary_line(line: &str) -> Option<(String, String)> {
    let line: Cow<_> = match line {
        _ if line.starts_with(FAILED) => line.replace(" - ", " ").into(),
        _ if starts_with_status(line) => line.into(),
        _ => return None,
    };
    let (status, test) = two_words(&line).filter(|(status, test)| !is_count(status, test))?;
    Some((test.into(), status.into()))
}

pub fn without_colours(log: &str) -> Cow<'_, str> {
    regex!(r"\[\d+m|[\x01-\x09\x0b-\x1f]").replace_all(log, "")
}

pub fn pytest(log: &str) -> Statuses {
    log.split('\n').filter_map(summary_line).collect()
}

/// A parameter that is an absolute path keeps only its last part.
pub fn pytest_options(log: &str) -> Statuses {
    let shorten = |test: &str| {
        let (name, rest) = test.split_once('[')?;
        let (option, _) = rest.rsplit_once(']')?;
        let is_path = option.starts_with('/') && !option.starts_with("//") && !option.contains('*');
        let start = option.rfind('/').filter(|_| is_path).unwrap_or(0);
        Some(format!("{name}[{}]", &option[start..]))
    };
    let results = log.split('\n').filter_map(summary_line);
    results.map(|(test, status)| (shorten(&test).unwrap_or(test), status)).collect()
}

pub fn matplotlib(log: &str) -> Statuses {
    pytest(&log.replace("MouseButton.LEFT", "1").replace("MouseButton.RIGHT", "3"))
}

/// Names may contain spaces, and old versions of pytest put the status last.
pub fn pytest_v2(log: &str) -> Statuses {
    let result = |line: &str| {
        let message = line.find(" - ").filter(|_| line.starts_with(FAILED));
        let words: Vec<_> = line[..message.unwrap_or(line.len())].split_whitespace().collect();
        let (status, test) = if starts_with_status(line) {
            words.split_first()?
        } else if ends_with_status(line) {
            words.split_last()?
        } else {
            return None;
        };
        if is_count(status, test.first()?) && starts_with_status(line) {
            return None;
        }
        Some((test.join(" "), status.to_string()))
    };
    without_colours(log).split('\n').filter_map(result).collect()
}

pub fn pytest_v2_of_release_4(log: &str) -> Statuses {
    let result = |line: &str| {
        if starts_with_status(line) {
            summary_line(line)
        } else if ends_with_status(line) {
            two_words(line).map(|(test, status)| (test.into(), status.into()))
        } else {
            None
        }
    };
    without_colours(log).split('\n').filter_map(result).collect()
}

pub fn seaborn(log: &str) -> Statuses {
    let result = |line| match two_words(line)? {
        (_, test) if line.starts_with(FAILED) => Some((test, FAILED)),
        (test, word) if line.contains(" PASSED ") => (word == PASSED).then_some((test, PASSED)),
        (_, test) => line.starts_with(PASSED).then_some((test, PASSED)),
    };
    log.split('\n').filter_map(result).collect()
}

pub fn sympy(log: &str) -> Statuses {
    let headings = regex!(r"_* (.*\.py:.*) _*").captures_iter(log);
    let headings = headings.filter_map(|found| Some((found.get(1)?.as_str(), FAILED)));
    let lines = log.split('\n').map(str::trim).filter(|line| line.starts_with("test_"));
    let results = lines.filter_map(|line| {
        let endings = [(" E", ERROR), (" F", FAILED), (" ok", PASSED)];
        let (_, status) = endings.into_iter().find(|(ending, _)| line.ends_with(ending))?;
        Some((line.split_whitespace().next()?, status))
    });
    headings.chain(results).collect()
}

pub fn django(log: &str) -> Statuses {
    const VERSION: &str = "--version is equivalent to version";
    const MIGRATION: &str = "Applying sites.0002_alter_domain_unique...";
    const PASSES: [&str; 3] = [" ... ok", " ... OK", " ...  OK"];
    const FAILURES: [(&str, &str, &str); 2] =
        [(" ... FAIL", "FAIL:", FAILED), (" ... ERROR", "ERROR:", ERROR)];
    let mut statuses = Statuses::default();
    let mut running = None;
    for mut line in log.split('\n').map(str::trim) {
        if line.contains(VERSION) {
            statuses.set(VERSION, PASSED);
        }
        running = before(line, " ... ").or(running);
        if let Some(ending) = PASSES.into_iter().find(|ending| line.ends_with(ending)) {
            if let Some(rest) = line.strip_prefix(MIGRATION)
                && rest.starts_with("test_no_migrations")
            {
                line = rest;
            }
            if let Some(test) = line.strip_suffix(ending) {
                statuses.set(test, PASSED);
            }
        }
        if let Some(test) = before(line, " ... skipped") {
            statuses.set(test, SKIPPED);
        }
        for (ending, heading, status) in FAILURES {
            if line.ends_with(ending)
                && let Some(test) = before(line, ending)
            {
                statuses.set(test, status);
            }
            if line.starts_with(heading)
                && let Some(test) = line.split_whitespace().nth(1)
            {
                statuses.set(test, status);
            }
        }
        if line.starts_with("ok")
            && let Some(test) = running
        {
            statuses.set(test, PASSED);
        }
    }
    // Django's own messages can come between a test's name and its `ok`.
    let interruptions = [
        regex!(
            r"(?m)^(.*?)\s\.{3}\sTesting against Django installed in (?s:.*?) silenced\)\.\nok$"
        ),
        regex!(r"(?m)^(.*?)\s\.{3}\sInternal Server Error: /.*/\nok$"),
        regex!(r"(?m)^(.*?)\s\.{3}\sSystem check identified no issues \(0 silenced\)\nok$"),
    ];
    for found in interruptions.iter().flat_map(|pattern| pattern.captures_iter(log)) {
        statuses.set(&found[1], PASSED);
    }
    statuses
}
