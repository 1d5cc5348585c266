//! A caller's own commands and file transfers. They have the rights of the agent, and no more.

use super::MAX_BYTES;
use super::command::{CommandLine, ExecRequest, ExecResponse};
use crate::agent::AgentContext;
use crate::base::outcome::Failure;
use crate::base::text;
use crate::sandbox::{Cause, Exec, ExecLimits, Found, Output, Sandbox, SandboxError};
use crate::serve::error::{ApiError, Code};
use std::path::{Path, PathBuf};

/// The limit for each stream.
const OUTPUT_BYTES: u64 = 8 << 20;
const MAX_LOGGED_CHARS: usize = 4000;

/// Why a request to a session did not succeed.
pub enum Unserved {
    /// The session goes on.
    Rejected(ApiError),
    Failed(Failure),
}

impl From<ApiError> for Unserved {
    fn from(error: ApiError) -> Self {
        Self::Rejected(error)
    }
}

impl From<Failure> for Unserved {
    fn from(failure: Failure) -> Self {
        Self::Failed(failure)
    }
}

impl From<std::io::Error> for Unserved {
    fn from(error: std::io::Error) -> Self {
        Self::Failed(error.into())
    }
}

fn sandbox<'a>(context: &AgentContext<'a>) -> Result<&'a Sandbox, ApiError> {
    let problem = "the task has no sandbox, since only its answer is graded";
    context.sandbox.ok_or_else(|| Code::NoSandbox.with(problem))
}

/// On `local`, the workspace is not at the path that the task names.
fn locate(sandbox: &Sandbox, context: &AgentContext<'_>, path: &Path) -> PathBuf {
    sandbox.workspace().join(path.strip_prefix(context.workspace).unwrap_or(path))
}

fn file_error(path: &Path) -> impl Fn(SandboxError) -> Unserved {
    move |error| {
        let code = match error {
            SandboxError::Refused { cause: Cause::Missing, .. } => Code::NoFile,
            SandboxError::Refused { cause: Cause::TooLarge, .. } => Code::TooLarge,
            SandboxError::Refused { .. } => Code::Refused,
            _ => return Unserved::Failed(error.into()),
        };
        code.with(format_args!("{}: {error}", path.display())).into()
    }
}

pub async fn read(context: &AgentContext<'_>, path: &Path) -> Result<Vec<u8>, Unserved> {
    let sandbox = sandbox(context)?;
    let found = sandbox.read(&locate(sandbox, context, path), MAX_BYTES as u64).await;
    match found.map_err(file_error(path))? {
        Found::File(content) => Ok(content),
        Found::Folder(_) => {
            Err(Code::Refused.with(format_args!("{} is a directory", path.display())).into())
        }
    }
}

pub async fn write(context: &AgentContext<'_>, path: &Path, data: &[u8]) -> Result<(), Unserved> {
    let sandbox = sandbox(context)?;
    context.log.note(format_args!("write {} ({} bytes)", path.display(), data.len()))?;
    let target = locate(sandbox, context, path);
    let mut written = sandbox.write(&target, data.into(), false).await;
    if let Err(SandboxError::Refused { cause: Cause::Missing, .. }) = written
        && let Some(parent) = target.parent()
    {
        // The guest's own requests would create it whatever the user's permissions are.
        let argv = ["mkdir", "-p", &parent.to_string_lossy()].map(String::from).into();
        let bounds = ExecLimits { timeout: context.budget.time_left(), output_bytes: 4096 };
        let mkdir = sandbox.exec(Exec { argv, bounds, ..Exec::default() }).await;
        let mkdir = mkdir.map_err(file_error(path))?;
        if mkdir.exit_code != 0 {
            return Err(Code::Refused.with(mkdir.stderr.text().trim()).into());
        }
        written = sandbox.write(&target, data.into(), false).await;
    }
    written.map_err(file_error(path))
}

pub async fn exec(
    context: &AgentContext<'_>,
    request: ExecRequest,
) -> Result<ExecResponse, Unserved> {
    let sandbox = sandbox(context)?;
    let is_shell_text = matches!(request.command, CommandLine::Shell(_));
    let argv = match request.command {
        CommandLine::Argv(argv) => argv,
        CommandLine::Shell(script) => vec!["bash".into(), "-c".into(), script],
    };
    let logged = text::excerpt(&serde_json::json!(argv).to_string(), MAX_LOGGED_CHARS);
    context.log.note(format_args!("exec {logged}"))?;
    let time_left = context.budget.time_left();
    let timeout = request.timeout.map_or(time_left, |timeout| timeout.0.min(time_left));
    let mut exec = Exec {
        argv,
        cwd: request.cwd.map(|cwd| locate(sandbox, context, &cwd)),
        env: request.env.unwrap_or_default().0,
        stdin: request.stdin.unwrap_or_default().into(),
        bounds: ExecLimits { timeout, output_bytes: OUTPUT_BYTES },
        ..Exec::default()
    };
    let mut output = sandbox.exec(exec.clone()).await;
    if is_shell_text && let Err(SandboxError::Refused { cause: Cause::Missing, .. }) = output {
        exec.argv[0] = "sh".into();
        output = sandbox.exec(exec).await;
    }
    let response = match output {
        Ok(output) => response(output),
        // A model may have written the command, so this is an outcome and not an error.
        Err(SandboxError::Refused { cause, message }) => ExecResponse {
            exit_code: if cause == Cause::Missing { 127 } else { 126 },
            stdout: String::new(),
            stderr: format!("can't start the command: {message}\n"),
            timed_out: false,
            truncated: false,
        },
        Err(error) => return Err(Failure::from(error).into()),
    };
    let printed =
        [&response.stdout, &response.stderr].map(|it| text::excerpt(it, MAX_LOGGED_CHARS));
    context.log.note(format_args!("exit code {}\n{}", response.exit_code, printed.concat()))?;
    Ok(response)
}

fn response(output: Output) -> ExecResponse {
    let mut stderr = output.stderr.text();
    if let Some(limit) = &output.limit_hit {
        stderr += &format!("[killed for passing {limit}]\n");
    }
    ExecResponse {
        exit_code: output.exit_code,
        stdout: output.stdout.text(),
        stderr,
        timed_out: output.timed_out,
        truncated: output.stdout.dropped + output.stderr.dropped > 0,
    }
}
