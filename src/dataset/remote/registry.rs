//! Harbor's `registry.json`, which lists the tasks of each version of a dataset.

use super::address::{DEFAULT_REF, check_reference, is_git_url};
use super::{Fetcher, contents};
use crate::base::text::{self, regex};
use crate::base::{digest, typed};
use crate::dataset::discovery::{SHARED_GRADER, is_task};
use anyhow::{Context, Result, bail, ensure};
use serde::Deserialize;
use serde_json::Value;
use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

const MAX_BYTES: u64 = 256 << 20;

#[derive(Deserialize)]
struct Dataset {
    tasks: Vec<Task>,
    metrics: Option<Vec<Value>>,
}

#[derive(Deserialize)]
struct Task {
    name: String,
    path: String,
    git_url: Option<String>,
    git_commit_id: Option<String>,
}

pub struct Registry {
    pub file: PathBuf,
    /// The real path at which the paths of tasks with no `git_url` start.
    pub root: PathBuf,
    /// Whether it is on this machine, and so may name repositories that are.
    pub is_local: bool,
}

impl Registry {
    /// Parses only the wanted dataset, so that a fault in another does not matter.
    fn find(&self, name: &str, version: &str) -> Result<Dataset> {
        ensure!(
            self.file.metadata()?.len() <= MAX_BYTES,
            "the file is over {} MB",
            MAX_BYTES >> 20
        );
        let text = fs::read_to_string(&self.file).context("can't read the file as UTF-8 text")?;
        let mut all: Vec<Value> = serde_json::from_str(text.trim_start_matches('\u{feff}'))
            .context("expected a JSON list of datasets")?;
        let is_wanted = |it: &Value| it["name"] == name && it["version"] == version;
        if let Some(index) = all.iter().position(is_wanted) {
            return Ok(typed::parse(all.swap_remove(index))
                .map_err(|it| it.under(&format!("[{index}]")))?);
        }
        let namesakes = all.iter().filter(|it| it["name"] == name);
        let versions: Vec<_> = namesakes.map(|it| it["version"].to_string()).collect();
        let problem = if versions.is_empty() {
            let names = all.iter().filter_map(|it| it["name"].as_str());
            format!("there is no dataset `{name}`; {}", typed::suggest(name, names))
        } else {
            format!("`{name}` has no version {version:?}, only {}", versions.join(", "))
        };
        bail!("{}", text::one_line(&text::excerpt(&problem, 500)))
    }

    fn task_dir(&self, task: &Task, fetcher: &mut Fetcher) -> Result<PathBuf> {
        ensure!(
            regex!(r"^\w[\w.+@=-]{0,199}$").is_match(&task.name) && task.name != SHARED_GRADER,
            "`name` must be a plain directory name, other than `{SHARED_GRADER}`"
        );
        let root = match &task.git_url {
            None => self.root.clone(),
            Some(url) => {
                ensure!(
                    is_git_url(url),
                    "`git_url` must be a URL, such as https://... or file://..."
                );
                let url = url.trim_start_matches("git+");
                ensure!(
                    self.is_local || !url.starts_with("file:"),
                    "a registry from another machine can't name a repository on this one"
                );
                let reference = task.git_commit_id.as_deref().unwrap_or(DEFAULT_REF);
                check_reference(reference)?;
                fetcher.check_out(url, reference)?
            }
        };
        let dir = contents::locate(&root, &task.path)?;
        ensure!(is_task(&dir), "{:?} is not a task directory", task.path);
        Ok(dir)
    }

    /// Fetches a dataset's tasks, and returns a directory with a link to each.
    pub fn fetch(&self, name: &str, version: &str, fetcher: &mut Fetcher) -> Result<PathBuf> {
        let Dataset { tasks, metrics } = self.find(name, version)?;
        ensure!(!tasks.is_empty(), "the dataset has no tasks");
        if metrics.iter().flatten().any(|metric| metric["type"] != "mean") {
            tracing::warn!("the registry's `metrics` are not computed; the summary has the means");
        }
        let mut dirs = BTreeMap::new();
        for task in &tasks {
            let described = || format!("the task {:?}", text::excerpt(&task.name, 200));
            let dir = self.task_dir(task, fetcher).with_context(described)?;
            ensure!(dirs.insert(&task.name, dir).is_none(), "{} is listed twice", described());
        }

        let parent = fetcher.cache.join("registry").join(digest(serde_json::to_vec(&dirs)?));
        let dataset = parent.join(format!("{name}@{version}").replace('/', "_"));
        fs::create_dir_all(&dataset)?;
        for (name, dir) in dirs {
            link(&dir, &dataset.join(name))?;
        }
        Ok(dataset)
    }
}

/// An existing link is from an earlier or concurrent command, and has the same target.
fn link(target: &Path, path: &Path) -> std::io::Result<()> {
    match std::os::unix::fs::symlink(target, path) {
        Err(error) if error.kind() == std::io::ErrorKind::AlreadyExists => Ok(()),
        linked => linked,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_registry_from_another_machine_cannot_name_a_local_repository() {
        let cache = tempfile::tempdir().unwrap();
        let registry =
            Registry { file: PathBuf::new(), root: cache.path().into(), is_local: false };
        let git_url = Some(format!("git+file://{}", cache.path().display()));
        let task = Task { name: "a".into(), path: "a".into(), git_url, git_commit_id: None };
        let error = registry.task_dir(&task, &mut Fetcher::new(cache.path().into())).unwrap_err();
        assert!(error.to_string().contains("another machine"), "{error}");
    }
}
