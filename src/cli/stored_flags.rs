//! The flags with which a stored run was made, for the commands that read its tasks again.

use crate::config::Flags;
use crate::results::Manifest;
use anyhow::{Context, Result, ensure};
use std::path::{Path, PathBuf};

pub fn read_manifest(run: &Path) -> Result<Manifest> {
    Manifest::read_or_default(run)?
        .with_context(|| format!("{} is not a run directory", run.display()))
}

/// Merges `flags` over those of the run. `config` replaces its config, and its `--set` flags.
pub fn merge(
    run: &Path,
    earlier: &Manifest,
    config: Option<PathBuf>,
    mut flags: Flags,
) -> Result<Flags> {
    ensure!(
        config.is_some() || !earlier.is_lost(),
        "{} has no run.json, so its config is unknown; pass --config",
        run.display()
    );
    let text_at = |value: &serde_json::Value| value.as_str().map(String::from);
    let data = &mut flags.data;
    if config.is_none() {
        flags.sets.splice(..0, earlier.sets.clone());
        if data.dataset.is_none() && data.loader.is_none() {
            data.dataset = earlier.stored_dataset();
            data.loader = text_at(&earlier.selection["loader"]);
        }
    }
    data.agent = data.agent.take().or(text_at(&earlier.settings["agent"]));
    data.no_network |= earlier.settings["no_network"] == true;
    data.skip_invalid |= earlier.selection["skip_invalid"] == true;
    flags.config = config.unwrap_or(earlier.config.clone());
    flags.user.user_model = text_at(&earlier.settings["user"]);
    flags.run.model = earlier.settings["tasks"]
        .as_object()
        .and_then(|tasks| tasks.values().find_map(|task| text_at(&task["model"])));
    Ok(flags)
}
