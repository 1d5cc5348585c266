//! A family with a workspace and a grading command, which unirun uploads and runs after the agent.
//!
//! cargo run --example grading_command -- run --config examples/grading_command.yaml

use serde::Deserialize;
use std::time::Duration;
use unirun::base::outcome::{AgentResult, Failure};
use unirun::base::typed::Invalid;
use unirun::sandbox::{Entry, Files, Sandbox};
use unirun::task::{Family, Grade, Grader, Grading, Score, Script, Task, TaskSettings};

/// The row gives the prompt, what `main.sh` must print, and a script that does.
#[derive(Deserialize)]
struct PrintsConfig {
    expected: String,
    script: String,
}

struct Prints {
    grader: Grader,
    solution: Script,
}

/// Runs a submission where it can't read the grader's files or memory. `unirun init` writes it too.
const HELPERS: &str = include_str!("../datasets/demo/grader/grading.py");

/// The expected text is read before the submission runs, which removes it from the disk.
const CHECK: &str = r#"from pathlib import Path
from grading import read, report, run

expected = Path(__file__).with_name("expected").read_text()
report({"output": run(["sh", "main.sh"], {"main.sh": read("main.sh")}).rstrip("\n") == expected})
"#;

impl Family for PrintsConfig {
    fn build(self, _: &mut TaskSettings) -> Result<Box<dyn Task>, Invalid> {
        let grader = Grader {
            files: Files::from([
                ("expected".into(), Entry::file(self.expected)),
                ("grade.py".into(), Entry::file(CHECK)),
                ("grading.py".into(), Entry::file(HELPERS)),
            ]),
            command: vec!["python3".into(), "grade.py".into()],
            takes_workspace: true,
            score: Score::Json,
            ..Grader::default()
        };
        let files = Files::from([("main.sh".into(), Entry::file(self.script))]);
        Ok(Box::new(Prints { grader, solution: Script { files, ..Script::default() } }))
    }
}

#[unirun::async_trait]
impl Task for Prints {
    fn has_solution(&self) -> bool {
        true
    }

    async fn solve(
        &self,
        sandbox: Option<&Sandbox>,
        time: Duration,
    ) -> Result<AgentResult, Failure> {
        self.solution.apply(sandbox, time).await
    }

    fn grader(&mut self) -> Option<&mut Grader> {
        Some(&mut self.grader)
    }

    async fn grade(&self, grading: &Grading<'_>) -> Result<Grade, Failure> {
        self.grader.run(grading).await
    }
}

fn main() -> std::process::ExitCode {
    unirun::cli::main(unirun::Registries::default().with_family::<PrintsConfig>("prints"))
}
