//! A Python process that has loaded a harness, and answers each line of JSON with one.

use crate::base::text;
use anyhow::{Context, Result, bail};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;
use std::io::{BufRead, BufReader, Write};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, ChildStdin, ChildStdout, Command, Stdio};

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Reply {
    Value(Value),
    Error(String),
}

impl Reply {
    pub fn into_result<T: DeserializeOwned>(self) -> Result<T> {
        match self {
            Self::Value(value) => {
                serde_json::from_value(value).context("the harness's result has the wrong type")
            }
            Self::Error(message) => bail!("{}", text::excerpt(&text::one_line(&message), 500)),
        }
    }
}

pub struct Process {
    child: Child,
    requests: ChildStdin,
    replies: BufReader<ChildStdout>,
}

impl Process {
    pub fn spawn(python: &Path, family: &str, dir: &Path) -> Result<Self> {
        // `-I` keeps the current directory out of the import path. With a separate process group,
        // Ctrl-C is not reported as a failure of the parser.
        let mut child = Command::new(python)
            .args(["-I", "-B", "-X", "utf8", "-c", include_str!("driver.py"), family])
            .arg(dir)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::null())
            .process_group(0)
            .spawn()
            .with_context(|| format!("can't run {}", python.display()))?;
        let requests = child.stdin.take().expect("stdin is piped");
        let replies = BufReader::new(child.stdout.take().expect("stdout is piped"));
        Ok(Self { child, requests, replies })
    }

    pub fn request(&mut self, request: &Value) -> Result<Reply> {
        let line = format!("{request}\n");
        self.requests.write_all(line.as_bytes()).context("the harness's process has exited")?;
        self.receive()
    }

    pub fn receive(&mut self) -> Result<Reply> {
        let mut line = String::new();
        if self.replies.read_line(&mut line)? == 0 {
            bail!(
                "the harness's process crashed or exceeded its time limit ({})",
                self.child.wait()?
            );
        }
        serde_json::from_str(&line).context("the harness's reply is not valid")
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        // Either call fails only if the process has already ended.
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}
