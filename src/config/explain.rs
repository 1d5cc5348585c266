//! Explains how a row resolves: its normal form, and the layer that each value comes from.

use super::aliases;
use super::file::Config;
use super::resolve::{RowError, resolve, row_layer};
use crate::base::merge::leaves;
use crate::base::typed::{self, Mapping};
use crate::sandbox::{ReadOnly, Spec};
use crate::task::{Phase, TaskSettings};
use serde::Serialize;
use serde_json::{Value, json};
use std::collections::{BTreeMap, HashSet};

const ALLOW_KEY: &str = "sandbox.network.allow";

#[derive(Debug, Serialize)]
pub struct Sourced {
    pub value: Value,
    pub from: &'static str,
}

/// Converts a row to the flat form, with aliases resolved. This is idempotent.
pub fn normalise(config: &Config, row: Value) -> Result<Mapping, RowError> {
    let (defaults, _, mut layer) = row_layer(config, row, &mut Vec::new())?;
    layer.insert("name".into(), defaults.name.as_str().into());
    Ok(layer)
}

/// The limits of the episode, and of its sandbox if it has one.
fn limits(settings: &TaskSettings, spec: Option<&Spec>) -> Vec<(&'static str, Value)> {
    let mut all = vec![
        ("max_turns", json!(settings.turn_cap())),
        ("timeout", json!(settings.timeout().as_secs_f64())),
        ("verify_timeout", json!(settings.verify_timeout().as_secs_f64())),
    ];
    if let Some(Spec { image, network, limits, .. }) = spec {
        all.extend([
            ("sandbox.image", json!(image)),
            ("sandbox.network", json!(network)),
            ("sandbox.cpus", json!(limits.cpu_thousandths as f64 / 1e3)),
            ("sandbox.memory_mb", json!(limits.memory_bytes >> 20)),
            ("sandbox.storage_mb", json!(limits.storage_bytes >> 20)),
            ("sandbox.gpus", json!(limits.gpus)),
            ("sandbox.pids", json!(limits.processes)),
        ]);
    }
    all
}

/// Adds the limits that really apply. A family may have changed them, as from a `task.toml`.
fn add_limits(
    explained: &mut BTreeMap<String, Sourced>,
    settings: &TaskSettings,
    specs: Option<[Spec; 2]>,
) {
    let unset = TaskSettings::default();
    let defaults = limits(&unset, Some(&unset.sandbox.spec("/".as_ref(), ReadOnly::Auto, false)));
    let [agent, grading] =
        [0, 1].map(|index| limits(settings, specs.as_ref().map(|specs| &specs[index])));
    for (((key, value), (_, in_grading)), (_, default)) in
        agent.into_iter().zip(grading).zip(defaults)
    {
        if in_grading != value && settings.grading_sandbox.is_some() {
            explained
                .insert(format!("verifier.{key}"), Sourced { value: in_grading, from: "task" });
        }
        let shown =
            explained.entry(key.into()).or_insert(Sourced { value: default, from: "default" });
        let is_same_number = value.is_number() && value.as_f64() == shown.value.as_f64();
        if shown.value != value && !is_same_number {
            *shown = Sourced { value, from: "task" };
        }
    }
}

/// Every setting of the row's task, by dotted key.
pub fn explain(
    config: &Config,
    row: Value,
    fallback_id: &str,
) -> Result<BTreeMap<String, Sourced>, RowError> {
    let task = resolve(config, row.clone(), fallback_id)?.task;
    let (defaults, _, layer) = row_layer(config, row, &mut Vec::new())?;
    let keys =
        |layer: &Mapping| leaves(layer).into_iter().map(|(key, _)| key).collect::<HashSet<_>>();
    let row_keys = keys(&layer);
    let set_keys: HashSet<_> = config.origin.sets.iter().flat_map(keys).collect();
    let Value::Object(mut values) = defaults.public_values() else {
        return Ok(BTreeMap::new());
    };
    aliases::merge_layer(&mut values, layer, &config.registries);
    if let Some(name) = &config.data.agent {
        let layer = Mapping::from_iter([("agent".into(), json!({"name": name}))]);
        aliases::merge_layer(&mut values, layer, &config.registries);
    }

    let source = |key: &str| match key {
        "agent.name" if config.data.agent.is_some() => "--agent",
        _ if row_keys.contains(key) => "row",
        _ if set_keys.contains(key) => "--set",
        _ => "config",
    };
    let sourced = |(key, value): (String, &Value)| {
        (key.clone(), Sourced { value: value.clone(), from: source(&key) })
    };
    let mut explained: BTreeMap<_, _> = leaves(&values).into_iter().map(sourced).collect();

    let settings = &task.settings;
    let mut implied = json!({
        "id": task.id,
        "name": task.family,
        "agent.name": task.agent.name,
        "prompt": settings.prompt.0,
        "timeout_includes_model": settings.timeout_includes_model(),
        "require_agent_success": settings.require_agent_success(),
        "grading": settings.grading(),
    });
    let mut specs = task.specs();
    for (spec, phase) in specs.iter_mut().flatten().zip([Phase::Agent, Phase::Tests]) {
        spec.network = settings.network_in(phase);
    }
    add_limits(&mut explained, settings, specs.clone());
    let mut rewrite =
        |key: &str, value: Value, from| explained.insert(key.into(), Sourced { value, from });
    if values.contains_key("prompt_template") {
        rewrite("prompt", implied["prompt"].take(), "prompt_template");
    }
    if let Some([spec, _]) = specs {
        implied["sandbox.provider"] = settings.sandbox.providers().into();
        if settings.sandbox.image.as_ref().is_some_and(|named| *named != spec.image) {
            rewrite("sandbox.image", spec.image.into(), "image_map");
        }
        let written = values.get("sandbox").and_then(|sandbox| sandbox.get("network"));
        let is_as_written =
            |written: &Value| typed::parse(written.clone()) == Ok(spec.network.clone());
        if config.data.no_network {
            rewrite("sandbox.network", false.into(), "--no-network");
        } else if spec.network.is_allow_list() {
            let from =
                if written.is_some_and(is_as_written) { source(ALLOW_KEY) } else { "allow-list" };
            rewrite("sandbox.network", json!(spec.network), from);
        }
    }
    if let Ok(endpoint) = defaults.endpoint(&config.run) {
        rewrite("agent.model.base_url", endpoint.public_url().into(), "endpoint");
        rewrite("agent.model.model_name", endpoint.model.into(), "endpoint");
    }
    for (key, from) in [("id", "row"), ("name", "config")] {
        rewrite(key, implied[key].take(), from);
    }
    if explained.contains_key("sandbox.network") {
        explained.remove(ALLOW_KEY);
    }
    for (key, value) in implied.as_object_mut().into_iter().flatten() {
        explained.entry(key.clone()).or_insert(Sourced { value: value.take(), from: "default" });
    }
    Ok(explained)
}
