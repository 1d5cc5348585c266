//! Reads a directory of tasks, each `<id>/{task.yaml,prompt.md,workspace/,grader/,solution/}`. An
//! optional `grader/` beside them is the base for every task's own.

use super::discovery::{self, SHARED_GRADER, name_of};
use super::gitignore::{children, descendants};
use super::row::{Body, Location, MAX_ROW_BYTES, Row};
use super::{Column, Rows};
use crate::base::merge::merge;
use crate::base::text::{self, normalize_newlines};
use crate::base::typed::{self, Mapping};
use crate::base::yaml;
use anyhow::{Context, Result, bail, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};
use std::collections::{BTreeMap, HashSet};
use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

const TASK_PARTS: [&str; 5] = ["task.yaml", "prompt.md", "workspace", "grader", "solution"];
const ENTRYPOINTS: [&str; 3] = ["grade.py", "grade.sh", "grade"];

pub fn rows(dataset: &Path, known: Arc<[Column]>) -> Result<Rows> {
    let (dataset, tasks) = if discovery::is_task(dataset) {
        let task = dataset.canonicalize()?;
        (task.parent().unwrap_or(&task).to_path_buf(), vec![task])
    } else {
        (dataset.to_path_buf(), discovery::find_tasks(dataset)?)
    };
    let mut warned = HashSet::new();
    Ok(Box::new(tasks.into_iter().map(move |task| {
        let place = Location { file: task.display().to_string().into(), line: None };
        let body = if super::harbor::is_task(&task) {
            super::harbor::read_task(&task)
        } else {
            let row = read_task(&dataset, &task);
            if let Ok(row) = &row {
                warn_of_unknown_keys(&task, row, &known, &mut warned);
            }
            row
        };
        let body = body.map_or_else(|error| Body::Bad(format!("{error:#}")), Body::Value);
        let name = task.strip_prefix(&dataset)?.to_string_lossy().into();
        Ok(Row { place, name: Some(name), body })
    })))
}

/// Warns once per unknown key. Unlike an extra CSV column, a key in task.yaml was probably meant as
/// a setting.
fn warn_of_unknown_keys(task: &Path, row: &Value, known: &[Column], warned: &mut HashSet<String>) {
    let Some(row) = row.as_object().filter(|_| !known.is_empty()) else { return };
    for key in row.keys() {
        let is_known = key == "name" || known.iter().any(|column| column.name == key);
        if !is_known && warned.insert(key.clone()) {
            let place =
                format!("{}: `{}`", task.join("task.yaml").display(), text::excerpt(key, 80));
            tracing::warn!(
                "{} is not a setting, and is only kept as metadata; if that is intended, move it under `metadata`",
                text::one_line(&place)
            );
        }
    }
}

fn read_task(dataset: &Path, task: &Path) -> Result<Value> {
    for (path, _) in children(dataset, task)? {
        let name = name_of(&path);
        if let Some(meant) =
            TASK_PARTS.iter().find(|part| **part != name && typed::distance(&name, part) <= 1)
        {
            bail!("`{name}` is not read; did you mean `{meant}`?");
        }
    }
    let mut reader = FileReader { dataset, bytes_left: MAX_ROW_BYTES as u64 };
    let mut row = reader.read(&[task.join("workspace")])?;
    let levels = task.ancestors().take_while(|level| level.starts_with(dataset));
    let mut graders: Vec<_> = levels.map(|level| level.join(SHARED_GRADER)).collect();
    graders.reverse();
    let grader = reader.read(&graders)?;
    let entrypoint =
        ENTRYPOINTS.into_iter().find(|name| grader.values().any(|files| files.get(name).is_some()));
    for (key, files) in [("grader", grader), ("solution", reader.read(&[task.join("solution")])?)] {
        if !files.is_empty() {
            row.insert(key.into(), files.into());
        }
    }
    if let Some(entrypoint) = entrypoint {
        row["grader"]["entrypoint"] = entrypoint.into();
    }
    let prompt = task.join("prompt.md");
    let settings = task.join("task.yaml");
    ensure!(
        prompt.exists() || settings.exists(),
        "a task directory needs a prompt.md, a task.yaml or Harbor's task.toml"
    );
    if prompt.exists() {
        let text = fs::read_to_string(&prompt).context("can't read prompt.md as UTF-8 text")?;
        row.insert("prompt".into(), normalize_newlines(&text).trim().into());
    }
    if settings.exists() {
        let written: Option<Mapping> =
            typed::parse(yaml::read(&settings)?.1).context("task.yaml")?;
        let written = written.unwrap_or_default();
        ensure!(
            !(prompt.exists() && written.contains_key("prompt")),
            "both prompt.md and task.yaml give a prompt; keep one"
        );
        merge(&mut row, written);
    }
    Ok(row.into())
}

/// Reads a directory's files into the keys that a row uses for them.
pub fn read_files(dir: &Path) -> Result<Mapping> {
    ensure!(dir.is_dir(), "{} is not a directory", dir.display());
    FileReader { dataset: dir, bytes_left: MAX_ROW_BYTES as u64 }.read(&[dir.into()])
}

struct FileReader<'a> {
    dataset: &'a Path,
    /// How many more bytes the task may hold.
    bytes_left: u64,
}

impl FileReader<'_> {
    /// Reads directories into the keys that a row uses for files; later ones override earlier ones.
    /// Symlinks are not followed, so that a dataset can't include other files from the host.
    fn read(&mut self, dirs: &[PathBuf]) -> Result<Mapping> {
        let mut found = BTreeMap::new();
        for dir in dirs.iter().filter(|dir| dir.is_dir()) {
            let is_inside =
                !dir.is_symlink() || dir.canonicalize()?.starts_with(self.dataset.canonicalize()?);
            ensure!(is_inside, "{} is a link that leads out of the dataset", dir.display());
            for (absolute, metadata) in descendants(self.dataset, dir)? {
                let path = absolute
                    .strip_prefix(dir)?
                    .to_str()
                    .with_context(|| format!("{absolute:?} is not UTF-8"))?;
                found.insert(path.to_string(), (absolute, metadata));
            }
        }
        let mut set = json!({});
        for (path, (absolute, metadata)) in &found {
            if metadata.is_symlink() {
                set["symlinks"][path] = fs::read_link(absolute)?.to_string_lossy().into();
            } else if metadata.is_file() {
                let too_large = || format!("the task is over {} MB", MAX_ROW_BYTES >> 20);
                self.bytes_left =
                    self.bytes_left.checked_sub(metadata.len()).with_context(too_large)?;
                match String::from_utf8(fs::read(absolute).with_context(|| path.clone())?) {
                    Ok(text) => set["files"][path] = text.into(),
                    Err(binary) => {
                        set["binary_files"][path] = BASE64_STANDARD.encode(binary.as_bytes()).into()
                    }
                }
                // Derive group and other permissions from the owner's, so that a checkout's umask
                // can't change a task.
                let mode = metadata.permissions().mode();
                let mode =
                    (mode & 0o700) | if mode & 0o077 == 0 { 0 } else { (mode >> 6 & 0o5) * 0o11 };
                if mode != 0o644 {
                    set["file_modes"][path] = format!("{mode:o}").into();
                }
            } else if metadata.is_dir() {
                let inside = format!("{path}/");
                if found
                    .range(inside.clone()..)
                    .next()
                    .is_none_or(|(next, _)| !next.starts_with(&inside))
                {
                    match &mut set["empty_folders"] {
                        Value::Array(dirs) => dirs.push(json!(path)),
                        unset => *unset = json!([path]),
                    }
                }
            } else {
                bail!("{path} is not a file, directory or link");
            }
        }
        Ok(typed::parse(set)?)
    }
}
