//! The steps of a SWE episode.

use super::canary::Canary;
use super::git::{self, failed};
use super::ignored::Ignored;
use super::instance::Instance;
use super::saved_tests::SavedTests;
use super::{evaluation, patch, start, submission};
use crate::base::outcome::{AgentResult, ErrorKind, Failure, StopReason};
use crate::base::typed::Mapping;
use crate::sandbox::{ReadOnly, Sandbox, SandboxError, unless_refused};
use crate::task::{
    Grade, Grading, GradingMode, LeakSearch, Preparation, Purpose, Task, TaskState, Workspace,
};
use async_trait::async_trait;
use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::Duration;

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
    tests: Option<Arc<SavedTests>>,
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
        let tests = SavedTests::take(&self.instance, sandbox).await;
        let tests = tests.map_err(failed("save the tests"))?;
        self.initial.lock().unwrap().tests = Some(Arc::new(tests));
        Ok(())
    }

    fn saved_tests(&self) -> Result<Arc<SavedTests>, SandboxError> {
        let not_saved = || std::io::Error::other("the tests were not saved before grading").into();
        self.initial().tests.ok_or_else(not_saved)
    }

    /// Returns evidence if the submission makes tests pass whatever they check.
    async fn find_forced_passes(
        &self,
        sandbox: &Sandbox,
        grading: &Grading<'_>,
    ) -> Result<Option<String>, SandboxError> {
        let tests = self.saved_tests()?;
        let in_python: Vec<_> = tests.paths().filter(|path| path.ends_with(".py")).collect();
        if in_python.is_empty() {
            return Ok(None);
        }
        tests.restore(sandbox).await?;
        let canary = Canary::prepare(&self.instance, &in_python, sandbox).await?;
        let Some(canary) = canary else { return Ok(None) };
        tests.restore(sandbox).await?;
        let evidence = evaluation::run_canary(&canary, &self.instance, sandbox, grading).await?;
        tests.restore(sandbox).await?;
        Ok(evidence)
    }
}

#[async_trait]
impl Task for SweTask {
    fn workspace(&self) -> Option<Workspace> {
        Some(Workspace { path: self.instance.workspace.clone().into(), read_only: ReadOnly::No })
    }

    // The grader's sandbox needs this too, or submitted code could read the fix from git.
    fn preparation(&self) -> Option<Preparation> {
        Some(start::preparation(&self.instance))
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
        read.await.map_err(failed("record the state of the repository"))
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
        let applied = if self.instance.patch_adds_bug {
            git::revert_patch(sandbox, &self.instance.patch).await?
        } else {
            git::apply_patch(sandbox, &self.instance.patch).await?
        };
        applied.map_err(|why| broken(&format!("does not apply: {why}")))?;
        Ok(AgentResult::new(StopReason::Finished))
    }

    fn leak_search(&self) -> Option<LeakSearch> {
        Some(self.instance.known_leaks.as_ref()?.search(&self.instance))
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
            self.saved_tests()?.restore(sandbox).await?;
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
