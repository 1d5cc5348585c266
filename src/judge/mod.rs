//! The judge: a model that scores a submission against a rubric.

mod input;
mod rubric;
mod shares;

pub use input::JudgeInput;
pub use rubric::Rubric;

use crate::base::log::EpisodeLog;
use crate::base::outcome::{ErrorKind, Failure, TaskResult};
use crate::model::{AuxiliaryModel, Budget, Conversation, ModelConfig, ModelSession, NextReply};
use input::View;
use serde_json::Value;
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering};
use tokio::sync::Semaphore;

/// The first request, and one retry after a malformed reply.
const MAX_TURNS: u32 = 2;
/// If the judge rejects a long submission, the text limits are divided by each of these in turn.
const DIVISORS: [usize; 3] = [1, 4, 16];

pub struct Judge {
    model: AuxiliaryModel,
    /// The concurrency limit, shared by all episodes.
    slots: Semaphore,
    /// Some reasoning models accept only their default temperature.
    rejects_temperature: AtomicBool,
}

impl Judge {
    pub fn new(model: AuxiliaryModel, concurrency: usize) -> Self {
        Self {
            model,
            slots: Semaphore::new(concurrency),
            rejects_temperature: AtomicBool::new(false),
        }
    }

    /// Scores a submission, and stores the judge's trace in `artifacts`. Any failure is an error,
    /// never a zero.
    pub async fn score(
        &self,
        rubric: &Rubric,
        prompt: &[Value],
        input: &JudgeInput,
        artifacts: &Path,
        log: &EpisodeLog,
    ) -> Result<TaskResult, Failure> {
        let _slot = self.slots.acquire().await;
        if !self.rejects_temperature.load(Ordering::Relaxed) {
            let config = ModelConfig { temperature: Some(0.0), ..self.model.config.clone() };
            match self.ask(&config, rubric, prompt, input, artifacts, log).await {
                Err(Failure::Episode(error)) if error.message.contains("temperature") => {}
                scored => return scored,
            }
        }
        let scored = self.ask(&self.model.config, rubric, prompt, input, artifacts, log).await?;
        self.rejects_temperature.store(true, Ordering::Relaxed);
        Ok(scored)
    }

    async fn ask(
        &self,
        config: &ModelConfig,
        rubric: &Rubric,
        prompt: &[Value],
        input: &JudgeInput,
        artifacts: &Path,
        log: &EpisodeLog,
    ) -> Result<TaskResult, Failure> {
        let failed = |cause: String| Failure::of(ErrorKind::Judge, cause);
        let budget = Budget::without_time_limit(MAX_TURNS);
        let session = ModelSession::new(
            &self.model.endpoint,
            config,
            &budget,
            log,
            artifacts.join("judge.jsonl"),
        );

        let mut views = DIVISORS
            .into_iter()
            .flat_map(|divisor| [false, true].map(|blanks_images| View { divisor, blanks_images }))
            .map(|view| input.message(prompt, view));
        let mut sent = Vec::from_iter(views.next());
        let open = |shown: &Value| {
            Conversation::new(&session, &[rubric.instructions(), shown.clone()], &[])
        };
        let mut conversation = open(&sent[0]);
        loop {
            let answer = conversation.next_reply().await;
            let is_for_temperature =
                answer.as_ref().is_err_and(|it| it.to_string().contains("temperature"));
            // If the judge accepts less text or valid images, the submission caused the rejection.
            if conversation.was_rejected
                && !is_for_temperature
                && let Some(shown) = views.find(|shown| !sent.contains(shown))
            {
                log.note(
                    "the judge rejected the request; retrying with blank images or less text",
                )?;
                conversation = open(&shown);
                sent.push(shown);
                continue;
            }
            let reply = match answer {
                Ok(NextReply::Reply(reply)) => reply,
                Ok(NextReply::Stop(reason)) => {
                    return Err(failed(format!("the judge gave no complete reply ({reason})")));
                }
                Err(failure) => return Err(self.model.attribute(failure)),
            };
            match rubric.read(&reply.text, |quoted| input.contains(quoted)) {
                Ok(result) => return Ok(result),
                Err(problem) if budget.turns() == MAX_TURNS => {
                    return Err(failed(format!("the judge's reply is unusable: {problem}")));
                }
                Err(problem) => conversation.push_user_message(&format!(
                    "That reply is unusable: {problem}. Send the JSON object alone."
                )),
            }
        }
    }
}
