//! A family with no workspace: the reply alone is graded.
//!
//! cargo run --example no_workspace -- run --config examples/no_workspace.yaml

use serde::Deserialize;
use std::time::Duration;
use unirun::base::outcome::{AgentResult, Failure, TaskResult};
use unirun::base::typed::Invalid;
use unirun::sandbox::Sandbox;
use unirun::task::{Family, Grade, Grading, Prompt, Script, Task, TaskSettings, Workspace};

#[derive(Deserialize)]
struct Reverse {
    word: String,
}

impl Reverse {
    fn answer(&self) -> String {
        self.word.chars().rev().collect()
    }
}

impl Family for Reverse {
    fn build(self, settings: &mut TaskSettings) -> Result<Box<dyn Task>, Invalid> {
        settings.prompt = Prompt::from_text(format!("Spell `{}` backwards.", self.word));
        Ok(Box::new(self))
    }
}

#[unirun::async_trait]
impl Task for Reverse {
    fn workspace(&self) -> Option<Workspace> {
        None
    }

    fn has_solution(&self) -> bool {
        true
    }

    async fn solve(&self, _: Option<&Sandbox>, time: Duration) -> Result<AgentResult, Failure> {
        Script::answering(self.answer()).apply(None, time).await
    }

    async fn grade(&self, grading: &Grading<'_>) -> Result<Grade, Failure> {
        let is_right = grading.agent.output.trim() == self.answer();
        Ok(Grade::Scored(TaskResult::new(is_right.into())))
    }
}

fn main() -> std::process::ExitCode {
    unirun::cli::main(unirun::Registries::default().with_family::<Reverse>("reverse"))
}
