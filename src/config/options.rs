//! The operator's options. Each is both a key under `run:` and a flag, and the flag takes
//! precedence.

use crate::base::cores;
use crate::base::outcome::ErrorKind;
use crate::base::typed::{self, AtLeast, Count, Mapping, OneOrMany};
use crate::judge::Judge;
use crate::model::AuxiliaryModel;
use crate::model::{Amount, Endpoint};
use anyhow::Context;
use clap::Args;
use secrecy::SecretString;
use serde::{Deserialize, Deserializer, Serialize};
use std::path::PathBuf;
use std::str::FromStr;
use std::time::Duration;

fn one_or_many<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<String>, D::Error> {
    OneOrMany::deserialize(deserializer).map(|list| list.0)
}

// Options that select the tasks.
#[derive(Debug, Clone, Default, Args, Serialize, Deserialize, schemars::JsonSchema)]
#[serde(default, deny_unknown_fields)]
#[command(next_help_heading = "Tasks")]
pub struct DataOptions {
    /// A JSONL, JSON, CSV or Parquet file, a glob of them, a directory of tasks, - for stdin, a git
    /// repository as `URL[@REF][#PATH]`, or `NAME@VERSION` in --registry
    #[arg(long, value_name = "PATH")]
    pub dataset: Option<PathBuf>,
    /// A registry.json of named datasets, or the git repository that has one
    #[arg(long, value_name = "FILE_OR_URL")]
    pub registry: Option<String>,
    /// Read the dataset with a custom loader: FILE.py[:FUNCTION], or a program that prints JSONL
    #[arg(long, value_name = "LOADER")]
    pub loader: Option<String>,
    /// Options for the loader, as a YAML mapping such as '{split: test}'
    #[arg(long, value_name = "MAPPING", value_parser = mapping)]
    pub loader_kwargs: Option<Mapping>,
    /// Include only the tasks whose id matches; may be repeated
    #[arg(long, value_name = "GLOB")]
    #[serde(deserialize_with = "one_or_many")]
    #[schemars(with = "OneOrMany<String>")]
    pub task: Vec<String>,
    /// Exclude the tasks whose id matches; may be repeated
    #[arg(long, value_name = "GLOB")]
    #[serde(deserialize_with = "one_or_many")]
    #[schemars(with = "OneOrMany<String>")]
    pub exclude: Vec<String>,
    /// Shuffle the tasks with this seed
    #[arg(long, value_name = "SEED")]
    pub shuffle: Option<u64>,
    /// Use only the first N selected tasks
    #[arg(long, value_name = "N")]
    pub limit: Option<Count>,
    /// Use only shard I of N, counting from 0; each selected task is in exactly one shard
    #[arg(long, value_name = "I/N")]
    pub shard: Option<Shard>,
    /// Skip invalid rows with a warning instead of rejecting the dataset
    #[arg(long)]
    pub skip_invalid: bool,
    /// The agent for every task, such as `react`, `oracle` or `noop`
    #[arg(long, value_name = "NAME")]
    pub agent: Option<String>,
    /// Disable networking in every sandbox, even if its task requests it
    #[arg(long)]
    pub no_network: bool,
}

#[derive(Debug, Clone, Copy, Serialize, Deserialize, schemars::JsonSchema)]
#[serde(try_from = "String", into = "String")]
pub struct Shard {
    pub index: u64,
    pub count: u64,
}

impl FromStr for Shard {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let number = |text: &str| text.trim().parse().ok();
        match text.split_once('/').and_then(|(index, count)| number(index).zip(number(count))) {
            Some((index, count)) if index < count => Ok(Self { index, count }),
            _ => Err("expected I/N with I from 0 to N - 1: four shards are 0/4, 1/4, 2/4 and 3/4"),
        }
    }
}

impl TryFrom<String> for Shard {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        text.parse()
    }
}

impl From<Shard> for String {
    fn from(shard: Shard) -> Self {
        format!("{}/{}", shard.index, shard.count)
    }
}

// Concurrency limits.
#[derive(Debug, Clone, Default, Args, Serialize, Deserialize, schemars::JsonSchema)]
#[serde(default, deny_unknown_fields)]
#[command(next_help_heading = "Capacity")]
pub struct PoolOptions {
    /// Maximum number of concurrent episodes [default: 8]
    #[arg(long, value_name = "N")]
    pub concurrency: Option<Count>,
    /// Maximum number of concurrent graders [default: the number of cores]
    #[arg(long, value_name = "N")]
    pub grading_concurrency: Option<Count>,
    /// Maximum number of sandboxes starting at once [default: twice the cores, from 4 to 32]
    #[arg(long, value_name = "N")]
    pub start_concurrency: Option<Count>,
    /// Extra sandboxes beyond the concurrency, for starting ahead or stopping [default: 2]
    #[arg(long, value_name = "N")]
    pub spare_sandboxes: Option<AtLeast<0>>,
    /// Where the `local` provider creates its directories [default: the temporary directory]
    #[arg(long, value_name = "DIR")]
    pub attempt_dir: Option<PathBuf>,
}

impl PoolOptions {
    pub fn concurrency(&self) -> usize {
        self.concurrency.map_or(8, Count::get)
    }

    pub fn grading_concurrency(&self) -> usize {
        self.grading_concurrency.map_or_else(cores, Count::get)
    }

    pub fn start_concurrency(&self) -> usize {
        self.start_concurrency.map_or_else(|| (2 * cores()).clamp(4, 32), Count::get)
    }

    /// The maximum number of sandboxes that exist at once.
    pub fn size(&self) -> usize {
        self.concurrency() + self.spare_sandboxes.map_or(2, AtLeast::get)
    }
}

#[derive(Debug, Clone, Default, Args, Serialize, Deserialize, schemars::JsonSchema)]
#[serde(default, deny_unknown_fields)]
#[command(next_help_heading = "The run")]
pub struct RunOptions {
    /// The run directory; an existing run is resumed [default: a new one under `log_dir`]
    #[arg(long, value_name = "DIR")]
    pub out: Option<PathBuf>,
    /// Number of episodes per task [default: 1]
    #[arg(long, value_name = "N")]
    pub samples: Option<Count>,
    /// An OpenAI-compatible endpoint, such as http://localhost:8000/v1 [default: OPENAI_BASE_URL]
    #[arg(long, value_name = "URL")]
    pub base_url: Option<String>,
    /// The model's name at that endpoint
    #[arg(long, value_name = "NAME")]
    pub model: Option<String>,
    /// The environment variable that holds the API key [default: OPENAI_API_KEY]
    #[arg(long, value_name = "VARIABLE")]
    pub api_key_env: Option<String>,
    /// Maximum number of retries for an episode that ends in an error [default: 2]
    #[arg(long, value_name = "N")]
    pub retries: Option<AtLeast<0>>,
    /// How long to pause during an outage before stopping the run [default: 3600]
    #[arg(long, value_name = "SECONDS")]
    pub max_pause: Option<AtLeast<0>>,
    /// Start no more episodes once the run has cost this much, at `agent.model.price`
    #[arg(long, value_name = "AMOUNT")]
    pub max_cost: Option<Amount>,
    /// On a resume, rerun the episodes whose task, settings, agent files or image changed
    #[arg(long)]
    pub rerun_changed: bool,
    /// Exit with 3 only if more episodes than this end in errors [default: 0]
    #[arg(long, value_name = "N")]
    pub max_errors: Option<AtLeast<0>>,
    /// Exit with 1 if the mean reward is below this
    #[arg(long, value_name = "REWARD", allow_negative_numbers = true, value_parser = finite)]
    pub min_reward: Option<f64>,
    /// Keep the sandbox of the one episode until Ctrl-C, and print how to enter it
    #[arg(long)]
    pub hold: bool,
}

impl RunOptions {
    /// The number of retries. `--hold` disables them, to keep the failed attempt's sandbox.
    pub fn retries(&self) -> usize {
        if self.hold { 0 } else { self.retries.map_or(2, AtLeast::get) }
    }

    pub fn max_pause(&self) -> Duration {
        Duration::from_secs(self.max_pause.map_or(3600, |seconds| seconds.0.into()))
    }
}

// The model judge, for tasks that have a `judge`.
#[derive(Debug, Clone, Default, Args, Serialize, Deserialize, schemars::JsonSchema)]
#[serde(default, deny_unknown_fields)]
#[command(next_help_heading = "The judge")]
pub struct JudgeOptions {
    /// The judge's OpenAI-compatible endpoint
    #[arg(long, value_name = "URL")]
    pub judge_base_url: Option<String>,
    /// The judge's name at that endpoint
    #[arg(long, value_name = "NAME")]
    pub judge_model: Option<String>,
    /// The environment variable that holds the judge's API key [default: JUDGE_API_KEY]
    #[arg(long, value_name = "VARIABLE")]
    pub judge_api_key_env: Option<String>,
    /// Timeout for one request to the judge [default: 60]
    #[arg(long, value_name = "SECONDS")]
    pub judge_timeout: Option<Count>,
    /// Maximum number of concurrent judge requests, across all episodes [default: 8]
    #[arg(long, value_name = "N")]
    pub judge_concurrency: Option<Count>,
}

impl JudgeOptions {
    pub(super) fn open(&self) -> anyhow::Result<Judge> {
        let model = open_auxiliary(
            ErrorKind::Judge,
            self.judge_base_url.as_deref().zip(self.judge_model.as_deref()),
            self.judge_api_key_env.as_deref(),
            self.judge_timeout.map_or(60, |seconds| seconds.0),
        )?;
        Ok(Judge::new(model, self.judge_concurrency.map_or(8, Count::get)))
    }
}

// The simulated user, for tasks that have a `user`.
#[derive(Debug, Clone, Default, Args, Serialize, Deserialize, schemars::JsonSchema)]
#[serde(default, deny_unknown_fields)]
#[command(next_help_heading = "The simulated user")]
pub struct UserOptions {
    /// The simulated user's OpenAI-compatible endpoint
    #[arg(long, value_name = "URL")]
    pub user_base_url: Option<String>,
    /// The name of the user's model at that endpoint
    #[arg(long, value_name = "NAME")]
    pub user_model: Option<String>,
    /// The environment variable that holds the user's API key [default: USER_API_KEY]
    #[arg(long, value_name = "VARIABLE")]
    pub user_api_key_env: Option<String>,
    /// Timeout for one request to the user's model [default: 120]
    #[arg(long, value_name = "SECONDS")]
    pub user_timeout: Option<Count>,
}

impl UserOptions {
    pub(super) fn open(&self) -> anyhow::Result<AuxiliaryModel> {
        open_auxiliary(
            ErrorKind::User,
            self.user_base_url.as_deref().zip(self.user_model.as_deref()),
            self.user_api_key_env.as_deref(),
            self.user_timeout.map_or(120, |seconds| seconds.0),
        )
    }
}

/// `kind` names the task's key and the flags. `named` is the base URL and the model's name.
fn open_auxiliary(
    kind: ErrorKind,
    named: Option<(&str, &str)>,
    key_variable: Option<&str>,
    timeout_seconds: u32,
) -> anyhow::Result<AuxiliaryModel> {
    let (base_url, model) = named.with_context(|| {
        format!("a task has a `{kind}`: give --{kind}-base-url and --{kind}-model")
    })?;
    let default_variable = format!("{kind}_API_KEY").to_uppercase();
    let key = read_key(key_variable, &default_variable, &format!("--{kind}-api-key-env"))?;
    let endpoint = Endpoint::new(base_url, model, key).with_context(|| format!("the {kind}"))?;
    Ok(AuxiliaryModel::new(kind, endpoint, Duration::from_secs(timeout_seconds.into())))
}

/// Reads an API key from the `named` environment variable, which must be set, or else from the
/// `default` one, which need not be.
pub(super) fn read_key(
    named: Option<&str>,
    default: &str,
    flag: &str,
) -> anyhow::Result<Option<SecretString>> {
    let key = std::env::var(named.unwrap_or(default)).ok().filter(|key| !key.is_empty());
    // The message omits the name, in case the user passed the key itself.
    anyhow::ensure!(
        key.is_some() || named.is_none(),
        "the environment variable that {flag} names is not set"
    );
    Ok(key.map(SecretString::from))
}

fn mapping(text: &str) -> anyhow::Result<Mapping> {
    Ok(typed::parse(crate::base::yaml::parse(text)?)?)
}

pub fn finite(text: &str) -> Result<f64, &'static str> {
    text.parse().ok().filter(|number: &f64| number.is_finite()).ok_or("expected a number")
}

pub(super) fn run_keys() -> impl Iterator<Item = &'static str> {
    let groups = [
        typed::keys_of::<DataOptions>(),
        typed::keys_of::<PoolOptions>(),
        typed::keys_of::<RunOptions>(),
        typed::keys_of::<JudgeOptions>(),
        typed::keys_of::<UserOptions>(),
    ];
    groups.into_iter().flatten().copied()
}
