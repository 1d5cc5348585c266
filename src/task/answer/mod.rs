//! The `answer` and `hotpotqa` families, which have no workspace and grade the agent's final reply.

mod fraction;
mod latex;
mod math;
mod number;
mod scorers;
mod worker;

pub(crate) use math::check_row as check_math_row;

use super::grading::{Grade, Grading};
use super::script::{Check, CheckConfig, Script};
use super::settings::{Prompt, TaskSettings};
use super::traits::{Control, Family, Task, TaskState, Workspace};
use crate::base::outcome::{AgentResult, Failure};
use crate::base::python::Function;
use crate::base::thinking;
use crate::base::typed::{self, Invalid, Mapping};
use crate::sandbox::Sandbox;
use async_trait::async_trait;
use math::MathScorer;
use scorers::{Scorer, ScorerKind};
use serde::Deserialize;
use serde_json::{Value, json};
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;
use worker::Program;

const PYTHON_KEY: &str = "python_scorer";
/// Uni-Agent looks for the HotpotQA answer in this many characters at the end of the reply.
const HOTPOT_WINDOW: usize = 300;
const ANSWER_FORMATS: [&str; 7] = [
    "ANSWER",
    "#### ANSWER",
    r"\boxed{ANSWER}",
    "<answer>ANSWER</answer>",
    "Answer: ANSWER",
    "Final answer: ANSWER",
    "The answer is ANSWER",
];

#[derive(Default, Deserialize, schemars::JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct AnswerConfig {
    /// The correct answer, or a list of accepted answers.
    answer: Value,
    scorer: Option<ScorerKind>,
    #[schemars(skip)]
    python_scorer: Option<PythonScorer>,
    /// A regex that extracts the answer from the reply: its last match, or that match's first
    /// group.
    pattern: Option<String>,
    tolerance: Option<f64>,
    ignore_case: bool,
    /// A complete correct reply, for when the bare answer would not score.
    solution: Option<String>,
    checks: Vec<CheckConfig>,
}

/// The resolved form of `scorer: file.py:function` in the operator's config.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct PythonScorer {
    function: Function,
    /// The file's digest, so that a run is not resumed with a different scorer.
    digest: String,
}

/// Rejects a float that may be a rounded integer, which Parquet doubles and YAML can produce.
fn check_digits(key: &str, answer: &Value) -> Result<(), Invalid> {
    if let Value::Array(items) = answer {
        return items.iter().try_for_each(|item| check_digits(key, item));
    }
    let large = answer.as_f64().filter(|it| answer.is_f64() && it.abs() >= 2f64.powi(53));
    if large
        .is_some_and(|it| it.abs().to_string().trim_end_matches('0').len() > f64::DIGITS as usize)
    {
        let problem = "the number has more digits than a float keeps; write it as text, in quotes";
        return Err(Invalid::new(key, problem));
    }
    Ok(())
}

fn as_texts(key: &str, answers: &Value) -> Result<Vec<String>, Invalid> {
    check_digits(key, answers)?;
    let text = |answer: &Value| match answer {
        Value::String(text) if !text.trim().is_empty() => Ok(text.clone()),
        // Parquet turns a column's whole numbers into floats.
        Value::Number(number) => Ok(number
            .as_f64()
            .filter(|_| number.is_f64())
            .map_or(number.to_string(), |it| it.to_string())),
        Value::Bool(_) => Ok(answer.to_string()),
        _ => {
            Err(Invalid::new(key, "expected text that is not blank, a number, or a list of those"))
        }
    };
    match answers {
        Value::Null => Ok(Vec::new()),
        Value::Array(items) => items.iter().map(text).collect(),
        only => text(only).map(|answer| vec![answer]),
    }
}

impl Family for AnswerConfig {
    const OPERATOR_KEYS: &[&str] = &[PYTHON_KEY];

    fn resolve_defaults(defaults: &mut Mapping, config_dir: &Path) -> Result<(), Invalid> {
        let written = defaults.get("scorer").and_then(Value::as_str);
        let Some(mut function) = written.and_then(|text| Function::parse(text, "score")) else {
            return Ok(());
        };
        function.file = config_dir.join(&function.file);
        let unreadable = |error| {
            Invalid::new("scorer", format!("can't read {}: {error}", function.file.display()))
        };
        let digest = crate::base::digest(std::fs::read(&function.file).map_err(unreadable)?);
        function.file = function.file.canonicalize().map_err(unreadable)?;
        defaults.shift_remove("scorer");
        defaults.insert(PYTHON_KEY.into(), json!({"function": function, "digest": digest}));
        Ok(())
    }

    fn build(mut self, settings: &mut TaskSettings) -> Result<Box<dyn Task>, Invalid> {
        let checks = CheckConfig::build_all(self.checks)?;
        if let (None, Some(PythonScorer { function, digest })) = (self.scorer, self.python_scorer) {
            check_digits("answer", &self.answer)?;
            let first = || as_texts("answer", &self.answer).ok()?.into_iter().next();
            let guesses_format = self.solution.is_none();
            let solution = self.solution.or_else(first);
            let method = Method::Python(PythonMethod {
                scorer: Program::UserFunction { function, digest },
                answer: self.answer,
                metadata: settings.metadata.clone(),
                timeout: settings.verify_timeout(),
                guesses_format,
            });
            return Ok(Box::new(AnswerTask { method, solution, checks }));
        }
        let kind = self.scorer.unwrap_or_default();
        if kind == ScorerKind::Math {
            if settings.prompt.0.is_empty() {
                settings.prompt = math::prompt_in(&settings.metadata);
            }
            if self.answer.is_null() {
                self.answer = math::answer_in(&settings.metadata, self.solution.as_deref());
            }
        }
        let answers = as_texts("answer", &self.answer)?;
        let is_pattern_only = kind == ScorerKind::Regex && self.pattern.is_some();
        if answers.is_empty() && !is_pattern_only && !settings.components.use_judge_only() {
            return Err(Invalid::new(
                "answer",
                "the key is missing; give the correct answer, or a `judge`",
            ));
        }
        if kind == ScorerKind::Math {
            let scorer = MathScorer::new(answers, self.pattern.as_deref(), settings)?;
            let solution = self.solution.or_else(|| scorer.correct_reply());
            return Ok(Box::new(AnswerTask { method: Method::Math(scorer), solution, checks }));
        }
        let scorer =
            Scorer::new(kind, answers, self.pattern.as_deref(), self.tolerance, self.ignore_case)?;
        let written =
            self.answer.as_array().map_or(std::slice::from_ref(&self.answer), Vec::as_slice);
        let floats = written.iter().filter(|it| it.is_f64()).filter_map(Value::as_f64);
        let scorer = scorer.accepting_floats(floats.collect());
        let solution = self.solution.or_else(|| scorer.correct_reply());
        Ok(Box::new(AnswerTask { method: Method::BuiltIn(scorer), solution, checks }))
    }
}

#[derive(Default, Deserialize, schemars::JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct HotpotConfig {
    ground_truth: Value,
}

impl Family for HotpotConfig {
    fn build(self, settings: &mut TaskSettings) -> Result<Box<dyn Task>, Invalid> {
        let mut answers = as_texts("ground_truth", &self.ground_truth)?;
        if answers.is_empty()
            && let Some(model) = settings.metadata.get("reward_model")
        {
            answers = as_texts("metadata.reward_model.ground_truth", &model["ground_truth"])?;
        }
        if answers.is_empty() {
            return Err(Invalid::new(
                "ground_truth",
                "the key is missing, and so is `metadata.reward_model.ground_truth`",
            ));
        }
        // Uni-Agent's own agent reads the passages from the metadata; others need them in the
        // prompt.
        let chunks =
            settings.metadata.get("chunks").cloned().map(typed::parse::<Vec<String>>).transpose();
        if let Some(chunks) = chunks.map_err(|invalid| invalid.under("metadata.chunks"))?
            && let Some(question) =
                settings.prompt.0.iter().rposition(|message| message["role"] == "user")
        {
            let asked = crate::model::content_text(&settings.prompt.0[question]["content"]);
            let shown = format!(
                "{}\n\n{asked}\n\nEnd your reply with the answer in \\boxed{{}}.",
                chunks.join("\n\n")
            );
            settings.prompt.0.splice(question..=question, Prompt::from_text(shown).0);
        }
        settings.require_agent_success.get_or_insert(false);
        let scorer =
            Scorer::new(ScorerKind::Boxed, answers, None, None, true)?.reading_last(HOTPOT_WINDOW);
        Ok(Box::new(AnswerTask {
            solution: scorer.correct_reply(),
            method: Method::BuiltIn(scorer),
            checks: Vec::new(),
        }))
    }
}

enum Method {
    BuiltIn(Scorer),
    Math(MathScorer),
    Python(PythonMethod),
}

struct PythonMethod {
    scorer: Program,
    answer: Value,
    metadata: Mapping,
    timeout: Duration,
    /// Whether the task has no `solution`, so that the bare answer is used as one.
    guesses_format: bool,
}

impl PythonMethod {
    async fn score(&self, raw: &str) -> Result<Grade, Failure> {
        let request = json!({
            "response": thinking::remove(raw),
            "raw_response": raw,
            "answer": self.answer,
            "metadata": self.metadata,
        });
        worker::score(&self.scorer, &request, self.timeout).await
    }

    /// Returns the answer in the first common format that the scorer rewards. Without this, a
    /// scorer that raises on other formats would look broken.
    async fn format_answer(&self, answer: &str) -> Result<String, Failure> {
        let mut raising = Vec::new();
        for format in ANSWER_FORMATS {
            let reply = format.replace("ANSWER", answer);
            match self.score(&reply).await? {
                Grade::Scored(result) if result.reward > 0.0 => return Ok(reply),
                Grade::Failed(_) => raising.push(reply),
                Grade::TimedOut => return Ok(reply),
                _ => {}
            }
        }
        // The scorer needs some other format, so only an empty reply can test it.
        if raising.len() == ANSWER_FORMATS.len() {
            return Ok(String::new());
        }
        // A scorer that raises only once it finds the right answer is broken.
        Ok(raising.into_iter().next().unwrap_or(answer.into()))
    }
}

struct AnswerTask {
    method: Method,
    solution: Option<String>,
    checks: Vec<Check>,
}

#[async_trait]
impl Task for AnswerTask {
    fn workspace(&self) -> Option<Workspace> {
        None
    }

    fn state(&self) -> Option<TaskState> {
        Some(Arc::new(()))
    }

    fn has_solution(&self) -> bool {
        self.solution.is_some()
    }

    fn control(&self) -> Control {
        match &self.method {
            // A built-in scorer does not depend on the environment.
            Method::BuiltIn(_) => Control::Untouched,
            // Its worker tests itself when it starts, and fails on an answer that it can't read.
            Method::Math(_) => Control::Untouched,
            Method::Python(_) if self.solution.is_none() => Control::Untouched,
            Method::Python(method) if method.guesses_format => Control::Guess,
            Method::Python(_) => Control::Reference,
        }
    }

    async fn solve(&self, _: Option<&Sandbox>, time: Duration) -> Result<AgentResult, Failure> {
        let mut reply = self.solution.clone().unwrap_or_default();
        if let Method::Python(method) = &self.method
            && method.guesses_format
        {
            reply = method.format_answer(&reply).await?;
        }
        Script::answering(reply).apply(None, time).await
    }

    fn checks(&self) -> &[Check] {
        &self.checks
    }

    async fn grade(&self, grading: &Grading<'_>) -> Result<Grade, Failure> {
        let raw = &grading.agent.output;
        match &self.method {
            Method::BuiltIn(scorer) if scorer.expects_thinking() => {
                Ok(Grade::Scored(scorer.score(raw)))
            }
            Method::BuiltIn(scorer) => Ok(Grade::Scored(scorer.score(&thinking::remove(raw)))),
            Method::Math(scorer) => scorer.score(&thinking::remove(raw)).await,
            Method::Python(method) => method.score(raw).await,
        }
    }
}
