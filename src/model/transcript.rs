//! Reconstructs conversations from a trace, for any of the three APIs.
//!
//! An agent may run several conversations at once, and may rewrite a history. [`read`] lists the
//! calls in order with each message once, for trajectories. [`threads`] gives the final state of
//! each conversation, for training.

use super::api::Api;
use super::message::{Message, Role, content_text};
use super::trace::{self, Reply};
use crate::base::episode_outcome::Usage;
use serde::Deserialize;
use serde_json::Value;
use serde_json::value::RawValue;
use std::collections::HashSet;
use std::hash::{BuildHasher, RandomState};
use std::io;
use std::path::Path;

/// One answered call.
pub struct Turn {
    /// The request's messages that no earlier call contained.
    pub new_messages: Vec<Message>,
    pub reply: Message,
    pub usage: Usage,
    pub seconds: f64,
    pub model: Option<String>,
    /// The tools, as they were sent. Only the first turn has them.
    pub tools: Vec<Value>,
}

/// The last request of one conversation, and the reply to it.
pub struct Thread {
    pub api: Api,
    /// The request's history, as it was sent.
    pub items: Vec<Value>,
    /// The system prompt and the history, without the cache markers that move between calls.
    pub messages: Vec<Message>,
    /// The tools, as they were sent.
    pub tools: Vec<Value>,
    pub reply: Message,
}

/// Returns the turns of an episode. An episode with no trace has none.
pub fn read(trace: &Path) -> io::Result<Vec<Turn>> {
    let mut turns = Vec::new();
    let mut seen = SeenMessages::default();
    for reply in trace::replies(trace)? {
        let Reply { api, request, response, seconds } = reply?;
        let Some(request) = Request::parse(&request) else { continue };
        let tools = if turns.is_empty() { parse_list(request.tools) } else { None };
        let turn = Turn {
            new_messages: seen.new_messages(api, &request),
            reply: api.reply(&response),
            usage: api.usage(&response),
            seconds,
            tools: tools.unwrap_or_default(),
            model: request.model,
        };
        seen.insert(&turn.reply);
        turns.push(turn);
    }
    Ok(turns)
}

/// Returns the conversations of an episode. There are several if the agent rewrote its history or
/// ran subagents. The inner error says why they can't be reconstructed.
pub fn threads(trace: &Path) -> io::Result<Result<Vec<Thread>, String>> {
    let mut threads = Vec::<Thread>::new();
    for reply in trace::replies(trace)? {
        let Reply { api, request, response, .. } = reply?;
        let Some(request) = Request::parse(&request) else { continue };
        if request.previous_response_id.is_some() {
            return Ok(Err("the history is stored on the server (`previous_response_id`)".into()));
        }
        let Some(latest) = Thread::new(api, &request, &response) else { continue };
        let candidates = threads.iter_mut().filter(|earlier| earlier.is_continued_by(&latest));
        match candidates.max_by_key(|earlier| earlier.messages.len()) {
            Some(earlier) => *earlier = latest,
            None => threads.push(latest),
        }
    }
    Ok(Ok(threads))
}

/// A request of any API. Fields are parsed on demand, as most of a history repeats earlier calls.
#[derive(Deserialize)]
struct Request<'a> {
    model: Option<String>,
    #[serde(borrow)]
    system: Option<&'a RawValue>,
    instructions: Option<&'a RawValue>,
    tools: Option<&'a RawValue>,
    messages: Option<&'a RawValue>,
    input: Option<&'a RawValue>,
    previous_response_id: Option<&'a RawValue>,
}

impl<'a> Request<'a> {
    fn parse(body: &'a str) -> Option<Self> {
        serde_json::from_str(body).ok()
    }

    /// Returns the system prompt, for the APIs that keep it outside the history.
    fn system_message(&self) -> Option<Message> {
        let fields = [self.system, self.instructions].into_iter().flatten().filter_map(parse_value);
        let text: String = fields.map(|content| content_text(&content)).collect();
        (!text.is_empty()).then(|| Message { role: Role::System, text, ..Message::default() })
    }

    fn history(&self, api: Api) -> Option<&'a RawValue> {
        if api == Api::Responses { self.input } else { self.messages }
    }
}

fn parse_value(raw: &RawValue) -> Option<Value> {
    serde_json::from_str(raw.get()).ok()
}

/// Splits a field into its items. A value that is not an array is a single item.
fn split_list(field: Option<&RawValue>) -> Vec<&RawValue> {
    let Some(raw) = field else { return Vec::new() };
    serde_json::from_str(raw.get()).unwrap_or_else(|_| vec![raw])
}

fn parse_list(field: Option<&RawValue>) -> Option<Vec<Value>> {
    split_list(field).into_iter().map(parse_value).collect()
}

impl Thread {
    fn new(api: Api, request: &Request<'_>, response: &Value) -> Option<Self> {
        let items = parse_list(request.history(api))?;
        let mut messages = Vec::from_iter(request.system_message());
        for part in items.iter().flat_map(|item| api.read_item(item)) {
            match messages.last_mut() {
                // The Responses API has an item for each part of a reply.
                Some(last) if last.role == Role::Assistant && part.role == Role::Assistant => {
                    last.append_part(part);
                }
                _ => messages.push(part),
            }
        }
        let tools = parse_list(request.tools)?;
        Some(Self { api, items, messages, tools, reply: api.reply(response) })
    }

    fn is_continued_by(&self, later: &Self) -> bool {
        let next = later.messages.strip_prefix(&*self.messages).and_then(<[_]>::first);
        next.is_some_and(|message| message.role == Role::Assistant)
    }
}

#[derive(Default)]
struct SeenMessages {
    hasher: RandomState,
    hashes: HashSet<u64>,
}

impl SeenMessages {
    /// Returns whether the message is new.
    fn insert(&mut self, message: &Message) -> bool {
        let call_ids: Vec<_> = message.calls.iter().map(|call| &call.id).collect();
        let identity = (message.role, &message.text, call_ids, &message.answers);
        self.hashes.insert(self.hasher.hash_one(identity))
    }

    fn push_unseen(&mut self, messages: impl IntoIterator<Item = Message>, out: &mut Vec<Message>) {
        for message in messages {
            if self.insert(&message) {
                out.push(message);
            }
        }
    }

    /// Returns the messages after the request's last assistant message, and any unseen messages up
    /// to its first user message. The part between them is read only if that user message is new.
    fn new_messages(&mut self, api: Api, request: &Request<'_>) -> Vec<Message> {
        let read = |item: &&RawValue| api.read_item(&parse_value(item).unwrap_or_default());
        let has_role = |role| move |item| read(item).iter().any(|message| message.role == role);
        let items = split_list(request.history(api));
        let tail_start = items.iter().rposition(has_role(Role::Assistant)).map_or(0, |at| at + 1);
        let first_user = items[..tail_start].iter().position(has_role(Role::User));
        let opening_end = first_user.map_or(tail_start, |at| at + 1);

        let mut messages = Vec::new();
        self.push_unseen(request.system_message(), &mut messages);
        self.push_unseen(items[..opening_end].iter().flat_map(read), &mut messages);
        if messages.iter().any(|message| message.role == Role::User) {
            self.push_unseen(items[opening_end..tail_start].iter().flat_map(read), &mut messages);
        }
        for message in items[tail_start..].iter().flat_map(read) {
            let is_new = self.insert(&message);
            // A tool or a user can send the same text twice.
            if is_new || message.role != Role::System {
                messages.push(message);
            }
        }
        messages
    }
}
