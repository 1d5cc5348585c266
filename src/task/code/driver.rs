//! The runner's end of `driver.py`, which runs a program in the sandbox on one input at a time.

use super::judging::Judge;
use crate::base::text;
use crate::sandbox::{
    Cause, Process, ProcessInput, ProcessOutput, ProcessSpec, Sandbox, SandboxError,
};
use crate::task::grader::CORRUPT_SCRIPT;
use anyhow::{Context, Result, ensure};
use serde::Serialize;
use std::path::Path;
use std::time::Duration;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};

/// A case that takes this many times its limit, and `SPARE_TIME`, has no verdict: the machine is
/// overloaded, or the program has stopped the driver.
const OVERLOAD_FACTOR: u32 = 20;
const SPARE_TIME: Duration = Duration::from_secs(60);
const MAX_HEADER_BYTES: u64 = 200;
const MAX_ERROR_BYTES: usize = 16 << 10;

#[derive(Debug, Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Status {
    Accepted,
    WrongAnswer,
    RuntimeError,
    TimeLimit,
    OutputLimit,
    CompileError,
    NoCode,
}

/// One run of the program.
pub struct Run {
    /// `None` if it ended normally.
    pub failure: Option<Status>,
    /// Whether its process had run an earlier case.
    pub is_reused: bool,
    pub output: String,
    pub error: String,
}

pub struct Driver<'a> {
    sandbox: &'a Sandbox,
    process: Process,
    requests: ProcessInput,
    replies: BufReader<ProcessOutput>,
    /// The program, until it is sent with the first case.
    unsent: Vec<u8>,
    timeout: Duration,
}

pub fn no_verdict(message: String) -> SandboxError {
    SandboxError::Refused { cause: Cause::Other, message }
}

impl<'a> Driver<'a> {
    /// `binary` is the compiled program, if it is not Python.
    pub async fn start(
        judge: &Judge,
        program: &[u8],
        binary: Option<&Path>,
        sandbox: &'a Sandbox,
    ) -> Result<Self, SandboxError> {
        let source = if judge.is_broken { CORRUPT_SCRIPT } else { include_str!("driver.py") };
        let argv = [
            "python3",
            "-sB",
            "-c",
            source,
            &judge.case_timeout.as_secs_f64().to_string(),
            &binary.map(Path::to_string_lossy).unwrap_or_default(),
            judge.cases.function.as_deref().unwrap_or_default(),
            if judge.cases.has_apps_calls { "integer keys" } else { "" },
        ];
        // A fixed seed gives sets the same order in every run.
        let env = [
            ("PYTHONHASHSEED", "0"),
            ("PYTHONUTF8", "1"),
            ("PYTHONINTMAXSTRDIGITS", "0"),
            ("OMP_NUM_THREADS", "1"),
        ];
        let spec = ProcessSpec {
            argv: argv.map(String::from).into(),
            env: env.map(|(name, value)| (name.into(), value.into())).into(),
            ..ProcessSpec::default()
        };
        let mut process = sandbox.spawn(spec).await?;
        let streams = process.stdin.take().zip(process.stdout.take());
        let (requests, replies) = streams.expect("a new process has its streams");
        Ok(Self {
            sandbox,
            process,
            requests,
            replies: BufReader::new(replies),
            unsent: [format!("{}\n", program.len()).as_bytes(), program].concat(),
            timeout: judge.case_timeout.saturating_mul(OVERLOAD_FACTOR) + SPARE_TIME,
        })
    }

    pub async fn run(
        &mut self,
        input: &str,
        max_output: usize,
        needs_new_process: bool,
    ) -> Result<Run, SandboxError> {
        let mut request = std::mem::take(&mut self.unsent);
        let header = format!("{} {max_output} {}\n", input.len(), u8::from(needs_new_process));
        request.extend([header.as_bytes(), input.as_bytes()].concat());
        let problem =
            match tokio::time::timeout(self.timeout, self.exchange(&request, max_output)).await {
                Ok(Ok(run)) => return Ok(run),
                Ok(Err(error)) => error.to_string(),
                Err(_) => "it did not reply in time".into(),
            };
        self.process.kill();
        let mut printed = Vec::new();
        if let Some(stderr) = self.process.stderr.take() {
            let mut stderr = stderr.take(MAX_ERROR_BYTES as u64);
            let _ = tokio::time::timeout(SPARE_TIME, stderr.read_to_end(&mut printed)).await;
        }
        self.sandbox.ensure_alive()?;
        let printed = text::tail(&String::from_utf8_lossy(&printed), 500);
        Err(no_verdict(format!("the process that runs the cases failed: {problem}. {printed}")))
    }

    async fn exchange(&mut self, request: &[u8], max_output: usize) -> Result<Run> {
        self.requests.write_all(request).await?;
        let mut header = String::new();
        (&mut self.replies).take(MAX_HEADER_BYTES).read_line(&mut header).await?;
        let fields: [_; 4] =
            header.split_whitespace().collect::<Vec<_>>().try_into().ok().context("it exited")?;
        let [status, is_reused, output_bytes, error_bytes] = fields;
        let failure = match status {
            "ok" => None,
            "time_limit" => Some(Status::TimeLimit),
            "output_limit" => Some(Status::OutputLimit),
            "compile_error" => Some(Status::CompileError),
            _ => Some(Status::RuntimeError),
        };
        Ok(Run {
            failure,
            is_reused: is_reused == "1",
            output: self.read_text(output_bytes.parse()?, max_output).await?,
            error: self.read_text(error_bytes.parse()?, MAX_ERROR_BYTES).await?,
        })
    }

    async fn read_text(&mut self, length: usize, limit: usize) -> Result<String> {
        ensure!(length <= limit, "its reply is too long");
        let mut bytes = vec![0; length];
        self.replies.read_exact(&mut bytes).await?;
        Ok(String::from_utf8_lossy(&bytes).into())
    }
}
