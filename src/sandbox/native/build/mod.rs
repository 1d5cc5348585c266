//! Builds a Dockerfile with no daemon. Each step runs in a sandbox, and what it wrote becomes a
//! layer.
//!
//! The context and the base images are untrusted, so the runner never opens a path of theirs. It
//! reads the context from memory, and asks the guest to read and write an image's files.

mod archive;
mod builder;
mod copy;
mod download;
mod host_tree;
mod mounts;
mod run;
mod selection;
mod step_sandbox;
mod tree;
mod writer;

use super::launcher::{Launcher, check_user};
use crate::base::{digest, text};
use crate::image::Build;
use crate::image::plan::{self, Action, Plan};
use crate::image::store::{Identity, Store, StoredImage};
use crate::sandbox::Spec;
use anyhow::{Context, Result, anyhow};
use builder::Builder;
use std::sync::Arc;
use std::time::Instant;

/// Returns the image of `build`, from the store if it is there. `bases` matches `build.bases`.
pub async fn build(
    launcher: &Launcher,
    store: &Arc<Store>,
    spec: &Spec,
    build: &Build,
    bases: &[Arc<StoredImage>],
) -> Result<Arc<StoredImage>> {
    // An image that was built with a network also serves a run with none, but not the reverse,
    // since a Dockerfile may ignore a failed download.
    for had_network in [true, build.network] {
        if let Some(image) = builder::find(store, &image_name(build, bases, had_network)).await? {
            return Ok(image);
        }
    }
    tracing::info!("building {}", build.name());
    let started_at = Instant::now();
    let run = async {
        let plan = plan::plan(build, &bases.iter().map(|base| &base.config).collect::<Vec<_>>())?;
        check_users(&plan, store.identity())?;
        let builder = Builder::new(launcher, store, spec, build, bases);
        builder.run(&plan, image_name(build, bases, build.network)).await
    };
    let image = run
        .await
        .map_err(|error| anyhow!("the build failed: {}", text::printable(&format!("{error:#}"))))?;
    tracing::info!("built {} in {:.0} s", build.name(), started_at.elapsed().as_secs_f64());
    Ok(image)
}

fn image_name(build: &Build, bases: &[Arc<StoredImage>], has_network: bool) -> String {
    let ids: Vec<_> = bases.iter().map(|base| &base.id).collect();
    format!("{}-{}", build.name(), digest(format!("{ids:?} {has_network}")))
}

/// Fails before any step runs if a command would silently run as root.
fn check_users(plan: &Plan, identity: Identity) -> Result<()> {
    for step in plan.values().flat_map(|stage| &stage.steps) {
        if let Action::Run(run) = &step.action {
            check_user(identity, &run.user).with_context(|| step.location.clone())?;
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::files::Files;
    use crate::image::Dockerfile;
    use std::time::Duration;

    #[test]
    fn with_one_uid_a_command_of_another_user_is_refused() {
        let text = "FROM scratch\nUSER root\nRUN a\nUSER app\nRUN b";
        let build = Dockerfile::new(text, &Files::new()).unwrap().build(&[], false, Duration::MAX);
        let plan = plan::plan(&build, &[]).unwrap();
        assert!(check_users(&plan, Identity::Root).is_ok());
        let error = format!("{:#}", check_users(&plan, Identity::SingleUid).unwrap_err());
        assert!(error.starts_with("line 5 (`RUN b`)") && error.contains("/etc/subuid"), "{error}");
    }
}
