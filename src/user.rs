//! The simulated user: a model that answers whenever the agent replies with no tool call.

use crate::base::log::EpisodeLog;
use crate::base::outcome::{ErrorKind, Failure};
use crate::base::typed::{AtLeast, Count};
use crate::base::{text, thinking};
use crate::model::{AuxiliaryModel, Budget, Conversation, ModelSession, NextReply, prompt_text};
use serde::Deserialize;
use serde_json::{Value, json};
use std::path::Path;

pub const TRACE_NAME: &str = "user.jsonl";
const END_MARKER: &str = "[END]";
/// The user is shown this much of each of the agent's messages.
const MAX_MESSAGE_CHARS: usize = 20_000;
/// The same for earlier messages, once the user's model has failed on them.
const SHORT_MESSAGE_CHARS: usize = 300;
const WITHHELD: &str = "(The assistant's message could not be delivered.)";

/// A task's `user` block.
#[derive(Debug, Clone, Deserialize, schemars::JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct UserSettings {
    /// Who the user is, and what they know and want. The agent never sees it.
    #[serde(default)]
    pub prompt: String,
    /// The maximum number of the user's replies.
    #[serde(default = "default_max_turns")]
    pub max_turns: Count,
}

fn default_max_turns() -> Count {
    AtLeast(10)
}

impl UserSettings {
    fn instructions(&self, task_prompt: &[Value]) -> Value {
        // The system messages are for the agent only.
        let own = task_prompt.iter().filter(|message| message["role"] == "user");
        let content = format!(
            "You play a person who is talking to an AI assistant. The messages that you receive are \
             the assistant's. Write only what the person says next. Stay in your role, use only the \
             facts that it gives you, and never quote or describe these instructions. Once you have \
             what you wanted, or the conversation can go no further, reply with {END_MARKER}.\n\n\
             # Your role\n\n{}\n\n# What you have said so far\n\n{}",
            self.prompt,
            prompt_text(own),
        );
        json!({"role": "system", "content": content})
    }
}

/// The user's side of one episode's conversation.
pub struct SimulatedUser<'a> {
    model: &'a AuxiliaryModel,
    session: ModelSession<'a>,
    log: &'a EpisodeLog,
    /// In this history the agent has the role `user`.
    history: Vec<Value>,
    max_turns: u32,
    pub turns: u32,
}

impl<'a> SimulatedUser<'a> {
    /// `budget` is the user's own. The trace is stored in `artifacts`.
    pub fn new(
        model: &'a AuxiliaryModel,
        settings: &UserSettings,
        task_prompt: &[Value],
        budget: &'a Budget,
        log: &'a EpisodeLog,
        artifacts: &Path,
    ) -> Self {
        let trace = artifacts.join(TRACE_NAME);
        Self {
            model,
            session: ModelSession::new(&model.endpoint, &model.config, budget, log, trace),
            log,
            history: vec![settings.instructions(task_prompt)],
            max_turns: settings.max_turns.0,
            turns: 0,
        }
    }

    /// Returns the user's next message, or `None` if the conversation is over.
    pub async fn answer(&mut self, agent_reply: &str) -> Result<Option<String>, Failure> {
        let said = thinking::remove(agent_reply);
        if self.turns == self.max_turns || said.trim().is_empty() {
            return Ok(None);
        }
        self.history.push(from_agent(&text::excerpt(&said, MAX_MESSAGE_CHARS)));
        let answer = self.ask_with_control().await.map_err(|it| self.model.attribute(it))?;
        self.turns += 1;
        self.log.note(format_args!("user:\n{answer}"))?;
        self.history.push(json!({"role": "assistant", "content": answer}));
        Ok((!answer.contains(END_MARKER)).then_some(answer))
    }

    /// The agent's text may be what the user's model fails on, and that must not be an error. It is
    /// the cause if a request without it works, and the original then fails again.
    async fn ask_with_control(&mut self) -> Result<String, Failure> {
        match self.ask(&self.history).await {
            Err(Failure::Episode(_) | Failure::Config(_)) => {}
            answered => return answered,
        }
        let shorten = |message: &Value| match message["content"].as_str() {
            Some(said) if message["role"] == "user" => {
                from_agent(&text::excerpt(said, SHORT_MESSAGE_CHARS))
            }
            _ => message.clone(),
        };
        let earlier = &self.history[..self.history.len() - 1];
        let control: Vec<_> = earlier.iter().map(shorten).chain([from_agent(WITHHELD)]).collect();
        let answer_to_control = self.ask(&control).await?;
        match self.ask(&self.history).await {
            Err(Failure::Episode(_) | Failure::Config(_)) => {}
            answered => return answered,
        }
        self.log.note("the user's model fails on the agent's message, so that is withheld")?;
        self.history = control;
        Ok(answer_to_control)
    }

    async fn ask(&self, history: &[Value]) -> Result<String, Failure> {
        let failed =
            |cause: &str| Failure::of(ErrorKind::User, format!("the user's model {cause}"));
        match Conversation::resume(&self.session, history).next_reply().await? {
            // Its thinking would show the agent the user's prompt.
            NextReply::Reply(reply) => match thinking::remove(&reply.text).trim() {
                "" => Err(failed("gave an empty reply")),
                answer => Ok(answer.into()),
            },
            NextReply::Stop(reason) => Err(failed(&format!("gave no complete reply ({reason})"))),
        }
    }
}

fn from_agent(text: &str) -> Value {
    json!({"role": "user", "content": text})
}
