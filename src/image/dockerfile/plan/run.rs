//! Plans a `RUN`.

use super::stage::StagePlanner;
use super::{Origin, absolute};
use crate::image::dockerfile::parser::Instruction;
use anyhow::{Context, Result, bail, ensure};
use serde::Serialize;
use std::collections::BTreeMap;
use std::path::PathBuf;

/// Where a here-document with a `#!` line is written. It is not part of the image.
const SCRIPT_DIR: &str = "/dev/shm";

#[derive(Debug, Serialize)]
pub struct Run {
    pub argv: Vec<String>,
    pub env: Vec<(String, String)>,
    pub workdir: PathBuf,
    /// Empty for root.
    pub user: String,
    /// The path and the content of a program that `argv` runs.
    pub script: Option<(PathBuf, String)>,
    pub mounts: Vec<Mount>,
    pub network: bool,
}

/// Files that are at `target` while the command runs, and are not kept in its layer.
#[derive(Debug, Serialize)]
pub struct Mount {
    pub target: PathBuf,
    pub from: Origin,
    pub content: MountContent,
    /// Later steps of the build that mount the same cache see what this one leaves in it.
    pub cache_id: Option<String>,
}

#[derive(Debug, Serialize)]
pub enum MountContent {
    /// A file or directory of the origin.
    Path(PathBuf),
    EmptyDir {
        owner: (u32, u32),
        mode: u32,
    },
}

pub fn plan(stage: &StagePlanner, instruction: &Instruction) -> Result<Run> {
    let mut run = Run {
        argv: stage.command(instruction),
        env: stage.stage.variables.to_pairs(),
        workdir: stage.workdir(),
        user: stage.user(),
        script: None,
        mounts: Vec::new(),
        network: stage.planner.build.network,
    };
    ensure!(!run.argv.is_empty(), "the command is empty");

    let words = instruction.words(stage.planner.escape).filter(|word| word.text != "<<");
    if let ([heredoc], 1) = (&instruction.heredocs[..], words.count()) {
        let script = heredoc.stripped_content();
        if script.starts_with("#!") {
            let path = format!("{SCRIPT_DIR}/.unirun-script");
            run.argv = stage.in_shell(path.clone());
            run.script = Some((path.into(), script));
        } else {
            run.argv = stage.in_shell(script);
        }
    }

    for (name, value) in instruction.flag_values(stage.planner.escape) {
        match (name.as_str(), value.as_str()) {
            ("mount", options) => run.mounts.extend(mount(stage, options)?),
            ("network", "none") => run.network = false,
            ("network", "default") | ("security", "sandbox") => {}
            _ => bail!("the native provider does not support {:?}", format!("--{name}={value}")),
        }
    }
    // A mount inside another one comes after it.
    run.mounts.sort_by(|a, b| a.target.cmp(&b.target));
    Ok(run)
}

/// Returns `None` for a mount that would have no effect.
fn mount(stage: &StagePlanner, text: &str) -> Result<Option<Mount>> {
    let mut options = BTreeMap::new();
    for field in text.split(',') {
        let (key, word) = field.split_once('=').unwrap_or((field, ""));
        let key = match key.to_lowercase().as_str() {
            "src" => "source".to_string(),
            "dst" | "destination" => "target".to_string(),
            other => other.to_string(),
        };
        let value = if key == "from" { word.into() } else { stage.expand(word)? };
        options.insert(key, value);
    }
    let mut take = |key: &str| options.remove(key);
    let kind = take("type").unwrap_or("bind".into()).to_lowercase();
    match kind.as_str() {
        "bind" | "cache" | "tmpfs" => {}
        "secret" | "ssh" => {
            bail!("builds get no secrets and no SSH agent; remove the {kind} mount")
        }
        _ => bail!("unknown mount type {kind:?}"),
    }
    let target = take("target").context("the mount has no `target`")?;
    let cache_id = take("id").unwrap_or_else(|| absolute("/", &target).to_string_lossy().into());
    let target = absolute(stage.workdir(), target);
    ensure!(target.parent().is_some(), "a mount's target can't be /");

    let mut number = |key: &str, radix: u32, default: u32| match take(key) {
        Some(text) => u32::from_str_radix(&text, radix).context(format!("the mount's `{key}`")),
        None => Ok(default),
    };
    let owner = (number("uid", 10, 0)?, number("gid", 10, 0)?);
    let mode = number("mode", 8, if kind == "tmpfs" { 0o1777 } else { 0o755 })?;
    let source = MountContent::Path(absolute("/", take("source").unwrap_or_default()));
    let (from, content) = match take("from") {
        Some(name) => (stage.planner.find(&name)?, source),
        None if kind == "bind" => (stage.planner.context()?, source),
        None => (Origin::Scratch, MountContent::EmptyDir { owner, mode }),
    };

    let has_no_effect =
        |key: &str| matches!(key, "ro" | "readonly" | "rw" | "readwrite" | "sharing" | "size");
    if let Some(key) = options.keys().find(|key| !has_no_effect(key)) {
        bail!("unknown mount option {key:?}");
    }
    // Each step has its own /dev/shm anyway.
    if kind == "tmpfs" && target.as_os_str() == SCRIPT_DIR {
        return Ok(None);
    }
    Ok(Some(Mount { target, from, content, cache_id: (kind == "cache").then_some(cache_id) }))
}
