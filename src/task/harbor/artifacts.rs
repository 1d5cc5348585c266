//! The files that are copied out of the agent's sandbox and its sidecars. A separate verifier sees
//! nothing else of the submission.

use super::environment::Environment;
use super::manifest::CollectHook;
use crate::base::typed::{self, Invalid, Mapping, Seconds};
use crate::files::{Destination, Files, Selection, TarSink, UploadSource, tar_starts_with_dir};
use crate::sandbox::group::MAIN;
use crate::sandbox::{
    ArchiveChunk, Cause, Exec, ExecLimits, Sandbox, SandboxError, unless_refused,
};
use crate::task::normalize_path;
use globset::{Glob, GlobSet, GlobSetBuilder};
use serde::Deserialize;
use serde_json::{Value, json};
use std::path::{Component, Path, PathBuf};

const ALWAYS_COPIED: &str = "/logs/artifacts";
const HOOK_TIMEOUT: Seconds = Seconds::new(60);

#[derive(Deserialize)]
struct ArtifactConfig {
    source: String,
    #[serde(default)]
    exclude: Vec<String>,
    service: Option<String>,
}

struct Artifact {
    /// Absolute, or relative to the working directory.
    path: PathBuf,
    excluded: GlobSet,
    service: Option<String>,
}

impl Artifact {
    fn read(written: Value) -> Result<Self, Invalid> {
        let written = if written.is_string() { json!({"source": written}) } else { written };
        let ArtifactConfig { source, exclude, service } = typed::parse(written)?;
        if sidecar_in(&service).is_some() && !source.starts_with('/') {
            return Err(Invalid::new("source", "a sidecar's artifact needs an absolute path"));
        }
        normalize_path(source.trim_start_matches('/'))
            .map_err(|problem| Invalid::new("source", problem))?;
        let bad_pattern = |error: globset::Error| Invalid::new("exclude", error.to_string());
        let mut excluded = GlobSetBuilder::new();
        for pattern in exclude {
            // As for tar, a pattern matches at any depth.
            let pattern = pattern.trim_start_matches("./").trim_end_matches('/');
            excluded.add(Glob::new(&format!("**/{pattern}")).map_err(bad_pattern)?);
        }
        Ok(Self { path: source.into(), excluded: excluded.build().map_err(bad_pattern)?, service })
    }

    /// Whether to keep a chunk of the archive. A chunk's path starts with the artifact's own name.
    fn keeps(&self, chunk: &ArchiveChunk) -> bool {
        let path = match chunk {
            ArchiveChunk::Link { path, target } if points_outside(path, target) => return false,
            ArchiveChunk::Link { path, .. }
            | ArchiveChunk::File { path, .. }
            | ArchiveChunk::Dir { path, .. } => path,
            ArchiveChunk::Data { .. } => return true,
        };
        let inside: PathBuf = path.components().skip(1).collect();
        !inside.ancestors().any(|part| part != Path::new("") && self.excluded.is_match(part))
    }
}

/// Whether a link may point outside its artifact, such as at the verifier's expected output. A `..`
/// after a name counts, since that name may be a link too.
fn points_outside(link: &Path, target: &Path) -> bool {
    let parts = || target.components().filter(|part| *part != Component::CurDir);
    let climbs = parts().take_while(|part| *part == Component::ParentDir).count();
    climbs + 2 > link.components().count()
        || !parts().skip(climbs).all(|part| matches!(part, Component::Normal(_)))
}

pub struct Artifacts {
    artifacts: Vec<Artifact>,
    hooks: Vec<CollectHook>,
}

fn archive(dir: &Path, index: usize) -> PathBuf {
    dir.join(format!("artifact-{index}.tar"))
}

fn read_numbered((index, written): (usize, Value)) -> Result<Artifact, Invalid> {
    Artifact::read(written).map_err(|it| it.under(&format!("artifacts[{index}]")))
}

/// Every invalid artifact.
pub fn refusals(written: &[Value]) -> Vec<Invalid> {
    written.iter().cloned().enumerate().filter_map(|it| read_numbered(it).err()).collect()
}

/// The name of a sidecar, or `None` for main.
fn sidecar_in(service: &Option<String>) -> Option<&str> {
    service.as_deref().filter(|name| *name != MAIN)
}

impl CollectHook {
    /// Returns whether the hook succeeded.
    async fn run(&self, sandbox: &Sandbox, shell: &str) -> Result<bool, SandboxError> {
        let user = self.user.as_ref().map_or(&sandbox.startup().user, |user| &user.0);
        let timeout = self.timeout_sec.unwrap_or(HOOK_TIMEOUT).0;
        let exec = Exec {
            argv: [shell, "-c", &self.command].map(String::from).into(),
            user: Some(user.clone()),
            bounds: ExecLimits { timeout, output_bytes: 0 },
            ..Exec::default()
        };
        Ok(unless_refused(sandbox.exec(exec).await)?.is_some_and(|output| output.exit_code == 0))
    }
}

fn info_on(key: &str, failed: Vec<&str>) -> Mapping {
    Mapping::from_iter((!failed.is_empty()).then(|| (key.into(), failed.into())))
}

impl Artifacts {
    pub fn new(
        written: Vec<Value>,
        hooks: Vec<CollectHook>,
        environment: &Environment,
    ) -> Result<Self, Invalid> {
        let all = written.into_iter().chain([ALWAYS_COPIED.into()]).enumerate();
        let artifacts: Vec<_> = all.map(read_numbered).collect::<Result<_, _>>()?;
        let of_artifacts =
            artifacts.iter().enumerate().map(|(at, it)| ("artifacts", at, &it.service));
        let of_hooks =
            hooks.iter().enumerate().map(|(at, it)| ("verifier.collect", at, &it.service));
        for (list, index, service) in of_artifacts.chain(of_hooks) {
            if sidecar_in(service).is_some_and(|name| !environment.has_sidecar(name)) {
                let problem = "environment/docker-compose.yaml has no such service";
                return Err(Invalid::new(format!("{list}[{index}].service"), problem));
            }
        }
        Ok(Self { artifacts, hooks })
    }

    /// Runs main's collect hooks. One that fails is recorded in `info`, and grading continues.
    pub async fn run_hooks(&self, sandbox: &Sandbox) -> Result<Mapping, SandboxError> {
        let mut failed = Vec::new();
        for hook in self.hooks.iter().filter(|hook| sidecar_in(&hook.service).is_none()) {
            if !hook.run(sandbox, "bash").await? {
                failed.push(hook.command.as_str());
            }
        }
        Ok(info_on("failed_collect_hooks", failed))
    }

    /// The same for the sidecars' hooks. A sidecar that has stopped runs none.
    pub async fn run_sidecar_hooks(&self, main: &Sandbox) -> Mapping {
        let mut failed = Vec::new();
        for hook in &self.hooks {
            if let Some(sidecar) = sidecar_in(&hook.service).and_then(|name| main.sidecar(name))
                && !(sidecar.is_running()
                    && hook.run(&sidecar.sandbox, "sh").await.unwrap_or(false))
            {
                failed.push(hook.command.as_str());
            }
        }
        info_on("failed_sidecar_hooks", failed)
    }

    /// Stores the artifacts in `dir`, up to `budget` bytes in total. A missing one is skipped. So is
    /// one that overlaps an earlier one of another service, where main's come first.
    pub async fn save(
        &self,
        main: &Sandbox,
        mut budget: u64,
        dir: &Path,
    ) -> Result<(), SandboxError> {
        let mut in_order: Vec<_> = self.artifacts.iter().enumerate().collect();
        in_order.sort_by_key(|(_, artifact)| sidecar_in(&artifact.service).is_some());
        let mut claimed = Vec::<(_, PathBuf)>::new();
        for (index, artifact) in in_order {
            let service = sidecar_in(&artifact.service);
            let path = main.workspace().join(&artifact.path);
            let overlaps = |other: &Path| other.starts_with(&path) || path.starts_with(other);
            if claimed.iter().any(|(owner, other)| *owner != service && overlaps(other)) {
                continue;
            }
            let sandbox =
                service.and_then(|name| main.sidecar(name)).map_or(main, |it| &it.sandbox);
            let archive = archive(dir, index);
            let sink = TarSink::filtered(&archive, |chunk| artifact.keeps(chunk));
            match sandbox.download(Selection::entry(&path, budget), sink).await {
                Ok(()) => budget = budget.saturating_sub(archive.metadata()?.len()),
                Err(SandboxError::Refused { cause, .. }) if cause != Cause::TooLarge => {}
                // The episode finds out why the sidecar is gone.
                Err(SandboxError::Lost(_)) if service.is_some() => {}
                Err(error) => return Err(error),
            }
            claimed.push((service, path));
        }
        Ok(())
    }

    pub async fn restore(&self, sandbox: &Sandbox, dir: &Path) -> Result<(), SandboxError> {
        for (index, artifact) in self.artifacts.iter().enumerate() {
            let path = sandbox.workspace().join(&artifact.path);
            let archive = archive(dir, index);
            if archive.exists() {
                let parent = path.parent().unwrap_or(&path);
                sandbox.ensure_dir(parent).await?;
                if tar_starts_with_dir(&archive)? {
                    sandbox.upload(&Files::new(), Destination::dir(&path).cleared()).await?;
                }
                sandbox.upload(UploadSource::Tar(&archive), Destination::dir(parent)).await?;
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_link_may_point_only_inside_its_own_artifact() {
        for (link, target, is_out) in [
            ("out/a", "b", false),
            ("out/sub/a", "../b", false),
            ("out/a", "../b", true),
            ("out/a", "/tests/expected", true),
            ("out/sub/a", "up/..", true),
            ("answer.txt", "expected.txt", true),
        ] {
            assert_eq!(
                points_outside(link.as_ref(), target.as_ref()),
                is_out,
                "{link} -> {target}"
            );
        }
    }
}
