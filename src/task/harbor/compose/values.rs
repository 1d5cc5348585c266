//! The kinds of value in a Compose file. After interpolation, any scalar may be a string.

use crate::base::text;
use crate::base::typed::{self, Invalid, Mapping};
use serde::Deserialize;
use serde_json::Value;
use std::time::Duration;

const MAX_DURATION: Duration = Duration::from_secs(86_400);

/// A scalar, as text.
#[derive(Clone, Deserialize)]
#[serde(try_from = "Value")]
pub struct Text(pub String);

impl TryFrom<Value> for Text {
    type Error = &'static str;

    fn try_from(value: Value) -> Result<Self, Self::Error> {
        match value {
            Value::String(text) => Ok(Self(text)),
            // Compose also writes `1.0` as `1`.
            Value::Number(number) if number.is_f64() => {
                Ok(Self(number.as_f64().unwrap_or_default().to_string()))
            }
            Value::Number(_) | Value::Bool(_) => Ok(Self(value.to_string())),
            _ => Err("expected text or a number"),
        }
    }
}

#[derive(Clone, Copy, Default, Deserialize)]
#[serde(try_from = "Text")]
pub struct Flag(pub bool);

impl TryFrom<Text> for Flag {
    type Error = &'static str;

    fn try_from(Text(text): Text) -> Result<Self, Self::Error> {
        match text.to_lowercase().as_str() {
            "true" | "yes" | "on" | "y" => Ok(Self(true)),
            "false" | "no" | "off" | "n" => Ok(Self(false)),
            _ => Err("expected true or false"),
        }
    }
}

/// A list of arguments, or text that is split as by a shell.
#[derive(Clone, Deserialize)]
#[serde(try_from = "Value")]
pub struct Argv(pub Vec<String>);

impl TryFrom<Value> for Argv {
    type Error = Invalid;

    fn try_from(value: Value) -> Result<Self, Invalid> {
        if let Value::String(text) = &value {
            let unclosed = || Invalid::new("", "a quote is not closed");
            return shlex::split(text).map(Self).ok_or_else(unclosed);
        }
        Ok(Self(typed::parse::<Vec<Text>>(value)?.into_iter().map(|word| word.0).collect()))
    }
}

/// Variables, as a mapping or a list of `NAME=VALUE`. One with no value takes that of the scope.
#[derive(Default, Deserialize)]
#[serde(try_from = "Value")]
pub struct Pairs(pub Vec<(String, Option<String>)>);

impl TryFrom<Value> for Pairs {
    type Error = Invalid;

    fn try_from(value: Value) -> Result<Self, Invalid> {
        let mut pairs = Vec::new();
        if value.is_array() {
            for Text(item) in typed::parse::<Vec<Text>>(value)? {
                pairs.push(match item.split_once('=') {
                    Some((name, value)) => (name.into(), Some(value.into())),
                    None => (item, None),
                });
            }
        } else {
            for (name, value) in typed::parse::<Mapping>(value)? {
                let value: Option<Text> = typed::parse(value).map_err(|it| it.under(&name))?;
                pairs.push((name, value.map(|text| text.0)));
            }
        }
        match pairs.iter().find(|(name, _)| name.is_empty() || name.contains(['=', '\0'])) {
            Some((name, _)) => Err(Invalid::new("", format!("{name:?} is not a variable's name"))),
            None => Ok(Self(pairs)),
        }
    }
}

/// A mapping, or a list of its keys.
#[derive(Default, Deserialize)]
#[serde(try_from = "Value")]
pub struct Named(pub Mapping);

impl TryFrom<Value> for Named {
    type Error = Invalid;

    fn try_from(value: Value) -> Result<Self, Invalid> {
        if value.is_array() {
            let names = typed::parse::<Vec<Text>>(value)?.into_iter();
            return Ok(Self(names.map(|name| (name.0, Value::Null)).collect()));
        }
        typed::parse(value).map(Self)
    }
}

/// A duration such as `1m30s`.
#[derive(Clone, Copy, Deserialize)]
#[serde(try_from = "Text")]
pub struct Time(pub Duration);

impl TryFrom<Text> for Time {
    type Error = &'static str;

    fn try_from(Text(text): Text) -> Result<Self, Self::Error> {
        let parsed = if text == "0" { "0s" } else { &text }.parse::<jiff::SignedDuration>().ok();
        let duration = parsed.and_then(|it| Duration::try_from(it).ok());
        let duration = duration.filter(|it| *it <= MAX_DURATION);
        duration.map(Self).ok_or("expected a time such as `5s` or `1m30s`, of at most a day")
    }
}

/// A size such as `512m` or `2GB`, in whole megabytes.
#[derive(Clone, Copy, Deserialize)]
#[serde(try_from = "Text")]
pub struct Megabytes(pub u32);

impl TryFrom<Text> for Megabytes {
    type Error = &'static str;

    fn try_from(Text(text): Text) -> Result<Self, Self::Error> {
        let read = || {
            let found = text::regex!(r"(?i)^([0-9.]+) ?(?:([kmgt])i?)?b?$").captures(&text)?;
            let unit = found.get(2).map(|unit| unit.as_str().to_lowercase());
            let power = unit.map_or(Some(0), |unit| " kmgt".find(&unit))?;
            Some(found[1].parse::<f64>().ok()? * 1024_f64.powi(power as i32 - 2))
        };
        let size = read().filter(|size| *size <= 1e9);
        size.map(|size| Self(size.ceil() as u32)).ok_or("expected a size such as `512m` or `2g`")
    }
}

#[derive(Clone, Copy, Deserialize)]
#[serde(try_from = "Value")]
pub struct Number(pub f64);

impl TryFrom<Value> for Number {
    type Error = &'static str;

    fn try_from(value: Value) -> Result<Self, Self::Error> {
        typed::number(&value).map(Self).ok_or("expected a number")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_are_read_in_each_spelling() {
        for written in ["2048M", "2g", "2GB", "2GiB", "2147483648", "2097152k"] {
            assert_eq!(typed::parse::<Megabytes>(written).unwrap().0, 2048, "{written}");
        }
    }

    #[test]
    fn times_are_read_in_each_spelling() {
        for written in ["1m30s", "90s", "1.5m", "90000ms"] {
            assert_eq!(typed::parse::<Time>(written).unwrap().0.as_secs(), 90, "{written}");
        }
    }
}
