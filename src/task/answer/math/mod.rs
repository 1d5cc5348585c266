//! `scorer: math`: mathematical equivalence of the final answer, by the math-verify package.

mod certain;
mod rows;

pub use rows::{answer_in, check_row, prompt_in};

use super::scorers::{compile, last_match};
use super::worker::{self, Program};
use crate::base::outcome::{Failure, TaskResult};
use crate::base::text;
use crate::base::typed::{Invalid, Seconds};
use crate::task::{Grade, TaskSettings};
use regex::Regex;
use serde_json::json;
use std::process::{Command, Stdio};
use std::sync::LazyLock;
use std::time::Duration;

/// The package's own limits can't interrupt native code, such as a huge power.
const DEFAULT_TIMEOUT: Seconds = Seconds::new(60);
const PRINT_VERSION: &str = "import importlib.metadata as m; print(m.version('math-verify'))";

/// The installed version of math-verify, if there is one.
static VERSION: LazyLock<Option<String>> = LazyLock::new(|| {
    let output = python(PRINT_VERSION).stdin(Stdio::null()).output().ok()?;
    output.status.success().then(|| String::from_utf8_lossy(&output.stdout).trim().into())
});

/// Runs `source` without the working directory on the import path.
fn python(source: &str) -> Command {
    let mut command = Command::new("python3");
    command.args(["-B", "-c", "import sys; del sys.path[0]; exec(sys.argv[1])", source]);
    command
}

pub fn worker_command() -> Command {
    python(include_str!("worker.py"))
}

pub struct MathScorer {
    answers: Vec<String>,
    pattern: Option<Regex>,
    version: &'static str,
    timeout: Duration,
}

impl MathScorer {
    pub fn new(
        answers: Vec<String>,
        pattern: Option<&str>,
        settings: &mut TaskSettings,
    ) -> Result<Self, Invalid> {
        let Some(version) = VERSION.as_deref() else {
            let problem = "`math` needs the math-verify package in the `python3` on your PATH; \
                           install it with: python3 -m pip install 'math-verify>=0.9,<0.10'";
            return Err(Invalid::new("scorer", problem));
        };
        Ok(Self {
            answers: answers.iter().map(|answer| rows::final_answer(answer)).collect(),
            pattern: pattern.map(|pattern| compile("pattern", pattern, false)).transpose()?,
            version,
            timeout: settings.verify_timeout.get_or_insert(DEFAULT_TIMEOUT).0,
        })
    }

    /// A reply that gets full reward, unless a `pattern` asks for another form.
    pub fn correct_reply(&self) -> Option<String> {
        self.answers.first().filter(|_| self.pattern.is_none()).map(|answer| boxed(answer))
    }

    pub async fn score(&self, reply: &str) -> Result<Grade, Failure> {
        let extracted = self.pattern.as_ref().map(|pattern| last_match(pattern, reply).map(boxed));
        let reply = extracted.as_ref().map_or(reply, |found| found.as_deref().unwrap_or_default());
        let mut grade = match self.certain_verdict(reply) {
            Some((given, is_right)) => {
                let result = TaskResult::new(is_right.into());
                Grade::Scored(result.with("extracted", text::excerpt(given, 500)))
            }
            None => {
                let request = json!({"reply": reply, "answers": self.answers});
                worker::score(&Program::Math, &request, self.timeout).await?
            }
        };
        if let Grade::Scored(result) = &mut grade {
            result.info.insert("math_verify".into(), self.version.into());
        }
        Ok(grade)
    }

    fn certain_verdict<'a>(&self, reply: &'a str) -> Option<(&'a str, bool)> {
        let [answer] = &self.answers[..] else { return None };
        certain::verdict(reply, answer)
            .filter(|_| self.version.starts_with(certain::VERSION_PREFIX))
    }
}

fn boxed(answer: &str) -> String {
    format!("\\boxed{{{answer}}}")
}
