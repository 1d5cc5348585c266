//! The config's text and the `--set` layers, kept to locate invalid settings.

use super::aliases;
use crate::base::merge::leaves;
use crate::base::typed::{self, Invalid, Mapping};
use crate::base::yaml;
use anyhow::{Context, Result, anyhow, ensure};
use serde_json::json;
use std::path::PathBuf;

pub(super) struct Origin {
    pub path: PathBuf,
    text: String,
    /// The layers of `--set`, in order.
    pub sets: Vec<Mapping>,
}

impl Origin {
    /// Each of `sets` is `KEY=VALUE`.
    pub fn new(path: PathBuf, text: String, sets: &[String]) -> Result<Self> {
        let read = |set: &String| {
            read_set(set).with_context(|| format!("--set {}", set.split('=').next().unwrap_or(set)))
        };
        Ok(Self { path, text, sets: sets.iter().map(read).collect::<Result<_>>()? })
    }

    /// Prefixes an error with its source: `--set`, or the file and line. `key_path` is the key of
    /// the mapping that contains the error.
    pub fn locate_error(&self, key_path: &str, invalid: &Invalid) -> anyhow::Error {
        let is_set = |(key, _): &(String, _)| {
            !invalid.key.is_empty() && format!("{key}.").starts_with(&format!("{}.", invalid.key))
        };
        if self.sets.iter().flat_map(leaves).any(|leaf| is_set(&leaf)) {
            return anyhow!("--set {invalid}");
        }
        let line = yaml::line_of(&self.text, &format!("{key_path}.{}", invalid.key));
        anyhow!(
            "{}{}: {invalid}",
            self.path.display(),
            line.map(|line| format!(":{line}")).unwrap_or_default()
        )
    }
}

fn read_set(assignment: &str) -> Result<Mapping> {
    let (key, text) = assignment.split_once('=').context("expected KEY=VALUE")?;
    let parts: Vec<_> = key.trim().split('.').collect();
    ensure!(!parts.contains(&"") && parts.len() <= 32, "the key has an empty part, or too many");
    let value = if text.is_empty() { "".into() } else { yaml::parse(text)? };
    let mut layer =
        typed::parse(parts.iter().rev().fold(value, |inner, part| json!({*part: inner})))?;
    aliases::normalise(&mut layer)?;
    Ok(layer)
}
