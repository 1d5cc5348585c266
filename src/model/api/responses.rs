//! OpenAI's Responses.

use super::chat::Chat;
use super::dialect::{Dialect, RequestOptions};
use super::finish::{Finish, finish_for};
use crate::base::episode_outcome::Usage;
use crate::model::message::{Message, Role, ToolCall, ToolResult, content_text, items};
use serde_json::{Value, json};

pub struct Responses;

impl Dialect for Responses {
    fn join_stream(&self, mut events: Vec<Value>) -> Result<Value, String> {
        let is_last = |event: &&mut Value| {
            matches!(event["type"].as_str(), Some("response.completed" | "response.incomplete"))
        };
        let last = events.iter_mut().rfind(is_last).map(|event| event["response"].take());
        let mut response = last.filter(Value::is_object).ok_or("the stream ended early")?;
        // Some servers don't repeat the items at the end.
        if items(&response["output"]).is_empty() {
            let done = events.iter_mut().filter(|it| it["type"] == "response.output_item.done");
            response["output"] = done.map(|event| event["item"].take()).collect();
        }
        Ok(response)
    }

    fn finish(&self, response: &Value) -> Result<Finish, String> {
        let output = response["output"].as_array().ok_or("no output")?;
        if let Some(reason) =
            response["incomplete_details"]["reason"].as_str().filter(|it| !it.is_empty())
        {
            return finish_for(reason);
        }
        match response["status"].as_str() {
            Some("incomplete") => Ok(Finish::Truncated),
            None | Some("completed")
                if output.last().is_some_and(|it| it["status"] == "incomplete") =>
            {
                Err("the last output item is incomplete".into())
            }
            None | Some("completed") => Ok(Finish::Complete),
            Some(status) => Err(format!("status `{status}`")),
        }
    }

    fn usage(&self, response: &Value) -> Usage {
        let count = |place| response["usage"].pointer(place)?.as_u64();
        Usage {
            input_tokens: count("/input_tokens"),
            output_tokens: count("/output_tokens"),
            cached_tokens: count("/input_tokens_details/cached_tokens"),
            cache_write_tokens: count("/input_tokens_details/cache_write_tokens"),
            reasoning_tokens: count("/output_tokens_details/reasoning_tokens"),
        }
    }

    fn output(&self, response: &Value) -> Vec<Value> {
        items(&response["output"]).into()
    }

    fn read_item(&self, item: &Value) -> Vec<Message> {
        let assistant = Message { role: Role::Assistant, ..Message::default() };
        let call =
            |arguments| vec![ToolCall::from_json(&item["call_id"], &item["name"], arguments)];
        vec![match item["type"].as_str().unwrap_or("message") {
            "message" if item.is_string() => Message::of(Role::User, item),
            "message" => Message::of(Role::of(&item["role"]), &item["content"]),
            "reasoning" => Message {
                reasoning: content_text(&item["summary"]) + &content_text(&item["content"]),
                ..assistant
            },
            "function_call" => Message { calls: call(&item["arguments"]), ..assistant },
            "custom_tool_call" => {
                Message { calls: call(&json!({"input": item["input"]})), ..assistant }
            }
            kind if kind.ends_with("_output") => {
                Message::tool_result_for(&item["call_id"], &item["output"])
            }
            _ => return Vec::new(),
        }]
    }

    fn settings(&self, options: RequestOptions<'_>) -> Value {
        json!({"reasoning": options.reasoning_effort.map(|it| json!({"effort": it}))})
    }

    fn first_request(
        &self,
        options: RequestOptions<'_>,
        prompt: &[Value],
        tools: &[Value],
    ) -> (Value, Vec<Value>) {
        let tool = |schema: &Value| {
            let mut tool = schema["function"].clone();
            tool["type"] = "function".into();
            // Strict mode, the default on this API, would make every parameter required.
            tool["strict"] = false.into();
            tool
        };
        // Ask for encrypted reasoning, to send back in the history. A non-reasoning model rejects
        // this.
        let reasons = options.reasoning_effort.is_some();
        let request = json!({
            "prompt_cache_key": options.cache_key(prompt),
            "store": reasons.then_some(false),
            "include": reasons.then_some(["reasoning.encrypted_content"]),
            "tools": (!tools.is_empty()).then(|| tools.iter().map(tool).collect::<Vec<_>>()),
        });
        (request, prompt.iter().flat_map(to_items).collect())
    }

    fn history_items(&self, mut output: Vec<Value>, calls: &[ToolCall]) -> Vec<Value> {
        let is_call = |item: &&mut Value| {
            matches!(item["type"].as_str(), Some("function_call" | "custom_tool_call"))
        };
        for (echo, call) in output.iter_mut().filter(is_call).zip(calls) {
            echo["type"] = "function_call".into();
            echo["call_id"] = call.id.as_str().into();
            echo["name"] = call.name.as_str().into();
            echo["arguments"] = call.written.as_str().into();
        }
        output
    }

    fn tool_results(&self, results: &[ToolResult]) -> Vec<Value> {
        let outputs = results.iter().map(|result| call_output(&result.call.id, &result.text));
        outputs.chain(ToolResult::image_message(results).iter().flat_map(to_items)).collect()
    }
}

fn call_output(call_id: &str, text: &str) -> Value {
    json!({"type": "function_call_output", "call_id": call_id, "output": text})
}

/// Converts an OpenAI message to input items.
fn to_items(chat: &Value) -> Vec<Value> {
    let message = Chat.read_item(chat).remove(0);
    let part = |part: &Value| match part["type"].as_str() {
        Some("text") => json!({"type": "input_text", "text": part["text"]}),
        Some("image_url") => json!({"type": "input_image", "image_url": part["image_url"]["url"]}),
        _ => part.clone(),
    };
    let content = match (message.role, &chat["content"]) {
        (Role::Tool, _) => return vec![call_output(&message.answers, &message.text)],
        (Role::User, Value::Array(parts)) => parts.iter().map(part).collect(),
        _ => Value::from(message.text),
    };
    let own_part = (content != "").then(|| json!({"role": chat["role"], "content": content}));
    let call = |call: &ToolCall| json!({"type": "function_call", "call_id": call.id, "name": call.name, "arguments": call.written});
    own_part.into_iter().chain(message.calls.iter().map(call)).collect()
}
