//! The `file_tasks` family: a workspace of files, and a program that grades it.

use super::file_set::with_files;
use super::grader::{Grader, GraderConfig};
use super::grading::{Grade, Grading};
use super::script::{Check, CheckConfig, Script, ScriptConfig};
use super::settings::TaskSettings;
use super::traits::{Family, Task, TaskState};
use crate::base::outcome::{AgentResult, ErrorKind, Failure};
use crate::base::typed::Invalid;
use crate::sandbox::{Files, Sandbox};
use async_trait::async_trait;
use std::sync::Arc;
use std::time::Duration;

with_files! {
    pub struct FileTaskConfig {
        grader: Option<GraderConfig>,
        solution: Option<ScriptConfig>,
        checks: Vec<CheckConfig>,
        /// Top-level names that the workspace's files may not use.
        reserved_roots: Vec<String>,
    }
}

impl Family for FileTaskConfig {
    fn build(mut self, settings: &mut TaskSettings) -> Result<Box<dyn Task>, Invalid> {
        let files = self.take_files()?;
        let is_reserved = |path: &&String| {
            self.reserved_roots.iter().any(|root| path.split('/').next() == Some(root))
        };
        if let Some(path) = files.keys().find(is_reserved) {
            return Err(Invalid::new(
                format!("files.{path}"),
                "the path's first component is in `reserved_roots`",
            ));
        }
        if self.grader.is_none() && !settings.components.use_judge_only() {
            return Err(Invalid::new(
                "grader",
                "the key is missing; give the grader an `entrypoint` and `files`",
            ));
        }
        Ok(Box::new(FileTask {
            files,
            grader: self
                .grader
                .map(GraderConfig::build)
                .transpose()
                .map_err(|invalid| invalid.under("grader"))?,
            solution: self
                .solution
                .map(ScriptConfig::build)
                .transpose()
                .map_err(|invalid| invalid.under("solution"))?,
            checks: CheckConfig::build_all(self.checks)?,
        }))
    }
}

struct FileTask {
    files: Files,
    /// `None` if only a judge grades the task.
    grader: Option<Grader>,
    solution: Option<Script>,
    checks: Vec<Check>,
}

fn missing_key(key: &str) -> Failure {
    Failure::of(ErrorKind::Grader, format_args!("the task has no `{key}`"))
}

#[async_trait]
impl Task for FileTask {
    fn files(&self) -> &Files {
        &self.files
    }

    fn state(&self) -> Option<TaskState> {
        Some(Arc::new(()))
    }

    fn has_solution(&self) -> bool {
        self.solution.is_some()
    }

    async fn solve(
        &self,
        sandbox: Option<&Sandbox>,
        time: Duration,
    ) -> Result<AgentResult, Failure> {
        self.solution.as_ref().ok_or_else(|| missing_key("solution"))?.apply(sandbox, time).await
    }

    fn checks(&self) -> &[Check] {
        &self.checks
    }

    fn grader(&mut self) -> Option<&mut Grader> {
        self.grader.as_mut()
    }

    async fn grade(&self, grading: &Grading<'_>) -> Result<Grade, Failure> {
        self.grader.as_ref().ok_or_else(|| missing_key("grader"))?.run(grading).await
    }
}
