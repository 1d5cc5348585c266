//! Compares a program's output, or a function's result, with the expected one.

use crate::base::text::regex;
use serde::Deserialize;
use serde_json::value::RawValue;
use std::collections::BTreeMap;

const NEMO_GYM_TOLERANCE: f64 = 1e-6;
const CODE_CONTESTS_TOLERANCE: f64 = 1e-5;
const MAX_DEPTH: usize = 200;

/// Whose rule decides whether an output is right.
#[derive(Debug, Clone, Copy, Default, PartialEq, Deserialize, schemars::JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Checker {
    /// Lines are equal without their outer space, or hold equal numbers.
    #[default]
    Livecodebench,
    /// Also accepts decimals within 1e-6, and `yes` or `no` in any case.
    NemoGym,
    /// Words are equal in any case and on any lines, and decimals are within 1e-5.
    CodeContests,
}

impl Checker {
    pub fn accepts_output(self, given: &str, expected: &str) -> bool {
        if self == Self::CodeContests {
            return all_match(given.split_whitespace(), expected.split_whitespace(), |a, b| {
                a.to_lowercase() == b.to_lowercase() || self.accepts_number(a, b)
            });
        }
        let [given, expected] = [given, expected].map(|it| it.trim().split('\n').map(str::trim));
        all_match(given, expected, |given, expected| self.accepts_line(given, expected))
    }

    fn accepts_line(self, given: &str, expected: &str) -> bool {
        let are_both = |word| [given, expected].iter().all(|it| it.eq_ignore_ascii_case(word));
        given == expected
            || (self == Self::NemoGym && (are_both("yes") || are_both("no")))
            || all_match(given.split_whitespace(), expected.split_whitespace(), |a, b| {
                self.accepts_number(a, b)
            })
    }

    fn accepts_number(self, given: &str, expected: &str) -> bool {
        let Some((a, b)) = Decimal::parse(given).zip(Decimal::parse(expected)) else {
            return false;
        };
        let is_close = || {
            let (given, expected): (f64, f64) = (given.parse().ok()?, expected.parse().ok()?);
            let tolerance = match self {
                Self::Livecodebench => return None,
                Self::NemoGym => NEMO_GYM_TOLERANCE * expected.abs().max(1.0),
                Self::CodeContests => CODE_CONTESTS_TOLERANCE,
            };
            Some(expected.is_finite() && (given - expected).abs() <= tolerance)
        };
        let has_decimal = [given, expected].iter().any(|it| it.contains(['.', 'e', 'E']));
        a == b || (has_decimal && is_close() == Some(true))
    }

    /// Compares two JSON texts as Python compares their values.
    pub fn accepts_result(self, given: &str, expected: &str) -> bool {
        self.accepts_value(given.trim(), expected.trim(), MAX_DEPTH) == Some(true)
    }

    fn accepts_value(self, given: &str, expected: &str, depth: usize) -> Option<bool> {
        if given == expected {
            return Some(true);
        }
        let depth = depth.checked_sub(1)?;
        let is_same =
            |a: &RawValue, b: &RawValue| self.accepts_value(a.get(), b.get(), depth) == Some(true);
        Some(match expected.bytes().next()? {
            b'[' => {
                let [a, b] = [given, expected].map(serde_json::from_str::<Vec<_>>);
                all_match(a.ok()?.into_iter(), b.ok()?.into_iter(), is_same)
            }
            b'{' => {
                let [a, b] = [given, expected].map(serde_json::from_str::<BTreeMap<String, _>>);
                all_match(a.ok()?.into_iter(), b.ok()?.into_iter(), |a, b| {
                    a.0 == b.0 && is_same(a.1, b.1)
                })
            }
            b'"' => {
                let [a, b] = [given, expected].map(serde_json::from_str::<String>);
                a.ok()? == b.ok()?
            }
            _ => self.accepts_number(as_number(given), as_number(expected)),
        })
    }
}

/// Python takes `True` for 1.
fn as_number(json: &str) -> &str {
    match json {
        "true" => "1",
        "false" => "0",
        other => other,
    }
}

/// Whether both have as many items, and each pair matches.
fn all_match<T>(
    mut given: impl Iterator<Item = T>,
    mut expected: impl Iterator<Item = T>,
    matches: impl Fn(T, T) -> bool,
) -> bool {
    expected.all(|wanted| given.next().is_some_and(|found| matches(found, wanted)))
        && given.next().is_none()
}

/// A number of any length, in a form that is the same for all of its spellings.
#[derive(Debug, Default, PartialEq)]
struct Decimal {
    is_negative: bool,
    /// With no zero at either end.
    digits: String,
    exponent: i64,
}

impl Decimal {
    fn parse(text: &str) -> Option<Self> {
        let parts =
            regex!(r"^([-+]?)([0-9]*)\.?([0-9]*)(?:[eE]([-+]?[0-9]{1,15}))?$").captures(text)?;
        let all = format!("{}{}", &parts[2], &parts[3]);
        let trimmed = all.trim_end_matches('0');
        if trimmed.is_empty() {
            return (!all.is_empty()).then(Self::default);
        }
        let written: i64 = parts.get(4).map_or(Some(0), |it| it.as_str().parse().ok())?;
        Some(Self {
            is_negative: &parts[1] == "-",
            digits: trimmed.trim_start_matches('0').into(),
            exponent: written + parts[2].len() as i64 - trimmed.len() as i64,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::Checker::*;
    use super::*;
    use proptest::prelude::*;

    #[test]
    fn each_checker_has_its_makers_rule() {
        for (given, expected, verdicts) in [
            (" a \r\n0.50\n\n", "a\n.5", [true, true, true]),
            ("1  -0", "1 0", [true, true, true]),
            ("0.5000001", "0.5", [false, true, true]),
            ("0.500005", "0.5", [false, false, true]),
            ("yes", "YES", [false, true, true]),
            ("a\nb", "a\n\nb", [false, false, true]),
            ("a  b", "A b", [false, false, true]),
            ("2 1", "1 2", [false, false, false]),
            ("1", "1 2", [false, false, false]),
            ("50000000000000001", "50000000000000000", [false, false, false]),
            ("nan", "0.5", [false, false, false]),
            ("", "0", [false, false, false]),
        ] {
            let got =
                [Livecodebench, NemoGym, CodeContests].map(|it| it.accepts_output(given, expected));
            assert_eq!(got, verdicts, "{given:?} for {expected:?}");
        }
    }

    #[test]
    fn results_are_compared_as_python_values() {
        let accepts = |given, expected| Livecodebench.accepts_result(given, expected);
        assert!(accepts(r#"{"b":[1.0,true],"a":"\u00e9"}"#, r#"{"a": "é", "b": [1, 1]}"#));
        for (given, expected) in [("null", "0"), (r#""1""#, "1"), ("[1]", "[1, 1]"), ("[]", "{}")] {
            assert!(!accepts(given, expected), "{given} for {expected}");
        }
    }

    proptest! {
        #![proptest_config(crate::testing::seeded())]

        #[test]
        fn spellings_are_equal_only_if_their_values_are(a in -999..999i32, b in -999..999i32, shift in 0..9usize) {
            let shifted = format!("{a}{}.0e-{shift}", "0".repeat(shift));
            prop_assert_eq!(Decimal::parse(&shifted), Decimal::parse(&a.to_string()));
            prop_assert_eq!(Livecodebench.accepts_output(&shifted, &b.to_string()), a == b);
        }
    }
}
