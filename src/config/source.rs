//! Opens the dataset that a config names.

use super::file::Config;
use crate::dataset::{self, Column, Loader, Rows};
use anyhow::{Context, Result};

/// Keys whose values are text, however much they look like JSON.
const TEXT_KEYS: [&str; 5] = ["name", "answer", "ground_truth", "pattern", "log_dir"];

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
}
