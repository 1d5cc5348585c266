//! The config file, merged with the command line.

use super::defaults::{Defaults, ParsedDefaults};
use super::options::{DataOptions, JudgeOptions, PoolOptions, RunOptions, UserOptions, run_keys};
use super::origin::Origin;
use super::{AgentSetup, Registries, aliases};
use crate::base::merge::{leaves, merge};
use crate::base::typed::{self, Invalid, Mapping};
use crate::base::yaml;
use crate::dataset::{self, Column, Loader, Rows, remote};
use crate::judge::Judge;
use crate::model::AuxiliaryModel;
use crate::model::Endpoint;
use crate::sandbox::SandboxConfig;
use crate::task::DEFAULT_FAMILY;
use anyhow::{Context, Result, anyhow, bail};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

/// Keys whose CSV cells are always strings, even if they look like JSON.
const TEXT_KEYS: [&str; 5] = ["name", "answer", "ground_truth", "pattern", "log_dir"];

/// The command-line options that make up a config.
#[derive(Default)]
pub struct Flags {
    /// The path of the config file. Empty if there is none.
    pub config: PathBuf,
    /// The `--set` assignments, each `KEY=VALUE`.
    pub sets: Vec<String>,
    pub data: DataOptions,
    pub pool: PoolOptions,
    pub run: RunOptions,
    pub judge: JudgeOptions,
    pub user: UserOptions,
}

/// A model that is opened on first use, or the reason that it can't be. The error matters only if a
/// task needs the model.
type Opened<T> = OnceLock<Result<Arc<T>, String>>;

fn open_once<T>(cell: &Opened<T>, open: impl FnOnce() -> Result<T>) -> Result<Arc<T>> {
    let opened = cell.get_or_init(|| open().map(Arc::new).map_err(|error| format!("{error:#}")));
    opened.clone().map_err(|why| anyhow!(why))
}

pub struct Config {
    pub data: DataOptions,
    pub pool: PoolOptions,
    pub run: RunOptions,
    /// `URL@COMMIT` of each repository of a fetched dataset. `data.dataset` is then in the cache.
    pub dataset_commits: Vec<String>,
    judge_options: JudgeOptions,
    judge: Opened<Judge>,
    user_options: UserOptions,
    user: Opened<AuxiliaryModel>,
    pub registries: Registries,
    pub(super) origin: Origin,
    /// Each family's defaults. An error in an entry is reported only once a row uses it.
    pub(super) families: Vec<(Defaults, Result<ParsedDefaults, Invalid>)>,
}

/// One family's defaults, before any row is merged in.
pub struct FamilyDefaults<'a> {
    pub family: &'a str,
    pub sandbox: &'a SandboxConfig,
    pub agent: &'a AgentSetup,
    pub names_an_endpoint: bool,
}

/// Removes one group of options from the `run:` block, and merges its flags over them.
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

/// Splits the file into its `run:` block and its entries, each with its key.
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
        (Some(_), Some(key)) => Err(Invalid::new(
            key,
            "only `run` is allowed beside `tasks`; move this key into each entry",
        )),
        (Some(list), None) => Ok((run, numbered(list, "tasks"))),
        (None, _) => {
            top.entry("name").or_insert(DEFAULT_FAMILY.into());
            Ok((run, vec![(String::new(), top)]))
        }
    }
}

fn read_entry(
    key_path: &str,
    mut entry: Mapping,
    origin: &Origin,
    registries: &Registries,
) -> Result<Defaults, Invalid> {
    if typed::find_key(&entry, "run").is_some() {
        return Err(Invalid::new(
            "run",
            "this block applies to the whole file; put it beside `tasks:`",
        ));
    }
    aliases::normalise(&mut entry)?;
    let dir = origin.path.parent().unwrap_or(Path::new(""));
    let agent = aliases::agent_name(&entry).and_then(|name| registries.agents.get(name).ok());
    if let Some((agent, block)) = agent.zip(entry.get_mut("agent")) {
        agent.resolve_paths(block, &std::path::absolute(dir.join(".")).unwrap_or_default());
    }
    let mut values = Mapping::new();
    aliases::merge_layer(&mut values, entry, registries);
    for layer in &origin.sets {
        aliases::merge_layer(&mut values, layer.clone(), registries);
    }
    values.shift_remove("run");
    crate::image::Dockerfile::load(&mut values, dir)?;
    let name = typed::take(&mut values, "name")?;
    Defaults::new(
        name.ok_or_else(|| Invalid::new("", "the entry needs a `name`: its task family"))?,
        key_path.into(),
        values,
    )
}

impl Config {
    pub fn load(flags: &Flags, registries: Registries) -> Result<Self> {
        let (text, file) = if flags.config.as_os_str().is_empty() {
            (String::new(), Value::Null)
        } else {
            yaml::read(&flags.config)?
        };
        let origin = Origin::new(flags.config.clone(), text, &flags.sets)?;
        let (written, entries) =
            split(file).map_err(|invalid| origin.locate_error("", &invalid))?;
        let (mut data, pool, run, judge_options, user_options) =
            read_options(written, flags, &origin.sets)
                .map_err(|invalid| origin.locate_error("", &invalid.under("run")))?;
        if let Some(name) = &data.agent {
            registries.agents.get(name).context("--agent")?;
        }

        let mut families: Vec<(Defaults, _)> = Vec::new();
        for (key_path, entry) in entries {
            let mut defaults = read_entry(&key_path, entry, &origin, &registries)
                .map_err(|invalid| origin.locate_error(&key_path, &invalid))?;
            if families.iter().any(|(other, _)| other.name == defaults.name) {
                return Err(origin.locate_error(
                    &key_path,
                    &Invalid::new("name", format!("`{}` has two entries", defaults.name)),
                ));
            }
            let parsed =
                defaults.parse(&registries, &data, flags.config.parent().unwrap_or(Path::new("")));
            families.push((defaults, parsed));
        }
        match families.as_slice() {
            [] => bail!("{}: the list of tasks is empty", flags.config.display()),
            [(only, Err(invalid))] => return Err(origin.locate_error(&only.key_path, invalid)),
            _ => {}
        }
        let dataset_commits = fetch_dataset(&mut data)?;
        Ok(Self {
            dataset_commits,
            data,
            pool,
            run,
            judge_options,
            judge: OnceLock::new(),
            user_options,
            user: OnceLock::new(),
            registries,
            origin,
            families,
        })
    }

    pub fn path(&self) -> &Path {
        &self.origin.path
    }

    /// Lists every family's defaults. Fails on an invalid entry even if no row uses it.
    pub fn entries(&self) -> Result<Vec<FamilyDefaults<'_>>> {
        let entries = self.families.iter().map(|(defaults, parsed)| {
            let parsed =
                parsed.as_ref().map_err(|it| self.origin.locate_error(&defaults.key_path, it))?;
            Ok(FamilyDefaults {
                family: &defaults.name,
                sandbox: &parsed.sandbox,
                agent: &parsed.agent,
                names_an_endpoint: defaults.names_an_endpoint(&self.run),
            })
        });
        entries.collect()
    }

    /// Opens the dataset.
    pub fn rows(&self) -> Result<Rows> {
        let dataset = self.data.dataset.as_deref();
        if let Some(program) = &self.data.loader {
            return Loader {
                program,
                dataset,
                options: self.data.loader_kwargs.clone().unwrap_or_default(),
            }
            .rows();
        }
        let settings = self
            .families
            .iter()
            .flat_map(|(_, parsed)| parsed)
            .flat_map(|parsed| parsed.keys.iter().copied());
        let column = |name| Column {
            name,
            is_json: !TEXT_KEYS.contains(&name),
            may_be_number: name == "answer",
        };
        let known = settings.chain(super::row::NESTING_KEYS).map(column).collect();
        dataset::open_with(
            dataset
                .context("no dataset is named: give --dataset, or `run.dataset` in the config")?,
            known,
        )
    }

    /// The parent directory of new run directories.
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

    pub fn has_judge(&self) -> bool {
        self.judge_options.judge_base_url.is_some() || self.judge_options.judge_model.is_some()
    }

    pub fn judge(&self) -> Result<Arc<Judge>> {
        open_once(&self.judge, || self.judge_options.open())
    }

    /// The simulated user's model.
    pub fn user(&self) -> Result<Arc<AuxiliaryModel>> {
        open_once(&self.user, || self.user_options.open())
    }

    /// The `--set` assignments that hold no secret, so that a later command can repeat them.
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

    /// The settings that can change a reward, without secrets. A resume requires them to be
    /// unchanged.
    pub fn settings(&self) -> Value {
        let mut settings = json!({"agent": self.data.agent, "no_network": self.data.no_network, "judge": self.judge_options.judge_model, "user": self.user_options.user_model});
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

/// Replaces a remote dataset with its path in the cache, and returns its commits. A loader gets the
/// dataset as it was written.
fn fetch_dataset(data: &mut DataOptions) -> Result<Vec<String>> {
    match &data.dataset {
        Some(dataset) if data.loader.is_none() && remote::is_remote(dataset) => {
            let fetched = remote::fetch(dataset, data.registry.as_deref())?;
            data.dataset = Some(fetched.path);
            Ok(fetched.commits)
        }
        _ => Ok(Vec::new()),
    }
}

fn read_options(
    mut written: Mapping,
    flags: &Flags,
    sets: &[Mapping],
) -> Result<(DataOptions, PoolOptions, RunOptions, JudgeOptions, UserOptions), Invalid> {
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
        take_options(&mut block, &flags.user)?,
    );
    if let Some(key) = block.keys().next() {
        return Err(Invalid::unknown_key(key, run_keys()));
    }
    Ok(options)
}

/// Resolves the paths under `run:` against the config file's directory. A loader may be a program
/// on the `PATH`, and its dataset may be a name, so those two count as paths only if the file
/// exists.
fn resolve_paths(written: &mut Mapping, flags: &Flags) {
    let dir = flags.config.parent().unwrap_or(Path::new(""));
    let has_loader = written.contains_key("loader") || flags.data.loader.is_some();
    for (key, value) in written {
        let Value::String(text) = value else { continue };
        let is_path = match key.as_str() {
            "out" | "attempt_dir" => true,
            "dataset" if has_loader || remote::is_remote(text.as_ref()) => {
                dir.join(&*text).exists()
            }
            "dataset" => text != "-",
            "registry" => !remote::is_git_url(text),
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
