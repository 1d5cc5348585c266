//! A tool's schema, and the validation of arguments against it.

use crate::base::typed::{self, Mapping};
use serde_json::{Value, json};

/// The longest tool name that the model APIs accept.
pub(super) const MAX_NAME_BYTES: usize = 64;
/// The most tools in one list.
pub(super) const MAX_TOOLS: usize = 1000;

/// Converts a name to one that the model APIs accept.
pub(crate) fn to_valid_name(name: &str) -> String {
    let replace = |c: char| if c.is_ascii_alphanumeric() || c == '-' { c } else { '_' };
    let valid: String = name.chars().take(MAX_NAME_BYTES).map(replace).collect();
    if valid.is_empty() { "_".into() } else { valid }
}

/// What the model is told about a tool.
///
/// Before a call runs, its arguments are checked for unknown and missing parameters, and each one
/// for its `type`, a string's `enum`, and an array's integer `items`. A `null` counts as missing,
/// unless the parameter's schema lists that type. The tool must check any other constraint itself.
#[derive(Debug, Clone, PartialEq)]
pub struct ToolSchema {
    /// The name that the model calls the tool by.
    pub name: String,
    /// What the tool does, for the model.
    pub description: String,
    /// The JSON Schema of the arguments object. If it has `properties`, other parameters are
    /// rejected, unless `additionalProperties` is present and not `false`.
    pub parameters: Value,
}

impl ToolSchema {
    /// Returns the schema as a Chat Completions tool.
    pub(super) fn to_function(&self) -> Value {
        json!({"type": "function", "function": {
            "name": self.name,
            "description": self.description,
            "parameters": self.parameters,
        }})
    }

    pub(super) fn parameter_names(&self) -> Vec<&str> {
        self.properties().map(|(name, _)| name.as_str()).collect()
    }

    /// Converts the arguments to their declared types. The error is for the model.
    pub(super) fn validate(&self, mut arguments: Mapping) -> Result<Value, String> {
        let allows_unknown = match self.parameters.get("additionalProperties") {
            Some(allowed) => *allowed != false,
            None => self.parameters.get("properties").is_none(),
        };
        let is_unknown = |key: &&String| self.parameters["properties"].get(key).is_none();
        if !allows_unknown && let Some(unknown) = arguments.keys().find(is_unknown) {
            return Err(format!("unknown parameter `{unknown}`"));
        }
        arguments.retain(|name, value| {
            !value.is_null() || is_nullable(&self.parameters["properties"][name])
        });
        for (name, schema) in self.properties() {
            match arguments.get_mut(name) {
                Some(value) => {
                    *value = coerce(schema, value.take())
                        .map_err(|expected| format!("`{name}` must be {expected}"))?;
                }
                None if self.requires(name) => {
                    return Err(format!("the parameter `{name}` is required"));
                }
                None => {}
            }
        }
        Ok(arguments.into())
    }

    fn properties(&self) -> impl Iterator<Item = (&String, &Value)> {
        self.parameters["properties"].as_object().into_iter().flatten()
    }

    fn requires(&self, name: &str) -> bool {
        let required = self.parameters["required"].as_array();
        required.is_some_and(|names| names.iter().any(|it| it == name))
    }
}

fn is_nullable(schema: &Value) -> bool {
    let listed = |key: &str| schema[key].as_array().into_iter().flatten();
    schema["type"] == "null"
        || listed("type").any(|kind| kind == "null")
        || listed("anyOf").chain(listed("oneOf")).any(is_nullable)
}

/// Converts a value to its declared type. The error describes that type.
///
/// Other types are also accepted as strings, because many servers' tool parsers send them so.
fn coerce(schema: &Value, value: Value) -> Result<Value, String> {
    match schema["type"].as_str() {
        Some("string") => match schema["enum"].as_array() {
            Some(choices) if !choices.contains(&value) => {
                let choices: Vec<_> = choices.iter().filter_map(Value::as_str).collect();
                Err(format!("one of {}", choices.join(", ")))
            }
            None if !value.is_string() => Err("a string".into()),
            _ => Ok(value),
        },
        Some("integer") => integer(&value).ok_or_else(|| "an integer".into()),
        Some("array") if schema["items"]["type"] == "integer" => {
            integers(value).ok_or_else(|| "an array of integers".into())
        }
        Some("array") => parse_if_text(value, Value::is_array).ok_or_else(|| "an array".into()),
        Some("object") => parse_if_text(value, Value::is_object).ok_or_else(|| "an object".into()),
        Some("number") => parse_if_text(value, Value::is_number).ok_or_else(|| "a number".into()),
        Some("boolean") => {
            parse_if_text(value, Value::is_boolean).ok_or_else(|| "true or false".into())
        }
        _ => Ok(value),
    }
}

/// Returns the value, or the JSON in it if it is a string, if that has the expected type.
fn parse_if_text(value: Value, is_expected: fn(&Value) -> bool) -> Option<Value> {
    let parsed = match value {
        Value::String(text) => serde_json::from_str(&text).ok()?,
        other => other,
    };
    Some(parsed).filter(is_expected)
}

fn integer(value: &Value) -> Option<Value> {
    // A float would lose the last digits of a long id.
    if let Some(exact) = parse_if_text(value.clone(), |it| it.is_i64() || it.is_u64()) {
        return Some(exact);
    }
    let number = typed::number(value)?;
    (number.fract() == 0.0).then(|| (number as i64).into())
}

fn integers(value: Value) -> Option<Value> {
    parse_if_text(value, Value::is_array)?.as_array()?.iter().map(integer).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn validate(parameters: Value, arguments: Value) -> Result<Value, String> {
        let schema = ToolSchema { name: "tool".into(), description: String::new(), parameters };
        schema.validate(typed::parse(arguments).unwrap())
    }

    fn validate_one(schema: Value, value: Value) -> Result<Value, String> {
        validate(json!({"properties": {"x": schema}, "required": ["x"]}), json!({"x": value}))
    }

    #[test]
    fn integers_in_a_string_are_converted() {
        let schema = json!({"type": "array", "items": {"type": "integer"}});
        assert_eq!(validate_one(schema, json!(r#"[1, "2"]"#)), Ok(json!({"x": [1, 2]})));
    }

    #[test]
    fn a_value_outside_an_enum_is_rejected() {
        let schema = json!({"type": "string", "enum": ["a", "b"]});
        assert_eq!(validate_one(schema, json!("c")), Err("`x` must be one of a, b".into()));
    }

    #[test]
    fn null_counts_as_missing() {
        let result = validate_one(json!({"type": "string"}), Value::Null);
        assert_eq!(result, Err("the parameter `x` is required".into()));
    }

    #[test]
    fn null_reaches_a_parameter_that_allows_it() {
        let optional = json!({"anyOf": [{"type": "string"}, {"type": "null"}]});
        for schema in [json!({"type": ["string", "null"]}), optional] {
            assert_eq!(validate_one(schema, Value::Null), Ok(json!({"x": null})));
        }
    }

    #[test]
    fn a_long_integer_keeps_its_digits() {
        for value in [json!(u64::MAX - 1), json!((u64::MAX - 1).to_string())] {
            let result = validate_one(json!({"type": "integer"}), value);
            assert_eq!(result, Ok(json!({"x": u64::MAX - 1})));
        }
    }

    #[test]
    fn json_in_a_string_is_converted_to_the_declared_type() {
        for (kind, value) in [
            ("number", json!(1.5)),
            ("boolean", json!(false)),
            ("array", json!(["a"])),
            ("object", json!({"a": 1})),
        ] {
            let schema = json!({"type": kind});
            assert!(validate_one(schema.clone(), json!("text")).is_err(), "{kind}");
            assert_eq!(validate_one(schema, value.to_string().into()), Ok(json!({"x": value})));
        }
    }

    #[test]
    fn nested_values_reach_the_tool_unchanged() {
        let result = validate_one(json!({"type": "object"}), json!({"a": [true]}));
        assert_eq!(result, Ok(json!({"x": {"a": [true]}})));
    }

    #[test]
    fn additional_properties_allows_unknown_parameters() {
        let result = validate(json!({"additionalProperties": true}), json!({"x": 1}));
        assert_eq!(result, Ok(json!({"x": 1})));
    }
}
