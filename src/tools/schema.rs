//! A tool's schema, and the validation of arguments against it.

use crate::base::typed::{self, Mapping};
use serde_json::{Value, json};

/// What the model is told about a tool.
///
/// Before a call runs, its arguments are checked for unknown and missing parameters, and for the
/// types string, string `enum`, integer and array of integers. A `null` counts as missing. The tool
/// must check any other constraint itself.
#[derive(Debug, Clone, PartialEq)]
pub struct ToolSchema {
    /// The name that the model calls the tool by.
    pub name: String,
    /// What the tool does, for the model.
    pub description: String,
    /// The JSON Schema of the arguments object. Parameters that are not in `properties` are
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
        let allows_unknown =
            self.parameters.get("additionalProperties").is_some_and(|it| *it != false);
        let is_unknown = |key: &&String| self.parameters["properties"].get(key).is_none();
        if !allows_unknown && let Some(unknown) = arguments.keys().find(is_unknown) {
            return Err(format!("unknown parameter `{unknown}`"));
        }
        arguments.retain(|_, value| !value.is_null());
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

/// Converts a value to its declared type. The error describes that type.
///
/// Numbers and arrays are also accepted as strings, because many servers' tool parsers send them so.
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
        _ => Ok(value),
    }
}

fn integer(value: &Value) -> Option<Value> {
    let number = typed::number(value)?;
    (number.fract() == 0.0).then(|| (number as i64).into())
}

fn integers(value: Value) -> Option<Value> {
    let items = match value {
        Value::Array(items) => items,
        Value::String(text) => serde_json::from_str(&text).ok()?,
        _ => return None,
    };
    items.iter().map(integer).collect()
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
    fn other_types_reach_the_tool_unchanged() {
        let result = validate_one(json!({"type": "object"}), json!({"a": [true]}));
        assert_eq!(result, Ok(json!({"x": {"a": [true]}})));
    }

    #[test]
    fn additional_properties_allows_unknown_parameters() {
        let result = validate(json!({"additionalProperties": true}), json!({"x": 1}));
        assert_eq!(result, Ok(json!({"x": 1})));
    }
}
