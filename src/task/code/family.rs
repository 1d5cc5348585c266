//! The keys of the `code` family.

use super::checker::Checker;
use super::judging::Judge;
use super::language::Language;
use super::problem;
use super::task::{CodeTask, Solution};
use crate::base::typed::{Invalid, Seconds};
use crate::task::script::CheckConfig;
use crate::task::{Family, GradingMode, Task, TaskSettings, normalize_path};
use serde::Deserialize;
use serde_json::Value;

/// LiveCodeBench's limit.
const DEFAULT_CASE_TIMEOUT: Seconds = Seconds::new(6);
/// Each case has its own limit.
const DEFAULT_VERIFY_TIMEOUT: Seconds = Seconds::new(86_400);

#[derive(Default, Deserialize, schemars::JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct CodeConfig {
    /// A list of `{input, output}`. The columns of the public sets work too.
    cases: Value,
    /// The Python function to call on each case, in place of running the program on its input.
    function: Option<String>,
    language: Language,
    /// The workspace file in which the agent writes the program. Without it, the program is the
    /// reply's last code block.
    file: Option<String>,
    checker: Checker,
    /// The seconds of CPU time for each case.
    case_timeout: Option<Seconds>,
    /// A program that is known to pass.
    solution: Option<String>,
    /// A public set's programs, which may not all pass.
    solutions: Value,
    checks: Vec<CheckConfig>,
}

impl Family for CodeConfig {
    fn build(self, settings: &mut TaskSettings) -> Result<Box<dyn Task>, Invalid> {
        let language = self.language;
        if settings.grading() == GradingMode::InPlace {
            return Err(Invalid::new("grading", "a program is always run in a clean sandbox"));
        }
        if !self.cases.is_null() {
            settings.metadata.insert("cases".into(), self.cases);
        }
        settings.metadata.shift_remove("incorrect_solutions");
        let cases = problem::take_cases(&mut settings.metadata, self.function)?;
        if cases.function.is_some() && language != Language::Python {
            return Err(Invalid::new("function", "only a Python function can be called"));
        }
        let file = self.file.as_deref().map(normalize_path).transpose();
        let file = file.map_err(|problem| Invalid::new("file", problem))?;
        if settings.prompt.0.is_empty() {
            let instruction = instruction(language, cases.function.as_deref(), file.as_deref());
            settings.prompt = problem::prompt(&settings.metadata, &instruction)?;
        }
        settings.verify_timeout.get_or_insert(DEFAULT_VERIFY_TIMEOUT);
        settings.grader_needs_sandbox = true;

        let solution = match self.solution {
            Some(program) => Some(Solution { program, is_trusted: true }),
            None => problem::first_solution(&self.solutions, language)
                .map(|program| Solution { program, is_trusted: false }),
        };
        let case_timeout = self.case_timeout.unwrap_or(DEFAULT_CASE_TIMEOUT).0;
        let judge =
            Judge { cases, language, checker: self.checker, case_timeout, is_broken: false };
        Ok(Box::new(CodeTask::new(judge, file, solution, CheckConfig::build_all(self.checks)?)))
    }
}

fn instruction(language: Language, function: Option<&str>, file: Option<&str>) -> String {
    let what = match function {
        Some(name) => format!("Write `{name}` in Python."),
        None => format!(
            "Write a {} program that reads standard input and prints the answer.",
            language.name()
        ),
    };
    match file {
        Some(file) => format!("{what} Save it as {file} in the working directory."),
        None => format!("{what} End your reply with all of its code in one fenced code block."),
    }
}
