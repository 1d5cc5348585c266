//! A model that scores a submission against a rubric. Its endpoint and key are the operator's,
//! and it is called from the runner, so no row can set them and no agent can see them.

mod exhibits;
mod rubric;
mod shares;

pub use exhibits::JudgeInput;
pub use rubric::Rubric;

use crate::base::log::EpisodeLog;
use crate::base::outcome::{ErrorKind, Failure, TaskResult};
use crate::base::typed::{AtLeast, Seconds};
use crate::model::{Answer, Budget, Conversation, Endpoint, ModelConfig, ModelSession};
use exhibits::View;
use serde_json::Value;
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;
use tokio::sync::Semaphore;

/// The question, and one more after a malformed reply.
const MAX_QUESTIONS: u32 = 2;
const RETRIES: u32 = 3;
/// A judge with a small context refuses a long submission, which is then shown shorter.
const DIVISORS: [usize; 3] = [1, 4, 16];

pub struct Judge {
    endpoint: Endpoint,
    config: ModelConfig,
    /// One limit for all episodes.
    slots: Semaphore,
    /// Some reasoning models take no temperature but their own.
    refuses_temperature: AtomicBool,
}

impl Judge {
    /// `timeout` is for each request.
    pub fn new(endpoint: Endpoint, timeout: Duration, concurrency: usize) -> Self {
        let config = ModelConfig {
            request_timeout: Some(Seconds(timeout)),
            max_retries: Some(AtLeast(RETRIES)),
            ..ModelConfig::default()
        };
        Self {
            endpoint,
            config,
            slots: Semaphore::new(concurrency),
            refuses_temperature: AtomicBool::new(false),
        }
    }

    /// Its exchanges are kept in `artifacts`. Whatever goes wrong is an error, never a zero.
    pub async fn score(
        &self,
        rubric: &Rubric,
        prompt: &[Value],
        exhibits: &JudgeInput,
        artifacts: &Path,
        log: &EpisodeLog,
    ) -> Result<TaskResult, Failure> {
        let _slot = self.slots.acquire().await;
        if !self.refuses_temperature.load(Ordering::Relaxed) {
            let config = ModelConfig { temperature: Some(0.0), ..self.config.clone() };
            match self.ask(&config, rubric, prompt, exhibits, artifacts, log).await {
                Err(Failure::Episode(error)) if error.message.contains("temperature") => {}
                scored => return scored,
            }
        }
        let scored = self.ask(&self.config, rubric, prompt, exhibits, artifacts, log).await?;
        self.refuses_temperature.store(true, Ordering::Relaxed);
        Ok(scored)
    }

    async fn ask(
        &self,
        config: &ModelConfig,
        rubric: &Rubric,
        prompt: &[Value],
        exhibits: &JudgeInput,
        artifacts: &Path,
        log: &EpisodeLog,
    ) -> Result<TaskResult, Failure> {
        let failed = |cause: String| Failure::of(ErrorKind::Judge, cause);
        let budget = Budget::start(MAX_QUESTIONS, Duration::from_secs(u32::MAX.into()));
        let session =
            ModelSession::new(&self.endpoint, config, &budget, log, artifacts.join("judge.jsonl"));

        let mut views = DIVISORS
            .into_iter()
            .flat_map(|divisor| [false, true].map(|blanks_images| View { divisor, blanks_images }))
            .map(|view| exhibits.message(prompt, view));
        let mut sent = Vec::from_iter(views.next());
        let open = |shown: &Value| {
            Conversation::new(&session, &[rubric.instructions(), shown.clone()], &[])
        };
        let mut conversation = open(&sent[0]);
        loop {
            let answer = conversation.next_reply().await;
            let is_for_temperature =
                answer.as_ref().is_err_and(|it| it.to_string().contains("temperature"));
            // If it takes less text or sound images, the submission was the cause.
            if conversation.was_rejected
                && !is_for_temperature
                && let Some(shown) = views.find(|shown| !sent.contains(shown))
            {
                log.note(
                    "the judge refused the request; it is sent with blank images or less text",
                )?;
                conversation = open(&shown);
                sent.push(shown);
                continue;
            }
            let reply = match answer {
                Ok(Answer::Reply(reply)) => reply,
                Ok(Answer::Stop(reason)) => {
                    return Err(failed(format!("it gave no whole reply ({reason})")));
                }
                Err(Failure::Episode(error)) => return Err(failed(error.message)),
                Err(Failure::Config(cause)) => {
                    let refusal = cause.lines().next().unwrap_or_default();
                    return Err(failed(format!(
                        "{refusal}; check --judge-base-url, --judge-model and the judge's key"
                    )));
                }
                Err(failure) => return Err(failure),
            };
            match rubric.read(&reply.text, |quoted| exhibits.contains(quoted)) {
                Ok(result) => return Ok(result),
                Err(problem) if budget.turns() == MAX_QUESTIONS => {
                    return Err(failed(format!("its reply is unusable: {problem}")));
                }
                Err(problem) => conversation.push_user_message(&format!(
                    "That reply is unusable: {problem}. Send the JSON object alone."
                )),
            }
        }
    }
}
