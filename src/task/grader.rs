//! A grading program, which is uploaded to the sandbox after the agent and produces a reward.

use super::file_set::{make_runnable, normalize_path, with_files};
use super::grading::{Grade, Grading, GradingMode, Purpose};
use super::infra_errors;
use super::tamper::{self, InPlaceGrader};
use crate::base::outcome::{Failure, TaskResult, metrics_in};
use crate::base::typed::{self, Invalid, Variables};
use crate::base::{text, thinking};
use crate::files::Destination;
use crate::sandbox::{
    Cause, Entry, Exec, ExecLimits, Files, Output, Sandbox, SandboxError, TamperReport,
};
use serde::Deserialize;
use serde_json::Value;
use std::fs;
use std::path::Path;

/// The output limit for each stream. The reward line may be up to half of this.
const OUTPUT_BYTES: u64 = 2 << 20;
/// The agent's final answer. It is among the grader's files, so that the tamper watch covers it.
pub(crate) const ANSWER_FILE: &str = ".unirun-answer";

/// How a [`Grader`] reports its reward.
#[derive(Debug, Clone, Copy, Default, PartialEq, Deserialize, schemars::JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Score {
    /// The grader exits with 0, and its last line of output is `{"reward": number, ...}`.
    #[default]
    Json,
    /// The reward is 1 if the grader exits with 0, and 0 otherwise.
    ExitCode,
}

/// A grading program and its files. Call [`Grader::run`] from [`Task::grade`](super::Task::grade).
#[derive(Debug, Default, Clone)]
pub struct Grader {
    /// The grader's files, which are uploaded to a new directory outside the workspace.
    pub files: Files,
    /// The program and its arguments. One that names an entry of `files` is replaced with that
    /// file's absolute path.
    pub command: Vec<String>,
    /// Whether to pass the workspace's path as the last argument.
    pub takes_workspace: bool,
    /// Environment variables, in addition to `UNIRUN_GRADER`, `UNIRUN_WORKSPACE` and
    /// `UNIRUN_ANSWER`.
    pub env: Vec<(String, String)>,
    /// How the program reports its reward.
    pub score: Score,
}

with_files! {
    pub struct GraderConfig {
        entrypoint: Option<String>,
        command: Option<Vec<String>>,
        env: Variables,
        score: Score,
    }
}

impl GraderConfig {
    pub fn build(mut self) -> Result<Grader, Invalid> {
        let mut files = self.take_files()?;
        let mut make_executable =
            |path: &str| normalize_path(path).ok().filter(|path| make_runnable(&mut files, path));
        // A row's `command` takes precedence over an `entrypoint` in the defaults.
        let takes_workspace = self.command.is_none();
        let command = match (self.command, self.entrypoint) {
            (Some(command), _) => {
                make_executable(match command.as_slice() {
                    [] => return Err(Invalid::new("command", "the list is empty")),
                    [shell, script, ..] if shell == "sh" || shell == "bash" => script,
                    [program, ..] => program,
                });
                command
            }
            (None, Some(entrypoint)) => match make_executable(&entrypoint) {
                Some(path) if path.ends_with(".py") => vec!["python3".into(), path],
                Some(path) => vec![path],
                None => {
                    let advice = typed::suggest(&entrypoint, files.keys().map(String::as_str));
                    return Err(Invalid::new(
                        "entrypoint",
                        format!("`{entrypoint}` is not among the grader's files; {advice}"),
                    ));
                }
            },
            (None, None) => {
                let problem = "give an `entrypoint` or a `command`, or in a task directory name \
                               the program grade.py, grade.sh or grade";
                return Err(Invalid::new("", problem));
            }
        };
        Ok(Grader { files, command, takes_workspace, env: self.env.0, score: self.score })
    }
}

/// A script that is a syntax error in both shell and Python.
pub(super) const CORRUPT_SCRIPT: &str = "#!/bin/sh\n)( broken on purpose\n";

impl Grader {
    /// Breaks the grader, for `verify-grader`. With `score: exit_code` the command is replaced too,
    /// since only a grader that can't start is distinguishable from a wrong answer.
    pub(super) fn corrupt(&mut self) {
        if self.score == Score::ExitCode || self.files.is_empty() {
            self.command = vec!["a-grader-that-is-not-there".into()];
        }
        for entry in self.files.values_mut() {
            *entry = Entry::File { content: CORRUPT_SCRIPT.into(), mode: 0o755 };
        }
    }

    /// Uploads the grader's files, runs its command and reads the reward. When grading in place,
    /// this also runs the tamper checks.
    pub async fn run(&self, grading: &Grading<'_>) -> Result<Grade, Failure> {
        if grading.mode == GradingMode::InPlace {
            return tamper::grade_in_place(self, grading).await;
        }
        let sandbox = grading.sandbox()?;
        let dir = sandbox.random_temp_path();
        let result = async {
            self.upload(sandbox, &dir, grading).await?;
            self.execute(sandbox, &dir, grading).await
        };
        self.read_grade(result.await, grading)
    }

    /// Uploads the grader's files and the agent's answer to a new directory.
    async fn upload(
        &self,
        sandbox: &Sandbox,
        dir: &Path,
        grading: &Grading<'_>,
    ) -> Result<(), SandboxError> {
        let answer = Entry::file(thinking::remove(&grading.agent.output).as_bytes());
        let answer = Files::from([(ANSWER_FILE.into(), answer)]);
        sandbox.upload(&answer, Destination::dir(dir).cleared()).await?;
        sandbox.upload(&self.files, Destination::dir(dir)).await
    }

    fn read_grade(
        &self,
        result: Result<Output, SandboxError>,
        grading: &Grading<'_>,
    ) -> Result<Grade, Failure> {
        let workspace = grading.sandbox()?.workspace();
        let output = match result {
            Err(SandboxError::Refused { message, .. }) if self.runs_the_submission(workspace) => {
                return Ok(Grade::Scored(TaskResult::new(0.0).with("reason", message)));
            }
            // The submission can cause this too, by filling the sandbox's storage.
            Err(SandboxError::Refused { message, .. }) => return Ok(Grade::Failed(message)),
            result => result?,
        };
        let (stdout, stderr) = (output.stdout.text(), output.stderr.text());
        for (name, text) in [("grader.stdout", &stdout), ("grader.stderr", &stderr)] {
            if !text.is_empty() {
                fs::write(grading.artifacts.join(name), text)?;
            }
        }
        if output.timed_out {
            return Ok(Grade::TimedOut);
        }
        if output.exit_code == 0 {
            return Ok(match self.score {
                Score::ExitCode => Grade::Scored(TaskResult::new(1.0)),
                Score::Json => read_reward(&stdout).map_or_else(Grade::Failed, Grade::Scored),
            });
        }
        let last_output = text::tail(&stderr, 500);
        if self.score == Score::Json
            || infra_errors::did_not_start(output.exit_code, &stderr, workspace)
        {
            return Ok(Grade::Failed(format!(
                "the grader exited with {}: {last_output}",
                output.exit_code
            )));
        }
        let mut result = TaskResult::new(0.0);
        super::failed_tests::record(&mut result, &[&stdout, &stderr]);
        Ok(match infra_errors::in_exit_status(&output).or_else(|| infra_errors::in_log(&stderr)) {
            Some(sign) => Grade::SuspectedInfraFailure(result, format!("{sign}: {last_output}")),
            None => Grade::Scored(result),
        })
    }

    /// Whether the command is a program in the workspace, whose exit code is the score.
    fn runs_the_submission(&self, workspace: &Path) -> bool {
        self.score == Score::ExitCode
            && self.command.first().is_some_and(|program| {
                !self.is_own_file(program) && infra_errors::is_in_workspace(program, workspace)
            })
    }

    fn is_own_file(&self, argument: &str) -> bool {
        self.files.contains_key(argument.trim_start_matches("./"))
    }

    async fn execute(
        &self,
        sandbox: &Sandbox,
        dir: &Path,
        grading: &Grading<'_>,
    ) -> Result<Output, SandboxError> {
        let workspace = sandbox.workspace().display().to_string();
        let resolve = |argument: &String| {
            if self.is_own_file(argument) {
                dir.join(argument).display().to_string()
            } else {
                argument.clone()
            }
        };
        let mut argv: Vec<_> = self.command.iter().map(resolve).collect();
        if self.takes_workspace {
            argv.push(workspace.clone());
        }
        let mut env = vec![
            ("UNIRUN_GRADER".into(), dir.display().to_string()),
            ("UNIRUN_WORKSPACE".into(), workspace),
            ("UNIRUN_ANSWER".into(), dir.join(ANSWER_FILE).display().to_string()),
        ];
        env.extend(self.env.clone());
        let mut exec = Exec {
            argv,
            env,
            bounds: ExecLimits { timeout: grading.timeout, output_bytes: OUTPUT_BYTES },
            private_stdout: grading.mode == GradingMode::InPlace,
            ..Exec::default()
        };
        match sandbox.exec(exec.clone()).await {
            Err(missing @ SandboxError::Refused { cause: Cause::Missing, .. })
                if exec.argv[0] == "python3" =>
            {
                exec.argv[0] = "python".into();
                sandbox.exec(exec).await.map_err(|error| match error {
                    SandboxError::Refused { .. } => missing,
                    other => other,
                })
            }
            output => output,
        }
    }
}

impl InPlaceGrader for Grader {
    fn test_files(&self) -> Files {
        self.files.clone()
    }

    fn entry_text(&self) -> String {
        let mut text = self.command.join(" ");
        for argument in self.command.iter().filter(|argument| !argument.ends_with(".py")) {
            if let Some(Entry::File { content, .. }) =
                self.files.get(argument.trim_start_matches("./"))
            {
                text = format!("{text}\n{}", String::from_utf8_lossy(content));
            }
        }
        text
    }

    async fn run_watched(
        &self,
        grading: &Grading<'_>,
        stubs: &Files,
    ) -> Result<(Grade, TamperReport), Failure> {
        let sandbox = grading.sandbox()?;
        let dir = sandbox.random_temp_path();
        let result = async {
            sandbox.freeze().await?;
            self.upload(sandbox, &dir, grading).await?;
            sandbox.upload(stubs, Destination::dir(&dir)).await?;
            sandbox.watch_files(&dir, Vec::new(), grading.purpose == Purpose::Control).await?;
            self.execute(sandbox, &dir, grading).await
        };
        let grade = self.read_grade(result.await, grading)?;
        Ok((grade, sandbox.tamper_report().await?))
    }

    async fn probe(&self, grading: &Grading<'_>) -> Result<Option<String>, Failure> {
        let sandbox = grading.sandbox()?;
        let template = Exec { env: self.env.clone(), ..Exec::default() };
        let dir = sandbox.random_temp_path();
        Ok(tamper::probe_programs(sandbox, &self.entry_text(), &dir, template).await?)
    }
}

pub(super) fn read_reward(stdout: &str) -> Result<TaskResult, String> {
    let line = stdout.lines().rfind(|line| !line.trim().is_empty()).unwrap_or_default();
    if let Ok(Value::Object(mut info)) = serde_json::from_str(line)
        && let Some(reward) = info.shift_remove("reward").and_then(|reward| reward.as_f64())
    {
        let metrics = info.get("metrics").and_then(Value::as_object).map(metrics_in);
        let metrics = metrics.unwrap_or_default();
        return Ok(TaskResult { info, metrics, ..TaskResult::new(reward) });
    }
    let found = if line.is_empty() {
        "the output is empty".into()
    } else {
        format!("the line was `{}`", text::excerpt(line, 200))
    };
    Err(format!(
        r#"the grader's last line must be JSON of the form {{"reward": a finite number}}, but {found}"#
    ))
}
