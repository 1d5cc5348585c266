//! The operator's options. Each is a key under `run:` and a flag, and the flag wins.

use crate::base::typed::{self, AtLeast, Count, Mapping, OneOrMany};
use clap::Args;
use serde::{Deserialize, Deserializer, Serialize};
use std::path::PathBuf;

fn one_or_many<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<String>, D::Error> {
    OneOrMany::deserialize(deserializer).map(|list| list.0)
}

// Which tasks there are.
#[derive(Debug, Clone, Default, Args, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[command(next_help_heading = "Tasks")]
pub struct DataOptions {
    /// A JSONL, JSON, CSV or Parquet file, a glob of them, a folder of tasks, or - for stdin
    #[arg(long, value_name = "PATH")]
    pub dataset: Option<PathBuf>,
    /// What reads the dataset instead: FILE.py[:FUNCTION], or a program that prints JSONL
    #[arg(long, value_name = "LOADER")]
    pub loader: Option<String>,
    /// Options for the loader, as a YAML mapping such as '{split: test}'
    #[arg(long, value_name = "MAPPING", value_parser = mapping)]
    pub loader_kwargs: Option<Mapping>,
    /// Only the tasks whose id matches; may be repeated
    #[arg(long, value_name = "GLOB")]
    #[serde(deserialize_with = "one_or_many")]
    pub task: Vec<String>,
    /// Not the tasks whose id matches; may be repeated
    #[arg(long, value_name = "GLOB")]
    #[serde(deserialize_with = "one_or_many")]
    pub exclude: Vec<String>,
    /// Take the tasks in the order that this seed gives
    #[arg(long, value_name = "SEED")]
    pub shuffle: Option<u64>,
    /// Only the first N of the chosen tasks
    #[arg(long, value_name = "N")]
    pub limit: Option<Count>,
    /// Leave out bad rows, with a warning, instead of refusing the dataset
    #[arg(long)]
    pub skip_invalid: bool,
    /// The agent for every task, such as `react`, `oracle` or `noop`
    #[arg(long, value_name = "NAME")]
    pub agent: Option<String>,
    /// Give no sandbox a network, whatever its task asks for
    #[arg(long)]
    pub no_network: bool,
}

// How much runs at once.
#[derive(Debug, Clone, Default, Args, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[command(next_help_heading = "Capacity")]
pub struct PoolOptions {
    /// Episodes at once [default: 8]
    #[arg(long, value_name = "N")]
    pub concurrency: Option<Count>,
    /// Graders at once [default: the number of cores]
    #[arg(long, value_name = "N")]
    pub grading_concurrency: Option<Count>,
    /// Sandboxes starting at once [default: twice the cores, from 4 to 32]
    #[arg(long, value_name = "N")]
    pub start_concurrency: Option<Count>,
    /// Sandboxes beyond the concurrency, starting ahead of need or stopping [default: 2]
    #[arg(long, value_name = "N")]
    pub spare_sandboxes: Option<AtLeast<0>>,
    /// Where the `local` provider makes its folders [default: the temporary folder]
    #[arg(long, value_name = "DIR")]
    pub attempt_dir: Option<PathBuf>,
}

impl PoolOptions {
    fn cores() -> usize {
        std::thread::available_parallelism().map_or(1, usize::from)
    }

    pub fn concurrency(&self) -> usize {
        self.concurrency.map_or(8, Count::get)
    }

    pub fn grading_concurrency(&self) -> usize {
        self.grading_concurrency.map_or_else(Self::cores, Count::get)
    }

    pub fn start_concurrency(&self) -> usize {
        self.start_concurrency.map_or_else(|| (2 * Self::cores()).clamp(4, 32), Count::get)
    }

    /// The most sandboxes that exist at once.
    pub fn size(&self) -> usize {
        self.concurrency() + self.spare_sandboxes.map_or(2, AtLeast::get)
    }
}

#[derive(Debug, Clone, Default, Args, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[command(next_help_heading = "The run")]
pub struct RunOptions {
    /// The run directory; one that exists is resumed [default: a new one under `log_dir`]
    #[arg(long, value_name = "DIR")]
    pub out: Option<PathBuf>,
    /// Episodes for each task [default: 1]
    #[arg(long, value_name = "N")]
    pub samples: Option<Count>,
    /// An OpenAI-compatible endpoint, such as http://localhost:8000/v1 [default: OPENAI_BASE_URL]
    #[arg(long, value_name = "URL")]
    pub base_url: Option<String>,
    /// The model's name at that endpoint
    #[arg(long, value_name = "NAME")]
    pub model: Option<String>,
    /// The variable that holds the endpoint's key [default: OPENAI_API_KEY]
    #[arg(long, value_name = "VARIABLE")]
    pub api_key_env: Option<String>,
    /// Exit with 3 only if more episodes than this end in errors [default: 0]
    #[arg(long, value_name = "N")]
    pub max_errors: Option<AtLeast<0>>,
    /// Exit with 1 if the mean reward is below this
    #[arg(long, value_name = "REWARD", allow_negative_numbers = true, value_parser = finite)]
    pub min_reward: Option<f64>,
}

fn mapping(text: &str) -> anyhow::Result<Mapping> {
    Ok(typed::parse(crate::base::yaml::parse(text)?)?)
}

fn finite(text: &str) -> Result<f64, &'static str> {
    text.parse().ok().filter(|number: &f64| number.is_finite()).ok_or("expected a number")
}
