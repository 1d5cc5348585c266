//! A custom loader: a Python function, or any program that prints JSON lines.

use super::{Rows, buffered, jsonl};
use crate::base::python;
use crate::base::typed::Mapping;
use anyhow::{Context, Result, anyhow, ensure};
use serde_json::Value;
use std::path::Path;
use std::process::{Child, Command, Stdio};

const DEFAULT_FUNCTION: &str = "load_training_dataset";

pub struct Loader<'a> {
    /// `file.py[:function]`, or a command line.
    pub program: &'a str,
    pub dataset: Option<&'a Path>,
    pub options: Mapping,
}

/// Kills the loader process when its rows are dropped.
struct LoaderProcess(Child);

impl Drop for LoaderProcess {
    fn drop(&mut self) {
        let _ = self.0.kill().and_then(|()| self.0.wait());
    }
}

impl Loader<'_> {
    fn command(&self) -> Result<Command> {
        if let Some(function) = python::Function::parse(self.program, DEFAULT_FUNCTION) {
            let mut command = function.command(include_str!("loader.py"))?;
            command.arg(std::env::current_exe()?);
            return Ok(command);
        }
        let words = if Path::new(self.program).is_file() {
            Some(vec![self.program.into()])
        } else {
            shlex::split(self.program)
        };
        let words = words.context("a quote is never closed")?;
        ensure!(!words.is_empty(), "the command is empty");
        let mut command = Command::new(&words[0]);
        command.args(&words[1..]);
        Ok(command)
    }

    /// Starts the loader. Its stderr is inherited, and a failing exit status ends the rows with an
    /// error.
    pub fn rows(self) -> Result<Rows> {
        let name = format!("the loader `{}`", self.program);
        let start = || {
            let mut command = self.command()?;
            command
                .args(self.dataset)
                .env("UNIRUN_LOADER_KWARGS", Value::from(self.options.clone()).to_string());
            anyhow::Ok(LoaderProcess(command.stdout(Stdio::piped()).spawn()?))
        };
        let mut loader = start().with_context(|| format!("can't start {name}"))?;
        let rows = jsonl::rows(
            self.program.into(),
            buffered(loader.0.stdout.take().context("the loader has no stdout")?),
        );
        let failure = std::iter::once_with(move || match { &mut loader }.0.wait() {
            Ok(status) if status.success() => None,
            Ok(status) => Some(Err(anyhow!("{name} failed ({status})"))),
            Err(error) => Some(Err(error.into())),
        });
        Ok(Box::new(rows.chain(failure.flatten())))
    }
}
