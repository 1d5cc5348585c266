//! Reads a Harbor task directory into a row that holds all of its files.

use crate::base::text::normalize_newlines;
use crate::files::{self, DirReader};
use crate::sandbox::{Entry, Files};
use anyhow::{Context, Result, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use serde::Deserialize;
use serde_json::{Value, json};
use std::collections::HashSet;
use std::fs;
use std::path::{Path, PathBuf};

const MANIFEST: &str = "task.toml";
const IGNORE_FILE: &str = ".harborignore";

/// The part of the manifest that says which further directories the task has.
#[derive(Deserialize)]
struct StepList {
    #[serde(default)]
    steps: Vec<StepEntry>,
}

#[derive(Deserialize)]
struct StepEntry {
    #[serde(default)]
    name: String,
}

pub fn is_task(dir: &Path) -> bool {
    dir.join(MANIFEST).is_file()
}

pub fn read_task(task: &Path) -> Result<Value> {
    let task = &task.canonicalize()?;
    let manifest = read_text(task, MANIFEST)?;
    let mut row = json!({"name": "harbor", "task_toml": manifest});
    if task.join("trajectory.json").exists() {
        row["has_trajectory"] = true.into();
    }
    let mut reader = DirReader::default();
    add_archives(&mut row, &mut reader, task, "", ["environment", "tests", "solution"])?;
    // The family reports what is wrong with the manifest.
    let Ok(StepList { steps }) = toml::from_str(&manifest) else {
        row["metadata"] = json!({"instruction": ""});
        return Ok(row);
    };
    let mut step_dirs = Vec::new();
    let mut names = HashSet::new();
    for (index, StepEntry { name }) in steps.iter().enumerate() {
        let key = format!("{MANIFEST}: `steps[{index}].name`");
        let is_plain = !["", ".", ".."].contains(&&**name) && !name.contains(['/', '\0']);
        ensure!(is_plain, "{key}: expected the name of a directory in steps/");
        ensure!(names.insert(name), "{key}: another step has the same name");
        let prefix = format!("steps/{name}/");
        let mut step = json!({"instruction": read_instruction(task, &prefix)?});
        add_archives(&mut step, &mut reader, task, &prefix, ["workdir", "tests", "solution"])?;
        step_dirs.push(step);
    }
    let instruction = match step_dirs.first() {
        Some(first) => first["instruction"].clone(),
        None => read_instruction(task, "")?.into(),
    };
    row["metadata"] = json!({"instruction": instruction});
    row["prompt"] = instruction;
    if !step_dirs.is_empty() {
        row["step_dirs"] = step_dirs.into();
    }
    Ok(row)
}

fn read_text(task: &Path, name: &str) -> Result<String> {
    let path = resolve_inside(task, &task.join(name))?;
    fs::read_to_string(path).with_context(|| format!("can't read {name} as UTF-8 text"))
}

/// `prefix` is empty, or the directory of a step.
fn read_instruction(task: &Path, prefix: &str) -> Result<String> {
    let name = format!("{prefix}instruction.md");
    let instruction = without_canary(&normalize_newlines(&read_text(task, &name)?));
    ensure!(!instruction.trim().is_empty(), "{name} is blank");
    Ok(instruction)
}

/// Adds the key `NAME_archive` for each of these directories that exists.
fn add_archives(
    row: &mut Value,
    reader: &mut DirReader,
    task: &Path,
    prefix: &str,
    names: [&str; 3],
) -> Result<()> {
    let parent = task.join(prefix);
    for name in names.into_iter().filter(|name| parent.join(name).exists()) {
        let dir = resolve_inside(task, &parent.join(name))?;
        let found = match name {
            // Docker copies a build context's links as they are.
            "environment" => reader.read(ignore::WalkBuilder::new(&dir), &dir)?,
            _ => read_uploaded(reader, task, &dir, 0)?,
        };
        row[format!("{name}_archive")] = BASE64_STANDARD.encode(files::to_tar(&found, 0)?).into();
    }
    Ok(())
}

/// Resolves a path, and rejects it if it leaves the task: a dataset must not include other host
/// files.
fn resolve_inside(task: &Path, path: &Path) -> Result<PathBuf> {
    let name = path.strip_prefix(task).unwrap_or(path).display();
    let real = path.canonicalize().with_context(|| format!("can't read {name}"))?;
    ensure!(real.starts_with(task), "{name} is a link that leads out of the task");
    Ok(real)
}

/// Reads a directory that is uploaded on its own, so links to the rest of the task become copies.
fn read_uploaded(reader: &mut DirReader, task: &Path, dir: &Path, depth: usize) -> Result<Files> {
    ensure!(depth < 8, "{} contains a symlink loop", dir.display());
    let mut walk = ignore::WalkBuilder::new(dir);
    walk.add_custom_ignore_filename(IGNORE_FILE);
    let mut found = Files::new();
    for (path, entry) in reader.read(walk, dir)? {
        let Entry::Link { target } = &entry else {
            found.insert(path, entry);
            continue;
        };
        let real = resolve_inside(task, &dir.join(&path))?;
        if real.starts_with(dir) && !target.contains("..") && !target.starts_with('/') {
            found.insert(path, entry);
        } else if real.is_dir() {
            let below = read_uploaded(reader, task, &real, depth + 1)?;
            found.extend(below.into_iter().map(|(name, entry)| (format!("{path}/{name}"), entry)));
            found.insert(path, Entry::Dir);
        } else {
            found.insert(path, reader.entry(&real)?);
        }
    }
    Ok(found)
}

/// Removes the leading canary comment, which benchmarks add to keep a task out of training data.
fn without_canary(instruction: &str) -> String {
    let is_canary = |line: &&str| {
        let line = line.trim().to_lowercase();
        let is_comment = line.starts_with('#') || line.starts_with("<!--") && line.ends_with("-->");
        is_comment && line.contains("canary")
    };
    let lines = instruction.split_inclusive('\n').skip_while(is_canary);
    lines.skip_while(|line| line.trim().is_empty()).collect()
}
