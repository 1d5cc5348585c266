//! Opens the dataset that a config names.

use super::file::Config;
use crate::dataset::{self, Loader, Rows};
use anyhow::{Context, Result};

/// Keys whose values are text, however much they look like JSON.
const TEXT_KEYS: [&str; 4] = ["name", "answer", "pattern", "log_dir"];

impl Config {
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
            .flat_map(|(_, typed)| typed)
            .flat_map(|typed| typed.keys.iter().copied());
        let json_columns = settings
            .filter(|key| !TEXT_KEYS.contains(key))
            .chain(super::row::NESTING_KEYS)
            .collect();
        dataset::open_with(
            dataset
                .context("no dataset is named: give --dataset, or `run.dataset` in the config")?,
            json_columns,
        )
    }
}
