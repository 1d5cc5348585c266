//! The test files as grading needs them, kept on the host while the agent or a submission runs.

use super::git;
use super::instance::Instance;
use crate::files::{Destination, Selection, TarSink, UploadSource};
use crate::guest::protocol::{join_paths, split_paths};
use crate::sandbox::{Entry, Sandbox, SandboxError};
use std::path::Path;
use tempfile::NamedTempFile;

/// `$hidden_tests` in `start.sh`.
pub const HIDDEN_TESTS: &str = ".git/hidden-tests";

type Result<T> = std::result::Result<T, SandboxError>;

struct Archive {
    /// The archive lacks those that did not exist.
    paths: Vec<String>,
    file: NamedTempFile,
}

impl Archive {
    async fn download(sandbox: &Sandbox, dir: &Path, paths: Vec<String>) -> Result<Self> {
        let file = NamedTempFile::new()?;
        let selection = Selection::listed(dir, join_paths(paths.iter().map(Path::new)), u64::MAX);
        sandbox.download(selection, TarSink::new(file.path())).await?;
        Ok(Self { paths, file })
    }

    async fn upload(&self, sandbox: &Sandbox) -> Result<()> {
        let destination = Destination::dir(sandbox.workspace());
        sandbox.upload(UploadSource::Tar(self.file.path()), destination).await
    }
}

pub struct SavedTests {
    /// The instance's `test_files`, in their initial state.
    initial: Archive,
    /// The tests that came with the image, which the agent must not see.
    hidden: Option<Archive>,
}

impl SavedTests {
    /// Saves the tests of a new sandbox, and removes the hidden ones from it.
    pub async fn take(instance: &Instance, sandbox: &Sandbox) -> Result<Self> {
        let workspace = sandbox.workspace();
        let initial = Archive::download(sandbox, workspace, instance.test_files.clone()).await?;
        if !instance.start.as_ref().is_some_and(|start| start.hides_tests) {
            return Ok(Self { initial, hidden: None });
        }
        let list = r#"cd "$1" && find . ! -type d -print0"#;
        let listing = git::run(sandbox, list, &[HIDDEN_TESTS], &[]).await?;
        let paths = split_paths(&listing).map(|path| path.strip_prefix(".").unwrap_or(path));
        let paths = paths.map(|path| path.to_string_lossy().into_owned()).collect();
        let hidden = Archive::download(sandbox, &workspace.join(HIDDEN_TESTS), paths).await?;
        git::run(sandbox, r#"rm -rf "$1""#, &[HIDDEN_TESTS], &[]).await?;
        Ok(Self { initial, hidden: Some(hidden) })
    }

    pub fn paths(&self) -> impl Iterator<Item = &String> {
        self.initial.paths.iter().chain(self.hidden.iter().flat_map(|hidden| &hidden.paths))
    }

    /// Puts the tests in place. The script's own reset does nothing if one of its files is new, and
    /// it trusts the agent's git.
    pub async fn restore(&self, sandbox: &Sandbox) -> Result<()> {
        let paths = &self.initial.paths;
        // Uploading first replaces whatever is in the way, without following links.
        let blanks = paths.iter().map(|path| (path.clone(), Entry::file(""))).collect();
        sandbox.upload(&blanks, Destination::dir(sandbox.workspace())).await?;
        for path in paths {
            sandbox.remove(&sandbox.workspace().join(path)).await?;
        }
        self.initial.upload(sandbox).await?;
        if let Some(hidden) = &self.hidden {
            hidden.upload(sandbox).await?;
        }
        Ok(())
    }
}
