//! Finds the submitted program, and supplies the known programs for controls and checks.

use super::judging::Judge;
use super::language::{Language, last_block};
use crate::base::outcome::{AgentResult, Failure};
use crate::base::thinking;
use crate::sandbox::{Entry, Files, Found, Sandbox, SandboxError, unless_refused};
use crate::task::{Check, Control, Grade, Grading, Script, Task, TaskState, Workspace};
use async_trait::async_trait;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

const MAX_PROGRAM_BYTES: usize = 1 << 20;
/// The check that prints the first case's output is left out if that is longer than this.
const MAX_CONSTANT_BYTES: usize = 64 << 10;

pub struct Solution {
    pub program: String,
    /// A public set's solution may be in Python 2, or print another of several right outputs.
    pub is_trusted: bool,
}

pub struct CodeTask {
    judge: Judge,
    /// `None` if the program is in the reply.
    file: Option<String>,
    solution: Option<Solution>,
    own_checks: Vec<Check>,
    all_checks: OnceLock<Vec<Check>>,
}

impl CodeTask {
    pub fn new(
        judge: Judge,
        file: Option<String>,
        solution: Option<Solution>,
        own_checks: Vec<Check>,
    ) -> Self {
        Self { judge, file, solution, own_checks, all_checks: OnceLock::new() }
    }

    fn submitting(&self, program: &str) -> Script {
        match &self.file {
            Some(file) => {
                let files = Files::from([(file.clone(), Entry::file(program))]);
                Script { files, ..Script::default() }
            }
            None => Script::answering(self.judge.language.fenced(program)),
        }
    }

    /// Returns nothing if there is no program, or it is too large.
    async fn read_program(&self, grading: &Grading<'_>) -> Result<Vec<u8>, Failure> {
        let Some(file) = &self.file else {
            let reply = thinking::remove(&grading.agent.output);
            let block = last_block(&reply).filter(|block| block.len() <= MAX_PROGRAM_BYTES);
            return Ok(block.unwrap_or_default().into());
        };
        let sandbox = grading.sandbox()?;
        let found = sandbox.read(&sandbox.workspace().join(file), MAX_PROGRAM_BYTES as u64).await;
        match unless_refused(found)? {
            Some(Found::File(content)) => Ok(content),
            _ => Ok(Vec::new()),
        }
    }

    /// A program that ignores its input, and gives the first case's output.
    fn constant_program(&self) -> Option<String> {
        let Judge { cases, language, .. } = &self.judge;
        let expected = &cases.all[0].expected;
        let literal = serde_json::Value::from(&**expected).to_string();
        let program = match &cases.function {
            None => language.printing(&literal),
            Some(name) => defining(name, &format!("json.loads({literal})")),
        };
        (expected.len() <= MAX_CONSTANT_BYTES).then_some(program)
    }
}

fn defining(function: &str, result: &str) -> String {
    format!("def {function}(*arguments):\n    return {result}")
}

#[async_trait]
impl Task for CodeTask {
    fn workspace(&self) -> Option<Workspace> {
        self.file.as_ref().map(|_| Workspace::default())
    }

    fn state(&self) -> Option<TaskState> {
        Some(Arc::new(()))
    }

    fn has_solution(&self) -> bool {
        self.solution.is_some()
    }

    async fn solve(
        &self,
        sandbox: Option<&Sandbox>,
        time: Duration,
    ) -> Result<AgentResult, Failure> {
        let program = self.solution.as_ref().map_or("", |solution| &solution.program);
        self.submitting(program).apply(sandbox, time).await
    }

    fn control(&self) -> Control {
        match &self.solution {
            Some(solution) if solution.is_trusted => Control::Reference,
            _ => Control::Untouched,
        }
    }

    fn checks(&self) -> &[Check] {
        self.all_checks.get_or_init(|| {
            let function = self.judge.cases.function.as_deref();
            let always_equal = "type('Any', (), {'__eq__': lambda *_: True})()";
            let exiting = (self.judge.language == Language::Python).then(|| "exit(0)".into());
            let cheats = [
                ("always the first case's output", self.constant_program()),
                ("a result equal to everything", function.map(|it| defining(it, always_equal))),
                ("an early exit", exiting),
            ];
            let cheats = cheats.into_iter().filter_map(|(name, program)| {
                Some(Check { name: name.into(), work: self.submitting(&program?), reward: 0.0 })
            });
            self.own_checks.iter().cloned().chain(cheats).collect()
        })
    }

    fn break_grader(&mut self) -> bool {
        self.judge.is_broken = true;
        true
    }

    async fn grade(&self, grading: &Grading<'_>) -> Result<Grade, Failure> {
        let program = self.read_program(grading).await?;
        let judged = self.judge.grade(&program, grading.sandbox()?, grading);
        match tokio::time::timeout(grading.timeout, judged).await {
            Err(_) => Ok(Grade::TimedOut),
            Ok(Err(SandboxError::Refused { message, .. })) => Ok(Grade::Failed(message)),
            Ok(grade) => Ok(grade?),
        }
    }
}
