//! Reads YAML, and finds the line of a key for an error.

use anyhow::{Context, Result, anyhow, ensure};
use serde::Deserialize;
use serde::de::{DeserializeOwned, Deserializer, IgnoredAny, MapAccess, SeqAccess, Visitor};
use serde_json::Value;
use serde_saphyr::{Options, Spanned};
use std::fmt;
use std::fs::File;
use std::io::Read;
use std::path::Path;

const MAX_BYTES: u64 = 16 << 20;

fn options() -> Options {
    let mut options = serde_saphyr::options! { strict_booleans: true, legacy_octal_numbers: true, with_snippet: false };
    // Task lists reuse one anchor many times. The budget of events still stops alias bombs.
    if let Some(budget) = &mut options.budget {
        budget.enforce_alias_anchor_ratio = false;
    }
    options
}

/// Parses one YAML document.
pub fn parse(text: &str) -> Result<Value> {
    serde_saphyr::from_str_with_options(text, options()).map_err(|error| {
        let cause = error.render_with_formatter(&serde_saphyr::UserMessageFormatter);
        anyhow!(
            cause.replace("JSON number out of range", "a number is too large; put it in quotes")
        )
    })
}

/// Reads a YAML file, and returns both its text and its value.
pub fn read(path: &Path) -> Result<(String, Value)> {
    let mut text = String::new();
    File::open(path)
        .and_then(|file| file.take(MAX_BYTES + 1).read_to_string(&mut text))
        .with_context(|| format!("can't read {}", path.display()))?;
    ensure!(text.len() as u64 <= MAX_BYTES, "{} is over {} MB", path.display(), MAX_BYTES >> 20);
    let mut value = parse(&text).with_context(|| path.display().to_string())?;
    preserve_literals(&text, &mut value);
    Ok((text, value))
}

/// The top-level keys whose exact source text matters.
#[derive(Deserialize)]
struct Literals<T> {
    id: Option<String>,
    answer: Option<T>,
}

/// Keeps an id or an answer as a string if parsing changed it: YAML reads `010` as 8 and `3.10` as
/// 3.1.
fn preserve_literals(text: &str, value: &mut Value) {
    fn read<T: DeserializeOwned>(text: &str) -> Option<Literals<T>> {
        serde_saphyr::from_str_with_options(text, options()).ok()
    }
    fn restore(value: Option<&mut Value>, written: Option<String>) {
        if let (Some(value), Some(written)) = (value, written)
            && value.as_number().is_some_and(|number| number.to_string() != written)
        {
            *value = written.into();
        }
    }
    if value["id"].is_number() {
        restore(value.get_mut("id"), read::<IgnoredAny>(text).and_then(|it| it.id));
    }
    match value.get_mut("answer") {
        Some(Value::Array(answers)) => {
            let written = read::<Vec<String>>(text).and_then(|it| it.answer).unwrap_or_default();
            for (answer, written) in answers.iter_mut().zip(written) {
                restore(Some(answer), Some(written));
            }
        }
        Some(answer @ Value::Number(_)) => {
            restore(Some(answer), read(text).and_then(|it| it.answer))
        }
        _ => {}
    }
}

/// Finds the line of a dotted key, or of its nearest parent that exists in the text.
pub fn line_of(text: &str, key: &str) -> Option<u64> {
    let mut node: &KeyTree = &serde_saphyr::from_str_with_options(text, options()).ok()?;
    let mut line = None;
    for part in key.split(['.', '[', ']']).filter(|part| !part.is_empty()) {
        let Some((_, at, inner)) = node.0.iter().find(|(name, ..)| name == part) else { break };
        line = Some(*at);
        node = inner;
    }
    line
}

/// Each key or index of a node, with its line and its children.
#[derive(Default)]
struct KeyTree(Vec<(String, u64, KeyTree)>);

impl<'de> Deserialize<'de> for KeyTree {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(KeyTree::default())
    }
}

macro_rules! scalars_have_no_keys {
    ($($method:ident($($type:ty)?)),*) => {$(
        fn $method<E>(self $(, _: $type)?) -> Result<Self, E> {
            Ok(self)
        }
    )*};
}

impl<'de> Visitor<'de> for KeyTree {
    type Value = Self;

    fn expecting(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str("any value")
    }

    scalars_have_no_keys!(
        visit_unit(),
        visit_none(),
        visit_bool(bool),
        visit_i64(i64),
        visit_u64(u64),
        visit_f64(f64),
        visit_str(&str)
    );

    fn visit_seq<A: SeqAccess<'de>>(mut self, mut items: A) -> Result<Self, A::Error> {
        while let Some(item) = items.next_element::<Spanned<Self>>()? {
            self.0.push((self.0.len().to_string(), item.referenced.line(), item.value));
        }
        Ok(self)
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut entries: A) -> Result<Self, A::Error> {
        while let Some((key, inner)) = entries.next_entry::<Spanned<String>, Self>()? {
            self.0.push((key.value, key.referenced.line(), inner));
        }
        Ok(self)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use serde_json::json;

    #[test]
    fn an_integer_past_64_bits_is_rejected_with_a_hint() {
        let error = parse("answer: 15511210043330985984000001").unwrap_err().to_string();
        assert!(error.contains("put it in quotes at line 1"), "{error}");
    }

    #[test]
    fn ids_and_answers_keep_their_spelling() {
        for (text, expected) in [
            ("id: 010\nanswer: 3.10\nmode: 010", json!({"id": "010", "answer": "3.10", "mode": 8})),
            ("answer: [007, 7, 1.5, a]", json!({"answer": ["007", 7, 1.5, "a"]})),
        ] {
            let mut value = parse(text).unwrap();
            preserve_literals(text, &mut value);
            assert_eq!(value, expected);
        }
    }
}
