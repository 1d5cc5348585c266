//! The `answer` and `hotpotqa` families: no workspace, and the agent's last words are graded.

mod scorers;
mod worker;

use super::contract::{Family, Task, Workspace};
use super::grading::{Grade, Grading};
use super::script::{Check, CheckConfig, Script};
use super::settings::{Prompt, TaskSettings};
use crate::base::outcome::{AgentResult, Failure};
use crate::base::python::Function;
use crate::base::typed::{self, Invalid, Mapping};
use crate::sandbox::Sandbox;
use async_trait::async_trait;
use scorers::{Kind, Scorer};
use serde::Deserialize;
use serde_json::{Value, json};
use std::path::Path;
use std::time::Duration;

const PYTHON_KEY: &str = "python_scorer";
/// Upstream looks for HotpotQA's answer in this many last characters.
const HOTPOT_WINDOW: usize = 300;

#[derive(Default, Deserialize, schemars::JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct AnswerConfig {
    /// One right answer, or a list of them.
    answer: Value,
    scorer: Option<Kind>,
    #[schemars(skip)]
    python_scorer: Option<PythonScorer>,
    /// Picks the answer out of the reply: its last match, or that match's first group.
    pattern: Option<String>,
    tolerance: Option<f64>,
    ignore_case: bool,
    /// A whole reply that is right, where the answer alone would not be.
    solution: Option<String>,
    checks: Vec<CheckConfig>,
}

/// What `scorer: file.py:function` in the operator's config stands for.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct PythonScorer {
    function: Function,
    /// Of the file, so that a run is not resumed with another scorer.
    digest: String,
}

fn as_texts(key: &str, answers: &Value) -> Result<Vec<String>, Invalid> {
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

    fn adopt(defaults: &mut Mapping, config_folder: &Path) -> Result<(), Invalid> {
        let written = defaults.get("scorer").and_then(Value::as_str);
        let Some(mut function) = written.and_then(|text| Function::parse(text, "score")) else {
            return Ok(());
        };
        function.file = config_folder.join(&function.file);
        let unreadable = |error| {
            Invalid::new("scorer", format!("can't read {}: {error}", function.file.display()))
        };
        let digest = crate::base::digest(std::fs::read(&function.file).map_err(unreadable)?);
        function.file = function.file.canonicalize().map_err(unreadable)?;
        defaults.shift_remove("scorer");
        defaults.insert(PYTHON_KEY.into(), json!({"function": function, "digest": digest}));
        Ok(())
    }

    fn build(self, settings: &mut TaskSettings) -> Result<Box<dyn Task>, Invalid> {
        let checks = CheckConfig::build_all(self.checks)?;
        if let (None, Some(PythonScorer { function, digest })) = (self.scorer, self.python_scorer) {
            let solution =
                self.solution.or_else(|| as_texts("answer", &self.answer).ok()?.into_iter().next());
            let method = Method::Python { scorer: (function, digest), answer: self.answer };
            return Ok(Box::new(AnswerTask { method, solution, checks }));
        }
        let answers = as_texts("answer", &self.answer)?;
        let kind = self.scorer.unwrap_or_default();
        let is_pattern_only = kind == Kind::Regex && self.pattern.is_some();
        if answers.is_empty() && !is_pattern_only && !settings.components.leave_it_to_the_judge() {
            return Err(Invalid::new(
                "answer",
                "it is missing; give the right answer, or a `judge`",
            ));
        }
        let scorer =
            Scorer::new(kind, answers, self.pattern.as_deref(), self.tolerance, self.ignore_case)?;
        let solution = self.solution.or_else(|| scorer.right_reply());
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
        if let (true, Some(model)) = (answers.is_empty(), settings.metadata.get("reward_model")) {
            answers = as_texts("metadata.reward_model.ground_truth", &model["ground_truth"])?;
        }
        if answers.is_empty() {
            return Err(Invalid::new(
                "ground_truth",
                "it is missing, and so is `metadata.reward_model.ground_truth`",
            ));
        }
        // Upstream's own agent reads the passages from the metadata; any other needs them shown.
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
            Scorer::new(Kind::Boxed, answers, None, None, true)?.reading_last(HOTPOT_WINDOW);
        Ok(Box::new(AnswerTask {
            solution: scorer.right_reply(),
            method: Method::BuiltIn(scorer),
            checks: Vec::new(),
        }))
    }
}

enum Method {
    BuiltIn(Scorer),
    Python { scorer: worker::Key, answer: Value },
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

    fn has_solution(&self) -> bool {
        self.solution.is_some()
    }

    async fn solve(&self, _: Option<&Sandbox>, time: Duration) -> Result<AgentResult, Failure> {
        Script::answering(self.solution.clone().unwrap_or_default()).apply(None, time).await
    }

    fn checks(&self) -> &[Check] {
        &self.checks
    }

    async fn grade(&self, grading: &Grading<'_>) -> Result<Grade, Failure> {
        let reply = &grading.agent.output;
        match &self.method {
            Method::BuiltIn(scorer) => Ok(Grade::Scored(scorer.score(reply))),
            Method::Python { scorer, answer } => {
                let request =
                    json!({"response": reply, "answer": answer, "metadata": grading.metadata});
                worker::score(scorer, &request, grading.timeout).await
            }
        }
    }
}
