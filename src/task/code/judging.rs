//! Runs a program on each case, and compares its outputs in the runner.
//!
//! `SandboxError::Refused` means that no verdict was reached. The episode then checks the
//! environment on a control.

use super::cases::{Case, Cases, only_item};
use super::checker::Checker;
use super::driver::{self, Driver, Run, Status};
use super::language::Language;
use crate::base::outcome::TaskResult;
use crate::base::text;
use crate::sandbox::{Exec, ExecLimits, Sandbox, SandboxError};
use crate::task::{Grade, Grading, Purpose};
use std::path::Path;
use std::time::Duration;

/// The compiler's limit is in CPU time too.
const COMPILE: &str =
    r#"ulimit -t 60; exec g++ -std=gnu++2a -O2 -DONLINE_JUDGE -w -x c++ -o "$1" -"#;
const COMPILE_LIMITS: ExecLimits =
    ExecLimits { timeout: Duration::from_secs(900), output_bytes: 16 << 10 };
/// An output may be this much longer than twice the expected one.
const SPARE_OUTPUT_BYTES: usize = 1 << 20;
const MAX_SHOWN_CHARS: usize = 2000;

pub struct Judge {
    pub cases: Cases,
    pub language: Language,
    pub checker: Checker,
    pub case_timeout: Duration,
    /// Set by `verify-grader`.
    pub is_broken: bool,
}

/// How far a program got.
struct Outcome {
    status: Status,
    passed: usize,
    /// What went wrong, for people.
    report: String,
}

impl Outcome {
    fn before_any_case(status: Status, report: String) -> Self {
        Self { status, passed: 0, report }
    }
}

impl Judge {
    pub async fn grade(
        &self,
        program: &[u8],
        sandbox: &Sandbox,
        grading: &Grading<'_>,
    ) -> Result<Grade, SandboxError> {
        let outcome = if program.trim_ascii().is_empty() {
            Outcome::before_any_case(Status::NoCode, String::new())
        } else {
            self.run(program, sandbox).await?
        };
        let compiler_may_be_broken =
            outcome.status == Status::CompileError && self.language == Language::Cpp;
        if compiler_may_be_broken || grading.purpose == Purpose::Control {
            self.check_environment(sandbox).await?;
        }
        let Outcome { status, passed, report } = outcome;
        if !report.is_empty() {
            std::fs::write(grading.artifacts.join("grader.stdout"), report)?;
        }
        let result = TaskResult::new((status == Status::Accepted).into())
            .with("verdict", serde_json::json!(status))
            .with("cases_passed", passed)
            .with("cases", self.cases.all.len());
        Ok(Grade::Scored(result))
    }

    /// Fails unless a trivial program works.
    async fn check_environment(&self, sandbox: &Sandbox) -> Result<(), SandboxError> {
        let all = vec![Case { input: String::new(), expected: "ok".into() }];
        let trivial = Self { cases: Cases { all, ..Cases::default() }, ..*self };
        let outcome = trivial.run(self.language.printing(r#""ok""#).as_bytes(), sandbox).await?;
        if outcome.status == Status::Accepted {
            return Ok(());
        }
        let (language, printed) = (self.language.name(), text::tail(&outcome.report, 500));
        Err(driver::no_verdict(format!("the sandbox can't run any {language} program: {printed}")))
    }

    async fn run(&self, program: &[u8], sandbox: &Sandbox) -> Result<Outcome, SandboxError> {
        let binary = (self.language == Language::Cpp).then(|| sandbox.random_temp_path());
        if let Some(binary) = &binary
            && let Some(errors) = compile(program, binary, sandbox).await?
        {
            return Ok(Outcome::before_any_case(Status::CompileError, errors));
        }
        let mut driver = Driver::start(self, program, binary.as_deref(), sandbox).await?;
        // Cases share a process for speed, but only a failure in a new process counts.
        let mut needs_new_processes = false;
        for (index, case) in self.cases.all.iter().enumerate() {
            let max_output = 2 * case.expected.len() + SPARE_OUTPUT_BYTES;
            let mut run = driver.run(&case.input, max_output, needs_new_processes).await?;
            let mut status = self.status_of(&run, case);
            if status != Status::Accepted && run.is_reused {
                needs_new_processes = true;
                run = driver.run(&case.input, max_output, true).await?;
                status = self.status_of(&run, case);
            }
            if status != Status::Accepted {
                return Ok(Outcome { status, passed: index, report: report(index, case, &run) });
            }
        }
        Ok(Outcome {
            status: Status::Accepted,
            passed: self.cases.all.len(),
            report: String::new(),
        })
    }

    fn status_of(&self, run: &Run, case: &Case) -> Status {
        match run.failure {
            Some(status) => status,
            None if self.accepts(&run.output, &case.expected) => Status::Accepted,
            None => Status::WrongAnswer,
        }
    }

    fn accepts(&self, given: &str, expected: &str) -> bool {
        if self.cases.function.is_none() {
            return self.checker.accepts_output(given, expected);
        }
        let accepts = |expected| self.checker.accepts_result(given, expected);
        accepts(expected) || (self.cases.wraps_results && only_item(expected).is_some_and(accepts))
    }
}

/// Returns the compiler's errors, if there are any.
async fn compile(
    program: &[u8],
    binary: &Path,
    sandbox: &Sandbox,
) -> Result<Option<String>, SandboxError> {
    let argv = ["/bin/sh", "-c", COMPILE, "sh", &binary.to_string_lossy()].map(String::from).into();
    let exec = Exec { argv, stdin: program.into(), bounds: COMPILE_LIMITS, ..Exec::default() };
    let output = sandbox.exec(exec).await?;
    if output.timed_out {
        return Err(driver::no_verdict("the compiler did not finish".into()));
    }
    Ok((output.exit_code != 0).then(|| output.stderr.text()))
}

fn report(index: usize, case: &Case, run: &Run) -> String {
    let sections = [
        ("Input", &case.input),
        ("Expected", &case.expected),
        ("Output", &run.output),
        ("Error", &run.error),
    ];
    let mut report = format!("Case {index} failed.\n");
    for (title, content) in sections.into_iter().filter(|(_, content)| !content.is_empty()) {
        report += &format!("\n{title}:\n{}\n", text::excerpt(content.trim_end(), MAX_SHOWN_CHARS));
    }
    report
}
