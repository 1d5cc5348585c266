//! Test runners that report each test on one line. Every pattern has the group `name`, and matches
//! one of the groups `pass`, `fail` and `skip`.

use super::{FAILED, PASSED, SKIPPED, Statuses};
use crate::base::text::regex;
use regex::{Captures, Regex};

pub fn status(found: &Captures<'_>) -> Option<&'static str> {
    let groups = [("pass", PASSED), ("fail", FAILED), ("skip", SKIPPED)];
    groups.into_iter().find(|(group, _)| found.name(group).is_some()).map(|(_, status)| status)
}

fn results<'a>(pattern: &Regex, log: &'a str) -> impl Iterator<Item = (&'a str, &'static str)> {
    let matches = log.split('\n').filter_map(|line| pattern.captures(line.trim()));
    matches.filter_map(|found| Some((found.name("name")?.as_str(), status(&found)?)))
}

macro_rules! parsers {
    ($($parser:ident: $pattern:literal,)*) => {$(
        pub fn $parser(log: &str) -> Statuses {
            results(regex!($pattern), log).collect()
        }
    )*};
}

parsers! {
    ant: r"^\[junit\]\s+\[((?<pass>PASS)|(?<fail>FAIL|ERR))\]\s+(?<name>.*)$",
    automake: r"^((?<pass>PASS)|(?<fail>FAIL)):\s(?<name>.+)$",
    cargo: r"^test\s+(?<name>\S+)\s+\.{3}\s+((?<pass>ok)|(?<fail>FAILED))$",
    cucumber: r"^(?<name>.*) \.+((?<pass>\.)|(?<fail>F))",
    googletest: r"^.*\[\s*((?<pass>OK)|(?<fail>FAILED))\s*\]\s(?<name>.*)\s\(.*\)$",
    gotest: r"^--- ((?<pass>PASS)|(?<fail>FAIL)|(?<skip>SKIP)): (?<name>.+) \(.+\)$",
    jest_json: r"^\[((?<pass>PASSED)|(?<fail>FAILED))\]\s(?<name>.+)$",
    micropython: r"^((?<pass>pass)|(?<fail>FAIL)|(?<skip>skip))\s+(?<name>.+)$",
    minitest: r"^(?<name>.+)\. .*=.*((?<pass>\.)|(?<fail>[FE]))",
    rspec: r"^(?<name>.+) - ((?<pass>passed)|(?<fail>failed))",
    ruby_unit: r"^(test: )?(?<name>.+):\s+((?<pass>\.)|(?<fail>[EF])\b|(?<skip>O)\b)",
    tap: r"^((?<pass>ok)|(?<fail>not ok)) \d+ (?<name>.+)$",
    vitest: r"^((?<pass>✓)|(?<fail>×)|(?<skip>↓))\s(?<name>.+?)(\s(\d+\s*m?s?|\[skipped\]))?$",
}

pub fn jest(log: &str) -> Statuses {
    let pattern = regex!(r"^((?<pass>✓)|(?<fail>✕)|(?<skip>○))\s(?<name>.+?)(\s\(\d+\s*m?s\))?$");
    results(pattern, log).map(|(name, status)| (name.trim(), status)).collect()
}

/// A failure's line also names its file.
pub fn redis(log: &str) -> Statuses {
    let pattern = regex!(
        r"^\[((?<pass>ok)|(?<fail>err)|(?<skip>skip|ignore))\]:\s(?<name>.+?)(\s\(\d+\s*m?s\))?$"
    );
    let without_file = |(name, status)| match status {
        FAILED => (regex!(r"\s+in\s+\S+$").replace(name, ""), status),
        _ => (name.into(), status),
    };
    results(pattern, log).map(without_file).collect()
}
