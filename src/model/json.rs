//! Parses JSON that servers write and `serde_json` rejects.

use regex::{Captures, Regex};
use serde_json::Value;
use std::sync::LazyLock;

/// Half of `serde_json`'s limit, so that the value still parses inside a later request.
const MAX_DEPTH: usize = 64;

/// Parses leniently. A lone surrogate becomes U+FFFD. `NaN`, infinities and values that are nested
/// too deeply become `null`. A model can generate any of these, so they must not invalidate its
/// reply.
pub fn parse(text: &str) -> Option<Value> {
    let repaired = || serde_json::from_str(&limit_depth(&replace_invalid_tokens(text))).ok();
    serde_json::from_str(text).ok().or_else(repaired)
}

const STRING: &str = r#""(?:[^"\\]|\\.)*""#;

fn replace_invalid_tokens(text: &str) -> String {
    static TOKEN: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(&format!("{STRING}|NaN|-?Infinity")).unwrap());
    static ESCAPE: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"(?i)\\ud[89ab]\w\w\\ud[c-f]\w\w|(?<lone>\\ud[89a-f]\w\w)|\\.").unwrap()
    });
    let escape = |found: &Captures<'_>| match found.name("lone") {
        Some(_) => "\u{fffd}".to_owned(),
        None => found[0].to_owned(),
    };
    let token = |found: &Captures<'_>| {
        if found[0].starts_with('"') {
            ESCAPE.replace_all(&found[0], escape).into_owned()
        } else {
            "null".to_owned()
        }
    };
    TOKEN.replace_all(text, token).into_owned()
}

fn limit_depth(text: &str) -> String {
    static TOKEN: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(&format!(r#"{STRING}|[^\[\]{{}}"]+|."#)).unwrap());
    let mut kept = String::new();
    let mut depth = 0usize;
    for token in TOKEN.find_iter(text).map(|found| found.as_str()) {
        if matches!(token, "[" | "{") {
            depth += 1;
            if depth == MAX_DEPTH + 1 {
                kept += "null";
            }
        }
        if depth <= MAX_DEPTH {
            kept += token;
        }
        if matches!(token, "]" | "}") {
            depth = depth.saturating_sub(1);
        }
    }
    kept
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;
    use serde_json::json;

    #[test]
    fn only_lone_surrogates_and_non_numbers_are_replaced() {
        let text = r#"["\ud83d\ude00 \uD83D \ude00 \\ud83d NaN", NaN, -Infinity]"#;
        assert_eq!(parse(text), Some(json!(["😀 \u{fffd} \u{fffd} \\ud83d NaN", null, null])));
        assert_eq!(parse(r#"{"cut": "sho"#), None);
    }

    proptest! {
        #![proptest_config(crate::testing::seeded())]

        #[test]
        fn deep_nesting_loses_nothing_beside_it(text in r#"[a\[\]{}"\\é\n]{0,12}"#, depth in 0..400usize) {
            let quoted = json!(text);
            let deep = format!("{}{quoted}{}", "[".repeat(depth), "]".repeat(depth));
            let parsed = parse(&format!(r#"[{quoted}, {deep}, {quoted}]"#)).unwrap();
            prop_assert_eq!([&parsed[0], &parsed[2]], [&quoted; 2]);
        }
    }
}
