//! Merges a row over its family's defaults, and parses the result into a task.

use super::blocks::{AgentSetup, read_sandbox};
use super::defaults::{Defaults, ParsedDefaults};
use super::file::Config;
use super::{Registries, aliases, network, policy, row, template};

use crate::base::merge::{drop_nulls, leaves};
use crate::base::typed::{self, Entries, Invalid, Mapping, find_key, remove_key};
use crate::dataset::Location;
use crate::judge::Judge;
use crate::model::AuxiliaryModel;

use crate::sandbox::{SandboxConfig, Spec};
use crate::task::{ComponentsConfig, GradingMode, Task, TaskSettings, Workspace, initial_network};
use serde_json::Value;
use std::sync::{Arc, LazyLock};

const MAX_ID_BYTES: usize = 1024;
static COMPONENT_KEYS: LazyLock<&[&str]> = LazyLock::new(typed::keys_of::<ComponentsConfig>);

/// Everything that an episode of a task needs, except the endpoint.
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
    /// If the task has several steps, it is the first of them, and these are the others.
    pub later_steps: Vec<Arc<TaskConfig>>,
    /// Whether the agent talks to a simulated user.
    pub uses_user: bool,
    /// Present if it does, and the operator has named that user's model.
    pub user_model: Option<Arc<AuxiliaryModel>>,
}

pub struct Resolved {
    pub task: TaskConfig,
    pub warnings: Vec<String>,
    /// The dotted keys of the defaults that the row overrides.
    pub overrides: Vec<String>,
}

#[derive(Debug, thiserror::Error)]
pub enum RowError {
    #[error(transparent)]
    Row(#[from] Invalid),
    /// The row is the first to use an invalid setting in the config file.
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
    /// Returns the row's own error. An error in the config fails the whole command instead.
    pub fn into_invalid(self, location: &Location) -> anyhow::Result<Invalid> {
        match self {
            Self::Row(invalid) => Ok(invalid),
            Self::Config(error) => {
                Err(error.context(format!("the row at {location} uses a bad setting")))
            }
        }
    }

    pub fn repeated_id(id: &str, first: &Location) -> Invalid {
        Invalid::new("", format!("the id `{id}` is also at {first}; give each task its own"))
    }
}

impl TaskConfig {
    /// Whether the agent works in a sandbox.
    pub fn agent_has_sandbox(&self) -> bool {
        self.task.workspace().is_some() || self.agent.agent.needs_sandbox()
    }

    /// Whether the task is graded in a sandbox.
    pub fn grader_has_sandbox(&self) -> bool {
        self.task.workspace().is_some() || self.settings.grader_needs_sandbox
    }

    /// The sandboxes for the agent and for grading; `None` if the episode needs none.
    pub fn specs(&self) -> Option<[Spec; 2]> {
        if !self.agent_has_sandbox() && !self.grader_has_sandbox() {
            return None;
        }
        let Workspace { path, read_only } = self.task.workspace().unwrap_or_default();
        let sandbox = &self.settings.sandbox;
        let steps = std::iter::once(self).chain(self.later_steps.iter().map(|step| &**step));
        let networks: Vec<_> = steps.flat_map(|it| it.settings.agent_sandbox_networks()).collect();
        let network = initial_network(&networks);
        let grading_network = match self.settings.grading() {
            GradingMode::InPlace => network.clone(),
            GradingMode::Clean => initial_network(&self.settings.grading_sandbox_networks()),
        };
        let for_grading = self.settings.grading_sandbox.as_ref().unwrap_or(sandbox);
        let mut specs = [(sandbox, network), (for_grading, grading_network)]
            .map(|(sandbox, network)| sandbox.spec(&path, read_only, network));
        // The grading sandbox also gets the agent's mounts, if that lets it reuse the agent's
        // sandbox.
        let mounted = if specs[0] == specs[1] && specs[0].may_be_reused() { 2 } else { 1 };
        for spec in &mut specs[..mounted] {
            spec.mounts.extend(self.agent.agent.mounts());
        }
        Some(specs)
    }

    /// The further sandboxes in which later steps are graded.
    pub fn later_grading_specs(&self) -> Vec<Spec> {
        let clean =
            self.later_steps.iter().filter(|it| it.settings.grading() == GradingMode::Clean);
        clean.filter_map(|step| step.specs()).map(|[_, for_grading]| for_grading).collect()
    }
}

/// Merges a row's layer over the defaults. Omits a `sandbox` or `agent` block that the row does not
/// override, since those are already parsed.
///
/// This runs for every row, so it avoids cloning the defaults into a `Mapping`. See `Entries`.
fn merge_over_defaults(defaults: &Mapping, layer: Mapping, registries: &Registries) -> Entries {
    let mut entries = Entries::with_capacity(defaults.len() + layer.len());
    let is_needed =
        |key: &str| !matches!(key, "sandbox" | "agent") && find_key(&layer, key).is_none();
    entries.extend(
        defaults
            .iter()
            .filter(|(key, _)| is_needed(key))
            .map(|(key, value)| (key.clone(), value.clone())),
    );
    for (key, value) in layer {
        match find_key(defaults, &key).filter(|below| below.is_object()) {
            Some(below) => {
                let mut block = Mapping::from_iter([(key.clone(), below.clone())]);
                aliases::merge_layer(&mut block, Mapping::from_iter([(key, value)]), registries);
                entries.extend(block);
            }
            None => entries.push((key, value)),
        }
    }
    entries
}

pub fn read_id(value: &Value) -> Result<String, Invalid> {
    let id = match value {
        Value::String(id) => Some(id.clone()),
        _ if value.is_i64() || value.is_u64() => Some(value.to_string()),
        _ => value.as_f64().filter(|number| number.fract() == 0.0).map(|number| number.to_string()),
    };
    id.filter(|id| !id.trim().is_empty() && id.len() <= MAX_ID_BYTES).ok_or_else(|| {
        Invalid::new("id", format!("expected a whole number, or text of 1 to {MAX_ID_BYTES} bytes"))
    })
}

/// Resolves a row into a task. `fallback_id` is the task's directory name or row number.
pub fn resolve(config: &Config, row: Value, fallback_id: &str) -> Result<Resolved, RowError> {
    resolve_with_agent(config, row, fallback_id, |agent| agent)
}

/// Like `resolve`, with the agent that `replace` returns for the configured one.
pub fn resolve_with_agent(
    config: &Config,
    row: Value,
    fallback_id: &str,
    replace: impl FnOnce(Arc<AgentSetup>) -> Arc<AgentSetup>,
) -> Result<Resolved, RowError> {
    let mut warnings = Vec::new();
    let (defaults, parsed, layer) = row_layer(config, row, &mut warnings)?;
    let set_by_row: Vec<bool> =
        defaults.values.keys().map(|key| find_key(&layer, key).is_some()).collect();
    let overrides = overridden(&defaults.values, &layer);
    match build(config, defaults, parsed, layer, fallback_id, replace, &mut warnings) {
        Ok(task) => Ok(Resolved { task, warnings, overrides }),
        Err(invalid) => {
            let block =
                invalid.key.split(['.', '[']).next().filter(|block| *block != "prompt_template");
            let mut blocks = defaults.values.keys().zip(set_by_row);
            let is_config_error =
                blocks.any(|(key, by_row)| Some(key.as_str()) == block && !by_row);
            if is_config_error {
                Err(RowError::Config(config.origin.locate_error(&defaults.key_path, &invalid)))
            } else {
                Err(invalid.into())
            }
        }
    }
}

/// Returns the defaults of the row's family, and the row's normalised layer.
pub(super) fn row_layer<'a>(
    config: &'a Config,
    mut row: Value,
    warnings: &mut Vec<String>,
) -> Result<(&'a Defaults, &'a ParsedDefaults, Mapping), RowError> {
    drop_nulls(&mut row);
    let Value::Object(mut row) = row else {
        return Err(Invalid::new("", "a row must be an object, such as {\"prompt\": ...}").into());
    };
    let nested = row::take_nested(&mut row)?;
    let is_flat = nested.is_none();
    let mut layer = nested.unwrap_or(row);
    let (defaults, parsed, name_is_data) = find_family(config, &layer, is_flat)?;
    let name = remove_key(&mut layer, "name");
    if is_flat {
        row::gather_metadata(&mut layer, &parsed.keys)?;
    } else if let Some(key) =
        layer.keys().find(|key| !parsed.keys.contains(&key.as_str()) && *key != "run")
    {
        return Err(Invalid::unknown_key(key, parsed.keys.iter().copied()).into());
    }
    if name_is_data
        && let Value::Object(metadata) = layer.entry("metadata").or_insert(Mapping::new().into())
    {
        metadata.extend(name.map(|name| ("name".into(), name)));
    }
    aliases::normalise(&mut layer)?;
    let family = config.registries.families.get(&defaults.name)?;
    policy::enforce(&mut layer, &defaults.values, family, &config.registries, warnings)?;
    if find_key(&defaults.values, "prompt_template").is_some() {
        layer.shift_remove("prompt_template");
    }
    for (key, _) in config.origin.sets.iter().flat_map(leaves) {
        let mut parts = key.split('.');
        if parts
            .next()
            .and_then(|first| parts.try_fold(layer.get(first)?, |block, part| block.get(part)))
            .is_some()
        {
            warnings.push(format!("the row's own `{key}` wins over --set"));
        }
    }
    Ok((defaults, parsed, layer))
}

/// Finds the defaults of the row's family. Also returns whether the row's `name` is a data
/// column rather than a family.
fn find_family<'a>(
    config: &'a Config,
    layer: &Mapping,
    is_flat: bool,
) -> Result<(&'a Defaults, &'a ParsedDefaults, bool), RowError> {
    let entries = || config.families.iter().map(|(defaults, _)| defaults.name.as_str());
    let name = find_key(layer, "name")
        .map(|name| name.as_str().map_or_else(|| name.to_string(), String::from));
    let means_a_family = |name: &String| {
        let is_near = |family: &str| typed::distance(name, family) <= 1;
        !is_flat || config.registries.families.names().any(is_near) || entries().any(is_near)
    };
    let wanted = name.clone().filter(means_a_family);
    let found = match (&wanted, config.families.as_slice()) {
        (None, [only]) => Some(only),
        (_, all) => all.iter().find(|(entry, _)| {
            entry.name == wanted.as_deref().unwrap_or(crate::task::DEFAULT_FAMILY)
        }),
    };
    let Some((defaults, parsed)) = found else {
        let available = entries().collect::<Vec<_>>().join(", ");
        let problem = name.map_or("the row names no family".into(), |name| {
            format!("the config has no entry for `{name}`")
        });
        return Err(Invalid::new("name", format!("{problem} (available: {available})")).into());
    };
    let parsed = parsed.as_ref().map_err(|invalid| {
        RowError::Config(config.origin.locate_error(&defaults.key_path, invalid))
    })?;
    Ok((defaults, parsed, name.is_some() && wanted.is_none()))
}

fn build(
    config: &Config,
    defaults: &Defaults,
    parsed: &ParsedDefaults,
    layer: Mapping,
    fallback_id: &str,
    replace_agent: impl FnOnce(Arc<AgentSetup>) -> Arc<AgentSetup>,
    warnings: &mut Vec<String>,
) -> Result<TaskConfig, Invalid> {
    let names_image =
        find_key(&layer, "sandbox").is_some_and(|sandbox| sandbox.get("image").is_some());
    let family = config.registries.families.get(&defaults.name)?;
    let mut sandbox = None;
    let mut agent = None;
    let mut id = None;
    let mut template = None::<Vec<_>>;
    let mut metadata = Mapping::new();
    let mut family_entries = Entries::new();
    let mut component_entries = Entries::new();
    let mut common = Entries::new();
    for (key, value) in merge_over_defaults(&defaults.values, layer, &config.registries) {
        match (key.as_str(), value) {
            ("sandbox", block) => {
                sandbox = Some(SandboxConfig {
                    image_is_required: names_image,
                    ..read_sandbox(Some(block), &config.registries)?
                })
            }
            ("agent", block) => {
                agent = Some(AgentSetup::read(Some(block), &config.data, &config.registries)?)
            }
            ("id", value) => id = Some(value),
            ("metadata", Value::Object(mapping)) => metadata = mapping,
            ("prompt_template", value) => {
                template = typed::parse(value).map_err(|invalid| invalid.under(&key))?
            }
            (name, value) if family.keys.contains(&name) => family_entries.push((key, value)),
            (name, value) if COMPONENT_KEYS.contains(&name) => component_entries.push((key, value)),
            (_, value) => common.push((key, value)),
        }
    }
    let agent = replace_agent(agent.map_or_else(|| parsed.agent.clone(), Arc::new));
    let mut settings: TaskSettings = typed::parse_entries(common)?;
    settings.sandbox = sandbox.map_or_else(|| parsed.sandbox.clone(), Arc::new);
    settings.components = typed::parse_entries::<ComponentsConfig>(component_entries)?.build()?;
    settings.metadata = metadata;
    if let Some(template) = &template {
        settings.prompt = template::render(template, &settings.metadata)?;
    }
    let id = id
        .as_ref()
        .or(find_key(&settings.metadata, "instance_id"))
        .map_or_else(|| Ok(fallback_id.into()), read_id)?;
    if config.data.no_network {
        Arc::make_mut(&mut settings.sandbox).build_network = Some(false);
    }
    let mut task = (family.build)(family_entries, &mut settings)?;

    let uses_model = agent.agent.uses_model()
        && !agent.is_caller
        && (defaults.names_an_endpoint(&config.run) || !agent.agent.is_model_optional());
    let mut finish =
        |mut settings: TaskSettings, task: Box<dyn Task>, later_steps| -> Result<_, Invalid> {
            check_task(&settings, &*task, &agent)?;
            if config.data.no_network {
                network::disable(&mut settings, warnings);
            } else {
                network::restrict_to_allow_lists(
                    &mut settings,
                    &parsed.sandbox,
                    &defaults.values,
                    warnings,
                )?;
            }
            let judge = settings.components.judge.as_ref().and_then(|_| config.judge().ok());
            let (id, family, agent) = (id.clone(), defaults.name.clone(), agent.clone());
            let uses_user = talks_to_user(&settings, &agent)?;
            let user_model = uses_user.then(|| config.user().ok()).flatten();
            Ok(TaskConfig {
                id,
                uses_model,
                family,
                settings,
                agent,
                task,
                judge,
                later_steps,
                uses_user,
                user_model,
            })
        };
    let mut later_steps = Vec::new();
    for (mut settings, task) in task.take_later_steps() {
        if let Some(template) = &template {
            settings.prompt = template::render(template, &settings.metadata)?;
        }
        later_steps.push(Arc::new(finish(settings, task, Vec::new())?));
    }
    finish(settings, task, later_steps)
}

/// Checks that a task, or one step of it, is complete, and that the agent can take it.
fn check_task(settings: &TaskSettings, task: &dyn Task, agent: &AgentSetup) -> Result<(), Invalid> {
    if settings.prompt.0.is_empty() {
        return Err(Invalid::new("prompt", "the prompt is missing or blank"));
    }
    if settings.components.gate.is_some() && task.workspace().is_none() {
        return Err(Invalid::new(
            "gate",
            "a gate is a program, and this task has no workspace to run it in",
        ));
    }
    if agent.agent.needs_solution() && !task.has_solution() {
        return Err(Invalid::new(
            "solution",
            format!("the task has no solution, and the `{}` agent needs one", agent.name),
        ));
    }
    if let Some(feature) = settings.extensions.features().find(|it| !agent.agent.supports(*it)) {
        let (feature, name) = (feature.description(), &agent.name);
        let problem = format!("the task has {feature}, which the `{name}` agent can't use");
        return Err(Invalid::new("", format!("{problem}; choose another with --agent")));
    }
    let Some(step) = &settings.step else { return Ok(()) };
    if agent.is_caller {
        let problem =
            "the task has steps, which sessions and /v1/grade don't support; use /v1/rollouts";
        return Err(Invalid::new("", problem));
    }
    if step.resumes && !step.is_last && !agent.agent.can_resume() {
        let problem =
            format!("the `{}` agent can't continue its conversation in the next step", agent.name);
        return Err(Invalid::new("resume_trajectory", problem));
    }
    Ok(())
}

/// An agent with no model, such as `oracle`, does without the task's user.
fn talks_to_user(settings: &TaskSettings, agent: &AgentSetup) -> Result<bool, Invalid> {
    let Some(user) = &settings.user else { return Ok(false) };
    if user.prompt.trim().is_empty() {
        return Err(Invalid::new("user.prompt", "the prompt is missing or blank"));
    }
    if agent.is_caller && agent.agent.talks_to_user() {
        return Err(Invalid::new("user", "a session can't talk to a user; use /v1/rollouts"));
    }
    if agent.agent.uses_model() && !agent.agent.talks_to_user() {
        let problem = format!("the `{}` agent can't talk to a user; use `react`", agent.name);
        return Err(Invalid::new("user", problem));
    }
    Ok(agent.agent.talks_to_user())
}

/// The dotted keys of the defaults that `layer` sets to a different value.
fn overridden(defaults: &Mapping, layer: &Mapping) -> Vec<String> {
    let mut keys = Vec::new();
    for (key, default) in defaults {
        match (default, find_key(layer, key)) {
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
