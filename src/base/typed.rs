//! Parses untyped values into typed configs, with errors that name the key and suggest a fix.

use super::text;
use serde::de::{self, DeserializeOwned, Deserializer, Visitor};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use std::collections::HashSet;
use std::fmt;
use std::str::FromStr;
use std::time::Duration;

/// A JSON object that keeps its keys in insertion order.
pub type Mapping = Map<String, Value>;

/// The entries of a mapping, without its hash table.
///
/// Each dataset row is split into several short-lived groups of keys, and building a `Mapping` for
/// each is measurably slower in the `inspect-dataset` benchmark.
pub type Entries = Vec<(String, Value)>;

/// Looks up a key by linear search.
///
/// Each row is checked for dozens of keys that it lacks. At a row's size, comparing keys is several
/// times faster than hashing them, which matters to the `inspect-dataset` benchmark.
pub(crate) fn find_key<'a>(mapping: &'a Mapping, key: &str) -> Option<&'a Value> {
    mapping.iter().find(|(name, _)| *name == key).map(|(_, value)| value)
}

/// Removes a key, without hashing it if it is absent. See `find_key`.
pub(crate) fn remove_key(mapping: &mut Mapping, key: &str) -> Option<Value> {
    find_key(mapping, key)?;
    mapping.shift_remove(key)
}

/// A validation error: an invalid value in a config or a dataset row.
#[derive(Debug, Clone, PartialEq, thiserror::Error)]
pub struct Invalid {
    /// The dotted path of the value, such as `sandbox.memory_mb`. Empty for the whole mapping.
    pub key: String,
    /// What is wrong with the value, and if possible how to fix it.
    pub problem: String,
    /// Further errors that were found at the same time.
    others: Vec<Invalid>,
}

impl Invalid {
    /// Creates an error for the value at `key`.
    pub fn new(key: impl Into<String>, problem: impl Into<String>) -> Self {
        Self { key: key.into(), problem: problem.into(), others: Vec::new() }
    }

    /// Prefixes the key with `parent`, the key of the enclosing mapping.
    pub fn under(self, parent: &str) -> Self {
        let dot = if self.key.is_empty() || self.key.starts_with('[') { "" } else { "." };
        Self {
            key: format!("{parent}{dot}{}", self.key),
            problem: self.problem,
            others: self.others.into_iter().map(|other| other.under(parent)).collect(),
        }
    }

    /// Fails with all of these errors at once, each only once, unless there are none.
    pub(crate) fn all(errors: impl IntoIterator<Item = Self>) -> Result<(), Self> {
        let mut seen = HashSet::new();
        let mut reasons = errors.into_iter().flat_map(Self::into_reasons);
        let Some(first) = reasons.next() else { return Ok(()) };
        seen.insert(first.to_string());
        Err(Self { others: reasons.filter(|it| seen.insert(it.to_string())).collect(), ..first })
    }

    /// Splits an error that [`all`](Self::all) combined.
    pub(crate) fn into_reasons(mut self) -> impl Iterator<Item = Self> {
        let others = std::mem::take(&mut self.others);
        std::iter::once(self).chain(others)
    }

    /// Creates an error for an unknown key, which suggests the nearest of the `known` keys.
    pub fn unknown_key<'a>(key: &str, known: impl IntoIterator<Item = &'a str>) -> Self {
        Self::new(key, format!("unknown key; {}", suggest(key, known)))
    }
}

impl fmt::Display for Invalid {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.key.as_str() {
            "" => out.write_str(&self.problem)?,
            key => write!(out, "`{}`: {}", text::excerpt(key, 200), self.problem)?,
        }
        self.others.iter().try_for_each(|other| write!(out, "; also {other}"))
    }
}

/// Spells a name as keys are spelled: in lower case, with underscores.
pub(crate) fn normalize_name(given: &str) -> String {
    given.to_lowercase().replace(['-', ' '], "_")
}

/// The edit distance between two names, ignoring case and the choice of separator.
pub(crate) fn distance(given: &str, known: &str) -> usize {
    let (start, _) = text::split_chars(given, 64);
    strsim::osa_distance(&normalize_name(start), known)
}

/// Suggests the nearest known name, or lists all of them if none is close.
pub(crate) fn suggest<'a>(given: &str, known: impl IntoIterator<Item = &'a str>) -> String {
    let known: Vec<_> = known.into_iter().collect();
    let nearest = known.iter().min_by_key(|name| distance(given, name));
    match nearest {
        None => "none is accepted here".into(),
        Some(name) if distance(given, name) <= name.len().div_ceil(3) => {
            format!("did you mean `{name}`?")
        }
        Some(_) => format!("expected one of `{}`", known.join("`, `")),
    }
}

pub(crate) fn parse<T: DeserializeOwned>(value: impl Into<Value>) -> Result<T, Invalid> {
    deserialize(value.into())
}

/// Like `parse` on a mapping of these entries, without the cost of building one.
pub(crate) fn parse_entries<T: DeserializeOwned>(entries: Entries) -> Result<T, Invalid> {
    deserialize(de::value::MapDeserializer::new(entries.into_iter()))
}

fn deserialize<'de, T: Deserialize<'de>>(
    input: impl Deserializer<'de, Error = serde_json::Error>,
) -> Result<T, Invalid> {
    serde_path_to_error::deserialize(input).map_err(|error| {
        let key = Some(error.path().to_string()).filter(|key| key != ".");
        Invalid::new(key.unwrap_or_default(), reword(&error.into_inner().to_string()))
    })
}

/// Rewrites a serde error message in the terms of a config file.
fn reword(message: &str) -> String {
    let unknown = [("unknown field `", "unknown key"), ("unknown variant `", "unknown value")];
    for (prefix, problem) in unknown {
        if let Some(rest) = message.strip_prefix(prefix) {
            let (given, known) = rest.rsplit_once("`, expected ").unwrap_or((rest, ""));
            return format!("{problem}; {}", suggest(given, known.split('`').skip(1).step_by(2)));
        }
    }
    if let Some(key) = message.strip_prefix("missing field ") {
        return format!("{key} is missing");
    }
    let Some((found, expected)) = message.rsplit_once(", expected ") else {
        return message.into();
    };
    let found = found.trim_start_matches("invalid type: ").trim_start_matches("invalid value: ");
    let expected = match expected {
        "a map" => "a mapping",
        "a sequence" => "a list",
        "a string" | "path string" if !matches!(found, "map" | "sequence") => {
            "text (put it in quotes)"
        }
        "a boolean" => "true or false",
        "f64" => "a number",
        _ if expected.starts_with("struct ") => "a mapping",
        _ => expected,
    };
    format!("expected {expected}, found {}", text::excerpt(found, 80))
}

/// Parses a mapping, or the JSON text of one, which is how some datasets store a column.
pub(crate) fn parse_mapping_or_json(value: Value) -> Result<Mapping, Invalid> {
    let from_text = value.as_str().and_then(|text| serde_json::from_str(text).ok());
    from_text.map_or_else(|| parse(value), Ok)
}

/// Removes a key from a mapping, and parses its value.
pub(crate) fn take<T: DeserializeOwned>(
    mapping: &mut Mapping,
    key: &str,
) -> Result<Option<T>, Invalid> {
    let value = remove_key(mapping, key).filter(|value| !value.is_null());
    value.map(parse).transpose().map_err(|invalid| invalid.under(key))
}

/// The keys of a struct that derives `Deserialize`.
pub(crate) fn keys_of<T: DeserializeOwned>() -> &'static [&'static str] {
    struct Probe<'a>(&'a mut &'static [&'static str]);

    impl<'de> Deserializer<'de> for Probe<'_> {
        type Error = de::value::Error;

        fn deserialize_any<V: Visitor<'de>>(self, _: V) -> Result<V::Value, Self::Error> {
            Err(de::Error::custom("this deserializer only records the keys"))
        }

        fn deserialize_struct<V: Visitor<'de>>(
            self,
            _: &'static str,
            keys: &'static [&'static str],
            visitor: V,
        ) -> Result<V::Value, Self::Error> {
            *self.0 = keys;
            self.deserialize_any(visitor)
        }

        serde::forward_to_deserialize_any! {
            bool i8 i16 i32 i64 u8 u16 u32 u64 f32 f64 char str string bytes byte_buf option unit
            unit_struct newtype_struct seq tuple tuple_struct map enum identifier ignored_any
        }
    }

    let mut keys: &[&str] = &[];
    let _ = T::deserialize(Probe(&mut keys));
    keys
}

/// Reads a number, which may be written as a string.
pub(crate) fn number(value: &Value) -> Option<f64> {
    value.as_f64().or_else(|| value.as_str()?.trim().parse().ok())
}

fn unexpected<E: de::Error>(value: &Value, expected: &str) -> E {
    E::custom(format!("{value}, expected {expected}"))
}

/// An integer from `MIN` to a billion. Accepts `30.0`, which is how Parquet may store one.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize)]
pub struct AtLeast<const MIN: u32>(
    /// The value.
    pub u32,
);

/// A positive integer in a config or a row.
pub type Count = AtLeast<1>;

impl<const MIN: u32> AtLeast<MIN> {
    /// Returns the value as a `usize`.
    pub fn get(self) -> usize {
        self.0 as usize
    }
}

impl<'de, const MIN: u32> Deserialize<'de> for AtLeast<MIN> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let value = Value::deserialize(deserializer)?;
        let range = f64::from(MIN)..=1e9;
        match number(&value).filter(|number| number.fract() == 0.0 && range.contains(number)) {
            Some(number) => Ok(Self(number as u32)),
            None => Err(unexpected(&value, &format!("a whole number from {MIN} to a billion"))),
        }
    }
}

impl<const MIN: u32> FromStr for AtLeast<MIN> {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        parse(text)
    }
}

/// A positive duration, written in a config or a row as a number of seconds.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Seconds(
    /// The duration.
    pub Duration,
);

impl Seconds {
    /// Creates a duration of whole seconds.
    pub const fn new(seconds: u64) -> Self {
        Self(Duration::from_secs(seconds))
    }
}

impl<'de> Deserialize<'de> for Seconds {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let value = Value::deserialize(deserializer)?;
        match number(&value).filter(|&seconds| seconds > 0.0 && seconds <= 1e9) {
            Some(seconds) => Ok(Self(Duration::from_secs_f64(seconds))),
            None => Err(unexpected(&value, "a number of seconds above 0")),
        }
    }
}

/// A list, or a single item that stands for a list of one.
#[derive(Debug, Clone, PartialEq)]
pub struct OneOrMany<T>(pub Vec<T>);

impl<T> Default for OneOrMany<T> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

impl<'de, T: DeserializeOwned> Deserialize<'de> for OneOrMany<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let items = match Value::deserialize(deserializer)? {
            list @ Value::Array(_) => parse(list),
            only => parse(only).map(|item| vec![item]),
        };
        items.map(Self).map_err(de::Error::custom)
    }
}

/// Environment variables. Integers and booleans are converted to strings. Floats are rejected,
/// because `3.10` would lose its 0.
#[derive(Debug, Clone, Default, PartialEq, Eq, Hash)]
pub struct Variables(pub Vec<(String, String)>);

impl<'de> Deserialize<'de> for Variables {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let variable = |(name, value): (String, Value)| {
            let text = match value {
                Value::String(text) => text,
                _ if value.is_i64() || value.is_boolean() => value.to_string(),
                _ => return Err(unexpected(&value, &format!("text in quotes for `{name}`"))),
            };
            if name.is_empty() || name.contains(['=', '\0']) || text.contains('\0') {
                return Err(de::Error::custom(format!("invalid environment variable {name:?}")));
            }
            Ok((name, text))
        };
        let variables = Mapping::deserialize(deserializer)?.into_iter().map(variable);
        variables.collect::<Result<_, _>>().map(Self)
    }
}

/// The config of something that has no options.
#[derive(Debug, Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct NoOptions {}
