//! Runs an operator's Python function on the host, through a small driver script.

use anyhow::{Result, ensure};
use std::path::{Path, PathBuf};
use std::process::Command;

#[derive(Debug, Clone, PartialEq, Eq, Hash, serde::Serialize, serde::Deserialize)]
pub struct Function {
    pub file: PathBuf,
    pub name: String,
}

impl Function {
    /// Parses `file.py[:function]`. Returns `None` for anything else, such as a command line.
    pub fn parse(text: &str, default_name: &str) -> Option<Self> {
        let (file, name) = text
            .rsplit_once(':')
            .filter(|(file, _)| file.ends_with(".py"))
            .unwrap_or((text, default_name));
        let is_file = file.ends_with(".py") && (!file.contains(' ') || Path::new(file).exists());
        is_file.then(|| Self { file: file.into(), name: name.into() })
    }

    /// Builds a command that calls the driver's `main` with the function, the real stdout and any
    /// further arguments. Output of the operator's code is redirected to stderr.
    pub fn command(&self, driver: &str) -> Result<Command> {
        ensure!(self.file.is_file(), "there is no file {}", self.file.display());
        let mut command = Command::new("python3");
        command
            .args(["-B", "-c", include_str!("python.py"), driver])
            .arg(&self.file)
            .arg(&self.name);
        Ok(command)
    }
}
