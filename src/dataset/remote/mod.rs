//! Datasets that the operator names by a git URL, or as `NAME@VERSION` in a registry.

mod address;
mod contents;
mod git;
mod registry;

pub use address::is_git_url;

use crate::base::text::{self, regex};
use address::{Address, without_credentials};
use anyhow::{Context, Result, ensure};
use git::Checkout;
use registry::Registry;
use std::collections::{BTreeMap, btree_map};
use std::path::{Path, PathBuf};

/// Where Harbor looks for a repository's tasks.
const TASKS_DIR: &str = "tasks";
const REGISTRY_FILE: &str = "registry.json";

pub struct Fetched {
    pub path: PathBuf,
    /// `URL@COMMIT` of each repository that was read.
    pub commits: Vec<String>,
}

/// Fetches each reference once, so that all of a dataset's tasks see the same commit.
struct Fetcher {
    cache: PathBuf,
    checkouts: BTreeMap<(String, String), Checkout>,
}

impl Fetcher {
    fn new(cache: PathBuf) -> Self {
        Self { cache, checkouts: BTreeMap::new() }
    }

    fn check_out(&mut self, url: &str, reference: &str) -> Result<PathBuf> {
        let checkout = match self.checkouts.entry((url.into(), reference.into())) {
            btree_map::Entry::Occupied(known) => known.into_mut(),
            btree_map::Entry::Vacant(unknown) => {
                let checkout = git::check_out(&self.cache.join("git"), url, reference)?;
                tracing::info!("using {}", text::one_line(&checkout.pinned));
                unknown.insert(checkout)
            }
        };
        Ok(checkout.dir.clone())
    }

    fn fetch_by_url(&mut self, address: &str) -> Result<PathBuf> {
        let Address { url, reference, path } = Address::parse(address)?;
        let root = self.check_out(url, reference)?;
        let default = if root.join(TASKS_DIR).is_dir() { TASKS_DIR } else { "" };
        contents::locate(&root, path.unwrap_or(default))
    }

    fn open_registry(&mut self, location: &str) -> Result<Registry> {
        if !is_git_url(location) {
            let file = Path::new(location).canonicalize().context("can't read the file")?;
            let root = file.parent().unwrap_or(&file).into();
            return Ok(Registry { file, root, is_local: true });
        }
        let Address { url, reference, path } = Address::parse(location)?;
        ensure!(
            !url.ends_with(".json"),
            "give the URL of its git repository, or download the file"
        );
        let root = self.check_out(url, reference)?;
        let file = contents::locate(&root, path.unwrap_or(REGISTRY_FILE))?;
        Ok(Registry { file, root, is_local: url.starts_with("file:") })
    }

    fn fetch_by_name(
        &mut self,
        name: &str,
        version: &str,
        registry: Option<&str>,
    ) -> Result<PathBuf> {
        let location = registry.context(
            "there is no such file; for NAME@VERSION, give --registry or `run.registry` in the config",
        )?;
        let fetched = self.open_registry(location).and_then(|it| it.fetch(name, version, self));
        fetched.with_context(|| format!("the registry {}", without_credentials(location)))
    }
}

/// Splits `NAME@VERSION`, unless a file has that name.
fn name_and_version(dataset: &Path) -> Option<(&str, &str)> {
    let pattern = regex!(r"^(\w[\w.-]*(?:/\w[\w.-]*)?)@([\w.+-]+)$");
    let (_, [name, version]) = pattern.captures(dataset.to_str()?)?.extract();
    (!dataset.exists()).then_some((name, version))
}

/// Whether a dataset must be fetched.
pub fn is_remote(dataset: &Path) -> bool {
    dataset.to_str().is_some_and(is_git_url) || name_and_version(dataset).is_some()
}

/// Brings a dataset for which `is_remote` holds into the cache.
pub fn fetch(dataset: &Path, registry: Option<&str>) -> Result<Fetched> {
    let cache = crate::base::user_dir("XDG_CACHE_HOME", ".cache")
        .context("there is no home directory for the dataset's cache; set XDG_CACHE_HOME")?;
    let mut fetcher = Fetcher::new(cache.join("datasets"));
    let written = dataset.to_string_lossy();
    let path = match name_and_version(dataset) {
        Some((name, version)) => fetcher.fetch_by_name(name, version, registry),
        None => fetcher.fetch_by_url(&written),
    };
    Ok(Fetched {
        path: path.with_context(|| format!("the dataset {}", without_credentials(&written)))?,
        commits: fetcher.checkouts.into_values().map(|checkout| checkout.pinned).collect(),
    })
}
