//! A conversation in the Chat Completions format.

use super::config::MaxTokensField;
use super::session::{Answer, ModelSession};
use crate::base::outcome::{Failure, StopReason, Usage};
use crate::base::typed::Mapping;
use serde_json::{Value, json};

/// What goes back to the server of its own message. Reasoning keeps the name that it came with.
const ECHOED_KEYS: [&str; 4] = ["content", "reasoning", "reasoning_content", "reasoning_details"];

pub struct ToolCall {
    pub id: String,
    pub name: String,
    /// Or what is wrong with them.
    pub arguments: Result<Mapping, String>,
}

pub struct Reply {
    pub text: String,
    pub calls: Vec<ToolCall>,
    message: Value,
    is_cut_short: bool,
    context_tokens: Option<u64>,
}

/// The history only grows, so each message is turned into JSON once.
pub struct Conversation<'a> {
    session: &'a ModelSession<'a>,
    /// The request, up to the end of its last message.
    opening: Vec<u8>,
    /// The last reply's prompt and completion together.
    pub context_tokens: u64,
}

impl<'a> Conversation<'a> {
    pub fn new(session: &'a ModelSession<'a>, prompt: &[Value], tools: Vec<Value>) -> Self {
        let config = session.config;
        // Parquet stores 40 as 40.0, which strict servers refuse.
        let top_k =
            config.top_k.as_ref().and_then(|number| number.as_f64()).map(|count| count as i64);
        let mut request = json!({
            "model": session.endpoint.model,
            "temperature": config.temperature,
            "top_p": config.top_p,
            "top_k": top_k,
            "tools": (!tools.is_empty()).then_some(tools),
            "messages": prompt,
        });
        request
            .as_object_mut()
            .into_iter()
            .for_each(|fields| fields.retain(|_, value| !value.is_null()));
        let mut opening = request.to_string().into_bytes();
        opening.truncate(opening.len() - "]}".len());
        Self { session, opening, context_tokens: 0 }
    }

    fn push(&mut self, message: &Value) {
        self.opening.push(b',');
        self.opening.extend(message.to_string().into_bytes());
    }

    pub fn say(&mut self, content: &str) {
        self.push(&json!({"role": "user", "content": content}));
    }

    pub fn answer(&mut self, call: &ToolCall, content: &str) {
        let name = echoed_name(&call.name);
        self.push(
            &json!({"role": "tool", "tool_call_id": call.id, "name": name, "content": content}),
        );
    }

    pub async fn next_reply(&mut self) -> Result<Answer<Reply>, Failure> {
        let config = self.session.config;
        let total = config.max_total_tokens.map(|count| u64::from(count.0));
        let room = total.map(|total| total.saturating_sub(self.context_tokens));
        let cap =
            config.max_tokens_per_turn.map(|count| count.0.into()).into_iter().chain(room).min();
        let ending = match (cap, config.max_tokens_field) {
            (None, _) => "]}".into(),
            (Some(cap), MaxTokensField::MaxTokens) => format!(r#"],"max_tokens":{cap}}}"#),
            (Some(cap), MaxTokensField::MaxCompletionTokens) => {
                format!(r#"],"max_completion_tokens":{cap}}}"#)
            }
        };
        let body = [&self.opening, ending.as_bytes()].concat();
        // Unique in the conversation, for a server that gives its calls no ids.
        let id_stem = body.len();
        let answer =
            self.session.call("chat/completions", body.into(), |body| read_reply(body, id_stem));
        let reply = match answer.await? {
            Answer::Reply(reply) => reply,
            stop => return Ok(stop),
        };
        self.context_tokens = reply.context_tokens.unwrap_or(self.context_tokens);
        if reply.is_cut_short || total.is_some_and(|total| self.context_tokens >= total) {
            return Ok(Answer::Stop(StopReason::TokenLimit));
        }
        self.push(&reply.message);
        Ok(Answer::Reply(reply))
    }
}

/// The text of a message's content, which is a string or a list of parts.
pub fn content_text(content: &Value) -> String {
    match content {
        Value::Array(parts) => parts.iter().filter_map(|part| part["text"].as_str()).collect(),
        _ => content.as_str().unwrap_or_default().into(),
    }
}

fn read_reply(body: &[u8], id_stem: usize) -> Result<(Reply, Usage), String> {
    let response: Value =
        serde_json::from_str(&String::from_utf8_lossy(body)).map_err(|_| "not JSON")?;
    let choice = &response["choices"][0];
    let received = choice["message"].as_object().ok_or("no message")?;
    let finish_reason = choice["finish_reason"].as_str().unwrap_or_default();
    if matches!(finish_reason, "abort" | "error") {
        return Err(format!("finish reason `{finish_reason}`"));
    }

    let mut message = json!({"role": "assistant", "content": null});
    for key in ECHOED_KEYS {
        if let Some(value) = received.get(key).filter(|value| !value.is_null()) {
            message[key] = value.clone();
        }
    }
    let calls = received.get("tool_calls").and_then(Value::as_array).into_iter().flatten();
    let (calls, echoes): (Vec<_>, Vec<_>) = calls
        .enumerate()
        .map(|(index, call)| read_call(call, || format!("call_{id_stem}_{index}")))
        .unzip();
    if !echoes.is_empty() {
        message["tool_calls"] = echoes.into();
    }

    let count = |place| response["usage"].pointer(place)?.as_u64();
    let usage = Usage {
        input_tokens: count("/prompt_tokens"),
        output_tokens: count("/completion_tokens"),
        cached_tokens: count("/prompt_tokens_details/cached_tokens"),
        cache_write_tokens: None,
        reasoning_tokens: count("/completion_tokens_details/reasoning_tokens"),
    };
    let reply = Reply {
        text: content_text(&message["content"]),
        calls,
        message,
        is_cut_short: finish_reason == "length",
        context_tokens: usage
            .input_tokens
            .zip(usage.output_tokens)
            .map(|(a, b)| a.saturating_add(b)),
    };
    Ok((reply, usage))
}

/// The call, and its copy for the history. Servers refuse a history that holds a malformed call,
/// so that copy is always well formed; the trace keeps what the model wrote.
fn read_call(call: &Value, new_id: impl Fn() -> String) -> (ToolCall, Value) {
    let id = call["id"].as_str().filter(|id| !id.is_empty()).map_or_else(new_id, String::from);
    let name = call["function"]["name"].as_str().unwrap_or_default();
    let written = match &call["function"]["arguments"] {
        Value::Null => "{}".into(),
        Value::String(text) if text.trim().is_empty() => "{}".into(),
        Value::String(text) => text.clone(),
        other => other.to_string(),
    };
    let arguments = match serde_json::from_str(&written) {
        Ok(Value::Object(arguments)) => Ok(arguments),
        Ok(_) => Err("the arguments are not a JSON object".into()),
        Err(error) => Err(format!("the arguments are not valid JSON ({error})")),
    };

    // Other keys stay, as some servers sign their calls.
    let mut echo = Value::Object(call.as_object().cloned().unwrap_or_default());
    echo["id"] = id.as_str().into();
    echo["type"] = "function".into();
    let echoed_arguments = if arguments.is_ok() { &written } else { "{}" };
    echo["function"] = json!({"name": echoed_name(name), "arguments": echoed_arguments});
    (ToolCall { id, name: name.into(), arguments }, echo)
}

fn echoed_name(name: &str) -> &str {
    let is_allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"_-".contains(&byte);
    if (1..=64).contains(&name.len()) && name.bytes().all(is_allowed) {
        name
    } else {
        "invalid_name"
    }
}
