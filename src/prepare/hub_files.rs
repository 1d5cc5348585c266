//! Selects the files of one configuration and split from a Hub dataset's listing.

use crate::base::text;
use crate::base::typed::{self, OneOrMany};
use anyhow::{Context, Result, bail};
use globset::GlobBuilder;
use serde::Deserialize;
use serde_json::Value;
use std::collections::BTreeMap;

/// In order of preference.
pub const FORMATS: [&str; 5] = [".parquet", ".jsonl", ".jsonl.gz", ".json", ".csv"];

#[derive(Deserialize)]
pub struct Listing {
    pub sha: String,
    siblings: Vec<Sibling>,
    /// The front matter of the dataset's README.
    #[serde(default, rename = "cardData")]
    card: Value,
}

#[derive(Deserialize)]
struct Sibling {
    rfilename: String,
}

#[derive(Deserialize)]
struct Configuration {
    config_name: String,
    #[serde(default)]
    default: bool,
    data_dir: Option<String>,
    #[serde(default)]
    data_files: OneOrMany<DataFiles>,
}

#[derive(Deserialize)]
#[serde(untagged)]
enum DataFiles {
    /// A pattern with no split belongs to `train`.
    Pattern(String),
    Split {
        split: String,
        path: OneOrMany<String>,
    },
}

/// Returns the part of `path` before the split's name, which identifies the configuration. By the
/// Hub's convention, a split's name is a directory or the start of a file name.
fn prefix_before_split<'a>(path: &'a str, split: &str) -> Option<&'a str> {
    let mut start = 0;
    for part in path.split('/') {
        let rest = part.strip_prefix(split);
        if rest.is_some_and(|rest| rest.is_empty() || rest.starts_with(['-', '.'])) {
            return Some(path[..start].trim_end_matches('/'));
        }
        start += part.len() + 1;
    }
    None
}

fn in_best_format(mut paths: Vec<&str>) -> Option<(&'static str, Vec<&str>)> {
    let format = FORMATS.into_iter().find(|it| paths.iter().any(|path| path.ends_with(it)))?;
    paths.retain(|path| path.ends_with(format));
    paths.sort();
    Some((format, paths))
}

fn choose<T>(mut options: BTreeMap<&str, T>, subset: Option<&str>) -> Result<T> {
    let names = text::one_line(&options.keys().copied().collect::<Vec<_>>().join(", "));
    let only = options.keys().next().copied().filter(|_| options.len() == 1);
    let Some(name) = subset.or(only) else {
        bail!("the dataset has several configurations; set --subset to one of: {names}");
    };
    options.remove(name).with_context(|| {
        format!("the dataset has no configuration `{name}`; set --subset to one of: {names}")
    })
}

impl Configuration {
    fn files<'a>(&self, all: Vec<&'a str>, wanted: &str) -> Result<Vec<&'a str>> {
        let dir = self.data_dir.as_deref().unwrap_or_default().trim_matches('/');
        let dir = if dir.is_empty() { String::new() } else { format!("{dir}/") };
        let mut globs = Vec::new();
        for files in &self.data_files.0 {
            let patterns = match files {
                DataFiles::Pattern(pattern) if wanted == "train" => std::slice::from_ref(pattern),
                DataFiles::Split { split, path } if split == wanted => &path.0,
                _ => continue,
            };
            for pattern in patterns {
                let pattern = pattern.trim_start_matches("./");
                globs.push(
                    GlobBuilder::new(pattern).literal_separator(true).build()?.compile_matcher(),
                );
            }
        }
        let is_wanted = |path: &str| {
            if self.data_files.0.is_empty() {
                return prefix_before_split(path, wanted).is_some();
            }
            globs.iter().any(|glob| glob.is_match(path))
        };
        Ok(all.into_iter().filter(|path| path.strip_prefix(&dir).is_some_and(is_wanted)).collect())
    }
}

impl Listing {
    /// Returns the files' format and their sorted paths.
    pub fn select(&self, subset: Option<&str>, split: &str) -> Result<(&'static str, Vec<&str>)> {
        let all: Vec<_> = self.siblings.iter().map(|file| file.rfilename.as_str()).collect();
        let names = text::one_line(&text::excerpt(&all.join(", "), 500));
        let no_split = || {
            format!("the dataset has no split `{split}`; pick a --split from its files: {names}")
        };
        let declared: Vec<Configuration> =
            typed::parse(self.card["configs"].clone()).unwrap_or_default();
        if !declared.is_empty() {
            let marked = declared.iter().find(|it| it.default);
            let default = marked.or(declared.iter().find(|it| it.config_name == "default"));
            let by_name = declared.iter().map(|it| (it.config_name.as_str(), it)).collect();
            let chosen = choose(by_name, subset.or(default.map(|it| it.config_name.as_str())))?;
            return in_best_format(chosen.files(all, split)?).with_context(no_split);
        }
        let mut by_prefix = BTreeMap::<_, Vec<_>>::new();
        for path in all.into_iter().filter(|path| FORMATS.iter().any(|it| path.ends_with(it))) {
            if let Some(prefix) = prefix_before_split(path, split) {
                by_prefix
                    .entry(if prefix.is_empty() { "." } else { prefix })
                    .or_default()
                    .push(path);
            }
        }
        if by_prefix.is_empty() {
            bail!(no_split());
        }
        in_best_format(choose(by_prefix, subset)?).with_context(no_split)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use serde_json::json;

    fn select(configs: Value, subset: Option<&str>) -> Result<String, String> {
        let files = ["data/test-0.parquet", "data/dev-0.parquet", "hard/test-0.parquet"];
        let siblings = files.map(|name| json!({"rfilename": name}));
        let listing = json!({"sha": "0", "siblings": siblings, "cardData": {"configs": configs}});
        let listing: Listing = serde_json::from_value(listing).unwrap();
        listing
            .select(subset, "test")
            .map(|(_, paths)| paths.join(" "))
            .map_err(|it| it.to_string())
    }

    fn declared() -> Value {
        json!([
            {"config_name": "default", "data_files": [{"split": "test", "path": "data/test-*"}]},
            {"config_name": "Hard", "data_dir": "hard"},
        ])
    }

    #[test]
    fn the_default_configuration_is_selected_without_subset() {
        assert_eq!(select(declared(), None).unwrap(), "data/test-0.parquet");
    }

    #[test]
    fn subset_selects_a_declared_configuration() {
        assert_eq!(select(declared(), Some("Hard")).unwrap(), "hard/test-0.parquet");
    }

    #[test]
    fn an_unknown_subset_is_rejected() {
        assert!(select(declared(), Some("easy")).unwrap_err().ends_with("one of: Hard, default"));
    }

    #[test]
    fn undeclared_configurations_are_never_merged() {
        assert!(select(Value::Null, None).unwrap_err().ends_with("--subset to one of: data, hard"));
        assert_eq!(select(Value::Null, Some("hard")).unwrap(), "hard/test-0.parquet");
    }
}
