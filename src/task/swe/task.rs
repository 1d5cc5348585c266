//! The steps of a SWE episode.

use super::canary::Canary;
use super::git::{self, failed};
use super::ignored::Ignored;
use super::instance::Instance;
use super::{evaluation, patch, submission};
use crate::base::outcome::{AgentResult, ErrorKind, Failure, StopReason};
use crate::base::typed::Mapping;
use crate::files::{Destination, Selection, TarSink, UploadSource};
use crate::guest::protocol::join_paths;
use crate::sandbox::{Entry, ReadOnly, Sandbox, SandboxError, unless_refused};
use crate::task::{Grade, Grading, GradingMode, Preparation, Purpose, Task, TaskState, Workspace};
use async_trait::async_trait;
use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::Duration;
use tempfile::NamedTempFile;

const LIST_FILES: &str = "git ls-files -z -co --exclude-standard";

pub struct SweTask {
    instance: Instance,
    drops_hooks: bool,
    mode: GradingMode,
    initial: Mutex<InitialState>,
}

/// The state of the current sandbox before the agent's changes.
#[derive(Clone, Default)]
struct InitialState {
    ignored: Arc<Ignored>,
    /// An archive of the files that the test patch touches.
    tests: Option<Arc<NamedTempFile>>,
    /// The id of the whole tree, for grading in place, where no clean sandbox writes the patch.
    tree: Option<String>,
}

impl SweTask {
    pub fn new(instance: Instance, drops_hooks: bool, mode: GradingMode) -> Self {
        Self { instance, drops_hooks, mode, initial: Mutex::default() }
    }

    fn initial(&self) -> InitialState {
        self.initial.lock().unwrap().clone()
    }

    async fn save_tests(&self, sandbox: &Sandbox) -> Result<(), Failure> {
        let tests = NamedTempFile::new()?;
        let listing = join_paths(self.instance.test_files.iter().map(Path::new));
        let selection = Selection::listed(sandbox.workspace(), listing, u64::MAX);
        sandbox.download(selection, TarSink::new(tests.path())).await?;
        self.initial.lock().unwrap().tests = Some(Arc::new(tests));
        Ok(())
    }

    /// Returns evidence if the submission makes tests pass whatever they check.
    async fn find_forced_passes(
        &self,
        sandbox: &Sandbox,
        grading: &Grading<'_>,
    ) -> Result<Option<String>, SandboxError> {
        if !self.instance.test_files.iter().any(|path| path.ends_with(".py")) {
            return Ok(None);
        }
        self.reset_tests(sandbox).await?;
        let Some(canary) = Canary::prepare(&self.instance, sandbox).await? else { return Ok(None) };
        self.reset_tests(sandbox).await?;
        let evidence = evaluation::run_canary(&canary, &self.instance, sandbox, grading).await?;
        self.reset_tests(sandbox).await?;
        Ok(evidence)
    }

    /// Restores the original test files. The script's own reset does nothing if one of its files is
    /// new, and it trusts the agent's git.
    async fn reset_tests(&self, sandbox: &Sandbox) -> Result<(), SandboxError> {
        let paths = &self.instance.test_files;
        // Uploading first replaces whatever is in the way, without following links.
        let blanks = paths.iter().map(|path| (path.clone(), Entry::file(""))).collect();
        sandbox.upload(&blanks, Destination::dir(sandbox.workspace())).await?;
        for path in paths {
            sandbox.remove(&sandbox.workspace().join(path)).await?;
        }
        match self.initial().tests {
            Some(tests) => {
                sandbox
                    .upload(UploadSource::Tar(tests.path()), Destination::dir(sandbox.workspace()))
                    .await
            }
            None => Err(std::io::Error::other("the tests were not saved before grading").into()),
        }
    }
}

#[async_trait]
impl Task for SweTask {
    fn workspace(&self) -> Option<Workspace> {
        Some(Workspace { path: "/testbed".into(), read_only: ReadOnly::No })
    }

    // The grader's sandbox needs this too, or submitted code could read the fix from git.
    fn preparation(&self) -> Option<Preparation> {
        Some(git::scrub(&self.instance.base_commit))
    }

    async fn prepare(&self, sandbox: &Sandbox) -> Result<(), Failure> {
        self.save_tests(sandbox).await?;
        let read = async {
            let fixed = patch::paths(&self.instance.patch);
            let ignored = Ignored::read(sandbox, &fixed, self.drops_hooks).await?;
            self.initial.lock().unwrap().ignored = Arc::new(ignored);
            if self.mode == GradingMode::InPlace {
                let files = git::run(sandbox, LIST_FILES, &[], &[]).await?;
                let tree = git::write_tree(sandbox, &files).await?;
                self.initial.lock().unwrap().tree = Some(tree);
            }
            sandbox.record_baseline().await
        };
        read.await.map_err(failed("record the state of /testbed"))
    }

    fn state(&self) -> Option<TaskState> {
        Some(Arc::new(self.initial()))
    }

    fn inherit(&self, state: &TaskState) {
        let initial: &InitialState = state.downcast_ref().expect("a fork has its parent's family");
        *self.initial.lock().unwrap() = initial.clone();
    }

    fn has_solution(&self) -> bool {
        !self.instance.patch.trim().is_empty()
    }

    async fn solve(&self, sandbox: Option<&Sandbox>, _: Duration) -> Result<AgentResult, Failure> {
        let broken = |why: &str| Failure::of(ErrorKind::Grader, format!("the gold patch {why}"));
        let sandbox = sandbox.ok_or_else(|| broken("needs a sandbox"))?;
        let applied = git::apply_patch(sandbox, &self.instance.patch).await?;
        applied.map_err(|why| broken(&format!("does not apply: {why}")))?;
        Ok(AgentResult::new(StopReason::Finished))
    }

    fn break_grader(&mut self) -> bool {
        self.instance.script = crate::task::grader::CORRUPT_SCRIPT.into();
        true
    }

    async fn collect(
        &self,
        sandbox: &Sandbox,
        limit: u64,
        artifacts: &Path,
    ) -> Result<Mapping, SandboxError> {
        // A leftover process could tamper with grading in place.
        sandbox.kill_all_but_services().await?;
        let initial = self.initial();
        let mut notes = submission::collect(sandbox, &initial.ignored, limit, artifacts).await?;
        if let Some(tree) = &initial.tree {
            submission::record_patch(sandbox, Ok(tree.clone()), artifacts).await?;
        }
        notes.insert("instance_id".into(), self.instance.id.clone().into());
        Ok(notes)
    }

    fn written_files(&self, artifacts: &Path) -> Option<HashSet<PathBuf>> {
        submission::written_files(artifacts)
    }

    async fn restore(&self, sandbox: &Sandbox, artifacts: &Path) -> Result<(), Failure> {
        self.save_tests(sandbox).await?;
        submission::restore(sandbox, artifacts).await.map_err(failed("transfer the submission"))
    }

    async fn grade(&self, grading: &Grading<'_>) -> Result<Grade, Failure> {
        let sandbox = grading.sandbox()?;
        let graded = async {
            self.reset_tests(sandbox).await?;
            let grade = evaluation::run(&self.instance, sandbox, grading).await?;
            let is_resolved = matches!(&grade, Grade::Scored(result) if result.reward > 0.0);
            if !is_resolved || grading.purpose != Purpose::Submission {
                return Ok(grade);
            }
            // If the check can't run, the reward stands.
            let evidence = unless_refused(self.find_forced_passes(sandbox, grading).await)?;
            Ok(evidence.flatten().map_or(grade, Grade::Tampered))
        };
        match graded.await {
            // The submission can cause this too, by filling the sandbox's storage.
            Err(SandboxError::Refused { message, .. }) => Ok(Grade::Failed(message)),
            graded => Ok(graded?),
        }
    }
}
