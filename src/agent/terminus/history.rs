//! The agent's conversation, which is replaced by a summary when the context is nearly full.

use super::messages;
use crate::base::outcome::{Failure, StopReason};
use crate::base::text;
use crate::model::{Conversation, ModelSession, NextReply};
use serde_json::json;

/// The room that is made for a summary, by dropping the newest exchanges.
const SUMMARY_TOKENS: u64 = 4000;
/// Where waiting for the model is free and turns have no cap, only this ends a looping agent.
const MAX_SUMMARIES: u32 = 100;
/// How much of the screen is shown if there is no summary.
const SCREEN_CHARS: usize = 1000;
/// Servers reject an empty message in a history.
const EMPTY_REPLY: &str = "(no text)";

pub struct SummaryRules {
    /// The model's context size in tokens, if it is known.
    pub context_size: Option<u64>,
    /// The history is summarized once fewer tokens than this are free.
    pub threshold: u64,
}

pub enum Answer {
    Text(String),
    /// The reply reached the token limit.
    CutOff(String),
    Stop(StopReason),
}

enum Sent {
    Answered(Answer),
    ContextFull,
    /// The server rejected the request for another reason.
    Rejected(Failure),
}

enum Summary {
    /// The message that continues the new history.
    Written(String),
    Impossible,
    Stop(StopReason),
}

#[derive(Clone)]
struct Exchange {
    message: String,
    /// Only the text. Reasoning is not sent back.
    reply: String,
    /// The size of the history up to here, as the server counted it.
    tokens: u64,
}

pub struct History<'a> {
    session: &'a ModelSession<'a>,
    task: &'a str,
    /// `None` if a full context ends the episode.
    rules: Option<SummaryRules>,
    exchanges: Vec<Exchange>,
    /// The episode's first exchange, whose message has the reply format and the task.
    first: Option<Exchange>,
    pub summaries: u32,
}

impl<'a> History<'a> {
    pub fn new(session: &'a ModelSession<'a>, task: &'a str, rules: Option<SummaryRules>) -> Self {
        Self { session, task, rules, exchanges: Vec::new(), first: None, summaries: 0 }
    }

    /// Sends a message, or a summary in its place if the context is too full.
    pub async fn ask(
        &mut self,
        message: String,
        screen: impl Fn() -> String,
    ) -> Result<Answer, Failure> {
        if !self.is_nearly_full()
            && let Some(answer) = self.continue_with(message).await?
        {
            return Ok(answer);
        }
        let may_summarize = self.rules.is_some() && self.summaries < MAX_SUMMARIES;
        let Some(first) = self.first.clone().filter(|_| may_summarize) else {
            return Ok(Answer::Stop(StopReason::TokenLimit));
        };
        self.summaries += 1;
        match self.summarize(&first.message, &screen()).await? {
            Summary::Written(handover) => {
                if let Some(answer) = self.continue_with(handover).await? {
                    return Ok(answer);
                }
            }
            Summary::Impossible => {}
            Summary::Stop(reason) => return Ok(Answer::Stop(reason)),
        }
        self.replace_with(first);
        let message = messages::history_dropped(&text::tail(&screen(), SCREEN_CHARS));
        Ok(self.continue_with(message).await?.unwrap_or(Answer::Stop(StopReason::TokenLimit)))
    }

    fn tokens(&self) -> u64 {
        self.exchanges.last().map_or(0, |last| last.tokens)
    }

    fn is_nearly_full(&self) -> bool {
        let Some(SummaryRules { context_size: Some(size), threshold }) = self.rules else {
            return false;
        };
        // A small context would otherwise be summarized in every turn.
        size.saturating_sub(self.tokens()) < threshold.min(size / 4)
    }

    fn replace_with(&mut self, exchange: Exchange) {
        self.exchanges = vec![exchange];
        self.session.forget_context();
    }

    /// Adds an exchange to the history. Returns `None` if the context is full.
    async fn continue_with(&mut self, message: String) -> Result<Option<Answer>, Failure> {
        let answer = match self.send(&self.exchanges, &message).await? {
            Sent::Answered(answer) => answer,
            Sent::ContextFull => return Ok(None),
            Sent::Rejected(failure) => return Err(failure),
        };
        if let Answer::Text(reply) | Answer::CutOff(reply) = &answer {
            let tokens = self.session.context_tokens();
            let exchange = Exchange { message, reply: reply.clone(), tokens };
            self.first.get_or_insert_with(|| exchange.clone());
            self.exchanges.push(exchange);
        }
        Ok(Some(answer))
    }

    async fn send(&self, earlier: &[Exchange], message: &str) -> Result<Sent, Failure> {
        let mut prompt = Vec::new();
        for Exchange { message, reply, .. } in earlier {
            let reply = if reply.trim().is_empty() { EMPTY_REPLY } else { reply };
            prompt.push(json!({"role": "user", "content": message}));
            prompt.push(json!({"role": "assistant", "content": reply}));
        }
        prompt.push(json!({"role": "user", "content": message}));
        let mut conversation = Conversation::resume(self.session, &prompt);
        let answer = match (conversation.next_reply().await, conversation.cut_off_text.take()) {
            (Ok(NextReply::Reply(reply)), _) => Answer::Text(reply.text),
            (Ok(NextReply::Stop(_)), Some(text)) => Answer::CutOff(text),
            (Ok(NextReply::Stop(_)), None) if conversation.was_rejected => {
                return Ok(Sent::ContextFull);
            }
            (Ok(NextReply::Stop(reason)), None) => Answer::Stop(reason),
            (Err(failure), _) if conversation.was_rejected => return Ok(Sent::Rejected(failure)),
            (Err(failure), _) => return Err(failure),
        };
        Ok(Sent::Answered(answer))
    }

    /// Asks for a summary, for a successor's questions about it, and for the answers to those.
    async fn summarize(&mut self, opening: &str, screen: &str) -> Result<Summary, Failure> {
        let size = self.rules.as_ref().and_then(|rules| rules.context_size);
        let room = size.unwrap_or(self.tokens()).saturating_sub(SUMMARY_TOKENS);
        while self.exchanges.len() > 1 && self.tokens() > room {
            self.exchanges.pop();
        }
        let mut old = self.exchanges.clone();
        let summary = match self.ask_aside(&old, messages::SUMMARY_REQUEST.into()).await? {
            Ok(exchange) => old.push_mut(exchange),
            Err(outcome) => return Ok(outcome),
        };
        let request = messages::questions_request(self.task, &summary.reply, screen);
        let questions = match self.ask_aside(&[], request).await? {
            Ok(exchange) => exchange,
            Err(outcome) => return Ok(outcome),
        };
        let answers =
            match self.ask_aside(&old, messages::answers_request(&questions.reply)).await? {
                Ok(exchange) => exchange,
                Err(outcome) => return Ok(outcome),
            };
        // One message, because some chat templates reject two in a row from the user.
        let message = format!("{opening}\n\n{}", questions.message);
        self.replace_with(Exchange { message, ..questions });
        Ok(Summary::Written(messages::handover(&answers.reply)))
    }

    /// Makes one of a summary's calls. The inner error is how the summary ends.
    async fn ask_aside(
        &self,
        earlier: &[Exchange],
        message: String,
    ) -> Result<Result<Exchange, Summary>, Failure> {
        self.session.forget_context();
        Ok(match self.send(earlier, &message).await? {
            Sent::Answered(Answer::Text(reply) | Answer::CutOff(reply)) => {
                Ok(Exchange { message, reply, tokens: self.session.context_tokens() })
            }
            Sent::Answered(Answer::Stop(reason)) => Err(Summary::Stop(reason)),
            // The agent's own text may be the cause. If not, the next request fails too.
            Sent::ContextFull | Sent::Rejected(_) => Err(Summary::Impossible),
        })
    }
}
