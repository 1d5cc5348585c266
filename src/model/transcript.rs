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
use std::ops::Range;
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
    let mut previous = PreviousRequest::default();
    for reply in trace::replies(trace)? {
        let Reply { api, request: body, response, seconds } = reply?;
        let shortened = previous.shorten(&body);
        let Some(request) = Request::parse(&shortened) else { continue };
        let history = History::of(api, &request);
        previous = PreviousRequest::new(body, &shortened, &history);
        let tools = if turns.is_empty() { parse_list(request.tools) } else { None };
        let turn = Turn {
            new_messages: seen.new_messages(request.system_message(), &history),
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

/// A request's items: an opening up to the first user message, a middle, and a tail after the last
/// assistant message.
struct History<'a> {
    api: Api,
    items: Vec<&'a RawValue>,
    middle: Range<usize>,
}

impl<'a> History<'a> {
    fn of(api: Api, request: &Request<'a>) -> Self {
        let has_role = |role| {
            move |item: &&RawValue| read_item(api, item).iter().any(|message| message.role == role)
        };
        let items = split_list(request.history(api));
        let tail_start = items.iter().rposition(has_role(Role::Assistant)).map_or(0, |at| at + 1);
        let first_user = items[..tail_start].iter().position(has_role(Role::User));
        let opening_end = first_user.map_or(tail_start, |at| at + 1);
        Self { api, items, middle: opening_end..tail_start }
    }

    fn messages(&self, range: Range<usize>) -> impl Iterator<Item = Message> {
        self.items[range].iter().flat_map(|item| read_item(self.api, item))
    }
}

fn read_item(api: Api, item: &RawValue) -> Vec<Message> {
    api.read_item(&parse_value(item).unwrap_or_default())
}

/// Lets a request that continues the previous one be parsed without the middle of its history.
/// Parsing every request whole would take time quadratic in the number of turns.
#[derive(Default)]
struct PreviousRequest {
    /// Its body, up to the end of its last assistant message.
    start: String,
    /// The bytes of its middle that come before that message.
    skippable: Range<usize>,
}

impl PreviousRequest {
    /// `history` borrows from `shortened`, which `shorten` made of `body`.
    fn new(mut body: String, shortened: &str, history: &History<'_>) -> Self {
        let middle = &history.items[history.middle.clone()];
        let (Some(first), Some(last)) = (middle.first(), middle.last()) else {
            return Self::default();
        };
        let offset = |item: &RawValue| item.get().as_ptr().addr() - shortened.as_ptr().addr();
        let last_start = offset(last) + body.len() - shortened.len();
        body.truncate(last_start + last.get().len());
        Self { start: body, skippable: offset(first)..last_start }
    }

    fn shorten(&self, body: &str) -> String {
        if !body.starts_with(&self.start) {
            return body.into();
        }
        [&body[..self.skippable.start], &body[self.skippable.end..]].concat()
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

    /// Returns the history's tail, and the unseen messages of its opening. The middle is read only if
    /// the first user message is new.
    fn new_messages(&mut self, system: Option<Message>, history: &History<'_>) -> Vec<Message> {
        let mut messages = Vec::new();
        self.push_unseen(system, &mut messages);
        self.push_unseen(history.messages(0..history.middle.start), &mut messages);
        if messages.iter().any(|message| message.role == Role::User) {
            self.push_unseen(history.messages(history.middle.clone()), &mut messages);
        }
        for message in history.messages(history.middle.end..history.items.len()) {
            let is_new = self.insert(&message);
            // A tool or a user can send the same text twice.
            if is_new || message.role != Role::System {
                messages.push(message);
            }
        }
        messages
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;
    use serde_json::json;

    fn new_messages(seen: &mut SeenMessages, body: &str) -> Vec<Message> {
        seen.new_messages(None, &History::of(Api::Chat, &Request::parse(body).unwrap()))
    }

    /// Shortens `body`, and makes it the previous request.
    fn shorten(previous: &mut PreviousRequest, body: &str) -> String {
        let shortened = previous.shorten(body);
        let history = History::of(Api::Chat, &Request::parse(&shortened).unwrap());
        *previous = PreviousRequest::new(body.into(), &shortened, &history);
        shortened
    }

    #[test]
    fn a_growing_conversation_is_parsed_in_parts_of_one_size() {
        let (mut previous, mut items) = (PreviousRequest::default(), Vec::new());
        let mut sizes = Vec::new();
        for _ in 0..20 {
            items.extend(["assistant", "user"].map(|role| json!({"role": role, "content": "é"})));
            sizes.push(shorten(&mut previous, &json!({"messages": items}).to_string()).len());
        }
        assert_eq!(sizes[19], sizes[3]);
    }

    proptest! {
        #![proptest_config(crate::testing::seeded())]

        #[test]
        fn a_shortened_request_has_the_same_new_messages(edits in prop::collection::vec(
            (0..8_usize, prop::collection::vec(("system|user|assistant|tool", "[aé\"]{0,2}"), 0..5)),
            1..12,
        )) {
            let (mut previous, mut items) = (PreviousRequest::default(), Vec::new());
            let (mut seen_whole, mut seen_short) = Default::default();
            for (dropped, added) in edits {
                items.truncate(items.len().saturating_sub(dropped.saturating_sub(4)));
                items.extend(added.iter().map(|(role, text)| json!({"role": role, "content": text})));
                let body = json!({"messages": items, "model": "m"}).to_string();
                let shortened = shorten(&mut previous, &body);
                prop_assert!(
                    new_messages(&mut seen_short, &shortened) == new_messages(&mut seen_whole, &body)
                );
            }
        }
    }
}
