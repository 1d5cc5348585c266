//! Runs a scorer in Python processes that are reused for the whole run.

use crate::base::outcome::Failure;
use crate::base::python::Function;
use crate::task::grader::read_reward;
use crate::task::grading::Grade;
use anyhow::{Context, Result, ensure};
use serde_json::Value;
use std::collections::HashMap;
use std::process::Stdio;
use std::sync::{LazyLock, Mutex};
use std::time::Duration;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::process::{Child, ChildStdin, ChildStdout, Command};

/// The time limit for imports, which may load a model. It is separate from `verify_timeout`.
const START_TIMEOUT: Duration = Duration::from_secs(600);

#[derive(Clone, PartialEq, Eq, Hash)]
pub enum Program {
    /// The operator's function, and its file's digest.
    UserFunction {
        function: Function,
        digest: String,
    },
    Math,
}

impl Program {
    fn command(&self) -> Result<std::process::Command> {
        match self {
            Self::UserFunction { function, .. } => function.command(include_str!("worker.py")),
            Self::Math => Ok(super::math::worker_command()),
        }
    }

    fn name(&self) -> String {
        match self {
            Self::UserFunction { function, .. } => function.file.display().to_string(),
            Self::Math => "`math`".into(),
        }
    }
}

/// Idle workers; never more than the number of concurrent graders. Each exits when its input
/// closes.
static IDLE: LazyLock<Mutex<HashMap<Program, Vec<Worker>>>> = LazyLock::new(Mutex::default);

struct Worker {
    _process: Child,
    requests: ChildStdin,
    replies: BufReader<ChildStdout>,
}

impl Worker {
    async fn start(program: &Program) -> Result<Self> {
        let mut command = Command::from(program.command()?);
        // Use a separate process group, so that Ctrl-C is not reported as a scorer failure.
        let mut process = command
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .process_group(0)
            .kill_on_drop(true)
            .spawn()?;
        let (requests, replies) =
            process.stdin.take().zip(process.stdout.take()).context("the scorer has no pipes")?;
        let mut worker = Self { _process: process, requests, replies: BufReader::new(replies) };
        tokio::time::timeout(START_TIMEOUT, worker.receive()).await??;
        Ok(worker)
    }

    async fn receive(&mut self) -> Result<String> {
        let mut line = String::new();
        ensure!(self.replies.read_line(&mut line).await? > 0, "the scorer's process exited");
        Ok(line)
    }

    async fn request(&mut self, request: &Value) -> Result<String> {
        self.requests.write_all(format!("{request}\n").as_bytes()).await?;
        self.receive().await
    }
}

pub async fn score(
    program: &Program,
    request: &Value,
    timeout: Duration,
) -> Result<Grade, Failure> {
    let idle = IDLE.lock().unwrap().get_mut(program).and_then(Vec::pop);
    let mut worker = match idle {
        Some(worker) => worker,
        None => Worker::start(program).await.map_err(|error| {
            Failure::Config(format!("the scorer {} did not start: {error:#}", program.name()))
        })?,
    };
    let reply = match tokio::time::timeout(timeout, worker.request(request)).await {
        Err(_) => return Ok(Grade::TimedOut),
        Ok(Err(error)) => return Ok(Grade::Failed(error.to_string())),
        Ok(Ok(reply)) => reply,
    };
    IDLE.lock().unwrap().entry(program.clone()).or_default().push(worker);
    Ok(match serde_json::from_str(&reply) {
        Ok(exception) => Grade::Failed(exception),
        Err(_) => read_reward(&reply).map_or_else(Grade::Failed, Grade::Scored),
    })
}
