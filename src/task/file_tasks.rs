//! The `file_tasks` family: a workspace of files, and a program that grades it.

use super::contract::{Family, Grade, Grading, Task};
use super::file_set::{check_path, with_files};
use super::grader::{Grader, Score};
use super::settings::TaskSettings;
use crate::base::outcome::{AgentResult, ErrorKind, Failure, StopReason};
use crate::base::text;
use crate::base::typed::{Invalid, Variables};
use crate::sandbox::{Bounds, Entry, Files, Sandbox};
use async_trait::async_trait;
use std::time::Duration;

with_files! {
    pub struct FileTaskConfig {
        grader: Option<GraderConfig>,
        solution: Option<SolutionConfig>,
        checks: Vec<CheckConfig>,
        /// Top-level names that the workspace's files may not use.
        reserved_roots: Vec<String>,
    }
}

with_files! {
    struct GraderConfig {
        entrypoint: Option<String>,
        command: Option<Vec<String>>,
        env: Variables,
        score: Score,
    }
}

with_files! {
    struct SolutionConfig {
        command: Option<serde_json::Value>,
    }
}

with_files! {
    struct CheckConfig {
        name: String,
        command: Option<serde_json::Value>,
        reward: Option<f64>,
    }
}

impl GraderConfig {
    fn build(mut self) -> Result<Grader, Invalid> {
        let mut files = self.take_files()?;
        let mut make_executable = |path: &str| match files.get_mut(&check_path(path).ok()?)? {
            Entry::File { mode, .. } => {
                *mode |= 0o555;
                Some(())
            }
            _ => None,
        };
        // A row's command wins over an entrypoint in the defaults.
        let takes_workspace = self.command.is_none();
        let command = match (self.command, self.entrypoint) {
            (Some(command), _) => {
                make_executable(
                    command.first().ok_or_else(|| Invalid::new("command", "the list is empty"))?,
                );
                command
            }
            (None, Some(entrypoint)) => {
                if make_executable(&entrypoint).is_none() {
                    let advice =
                        crate::base::typed::suggest(&entrypoint, files.keys().map(String::as_str));
                    return Err(Invalid::new(
                        "entrypoint",
                        format!("`{entrypoint}` is not among the grader's files; {advice}"),
                    ));
                }
                let python = entrypoint.ends_with(".py").then(|| "python3".into());
                python.into_iter().chain(check_path(&entrypoint).ok()).collect()
            }
            (None, None) => return Err(Invalid::new("", "give an `entrypoint` or a `command`")),
        };
        Ok(Grader { files, command, takes_workspace, env: self.env.0, score: self.score })
    }
}

/// Work that needs no agent: files written over the workspace, then a command run in it.
struct Script {
    files: Files,
    command: Option<String>,
}

impl Script {
    fn new(files: Files, command: Option<serde_json::Value>) -> Result<Self, Invalid> {
        let as_text = |command: serde_json::Value| {
            let words = command.as_array().and_then(|words| {
                words.iter().map(|word| word.as_str()).collect::<Option<Vec<_>>>()
            });
            let text = command.as_str().map(String::from).or_else(|| shlex::try_join(words?).ok());
            text.ok_or_else(|| {
                Invalid::new("command", "expected shell text, or a list of arguments")
            })
        };
        Ok(Self { files, command: command.map(as_text).transpose()? })
    }

    async fn apply(&self, sandbox: &Sandbox, timeout: Duration) -> Result<AgentResult, Failure> {
        sandbox.upload(sandbox.workspace(), &self.files).await?;
        let Some(command) = &self.command else {
            return Ok(AgentResult::new(StopReason::Finished));
        };
        let output = sandbox.shell(command, &[], Bounds { timeout, output_bytes: 1 << 16 }).await?;
        let mut result = AgentResult::new(match output.exit_code {
            _ if output.timed_out => StopReason::Timeout,
            0 => StopReason::Finished,
            _ => StopReason::Failed,
        });
        if output.exit_code != 0 {
            result.info.insert("exit_code".into(), output.exit_code.into());
            result
                .info
                .insert("stderr_tail".into(), text::ending(&output.stderr.text(), 2000).into());
        }
        Ok(result)
    }
}

impl Family for FileTaskConfig {
    fn build(mut self, _: &mut TaskSettings) -> Result<Box<dyn Task>, Invalid> {
        let files = self.take_files()?;
        let is_reserved = |path: &&String| {
            self.reserved_roots.iter().any(|root| path.split('/').next() == Some(root))
        };
        if let Some(path) = files.keys().find(is_reserved) {
            return Err(Invalid::new(
                format!("files.{path}"),
                "its first part is in `reserved_roots`",
            ));
        }
        let grader = self.grader.ok_or_else(|| {
            Invalid::new("grader", "it is missing; give it an `entrypoint` and `files`")
        })?;
        let solution =
            self.solution.map(|mut solution| Script::new(solution.take_files()?, solution.command));
        for (index, mut check) in self.checks.into_iter().enumerate() {
            let under = |invalid: Invalid| invalid.under(&format!("checks[{index}]"));
            check.reward.ok_or_else(|| under(Invalid::new("", "`reward` is missing")))?;
            Script::new(check.take_files().map_err(under)?, check.command).map_err(under)?;
        }
        Ok(Box::new(FileTask {
            files,
            grader: grader.build().map_err(|invalid| invalid.under("grader"))?,
            solution: solution.transpose().map_err(|invalid| invalid.under("solution"))?,
        }))
    }
}

struct FileTask {
    files: Files,
    grader: Grader,
    solution: Option<Script>,
}

#[async_trait]
impl Task for FileTask {
    fn files(&self) -> &Files {
        &self.files
    }

    fn has_solution(&self) -> bool {
        self.solution.is_some()
    }

    async fn solve(
        &self,
        sandbox: Option<&Sandbox>,
        time: Duration,
    ) -> Result<AgentResult, Failure> {
        match self.solution.as_ref().zip(sandbox) {
            Some((solution, sandbox)) => solution.apply(sandbox, time).await,
            None => Err(Failure::of(ErrorKind::Grader, "the task has no `solution`")),
        }
    }

    async fn grade(&self, grading: &Grading<'_>) -> Result<Grade, Failure> {
        self.grader.run(grading).await
    }
}
