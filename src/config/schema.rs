//! Generates the config file's JSON Schema from the types that parse it.

use super::options::{DataOptions, JudgeOptions, PoolOptions, RunOptions, UserOptions};
use super::{Registries, aliases, template};
use crate::base::schema::Describe;
use crate::base::typed::{Mapping, Variables};
use crate::model::ModelConfig;
use crate::sandbox::SandboxConfig;
use crate::task::{ComponentsConfig, DEFAULT_FAMILY, TaskSettings};
use schemars::generate::SchemaSettings;
use schemars::transform::{RecursiveTransform, Transform};
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde_json::{Value, json};

/// Builds the schema in draft 7, which editors support best.
pub(super) fn build(registries: &Registries) -> Schema {
    let settings = SchemaSettings::draft07().with(|it| it.inline_subschemas = true);
    let mut types = Types(settings.into_generator());
    let run = [
        types.keys::<DataOptions>(),
        types.keys::<PoolOptions>(),
        types.keys::<RunOptions>(),
        types.keys::<JudgeOptions>(),
        types.keys::<UserOptions>(),
    ];
    let run_key = json!({"$ref": "#/definitions/run"});
    let entry_ref = "#/definitions/entry";
    let entries = json!({"type": "array", "minItems": 1, "items": {
        "allOf": [{"$ref": entry_ref}], "propertyNames": {"not": {"const": "run"}},
    }});
    let mut schema = json_schema!({
        "$schema": "http://json-schema.org/draft-07/schema#",
        "title": "unirun config",
        "if": {"type": "array"},
        "then": entries,
        "else": {
            "if": {"allOf": [{"type": "object"}], "required": ["tasks"]},
            "then": closed(mapping(json!({"run": run_key, "tasks": entries}))),
            "else": {"allOf": [{"$ref": entry_ref}], "properties": {"run": run_key}},
        },
        "definitions": {"entry": entry_schema(registries, &mut types), "run": closed(run.into_iter().flatten())},
    });
    RecursiveTransform(make_optional).transform(&mut schema);
    schema
}

fn entry_schema(registries: &Registries, types: &mut Types) -> Value {
    let mut common = mapping(json!({
        "name": {"description": "The task family", "enum": registries.families.names().collect::<Vec<_>>()},
        "id": {"type": ["string", "integer"]},
        "prompt_template": types.of::<Vec<template::TemplateMessage>>(),
        "log_dir": {"description": "Where run directories go without --out", "type": "string"},
        "sandbox": sandbox(registries, types),
        "run": true,
    }));
    common.extend(types.keys::<TaskSettings>());
    common.extend(types.keys::<ComponentsConfig>());
    let model = model(types);
    let [task_aliases, agent_aliases] =
        aliases::schemas(&common, &model, &common["sandbox"]["properties"]["provider"]);
    common.extend(task_aliases);
    common.insert("agent".into(), agent(registries, types, model, agent_aliases));
    let families = registries.families.iter().map(|(name, it)| (name, it.schema, it.keys));
    types.by_name(common, families, DEFAULT_FAMILY)
}

fn agent(registries: &Registries, types: &mut Types, model: Value, mut common: Mapping) -> Value {
    let name = json!({"enum": registries.agents.names().collect::<Vec<_>>()});
    common.extend(mapping(json!({"name": name, "model": model})));
    let agents = registries.agents.iter().map(|(name, it)| (name, it.schema, it.keys));
    let block = types.by_name(common, agents, aliases::DEFAULT_AGENT);
    json!({"if": {"type": "string"}, "then": name, "else": block})
}

fn sandbox(registries: &Registries, types: &mut Types) -> Value {
    let mut keys = types.keys::<SandboxConfig>();
    let name = json!({"enum": registries.providers.names().collect::<Vec<_>>()});
    keys["provider"]["anyOf"] = json!([name, {"type": "array", "items": name}]);
    let mut all_options = Vec::new();
    let mut cases = Vec::new();
    for (name, entry) in registries.providers.iter() {
        let options = entry.schema.map_or(true.into(), |describe| describe(&mut types.0));
        cases.push(json!({
            "if": has("provider", name), "then": {"properties": {"sandbox_kwargs": options}},
        }));
        all_options.push(options);
    }
    keys["sandbox_kwargs"]["anyOf"] = json!(all_options);
    let mut sandbox = closed(keys);
    sandbox["allOf"] = cases.into();
    sandbox
}

fn model(types: &mut Types) -> Value {
    let mut keys = types.keys::<ModelConfig>();
    for key in ModelConfig::ENDPOINT_KEYS {
        let schema = if key == "headers" { types.of::<Variables>() } else { types.of::<String>() };
        keys.insert(key.into(), schema);
    }
    closed(keys)
}

struct Types(SchemaGenerator);

impl Types {
    fn of<T: JsonSchema>(&mut self) -> Value {
        self.0.subschema_for::<T>().into()
    }

    fn keys<T: JsonSchema>(&mut self) -> Mapping {
        self.described_keys(T::json_schema)
    }

    fn described_keys(&mut self, describe: Describe) -> Mapping {
        describe(&mut self.0).remove("properties").map(mapping).unwrap_or_default()
    }

    /// The schema of a block whose `name` selects its keys, besides the common ones. A key with no
    /// schema, such as an alias, accepts any value.
    fn by_name<'a>(
        &mut self,
        common: Mapping,
        kinds: impl Iterator<Item = (&'a str, Option<Describe>, &'a [&'a str])>,
        default: &str,
    ) -> Value {
        let case = |(name, describe, keys): (_, Option<Describe>, &[&str])| {
            let typed = describe.map(|describe| self.described_keys(describe)).unwrap_or_default();
            let mut is_named = has("name", name);
            if name == default {
                is_named = json!({"properties": {"name": {"enum": [name, null]}}});
            }
            let known = common.keys().map(String::as_str).chain(keys.iter().copied());
            let known = known.map(|key| (key.into(), true.into()));
            json!({"if": is_named, "then": closed(known.chain(typed))})
        };
        json!({"type": ["object", "null"], "allOf": kinds.map(case).collect::<Vec<_>>(), "properties": common})
    }
}

fn mapping(value: Value) -> Mapping {
    serde_json::from_value(value).unwrap_or_default()
}

fn closed(keys: impl IntoIterator<Item = (String, Value)>) -> Value {
    json!({"type": ["object", "null"], "properties": Mapping::from_iter(keys), "additionalProperties": false})
}

fn has(key: &str, value: &str) -> Value {
    json!({"allOf": [{"type": "object"}], "properties": {key: {"const": value}}, "required": [key]})
}

/// Makes every key optional and nullable. A config is one layer of several, so a row may supply a
/// required key, and a null key counts as absent.
fn make_optional(schema: &mut Schema) {
    if schema.get("default").is_some_and(Value::is_null) {
        schema.remove("default");
    }
    // The conditions have no type.
    if schema.get("type").is_none() {
        return;
    }
    schema.remove("required");
    schema.get_mut("additionalProperties").into_iter().for_each(allow_null);
    let keys = schema.get_mut("properties").and_then(Value::as_object_mut);
    keys.into_iter().flat_map(Mapping::values_mut).for_each(allow_null);
}

fn allow_null(schema: &mut Value) {
    let Value::Object(schema) = schema else { return };
    for (keyword, choice) in [
        ("type", json!("null")),
        ("enum", Value::Null),
        ("anyOf", json!({"type": "null"})),
        ("oneOf", json!({"type": "null"})),
    ] {
        match schema.get_mut(keyword) {
            Some(Value::Array(choices)) if !choices.contains(&choice) => choices.push(choice),
            Some(only @ Value::String(_)) if *only != choice => *only = json!([only, choice]),
            _ => {}
        }
    }
}
