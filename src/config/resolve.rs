//! Lays a row over its family's defaults, and reads the result into a task.

use super::blocks::{AgentSetup, read_sandbox};
use super::defaults::{Defaults, Typed};
use super::file::Config;
use super::{Registries, policy, row, spellings, template};

use crate::base::merge::{drop_nulls, leaves};
use crate::base::typed::{self, Entries, Invalid, Mapping, peek, pluck};
use crate::dataset::Location;
use crate::judge::Judge;

use crate::sandbox::{SandboxConfig, Spec};
use crate::task::{ComponentsConfig, GradingMode, Task, TaskSettings, Workspace};
use serde_json::Value;
use std::sync::{Arc, LazyLock};

const MAX_ID_BYTES: usize = 1024;
static COMPONENT_KEYS: LazyLock<&[&str]> = LazyLock::new(typed::keys_of::<ComponentsConfig>);

/// Everything that one episode of a task needs, the endpoint aside.
pub struct TaskConfig {
    pub id: String,
    pub family: String,
    pub settings: TaskSettings,
    pub agent: Arc<AgentSetup>,
    /// Whether the operator's endpoint is needed.
    pub uses_model: bool,
    pub task: Box<dyn Task>,
    /// Present if the task has a rubric and the operator has named a judge.
    pub judge: Option<Arc<Judge>>,
}

pub struct Resolved {
    pub task: TaskConfig,
    pub warnings: Vec<String>,
    /// The defaults to which the row gives another value.
    pub overrides: Vec<String>,
}

#[derive(Debug, thiserror::Error)]
pub enum RowError {
    #[error(transparent)]
    Row(#[from] Invalid),
    /// The row is the first to meet a fault in the config file.
    #[error(transparent)]
    Config(anyhow::Error),
}

/// A row that could not be parsed.
impl From<String> for RowError {
    fn from(problem: String) -> Self {
        Self::Row(Invalid::new("", problem))
    }
}

impl RowError {
    /// The row's own fault. A fault in the config is an error for the whole command.
    pub fn of_row(self, place: &Location) -> anyhow::Result<Invalid> {
        match self {
            Self::Row(invalid) => Ok(invalid),
            Self::Config(error) => {
                Err(error.context(format!("the row at {place} uses a bad setting")))
            }
        }
    }

    pub fn repeated_id(id: &str, first: &Location) -> Invalid {
        Invalid::new("", format!("the id `{id}` is also at {first}; give each task its own"))
    }
}

impl TaskConfig {
    /// The sandboxes for the agent and for grading; `None` if the episode needs none.
    pub fn specs(&self) -> Option<[Spec; 2]> {
        let needed_anyway = || self.agent.agent.needs_sandbox().then(Workspace::default);
        let Workspace { path, read_only } = self.task.workspace().or_else(needed_anyway)?;
        let sandbox = &self.settings.sandbox;
        let network = sandbox.network.unwrap_or(false);
        let grading_network =
            self.settings.grading_network.filter(|_| self.settings.grading() == GradingMode::Clean);
        let for_grading = self.settings.grading_sandbox.as_ref().unwrap_or(sandbox);
        let mut specs = [(sandbox, network), (for_grading, grading_network.unwrap_or(network))]
            .map(|(sandbox, network)| sandbox.spec(&path, read_only, network));
        // Grading gets the agent's files too where that lets it reuse the agent's sandbox.
        let alike = if specs[0] == specs[1] && specs[0].may_be_reused() { 2 } else { 1 };
        specs[..alike].iter_mut().for_each(|spec| spec.mounts.extend(self.agent.agent.mounts()));
        Some(specs)
    }
}

/// The layer over the defaults, less a `sandbox` or `agent` that it leaves alone: those have been
/// read already.
fn merged(defaults: &Mapping, layer: Mapping, registries: &Registries) -> Entries {
    let mut entries = Entries::with_capacity(defaults.len() + layer.len());
    let is_needed = |key: &str| !matches!(key, "sandbox" | "agent") && peek(&layer, key).is_none();
    entries.extend(
        defaults
            .iter()
            .filter(|(key, _)| is_needed(key))
            .map(|(key, value)| (key.clone(), value.clone())),
    );
    for (key, value) in layer {
        match peek(defaults, &key).filter(|below| below.is_object()) {
            Some(below) => {
                let mut block = Mapping::from_iter([(key.clone(), below.clone())]);
                spellings::lay(&mut block, Mapping::from_iter([(key, value)]), registries);
                entries.extend(block);
            }
            None => entries.push((key, value)),
        }
    }
    entries
}

fn read_id(value: &Value) -> Result<String, Invalid> {
    let id = match value {
        Value::String(id) => Some(id.clone()),
        _ if value.is_i64() || value.is_u64() => Some(value.to_string()),
        _ => value.as_f64().filter(|number| number.fract() == 0.0).map(|number| number.to_string()),
    };
    id.filter(|id| !id.trim().is_empty() && id.len() <= MAX_ID_BYTES).ok_or_else(|| {
        Invalid::new("id", format!("expected a whole number, or text of 1 to {MAX_ID_BYTES} bytes"))
    })
}

impl Config {
    /// `fallback_id` is the task's folder or row number.
    pub fn resolve(&self, row: Value, fallback_id: &str) -> Result<Resolved, RowError> {
        let mut warnings = Vec::new();
        let (defaults, typed, layer) = self.row_layer(row, &mut warnings)?;
        let set_by_row: Vec<bool> =
            defaults.values.keys().map(|key| peek(&layer, key).is_some()).collect();
        let overrides = overridden(&defaults.values, &layer);
        match self.build(defaults, typed, layer, fallback_id, &mut warnings) {
            Ok(task) => Ok(Resolved { task, warnings, overrides }),
            Err(invalid) => {
                let block = invalid
                    .key
                    .split(['.', '['])
                    .next()
                    .filter(|block| *block != "prompt_template");
                let mut blocks = defaults.values.keys().zip(set_by_row);
                match blocks.any(|(key, by_row)| Some(key.as_str()) == block && !by_row) {
                    true => Err(RowError::Config(self.origin.blame(&defaults.place, &invalid))),
                    false => Err(invalid.into()),
                }
            }
        }
    }

    /// The row's family, and its layer in one shape and spelling.
    pub(super) fn row_layer(
        &self,
        mut row: Value,
        warnings: &mut Vec<String>,
    ) -> Result<(&Defaults, &Typed, Mapping), RowError> {
        drop_nulls(&mut row);
        let Value::Object(mut row) = row else {
            return Err(
                Invalid::new("", "a row must be an object, such as {\"prompt\": ...}").into()
            );
        };
        let nested = row::take_nested(&mut row)?;
        let is_flat = nested.is_none();
        let mut layer = nested.unwrap_or(row);
        let (defaults, typed, name_is_data) = self.route(&layer, is_flat)?;
        let name = pluck(&mut layer, "name");
        if is_flat {
            row::gather_metadata(&mut layer, &typed.keys)?;
        } else if let Some(key) =
            layer.keys().find(|key| !typed.keys.contains(&key.as_str()) && *key != "run")
        {
            return Err(Invalid::unknown_key(key, typed.keys.iter().copied()).into());
        }
        if name_is_data
            && let Value::Object(metadata) =
                layer.entry("metadata").or_insert(Mapping::new().into())
        {
            metadata.extend(name.map(|name| ("name".into(), name)));
        }
        spellings::normalise(&mut layer)?;
        let family = self.registries.families.get(&defaults.name)?;
        policy::enforce(&mut layer, &defaults.values, family, &self.registries, warnings)?;
        if peek(&defaults.values, "prompt_template").is_some() {
            layer.shift_remove("prompt_template");
        }
        for (key, _) in self.origin.sets.iter().flat_map(leaves) {
            let mut parts = key.split('.');
            if parts
                .next()
                .and_then(|first| parts.try_fold(layer.get(first)?, |block, part| block.get(part)))
                .is_some()
            {
                warnings.push(format!("the row's own `{key}` wins over --set"));
            }
        }
        Ok((defaults, typed, layer))
    }

    /// Also tells whether the row's `name` is only a column of its data.
    fn route(&self, layer: &Mapping, is_flat: bool) -> Result<(&Defaults, &Typed, bool), RowError> {
        let entries = || self.families.iter().map(|(defaults, _)| defaults.name.as_str());
        let name = peek(layer, "name")
            .map(|name| name.as_str().map_or_else(|| name.to_string(), String::from));
        let means_a_family = |name: &String| {
            let is_near = |family: &str| typed::distance(name, family) <= 1;
            !is_flat || self.registries.families.names().any(is_near) || entries().any(is_near)
        };
        let wanted = name.clone().filter(means_a_family);
        let found = match (&wanted, self.families.as_slice()) {
            (None, [only]) => Some(only),
            (_, all) => all.iter().find(|(entry, _)| {
                entry.name == wanted.as_deref().unwrap_or(crate::task::DEFAULT_FAMILY)
            }),
        };
        let Some((defaults, typed)) = found else {
            let available = entries().collect::<Vec<_>>().join(", ");
            let problem = name.map_or("the row names no family".into(), |name| {
                format!("the config has no entry for `{name}`")
            });
            return Err(Invalid::new("name", format!("{problem} (available: {available})")).into());
        };
        let typed = typed
            .as_ref()
            .map_err(|invalid| RowError::Config(self.origin.blame(&defaults.place, invalid)))?;
        Ok((defaults, typed, name.is_some() && wanted.is_none()))
    }

    fn build(
        &self,
        defaults: &Defaults,
        typed: &Typed,
        layer: Mapping,
        fallback_id: &str,
        warnings: &mut Vec<String>,
    ) -> Result<TaskConfig, Invalid> {
        let names_image =
            peek(&layer, "sandbox").is_some_and(|sandbox| sandbox.get("image").is_some());
        let family = self.registries.families.get(&defaults.name)?;
        let (mut sandbox, mut agent) = (None, None);
        let (mut id, mut template, mut metadata) = (None, None::<Vec<_>>, Mapping::new());
        let [mut own, mut parts, mut common] = [const { Entries::new() }; 3];
        for (key, value) in merged(&defaults.values, layer, &self.registries) {
            match (key.as_str(), value) {
                ("sandbox", block) => {
                    sandbox = Some(SandboxConfig {
                        image_is_required: names_image,
                        ..read_sandbox(Some(block), &self.registries)?
                    })
                }
                ("agent", block) => {
                    agent = Some(AgentSetup::read(Some(block), &self.data, &self.registries)?)
                }
                ("id", value) => id = Some(value),
                ("metadata", Value::Object(mapping)) => metadata = mapping,
                ("prompt_template", value) => {
                    template = typed::parse(value).map_err(|invalid| invalid.under(&key))?
                }
                (name, value) if family.keys.contains(&name) => own.push((key, value)),
                (name, value) if COMPONENT_KEYS.contains(&name) => parts.push((key, value)),
                (_, value) => common.push((key, value)),
            }
        }
        let agent = agent.map_or_else(|| typed.agent.clone(), Arc::new);
        let mut settings: TaskSettings = typed::parse_entries(common)?;
        settings.sandbox = sandbox.map_or_else(|| typed.sandbox.clone(), Arc::new);
        settings.components = typed::parse_entries::<ComponentsConfig>(parts)?.build()?;
        settings.metadata = metadata;
        if let Some(template) = template {
            settings.prompt = template::render(&template, &settings.metadata)?;
        }
        let id = id
            .as_ref()
            .or(peek(&settings.metadata, "instance_id"))
            .map_or_else(|| Ok(fallback_id.into()), read_id)?;
        if self.data.no_network {
            Arc::make_mut(&mut settings.sandbox).build_network = Some(false);
        }
        let task = (family.build)(own, &mut settings)?;

        if settings.prompt.0.is_empty() {
            return Err(Invalid::new("prompt", "it is missing or blank"));
        }
        if settings.components.gate.is_some() && task.workspace().is_none() {
            return Err(Invalid::new(
                "gate",
                "it is a program, and this task has no workspace to run it in",
            ));
        }
        if agent.agent.needs_solution() && !task.has_solution() {
            return Err(Invalid::new(
                "solution",
                format!("it is missing, and the `{}` agent needs one", agent.name),
            ));
        }
        if self.data.no_network
            && (settings.sandbox.network == Some(true) || settings.grading_network == Some(true))
        {
            warnings.push("the task asks for a network, and gets none under --no-network".into());
            Arc::make_mut(&mut settings.sandbox).network = Some(false);
            settings.grading_network = Some(false);
        }
        let judge = settings.components.judge.as_ref().and_then(|_| self.judge().ok());
        let uses_model = agent.agent.uses_model()
            && (defaults.names_an_endpoint(&self.run) || !agent.agent.is_model_optional());
        Ok(TaskConfig {
            id,
            uses_model,
            family: defaults.name.clone(),
            settings,
            agent,
            task,
            judge,
        })
    }
}

/// The dotted keys of the defaults to which a row gives another value.
fn overridden(defaults: &Mapping, layer: &Mapping) -> Vec<String> {
    let mut keys = Vec::new();
    for (key, default) in defaults {
        match (default, peek(layer, key)) {
            (Value::Object(below), Some(Value::Object(above))) => {
                keys.extend(
                    overridden(below, above).into_iter().map(|rest| format!("{key}.{rest}")),
                );
            }
            (_, Some(value)) if value != default => keys.push(key.clone()),
            _ => {}
        }
    }
    keys
}
