//! A problem's cases, in any of their public shapes.
//!
//! A function's arguments and results stay JSON text, so that large integers keep their digits.

use super::pickle;
use serde::Deserialize;
use serde_json::Value;
use serde_json::value::RawValue;
use std::borrow::Cow;

pub struct Case {
    /// The standard input, or a JSON list of the function's arguments.
    pub input: String,
    /// The standard output, or the function's result as JSON.
    pub expected: String,
}

#[derive(Default)]
pub struct Cases {
    pub all: Vec<Case>,
    /// The function to call. With none, the program reads its standard input.
    pub function: Option<String>,
    /// Whether these are function calls in the form of APPS and TACO, which write a dictionary's
    /// integer keys as text.
    pub has_apps_calls: bool,
    /// Whether such calls have every result in a list of one item, which may not be part of it.
    pub wraps_results: bool,
}

/// The shape of APPS, TACO, CodeContests, NeMo Gym and verl.
#[derive(Deserialize)]
struct Columns<'a> {
    #[serde(borrow, default, alias = "input")]
    inputs: Vec<&'a RawValue>,
    #[serde(borrow, default, alias = "output")]
    outputs: Vec<&'a RawValue>,
    fn_name: Option<String>,
}

/// An item of LiveCodeBench's shape.
#[derive(Deserialize)]
struct Item<'a> {
    #[serde(borrow)]
    input: &'a RawValue,
    #[serde(borrow)]
    output: &'a RawValue,
    #[serde(alias = "type")]
    testtype: Option<String>,
    fn_name: Option<String>,
}

fn parse<'a, T: Deserialize<'a>>(json: &'a str) -> Result<T, String> {
    serde_json::from_str(json).map_err(|error| format!("the cases can't be read: {error}"))
}

impl Cases {
    /// Adds the cases of one column: a value, its JSON text, or that text compressed.
    pub fn add(&mut self, column: &Value) -> Result<(), String> {
        let json: Cow<_> = match column.as_str().map(str::trim) {
            Some("") => return Ok(()),
            Some(text) if text.starts_with(['[', '{']) => text.into(),
            Some(text) => pickle::decompress(text)?.into(),
            None => column.to_string().into(),
        };
        if json.starts_with('[') {
            for Item { input, output, testtype, fn_name } in parse::<Vec<_>>(&json)? {
                self.name_function(fn_name);
                let is_call = testtype.is_some_and(|kind| kind.starts_with("function"));
                if is_call && self.function.is_none() {
                    return Err("the cases call a function, but the row names none".into());
                }
                self.push(input, output)?;
            }
            return Ok(());
        }
        let Columns { inputs, outputs, fn_name } = parse(&json)?;
        if inputs.len() != outputs.len() {
            return Err(format!("there are {} inputs but {} outputs", inputs.len(), outputs.len()));
        }
        self.name_function(fn_name);
        inputs.into_iter().zip(outputs).try_for_each(|(input, output)| self.push(input, output))
    }

    /// Keeps the first name that is not empty.
    pub fn name_function(&mut self, name: Option<String>) {
        self.function = self.function.take().or(name.filter(|name| !name.is_empty()));
    }

    fn push(&mut self, input: &RawValue, output: &RawValue) -> Result<(), String> {
        let case = match self.function {
            None => {
                stream(input).zip(stream(output)).map(|(input, expected)| Case { input, expected })
            }
            Some(_) if input.get().starts_with('[') => {
                let others_wrap = self.wraps_results || self.all.is_empty();
                self.wraps_results = others_wrap && only_item(output.get()).is_some();
                self.has_apps_calls = true;
                Some(Case { input: input.get().into(), expected: output.get().into() })
            }
            Some(_) => call_from_lines(input, output),
        };
        let wanted = match self.function {
            None => "text for its input and its output",
            Some(_) => "a list of arguments, or text with one JSON argument on each line",
        };
        let number = self.all.len();
        self.all.push(case.ok_or_else(|| format!("case {number} needs {wanted}"))?);
        Ok(())
    }
}

pub fn only_item(json: &str) -> Option<&str> {
    serde_json::from_str::<[&RawValue; 1]>(json).ok().map(|[item]| item.get())
}

/// Reads an input or an output: text, a list of lines, or a number.
fn stream(written: &RawValue) -> Option<String> {
    let json = written.get();
    match json.as_bytes()[0] {
        b'"' => serde_json::from_str(json).ok(),
        b'[' => Some(serde_json::from_str::<Vec<String>>(json).ok()?.join("\n")),
        b'{' => {
            let value: Value = serde_json::from_str(json).ok()?;
            Some(value.get("stdin").or(value.get("stdout"))?.as_str()?.into())
        }
        b'-' | b'0'..=b'9' => Some(json.into()),
        _ => None,
    }
}

/// Reads LiveCodeBench's form: one JSON argument on each line, and the result as JSON text.
fn call_from_lines(input: &RawValue, output: &RawValue) -> Option<Case> {
    let (input, expected) = (stream(input)?, stream(output)?);
    let arguments: Vec<_> = input.lines().filter(|line| !line.trim().is_empty()).collect();
    let is_json = |text: &str| serde_json::from_str::<&RawValue>(text).is_ok();
    (arguments.iter().all(|line| is_json(line)) && is_json(&expected))
        .then(|| Case { input: format!("[{}]", arguments.join(",")), expected })
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;
    use serde_json::json;

    fn read(column: Value) -> Result<Vec<(String, String)>, String> {
        let mut cases = Cases::default();
        cases.add(&column)?;
        Ok(cases.all.into_iter().map(|case| (case.input, case.expected)).collect())
    }

    proptest! {
        #![proptest_config(crate::testing::seeded())]

        #[test]
        fn every_shape_gives_the_same_case(input in "(?s).{0,20}", output in "(?s).{0,20}") {
            let lines: Vec<_> = input.split('\n').collect();
            for column in [
                json!([{"input": input, "output": output, "testtype": "stdin"}]),
                json!([{"input": {"stdin": input}, "output": {"stdout": output}}]),
                json!({"inputs": [lines], "outputs": [output], "fn_name": null}),
                json!({"input": [input], "output": [output]}),
            ] {
                let expected = Ok(vec![(input.clone(), output.clone())]);
                prop_assert_eq!(&read(column.to_string().into()), &expected);
                prop_assert_eq!(&read(column), &expected);
            }
        }
    }

    #[test]
    fn a_calls_integers_keep_their_digits() {
        let large = "123456789012345678901234567890";
        let expected = Ok(vec![(format!("[{large},[1]]"), large.into())]);
        let apps =
            format!(r#"{{"fn_name": "f", "inputs": [[{large},[1]]], "outputs": [{large}]}}"#);
        assert_eq!(read(apps.into()), expected);
        let lines =
            json!({"fn_name": "f", "inputs": [format!("{large}\n[1]")], "outputs": [large]});
        assert_eq!(read(lines), expected);
    }
}
