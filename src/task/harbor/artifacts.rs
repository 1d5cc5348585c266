//! The files that are copied out of the agent's sandbox. A separate verifier sees nothing else of
//! the submission.

use super::environment;
use super::manifest::{CollectHook, check_service};
use crate::base::typed::{self, Invalid, Mapping, Seconds};
use crate::files::{Destination, Files, Selection, TarSink, UploadSource, tar_starts_with_dir};
use crate::sandbox::{ArchiveChunk, Cause, Exec, ExecLimits, Sandbox, SandboxError};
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
}

impl Artifact {
    fn read(written: Value) -> Result<Self, Invalid> {
        let written = if written.is_string() { json!({"source": written}) } else { written };
        let ArtifactConfig { source, exclude, service } = typed::parse(written)?;
        check_service(service.as_deref())?;
        normalize_path(source.trim_start_matches('/'))
            .map_err(|problem| Invalid::new("source", problem))?;
        let bad_pattern = |error: globset::Error| Invalid::new("exclude", error.to_string());
        let mut excluded = GlobSetBuilder::new();
        for pattern in exclude {
            // As for tar, a pattern matches at any depth.
            let pattern = pattern.trim_start_matches("./").trim_end_matches('/');
            excluded.add(Glob::new(&format!("**/{pattern}")).map_err(bad_pattern)?);
        }
        Ok(Self { path: source.into(), excluded: excluded.build().map_err(bad_pattern)? })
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

/// Every invalid or unsupported hook and artifact.
pub fn refusals(written: &[Value], hooks: &[CollectHook]) -> Vec<Invalid> {
    let of_hook = |(index, hook): (usize, &CollectHook)| {
        let invalid = check_service(hook.service.as_deref()).err()?;
        Some(invalid.under(&format!("verifier.collect[{index}]")))
    };
    let of_artifacts = written.iter().cloned().enumerate().filter_map(|it| read_numbered(it).err());
    hooks.iter().enumerate().filter_map(of_hook).chain(of_artifacts).collect()
}

impl Artifacts {
    pub fn new(written: Vec<Value>, hooks: Vec<CollectHook>) -> Result<Self, Invalid> {
        let all = written.into_iter().chain([ALWAYS_COPIED.into()]).enumerate();
        Ok(Self { artifacts: all.map(read_numbered).collect::<Result<_, _>>()?, hooks })
    }

    /// Runs the collect hooks. One that fails is recorded in `info`, and grading continues.
    pub async fn run_hooks(&self, sandbox: &Sandbox) -> Result<Mapping, SandboxError> {
        let mut failed = Vec::new();
        for hook in &self.hooks {
            let user = hook.user.as_ref().map_or(&sandbox.startup().user, |user| &user.0);
            let timeout = hook.timeout_sec.unwrap_or(HOOK_TIMEOUT).0;
            let exec = Exec {
                argv: environment::in_shell(&hook.command),
                user: Some(user.clone()),
                bounds: ExecLimits { timeout, output_bytes: 0 },
                ..Exec::default()
            };
            match sandbox.exec(exec).await {
                Ok(output) if output.exit_code == 0 => {}
                Ok(_) | Err(SandboxError::Refused { .. }) => failed.push(hook.command.clone()),
                Err(error) => return Err(error),
            }
        }
        let mut info = Mapping::new();
        if !failed.is_empty() {
            info.insert("failed_collect_hooks".into(), failed.into());
        }
        Ok(info)
    }

    /// Stores the artifacts in `dir`, up to `budget` bytes in total. A missing one is skipped.
    pub async fn save(
        &self,
        sandbox: &Sandbox,
        mut budget: u64,
        dir: &Path,
    ) -> Result<(), SandboxError> {
        for (index, artifact) in self.artifacts.iter().enumerate() {
            let path = sandbox.workspace().join(&artifact.path);
            let archive = archive(dir, index);
            let sink = TarSink::filtered(&archive, |chunk| artifact.keeps(chunk));
            match sandbox.download(Selection::entry(&path, budget), sink).await {
                Ok(()) => budget = budget.saturating_sub(archive.metadata()?.len()),
                Err(SandboxError::Refused { cause, .. }) if cause != Cause::TooLarge => {}
                Err(error) => return Err(error),
            }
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
