//! One row, and where it came from.

use crate::base::text::regex;
use serde_json::Value;
use std::fmt;
use std::sync::Arc;

pub(super) const BYTE_ORDER_MARK: &[u8] = "\u{feff}".as_bytes();
pub const MAX_ROW_BYTES: usize = 256 << 20;

#[derive(Debug, Clone)]
pub struct Location {
    pub file: Arc<str>,
    /// The line number, from 1. A task directory has none.
    pub line: Option<u64>,
}

impl fmt::Display for Location {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(&self.file)?;
        if let Some(line) = self.line {
            write!(out, ":{line}")?;
        }
        Ok(())
    }
}

pub struct Row {
    pub place: Location,
    /// The name of a task directory.
    pub name: Option<String>,
    pub body: Body,
}

impl Row {
    /// The id to use if the row sets none. `index` counts rows from 0.
    pub fn fallback_id(&self, index: usize) -> String {
        self.name.clone().unwrap_or_else(|| index.to_string())
    }
}

pub enum Body {
    /// JSON that is not parsed yet, so that rows can be parsed in parallel.
    Json(Vec<u8>),
    Value(Value),
    /// Why the row can't be read.
    Bad(String),
}

impl Body {
    pub fn parse(self) -> Result<Value, String> {
        match self {
            Body::Value(value) => Ok(value),
            Body::Bad(problem) => Err(problem),
            Body::Json(_) => self.parse_and_keep().map(|(value, _)| value),
        }
    }

    /// Parses the row, and also returns JSON that parses to the same value.
    pub fn parse_and_keep(self) -> Result<(Value, Vec<u8>), String> {
        match self {
            Body::Json(bytes) => {
                let value = parse_json(&bytes)?;
                if !has_large_float(&value) {
                    return Ok((value, bytes));
                }
                let bytes = quote_large_integers(&String::from_utf8_lossy(&bytes)).into_bytes();
                Ok((parse_json(&bytes)?, bytes))
            }
            other => other.parse().map(|value| {
                let json = value.to_string().into();
                (value, json)
            }),
        }
    }
}

/// Whether a value has a float that the parser may have rounded from an integer over 64 bits.
fn has_large_float(value: &Value) -> bool {
    match value {
        Value::Number(number) => {
            number.is_f64() && number.as_f64().is_some_and(|it| it.abs() > 9e18)
        }
        Value::Array(items) => items.iter().any(has_large_float),
        Value::Object(mapping) => mapping.values().any(has_large_float),
        _ => false,
    }
}

/// Quotes each integer over 64 bits, to keep its digits.
fn quote_large_integers(json: &str) -> String {
    let quote = |found: &regex::Captures| {
        let token = &found[0];
        let is_integer = !token.contains(['"', '.', 'e', 'E']);
        if is_integer && token.parse::<i64>().is_err() && token.parse::<u64>().is_err() {
            return format!("\"{token}\"");
        }
        token.to_string()
    };
    regex!(r#""(?:[^"\\]|\\.)*"|-?[0-9][-+.eE0-9]*"#).replace_all(json, quote).into_owned()
}

fn parse_json(bytes: &[u8]) -> Result<Value, String> {
    let text =
        str::from_utf8(bytes).map_err(|_| "the line is not UTF-8; save the file as UTF-8")?;
    serde_json::from_str(text).map_err(|error| {
        let cause = error.to_string();
        if cause.starts_with("recursion") {
            "the row is nested over 127 deep".into()
        } else if error.is_syntax() && [": NaN", "Infinity"].iter().any(|word| text.contains(word))
        {
            format!("not JSON: {cause} of the row; write null in place of NaN or Infinity")
        } else if text.contains('\n') {
            format!("not JSON: {cause} of the row")
        } else {
            let cause = cause.replace(" line 1 column", " column");
            format!("not JSON: {cause}; a row is one whole object on one line")
        }
    })
}
