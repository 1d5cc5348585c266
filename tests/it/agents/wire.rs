//! A scripted reply in the format of each API, streamed or not.

use crate::support::model::Request;
use crate::support::*;

/// A reply's text, and optionally a tool's name and arguments.
pub struct Said<'a>(pub &'a str, pub Option<(&'a str, Value)>);

pub fn history(request: &Request) -> &[Value] {
    let items = request.body.get("messages").unwrap_or(&request.body["input"]);
    items.as_array().unwrap()
}

/// How many tool results the request holds.
pub fn results(request: &Request) -> usize {
    let is_result = |item: &&Value| {
        item["role"] == "tool"
            || item["type"] == "function_call_output"
            || item["content"][0]["type"] == "tool_result"
    };
    history(request).iter().filter(is_result).count()
}

pub fn event(data: Value) -> String {
    let name = data["type"].as_str().map(|name| format!("event: {name}\n"));
    format!("{}data: {data}\n\n", name.unwrap_or_default())
}

impl Said<'_> {
    pub fn to(&self, request: &Request) -> Reply {
        let id = format!("call_{}", results(request));
        let (whole, events) = match request.path.split('?').next().unwrap() {
            "chat/completions" => self.chat(&id),
            "responses" => self.responses(&id),
            "messages" => self.messages(&id),
            _ => return Reply::status(200, json!({"input_tokens": 100})),
        };
        if request.body["stream"] == true {
            Reply::status(200, events.into_iter().map(event).collect::<String>())
        } else {
            Reply::status(200, whole)
        }
    }

    fn chat(&self, id: &str) -> (Value, Vec<Value>) {
        let call = |(name, arguments): &(_, Value)| json!([{"index": 0, "id": id, "type": "function", "function": {"name": name, "arguments": arguments.to_string()}}]);
        let message = json!({"role": "assistant", "content": self.0, "reasoning_content": "hm", "tool_calls": self.1.as_ref().map(call)});
        let reason = if self.1.is_some() { "tool_calls" } else { "stop" };
        let usage = json!({"prompt_tokens": 100, "completion_tokens": 10, "total_tokens": 110, "prompt_tokens_details": {"cached_tokens": 60}});
        let body = |choices, usage| json!({"id": "r", "model": "m", "created": 1, "choices": choices, "usage": usage});
        let events = vec![
            body(json!([{"index": 0, "delta": message}]), Value::Null),
            body(json!([{"index": 0, "delta": {}, "finish_reason": reason}]), Value::Null),
            body(json!([]), usage.clone()),
        ];
        (body(json!([{"index": 0, "message": message, "finish_reason": reason}]), usage), events)
    }

    fn responses(&self, id: &str) -> (Value, Vec<Value>) {
        let mut output = vec![
            json!({"type": "reasoning", "id": "rs", "summary": [{"type": "summary_text", "text": "hm"}], "encrypted_content": "sealed"}),
            json!({"type": "message", "id": "msg", "role": "assistant", "content": [{"type": "output_text", "text": self.0}]}),
        ];
        output.extend(self.1.iter().map(|(name, arguments)| json!({"type": "function_call", "id": "fc", "call_id": id, "name": name, "arguments": arguments.to_string()})));
        let usage = json!({"input_tokens": 100, "output_tokens": 10, "total_tokens": 110, "input_tokens_details": {"cached_tokens": 60}});
        let whole = json!({"id": "r", "status": "completed", "output": output, "usage": usage});
        let mut events = vec![json!({"type": "response.created", "response": {"id": "r"}})];
        for (index, item) in output.iter().enumerate() {
            let kinds = ["response.output_item.added", "response.output_item.done"];
            events.extend(
                kinds.map(|kind| json!({"type": kind, "output_index": index, "item": item})),
            );
        }
        events.push(json!({"type": "response.completed", "response": whole}));
        (whole, events)
    }

    fn messages(&self, id: &str) -> (Value, Vec<Value>) {
        let mut content = vec![
            json!({"type": "thinking", "thinking": "hm", "signature": "sealed"}),
            json!({"type": "text", "text": self.0}),
        ];
        content.extend(self.1.iter().map(
            |(name, input)| json!({"type": "tool_use", "id": id, "name": name, "input": input}),
        ));
        let reason = if self.1.is_some() { "tool_use" } else { "end_turn" };
        let usage = json!({"input_tokens": 40, "cache_read_input_tokens": 60, "output_tokens": 10});
        let start = json!({"id": id, "type": "message", "role": "assistant", "model": "m", "content": [], "usage": usage});
        let mut events = vec![json!({"type": "message_start", "message": start})];
        for (index, block) in content.iter().enumerate() {
            let (empty, delta) = match block["type"].as_str().unwrap() {
                "thinking" => (
                    json!({"signature": ""}),
                    json!({"type": "signature_delta", "signature": "sealed"}),
                ),
                "text" => (json!({"text": ""}), json!({"type": "text_delta", "text": self.0})),
                _ => (
                    json!({"input": null}),
                    json!({"type": "input_json_delta", "partial_json": block["input"].to_string()}),
                ),
            };
            events.extend([
                json!({"type": "content_block_start", "index": index, "content_block": with(block.clone(), empty)}),
                json!({"type": "content_block_delta", "index": index, "delta": delta}),
                json!({"type": "content_block_stop", "index": index}),
            ]);
        }
        events.push(json!({"type": "message_delta", "delta": {"stop_reason": reason}, "usage": {"output_tokens": 10}}));
        events.push(json!({"type": "message_stop"}));
        (with(start, json!({"content": content, "stop_reason": reason})), events)
    }
}

/// Runs the command with the agent's shell tool, and then finishes in the way that the agent
/// expects.
pub fn run_and_finish(request: &Request, command: &str) -> Reply {
    let offers = |name: &str| {
        let is_it = |tool: &Value| tool["name"] == name || tool["function"]["name"] == name;
        request.body["tools"].as_array().is_some_and(|tools| tools.iter().any(is_it))
    };
    let shells =
        [("shell", "command"), ("bash", "command"), ("Bash", "command"), ("exec_command", "cmd")];
    let shell = shells.into_iter().find(|(name, _)| offers(name));
    let submit = "echo COMPLETE_TASK_AND_SUBMIT_FINAL_OUTPUT";
    let command = match results(request) {
        0 => Some(command),
        _ => request.text.contains(submit).then_some(submit),
    };
    let call = shell.zip(command).map(|((name, key), command)| (name, json!({key: command})));
    Said("Done.", call).to(request)
}

pub fn solver() -> Model {
    Model::new(|request| run_and_finish(request, "echo 42 > answer; echo written"))
}
