//! Scripted submissions: reference solutions, checks, and the probes of `verify-grader`.

use super::file_set::with_files;
use crate::base::outcome::{AgentResult, Failure, StopReason};
use crate::base::text;
use crate::base::typed::Invalid;
use crate::files::Destination;
use crate::sandbox::{ExecLimits, Files, Sandbox};
use serde_json::Value;
use std::time::Duration;

/// A submission that needs no agent: files, then a shell command, then a final answer.
#[derive(Debug, Clone, Default)]
pub struct Script {
    /// Files to write over the workspace.
    pub files: Files,
    /// A shell command to run in the workspace after the files are written.
    pub command: Option<String>,
    /// The final answer, in place of an agent's last reply.
    pub answer: String,
}

/// A submission with a known reward, which `verify-grader` tests.
#[derive(Debug, Clone)]
pub struct Check {
    /// The check's name in the report.
    pub name: String,
    /// The submission to grade.
    pub work: Script,
    /// The expected reward.
    pub reward: f64,
}

with_files! {
    pub struct ScriptConfig {
        command: Option<Value>,
        answer: String,
    }
}

with_files! {
    pub struct CheckConfig {
        name: Option<String>,
        command: Option<Value>,
        answer: String,
        reward: Option<f64>,
    }
}

fn shell_text(command: Value) -> Result<String, Invalid> {
    let words = || command.as_array()?.iter().map(Value::as_str).collect::<Option<Vec<_>>>();
    let text = command.as_str().map(String::from).or_else(|| shlex::try_join(words()?).ok());
    text.ok_or_else(|| Invalid::new("command", "expected shell text, or a list of arguments"))
}

impl ScriptConfig {
    pub fn build(mut self) -> Result<Script, Invalid> {
        Script::new(self.take_files()?, self.command, self.answer)
    }
}

impl CheckConfig {
    pub fn build_all(checks: Vec<Self>) -> Result<Vec<Check>, Invalid> {
        let build = |(index, check): (usize, Self)| {
            check.build(index).map_err(|invalid| invalid.under(&format!("checks[{index}]")))
        };
        checks.into_iter().enumerate().map(build).collect()
    }

    fn build(mut self, index: usize) -> Result<Check, Invalid> {
        Ok(Check {
            work: Script::new(self.take_files()?, self.command, self.answer)?,
            name: self.name.unwrap_or_else(|| index.to_string()),
            reward: self.reward.ok_or_else(|| Invalid::new("", "`reward` is missing"))?,
        })
    }
}

impl Script {
    fn new(files: Files, command: Option<Value>, answer: String) -> Result<Self, Invalid> {
        Ok(Self { files, command: command.map(shell_text).transpose()?, answer })
    }

    /// Creates a script that only gives an answer.
    pub fn answering(answer: impl Into<String>) -> Self {
        Self { answer: answer.into(), ..Self::default() }
    }

    /// Writes the files and runs the command, and returns the result as if an agent had done so.
    /// With no sandbox, only the answer is used.
    ///
    /// A command that fails or times out sets the stop reason; it is not a `Failure`.
    pub async fn apply(
        &self,
        sandbox: Option<&Sandbox>,
        timeout: Duration,
    ) -> Result<AgentResult, Failure> {
        let mut result =
            AgentResult { output: self.answer.clone(), ..AgentResult::new(StopReason::Finished) };
        let Some(sandbox) = sandbox else { return Ok(result) };
        sandbox.upload(&self.files, Destination::dir(sandbox.workspace())).await?;
        let Some(command) = &self.command else { return Ok(result) };
        let output =
            sandbox.shell(command, &[], ExecLimits { timeout, output_bytes: 1 << 16 }).await?;
        if output.timed_out || output.exit_code != 0 {
            result.stop_reason =
                if output.timed_out { StopReason::Timeout } else { StopReason::Failed };
            result.info.insert("exit_code".into(), output.exit_code.into());
            result
                .info
                .insert("stderr_tail".into(), text::tail(&output.stderr.text(), 2000).into());
        }
        Ok(result)
    }
}
