//! Replaces the variables in a Compose file's values, and reads files of variables.

use crate::base::text;
use crate::base::typed::Invalid;
use serde_json::Value;
use std::cell::Cell;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Mutex;

const MAX_NESTING: usize = 32;
/// The most that variables may add to one task's files.
const MAX_BYTES: usize = 4 << 20;

/// The variables that a Compose file can read.
pub struct Scope {
    values: BTreeMap<String, String>,
    /// How many more bytes may be substituted.
    budget: Cell<usize>,
}

impl Scope {
    /// Of two entries with one name, the later one applies.
    pub fn new(values: impl IntoIterator<Item = (String, String)>) -> Self {
        Self { values: values.into_iter().collect(), budget: Cell::new(MAX_BYTES) }
    }

    /// The value of a variable that has no fallback. One that is missing is probably the host's.
    pub fn get_or_warn(&self, name: &str) -> Option<&str> {
        static WARNED: Mutex<BTreeSet<String>> = Mutex::new(BTreeSet::new());
        let value = self.values.get(name);
        if value.is_none() && WARNED.lock().unwrap().insert(name.into()) {
            tracing::warn!(
                "a task's Compose file reads `{}`, which has no value; to pass the host's, set it \
                 and list it in `host_env`",
                text::one_line(&text::excerpt(name, 80))
            );
        }
        value.map(String::as_str)
    }

    /// Expands every string in `value`, but no key. Returns all errors.
    pub fn expand_all(&self, value: &mut Value) -> Vec<Invalid> {
        let mut errors = Vec::new();
        match value {
            Value::String(text) => match self.expand(text) {
                Ok(expanded) => *text = expanded,
                Err(problem) => errors.push(Invalid::new("", problem)),
            },
            Value::Array(items) => {
                for (index, item) in items.iter_mut().enumerate() {
                    let found = self.expand_all(item).into_iter();
                    errors.extend(found.map(|it| it.under(&format!("[{index}]"))));
                }
            }
            Value::Object(entries) => {
                for (key, item) in entries {
                    errors.extend(self.expand_all(item).into_iter().map(|it| it.under(key)));
                }
            }
            _ => {}
        }
        errors
    }

    pub fn expand(&self, text: &str) -> Result<String, String> {
        let expanded = self.expand_nested(text, 0)?;
        if expanded.contains('\0') {
            return Err("the text has a NUL character".into());
        }
        Ok(expanded)
    }

    fn expand_nested(&self, mut text: &str, depth: usize) -> Result<String, String> {
        if depth > MAX_NESTING {
            return Err(format!("`${{` is nested over {MAX_NESTING} deep"));
        }
        let mut result = String::new();
        while let Some((before, after)) = text.split_once('$') {
            result += before;
            let (name, rest) = split_name(after);
            let value;
            if let Some(braced) = after.strip_prefix('{') {
                let end = closing_brace(braced).ok_or("a `${` has no matching `}`")?;
                (value, text) = (self.expand_braced(&braced[..end], depth)?, &braced[end + 1..]);
            } else if name.is_empty() {
                (value, text) = ("$".into(), after.strip_prefix('$').unwrap_or(after));
            } else {
                (value, text) = (self.get_or_warn(name).unwrap_or_default().into(), rest);
            }
            let too_long = || format!("the variables expand to over {} MB", MAX_BYTES >> 20);
            self.budget.set(self.budget.get().checked_sub(value.len()).ok_or_else(too_long)?);
            result += &value;
        }
        Ok(result + text)
    }

    /// Expands what is between `${` and `}`.
    fn expand_braced(&self, inside: &str, depth: usize) -> Result<String, String> {
        let malformed = || {
            let inside = text::excerpt(inside, 80);
            format!("`${{{inside}}}` is not a variable; write `$$` for a dollar sign")
        };
        let (name, rest) = split_name(inside);
        if name.is_empty() {
            return Err(malformed());
        }
        if rest.is_empty() {
            return Ok(self.get_or_warn(name).unwrap_or_default().into());
        }
        let value = self.values.get(name).filter(|it| !(rest.starts_with(':') && it.is_empty()));
        let rest = rest.strip_prefix(':').unwrap_or(rest);
        let (operator, word) = rest.split_at_checked(1).ok_or_else(malformed)?;
        match (operator, value) {
            ("-", None) | ("+", Some(_)) => self.expand_nested(word, depth + 1),
            ("-" | "?", Some(value)) => Ok(value.clone()),
            ("+", None) => Ok(String::new()),
            ("?", None) => Err(format!(
                "the task needs the host's `{name}`; set it, and list it in `host_env`"
            )),
            _ => Err(malformed()),
        }
    }

    /// Reads a file of `NAME=VALUE` lines. A value may use this scope and the earlier lines.
    pub fn read_env_file(&self, file: &str) -> Result<Vec<(String, String)>, String> {
        let entry = text::regex!(
            r#"(?s)\A(?:export[ \t]+)?([\w.\[\]-]+)[ \t]*(?:[=:][ \t]*(?:'([^']*)'|"((?:[^"\\]|\\.)*)"|([^\n]*)))?[^\n]*"#
        );
        let file = text::normalize_newlines(file);
        let mut rest = file.trim_start_matches('\u{feff}').trim_start();
        let mut scope = Self { values: self.values.clone(), budget: self.budget.clone() };
        let mut entries = Vec::new();
        while !rest.is_empty() {
            if rest.starts_with('#') {
                rest = rest.split_once('\n').map_or("", |(_, rest)| rest.trim_start());
                continue;
            }
            let at_line = |problem: String| {
                format!("line {}: {problem}", file[..file.len() - rest.len()].split('\n').count())
            };
            let found =
                entry.captures(rest).ok_or_else(|| at_line("expected NAME=VALUE".into()))?;
            let value = match [2, 3, 4].map(|group| found.get(group).map(|it| it.as_str())) {
                [Some(single), ..] => Some(scope.expand(&single.replace('$', "$$"))),
                [_, Some(double), _] => Some(scope.expand(&unescape(double))),
                [.., Some(bare)] => {
                    Some(scope.expand(bare.split(" #").next().unwrap_or("").trim()))
                }
                _ => self.values.get(&found[1]).cloned().map(Ok),
            };
            if let Some(value) = value.transpose().map_err(at_line)? {
                if !self.values.contains_key(&found[1]) {
                    scope.values.insert(found[1].into(), value.clone());
                }
                entries.push((found[1].into(), value));
            }
            rest = rest[found[0].len()..].trim_start();
        }
        self.budget.set(scope.budget.get());
        Ok(entries)
    }

    /// Adds the variables that this scope lacks.
    pub fn add_defaults(&mut self, defaults: Vec<(String, String)>) {
        for (name, value) in defaults.into_iter().rev() {
            self.values.entry(name).or_insert(value);
        }
    }
}

fn unescape(quoted: &str) -> String {
    let replacement = |found: &regex::Captures<'_>| match &found[1] {
        "n" => "\n".to_string(),
        "r" => "\r".into(),
        "t" => "\t".into(),
        "$" => "$$".into(),
        other => other.into(),
    };
    text::regex!(r#"\\([nrt$"\\])"#).replace_all(quoted, replacement).into()
}

fn split_name(text: &str) -> (&str, &str) {
    if text.starts_with(|first: char| first.is_ascii_digit()) {
        return ("", text);
    }
    text.split_at(text.find(|c: char| !c.is_ascii_alphanumeric() && c != '_').unwrap_or(text.len()))
}

/// The position of the `}` that matches a `{` just before `text`.
fn closing_brace(text: &str) -> Option<usize> {
    let mut depth = 0_usize;
    for (index, brace) in text.match_indices(['{', '}']) {
        match (brace, depth) {
            ("}", 0) => return Some(index),
            ("}", _) => depth -= 1,
            _ => depth += 1,
        }
    }
    None
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    fn scope() -> Scope {
        Scope::new([("SET".into(), "x".into()), ("EMPTY".into(), String::new())])
    }

    #[test]
    fn each_form_follows_compose() {
        let written =
            "$SET ${SET}y $$SET ${UNSET}. ${EMPTY:-a} ${EMPTY-b} ${UNSET-${SET:+c}} $1 5$";
        assert_eq!(scope().expand(written).unwrap(), "x xy $SET . a  c $1 5$");
    }

    #[test]
    fn a_required_variable_must_have_a_value() {
        assert!(scope().expand("${EMPTY:?}").unwrap_err().contains("`EMPTY`"));
        assert_eq!(scope().expand("${EMPTY?}").unwrap(), "");
    }

    #[test]
    fn a_file_of_variables_has_quotes_comments_and_references() {
        let file =
            "# note\r\nexport A=$SET # why\nB='$A\nb'\n\nC = \"${A}\\n\\$\" # why\nSET\nUNSET\n";
        let expected = [("A", "x"), ("B", "$A\nb"), ("C", "x\n$"), ("SET", "x")];
        let expected = expected.map(|(name, value)| (name.to_string(), value.to_string()));
        assert_eq!(scope().read_env_file(file).unwrap(), expected);
    }

    #[test]
    fn doubling_variables_hit_the_limit() {
        let file = format!("A=xx\n{}", "A=$A$A\n".repeat(64));
        assert!(scope().read_env_file(&file).unwrap_err().contains("over 4 MB"));
    }

    proptest! {
        #![proptest_config(crate::testing::seeded())]

        #[test]
        fn escaped_text_stays_as_it_is(text in "[$a{}:é -]{0,20}") {
            prop_assert_eq!(scope().expand(&text.replace('$', "$$")), Ok(text));
        }

        #[test]
        fn expansion_adds_nothing_but_values(text in "([$a{}:é+?'\"\n=-]|SET){0,20}") {
            let _ = scope().read_env_file(&text);
            prop_assert!(scope().expand(&text).map_or(0, |it| it.len()) <= text.len());
        }
    }
}
