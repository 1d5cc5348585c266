//! Reads a trace back as what was said, each message once.
//!
//! An agent may run several conversations at a time, and may rewrite one. So a request's news is
//! what follows its last assistant message; what precedes that is read only if the conversation's
//! first user message is new.

use super::api::Api;
use super::message::{Message, Role};
use super::trace;
use crate::base::outcome::Usage;
use serde::Deserialize;
use serde_json::Value;
use serde_json::value::RawValue;
use std::collections::HashSet;
use std::hash::{BuildHasher, RandomState};
use std::io;
use std::path::Path;

/// One answered call.
pub struct Turn {
    /// What the request held that no earlier call did.
    pub news: Vec<Message>,
    pub reply: Message,
    pub usage: Usage,
    pub seconds: f64,
    pub model: Option<String>,
    /// The tools on offer, as they were sent; in the first turn only.
    pub tools: Vec<Value>,
}

#[derive(Deserialize)]
struct Request<'a> {
    model: Option<String>,
    #[serde(borrow, alias = "instructions")]
    system: Option<&'a RawValue>,
    #[serde(borrow)]
    tools: Option<&'a RawValue>,
    #[serde(borrow, alias = "input")]
    messages: Option<&'a RawValue>,
}

#[derive(Default)]
struct Seen {
    hasher: RandomState,
    hashes: HashSet<u64>,
}

impl Seen {
    fn is_new(&mut self, message: &Message) -> bool {
        let ids: Vec<_> = message.calls.iter().map(|call| &call.id).collect();
        self.hashes.insert(self.hasher.hash_one((
            message.role,
            &message.text,
            ids,
            &message.answers,
        )))
    }

    fn news(&mut self, api: Api, request: &Request<'_>) -> Vec<Message> {
        let parse = |raw: &RawValue| serde_json::from_str(raw.get()).unwrap_or(Value::Null);
        let read = |item: &&RawValue| api.read_item(&parse(item));
        let as_items = |raw| serde_json::from_str(RawValue::get(raw)).unwrap_or_else(|_| vec![raw]);
        let items: Vec<&RawValue> = request.messages.map(as_items).unwrap_or_default();
        let has = |role| move |item| read(item).iter().any(|message| message.role == role);
        let old = items.iter().rposition(has(Role::Assistant)).map_or(0, |last| last + 1);

        let system = request.system.map(|text| Message::of(Role::System, &parse(text)));
        let mut news = Vec::from_iter(system.filter(|it| !it.text.is_empty() && self.is_new(it)));
        let opening = items[..old].iter().position(has(Role::User)).map_or(old, |first| first + 1);
        news.extend(items[..opening].iter().flat_map(read).filter(|it| self.is_new(it)));
        if news.iter().any(|message| message.role == Role::User) {
            news.extend(items[opening..old].iter().flat_map(read).filter(|it| self.is_new(it)));
        }
        // A tool or a user may well say the same thing twice.
        let is_news = |it: &Message| self.is_new(it) || it.role != Role::System;
        news.extend(items[old..].iter().flat_map(read).filter(is_news));
        news
    }
}

/// An episode with no trace has no turns.
pub fn read(trace: &Path) -> io::Result<Vec<Turn>> {
    let (mut turns, mut seen) = (Vec::new(), Seen::default());
    let exchanges = match trace::read(trace) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(turns),
        exchanges => exchanges?,
    };
    for exchange in exchanges {
        let mut exchange = exchange?;
        let Some((api, response)) = exchange.take_reply() else { continue };
        let Ok(request) = serde_json::from_str::<Request<'_>>(&exchange.request) else { continue };
        let tools = request.tools.filter(|_| turns.is_empty());
        let turn = Turn {
            news: seen.news(api, &request),
            reply: api.reply(&response),
            usage: api.usage(&response),
            seconds: exchange.seconds,
            tools: tools.and_then(|raw| serde_json::from_str(raw.get()).ok()).unwrap_or_default(),
            model: request.model,
        };
        seen.is_new(&turn.reply);
        turns.push(turn);
    }
    Ok(turns)
}
