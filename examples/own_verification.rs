//! A family with a workspace, which it verifies itself, in Rust, outside the sandbox.
//!
//! cargo run --example own_verification -- run --config examples/own_verification.yaml

use serde::Deserialize;
use std::time::Duration;
use unirun::base::outcome::{AgentResult, Failure, TaskResult};
use unirun::base::typed::Invalid;
use unirun::sandbox::{Entry, Files, Found, Sandbox, SandboxError};
use unirun::task::{Family, Grade, Grading, Prompt, Script, Task, TaskSettings};

#[derive(Deserialize)]
struct SortConfig {
    lines: Vec<String>,
}

struct Sort {
    files: Files,
    sorted: String,
}

impl Family for SortConfig {
    fn build(mut self, settings: &mut TaskSettings) -> Result<Box<dyn Task>, Invalid> {
        if self.lines.is_sorted() {
            return Err(Invalid::new("lines", "they are sorted already"));
        }
        settings.prompt = Prompt::from_text("Sort lines.txt in place, byte by byte.".into());
        let files = Files::from([("lines.txt".into(), Entry::file(self.lines.join("\n") + "\n"))]);
        self.lines.sort();
        Ok(Box::new(Sort { files, sorted: self.lines.join("\n") + "\n" }))
    }
}

#[unirun::async_trait]
impl Task for Sort {
    fn files(&self) -> &Files {
        &self.files
    }

    fn has_solution(&self) -> bool {
        true
    }

    async fn solve(
        &self,
        sandbox: Option<&Sandbox>,
        time: Duration,
    ) -> Result<AgentResult, Failure> {
        let command = Some("LC_ALL=C sort -o lines.txt lines.txt".into());
        Script { command, ..Script::default() }.apply(sandbox, time).await
    }

    async fn grade(&self, grading: &Grading<'_>) -> Result<Grade, Failure> {
        let sandbox = grading.sandbox()?;
        let is_right = match sandbox.read(&sandbox.workspace().join("lines.txt"), 1 << 20).await {
            Ok(Found::File(content)) => content == self.sorted.as_bytes(),
            // A file that is missing or unreadable is wrong work. A lost sandbox is not.
            Ok(Found::Folder(_)) | Err(SandboxError::Refused { .. }) => false,
            Err(error) => return Err(error.into()),
        };
        Ok(Grade::Scored(TaskResult::new(is_right.into())))
    }
}

fn main() -> std::process::ExitCode {
    unirun::cli::main(unirun::Registries::default().with_family::<SortConfig>("sort"))
}
