//! pytest, and the runners of Django and SymPy.

use super::{ERROR, FAILED, PASSED, SKIPPED, Statuses, XFAIL};
use crate::base::text::regex;
use std::borrow::Cow;

const WORDS: [&str; 5] = [FAILED, PASSED, SKIPPED, ERROR, XFAIL];

fn leads(line: &str) -> bool {
    WORDS.iter().any(|word| line.starts_with(word))
}

fn trails(line: &str) -> bool {
    WORDS.iter().any(|word| line.ends_with(word))
}

fn two_words(line: &str) -> Option<(&str, &str)> {
    let mut words = line.split_whitespace();
    words.next().zip(words.next())
}

fn before<'a>(line: &'a str, mark: &str) -> Option<&'a str> {
    line.split_once(mark).map(|(start, _)| start)
}

/// As in `SKIPPED [3] file:line: reason`.
fn is_count(status: &str, word: &str) -> bool {
    status == SKIPPED && regex!(r"^\[\d+\]$").is_match(word)
}

/// The test and its status in a line of pytest's summary.
fn summary_line(line: &str) -> Option<(String, String)> {
    let line: Cow<_> = match line {
        _ if line.starts_with(FAILED) => line.replace(" - ", " ").into(),
        _ if leads(line) => line.into(),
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

/// Names may hold spaces, and an old pytest puts the status last.
pub fn pytest_v2(log: &str) -> Statuses {
    let result = |line: &str| {
        let message = line.find(" - ").filter(|_| line.starts_with(FAILED));
        let words: Vec<_> = line[..message.unwrap_or(line.len())].split_whitespace().collect();
        let (status, test) = match leads(line) {
            true => words.split_first()?,
            false => words.split_last().filter(|_| trails(line))?,
        };
        (!(is_count(status, test.first()?) && leads(line)))
            .then(|| (test.join(" "), status.to_string()))
    };
    without_colours(log).split('\n').filter_map(result).collect()
}

pub fn pytest_v2_of_release_4(log: &str) -> Statuses {
    let result = |line: &str| match leads(line) {
        true => summary_line(line),
        false => two_words(line).filter(|_| trails(line)).map(|(a, b)| (a.into(), b.into())),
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
        let mut set = |test: Option<&str>, status| {
            test.into_iter().for_each(|test| statuses.set(test, status));
        };
        set(line.contains(VERSION).then_some(VERSION), PASSED);
        running = before(line, " ... ").or(running);
        if let Some(ending) = PASSES.into_iter().find(|ending| line.ends_with(ending)) {
            let glued = line.strip_prefix(MIGRATION);
            line = glued.filter(|rest| rest.starts_with("test_no_migrations")).unwrap_or(line);
            set(line.strip_suffix(ending), PASSED);
        }
        set(before(line, " ... skipped"), SKIPPED);
        for (ending, heading, status) in FAILURES {
            set(before(line, ending).filter(|_| line.ends_with(ending)), status);
            set(line.split_whitespace().nth(1).filter(|_| line.starts_with(heading)), status);
        }
        set(running.filter(|_| line.starts_with("ok")), PASSED);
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
