//! OpenAI's Chat Completions.

use super::dialect::{Dialect, RequestOptions, append, field, fields, mark_for_caching};
use super::finish::{Finish, finish_for};
use crate::base::episode_outcome::Usage;
use crate::base::typed::Mapping;
use crate::model::message::{Message, Role, ToolCall, ToolResult, content_text, items};
use serde_json::{Value, json};

/// The fields of a reply that are sent back in the history. Reasoning keeps its original field
/// name.
const ECHOED_KEYS: [&str; 6] = [
    "content",
    "reasoning",
    "reasoning_content",
    "reasoning_details",
    "thinking_blocks",
    "extra_content",
];

pub struct Chat;

impl Dialect for Chat {
    fn join_stream(&self, events: Vec<Value>) -> Result<Value, String> {
        let mut response = json!({});
        let mut choice = json!({"message": {"role": "assistant"}});
        let mut calls = Vec::new();
        for event in &events {
            for (key, value) in fields(event).filter(|(key, _)| *key != "choices") {
                match key {
                    "sglext" => {
                        for (name, ids) in fields(value) {
                            *field(&mut response[key], name) = ids.clone();
                        }
                    }
                    _ => response[key] = value.clone(),
                }
            }
            for (key, value) in fields(&event["choices"][0]).filter(|(key, _)| *key != "message") {
                match key {
                    "delta" => join_delta(&mut choice["message"], &mut calls, value),
                    "logprobs" => append(field(&mut choice[key], "content"), &value["content"]),
                    "token_ids" => append(&mut choice[key], value),
                    _ => choice[key] = value.clone(),
                }
            }
        }
        if choice["finish_reason"].as_str().is_none_or(str::is_empty) {
            return Err("the stream ended with no finish reason".into());
        }
        if !calls.is_empty() {
            calls.sort_by_key(|(index, _)| *index);
            choice["message"]["tool_calls"] = calls.into_iter().map(|(_, call)| call).collect();
        }
        response["choices"] = json!([choice]);
        Ok(response)
    }

    fn finish(&self, response: &Value) -> Result<Finish, String> {
        let choice = &response["choices"][0];
        // Gateways map the reasons that they don't know to `stop` or `error`, and keep the original.
        let native = [choice, &choice["provider_specific_fields"]]
            .into_iter()
            .find_map(|fields| fields["native_finish_reason"].as_str());
        let reason = choice["finish_reason"].as_str().filter(|reason| !reason.is_empty());
        let has = |reason: &&str, finish| Finish::parse(reason) == Some(finish);
        if native.iter().chain(&reason).any(|it| has(it, Finish::Malformed)) {
            return Ok(Finish::Malformed);
        }
        let message = &choice["message"];
        if !message.is_object() {
            return Err("no message".into());
        }
        if let Some(reason) = native.filter(|it| has(it, Finish::Interrupted)).or(reason) {
            return finish_for(reason);
        }
        // A minimal server omits the field. A server that sends `null` has not finished.
        let is_minimal =
            choice.get("finish_reason").is_none() && !content_text(&message["content"]).is_empty();
        if is_minimal || !items(&message["tool_calls"]).is_empty() {
            return Ok(Finish::Complete);
        }
        Err("no finish reason".into())
    }

    fn usage(&self, response: &Value) -> Usage {
        let count = |place: &str| response["usage"].pointer(place)?.as_u64();
        let largest = |places: &[&str]| places.iter().copied().filter_map(count).max();
        let cached_tokens = largest(&[
            "/prompt_tokens_details/cached_tokens",
            "/prompt_cache_hit_tokens",
            "/cache_read_input_tokens",
            "/cached_tokens",
        ]);
        let cache_write_tokens = largest(&[
            "/prompt_tokens_details/cache_write_tokens",
            "/prompt_tokens_details/cache_creation_tokens",
            "/prompt_tokens_details/cache_creation_input_tokens",
            "/cache_creation_input_tokens",
        ]);
        // Some gateways follow Anthropic, and exclude cached tokens from the prompt count.
        let cache = cached_tokens.unwrap_or(0).saturating_add(cache_write_tokens.unwrap_or(0));
        let input_tokens = count("/prompt_tokens")
            .map(|prompt| if cache > prompt { prompt.saturating_add(cache) } else { prompt });
        // Gemini and xAI count reasoning in the total, and not in the completion.
        let completion = count("/completion_tokens");
        let generated =
            count("/total_tokens").zip(input_tokens).and_then(|(all, it)| all.checked_sub(it));
        let uncounted = generated.zip(completion).map(|(all, it)| all.saturating_sub(it));
        Usage {
            input_tokens,
            output_tokens: completion.max(generated),
            cached_tokens,
            cache_write_tokens,
            reasoning_tokens: largest(&[
                "/completion_tokens_details/reasoning_tokens",
                "/reasoning_tokens",
            ])
            .max(uncounted.filter(|count| *count > 0)),
        }
    }

    fn output(&self, response: &Value) -> Vec<Value> {
        let mut message = json!({"role": "assistant", "content": null});
        for (key, value) in fields(&response["choices"][0]["message"]) {
            if ECHOED_KEYS.contains(&key) || key == "tool_calls" && !items(value).is_empty() {
                message[key] = value.clone();
            }
        }
        vec![message]
    }

    fn read_item(&self, item: &Value) -> Vec<Message> {
        let call = |call: &Value| {
            ToolCall::from_json(
                &call["id"],
                &call["function"]["name"],
                &call["function"]["arguments"],
            )
        };
        let reasoning = item["reasoning"].as_str().or(item["reasoning_content"].as_str());
        vec![Message {
            reasoning: reasoning.unwrap_or_default().into(),
            calls: items(&item["tool_calls"]).iter().map(call).collect(),
            answers: content_text(&item["tool_call_id"]),
            ..Message::of(Role::of(&item["role"]), &item["content"])
        }]
    }

    fn settings(&self, options: RequestOptions<'_>) -> Value {
        let wanted = options.token_ids.then_some(true);
        json!({"reasoning_effort": options.reasoning_effort, "logprobs": wanted, "return_token_ids": wanted})
    }

    fn first_request(
        &self,
        options: RequestOptions<'_>,
        prompt: &[Value],
        tools: &[Value],
    ) -> (Value, Vec<Value>) {
        let tools = (!tools.is_empty()).then_some(tools);
        (json!({"prompt_cache_key": options.cache_key(prompt), "tools": tools}), prompt.into())
    }

    fn history_items(&self, mut output: Vec<Value>, calls: &[ToolCall]) -> Vec<Value> {
        let call_lists =
            output.iter_mut().filter_map(|it| it.get_mut("tool_calls")?.as_array_mut());
        // Keep the other keys, because some servers sign their calls.
        for (echo, call) in call_lists.flatten().zip(calls) {
            *field(echo, "id") = call.id.as_str().into();
            echo["type"] = "function".into();
            echo["function"] = json!({"name": call.name, "arguments": call.written});
        }
        output
    }

    fn tool_results(&self, results: &[ToolResult]) -> Vec<Value> {
        let mut messages = Vec::new();
        for ToolResult { call, text, .. } in results {
            messages.push(json!({"role": "tool", "tool_call_id": call.id, "name": call.name, "content": text}));
        }
        messages.extend(ToolResult::image_message(results));
        messages
    }

    fn mark_for_caching(&self, item: &mut Value) {
        let content = field(item, "content");
        if content.as_str().is_some_and(|text| !text.is_empty()) {
            *content = json!([{"type": "text", "text": content.take()}]);
        }
        if let Some(part) = content.as_array_mut().and_then(|parts| parts.last_mut()) {
            mark_for_caching(part);
        }
    }
}

/// Finds or starts the call that a fragment belongs to. `calls` holds each call with its index. A
/// new id starts a call, because some servers give all calls the same index, or none.
fn call_for_fragment<'a>(calls: &'a mut Vec<(u64, Value)>, fragment: &Value) -> &'a mut Value {
    let index = fragment["index"].as_u64();
    let id = fragment["id"].as_str().filter(|id| !id.is_empty());
    let has_index = |own: u64| index.is_none_or(|index| index == own);
    let with_id = calls.iter().rposition(|(own, call)| {
        has_index(*own) && id.is_none_or(|id| call["id"].is_null() || call["id"] == id)
    });
    // Other servers give every fragment a new id, and only the first a name.
    let has_name = fragment["function"]["name"].as_str().is_some_and(|name| !name.is_empty());
    let latest = calls.iter().rposition(|(own, _)| has_index(*own)).filter(|_| !has_name);
    let position = with_id.or(latest).unwrap_or(calls.len());
    if position == calls.len() {
        calls.push((index.unwrap_or(position as u64), json!({})));
    }
    &mut calls[position].1
}

fn join_delta(message: &mut Value, calls: &mut Vec<(u64, Value)>, delta: &Value) {
    for (key, value) in fields(delta).filter(|(key, _)| !matches!(*key, "role" | "tool_calls")) {
        if key == "thinking_blocks" {
            join_thinking(&mut message[key], value);
        } else {
            append(&mut message[key], value);
        }
    }
    for fragment in items(&delta["tool_calls"]) {
        let call = call_for_fragment(calls, fragment);
        for (key, value) in fields(fragment).filter(|(key, it)| *key != "index" && *it != "") {
            if key != "function" {
                call[key] = value.clone();
                continue;
            }
            append(field(&mut call[key], "arguments"), &value["arguments"]);
            if call[key]["name"] != value["name"] {
                append(&mut call[key]["name"], &value["name"]);
            }
        }
    }
}

/// Joins the fragments in which LiteLLM streams a thinking block. The last fragment has the
/// signature, and may repeat the whole text.
fn join_thinking(blocks: &mut Value, fragments: &Value) {
    let is_open = |block: &&mut Value| {
        block["thinking"].is_string() && block["signature"].as_str().is_none_or(str::is_empty)
    };
    for fragment in items(fragments) {
        let last = blocks.as_array_mut().and_then(|blocks| blocks.last_mut());
        let Some(block) = last.filter(is_open).filter(|_| fragment["type"] == "thinking") else {
            append(blocks, &json!([fragment]));
            continue;
        };
        let is_signed = fragment["signature"].as_str().is_some_and(|it| !it.is_empty());
        if !(is_signed && block["thinking"] == fragment["thinking"]) {
            append(&mut block["thinking"], &fragment["thinking"]);
        }
        append(&mut block["signature"], &fragment["signature"]);
    }
}

/// Returns the overrides for a streaming request.
pub fn stream_settings(options: RequestOptions<'_>) -> Mapping {
    let fields = if options.token_ids {
        // Not every server returns token ids in a stream.
        vec![("stream", Value::Null), ("stream_options", Value::Null)]
    } else {
        vec![("stream_options", json!({"include_usage": true}))]
    };
    fields.into_iter().map(|(key, value)| (key.into(), value)).collect()
}

/// Converts a complete response to a stream, for a client that asked for one.
pub fn as_events(response: &Value, with_usage: bool) -> String {
    let choice = &response["choices"][0];
    let mut delta = choice["message"].clone();
    let calls = delta.get_mut("tool_calls").and_then(Value::as_array_mut);
    for (index, call) in calls.into_iter().flatten().enumerate() {
        *field(call, "index") = index.into();
    }
    let chunk = |choices: Value, usage: &Value| {
        let chunk = json!({
            "id": response["id"], "object": "chat.completion.chunk", "created": response["created"],
            "model": response["model"], "choices": choices, "usage": usage,
        });
        format!("data: {chunk}\n\n")
    };
    let part = |delta: Value, reason: &Value| {
        chunk(json!([{"index": 0, "delta": delta, "finish_reason": reason}]), &Value::Null)
    };
    let usage = if with_usage { chunk(json!([]), &response["usage"]) } else { String::new() };
    [part(delta, &Value::Null), part(json!({}), &choice["finish_reason"]), usage].concat()
        + "data: [DONE]\n\n"
}
