//! The operator's copy of a set's own harness, which has its commands and log parsers.
//!
//! The code runs on the host, where a submission can't change it and the image needs no Python. So
//! only the config or the command line may name the copy; a row only chooses among its parsers.

mod process;

use super::report::LogParser;
use super::sets::SMITH;
use crate::base::typed;
use anyhow::{Context, Result};
use process::Process;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use std::collections::{BTreeSet, HashMap};
use std::path::{Path, PathBuf};
use std::sync::{Arc, LazyLock, Mutex};

/// A family, and the directory of its harness.
type Key = (&'static str, PathBuf);

static OPENED: LazyLock<Mutex<HashMap<Key, Arc<Harness>>>> = LazyLock::new(Mutex::default);

#[derive(Deserialize)]
struct Description {
    /// The checkout's commit, or the package's version.
    version: Option<String>,
    /// Of the files that hold the commands and parsers.
    digest: String,
    parsers: BTreeSet<String>,
}

pub struct Harness {
    family: &'static str,
    dir: PathBuf,
    description: Description,
    /// Processes are reused, because importing the maker's code can take seconds.
    idle: Mutex<Vec<Process>>,
}

impl Harness {
    /// Loads the copy in `dir`, once for the whole program.
    pub fn open(family: &'static str, dir: &Path) -> Result<Arc<Self>> {
        let cannot_load = || format!("can't load the harness in {}", dir.display());
        let dir = dir.canonicalize().with_context(cannot_load)?;
        let mut opened = OPENED.lock().unwrap();
        if let Some(harness) = opened.get(&(family, dir.clone())) {
            return Ok(harness.clone());
        }
        let (process, description) = start(family, &dir).with_context(cannot_load)?;
        let idle = Mutex::new(vec![process]);
        let harness = Arc::new(Self { family, dir: dir.clone(), description, idle });
        opened.insert((family, dir), harness.clone());
        Ok(harness)
    }

    pub fn dir(&self) -> &Path {
        &self.dir
    }

    pub fn version(&self) -> Option<&str> {
        self.description.version.as_deref()
    }

    pub fn digest(&self) -> &str {
        &self.description.digest
    }

    /// Returns the columns that `prepare` adds to a row.
    pub fn columns(&self, row: &typed::Mapping) -> Result<typed::Mapping> {
        self.request(&json!({"row": row}))
    }

    fn request<T: DeserializeOwned>(&self, request: &Value) -> Result<T> {
        let idle = self.idle.lock().unwrap().pop();
        let mut process = match idle {
            Some(process) => process,
            None => self.start_another()?,
        };
        let reply = process.request(request)?;
        self.idle.lock().unwrap().push(process);
        reply.into_result()
    }

    fn start_another(&self) -> Result<Process> {
        let (process, description) = start(self.family, &self.dir)?;
        anyhow::ensure!(
            description.digest == self.description.digest,
            "the harness in {} has changed since unirun started",
            self.dir.display()
        );
        Ok(process)
    }
}

fn start(family: &str, dir: &Path) -> Result<(Process, Description)> {
    // SWE-smith is a package with dependencies, so its directory is a Python environment.
    let python = if family == SMITH { dir.join("bin/python") } else { "python3".into() };
    let mut process = Process::spawn(&python, family, dir)?;
    let description = process.receive()?.into_result()?;
    Ok((process, description))
}

/// Returns the harness's parser of this name. `if_absent` is the error if there is no harness.
pub(super) fn parser(
    harness: Option<&Arc<Harness>>,
    name: &str,
    if_absent: &str,
) -> Result<LogParser, String> {
    let harness = harness.ok_or(if_absent)?.clone();
    if !harness.description.parsers.contains(name) {
        let dir = harness.dir.display();
        return Err(format!("the harness in {dir} has no parser for `{name}`; try a newer copy"));
    }
    let name = name.to_string();
    Ok(Box::new(move |parts| {
        let results: Result<Vec<(String, String)>> =
            harness.request(&json!({"parser": name, "parts": parts}));
        Ok(results.map_err(|error| format!("{error:#}"))?.into_iter().collect())
    }))
}
