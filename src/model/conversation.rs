//! An append-only conversation with the model. Each message is serialized once.

use super::api::{self, Api, Finish};
use super::call::Call;
use super::context::ContextUsage;
use super::errors::PROMPT_TOO_LONG;
use super::image::Image;
use super::message::{Message, Role, ToolCall, ToolResult};
use super::session::ModelSession;
use super::turn::{self, TurnOutcome};
use crate::base::merge::{drop_nulls, merge};
use crate::base::outcome::{Failure, StopReason};
use serde_json::{Value, json};

/// The Messages API requires an output cap. Thinking counts towards the cap, and some servers
/// reject a cap that does not fit their context.
const MESSAGES_CAP: u64 = 8192;
const THINKING_CAP: u64 = 32_000;
const NOT_RUN: &str = "The call did not run, because the time for that instruction was up.";
/// Every request repeats all images. This many bytes of base64 fit the providers' size limits.
const MAX_IMAGE_BYTES: usize = 16 << 20;

/// The result of asking the model for its next reply.
pub enum NextReply {
    /// The model replied.
    Reply(Message),
    /// The agent must stop: a limit was reached, or the server could not parse the model's output.
    Stop(StopReason),
}

/// An append-only conversation with the model, on the API that `agent.model.api` selects.
pub struct Conversation<'a> {
    session: &'a ModelSession<'a>,
    api: Api,
    marks_cache: bool,
    /// The serialized request, up to the end of the last item that was sent.
    opening: Vec<u8>,
    unsent: Vec<Value>,
    results: Vec<ToolResult>,
    /// The size of the images from tools, including those in `results`.
    image_bytes: usize,
    /// The calls of the last reply.
    calls: Vec<ToolCall>,
    /// Whether the history began in an earlier step of the task.
    is_continued: bool,
    /// Whether the server rejected the last request because of its content.
    pub(crate) was_rejected: bool,
    /// The text of the last reply, if that ended at a token limit.
    pub(crate) cut_off_text: Option<String>,
}

/// A conversation between two steps of a task.
pub(crate) struct SavedConversation {
    opening: Vec<u8>,
    unsent: Vec<Value>,
    usage: ContextUsage,
}

fn push(request: &mut Vec<u8>, item: &Value) {
    if !request.ends_with(b"[") {
        request.push(b',');
    }
    request.extend(item.to_string().into_bytes());
}

impl<'a> Conversation<'a> {
    /// Starts a conversation. `prompt` and `tools` are in the Chat Completions format.
    pub fn new(session: &'a ModelSession<'a>, prompt: &[Value], tools: &[Value]) -> Self {
        let api = session.endpoint.api().unwrap_or(session.config.api);
        let options = session.config.request_options();
        let (mut defaults, mut unsent) = api.dialect().first_request(options, prompt, tools);
        // Claude caches only marked content, whichever API a gateway serves it on.
        let marks_cache =
            options.uses_cache() && (api == Api::Messages || session.endpoint.is_claude());
        let is_system = |item: &&mut Value| Role::of(&item["role"]) == Role::System;
        if marks_cache && let Some(system) = unsent.iter_mut().take_while(is_system).last() {
            api.dialect().mark_for_caching(system);
        }
        drop_nulls(&mut defaults);
        let mut fields = session.request_fields(api);
        if api == Api::Chat && fields.get("stream") == Some(&Value::Bool(true)) {
            merge(&mut fields, api::stream_settings(options));
        }
        for (key, value) in defaults.as_object_mut().map(std::mem::take).unwrap_or_default() {
            fields.entry(key).or_insert(value);
        }
        let mut request = json!({"model": session.endpoint.model});
        for (key, value) in fields {
            request[key] = value;
        }
        request[api.history_key()] = json!([]);
        let mut opening = request.to_string().into_bytes();
        opening.truncate(opening.len() - "]}".len());
        Self {
            session,
            api,
            marks_cache,
            opening,
            unsent,
            results: Vec::new(),
            image_bytes: 0,
            calls: Vec::new(),
            is_continued: false,
            was_rejected: false,
            cut_off_text: None,
        }
    }

    /// Continues a history that has no tools. Only its first message decides the cache key.
    pub(crate) fn resume(session: &'a ModelSession<'a>, history: &[Value]) -> Self {
        let (first, later) = history.split_at(history.len().min(1));
        let mut conversation = Self::new(session, first, &[]);
        let options = session.config.request_options();
        conversation.unsent.extend(conversation.api.dialect().first_request(options, later, &[]).1);
        conversation
    }

    /// Ends the conversation for now. A call that has no result gets one which says so.
    pub(crate) fn save(mut self) -> SavedConversation {
        for call in self.calls.split_off(self.results.len().min(self.calls.len())) {
            self.push_tool_result(&call, NOT_RUN.into());
        }
        // A saved request can't be sent again without its images.
        for result in &mut self.results {
            result.drop_images("the work on that instruction had ended");
        }
        self.unsent.extend(self.api.dialect().tool_results(&self.results));
        SavedConversation {
            opening: self.opening,
            unsent: self.unsent,
            usage: self.session.context_usage(),
        }
    }

    /// Replaces the history with a saved one, followed by `prompt` without its system messages.
    pub(crate) fn continue_from(&mut self, saved: SavedConversation, prompt: &[Value]) {
        let is_new = |message: &&Value| Role::of(&message["role"]) != Role::System;
        let messages: Vec<_> = prompt.iter().filter(is_new).cloned().collect();
        let options = self.session.config.request_options();
        self.opening = saved.opening;
        self.unsent = saved.unsent;
        self.unsent.extend(self.api.dialect().first_request(options, &messages, &[]).1);
        self.is_continued = true;
        self.session.set_context_usage(saved.usage);
    }

    /// Appends a user message.
    pub fn push_user_message(&mut self, content: &str) {
        self.unsent.push(json!({"role": "user", "content": content}));
    }

    /// Appends the result of a call in the last reply. Every call needs one before the next reply.
    pub fn push_tool_result(&mut self, call: &ToolCall, content: String) {
        self.push_tool_result_with_images(call, content, Vec::new());
    }

    /// Like [`push_tool_result`](Self::push_tool_result). If the images can't be sent, or the
    /// server refuses them, the model is told so instead.
    pub fn push_tool_result_with_images(
        &mut self,
        call: &ToolCall,
        text: String,
        images: Vec<Image>,
    ) {
        let mut result = ToolResult { call: call.sanitized(), text, images };
        if !self.session.config.sends_images() {
            result.drop_images("this run sends no images to the model");
        } else if self.image_bytes + result.image_bytes() > MAX_IMAGE_BYTES {
            result.drop_images("the conversation has no room for more images");
        }
        self.image_bytes += result.image_bytes();
        self.results.push(result);
    }

    /// Runs a turn. If the request itself fails and has new images, it is sent again without them.
    async fn run_turn(&mut self) -> Result<(Call, TurnOutcome), Failure> {
        let has_new_images = self.results.iter().any(|result| !result.images.is_empty());
        let before =
            has_new_images.then(|| (self.opening.len(), self.unsent.clone(), self.results.clone()));
        let call = Call { has_new_images, ..Call::new(self.api, self.next_request().into()) };
        let outcome = turn::run(self.session, &call, None).await?;
        let is_refused = matches!(
            outcome,
            TurnOutcome::Rejected { .. }
                | TurnOutcome::ContextFull(_)
                | TurnOutcome::Stop(StopReason::Failed)
        );
        let Some((length, unsent, results)) = before.filter(|_| is_refused) else {
            return Ok((call, outcome));
        };
        self.session.log.note("model: sending the request again without its new images")?;
        self.opening.truncate(length);
        (self.unsent, self.results) = (unsent, results);
        for result in &mut self.results {
            self.image_bytes -= result.image_bytes();
            result.drop_images("the model's server refused it");
        }
        let call = Call::new(self.api, self.next_request().into());
        let outcome = turn::run(self.session, &call, None).await?;
        Ok((call, outcome))
    }

    fn next_request(&mut self) -> Vec<u8> {
        let config = self.session.config;
        let dialect = self.api.dialect();
        self.unsent.extend(dialect.tool_results(&std::mem::take(&mut self.results)));
        let last = self.unsent.pop();
        for item in self.unsent.drain(..) {
            push(&mut self.opening, &item);
        }
        let mut body = self.opening.clone();
        if let Some(mut last) = last {
            push(&mut self.opening, &last);
            if self.marks_cache {
                dialect.mark_for_caching(&mut last);
            }
            push(&mut body, &last);
        }
        let may_think = config.reasoning_effort.is_some() || self.session.endpoint.is_claude();
        let needed = (self.api == Api::Messages && config.max_tokens_per_turn.is_none())
            .then_some(if may_think { THINKING_CAP } else { MESSAGES_CAP });
        let ending = match self.session.output_cap().into_iter().chain(needed).min() {
            Some(cap) => format!(r#"],"{}":{cap}}}"#, self.session.cap_field(self.api)),
            None => "]}".into(),
        };
        body.extend(ending.into_bytes());
        body
    }

    /// Sends the history, and appends the model's reply to it.
    ///
    /// The call is limited by the episode's budget, retried if necessary, and written to the trace.
    pub async fn next_reply(&mut self) -> Result<NextReply, Failure> {
        self.calls.clear();
        self.was_rejected = false;
        self.cut_off_text = None;
        let (call, outcome) = self.run_turn().await?;
        self.was_rejected =
            matches!(outcome, TurnOutcome::Rejected { .. } | TurnOutcome::ContextFull(_));
        let response = match outcome {
            TurnOutcome::Answered { reply, .. } => reply,
            TurnOutcome::Stop(reason) => return Ok(NextReply::Stop(reason)),
            TurnOutcome::ContextFull(_)
                if self.session.budget.step_turns() == 0 && !self.is_continued =>
            {
                return Err(self.session.failure(PROMPT_TOO_LONG));
            }
            TurnOutcome::ContextFull(_) => return Ok(NextReply::Stop(StopReason::TokenLimit)),
            TurnOutcome::UnparsableOutput { .. } => return Ok(NextReply::Stop(StopReason::Failed)),
            TurnOutcome::Rejected { cause, .. } | TurnOutcome::Interrupted(cause) => {
                return Err(self.session.failure(&cause));
            }
        };
        let dialect = self.api.dialect();
        let finish = dialect.finish(&response);
        if finish == Ok(Finish::Malformed) {
            return Ok(NextReply::Stop(StopReason::Failed));
        }
        let mut reply = self.api.reply(&response);
        if finish == Ok(Finish::Truncated) || self.session.output_cap() == Some(0) {
            self.cut_off_text = Some(reply.text);
            return Ok(NextReply::Stop(StopReason::TokenLimit));
        }
        for (index, unnamed) in reply.calls.iter_mut().enumerate().filter(|it| it.1.id.is_empty()) {
            // The id is unique in the conversation, because each request is longer than the last.
            unnamed.id = format!("call_{}_{index}", call.body.len());
        }
        let calls: Vec<_> = reply.calls.iter().map(ToolCall::sanitized).collect();
        self.unsent = dialect.history_items(dialect.output(&response), &calls);
        self.calls = calls;
        Ok(NextReply::Reply(reply))
    }
}
