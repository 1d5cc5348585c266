//! Anthropic's Messages.

use super::chat::Chat;
use super::dialect::{Dialect, RequestOptions, append, field, fields, mark_for_caching};
use super::finish::{Finish, finish_for};
use crate::base::episode_outcome::Usage;
use crate::model::image::{Image, chat_content};
use crate::model::message::{Message, Role, ToolCall, ToolResult, items};
use serde_json::{Value, json};
use std::collections::BTreeMap;

pub struct Messages;

impl Dialect for Messages {
    fn join_stream(&self, events: Vec<Value>) -> Result<Value, String> {
        let mut response = json!({});
        let mut blocks = BTreeMap::new();
        for event in &events {
            let index = event["index"].as_u64();
            match event["type"].as_str().unwrap_or_default() {
                "message_start" => overwrite(&mut response, &event["message"]),
                "content_block_start" => {
                    blocks.insert(index, event["content_block"].clone());
                }
                "content_block_delta" => {
                    let block = blocks.entry(index).or_default();
                    for (key, fragment) in fields(&event["delta"]).filter(|(key, _)| *key != "type")
                    {
                        append(field(block, key), fragment);
                    }
                }
                "message_delta" => {
                    overwrite(&mut response, &event["delta"]);
                    overwrite(&mut response["usage"], &event["usage"]);
                }
                "message_stop" => {
                    response["content"] = blocks.into_values().map(close_block).collect();
                    return Ok(response);
                }
                _ => {}
            }
        }
        Err("the stream ended early".into())
    }

    fn finish(&self, response: &Value) -> Result<Finish, String> {
        if !response["content"].is_array() {
            return Err("no content".into());
        }
        // vLLM ends an aborted reply with no stop reason.
        finish_for(response["stop_reason"].as_str().ok_or("no stop reason")?)
    }

    fn usage(&self, response: &Value) -> Usage {
        let count = |key| response["usage"][key].as_u64();
        let cache = ["cache_read_input_tokens", "cache_creation_input_tokens"].map(count);
        let with_cache = |fresh| cache.into_iter().flatten().fold(fresh, u64::saturating_add);
        Usage {
            input_tokens: count("input_tokens").map(with_cache),
            output_tokens: count("output_tokens"),
            cached_tokens: cache[0],
            cache_write_tokens: cache[1],
            reasoning_tokens: response["usage"]["output_tokens_details"]["thinking_tokens"]
                .as_u64(),
        }
    }

    fn output(&self, response: &Value) -> Vec<Value> {
        vec![json!({"role": "assistant", "content": response["content"]})]
    }

    fn read_item(&self, item: &Value) -> Vec<Message> {
        let mut own_part = Message::of(Role::of(&item["role"]), &item["content"]);
        let mut messages = Vec::new();
        for block in items(&item["content"]) {
            match block["type"].as_str().unwrap_or_default() {
                "thinking" => own_part.reasoning += block["thinking"].as_str().unwrap_or_default(),
                "tool_use" => {
                    own_part.calls.push(ToolCall::from_json(
                        &block["id"],
                        &block["name"],
                        &block["input"],
                    ));
                }
                "tool_result" => {
                    messages
                        .push(Message::tool_result_for(&block["tool_use_id"], &block["content"]));
                }
                _ => {}
            }
        }
        if messages.is_empty() || !own_part.text.is_empty() {
            messages.push(own_part);
        }
        messages
    }

    fn settings(&self, options: RequestOptions<'_>) -> Value {
        match options.reasoning_effort {
            None => json!({}),
            Some("none") => json!({"thinking": {"type": "disabled"}}),
            Some(effort) => {
                json!({"thinking": {"type": "adaptive"}, "output_config": {"effort": effort}})
            }
        }
    }

    fn first_request(
        &self,
        options: RequestOptions<'_>,
        prompt: &[Value],
        tools: &[Value],
    ) -> (Value, Vec<Value>) {
        let tool = |schema: &Value| {
            let function = &schema["function"];
            json!({"name": function["name"], "description": function["description"], "input_schema": function["parameters"]})
        };
        let (system, turns): (Vec<_>, Vec<_>) =
            prompt.iter().partition(|message| Role::of(&message["role"]) == Role::System);
        let mut system: Vec<_> = system.into_iter().flat_map(to_blocks).collect();
        let mut tools: Vec<_> = tools.iter().map(tool).collect();
        // Cache the prefix that all episodes share separately from each episode's history.
        if options.uses_cache()
            && let Some(last) = system.last_mut().or(tools.last_mut())
        {
            mark_for_caching(last);
        }
        let turn = |message: &Value| {
            let role = if message["role"] == "assistant" { "assistant" } else { "user" };
            json!({"role": role, "content": to_blocks(message)})
        };
        let [system, tools] = [system, tools].map(|list| (!list.is_empty()).then_some(list));
        (json!({"system": system, "tools": tools}), turns.into_iter().map(turn).collect())
    }

    fn history_items(&self, mut output: Vec<Value>, calls: &[ToolCall]) -> Vec<Value> {
        for blocks in output.iter_mut().filter_map(|item| item["content"].as_array_mut()) {
            // The server sends empty text blocks, but rejects them in a request.
            blocks.retain(|block| block["type"] != "text" || block["text"] != "");
            let uses = blocks.iter_mut().filter(|block| block["type"] == "tool_use");
            for (block, call) in uses.zip(calls) {
                overwrite(block, &tool_use(call));
            }
        }
        output
    }

    fn tool_results(&self, results: &[ToolResult]) -> Vec<Value> {
        let blocks: Vec<_> =
            results.iter().map(|it| tool_result(&it.call.id, &it.text, &it.images)).collect();
        if blocks.is_empty() {
            return Vec::new();
        }
        vec![json!({"role": "user", "content": blocks})]
    }

    fn mark_for_caching(&self, item: &mut Value) {
        if let Some(block) = item["content"].as_array_mut().and_then(|blocks| blocks.last_mut()) {
            mark_for_caching(block);
        }
    }
}

fn overwrite(mapping: &mut Value, layer: &Value) {
    for (key, value) in fields(layer) {
        *field(mapping, key) = value.clone();
    }
}

/// Parses a tool call's streamed input. Input that is not valid JSON stays a string.
fn close_block(mut block: Value) -> Value {
    let partial = block.as_object_mut().and_then(|block| block.shift_remove("partial_json"));
    if let Some(text) = partial.as_ref().and_then(Value::as_str).filter(|text| !text.is_empty()) {
        block["input"] = serde_json::from_str(text).unwrap_or_else(|_| text.into());
    }
    block
}

fn tool_use(call: &ToolCall) -> Value {
    let input = call.arguments().unwrap_or_default();
    json!({"type": "tool_use", "id": call.id, "name": call.name, "input": input})
}

fn tool_result(call_id: &str, text: &str, images: &[Image]) -> Value {
    let content = match chat_content(text, images) {
        Value::Array(parts) => parts.iter().map(to_block).collect(),
        text => text,
    };
    json!({"type": "tool_result", "tool_use_id": call_id, "content": content})
}

/// Converts a part of an OpenAI message's content.
fn to_block(part: &Value) -> Value {
    let Some(url) = part["image_url"]["url"].as_str() else { return part.clone() };
    let source = match url.strip_prefix("data:").and_then(|it| it.split_once(";base64,")) {
        Some((kind, data)) => json!({"type": "base64", "media_type": kind, "data": data}),
        None => json!({"type": "url", "url": url}),
    };
    json!({"type": "image", "source": source})
}

/// Converts an OpenAI message to content blocks.
fn to_blocks(chat: &Value) -> Vec<Value> {
    let message = Chat.read_item(chat).remove(0);
    let own_part = match (message.role, &chat["content"]) {
        (Role::Tool, _) => vec![tool_result(&message.answers, &message.text, &message.images)],
        (_, Value::Array(parts)) => parts.iter().map(to_block).collect(),
        _ if message.text.is_empty() => Vec::new(),
        _ => vec![json!({"type": "text", "text": message.text})],
    };
    own_part.into_iter().chain(message.calls.iter().map(tool_use)).collect()
}
