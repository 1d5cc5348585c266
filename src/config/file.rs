//! The config file, with the command line laid over it.

use super::defaults::{Defaults, Typed};
use super::options::{DataOptions, JudgeOptions, PoolOptions, RunOptions, run_keys};
use super::origin::Origin;
use super::{AgentSetup, Registries, spellings};
use crate::base::merge::{leaves, merge};
use crate::base::typed::{self, Invalid, Mapping};
use crate::base::yaml;
use crate::judge::Judge;
use crate::model::Endpoint;
use crate::sandbox::SandboxConfig;
use crate::task::DEFAULT_FAMILY;
use anyhow::{Context, Result, anyhow, bail};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

/// What the command line says.
#[derive(Default)]
pub struct Flags {
    /// Empty for a config with no settings.
    pub config: PathBuf,
    /// Each is `KEY=VALUE`.
    pub sets: Vec<String>,
    pub data: DataOptions,
    pub pool: PoolOptions,
    pub run: RunOptions,
    pub judge: JudgeOptions,
}

pub struct Config {
    pub data: DataOptions,
    pub pool: PoolOptions,
    pub run: RunOptions,
    judge_options: JudgeOptions,
    /// Or why there is none, which matters only if a task needs it.
    judge: OnceLock<Result<Arc<Judge>, String>>,
    pub registries: Registries,
    pub(super) origin: Origin,
    /// An entry's fault matters only once a row uses it.
    pub(super) families: Vec<(Defaults, Result<Typed, Invalid>)>,
}

/// One family's defaults, with no row laid over them.
pub struct Entry<'a> {
    pub family: &'a str,
    pub sandbox: &'a SandboxConfig,
    pub agent: &'a AgentSetup,
    pub names_an_endpoint: bool,
}

/// Takes one group of options out of the `run:` block, and lays its flags over them.
fn take_options<T: Serialize + DeserializeOwned>(
    block: &mut Mapping,
    flags: &T,
) -> Result<T, Invalid> {
    let mut group: Mapping =
        typed::keys_of::<T>().iter().filter_map(|key| block.shift_remove_entry(*key)).collect();
    let mut given: Mapping = typed::parse(
        serde_json::to_value(flags).map_err(|error| Invalid::new("", error.to_string()))?,
    )?;
    given.retain(|_, value| ![Value::Null, json!(false), json!([])].contains(value));
    merge(&mut group, given);
    typed::parse(group)
}

/// The file's `run:` block, and each entry with its key.
fn split(file: Value) -> Result<(Mapping, Vec<(String, Mapping)>), Invalid> {
    let numbered = |list: Vec<Mapping>, key: &str| {
        list.into_iter()
            .enumerate()
            .map(|(index, entry)| (format!("{key}[{index}]"), entry))
            .collect()
    };
    let mut top = match file {
        Value::Array(_) => return Ok((Mapping::new(), numbered(typed::parse(file)?, ""))),
        Value::Null => Mapping::new(),
        _ => typed::parse(file)?,
    };
    let run = typed::take(&mut top, "run")?.unwrap_or_default();
    match (typed::take(&mut top, "tasks")?, top.keys().next()) {
        (Some(_), Some(key)) => {
            Err(Invalid::new(key, "only `run` may stand beside `tasks`; move it into each entry"))
        }
        (Some(list), None) => Ok((run, numbered(list, "tasks"))),
        (None, _) => {
            top.entry("name").or_insert(DEFAULT_FAMILY.into());
            Ok((run, vec![(String::new(), top)]))
        }
    }
}

fn read_entry(
    place: &str,
    mut entry: Mapping,
    origin: &Origin,
    registries: &Registries,
) -> Result<Defaults, Invalid> {
    if typed::peek(&entry, "run").is_some() {
        return Err(Invalid::new("run", "it is for the whole file; put it beside `tasks:`"));
    }
    spellings::normalise(&mut entry)?;
    let dir = origin.path.parent().unwrap_or(Path::new(""));
    let agent = spellings::agent_name(&entry).and_then(|name| registries.agents.get(name).ok());
    if let Some((agent, block)) = agent.zip(entry.get_mut("agent")) {
        agent.resolve_paths(block, &std::path::absolute(dir.join(".")).unwrap_or_default());
    }
    let mut values = Mapping::new();
    [entry]
        .into_iter()
        .chain(origin.sets.iter().cloned())
        .for_each(|layer| spellings::lay(&mut values, layer));
    values.shift_remove("run");
    crate::image::Dockerfile::load(&mut values, dir)?;
    let name = typed::take(&mut values, "name")?;
    Defaults::new(
        name.ok_or_else(|| Invalid::new("", "the entry needs a `name`: its task family"))?,
        place.into(),
        values,
    )
}

impl Config {
    pub fn load(flags: &Flags, registries: Registries) -> Result<Self> {
        let (text, file) = match flags.config.as_os_str().is_empty() {
            true => Default::default(),
            false => yaml::read(&flags.config)?,
        };
        let origin = Origin::new(flags.config.clone(), text, &flags.sets)?;
        let (written, entries) = split(file).map_err(|invalid| origin.blame("", &invalid))?;
        let (data, pool, run, judge_options) = read_options(written, flags, &origin.sets)
            .map_err(|invalid| origin.blame("", &invalid.under("run")))?;
        if let Some(name) = &data.agent {
            registries.agents.get(name).context("--agent")?;
        }

        let mut families: Vec<(Defaults, _)> = Vec::new();
        for (place, entry) in entries {
            let mut defaults = read_entry(&place, entry, &origin, &registries)
                .map_err(|invalid| origin.blame(&place, &invalid))?;
            if families.iter().any(|(other, _)| other.name == defaults.name) {
                return Err(origin.blame(
                    &place,
                    &Invalid::new("name", format!("`{}` has two entries", defaults.name)),
                ));
            }
            let typed =
                defaults.typed(&registries, &data, flags.config.parent().unwrap_or(Path::new("")));
            families.push((defaults, typed));
        }
        match families.as_slice() {
            [] => bail!("{}: the list of tasks is empty", flags.config.display()),
            [(only, Err(invalid))] => return Err(origin.blame(&only.place, invalid)),
            _ => {}
        }
        Ok(Self {
            data,
            pool,
            run,
            judge_options,
            judge: OnceLock::new(),
            registries,
            origin,
            families,
        })
    }

    pub fn path(&self) -> &Path {
        &self.origin.path
    }

    /// It refuses a bad entry even if no row would use it.
    pub fn entries(&self) -> Result<Vec<Entry<'_>>> {
        let entries = self.families.iter().map(|(defaults, typed)| {
            let typed = typed.as_ref().map_err(|it| self.origin.blame(&defaults.place, it))?;
            Ok(Entry {
                family: &defaults.name,
                sandbox: &typed.sandbox,
                agent: &typed.agent,
                names_an_endpoint: defaults.names_an_endpoint(&self.run),
            })
        });
        entries.collect()
    }

    /// Where run directories go.
    pub fn log_dir(&self) -> &Path {
        self.families
            .iter()
            .find_map(|(defaults, _)| defaults.log_dir.as_deref())
            .unwrap_or(Path::new("runs"))
    }

    pub fn endpoint(&self, family: &str) -> Result<Endpoint> {
        let entry = self.families.iter().find(|(defaults, _)| defaults.name == family);
        entry.context("the family has no entry")?.0.endpoint(&self.run)
    }

    pub fn names_a_judge(&self) -> bool {
        self.judge_options.judge_base_url.is_some() || self.judge_options.judge_model.is_some()
    }

    pub fn judge(&self) -> Result<Arc<Judge>> {
        let judge = self.judge.get_or_init(|| {
            self.judge_options.open().map(Arc::new).map_err(|error| format!("{error:#}"))
        });
        judge.clone().map_err(|why| anyhow!(why))
    }

    /// The assignments of `--set` that hold no secret, to repeat in a later command.
    pub fn public_sets(&self) -> Vec<String> {
        let is_secret = |part: &str| {
            matches!(part, "env" | "env_vars" | "extra_env" | "headers" | "api_key" | "base_url")
        };
        let leaves = self
            .origin
            .sets
            .iter()
            .flat_map(leaves)
            .filter(|(key, _)| !key.starts_with("run.") && !key.split('.').any(is_secret));
        let public = leaves.filter(|(_, value)| !value.to_string().split('"').any(is_secret));
        public.map(|(key, value)| format!("{key}={value}")).collect()
    }

    /// All that can change a reward, and no secret. A run is resumed only if this is the same.
    pub fn settings(&self) -> Value {
        let mut settings = json!({"agent": self.data.agent, "no_network": self.data.no_network, "judge": self.judge_options.judge_model});
        for (defaults, _) in &self.families {
            let entry = &mut settings["tasks"][&defaults.name];
            *entry = defaults.public_values();
            entry["model"] = json!(defaults.model_name(&self.run));
        }
        crate::base::merge::drop_nulls(&mut settings);
        settings.sort_all_objects();
        settings
    }
}

fn read_options(
    mut written: Mapping,
    flags: &Flags,
    sets: &[Mapping],
) -> Result<(DataOptions, PoolOptions, RunOptions, JudgeOptions), Invalid> {
    resolve_paths(&mut written, flags);
    let mut block = Mapping::new();
    merge(&mut block, written);
    for layer in sets.iter().filter_map(|set| set.get("run")) {
        merge(&mut block, typed::parse(layer.clone())?);
    }
    let options = (
        take_options(&mut block, &flags.data)?,
        take_options(&mut block, &flags.pool)?,
        take_options(&mut block, &flags.run)?,
        take_options(&mut block, &flags.judge)?,
    );
    block.keys().next().map_or(Ok(options), |key| Err(Invalid::unknown_key(key, run_keys())))
}

/// Paths under `run:` are relative to the file. A loader may be a program on the `PATH`, and its
/// dataset may be a name, so those two are paths only where such a file exists.
fn resolve_paths(written: &mut Mapping, flags: &Flags) {
    let dir = flags.config.parent().unwrap_or(Path::new(""));
    let has_loader = written.contains_key("loader") || flags.data.loader.is_some();
    for (key, value) in written {
        let Value::String(text) = value else { continue };
        let is_path = match key.as_str() {
            "out" | "attempt_dir" => true,
            "dataset" => text != "-" && (!has_loader || dir.join(&*text).exists()),
            "loader" => [&**text, text.split([':', ' ']).next().unwrap_or_default()]
                .iter()
                .any(|file| dir.join(file).is_file()),
            _ => false,
        };
        if is_path {
            *text = dir.join(&*text).display().to_string();
        }
    }
}
